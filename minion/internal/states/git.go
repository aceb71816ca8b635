package states

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/gitrepo"
)

type checkoutArgs struct {
	Name   string `arg:"name,required" doc:"URL of the remote repository."`
	Target string `arg:"target,required" doc:"The local folder."`
	gitrepo.Access
}

// with runs work on the repository.
func (a checkoutArgs) with(ctx context.Context, e *Env, work func(gitrepo.Repo) state.Result) (state.Result, error) {
	repo, done, err := a.Open(ctx, e.Env, a.Target)
	if err != nil {
		return state.Result{}, err
	}
	defer done()
	return work(repo), nil
}

func gitStates() []*Func {
	all := []*Func{
		function.Define("git.latest", "Clone a repository, and keep it at a revision.", func(ctx context.Context, e *Env, a struct {
			checkoutArgs
			gitrepo.Latest
		}) (state.Result, error) {
			return a.with(ctx, e, func(repo gitrepo.Repo) state.Result { return a.Apply(ctx, repo, a.Name, e.Test) })
		}),
		function.Define("git.detached", "Clone a repository, and check out a revision without a branch.", func(ctx context.Context, e *Env, a struct {
			checkoutArgs
			gitrepo.Detached
		}) (state.Result, error) {
			return a.with(ctx, e, func(repo gitrepo.Repo) state.Result { return a.Apply(ctx, repo, a.Name, e.Test) })
		}),
		function.Define("git.cloned", "Clone a repository once.", func(ctx context.Context, e *Env, a struct {
			checkoutArgs
			Branch string `arg:"branch" doc:"The branch to keep checked out."`
		}) (state.Result, error) {
			return a.with(ctx, e, func(repo gitrepo.Repo) state.Result { return repo.Cloned(ctx, a.Name, a.Branch, e.Test) })
		}),
		function.Define("git.present", "Make an empty repository.", gitPresent),
		function.Define("git.config_set", "Set a key in git's configuration.", gitConfigSet),
		function.Define("git.config_unset", "Remove keys from git's configuration.", gitConfigUnset),
	}
	for _, f := range all {
		f.Lacks("password", "output_encoding")
	}
	return all
}

func gitPresent(ctx context.Context, e *Env, a struct {
	pathArg
	Force    bool   `arg:"force" doc:"Empty a folder that is no repository."`
	Bare     bool   `arg:"bare" default:"true" doc:"Make a bare repository."`
	Template string `arg:"template" doc:"git's template folder."`
	GitDir   string `arg:"separate_git_dir" doc:"Keep the repository apart from the working tree, here."`
	Shared   string `arg:"shared" doc:"git's --shared."`
	User     string `arg:"user" doc:"User to run git as."`
}) (state.Result, error) {
	path, err := a.absolute()
	marker, kind, args := ".git", "", []string{"init"}
	if a.Bare {
		marker, kind, args = "HEAD", "bare ", append(args, "--bare")
	}
	entries, _ := os.ReadDir(path)
	forced := a.Force && fsedit.IsDir(path)
	switch {
	case err != nil || fsedit.Exists(filepath.Join(path, marker)):
		return state.OK(""), err
	case forced && e.Test:
		return state.Would("Target directory %s exists. Since force=True, the contents of %[1]s would be deleted, and a %srepository would be "+
			"initialized in its place.", path, kind).With("new", path, "forced init", true), nil
	case len(entries) > 0 && !a.Force:
		return state.Fail("Target '%s' exists, is non-empty, and is not a git repository. Set the 'force' option to True to remove this "+
			"directory's contents and proceed with initializing a repository", path), nil
	case e.Test:
		return state.Would("New %srepository would be created", kind).With("new", path), nil
	}
	result := state.OK("Initialized %srepository in %s", kind, path).With("new", path)
	if forced {
		result = result.With("forced init", true)
		if err := os.RemoveAll(path); err != nil {
			return result, fmt.Errorf("Unable to remove %s: %w", path, err)
		}
	}
	for _, option := range [][2]string{{"--template=", a.Template}, {"--separate-git-dir=", a.GitDir}, {"--shared=", a.Shared}} {
		if option[1] == "True" || option[1] == "False" {
			option[1] = strings.ToLower(option[1])
		} else if option[0] == "--shared=" && strings.Trim(option[1], "01234567") == "" && len(option[1]) == 3 {
			option[1] = "0" + option[1] // YAML has dropped the zero of a mode
		}
		if option[1] != "" {
			args = append(args, option[0]+option[1])
		}
	}
	_, err = gitrepo.Repo{Run: e.Run, Dir: "/", User: a.User}.Git(ctx, append(args, "--", path)...)
	return result, err
}

