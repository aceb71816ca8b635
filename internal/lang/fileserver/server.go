// Package fileserver finds, lists, hashes and reads the files behind salt://.
//
// A [Server] asks its back ends in order, and checks every path before they see
// it. Its caches are checked against the file system on each call, so an answer
// is never stale. Everything here is safe for concurrent use.
package fileserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/sys/bufpool"
	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// Backend is one source of files, such as roots or gitfs.
type Backend interface {
	// Name is the back end's name in fileserver_backend.
	Name() string
	Envs() ([]string, error)
	// Find returns nil if there is no such file. The path is clean and relative.
	Find(env, rel string) (*File, error)
	// List returns an empty listing for an unknown environment. The caller does not change it, and relies on it only
	// for the paths that begin with prefix.
	List(env, prefix string) (*Listing, error)
	// Update fetches from wherever the files come from.
	Update(ctx context.Context) error
}

// File is a file that a back end holds on the local disk.
type File struct {
	Path    string // where to read it; not to be shown to minions
	Rel     string // its path below salt://
	Backend string
	Stat    Stat
}

// Listing is the content of one environment, as sorted relative paths.
type Listing struct {
	Files, Dirs, EmptyDirs []string
	Symlinks               map[string]string // link to target
}

// Concerns reports whether a path begins with prefix, or is that of a folder above those that do.
func Concerns(prefix, path string) bool {
	below, isAbove := strings.CutPrefix(prefix, path)
	return strings.HasPrefix(path, prefix) || isAbove && (path == "" || below[0] == '/')
}

// MaxTextSize bounds a file that is read whole, as templates are.
const MaxTextSize = textfile.MaxSize

// Server serves the files of several back ends as one tree.
type Server struct {
	backends []Backend
	hashes   *hashCache
	digests  *cache.LRU[string, string] // by the ids of the back ends' snapshots
}

// New returns a server in which the first back end that holds a file wins.
func New(backends ...Backend) *Server {
	return &Server{
		backends: backends,
		hashes:   &hashCache{sums: cache.New[hashKey, string](maxHashes)},
		digests:  cache.New[string, string](maxDigests),
	}
}

// Backends returns the back ends, in order.
func (s *Server) Backends() []Backend { return slices.Clone(s.backends) }

// Only returns a server over the named back ends, or without those named with a
// leading "-", as the backend argument of Salt's runners does. With no names it returns s.
func (s *Server) Only(names ...string) (*Server, error) {
	if len(names) == 0 {
		return s, nil
	}
	var kept []Backend
	if strings.HasPrefix(names[0], "-") {
		kept = s.Backends()
	}
	for _, name := range names {
		name, without := strings.CutPrefix(name, "-")
		named := func(b Backend) bool { return b.Name() == name || b.Name() == name+"fs" }
		switch i := slices.IndexFunc(s.backends, named); {
		case without:
			kept = slices.DeleteFunc(kept, named)
		case i < 0:
			return nil, fmt.Errorf("%s is not in fileserver_backend", name)
		default:
			kept = append(kept, s.backends[i])
		}
	}
	return &Server{backends: kept, hashes: s.hashes, digests: s.digests}, nil
}

