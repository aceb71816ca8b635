// Package pyfs joins the file server and the Python host. It serves Python back ends such as s3fs to minions,
// and the whole file server to Python plug-ins.
//
// A back end that fails gives an error, and never "no such file".
package pyfs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/cache"
)

const (
	callTimeout   = time.Minute
	updateTimeout = 10 * time.Minute
	// keepAnswers is how long an answer stands, unless there is an update. Salt keeps its listings for longer.
	keepAnswers = 5 * time.Second
	// maxAnswers bounds the answers in memory.
	maxAnswers = 100_000
	// maxCopy bounds a file that a back end serves only in chunks.
	maxCopy = 256 << 20
	// keepProcess is how long the back end's process lives, and so how soon it sees a sync.
	keepProcess = time.Minute
)

// Backend is a file server back end in Python. Its calls take turns in one process.
type Backend struct {
	name   string
	host   *pyhost.Host
	copies string          // a folder
	life   context.Context // ends its calls

	mu      sync.Mutex
	unit    context.Context // nil until the back end's init has run in it
	end     func()
	answers *cache.LRU[string, answer]
}

type answer struct {
	value   any
	expires time.Time
}

// New starts nothing.
func New(name string, host *pyhost.Host, cachedir string) *Backend {
	return &Backend{
		name: name, host: host, life: context.Background(), copies: filepath.Join(cachedir, "natron-pyfs", name),
		answers: cache.New[string, answer](maxAnswers),
	}
}

// Name implements fileserver.Backend.
func (b *Backend) Name() string { return b.name }

// Check returns why the back end does not load, or nil.
func (b *Backend) Check() error {
	_, err := b.host.Resolve(pyhost.Fileserver, b.name+".envs", false)
	return err
}

// Loadable returns a server without the back ends that do not load, which a sync may be about to bring.
func Loadable(server *fileserver.Server) *fileserver.Server {
	return fileserver.New(slices.DeleteFunc(server.Backends(), func(backend fileserver.Backend) bool {
		python, ok := backend.(*Backend)
		return ok && python.Check() != nil
	})...)
}

// has reports whether the back end has one of the functions that are optional.
func (b *Backend) has(verb string) bool {
	f, _ := b.host.Resolve(pyhost.Fileserver, b.name+"."+verb, false)
	return f != nil
}

// invoke calls a function of the back end. The caller holds mu.
func (b *Backend) invoke(timeout time.Duration, verb string, args ...any) (any, error) {
	if b.unit == nil {
		b.unit, b.end = pyhost.Begin(b.life, pyhost.Limits{})
		if b.has("init") {
			if _, err := b.invoke(updateTimeout, "init"); err != nil {
				b.endUnit()
				return nil, err
			}
		}
		time.AfterFunc(keepProcess, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.endUnit()
		})
	}
	ctx, cancel := context.WithTimeoutCause(b.unit, timeout, fmt.Errorf("it was killed at its time limit of %v", timeout))
	defer cancel()
	result, err := b.host.Invoke(ctx, pyhost.Invocation{
		Kind: pyhost.Fileserver, Name: b.name + "." + verb, Args: function.Args{Positional: args},
		View: pyhost.View{Answers: pyhost.Answers{"files.envs": refuse, "files.find": refuse, "files.files": refuse,
			"files.dirs": refuse, "files.empty_dirs": refuse, "files.symlinks": refuse}},
	})
	if err != nil {
		return nil, fmt.Errorf("the file server's back end %s: %w", b.name, err)
	}
	return result.Value, nil
}

// refuse keeps a back end from waiting for itself.
func refuse(context.Context, pyhost.Values) (any, error) {
	return nil, function.Invalid("a back end of the file server cannot read from salt://")
}

func (b *Backend) endUnit() {
	if b.unit != nil {
		b.end()
		b.unit = nil
	}
}

// remembered returns what ask has given for a key lately, or asks again.
func remembered[T any](b *Backend, key string, ask func() (T, error)) (T, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if known, _ := b.answers.Get(key); time.Now().Before(known.expires) {
		return known.value.(T), nil
	}
	found, err := ask()
	if err == nil {
		b.answers.Add(key, answer{found, time.Now().Add(keepAnswers)}, 1)
	}
	return found, err
}

func sortedTexts(list any) []string {
	texts := pyhost.Values(value.AsList(list)).Texts()
	slices.Sort(texts)
	return slices.Compact(texts)
}

// Envs implements fileserver.Backend.
func (b *Backend) Envs() ([]string, error) {
	return remembered(b, "envs", func() ([]string, error) {
		envs, err := b.invoke(callTimeout, "envs")
		return sortedTexts(envs), err
	})
}