type gitConfigArgs struct {
	Name   string `arg:"name,required" doc:"The key."`
	Repo   string `arg:"repo" doc:"The repository."`
	Global bool   `arg:"global" doc:"Use the user's own configuration."`
	User   string `arg:"user" doc:"User to run git as."`
}

func (a gitConfigArgs) open(e *Env) (gitrepo.Config, error) {
	if !a.Global && a.Repo == "" {
		return gitrepo.Config{}, errors.New("Non-global config options require the 'repo' argument to be set")
	}
	return gitrepo.Config{Repo: gitrepo.Repo{Run: e.Run, Dir: a.Repo, User: a.User}, Global: a.Global}, nil
}

func gitConfigSet(ctx context.Context, e *Env, a struct {
	gitConfigArgs
	Value  function.Opt[string] `arg:"value" doc:"Its one value."`
	Values []string             `arg:"multivar,comma" doc:"Its several values."`
}) (state.Result, error) {
	config, err := a.open(e)
	if err != nil || a.Value.Set == (len(a.Values) > 0) {
		return state.Fail("Only one of 'value' and 'multivar' is permitted"), err
	}
	subject, shown, verb := "'"+a.Name+"'", value.Repr(value.StringList(a.Values)), "set to"
	if a.Value.Set {
		a.Values, shown = []string{a.Value.Value}, "'"+a.Value.Value+"'"
	}
	if a.Global {
		subject = "Global key " + subject
	}
	have, err := config.Get(ctx, a.Name)
	change := value.NewDict("old", value.StringList(have), "new", value.StringList(a.Values))
	if have == nil {
		change.Set("old", nil)
		verb = "added as"
	}
	switch {
	case slices.Equal(have, a.Values):
		return state.OK("%s is already set to %s", subject, shown), nil
	case e.Test:
		return state.Would("%s would be %s %s", subject, verb, shown).WithChanges(change), nil
	case err != nil:
		return state.Result{}, err
	}
	return state.OK("%s was %s %s", subject, verb, shown).With(a.Name, change), config.Set(ctx, a.Name, a.Values)
}

func gitConfigUnset(ctx context.Context, e *Env, a struct {
	gitConfigArgs
	ValueRegex string `arg:"value_regex" doc:"Remove only the values that match."`
	All        bool   `arg:"all" doc:"Allow removing several values of one key."`
}) (state.Result, error) {
	config, err := a.open(e)
	if err != nil {
		return state.Result{}, err
	}
	found, err := config.Find(ctx, "^"+strings.TrimRight(strings.TrimLeft(a.Name, "^"), "$")+"$", a.ValueRegex)
	if found.Len() == 0 {
		return state.OK("No matching keys are set"), err
	}
	for key, values := range found.All() {
		if all := lines(values); len(all) > 1 && !a.All {
			return state.Fail("Multivar(s) matched by the key expression (set 'all' to True to force removal): %s (%s)", key, strings.Join(all, ", ")), nil
		}
	}
	if e.Test {
		return state.Would("%d key(s) would have value(s) unset", found.Len()).WithChanges(found), nil
	}
	for key := range found.All() {
		if err := config.Unset(ctx, value.Str(key), a.ValueRegex); err != nil {
			return state.Result{}, fmt.Errorf("Failed to unset '%s': %w", key, err)
		}
	}
	return state.OK("Value(s) successfully unset").WithChanges(found), nil
}
