// Package subprocess runs the helpers that a master depends on, such as git, gpg
// and external pillars. Each has a time limit, a bound on its output and no
// terminal, and is killed with all that it started when its time is up.
package subprocess

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// MaxOutput bounds what [Run] returns.
const MaxOutput = 64 << 20

// maxStderr is how much of the end of standard error is kept.
const maxStderr = 4096

// These are in the error of a program that passed [Spec.Timeout] or [MaxOutput].
var (
	ErrTimeLimit   = errors.New("killed at its time limit")
	ErrOutputLimit = errors.New("killed at its output limit")
)

// Spec says what to run.
type Spec struct {
	Args    []string
	Env     []string // added to the process's own
	Unset   []string // names of the process's own that are left out
	Dir     string
	Stdin   string
	Stdout  io.Writer // if set, it gets the output, with no bound
	Stderr  *string   // if set, it gets the end of standard error, also on success
	Timeout time.Duration
}

// Error is a program's failure. It names the program, but not its arguments.
type Error struct {
	Program, Stderr string
	Err             error
}

func (e *Error) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%s: %v: %s", e.Program, e.Err, strings.TrimSpace(e.Stderr)), ": ")
}

func (e *Error) Unwrap() error { return e.Err }

// Run returns the program's standard output, even with an [*Error].
func Run(ctx context.Context, spec Spec) (string, error) {
	if len(spec.Args) == 0 {
		return "", errors.New("the command is empty")
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, spec.Timeout, timeLimit(spec))
	defer cancel()

	stdout, stderr := &bounded{stop: stop}, &tail{}
	cmd := command(ctx, spec)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(spec.Stdin), stdout, stderr
	if spec.Stdout != nil {
		cmd.Stdout = spec.Stdout
	}
	err := Explain(cmd, cmd.Run())
	if spec.Stderr != nil {
		*spec.Stderr = string(stderr.text)
	}
	if ctx.Err() != nil && err != nil {
		err = context.Cause(ctx)
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return stdout.text.String(), &Error{spec.Args[0], string(stderr.text), err}
	}
	return stdout.text.String(), nil
}

func timeLimit(spec Spec) error {
	return fmt.Errorf("%w of %v; run it by hand to see what it waits for", ErrTimeLimit, spec.Timeout)
}

// command returns the program of a spec, which is killed with all that it started when ctx ends.
func command(ctx context.Context, spec Spec) *exec.Cmd {
	cmd := exec.CommandContext(ctx, spec.Args[0], spec.Args[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(spec.Unset, name)
	})
	cmd.Dir, cmd.Env = spec.Dir, append(inherited, spec.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 2 * time.Second // a daemon that it started may keep the pipes open
	return cmd
}

type bounded struct {
	text strings.Builder
	stop context.CancelCauseFunc
}

func (b *bounded) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > MaxOutput {
		err := fmt.Errorf("%w of %d MiB", ErrOutputLimit, MaxOutput>>20)
		b.stop(err)
		return 0, err
	}
	return b.text.Write(p)
}

type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-maxStderr):]
	return len(p), nil
}
