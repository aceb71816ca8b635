// Package upstream is the file server back end that serves the files of the level above.
//
// It asks through the site's syndic. Each look-up checks the file's hash above,
// unless that was done within freshFor, so each version is fetched once. While
// the level above cannot be reached, the last known versions are served; Update
// fetches every file, so that there is one of each.
package upstream

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// freshFor lets the minions of one job share a look-up.
	freshFor = time.Second
	// A request has timeout.
	// After a failure nothing is asked for restAfter, so that a dead link delays one look-up and not each.
	timeout   = 10 * time.Second
	restAfter = 2 * time.Second
	// The hash of a large file has hashTimeout, as long as the level above answers another request every checkEvery.
	hashTimeout = 3 * time.Minute
	checkEvery  = 2 * time.Second
	// updateInterval is how often Run calls Update, which leaves files over maxPrefetch until a minion asks.
	updateInterval = 5 * time.Minute
	maxPrefetch    = 64 << 20
	maxFile        = 16 << 30
	// maxAnswers bounds the answers held in memory, since a minion can ask for any name.
	maxAnswers = 200_000
	format     = "1"
)

// Backend implements fileserver.Backend.
type Backend struct {
	dir      string
	above    func(context.Context, subject.FileRequest) (wire.Raw, error)
	log      hclog.Logger
	warnings loglimit.Log
	flights  singleflight.Group
	failed   atomic.Int64 // when a request last did, in Unix nanoseconds
	answers  *cache.LRU[string, answer]
}

type answer struct {
	value any
	at    time.Time
}

// version is what is known of one file. An empty Hash means that there is none.
type version struct {
	Hash, HashType string
	Mode           uint32
}

// Source is an endpoint that answers for a file server.
type Source = rpc.Endpoint[subject.FileRequest, wire.Raw]

// New keeps what it fetches from a source below dir.
func New(dir string, source Source, conn *rpc.Conn, log hclog.Logger) (*Backend, error) {
	b := &Backend{dir: filepath.Join(dir, format), log: log, answers: cache.New[string, answer](maxAnswers)}
	b.above = func(ctx context.Context, r subject.FileRequest) (wire.Raw, error) {
		return source.Call(ctx, conn, r)
	}
	return b, errors.Join(os.MkdirAll(filepath.Join(b.dir, "index"), 0o700),
		os.MkdirAll(filepath.Join(b.dir, "files"), 0o700))
}

// Name implements fileserver.Backend.
func (*Backend) Name() string { return "upstream" }

// errUnreachable marks a failure that the last known answer may cover.
var errUnreachable = errors.New("the level above cannot be reached")

func ask[T any](b *Backend, cmd subject.Command, into *T, fields ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return askUntil(ctx, b, cmd, into, fields...)
}

