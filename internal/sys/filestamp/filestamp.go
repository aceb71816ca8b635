// Package filestamp tells a cache whether a file has changed, at the cost of one stat(2).
package filestamp

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Stamp changes whenever a settled file does. It is zero for a path that leads nowhere.
type Stamp struct {
	device, inode      uint64
	size, mtime, ctime int64
}

// Of returns the stamp of a path, following links. Take it before reading the file. What is read may be kept
// under the stamp only if the file has settled.
func Of(path string) (stamp Stamp, settled bool) {
	now := time.Now()
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return Stamp{}, true
	}
	stamp = Stamp{uint64(st.Dev), st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano()} // Dev is narrower on some platforms
	return stamp, Settled(stamp.ctime, now)
}

// Settled reports whether a change made after now is sure to give a file another ctime, in nanoseconds since 1970.
// File systems round their times: by a clock tick, or to as much as two seconds.
func Settled(ctime int64, now time.Time) bool {
	margin := 50 * time.Millisecond
	if ctime%int64(time.Second) == 0 {
		margin = 2100 * time.Millisecond
	}
	return now.Sub(time.Unix(0, ctime)) > margin
}

// Memo holds what was last made of a file. The zero value is ready, and is safe for concurrent use.
type Memo[V any] struct{ last atomic.Pointer[made[V]] }

type made[V any] struct {
	path  string
	stamp Stamp
	value V
}

// Get calls load, unless it has succeeded for this path and the file is unchanged since.
func (m *Memo[V]) Get(path string, load func() (V, error)) (V, error) {
	stamp, settled := Of(path)
	if last := m.last.Load(); last != nil && last.path == path && last.stamp == stamp {
		return last.value, nil
	}
	value, err := load()
	if settled && err == nil {
		m.last.Store(&made[V]{path, stamp, value})
	}
	return value, err
}
