package fileserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/cache"
)

// AnyEnv, as the name of an environment, stands for every one that is not named.
// In its folders it is replaced by the name asked for.
const AnyEnv = "__env__"

// Env is one entry of file_roots or pillar_roots.
type Env struct {
	Name string
	Dirs []string // may hold globs, which are expanded on each use
}

// ParseRoots reads the value of file_roots or pillar_roots, in order.
func ParseRoots(roots *value.Dict) ([]Env, error) {
	var envs []Env
	for name, dirs := range roots.All() {
		env := Env{Name: value.Str(name)}
		items, ok := value.Items(dirs)
		if !ok && dirs != nil {
			items = []any{dirs}
		}
		for _, item := range items {
			dir, ok := value.Text(item)
			if !ok || dir == "" {
				return nil, fmt.Errorf("environment %s must be a list of folders, but holds %s", env.Name, value.Repr(item))
			}
			env.Dirs = append(env.Dirs, dir)
		}
		envs = append(envs, env)
	}
	return envs, nil
}

// RootsOptions configure [Roots]. The zero values are Salt's defaults.
type RootsOptions struct {
	Envs            []Env
	IgnoreGlob      []string // file_ignore_glob
	IgnoreRegex     []string // file_ignore_regex
	ConfineSymlinks bool     // fileserver_followsymlinks: False
	IgnoreSymlinks  bool     // fileserver_ignoresymlinks
}

// Roots is the back end that serves local folders.
type Roots struct {
	opts   RootsOptions
	ignore []*pyre.Regexp
	scans  *cache.LRU[string, *lastScan] // by the folders scanned
}

// NewRoots fails if an ignore pattern is invalid. Folders need not exist.
func NewRoots(opts RootsOptions) (*Roots, error) {
	r := &Roots{opts: opts, scans: cache.New[string, *lastScan](maxScans)}
	for _, pattern := range opts.IgnoreRegex {
		re, err := pyre.Compile(pattern, 0)
		if err != nil {
			return nil, fmt.Errorf("file_ignore_regex: %w", err)
		}
		r.ignore = append(r.ignore, re)
	}
	return r, nil
}

// Name returns "roots".
func (r *Roots) Name() string { return "roots" }

// Update has nothing to do, since every answer comes from the disk.
func (r *Roots) Update(context.Context) error { return nil }

// Envs returns the configured names in their order, [AnyEnv] included.
func (r *Roots) Envs() ([]string, error) {
	names := make([]string, len(r.opts.Envs))
	for i, env := range r.opts.Envs {
		names[i] = env.Name
	}
	return names, nil
}

// Dirs returns the folders of an environment, with globs and [AnyEnv] expanded.
func (r *Roots) Dirs(name string) []string {
	i := slices.IndexFunc(r.opts.Envs, func(e Env) bool { return e.Name == name })
	dynamic := i < 0
	if dynamic {
		i = slices.IndexFunc(r.opts.Envs, func(e Env) bool { return e.Name == AnyEnv })
		if i < 0 || !SafeEnv(name) {
			return nil
		}
	}
	var dirs []string
	for _, dir := range r.opts.Envs[i].Dirs {
		if dynamic {
			dir = strings.ReplaceAll(dir, AnyEnv, name)
		}
		if fnmatch.HasWildcard(dir) {
			dirs = append(dirs, Glob(dir)...)
		} else {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// SafeEnv reports whether the name of an environment, which comes from a minion, may be part of a path.
func SafeEnv(name string) bool {
	return name != "" && name != "." && !strings.Contains(name, "..") && !strings.ContainsAny(name, "/\\\x00*?[")
}

// Glob returns the existing paths that match, sorted. As in Python, a wildcard
// does not match the leading dot of a last element.
func Glob(pattern string) []string {
	found, _ := filepath.Glob(strings.ReplaceAll(pattern, "[!", "[^")) // a malformed pattern names nothing
	slices.Sort(found)
	return slices.DeleteFunc(found, func(match string) bool {
		return strings.HasPrefix(filepath.Base(match), ".") && !strings.HasPrefix(filepath.Base(pattern), ".")
	})
}

// Hides reports whether an ignore pattern matches path, or runs out of time on it.
func (r *Roots) Hides(path string) bool {
	return slices.ContainsFunc(r.opts.IgnoreGlob, func(pattern string) bool { return fnmatch.Match(pattern, path) }) ||
		slices.ContainsFunc(r.ignore, func(re *pyre.Regexp) bool {
			found, err := re.Search(path)
			return found != nil || err != nil
		})
}

// Admits reports whether a name passes one of Salt's pairs of lists, which hold globs and regular expressions.
// An empty whitelist admits all.
func Admits(name string, whitelist, blacklist []string) bool {
	matches := func(pattern string) bool {
		re, err := pyre.Compile(pattern, 0)
		if fnmatch.Match(pattern, name) || err != nil {
			return fnmatch.Match(pattern, name)
		}
		found, _ := re.FullMatch(name)
		return found != nil
	}
	return (len(whitelist) == 0 || slices.ContainsFunc(whitelist, matches)) && !slices.ContainsFunc(blacklist, matches)
}

// absent reports whether err only says that a path leads nowhere.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) ||
		errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENAMETOOLONG)
}

// Find returns the file from the first folder that holds it. Salt tries ignore
// patterns on the full path here, and on the relative one when listing; a file
// that either hides is not served.
func (r *Roots) Find(env, rel string) (*File, error) {
	for _, dir := range r.Dirs(env) {
		full := filepath.Join(dir, rel)
		st, err := StatOf(full)
		if err != nil && !absent(err) {
			return nil, err
		}
		if st.isRegular() && !r.Hides(full) && !r.Hides(rel) && r.linksAllow(dir, rel) {
			return &File{Path: full, Rel: rel, Backend: r.Name(), Stat: st}, nil
		}
	}
	return nil, nil
}

func (r *Roots) linksAllow(dir, rel string) bool {
	if !r.opts.ConfineSymlinks {
		return true
	}
	realDir, dirErr := filepath.EvalSymlinks(dir)
	realPath, pathErr := filepath.EvalSymlinks(filepath.Join(dir, rel))
	return dirErr == nil && pathErr == nil && inside(realDir, realPath)
}

func inside(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
