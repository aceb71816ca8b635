package beacon

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/minion/internal/proc"
)

// runTracker follows the state runs through the inotify queue of a beacon. The kernel keeps that queue in order, so
// the tracker knows of each change whether a run was under way, however short the run and however late the look.
type runTracker struct {
	cachedir string
	watchID  int32 // 0 while the folder of runs is not watched
	active   map[string]bool
}

// watch starts to follow the runs, unless it does already.
func (r *runTracker) watch(fd int) error {
	if r.watchID != 0 {
		return nil
	}
	dir := proc.StateRunsDir(r.cachedir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	id, err := unix.InotifyAddWatch(fd, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_CLOSE_WRITE|unix.IN_MASK_ADD)
	if err != nil {
		return fmt.Errorf("cannot watch %s: %w; see fs.inotify.max_user_watches", dir, err)
	}
	r.watchID = int32(id)
	r.recount()
	return nil
}

// recount lists the runs afresh, when events about them have been missed.
func (r *runTracker) recount() {
	r.active = map[string]bool{}
	for _, name := range proc.StateRuns(r.cachedir) {
		r.active[name] = true
	}
}

// ignores takes the next event of the queue, and reports whether the beacon must keep quiet about it.
func (r *runTracker) ignores(id int32, bits uint32, name string) bool {
	switch {
	case bits&unix.IN_Q_OVERFLOW != 0:
		r.recount()
	case id != r.watchID:
		return len(r.active) > 0
	case bits&unix.IN_IGNORED != 0: // operators clear caches
		r.watchID = 0
	case bits&unix.IN_CREATE != 0:
		r.active[name] = true
	case bits&(unix.IN_DELETE|unix.IN_CLOSE_WRITE) != 0:
		delete(r.active, name)
	}
	return true
}

// lastStateRun returns when a state run last began or ended.
func lastStateRun(cachedir string) time.Time {
	info, err := os.Stat(proc.StateRunsDir(cachedir))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