func askUntil[T any](ctx context.Context, b *Backend, cmd subject.Command, into *T, fields ...any) error {
	if time.Since(time.Unix(0, b.failed.Load())) < restAfter {
		return errUnreachable
	}
	reply, err := b.above(ctx, subject.FileRequest{Command: cmd, Load: wire.Marshal(value.NewDict(fields...))})
	if err != nil {
		if ctx.Err() != nil {
			b.failed.Store(time.Now().UnixNano())
		}
		return fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if raw, ok := any(into).(*wire.Fields); ok {
		*raw, _ = wire.Split(reply) // Salt says "" for a missing file
		return nil
	}
	return msgpack.Unmarshal(reply, into)
}

func (b *Backend) indexPath(key string) string {
	return filepath.Join(b.dir, "index", subject.Digest(key))
}

// current returns a fresh answer if it can, and otherwise the last that was kept. fetch is given that one.
func current[T any](b *Backend, key string, fetch func(last T) (now T, keep bool, err error)) (T, error) {
	known, _ := b.answers.Get(key)
	if time.Since(known.at) < freshFor {
		return known.value.(T), nil
	}
	result, err, _ := b.flights.Do(key, func() (any, error) {
		var last T
		kept, _ := os.ReadFile(b.indexPath(key))
		_ = json.Unmarshal(kept, &last) // without it there is no last answer
		asked := time.Now()
		now, keep, err := fetch(last)
		if errors.Is(err, errUnreachable) {
			b.warnings.Warn(b.log, "outage", "serving the last known files of the level above; "+
				"is salt-syndic running and linked?", "error", err)
			return last, errUnreachable
		}
		if text, _ := json.Marshal(now); err == nil && keep && string(text) != string(kept) {
			err = atomicfile.Write(b.indexPath(key), text, 0o600)
		} else if err == nil && !keep && kept != nil {
			err = os.Remove(b.indexPath(key))
		}
		if err == nil {
			b.answers.Add(key, answer{now, asked}, 1)
		}
		return now, err
	})
	return result.(T), err
}

func covered(err error) error {
	if errors.Is(err, errUnreachable) {
		return nil
	}
	return err
}

func (b *Backend) envs() ([]string, error) {
	return current(b, "envs", func([]string) (envs []string, _ bool, err error) {
		err = ask(b, subject.CmdFileEnvs, &envs)
		return envs, true, err
	})
}

// Envs implements fileserver.Backend.
func (b *Backend) Envs() ([]string, error) {
	envs, err := b.envs()
	return envs, covered(err)
}

func (b *Backend) list(env string) (fileserver.Listing, error) {
	return current(b, "list\x00"+env, func(fileserver.Listing) (l fileserver.Listing, _ bool, _ error) {
		var group errgroup.Group
		group.Go(func() error { return ask(b, subject.CmdSymlinkList, &l.Symlinks, "saltenv", env) })
		for cmd, into := range map[subject.Command]*[]string{
			subject.CmdFileList: &l.Files, subject.CmdDirList: &l.Dirs, subject.CmdEmptyDirList: &l.EmptyDirs,
		} {
			group.Go(func() error { return ask(b, cmd, into, "saltenv", env) })
		}
		err := group.Wait()
		for _, names := range [][]string{l.Files, l.Dirs, l.EmptyDirs} {
			slices.Sort(names)
		}
		return l, len(l.Files)+len(l.Dirs) > 0, err
	})
}

// List implements fileserver.Backend.
func (b *Backend) List(env, _ string) (*fileserver.Listing, error) {
	listing, err := b.list(env)
	return &listing, covered(err)
}

// Find implements fileserver.Backend.
func (b *Backend) Find(env, rel string) (*fileserver.File, error) {
	v, err := b.version(env, rel, maxFile)
	if large, ok := errors.AsType[tooLarge](err); ok && large.limit < maxFile { // the look-up was shared with Update
		v, err = b.version(env, rel, maxFile)
	}
	if errors.Is(err, errUnreachable) && v.Hash == "" {
		if listing, _ := b.list(env); slices.Contains(listing.Files, rel) {
			return nil, fmt.Errorf("%s has not been fetched yet, and %w", rel, err)
		}
	}
	if covered(err) != nil || v.Hash == "" {
		return nil, covered(err)
	}
	file := &fileserver.File{Path: b.filePath(v), Rel: rel, Backend: b.Name()}
	file.Stat, err = fileserver.StatOf(file.Path)
	file.Stat.Mode = v.Mode
	return file, err
}

func (b *Backend) filePath(v version) string {
	return filepath.Join(b.dir, "files", subject.Digest(v.HashType, v.Hash))
}

type tooLarge struct {
	rel   string
	limit int
}

func (e tooLarge) Error() string {
	return fmt.Sprintf(
		"%s is larger than the %g GiB that a site fetches from upstream: copy it to the site's own file_roots", e.rel,
		float64(e.limit)/(1<<30))
}

// mode asks for a file's mode, and checks its size.
func (b *Backend) mode(rel string, file []any, limit int) (mode uint32, exists bool, _ error) {
	var found wire.Fields
	if err := ask(b, subject.CmdFileFind, &found, file...); err != nil || found.Text("path") == "" {
		return 0, false, err
	}
	stat := found.Get("stat").Items()
	if len(stat) <= 6 {
		return 0o100644, true, nil
	}
	if size, _ := stat[6].Int(); size > int64(limit) {
		return 0, true, tooLarge{rel, limit}
	}
	given, _ := stat[0].Int()
	return uint32(given), true, nil
}

// hash asks for a file's hash. That of a large file may outlast timeout, and must not pass for a dead link.
func (b *Backend) hash(file []any) (hash wire.Fields, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), hashTimeout)
	defer cancel()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(checkEvery):
			}
			if ask(b, subject.CmdFileFind, new(wire.Fields), file...) != nil {
				cancel()
			}
		}
	}()
	err := askUntil(ctx, b, subject.CmdFileHash, &hash, file...)
	return hash, err
}

