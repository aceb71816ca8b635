package gitfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/python/value"
)

// Remote is one entry of gitfs_remotes, or of the git ext_pillar.
type Remote struct {
	ID     string // as configured, with any login hidden
	Name   string
	URL    string // as configured, so not to be shown
	Branch string // for pillar

	repo                 *repo
	base, env, fallback  string
	usual                location // its ref is all_saltenvs
	mapped               map[string]*value.Dict
	onlyMapped           bool
	refTypes             []string
	whitelist, blacklist []string
	interval             time.Duration
	lastEnvs             atomic.Pointer[envsOfRefs]
}

type envsOfRefs struct {
	refs *refs
	envs []string
}

// Remotes are fetched together.
type Remotes []*Remote

// Outcome is the result of fetching one remote.
type Outcome struct {
	Remote  *Remote
	Changed bool
	Err     error
}

// maxFetches bounds the fetches of one call that run at once.
const maxFetches = 8

// Fetch fetches now, and returns the outcomes in order.
func (remotes Remotes) Fetch(ctx context.Context) []Outcome {
	outcomes, now := make([]Outcome, len(remotes)), time.Now()
	var group sync.WaitGroup
	running := make(chan struct{}, maxFetches)
	for i, remote := range remotes {
		running <- struct{}{}
		group.Go(func() {
			changed, err := remote.repo.fetch(ctx, now)
			outcomes[i] = Outcome{remote, changed, err}
			<-running
		})
	}
	group.Wait()
	for i, o := range outcomes { // remotes that share a clone share its news
		outcomes[i].Changed = slices.ContainsFunc(outcomes, func(p Outcome) bool { return p.Changed && p.Remote.repo == o.Remote.repo })
	}
	return outcomes
}

// Failure joins the errors of some outcomes.
func Failure(outcomes []Outcome) error {
	var errs []error
	for _, o := range outcomes {
		if !slices.Contains(errs, o.Err) {
			errs = append(errs, o.Err)
		}
	}
	return errors.Join(errs...)
}

// Run fetches each remote at once and then at its interval, until ctx ends. It
// calls report, if that is not nil, after each fetch. Without Run, a remote is
// fetched when it is used.
func (remotes Remotes) Run(ctx context.Context, report func(Outcome)) {
	var group sync.WaitGroup
	running := make(chan struct{}, maxFetches)
	for _, remote := range remotes {
		remote.repo.timed.Store(true)
		group.Go(func() {
			for since := (time.Time{}); ctx.Err() == nil; {
				running <- struct{}{}
				changed, err := remote.repo.fetch(ctx, since)
				<-running
				if since = time.Now(); report != nil && ctx.Err() == nil {
					report(Outcome{remote, changed, err})
				}
				select {
				case <-ctx.Done():
				case <-time.After(remote.interval):
				}
			}
		})
	}
	group.Wait()
}

var refPrefixes = [...][2]string{{"branch", "refs/remotes/origin/"}, {"tag", "refs/tags/"}}

func isCommitID(s string) bool {
	return len(s) >= 4 && len(s) <= 64 && strings.Trim(s, "0123456789abcdefABCDEF") == ""
}

// treeOf returns the tree of the first of some names that exists, or nil.
func (r *Remote) treeOf(refs *refs, names ...string) (*folder, error) {
	for _, name := range names {
		for _, kind := range r.refTypes {
			for _, prefix := range refPrefixes {
				if id, ok := refs.ids[prefix[1]+name]; ok && kind == prefix[0] {
					return r.repo.folder(id)
				}
			}
			if kind == "sha" && isCommitID(name) {
				if t, err := r.repo.folder(name); err == nil { // otherwise it only looks like one
					return t, nil
				}
			}
		}
	}
	return nil, nil
}

func (r *Remote) exposes(env string) bool { return fileserver.Admits(env, r.whitelist, r.blacklist) }

// envs returns the sorted environments that the remote's branches and tags make. The caller does not change them.
func (r *Remote) envs(refs *refs) []string {
	if last := r.lastEnvs.Load(); last != nil && last.refs == refs {
		return last.envs
	}
	envs := r.envsOf(refs.ids)
	slices.Sort(envs)
	r.lastEnvs.Store(&envsOfRefs{refs, envs})
	return envs
}

func (r *Remote) envsOf(refs map[string]string) []string {
	var envs, renamed []string
	for env, own := range r.mapped {
		if own.Has("ref") {
			envs, renamed = append(envs, env), append(renamed, text(own.Get("ref")))
		}
	}
	if isCommitID(r.base) {
		envs = append(envs, "base")
	}
	for ref := range refs {
		for _, prefix := range refPrefixes {
			switch name, ok := strings.CutPrefix(ref, prefix[1]); {
			case !ok || !slices.Contains(r.refTypes, prefix[0]):
			case name == r.base:
				envs = append(envs, "base")
			case !r.onlyMapped && !slices.Contains(renamed, name):
				envs = append(envs, name)
			}
		}
	}
	return slices.DeleteFunc(envs, func(env string) bool { return !r.exposes(env) })
}

// lendsOnly reports whether the remote serves env only if some remote makes it an
// environment: under all_saltenvs, and where a ref of that name goes by another.
func (r *Remote) lendsOnly(env string) bool {
	for _, own := range r.mapped {
		if text(own.Get("ref")) == env {
			return true
		}
	}
	return r.usual.ref != "" || env == r.base
}

// locate returns where an environment lies. The ref is empty if it has none.
func (r *Remote) locate(env string) location {
	at, own := r.usual, r.mapped[env]
	switch {
	case env == "base":
		at.ref = cmp.Or(at.ref, r.base)
	case r.onlyMapped:
		at.ref = cmp.Or(at.ref, text(own.Get("ref")))
	default:
		at.ref = cmp.Or(at.ref, text(own.Get("ref")), env)
	}
	if own.Has("root") {
		at.root = cleanDir(text(own.Get("root")))
	}
	if own.Has("mountpoint") {
		at.mountpoint = cleanDir(text(own.Get("mountpoint")))
	}
	return at
}
