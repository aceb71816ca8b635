package states

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/pip"
)

type virtualenvArgs struct {
	named
	Program      string   `arg:"venv_bin" doc:"The program that makes it: virtualenv, or where that is missing the venv module of python."`
	Python       string   `arg:"python"`
	SystemSite   bool     `arg:"system_site_packages"`
	Prompt       string   `arg:"prompt"`
	User         string   `arg:"user"`
	Cwd          string   `arg:"cwd"`
	EnvVars      any      `arg:"env_vars"`
	Requirements []string `arg:"requirements,comma"`
	Packages     []string `arg:"pip_pkgs,comma"`
	IndexURL     string   `arg:"index_url"`
	ExtraIndex   []string `arg:"extra_index_url"`
	PreReleases  bool     `arg:"pre_releases"`
	NoDeps       bool     `arg:"no_deps"`
	NoBinary     []string `arg:"no_binary"`
	Proxy        string   `arg:"proxy"`
	Upgrade      bool     `arg:"pip_upgrade"`
	Ignore       bool     `arg:"pip_ignore_installed"`
	ExistsAction string   `arg:"pip_exists_action"`
	NoCache      bool     `arg:"pip_no_cache_dir"`
	CacheDir     string   `arg:"pip_cache_dir"`
	Editable     []string `arg:"editable,comma"`
	Reinstall    bool     `arg:"force_reinstall"`
	NoIndex      bool     `arg:"no_index"`
	FindLinks    []string `arg:"find_links,comma"`
	TrustedHost  []string `arg:"trusted_host"`
	Timeout      string   `arg:"timeout"`
	Cert         string   `arg:"cert"`
	ExtraArgs    []any    `arg:"extra_args"`
}

func (a virtualenvArgs) create(ctx context.Context, e *Env) error {
	args := []string{cmp.Or(a.Python, "python3"), "-m", "venv"}
	if program := cmp.Or(a.Program, e.Runner.Which("virtualenv")); program != "" {
		args = append([]string{program}, either(a.Python != "", []string{"--python=" + a.Python}, nil)...)
	}
	args = slices.Concat(args, either(a.SystemSite, []string{"--system-site-packages"}, nil), either(a.Prompt != "", []string{"--prompt=" + a.Prompt}, nil))
	ran, err := e.Run(ctx, command.Spec{Args: append(args, "--", a.Name), User: a.User})
	return cmp.Or(err, ran.Err(args[0]))
}

func virtualenvManaged(ctx context.Context, e *Env, a virtualenvArgs) (state.Result, error) {
	result, exists := state.OK("virtualenv exists"), fsedit.Exists(filepath.Join(a.Name, "bin", "python"))
	switch {
	case e.Test && exists:
		return state.OK("Virtualenv %s is already created", a.Name), nil
	case e.Test:
		return state.Would("Virtualenv %s is set to be created", a.Name), nil
	case !exists:
		if err := a.create(ctx, e); err != nil {
			return state.Fail("Failed to create virtualenv: %v", err), nil
		}
		result = state.OK("Created new virtualenv").With("new", "")
	}
	if len(a.Requirements)+len(a.Packages) == 0 {
		return result, nil
	}
	place := pip.Place{BinEnv: a.Name, User: a.User, Cwd: a.Cwd, EnvVars: a.EnvVars}
	before, err := place.List(ctx, e.Env)
	if err != nil {
		return state.Fail("%v", err).WithChanges(result.Changes), nil
	}
	ran, err := place.Install(ctx, e.Env, a.Packages, pip.Options{
		Requirements: a.Requirements, IndexURL: a.IndexURL, ExtraIndexURL: a.ExtraIndex, PreReleases: a.PreReleases, NoDeps: a.NoDeps,
		NoBinary: a.NoBinary, Proxy: a.Proxy, Upgrade: a.Upgrade, IgnoreInstalled: a.Ignore, ExistsAction: a.ExistsAction,
		NoCacheDir: a.NoCache, CacheDir: a.CacheDir, Saltenv: e.Saltenv,
		Editable: a.Editable, ForceReinstall: a.Reinstall, NoIndex: a.NoIndex, FindLinks: a.FindLinks,
		TrustedHost: a.TrustedHost, Timeout: a.Timeout, Cert: a.Cert, ExtraArgs: a.ExtraArgs,
	})
	after, listErr := place.List(ctx, e.Env)
	if err = cmp.Or(err, ran.Err("pip"), listErr); err != nil {
		result = state.Fail("%s\n%v", result.Comment, err).WithChanges(result.Changes)
	}
	if added, gone := onlyIn(after, before), onlyIn(before, after); listErr == nil && (added != "" || gone != "") {
		result = result.With("packages", value.NewDict("new", added, "old", gone))
	}
	return result, nil
}

// onlyIn returns the packages of one listing that the other lacks, or "" for none, as Salt does.
func onlyIn(one, other map[string]pip.Package) any {
	var found []string
	for _, key := range slices.Sorted(maps.Keys(one)) {
		if one[key] != other[key] {
			found = append(found, one[key].Name+"=="+one[key].Version)
		}
	}
	return either[any](found == nil, "", value.StringList(found))
}
