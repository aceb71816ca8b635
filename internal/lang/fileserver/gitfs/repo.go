package gitfs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"

	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const (
	fetchTimeout = 10 * time.Minute
	readTimeout  = 2 * time.Minute
	// firstFetchWait is how long a request waits for a remote that has nothing to serve yet.
	firstFetchWait = 20 * time.Second
)

// repo is a bare clone, and the files taken out of it.
type repo struct {
	access
	dir string
	log hclog.Logger

	turn    chan struct{} // held during a fetch
	timed   atomic.Bool   // a timer fetches, so requests need not
	loading singleflight.Group
	load    sync.Once

	// An object never changes under its id, so no fetch outdates these.
	objects *objects
	folders *cache.LRU[string, *folder]
	sums    *cache.LRU[string, string]
	served  sync.Map // the ids of the blobs that were served since the last prune

	mu        sync.Mutex
	refs      *refs // nil before the first fetch
	fetched   time.Time
	attempted time.Time
	failure   error
}

// refs holds the id of each branch and tag by its full name. It is replaced, never changed.
type refs struct{ ids map[string]string }

func newRepo(kind role, a access, opts Options) *repo {
	// The name must change with the login, but must not give away a password.
	id := sha256.Sum256(fmt.Append(nil, a.url, "\x00", a.user, "\x00", a.privkey, "\x00", a.proxy != "", a.skipVerify, a.refspecs))
	r := &repo{
		access: a, turn: make(chan struct{}, 1),
		dir:     filepath.Join(opts.Opts.Text("cachedir"), "natron-git", string(kind), fmt.Sprintf("%x", id[:12])),
		log:     cmp.Or(opts.Log, hclog.NewNullLogger()).With("remote", a.url),
		folders: cache.New[string, *folder](maxFolderBytes),
		sums:    cache.New[string, string](maxSums),
	}
	r.objects = newObjects(r.command(readTimeout, "cat-file", "--batch"))
	return r
}

func (r *repo) git(ctx context.Context, args ...string) (string, error) {
	return subprocess.Run(ctx, r.command(readTimeout, args...))
}

// otherRepository are the variables that describe the repository of a hook, which may have run salt-call. --git-dir overrides only the first.
var otherRepository = strings.Fields("GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE GIT_PREFIX GIT_NAMESPACE GIT_SHALLOW_FILE GIT_GRAFT_FILE " +
	"GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH")

func (r *repo) command(timeout time.Duration, args ...string) subprocess.Spec {
	args = append([]string{"git", "--git-dir", filepath.Join(r.dir, "git"), "-c", "gc.autoDetach=false"}, args...)
	return subprocess.Spec{Args: args, Unset: otherRepository, Timeout: timeout}
}

// fetchCommand hands secrets over in the environment, which only the same user can read.
func (r *repo) fetchCommand() (subprocess.Spec, error) {
	env := []string{"GIT_TERMINAL_PROMPT=0", "LC_ALL=C"}
	args := []string{"-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"}
	if r.user != "" {
		env = append(env, "NATRON_GIT_USER="+r.user, "NATRON_GIT_SECRET="+r.password)
		args = append(args, "-c", "credential.helper=", "-c", "credential."+r.site+
			`.helper=!f() { printf 'username=%s\npassword=%s\n' "$NATRON_GIT_USER" "$NATRON_GIT_SECRET"; }; f`)
	}
	if r.privkey != "" {
		env = append(env, "NATRON_GIT_KEY="+r.privkey,
			"GIT_SSH_COMMAND="+cmp.Or(os.Getenv("GIT_SSH_COMMAND"), "ssh")+` -o IdentitiesOnly=yes -i "$NATRON_GIT_KEY"`)
	}
	if r.passphrase != "" {
		askpass := filepath.Join(r.dir, "askpass")
		script := "#!/bin/sh\ncase $1 in *passphrase*) printf '%s\\n' \"$NATRON_GIT_SECRET\" ;; *) exit 1 ;; esac\n"
		if err := os.WriteFile(askpass, []byte(script), 0o700); err != nil {
			return subprocess.Spec{}, err
		}
		env = append(env, "NATRON_GIT_SECRET="+r.passphrase, "SSH_ASKPASS="+askpass, "SSH_ASKPASS_REQUIRE=force", "DISPLAY=none")
	}
	if r.proxy != "" {
		env = append(env, "http_proxy="+r.proxy, "https_proxy="+r.proxy)
	}
	if r.skipVerify {
		args = append(args, "-c", "http.sslVerify=false")
	}
	// Without --update-shallow, git takes no ref from a remote that is a shallow clone, and still succeeds.
	args = append(append(args, "fetch", "--quiet", "--prune", "--force", "--no-tags", "--update-shallow", "--", r.url), r.refspecs...)
	spec := r.command(fetchTimeout, args...)
	spec.Env = env
	return spec, nil
}

