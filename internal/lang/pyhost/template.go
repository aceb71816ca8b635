package pyhost

import (
	"bufio"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/python/value"
)

// sources is the Python package natron_host.
//
//go:embed natron_host/*.py
var sources embed.FS

const sourceDir = "natron_host"

// template is the process that has imported Salt, and forks the children.
type template struct {
	users int // guarded by the host's mutex

	ready chan struct{} // closed once err and control are set
	err   error
	// spentAt is when a new template may take the place of this one, which has failed or died.
	spentAt atomic.Pointer[time.Time]
	exited  chan struct{}
	process *os.Process

	mu       sync.Mutex // orders the writes to control
	control  *net.UnixConn
	imported []any // libraries that children have imported, for the template to import once for all later ones
}

// startTemplate returns at once.
func startTemplate(interpreter string, settings *value.Dict, log hclog.Logger) *template {
	t := &template{ready: make(chan struct{}), exited: make(chan struct{})}
	settings.Set("log_level", pythonLevel(log))
	go func() {
		defer close(t.ready)
		if err := t.start(interpreter, settings, log); err != nil {
			t.err = fmt.Errorf("the Python host %s cannot start: %w; python_host must name an interpreter that can "+
				"import Salt", interpreter, err)
			t.spentAt.Store(new(time.Now().Add(retryAfter)))
			log.Error(t.err.Error())
		}
	}()
	return t
}

func (t *template) start(interpreter string, settings *value.Dict, log hclog.Logger) error {
	control, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	output, outputEnd, err := os.Pipe()
	if err != nil {
		control.Close()
		return err
	}
	defer outputEnd.Close()
	lastLine := make(chan string, 1)
	go func() { lastLine <- logLines(output, log) }()

	files := readSources()
	cmd := exec.Command(interpreter, "-c", files["__init__"])
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", outputEnd, outputEnd, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		control.Close()
		return err
	}
	theirs.Close()
	outputEnd.Close()
	t.control, t.process = control, cmd.Process
	go func() {
		_ = cmd.Wait() // whoever is waiting for it finds its socket closed
		t.spentAt.CompareAndSwap(nil, new(time.Now()))
		close(t.exited)
	}()

	version, err := t.greet(files, settings)
	if err == nil {
		log.Info("the Python host has started", "interpreter", interpreter, "salt", version, "pid", t.process.Pid)
		return nil
	}
	_ = syscall.Kill(-t.process.Pid, syscall.SIGKILL) // it may be gone
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("it has not imported Salt within %v", startTimeout)
	}
	select {
	case line := <-lastLine:
		if line != "" {
			return errors.New(line)
		}
	case <-time.After(time.Second):
	}
	return fmt.Errorf("it ended with no output (%w)", err)
}

// greet sends the source and the settings, and returns Salt's version.
func (t *template) greet(files map[string]string, settings *value.Dict) (string, error) {
	_ = t.control.SetDeadline(time.Now().Add(startTimeout)) // a closed socket fails below
	if err := json.NewEncoder(t.control).Encode(files); err != nil {
		return "", err
	}
	if _, err := receive(t.control); err != nil { // it has read the source, and no more
		return "", err
	}
	if err := send(t.control, settings); err != nil {
		return "", err
	}
	greeting, err := receive(t.control)
	return greeting.Text(0), err
}

// readSources returns the Python source by the names of its modules. Tests put a stand-in for Salt among them.
var readSources = func() map[string]string {
	files := map[string]string{}
	entries, _ := sources.ReadDir(sourceDir) // it is embedded
	for _, entry := range entries {
		text, _ := sources.ReadFile(sourceDir + "/" + entry.Name())
		files[strings.TrimSuffix(entry.Name(), ".py")] = string(text)
	}
	return files
}

// logLines logs what Python processes and their programs write past sys.stdout and sys.stderr. It returns the last line.
func logLines(output io.ReadCloser, log hclog.Logger) (last string) {
	defer output.Close()
	var budget logBudget
	lines := bufio.NewReaderSize(output, maxLogLine)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return last
		}
		if len(line) > 0 {
			last = string(line)
			budget.write(log, hclog.Info, "Python wrote: "+last)
		}
	}
}

func (t *template) isSpent() bool {
	at := t.spentAt.Load()
	return at != nil && !time.Now().Before(*at)
}

// fork returns the socket to a new child.
func (t *template) fork(ctx context.Context) (*net.UnixConn, error) {
	select {
	case <-t.ready:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t.err != nil {
		return nil, t.err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.control.SetDeadline(time.Now().Add(startTimeout)) // a closed socket fails below
	_, _, err = t.control.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(theirs.Fd())), nil)
	if err == nil {
		err = send(t.control, t.imported...)
	}
	t.imported = nil
	if err != nil {
		ours.Close()
		t.spentAt.Store(new(time.Now()))
		return nil, fmt.Errorf("the Python host has ended, and starts again at the next call: %w", err)
	}
	return ours, nil
}

// maxImported bounds the names of libraries that wait for the next fork.
const maxImported = 10_000

func (t *template) noteImported(names []any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.imported) < maxImported {
		t.imported = append(t.imported, names...)
	}
}

// stop ends the template, which ends its children.
func (t *template) stop() {
	<-t.ready
	if t.process == nil {
		return
	}
	t.control.Close()
	select {
	case <-t.exited:
	case <-time.After(2 * time.Second):
		_ = t.process.Kill() // it may be gone by now
		<-t.exited
	}
}

func socketPair() (ours *net.UnixConn, theirs *os.File, _ error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, fmt.Errorf("cannot make a socket for Python: %w", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "python"), os.NewFile(uintptr(fds[1]), "python")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}
