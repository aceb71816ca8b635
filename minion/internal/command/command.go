// Package command runs programs as Salt's cmd module does: in the C locale,
// in the user's home, and with a login environment under another user.
//
// Each program has a process group of its own, which a timeout or the end of
// the context kills. At most MaxOutput bytes of each stream are kept.
package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/sys/subprocess"
	"github.com/natron-salt/natron/minion/internal/account"
)

// MaxOutput bounds what is kept of each stream. A last line says what was cut.
const MaxOutput = 32 << 20

// ErrAbandon, as the cause that ends a context, leaves the program running:
// a minion that stops must not kill a package manager halfway.
var ErrAbandon = errors.New("the minion was stopped while this job ran; programs that it had started were left running")

// Spec describes one run.
type Spec struct {
	Args  []string // the program and its arguments; or else
	Line  string   // a line for the shell
	Shell string   // DefaultShell if empty

	Dir         string // the user's home if empty
	User, Group string
	Umask       string   // in octal
	Env         []string // NAME=value, on top of the minion's own
	Inherited   []string // in place of the minion's own variables, unless nil
	CleanEnv    bool     // inherit nothing
	PrependPath string
	KeepLocale  bool

	Stdin       string
	MergeStderr bool // send standard error to Stdout
	KeepSpace   bool // leave white space at the end of the output
	Timeout     time.Duration
	Background  bool // return once the program has started
}

// Result is how a program ended. A signal gives its negative number as Retcode.
type Result struct {
	PID, Retcode   int
	Stdout, Stderr string
	TimedOut       bool
}

// Err returns nil for retcode 0, and otherwise an error that holds what the program said.
func (r Result) Err(program string) error {
	if r.Retcode == 0 {
		return nil
	}
	return &ExitError{Program: program, Status: r.Retcode, Output: cmp.Or(r.Stderr, r.Stdout)}
}

// ExitError is a program that has ended with a status other than 0.
type ExitError struct {
	Program string
	Status  int
	Output  string
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("%s failed with status %d: %s", e.Program, e.Status, e.Output)
}

// Runner runs programs. Tests replace Host with recorded answers.
type Runner interface {
	// Run fails only if the program could not start or ctx ended.
	Run(ctx context.Context, spec Spec) (Result, error)
	// Which returns the path of a program, or "".
	Which(name string) string
}

// Host runs programs on this machine.
type Host struct{}

const systemPath = "/sbin:/bin:/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin"

// Which looks in PATH, then in the system's folders.
func (Host) Which(name string) string { return lookPath(name, os.Getenv("PATH"), "") }

func lookPath(name, path, dir string) string {
	runnable := func(file string) bool {
		info, err := os.Stat(file)
		return err == nil && !info.IsDir() && unix.Access(file, unix.X_OK) == nil
	}
	if strings.Contains(name, "/") {
		if !filepath.IsAbs(name) && dir != "" {
			name = filepath.Join(dir, name)
		}
		if runnable(name) {
			return name
		}
		return ""
	}
	for folder := range strings.SplitSeq(path+":"+systemPath, ":") {
		if file := filepath.Join(folder, name); filepath.IsAbs(folder) && runnable(file) {
			return file
		}
	}
	return ""
}

// DefaultShell is the shell of the minion's environment, as in Salt.
func DefaultShell() string { return cmp.Or(os.Getenv("SHELL"), "/bin/sh") }

// Run runs the program, and waits until it has ended and closed its output.
func (Host) Run(ctx context.Context, spec Spec) (Result, error) {
	if ctx.Err() != nil {
		return Result{}, context.Cause(ctx)
	}
	cmd, err := prepare(ctx, spec)
	if err != nil {
		return Result{}, err
	}
	var stdout, stderr capped
	var pipes []*os.File
	var copying sync.WaitGroup
	defer func() { closeAll(pipes) }()
	var theirs []*os.File
	connect := func(use func(ours *os.File), childReads bool) *os.File {
		ours, other, pipeErr := os.Pipe()
		if pipeErr != nil {
			err = pipeErr
			return nil
		}
		if childReads {
			ours, other = other, ours
			go use(ours)
		} else {
			copying.Go(func() { use(ours) })
		}
		pipes, theirs = append(pipes, ours), append(theirs, other)
		return other
	}
	if spec.Stdin != "" && spec.Background {
		cmd.Stdin = strings.NewReader(spec.Stdin)
	} else if spec.Stdin != "" {
		cmd.Stdin = connect(func(f *os.File) { _, _ = f.WriteString(spec.Stdin); f.Close() }, true)
	}
	if !spec.Background {
		cmd.Stdout = connect(func(f *os.File) { _, _ = io.Copy(&stdout, f) }, false)
		cmd.Stderr = cmd.Stdout
		if !spec.MergeStderr {
			cmd.Stderr = connect(func(f *os.File) { _, _ = io.Copy(&stderr, f) }, false)
		}
	}
	if err == nil {
		err = subprocess.Explain(cmd, startInDir(cmd))
	}
	closeAll(theirs)
	if err != nil {
		return Result{}, fmt.Errorf("Unable to run command '%s', reason: %w", cmd.Args[0], err)
	}

	result := Result{PID: cmd.Process.Pid}
	ended := make(chan struct{})
	go func() {
		// Reaping last keeps the group's id from being reused while it may be killed.
		copying.Wait()
		_ = cmd.Wait() // the status is in ProcessState
		account.Forget()
		close(ended)
	}()
	if spec.Background {
		return result, nil
	}
	var timeout <-chan time.Time
	if spec.Timeout > 0 {
		timeout = time.After(spec.Timeout)
	}
	select {
	case <-ended:
	case <-timeout:
		result.TimedOut = true
		kill(result.PID, ended, pipes)
	case <-ctx.Done():
		if !errors.Is(context.Cause(ctx), ErrAbandon) {
			kill(result.PID, ended, pipes)
		}
		return result, context.Cause(ctx)
	}
	copying.Wait()
	result.Stdout, result.Stderr = stdout.text(spec.KeepSpace), stderr.text(spec.KeepSpace)
	if result.TimedOut {
		result.Retcode = 1
	} else if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Retcode = -int(status.Signal())
	} else {
		result.Retcode = status.ExitStatus()
	}
	return result, nil
}

