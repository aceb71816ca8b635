package beacon

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// inotifyBuffer bounds one look. What does not fit waits in the kernel's queue, whose overflow is reported.
const inotifyBuffer = 256 << 10

// changeNames are inotify's events, by the number of their bit.
const changeNames = "access modify attrib close_write close_nowrite open moved_from moved_to create delete delete_self move_self - unmount q_overflow ignored"

// watchedPath is one entry under files.
type watchedPath struct {
	Mask    []string `arg:"mask"`
	Recurse bool     `arg:"recurse"`
	AutoAdd bool     `arg:"auto_add"`
	Exclude []any    `arg:"exclude"`

	path    string
	bits    uint32
	watched bool
}

type watch struct {
	*watchedPath
	at string
}

// inotify uses the system calls directly, since beacons name events that portable libraries hide.
type inotify struct {
	Files    *value.Dict `arg:"files,required"`
	Coalesce bool        `arg:"coalesce"`

	paths   []*watchedPath
	fd      int
	watches map[int32]watch // nil until the first look
	buffer  []byte
	runs    *runTracker // nil without disable_during_state_run
}

func newInotify(settings *value.Dict) (probe, error) {
	n := &inotify{}
	err := function.BindSettings(settings, n)
	for path := range n.Files.All() {
		p := &watchedPath{path: filepath.Clean(value.Str(path))}
		if err := function.BindSettings(n.Files.Dict(path), p); err != nil {
			return nil, fmt.Errorf("files:%s: %w", p.path, err)
		} else if p.Mask == nil {
			p.Mask = []string{"create", "delete", "modify"}
		}
		for _, name := range p.Mask {
			bit := slices.Index(strings.Fields(changeNames), name)
			if bit < 0 {
				return nil, fmt.Errorf("files:%s has the mask %s; use some of: %s", p.path, name, changeNames[:strings.Index(changeNames, " - ")])
			}
			p.bits |= 1 << bit
		}
		n.paths = append(n.paths, p)
	}
	return n, err
}

func (n *inotify) close() {
	if n.watches != nil {
		unix.Close(n.fd)
	}
}

// excludes also covers the files in which states stage their writes, which would make each repair look like an edit.
func (p *watchedPath) excludes(path string) bool {
	return fsedit.IsStaging(path) || slices.ContainsFunc(p.Exclude, func(rule any) bool {
		text := value.Str(rule)
		if d, ok := rule.(*value.Dict); ok && d.Len() > 0 {
			key, _ := d.At(0)
			if text = value.Str(key); value.Truth(d.Dict(key).Get("regex")) {
				re, err := pyre.Compile(text, 0)
				if err != nil {
					return false
				}
				match, _ := re.Search(path)
				return match != nil
			}
		}
		return strings.HasPrefix(path, text) || fnmatch.Match(text, path)
	})
}

func (n *inotify) add(p *watchedPath, root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path != root && !entry.IsDir() {
			return nil //nolint:nilerr // it has gone, or is yet to come
		} else if path != root && (!p.Recurse || p.excludes(path)) {
			return fs.SkipDir
		}
		id, err := unix.InotifyAddWatch(n.fd, path, p.bits|unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_MOVE_SELF|unix.IN_MASK_ADD)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("cannot watch %s: %w; see fs.inotify.max_user_watches", path, err)
		} else if err == nil {
			n.watches[int32(id)], p.watched = watch{p, path}, true
		}
		return nil
	})
}

func (n *inotify) look(context.Context, *env.Env) (events []*value.Dict, problem error) {
	if n.watches == nil {
		if n.fd, problem = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); problem != nil {
			return nil, problem
		}
		n.watches, n.buffer = map[int32]watch{}, make([]byte, inotifyBuffer)
	}
	if n.runs != nil {
		problem = n.runs.watch(n.fd)
	}
	size, _ := unix.Read(n.fd, n.buffer) // with nothing to read it is -1
	seen := map[string]bool{}
	for rest := n.buffer[:max(size, 0)]; len(rest) > 0; {
		id, bits, end := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:]), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(rest[12:])
		w, known := n.watches[id]
		name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])
		path := filepath.Join(w.at, name)
		rest = rest[end:]
		quiet := n.runs != nil && n.runs.ignores(id, bits, name)
		switch {
		case bits&unix.IN_Q_OVERFLOW != 0:
			problem = errors.New("changes came faster than they were sent, and some are lost; see fs.inotify.max_queued_events")
		case !known || w.excludes(path):
			continue
		case bits&unix.IN_IGNORED != 0, bits&unix.IN_MOVE_SELF != 0 && w.at == w.path:
			// The file was replaced, as editors do, so its name is watched afresh.
			_, _ = unix.InotifyRmWatch(n.fd, uint32(id))
			delete(n.watches, id)
			w.watched = w.watched && w.at != w.path
		case bits&unix.IN_ISDIR != 0 && bits&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0 && w.AutoAdd:
			problem = errors.Join(problem, n.add(w.watchedPath, path))
		}
		if change := changeName(bits); known && !quiet && bits&(w.bits|unix.IN_IGNORED) != 0 && !seen[change+path] {
			seen[change+path] = n.Coalesce
			events = append(events, value.NewDict("tag", w.at, "path", path, "change", change))
		}
	}
	for _, p := range n.paths {
		if !p.watched {
			problem = errors.Join(problem, n.add(p, p.path))
		}
	}
	return events, problem
}

func changeName(bits uint32) string {
	var names []string
	for bit, name := range strings.Fields(changeNames) {
		if bits&(1<<bit) != 0 {
			names = append(names, "IN_"+strings.ToUpper(name))
		}
	}
	if bits&unix.IN_ISDIR != 0 {
		names = append(names, "IN_ISDIR")
	}
	return strings.Join(names, "|")
}