func (b *Backend) version(env, rel string, limit int) (version, error) {
	return current(b, "file\x00"+env+"\x00"+rel, func(last version) (v version, exists bool, err error) {
		file, mode := []any{"path", "|" + rel, "saltenv", env}, last.Mode
		// The size of a new file comes first, so that one which is too large is refused without the wait for its hash.
		isNew := last.Hash == ""
		if isNew {
			if mode, exists, err = b.mode(rel, file, limit); err != nil || !exists {
				return v, false, err
			}
		}
		hash, err := b.hash(file)
		if err != nil || hash.Text("hsum") == "" {
			return v, false, err
		}
		v = version{hash.Text("hsum"), hash.Text("hash_type"), mode}
		if _, err := os.Stat(b.filePath(v)); err == nil && v == last {
			return v, true, nil
		}
		if !isNew {
			if v.Mode, exists, err = b.mode(rel, file, limit); err != nil || !exists {
				return version{}, false, err
			}
		}
		return v, true, b.download(v, rel, file, limit)
	})
}

func (b *Backend) download(v version, rel string, file []any, limit int) error {
	if _, err := os.Stat(b.filePath(v)); err == nil {
		return nil
	}
	hash, err := fileserver.NewHash(v.HashType)
	if err != nil {
		return err
	}
	out, err := os.CreateTemp(filepath.Join(b.dir, "files"), "part-")
	if err != nil {
		return err
	}
	defer func() {
		_ = out.Close()
		_ = os.Remove(out.Name())
	}()
	for size := 0; ; {
		var chunk wire.Fields
		if err := ask(b, subject.CmdServeFile, &chunk, append(file, "loc", size)...); err != nil {
			return err
		}
		n, err := io.MultiWriter(out, hash).Write(chunk.Get("data").Bytes())
		size += n
		if size > limit {
			err = tooLarge{rel, limit}
		}
		if err != nil {
			return err
		} else if n == 0 {
			break
		}
	}
	if hex.EncodeToString(hash.Sum(nil)) != v.Hash {
		return fmt.Errorf("%s does not have the hash that the level above gave, so it is not served; "+
			"it may have changed meanwhile", rel)
	}
	if err := errors.Join(out.Chmod(0o700), out.Sync()); err != nil { // a reactor may run it
		return err
	}
	b.log.Info("fetched a file from above", "file", rel)
	return os.Rename(out.Name(), b.filePath(v))
}

// Update fetches every file, and removes the versions that are no longer served.
func (b *Backend) Update(ctx context.Context) error {
	began := time.Now()
	envs, err := b.envs()
	var used sync.Map
	var group errgroup.Group
	group.SetLimit(8)
	for _, env := range envs {
		listing, failed := b.list(env)
		err = errors.Join(err, failed)
		for _, rel := range listing.Files {
			if err != nil || ctx.Err() != nil {
				break
			}
			group.Go(func() error {
				v, err := b.version(env, rel, maxPrefetch)
				used.Store(b.filePath(v), true)
				if errors.As(err, new(tooLarge)) {
					return nil
				}
				return err
			})
		}
	}
	if err = errors.Join(err, group.Wait(), ctx.Err()); err != nil {
		return fmt.Errorf("upstream: %w", err)
	}
	return filepath.WalkDir(filepath.Join(b.dir, "files"), func(path string, entry fs.DirEntry, err error) error {
		if _, keep := used.Load(path); keep || err != nil || entry.IsDir() {
			return err
		}
		if info, err := entry.Info(); err == nil && began.Sub(info.ModTime()) > time.Hour {
			// A minion may be reading a newer one.
			return os.Remove(path)
		}
		return nil
	})
}

// Run updates until ctx ends.
func (b *Backend) Run(ctx context.Context) error {
	for wait := restAfter; ; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil
		}
		err := b.Update(ctx)
		wait = updateInterval
		if errors.Is(err, errUnreachable) {
			wait = restAfter
		} else if err != nil && ctx.Err() == nil {
			b.warnings.Warn(b.log, "update", "cannot fetch all files of the level above", "error", err)
		}
	}
}