// Envs returns the environments of all back ends: base first, then sorted.
func (s *Server) Envs() ([]string, error) {
	var all []string
	for _, b := range s.backends {
		envs, err := b.Envs()
		if err != nil {
			return nil, err
		}
		all = append(all, envs...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	if i := slices.Index(all, "base"); i > 0 {
		all = slices.Insert(slices.Delete(all, i, i+1), 0, "base")
	}
	return all, nil
}

// SplitQuery takes "?saltenv=X" off a path, and returns X in place of env. A
// leading "|" is dropped and makes the rest literal.
func SplitQuery(env, name string) (string, string) {
	if literal, ok := strings.CutPrefix(name, "|"); ok {
		return env, literal
	}
	name, query, _ := strings.Cut(name, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if chosen, ok := strings.CutPrefix(pair, "saltenv="); ok {
			env = chosen
		}
	}
	return env, name
}

// Find returns the file at a path below salt://, which may end in "?saltenv=X".
// It returns nil for a missing file and for a path that is absolute or holds "..".
func (s *Server) Find(env, name string) (*File, error) {
	env, name = SplitQuery(env, name)
	if name == "" || path.IsAbs(name) || strings.ContainsRune(name, 0) || strings.Contains("/"+name+"/", "/../") {
		return nil, nil
	}
	for _, b := range s.backends {
		if f, err := b.Find(env, path.Clean(name)); f != nil || err != nil {
			return f, err
		}
	}
	return nil, nil
}

// Chunk returns up to size bytes of f from offset on; none at its end.
func (s *Server) Chunk(f *File, offset int64, size int) ([]byte, error) {
	if offset < 0 {
		return nil, fmt.Errorf("reading %s: the offset %d is negative", f.Rel, offset)
	}
	in, err := os.OpenFile(f.Path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // or Go would set and clear that, in four calls
	if err != nil {
		return nil, err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return nil, err
	}
	size = int(max(0, min(int64(size), info.Size()-offset)))
	buf := bufpool.Get(size)[:size]
	n, err := in.ReadAt(buf, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buf[:n], err
}

// Text returns the whole of a file and where it lies on disk. The error wraps
// [os.ErrNotExist] if there is no such file. The name is taken literally.
func (s *Server) Text(env, name string) (text, fullPath string, err error) {
	f, err := s.Find(env, "|"+name)
	if err != nil {
		return "", "", err
	}
	if f == nil {
		return "", "", &os.PathError{Op: "find", Path: name, Err: os.ErrNotExist}
	}
	if f.Stat.Size > MaxTextSize {
		return "", "", fmt.Errorf("%s is larger than the %d MiB that a template may be", name, MaxTextSize>>20)
	}
	content, err := s.Chunk(f, 0, MaxTextSize)
	return string(content), f.Path, err
}

// Files returns the sorted paths of the files that begin with prefix.
func (s *Server) Files(env, prefix string) ([]string, error) {
	return s.list(env, prefix, func(l *Listing) []string { return l.Files })
}

// Dirs returns the sorted paths of the folders that begin with prefix.
func (s *Server) Dirs(env, prefix string) ([]string, error) {
	return s.list(env, prefix, func(l *Listing) []string { return l.Dirs })
}

// EmptyDirs returns the sorted paths of the empty folders that begin with prefix.
func (s *Server) EmptyDirs(env, prefix string) ([]string, error) {
	return s.list(env, prefix, func(l *Listing) []string { return l.EmptyDirs })
}

func (s *Server) list(env, prefix string, part func(*Listing) []string) ([]string, error) {
	prefix = strings.Trim(prefix, "/")
	all, mixed := []string{}, false
	for _, b := range s.backends {
		listing, err := b.List(env, prefix)
		if err != nil {
			return nil, err
		}
		names := part(listing)
		first, _ := slices.BinarySearch(names, prefix)
		end := first
		for end < len(names) && strings.HasPrefix(names[end], prefix) {
			end++
		}
		mixed = mixed || len(all) > 0 && end > first
		all = append(all, names[first:end]...)
	}
	if mixed {
		slices.Sort(all)
		all = slices.Compact(all)
	}
	return all, nil
}

// Symlinks returns the links that begin with prefix, and their targets.
func (s *Server) Symlinks(env, prefix string) (map[string]string, error) {
	prefix = strings.Trim(prefix, "/")
	links := map[string]string{}
	for _, b := range slices.Backward(s.backends) {
		listing, err := b.List(env, prefix)
		if err != nil {
			return nil, err
		}
		maps.Copy(links, listing.Symlinks)
	}
	maps.DeleteFunc(links, func(link, _ string) bool { return !strings.HasPrefix(link, prefix) })
	return links, nil
}

// Update updates every back end, and returns all that failed.
func (s *Server) Update(ctx context.Context) error {
	var errs []error
	for _, b := range s.backends {
		errs = append(errs, b.Update(ctx))
	}
	return errors.Join(errs...)
}
