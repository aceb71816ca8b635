package fileserver

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxEntries = 2_000_000 // in one environment
	maxScans   = 256       // remembered at once; minions choose the names under __env__
)

// scan is a listing, with all that must be unchanged for it to hold.
type scan struct {
	Listing
	failure  error
	watched  []watch
	started  time.Time
	mayClear bool // the failure may pass by itself
}

// watch is a folder or a link.
type watch struct {
	path      string
	rel       string // empty for a root
	stamp     Stat   // zero if the path led nowhere
	unsettled bool
}

func (s *scan) watch(root, rel string) Stat {
	path := filepath.Join(root, rel)
	st, err := StatOf(path)
	s.watched = append(s.watched, watch{path, rel, st.stamp(), err == nil && !st.settled(s.started)})
	return st
}

// current reports whether the scan still holds for the paths that begin with prefix.
func (s *scan) current(prefix string) bool {
	if s.failure != nil {
		prefix = ""
	}
	for i := range s.watched {
		if w := &s.watched[i]; Concerns(prefix, w.rel) {
			if st, _ := StatOf(w.path); w.unsettled || st.stamp() != w.stamp {
				return false
			}
		}
	}
	return !s.mayClear
}

// lastScan lets one request at a time read the same folders, since each scan may take hundreds of MiB.
type lastScan struct {
	reading sync.Mutex
	atomic.Pointer[scan]
}

// List reads the folders again only if one has changed that concerns the prefix.
func (r *Roots) List(env, prefix string) (*Listing, error) {
	asked, dirs := time.Now(), r.Dirs(env)
	last := r.scans.GetOrAdd(strings.Join(dirs, "\x00"), &lastScan{}, 1)
	s := last.Load()
	if s == nil || !s.current(prefix) {
		last.reading.Lock()
		defer last.reading.Unlock()
		if newer := last.Load(); newer != s && (newer.started.After(asked) || newer.current(prefix)) {
			s = newer
		} else {
			s = r.scan(dirs)
			last.Store(s)
		}
	}
	if s.failure != nil {
		return nil, fmt.Errorf("listing environment %s: %w", env, s.failure)
	}
	return &s.Listing, nil
}

func (r *Roots) scan(dirs []string) *scan {
	s := &scan{started: time.Now(), Listing: Listing{Symlinks: map[string]string{}}}
	for _, dir := range slices.Backward(dirs) {
		if st := s.watch(dir, ""); st.isDir() {
			if _, s.failure = r.walk(s, dir, "", []Stat{st}); s.failure != nil {
				// Too many entries stay too many until a folder changes. Any other fault may pass by itself.
				s.mayClear = !s.full()
				s.Listing = Listing{}
				return s
			}
		}
	}
	for _, names := range []*[]string{&s.Files, &s.Dirs, &s.EmptyDirs} {
		slices.Sort(*names)
		*names = slices.Compact(*names)
	}
	return s
}

// full counts ignored folders too, since they are read and watched.
func (s *scan) full() bool { return max(len(s.Files)+len(s.Dirs), len(s.watched)) > maxEntries }

// walk adds what lies below root/rel. Above holds the folders on the way there,
// so that a link to one of them is not followed for ever.
func (r *Roots) walk(s *scan, root, rel string, above []Stat) (empty bool, err error) {
	entries, err := os.ReadDir(filepath.Join(root, rel))
	if absent(err) || rel != "" && os.IsPermission(err) { // such as lost+found
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		if s.full() {
			break
		}
		name := path.Join(rel, entry.Name())
		isLink := entry.Type()&fs.ModeSymlink != 0
		listed := !r.Hides(name) && (!isLink || !r.opts.IgnoreSymlinks)
		var st Stat
		if isLink || entry.IsDir() {
			st = s.watch(root, name)
		}
		if isLink && listed {
			r.addLink(s, root, name)
		}
		if !st.isDir() {
			if listed {
				s.Files = append(s.Files, name)
			}
			continue
		}
		childless := false
		looped := slices.ContainsFunc(above, func(a Stat) bool { return a.Inode == st.Inode && a.Device == st.Device })
		if !looped && (!isLink || !r.opts.ConfineSymlinks) {
			if childless, err = r.walk(s, root, name, append(above, st)); err != nil {
				return false, err
			}
		}
		if listed {
			s.Dirs = append(s.Dirs, name)
			if childless {
				s.EmptyDirs = append(s.EmptyDirs, name)
			}
		}
	}
	if s.full() {
		return false, fmt.Errorf("%s takes it past %d files and folders, at %.200q: remove any link to a large tree, or split the environment", root, maxEntries, rel)
	}
	return len(entries) == 0, nil
}

// addLink reports a link as one unless it leaves the root and is followed, in
// which case minions see only what it leads to.
func (r *Roots) addLink(s *scan, root, name string) {
	full := filepath.Join(root, name)
	target, err := os.Readlink(full)
	if err != nil {
		return
	}
	dest := target
	if strings.HasPrefix(target, "..") {
		dest = filepath.Join(full, target) // as salt/fileserver/roots.py does: one level too deep
	} else if !filepath.IsAbs(target) {
		dest = filepath.Join(filepath.Dir(full), target)
	}
	if resolved, err := filepath.EvalSymlinks(dest); err == nil {
		dest = resolved
		root, _ = filepath.EvalSymlinks(root)
	}
	if r.opts.ConfineSymlinks || inside(root, dest) {
		s.Symlinks[name] = target
	}
}
