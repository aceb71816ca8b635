package harness

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// clockVariable names the file that holds a process's offset from the real time, as an int64 of seconds.
const clockVariable = "HARNESS_CLOCK_FILE"

// readClock is the line of time.Now that asks the kernel.
const readClock = "\tsec, nsec, mono := runtimeNow()\n"

// offsetSource joins Go's package time. It maps the file, so that a step is seen at once and costs no system call.
const offsetSource = `package time

import (
	"syscall"
	"unsafe"
)

var clockOffset = mapClockOffset()

func mapClockOffset() *int64 {
	path, set := syscall.Getenv("` + clockVariable + `")
	if !set {
		return new(int64)
	}
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		panic(err)
	}
	defer syscall.Close(fd)
	page, err := syscall.Mmap(fd, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	return (*int64)(unsafe.Pointer(&page[0]))
}
`

// WithClocks builds a Natron whose wall clock follows a Clock. Its monotonic clock and the times of files stay real.
// The build changes Go's package time, so the first one compiles nearly everything.
// NATRON_CLOCK_BIN names a file that keeps it: it is built if it is not there, and used as it is otherwise.
func WithClocks(t testing.TB) Programs {
	t.Helper()
	dir := t.TempDir()
	binary := filepath.Join(dir, "natron")
	if kept := os.Getenv("NATRON_CLOCK_BIN"); kept != "" {
		kept, err := filepath.Abs(kept)
		Check(t, errors.Join(err, os.Symlink(kept, binary)))
		binary = kept
	}
	if _, err := os.Stat(binary); err != nil {
		Check(t, Build(binary, "natron", "-overlay", clockOverlay(t)))
	}
	Check(t, linkSaltNames(dir))
	return Programs{"natron", dir}
}

// clockOverlay writes the argument of go build -overlay, and returns its path.
func clockOverlay(t testing.TB) string {
	t.Helper()
	out, err := exec.Command("go", "list", "-f", "{{.Dir}}", "time").Output()
	Check(t, err)
	original, dir := strings.TrimSpace(string(out)), t.TempDir()
	source := Read(t, original, "time.go")
	Check(t, Holds(source, readClock))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(original, "time.go"):   filepath.Join(dir, "time"),
		filepath.Join(original, "offset.go"): filepath.Join(dir, "offset"),
	}})
	Check(t, err)
	Write(t, dir, map[string]string{
		"time":    strings.Replace(source, readClock, readClock+"\tsec += *clockOffset\n", 1),
		"offset":  offsetSource,
		"overlay": string(overlay),
	})
	return filepath.Join(dir, "overlay")
}

// Clock is the wall clock of one host.
type Clock struct {
	t      testing.TB
	file   *os.File
	offset atomic.Int64
}

// NewClock gives nodes that have not started yet, and their commands, one clock. programs is what WithClocks returned.
func NewClock(t testing.TB, programs Programs, nodes ...*Node) *Clock {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "clock"))
	Check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	c := &Clock{t: t, file: file}
	for _, n := range nodes {
		n.clock = c
		n.Programs = programs
		n.Env = append(n.Env, clockVariable+"="+file.Name())
	}
	c.Set(0)
	return c
}

// Set puts the clock so far ahead of the real time, in whole seconds.
func (c *Clock) Set(offset time.Duration) {
	c.t.Helper()
	_, err := c.file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(offset/time.Second)), 0)
	Check(c.t, err)
	c.offset.Store(int64(offset))
}

// WithTimeout is context.WithTimeout for a request that the test makes through a master's socket.
// Such a request carries its deadline, which must be told by the clock of that host.
func (n *Node) WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	if n.clock != nil {
		ctx = onClock{ctx, n.clock}
	}
	return ctx, cancel
}

type onClock struct {
	context.Context
	clock *Clock
}

func (c onClock) Deadline() (time.Time, bool) {
	deadline, ok := c.Context.Deadline()
	return deadline.Add(time.Duration(c.clock.offset.Load())), ok
}