// Find implements fileserver.Backend.
func (b *Backend) Find(env, rel string) (*fileserver.File, error) {
	path, err := remembered(b, "find\x00"+env+"\x00"+rel, func() (string, error) {
		return b.fetch(env, rel)
	})
	if err != nil || path == "" {
		return nil, err
	}
	stat, err := fileserver.StatOf(path)
	if err != nil {
		return nil, err
	}
	return &fileserver.File{Path: path, Rel: rel, Backend: b.name, Stat: stat}, nil
}

// fetch returns where a file lies on this host, or "". Most back ends say so. From the others it takes a copy.
func (b *Backend) fetch(env, rel string) (string, error) {
	answer, err := b.invoke(callTimeout, "find_file", rel, env)
	found, _ := answer.(*value.Dict)
	path := found.Text("path")
	if err != nil || path == "" {
		return "", err
	}
	if info, err := os.Stat(path); err == nil && filepath.IsAbs(path) && info.Mode().IsRegular() {
		return path, nil
	}
	var content []byte
	for len(content) <= maxCopy {
		load := value.NewDict("path", rel, "saltenv", env, "loc", len(content))
		answer, err := b.invoke(callTimeout, "serve_file", load, found)
		if err != nil {
			return "", err
		}
		chunk, _ := answer.(*value.Dict)
		if chunk.Text("data") == "" {
			return b.keep(env, rel, content)
		}
		content = append(content, chunk.Text("data")...)
	}
	return "", fmt.Errorf("%s is over %d MiB, so the find_file of %s must return its path on this host", rel, maxCopy>>20, b.name)
}

// keep writes a copy, unless it is there already.
func (b *Backend) keep(env, rel string, content []byte) (string, error) {
	path := filepath.Join(b.copies, fmt.Sprintf("%x", sha256.Sum256([]byte(env+"\x00"+rel))))
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return path, nil
	}
	if err := os.MkdirAll(b.copies, 0o700); err != nil {
		return "", err
	}
	return path, atomicfile.Write(path, content, 0o644)
}

// List implements fileserver.Backend.
func (b *Backend) List(env, _ string) (*fileserver.Listing, error) {
	return remembered(b, "list\x00"+env, func() (*fileserver.Listing, error) {
		found := map[string]any{}
		for _, verb := range []string{"file_list", "dir_list", "file_list_emptydirs", "symlink_list"} {
			if verb != "file_list" && !b.has(verb) {
				continue
			}
			var err error
			if found[verb], err = b.invoke(callTimeout, verb, value.NewDict("saltenv", env)); err != nil {
				return nil, err
			}
		}
		listing := &fileserver.Listing{
			Files: sortedTexts(found["file_list"]), Dirs: sortedTexts(found["dir_list"]),
			EmptyDirs: sortedTexts(found["file_list_emptydirs"]), Symlinks: map[string]string{},
		}
		links, _ := found["symlink_list"].(*value.Dict)
		for link, target := range links.All() {
			listing.Symlinks[value.Str(link)] = value.Str(target)
		}
		return listing, nil
	})
}

// Update implements fileserver.Backend. It runs in a process of its own, so that files are served meanwhile.
func (b *Backend) Update(ctx context.Context) error { return b.change(ctx, "update") }

// ClearCache has the back end drop what it has fetched, and fetch it anew.
func (b *Backend) ClearCache(ctx context.Context) error {
	return errors.Join(b.change(ctx, "clear_cache"), b.Update(ctx))
}

func (b *Backend) change(ctx context.Context, verb string) error {
	if err := b.Check(); err != nil || !b.has(verb) {
		return err
	}
	updater := &Backend{name: b.name, host: b.host, life: ctx}
	updater.mu.Lock()
	defer updater.mu.Unlock()
	defer updater.endUnit()
	_, err := updater.invoke(updateTimeout, verb)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answers.Clear()
	return err
}

// Offer adds the answers by which Python's file clients read what server returns.
func Offer(answers pyhost.Answers, server func() (*fileserver.Server, error)) {
	add := func(question string, answer func(s *fileserver.Server, saltenv, path string) (any, error)) {
		answers["files."+question] = func(_ context.Context, args pyhost.Values) (any, error) {
			s, err := server()
			if err != nil {
				return nil, err
			}
			return answer(s, args.Text(0), args.Text(1))
		}
	}
	add("envs", func(s *fileserver.Server, _, _ string) (any, error) { return s.Envs() })
	add("files", func(s *fileserver.Server, env, prefix string) (any, error) { return s.Files(env, prefix) })
	add("dirs", func(s *fileserver.Server, env, prefix string) (any, error) { return s.Dirs(env, prefix) })
	add("empty_dirs", func(s *fileserver.Server, env, prefix string) (any, error) { return s.EmptyDirs(env, prefix) })
	add("symlinks", func(s *fileserver.Server, env, prefix string) (any, error) { return s.Symlinks(env, prefix) })
	add("find", func(s *fileserver.Server, env, name string) (any, error) {
		file, err := s.Find(env, "|"+name)
		if file == nil {
			return nil, err
		}
		return file.Path, nil
	})
}