// startInDir enters the working folder before it becomes another user, as Salt does, so that the user need not be
// able to reach that folder. Go does it afterwards, so the program is started from a thread that is in there already.
func startInDir(cmd *exec.Cmd) error {
	dir := cmd.Dir
	if cmd.SysProcAttr.Credential == nil {
		return start(cmd)
	}
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with this goroutine
		if unix.Unshare(unix.CLONE_FS) == nil && unix.Chdir(dir) == nil {
			cmd.Dir = ""
		}
		started <- start(cmd)
	}()
	return <-started
}

// start tries again while a script that was just written is still open in
// another job's child, between that child's fork and its exec.
func start(cmd *exec.Cmd) error {
	for try := 0; ; try++ {
		err := cmd.Start()
		if !errors.Is(err, syscall.ETXTBSY) || try == 20 {
			return err
		}
		*cmd = exec.Cmd{Path: cmd.Path, Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir,
			Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, SysProcAttr: cmd.SysProcAttr}
		time.Sleep(10 * time.Millisecond)
	}
}

func kill(group int, ended <-chan struct{}, pipes []*os.File) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		_ = syscall.Kill(-group, signal) // it may have ended meanwhile
		select {
		case <-ended:
			return
		case <-time.After(2 * time.Second):
		}
	}
	closeAll(pipes) // something that left the group still holds them
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

type capped struct {
	kept    bytes.Buffer
	dropped int
}

func (c *capped) Write(p []byte) (int, error) {
	room := min(len(p), MaxOutput-c.kept.Len())
	c.kept.Write(p[:room])
	c.dropped += len(p) - room
	return len(p), nil
}

func (c *capped) text(keepSpace bool) string {
	text := strings.ToValidUTF8(c.kept.String(), "\uFFFD")
	if c.dropped > 0 {
		text += fmt.Sprintf("\n[%d further bytes were left out; redirect such output to a file]", c.dropped)
	}
	if keepSpace {
		return text
	}
	return strings.TrimRightFunc(text, unicode.IsSpace)
}

func prepare(ctx context.Context, spec Spec) (*exec.Cmd, error) {
	cmd := &exec.Cmd{Args: spec.Args, Dir: spec.Dir, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	shell := cmp.Or(spec.Shell, DefaultShell())
	if len(spec.Args) == 0 {
		if lookPath(shell, os.Getenv("PATH"), "") == "" {
			return nil, fmt.Errorf("The shell %s is not available", shell)
		}
		cmd.Args = []string{shell, "-c", spec.Line}
	}
	user := account.Current()
	if spec.User != "" {
		var ok bool
		if user, ok = account.UserNamed(spec.User); !ok {
			return nil, fmt.Errorf("User '%s' is not available", spec.User)
		}
	}
	var err error
	if cmd.SysProcAttr.Credential, err = credential(user, spec.Group); err != nil {
		return nil, err
	}
	if cmd.Dir == "" {
		cmd.Dir = "/"
		if info, err := os.Stat(user.Home); err == nil && info.IsDir() && unix.Access(user.Home, unix.R_OK) == nil {
			cmd.Dir = user.Home
		}
	} else if info, err := os.Stat(cmd.Dir); err != nil || !info.IsDir() || !filepath.IsAbs(cmd.Dir) {
		return nil, fmt.Errorf("Specified cwd '%s' either not absolute or does not exist", cmd.Dir)
	}
	cmd.Env = environment(ctx, spec, user, shell)
	if cmd.Path = lookPath(cmd.Args[0], valueIn(cmd.Env, "PATH"), cmd.Dir); cmd.Path == "" {
		return nil, fmt.Errorf("Unable to run command '%s', reason: no such program, or it may not be run", cmd.Args[0])
	}
	if spec.Umask != "" {
		if len(spec.Umask) > 4 || strings.Trim(spec.Umask, "01234567") != "" {
			return nil, fmt.Errorf("Invalid umask: '%s'", spec.Umask)
		}
		// A umask belongs to the whole process, so only the child may set it.
		cmd.Args = append([]string{"/bin/sh", "-c", "umask " + spec.Umask + ` && exec "$@"`, "sh", cmd.Path}, cmd.Args[1:]...)
		cmd.Path = "/bin/sh"
	}
	return cmd, nil
}

func credential(user account.User, groupName string) (*syscall.Credential, error) {
	if user.UID == os.Geteuid() && groupName == "" {
		return nil, nil
	}
	c := &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID), NoSetGroups: os.Geteuid() != 0}
	if groupName != "" {
		group, ok := account.GroupNamed(groupName)
		if !ok {
			return nil, fmt.Errorf("Group '%s' is not available", groupName)
		}
		c.Gid = uint32(group.GID)
	}
	for _, group := range user.Groups() {
		c.Groups = append(c.Groups, uint32(group.GID))
	}
	return c, nil
}
