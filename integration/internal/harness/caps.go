package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// The caps of each process under Capped. Time is CPU time, which a busy machine does not stretch.
const (
	memoryCap = 1 << 30
	cpuCap    = 15
)

var capped struct {
	once sync.Once
	err  error
}

// Capped is Natron with a cap on each process's memory and CPU time, past which it dies.
// With NATRON_RACE there is no cap, since the race detector alone takes more.
func Capped(t testing.TB) Programs {
	t.Helper()
	plain := Natron(t)
	if os.Getenv("NATRON_RACE") != "" {
		return plain
	}
	dir := filepath.Join(plain.Dir, "capped")
	capped.once.Do(func() {
		programs, err := os.ReadDir(plain.Dir)
		capped.err = errors.Join(err, os.Mkdir(dir, 0o755))
		syscall.ForkLock.RLock() // a child that held a script open would keep it from running
		defer syscall.ForkLock.RUnlock()
		for _, program := range programs {
			script := fmt.Sprintf("#!/bin/sh -e\nulimit -d %d\nulimit -t %d\nexec '%s' \"$@\"\n", memoryCap>>10, cpuCap, filepath.Join(plain.Dir, program.Name()))
			capped.err = errors.Join(capped.err, os.WriteFile(filepath.Join(dir, program.Name()), []byte(script), 0o755))
		}
	})
	Check(t, capped.err)
	return Programs{plain.Name, dir}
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
