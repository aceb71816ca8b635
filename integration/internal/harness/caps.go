package harness

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The caps of each process under Capped. Time is CPU time, which a busy machine does not stretch.
const (
	memoryCap = 1 << 30
	cpuCap    = 15
)

// Capped is Natron with a cap on each process's memory and CPU time, past which it dies.
// With NATRON_RACE there is no cap, since the race detector alone takes more.
func Capped(t testing.TB) Programs {
	t.Helper()
	return Natron(t).Limited(t, Caps{})
}

// Caps are what one process may use. Zero stands for the usual cap, and leaves open files as they are.
type Caps struct {
	GiB, CPUSeconds, OpenFiles int
}

// Limited returns the same programs under caps, for a limit that cannot be reached within the usual ones.
func (p Programs) Limited(t testing.TB, caps Caps) Programs {
	t.Helper()
	limits := fmt.Sprintf("ulimit -d %d\nulimit -t %d\n", cmp.Or(caps.GiB<<30, memoryCap)>>10,
		cmp.Or(caps.CPUSeconds, cpuCap))
	if os.Getenv("NATRON_RACE") != "" {
		limits = ""
	}
	if caps.OpenFiles > 0 {
		limits += fmt.Sprintf("ulimit -n %d\n", caps.OpenFiles)
	}
	programs, err := os.ReadDir(p.Dir)
	Check(t, err)
	dir, err := os.MkdirTemp(p.Dir, "capped") //nolint:usetesting // other users must be able to enter it
	Check(t, errors.Join(err, os.Chmod(dir, 0o755)))
	syscall.ForkLock.RLock() // a child that held a script open would keep it from running
	defer syscall.ForkLock.RUnlock()
	for _, program := range programs {
		if !program.IsDir() {
			script := fmt.Sprintf("#!/bin/sh -e\n%sexec '%s' \"$@\"\n", limits, filepath.Join(p.Dir, program.Name()))
			Check(t, os.WriteFile(filepath.Join(dir, program.Name()), []byte(script), 0o755))
		}
	}
	return Programs{p.Name, dir}
}

// Doubling returns first and 60 lines in format, each of which gets its own number and that of the line before.
func Doubling(first, format string) string {
	lines := []string{first}
	for i := range 60 {
		lines = append(lines, fmt.Sprintf(format, i+1, i))
	}
	return strings.Join(lines, "\n") + "\n"
}

// AliasBomb is a short YAML document that stands for 2^61 items.
var AliasBomb = Doubling("a0: &a0 [x, x]", "a%d: &a%[1]d [*a%d, *a%[2]d]")

// Huge makes files below dir that are ten times the cap on memory, and take no room on the disk.
func Huge(t testing.TB, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		Write(t, dir, map[string]string{name: ""})
		Check(t, os.Truncate(filepath.Join(dir, name), 10*memoryCap))
	}
}

// Refusal ends the test unless Is holds and the command said little: no input comes back whole, and no stack trace.
func (r Result) Refusal(status int, parts ...string) {
	r.t.Helper()
	Check(r.t, r.Refused(status, parts...))
}

// Refused is Refusal as an error.
func (r Result) Refused(status int, parts ...string) error {
	if said := r.Out + r.Err; len(said) > 5000 || Holds(said, "goroutine ") == nil {
		return fmt.Errorf("%.200s: status %d, and %d bytes:\n%.1500s", r.Command, r.Status, len(said), said)
	}
	return r.Is(status, parts...)
}

// Noise returns text that the store cannot compress.
func Noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()[:size]
}
