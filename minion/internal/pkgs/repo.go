package pkgs

import (
	"context"
	"errors"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Repo is a repository as an operator declares it.
type Repo struct {
	Name      string             `arg:"name,required,alias=repo" doc:"A line of sources.list (apt), or the repository's id (dnf, zypper)."`
	File      string             `arg:"file,keyword" doc:"The file to hold it; a .sources file gets the deb822 form."`
	CleanFile bool               `arg:"clean_file,keyword" doc:"Keep nothing else in that file."`
	Enabled   function.Opt[bool] `arg:"enabled,keyword"`
	Disabled  function.Opt[bool] `arg:"disabled,keyword"`
	HumanName string             `arg:"humanname,keyword" doc:"The name that dnf shows."`
	Comments  []string           `arg:"comments,keyword"`
	Refresh   function.Opt[bool] `arg:"refresh,keyword,alias=refresh_db" doc:"Update apt's lists after a change, as by default; for zypper, autorefresh."`

	PPA           string   `arg:"ppa,keyword" doc:"owner/name, added with apt-add-repository."`
	Dist          string   `arg:"dist,keyword"`
	Comps         []string `arg:"comps,keyword,comma"`
	Architectures []string `arg:"architectures,keyword,comma"`
	SignedBy      string   `arg:"signedby,keyword"`
	KeyURL        string   `arg:"key_url,keyword" doc:"The signing key. It is stored at signed-by, or else in trusted.gpg.d."`
	KeyText       string   `arg:"key_text,keyword"`
	KeyID         []string `arg:"keyid,keyword"`
	Keyserver     string   `arg:"keyserver,keyword"`
	AptKey        bool     `arg:"aptkey,keyword" default:"true" doc:"Accepted; apt-key is never run."`
	InsecureKey   bool     `arg:"allow_insecure_key,keyword" default:"true" doc:"False refuses a key_url over http."`
	Saltenv       string   `arg:"saltenv,keyword"`

	Settings *value.Dict `arg:"**kwargs" doc:"For dnf and zypper, any setting of a .repo file, such as baseurl or gpgcheck."`
}

// RepoLacks are the arguments of a repository that Salt implements and Natron does not.
func RepoLacks() []string { return []string{"copr", "ppa_auth", "consolidate", "keyid_ppa"} }

func (r Repo) enabled() bool { return r.Enabled.Or(!r.Disabled.Value) }

// RepoPlan is what it takes to make a repository as declared. Nothing is to be done if Apply is nil.
type RepoPlan struct {
	Changes *value.Dict
	Apply   func(ctx context.Context) error
	undo    func() error // puts a .repo file back as it was
}

// repoBackend is the part of a package manager that knows its repositories.
type repoBackend interface {
	planRepo(ctx context.Context, r Repo) (RepoPlan, error)
	planRepoRemoval(r Repo) (RepoPlan, error)
	repos() (*value.Dict, error)
}

// PlanRepo works out how to add or change a repository, or with present false how to remove it.
func (m *Manager) PlanRepo(ctx context.Context, r Repo, present bool) (plan RepoPlan, err error) {
	if r.Enabled.Set && r.Disabled.Set {
		return plan, errors.New("Only one of enabled/disabled is allowed")
	}
	if present {
		plan, err = m.planRepo(ctx, r)
	} else {
		plan, err = m.planRepoRemoval(r)
	}
	if apply := plan.Apply; apply != nil {
		plan.Apply = func(ctx context.Context) error {
			m.mu.Lock()
			m.refreshed = false
			m.mu.Unlock()
			if err := apply(ctx); err != nil {
				return err
			}
			_, isApt := m.backend.(apt)
			return m.RefreshIf(ctx, function.Some(isApt && r.Refresh.Or(true)), Options{})
		}
	}
	return plan, err
}

func repoFunctions() []*env.Func {
	change := func(present bool) func(context.Context, *Manager, Repo) (*value.Dict, error) {
		return func(ctx context.Context, m *Manager, r Repo) (*value.Dict, error) {
			plan, err := m.PlanRepo(ctx, r, present)
			if err == nil && plan.Apply != nil {
				err = plan.Apply(ctx)
			}
			return plan.Changes, err
		}
	}
	return []*env.Func{
		define("list_repos", "Return the configured repositories.",
			func(_ context.Context, m *Manager, _ function.None) (*value.Dict, error) {
				return m.repos()
			}),
		define("mod_repo", "Add or change a repository, and return the changes.", change(true)).Lacks(RepoLacks()...),
		define("del_repo", "Remove a repository, and return the changes.", change(false)).Lacks(RepoLacks()...),
	}
}
