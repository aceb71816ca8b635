// Package gitfs serves git repositories: their branches and tags as file server
// environments ([Backend]), and as pillar trees ([Pillar]).
//
// It runs the git program on bare clones below cachedir/natron-git. Requests are
// answered from the refs of the last good fetch, which change all at once, so an
// unreachable remote keeps serving, also after a restart. Passwords and
// passphrases reach git through its environment, and never its arguments.
package gitfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/cache"
)

// Options configure the remotes.
type Options struct {
	// Opts is the daemon's config, for cachedir and the gitfs_ and git_pillar_ options.
	Opts *value.Dict
	// Hides reports whether a path is under file_ignore_glob or file_ignore_regex. It may be nil.
	Hides func(path string) bool
	Log   hclog.Logger
}

// Backend is the gitfs file server back end. The first remote that holds a file wins.
type Backend struct {
	Remotes
	hides    func(string) bool
	listings *cache.LRU[string, *fileserver.Listing] // by the ids of their checkouts, and their prefix
}

// maxListingBytes bounds the listings in memory.
const maxListingBytes = 64 << 20

// New checks gitfs_remotes, and fetches nothing yet.
func New(opts Options) (*Backend, error) {
	remotes, err := parseRemotes(forFiles, opts.Opts.Get("gitfs_remotes"), opts)
	if err != nil {
		return nil, fmt.Errorf("gitfs_remotes: %w", err)
	}
	if opts.Hides == nil {
		opts.Hides = func(string) bool { return false }
	}
	return &Backend{remotes, opts.Hides, cache.New[string, *fileserver.Listing](maxListingBytes)}, nil
}

// Name returns "gitfs".
func (b *Backend) Name() string { return string(forFiles) }

// ClearCache removes the clones, and fetches them anew.
func (b *Backend) ClearCache(ctx context.Context) error {
	for _, remote := range b.Remotes {
		if err := remote.repo.clear(ctx); err != nil {
			return err
		}
	}
	return b.Update(ctx)
}

// Update fetches every remote.
func (b *Backend) Update(ctx context.Context) error { return Failure(b.Fetch(ctx)) }

// refs fails for a remote that was never reached. To leave it out would serve a later remote's file in place of its own.
func (r *Remote) refs() (*refs, error) {
	refs, err := r.repo.current(r.interval)
	if err != nil {
		return nil, r.unknown(err)
	}
	return refs, nil
}

// NeverFetched returns the error that requests get, if every fetch so far has failed. It does not wait.
func (r *Remote) NeverFetched() error {
	if refs, _, failure := r.repo.state(); refs == nil && failure != nil {
		return r.unknown(failure)
	}
	return nil
}

func (r *Remote) unknown(cause error) error {
	return fmt.Errorf("the files of the gitfs remote %s are unknown, since it has never been fetched "+
		"(if it is gone for good, take it out of gitfs_remotes and restart): %w", r.ID, cause)
}

// Envs returns the branches and tags of all remotes, with gitfs_base as base.
func (b *Backend) Envs() ([]string, error) {
	var envs []string
	for _, remote := range b.Remotes {
		refs, err := remote.refs()
		if err != nil {
			return nil, err
		}
		envs = append(envs, remote.envs(refs)...)
	}
	slices.Sort(envs)
	return slices.Compact(envs), nil
}

// hasEnv fails only if the answer depends on a remote that was never reached.
func (b *Backend) hasEnv(env string) (_ bool, unknown error) {
	for _, remote := range b.Remotes {
		if !remote.exposes(env) {
			continue
		}
		refs, err := remote.refs()
		if err != nil {
			unknown = err
		} else if _, found := slices.BinarySearch(remote.envs(refs), env); found {
			return true, nil
		}
	}
	return false, unknown
}

// checkouts returns what the remotes give to an environment, in order, and an id of that.
func (b *Backend) checkouts(env string) (checkouts []*checkout, id string, _ error) {
	for _, remote := range b.Remotes {
		c, err := b.checkout(remote, env)
		if err != nil {
			return nil, "", err
		}
		if c != nil {
			checkouts = append(checkouts, c)
			id += c.id()
		}
	}
	return checkouts, id, nil
}

func (b *Backend) checkout(remote *Remote, env string) (*checkout, error) {
	at := remote.locate(env)
	if at.ref == "" || !remote.exposes(env) {
		return nil, nil
	}
	refs, err := remote.refs()
	if err != nil {
		return nil, err
	}
	if remote.lendsOnly(env) && remote.fallback == "" && !isCommitID(env) {
		if exists, err := b.hasEnv(env); !exists {
			return nil, err
		}
	}
	t, err := remote.treeOf(refs, at.ref, remote.fallback)
	if t == nil {
		return nil, err
	}
	return &checkout{at, remote.repo, t, forFiles}, nil
}