// fetch updates the clone. With a failure, the last fetch stays in service.
// A fetch that began after since is as good as a new one.
func (r *repo) fetch(ctx context.Context, since time.Time) (changed bool, err error) {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	before, attempted, failure := r.state()
	if attempted.After(since) {
		return false, failure
	}
	start := time.Now()
	latest, err := r.download(ctx)
	r.objects.reset()
	changed = err == nil && (before == nil && len(latest.ids) > 0 || before != nil && !maps.Equal(latest.ids, before.ids))
	if changed {
		defer r.prune()
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.refs, r.fetched = latest, start
		if failure != nil {
			r.log.Warn("the git remote answers again")
		}
	case errors.Is(err, exec.ErrNotFound):
		err = fmt.Errorf("cannot fetch %s: install the git program", r.url)
	case before == nil:
		err = fmt.Errorf("cannot fetch %s, and there is no earlier fetch to serve: %w", r.url, err)
	default:
		err = fmt.Errorf("cannot fetch %s; still serving its last fetch, of %s: %w", r.url, r.fetched.Format(time.DateTime), err)
	}
	if err != nil && ctx.Err() == nil {
		r.log.Error(err.Error())
	}
	r.attempted, r.failure = start, err
	return changed, err
}

func (r *repo) download(ctx context.Context) (*refs, error) {
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return nil, err
	}
	// salt-call may share the clone with a daemon.
	lock, err := os.Open(r.dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	for syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == syscall.EWOULDBLOCK {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
	err = r.fetchInto(ctx, "sha1")
	if err != nil && r.damaged(ctx, err) {
		r.log.Warn("the clone of a git remote is damaged, and is made anew", "error", err)
		err = r.cloneAnew(ctx, "sha1")
	}
	if err != nil && hashesDiffer(err) {
		err = r.cloneAnew(ctx, r.otherHash(ctx))
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(r.dir, "fetched"), []byte(r.url+"\n"), 0o600)
	}
	if err != nil {
		return nil, err
	}
	return r.readRefs(ctx)
}

func (r *repo) cloneAnew(ctx context.Context, hash string) error {
	err := errors.Join(os.RemoveAll(filepath.Join(r.dir, "fetched")), os.RemoveAll(filepath.Join(r.dir, "git")))
	if err != nil {
		return err
	}
	return r.fetchInto(ctx, hash)
}

// hashesDiffer reports whether a fetch has failed because the remote names its objects by another hash than the clone.
func hashesDiffer(failure error) bool {
	return strings.Contains(failure.Error(), "mismatched algorithms") || strings.Contains(failure.Error(), "object format")
}

// otherHash returns the one of git's two hashes that the clone does not use.
func (r *repo) otherHash(ctx context.Context) string {
	if format, _ := r.git(ctx, "rev-parse", "--show-object-format"); strings.TrimSpace(format) == "sha256" {
		return "sha1"
	}
	return "sha256"
}

// fetchInto fetches into the clone. If there is none, it makes one with the given hash, whatever git's default is.
func (r *repo) fetchInto(ctx context.Context, hash string) error {
	if _, err := os.Stat(filepath.Join(r.dir, "git", "refs")); err != nil {
		create := r.command(readTimeout, "init", "--quiet", "--bare", "--template=")
		create.Env = []string{"GIT_DEFAULT_HASH=" + hash} // an old git would refuse --object-format
		if _, err := subprocess.Run(ctx, create); err != nil {
			return err
		}
	}
	r.clearRemains()
	spec, err := r.fetchCommand()
	if err == nil {
		_, err = subprocess.Run(ctx, spec)
	}
	return err
}

