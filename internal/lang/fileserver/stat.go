package fileserver

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/sys/filestamp"
)

// Stat is what stat(2) says of a file. Times are in nanoseconds since 1970.
type Stat struct {
	Mode, UID, GID       uint32
	Inode, Device, Links uint64
	Size                 int64
	Atime, Mtime, Ctime  int64
}

// StatOf follows links, as os.Stat does.
func StatOf(path string) (Stat, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return Stat{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	// The conversions are for the platforms on which these fields are narrower.
	return Stat{
		Mode: uint32(st.Mode), UID: st.Uid, GID: st.Gid, Inode: st.Ino, Device: uint64(st.Dev), Links: uint64(st.Nlink),
		Size: st.Size, Atime: st.Atim.Nano(), Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(),
	}, nil
}

// Fields returns the ten numbers of Python's os.stat, which is how minions read them.
func (s Stat) Fields() []int {
	const second = int64(time.Second)
	return []int{
		int(s.Mode), int(s.Inode), int(s.Device), int(s.Links), int(s.UID), int(s.GID), int(s.Size),
		int(s.Atime / second), int(s.Mtime / second), int(s.Ctime / second),
	}
}

func (s Stat) isDir() bool     { return s.Mode&unix.S_IFMT == unix.S_IFDIR }
func (s Stat) isRegular() bool { return s.Mode&unix.S_IFMT == unix.S_IFREG }

// stamp changes whenever the file does, provided that it had settled.
func (s Stat) stamp() Stat {
	s.Atime = 0
	return s
}

// settled reports whether a change made after now is sure to give another stamp.
func (s Stat) settled(now time.Time) bool { return filestamp.Settled(s.Ctime, now) }