// Find takes the file out of its repository on first use.
func (b *Backend) Find(env, rel string) (*fileserver.File, error) {
	if b.hides(rel) {
		return nil, nil
	}
	for _, remote := range b.Remotes {
		c, err := b.checkout(remote, env)
		if err != nil {
			return nil, err
		}
		if c != nil {
			if f, err := c.Find(env, rel); f != nil || err != nil {
				return f, err
			}
		}
	}
	return nil, nil
}

// List merges the remotes.
func (b *Backend) List(env, prefix string) (*fileserver.Listing, error) {
	checkouts, id, err := b.checkouts(env)
	if err != nil {
		return nil, err
	}
	key := id + "\x00" + prefix
	if l, known := b.listings.Get(key); known {
		return l, nil
	}
	l, err := list(checkouts, prefix, b.hides)
	if err != nil {
		return nil, err
	}
	size := len(key) + 4*entrySize
	for _, name := range slices.Concat(l.Files, l.Dirs) {
		size += len(name) + entrySize/4
	}
	b.listings.Add(key, l, size)
	return l, nil
}

// Snapshot implements fileserver.Snapshotter. It extracts no file.
func (b *Backend) Snapshot(env string) (fileserver.Snapshot, error) {
	checkouts, id, err := b.checkouts(env)
	return fileserver.Snapshot{ID: id, Sums: func(ctx context.Context) (map[string]string, error) {
		return sums(ctx, checkouts, b.hides)
	}}, err
}

// Pillar is one git entry of ext_pillar.
type Pillar struct{ Remotes }

// NewPillar checks the remotes of that entry, and fetches nothing yet.
func NewPillar(remotes any, opts Options) (*Pillar, error) {
	parsed, err := parseRemotes(forPillar, remotes, opts)
	return &Pillar{parsed}, err
}

// PillarTree is what one remote gives to one pillar environment.
type PillarTree struct {
	Env   string
	Files fileserver.Backend
	// Mounted says that it only lends its files to the other trees of its environment.
	Mounted bool
}

// Trees returns the trees for one minion, in order. A remote that was never
// reached, or that lacks its branch or root, is an error; under __env__, a
// missing branch or root only means that the remote has no part in that environment.
func (p *Pillar) Trees(saltenv, pillarenv string) ([]PillarTree, error) {
	var trees []PillarTree
	var errs []error
	for _, remote := range p.Remotes {
		env, ref := remote.pillarEnv(cmp.Or(pillarenv, saltenv, "base"))
		if pillarenv != "" && env != pillarenv {
			continue
		}
		refs, err := remote.repo.current(time.Second)
		var t *folder
		if err == nil {
			t, err = remote.treeOf(refs, ref, remote.fallback)
		}
		hasRoot := false
		if t != nil {
			_, hasRoot, err = remote.repo.resolve(t, remote.usual.root)
		}
		switch {
		case err != nil:
			errs = append(errs, err)
		case hasRoot:
			at := location{ref, remote.usual.root, remote.usual.mountpoint}
			trees = append(trees, PillarTree{env, &checkout{at, remote.repo, t, forPillar}, at.mountpoint != ""})
		case remote.Branch == fileserver.AnyEnv:
		case t == nil:
			errs = append(errs, fmt.Errorf("%s has no branch or tag %s; write the one to use before the address", remote.repo.url, ref))
		default:
			errs = append(errs, fmt.Errorf("%s has no folder %s, which is its root", remote.ID, remote.usual.root))
		}
	}
	return trees, errors.Join(errs...)
}

func (r *Remote) pillarEnv(requested string) (env, ref string) {
	ref = r.Branch
	if ref == fileserver.AnyEnv {
		if r.usual.ref != "" {
			return requested, r.usual.ref
		}
		if ref = requested; ref == "base" {
			ref = r.base
		}
	}
	switch {
	case r.env == fileserver.AnyEnv:
		return requested, ref
	case r.env == "" && ref == r.base:
		return "base", ref
	}
	return cmp.Or(r.env, ref), ref
}

// NewServer returns a server of the back ends that names lists, as the option
// fileserver_backend does, and the git remotes behind it.
func NewServer(names []string, roots *fileserver.Roots, opts Options) (*fileserver.Server, Remotes, error) {
	var backends []fileserver.Backend
	var remotes Remotes
	opts.Hides = roots.Hides
	for _, name := range names {
		switch name {
		case "roots":
			backends = append(backends, roots)
		case "gitfs", "git":
			b, err := New(opts)
			if err != nil {
				return nil, nil, err
			}
			backends, remotes = append(backends, b), b.Remotes
		default:
			return nil, nil, fmt.Errorf("fileserver_backend: %s is not available; use roots or gitfs", name)
		}
	}
	return fileserver.New(backends...), remotes, nil
}

// RemotesOf returns the git remotes behind a server.
func RemotesOf(server *fileserver.Server) (remotes Remotes) {
	for _, backend := range server.Backends() {
		if git, ok := backend.(*Backend); ok {
			remotes = append(remotes, git.Remotes...)
		}
	}
	return remotes
}