// damaged reports whether a fetch has failed because of the clone. git does not sync its loose objects and refs, so
// a power cut leaves empty ones, and it never mends them. The words may also be the remote's, so the clone is examined too.
func (r *repo) damaged(ctx context.Context, failure error) bool {
	said := func(words string) bool { return strings.Contains(failure.Error(), words) }
	if !slices.ContainsFunc([]string{"not a git repository", "is empty", "corrupt", "bad object", "broken", "bad config", "necessary objects"}, said) {
		return false
	}
	_, err := subprocess.Run(ctx, r.command(fetchTimeout, "fsck", "--connectivity-only", "--no-dangling"))
	return errors.As(err, new(*exec.ExitError)) && ctx.Err() == nil
}

// clearRemains removes what a git that was killed left behind: locks, which fail each later fetch or silently
// stop its garbage collection, and unfinished packs, of which each try adds one. The caller holds the clone.
func (r *repo) clearRemains() {
	clone := filepath.Join(r.dir, "git")
	_ = filepath.WalkDir(clone, func(path string, _ os.DirEntry, _ error) error {
		is := func(pattern string) bool {
			ok, _ := filepath.Match(pattern, strings.TrimPrefix(path, clone+"/"))
			return ok
		}
		if is("objects/??") {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, ".lock") || is("packed-refs.new") || is("objects/pack/tmp_*") || is("objects/pack/.tmp-*") {
			_ = os.Remove(path) // the fetch reports a lock that stays
		}
		return nil
	})
}

// readRefs leaves out the tags of single files, which have no tree to serve.
func (r *repo) readRefs(ctx context.Context) (*refs, error) {
	out, err := r.git(ctx, "for-each-ref", "--format=%(refname) %(objectname) %(objecttype) %(*objecttype)")
	ids := map[string]string{}
	for line := range strings.Lines(out) {
		if words := strings.Split(strings.TrimSuffix(line, "\n"), " "); len(words) == 4 && !slices.Contains(words[2:], "blob") {
			ids[words[0]] = words[1]
		}
	}
	return &refs{ids}, err
}

// state returns the refs in service, starting from the fetch of an earlier process.
func (r *repo) state() (_ *refs, attempted time.Time, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load.Do(func() {
		if info, err := os.Stat(filepath.Join(r.dir, "fetched")); err == nil {
			if refs, err := r.readRefs(context.Background()); err == nil {
				r.refs, r.fetched = refs, info.ModTime()
			}
		}
	})
	return r.refs, r.attempted, r.failure
}

// current returns the refs to serve. With no timer, it first fetches if the last attempt is older than maxAge.
func (r *repo) current(maxAge time.Duration) (*refs, error) {
	refs, attempted, failure := r.state()
	timed := r.timed.Load()
	if timed && refs == nil && attempted.IsZero() || !timed && time.Since(attempted) > maxAge {
		done := make(chan struct{})
		go func() {
			defer close(done)
			_, _ = r.fetch(context.Background(), attempted) // state has the failure
		}()
		var giveUp <-chan time.Time
		if timed {
			giveUp = time.After(firstFetchWait)
		}
		select {
		case <-done:
		case <-giveUp:
		}
		refs, _, failure = r.state()
	}
	if refs == nil {
		return nil, cmp.Or(failure, fmt.Errorf("the first fetch of %s is still under way", r.url))
	}
	return refs, nil
}

// repair fetches again if the cache was wiped under a running daemon.
func (r *repo) repair() {
	if _, err := os.Stat(filepath.Join(r.dir, "fetched")); err != nil {
		since := time.Now()
		if _, _, failure := r.state(); failure != nil {
			since = since.Add(-10 * time.Second) // not once for each request
		}
		_, _ = r.fetch(context.Background(), since) // the read that follows reports a failure
	}
}

// clear removes the clone and the files taken out of it. A request that comes before the next fetch makes one.
func (r *repo) clear(ctx context.Context) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	r.objects.reset()
	return errors.Join(os.RemoveAll(filepath.Join(r.dir, "fetched")), os.RemoveAll(r.dir))
}
