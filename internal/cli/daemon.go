package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
)

// detachedVariable tells the copy that -d starts to report on descriptor 3.
const detachedVariable = "NATRON_DETACHED"

// AddDaemonFlags adds -d, -u, --pid-file and the log flags.
func (c *Command) AddDaemonFlags() {
	c.Flags.BoolVarP(&c.daemon, "daemon", "d", false, "run in the background")
	c.OptionFlag("user", "u", "user", "`user` to run as")
	c.OptionFlag("pid-file", "", "pidfile", "pid `file`")
	c.Flags.Bool("disable-keepalive", false, "has no effect; accepted because Salt's unit files pass it")
	c.AddLogFlags()
}

// Serve is the body of a daemon. It calls ready once it is set up, and returns
// when ctx ends.
type Serve func(ctx context.Context, log hclog.Logger, ready func()) error

// RunDaemon detaches under -d, takes the pid file, switches to the configured
// user, opens the log and runs serve until SIGINT or SIGTERM. Under -d the
// first process waits for ready, so that a failed start is shown and has a
// failing status. Ready also notifies systemd.
func (c *Command) RunDaemon(ctx context.Context, cfg *config.Common, serve Serve) int {
	var parent *os.File
	if os.Getenv(detachedVariable) != "" {
		os.Unsetenv(detachedVariable)
		syscall.CloseOnExec(3)
		parent = os.NewFile(3, "parent")
	} else if c.daemon {
		return c.detach()
	}
	var once sync.Once
	report := func(text string) {
		once.Do(func() {
			if parent != nil {
				parent.WriteString(text) //nolint:errcheck // a parent that has gone needs no report
				parent.Close()
			}
		})
	}
	err := c.serve(ctx, cfg, serve, func() { report(readyReport); notifySystemd("READY=1") })
	if err == nil {
		return ExitOK
	}
	report(c.describe(err))
	return c.Fail(err)
}

func (c *Command) serve(ctx context.Context, cfg *config.Common, serve Serve, ready func()) error {
	release, err := takePidfile(cfg.Pidfile, string(cfg.Role))
	if err != nil {
		return err
	}
	defer release()
	if err := SwitchUser(cfg); err != nil {
		return err
	}
	log, closeLog, err := c.Logger(cfg)
	if err != nil {
		return err
	}
	defer closeLog()
	if len(cfg.Ignored) > 0 {
		log.Warn("these options of Salt have no effect here: " + strings.Join(cfg.Ignored, ", "))
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		notifySystemd("STOPPING=1")
	})
	// Catching SIGHUP, unlike ignoring it, is not inherited by commands.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	var once sync.Once
	err = serve(ctx, log, func() {
		once.Do(func() { go c.answerHangups(ctx, hangups, log) })
		ready()
	})
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	if err != nil && cfg.LogFile != "" { // Fail tells the console
		file := &logFile{path: cfg.LogFile, complaints: io.Discard}
		file.write(hclog.Error, c.log.file.style.Load().line("", hclog.Error, err.Error(), nil))
		file.close()
	}
	return err
}

func (c *Command) answerHangups(ctx context.Context, hangups <-chan os.Signal, log hclog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		if c.Reload == nil {
			log.Warn("SIGHUP reloads nothing here: restart this daemon for a change of its configuration")
		} else {
			c.Reload(log)
		}
	}
}

const readyReport = "ready"

// detach starts this command again in a session of its own.
func (c *Command) detach() int {
	self, err := os.Executable()
	if err != nil {
		return c.Fail(err)
	}
	reports, writer, err := os.Pipe()
	if err != nil {
		return c.Fail(err)
	}
	defer reports.Close()
	child := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), detachedVariable+"=1"),
		ExtraFiles: []*os.File{writer}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = child.Start()
	writer.Close()
	if err != nil {
		return c.Fail(err)
	}
	report, _ := io.ReadAll(reports)
	if string(report) == readyReport {
		return ExitOK
	}
	if err := child.Wait(); err != nil && len(report) == 0 {
		return c.Fail(fmt.Errorf("the daemon ended while starting (%w); run it without -d to see why", err))
	}
	fmt.Fprintf(c.Err, "%s", report)
	return child.ProcessState.ExitCode()
}

func notifySystemd(state string) {
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		if conn, err := net.Dial("unixgram", socket); err == nil {
			conn.Write([]byte(state)) //nolint:errcheck // systemd times the start out itself
			conn.Close()
		}
	}
}

// takePidfile holds a lock on the file for as long as the daemon lives, so a
// file left by a dead one never blocks. Salt takes no lock, and is recognised
// by its process.
func takePidfile(path, role string) (release func(), err error) {
	if path == "" {
		return func() {}, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the folder of the pid file: %w; set root_dir or pidfile", err)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, fmt.Errorf("cannot write the pid file: %w; set root_dir or pidfile", err)
	}
	text, _ := io.ReadAll(io.LimitReader(file, 32))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	held := errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	if held || pid != os.Getpid() && isSaltDaemon(pid, role) {
		file.Close()
		return nil, fmt.Errorf("the %s is already running on these folders (pid %d in %s); stop it first", role, pid, path)
	}
	if err = file.Truncate(0); err == nil {
		_, err = file.WriteAt([]byte(strconv.Itoa(os.Getpid())), 0)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("cannot write the pid file: %w", err)
	}
	return func() {
		if os.Remove(path) != nil {
			_ = file.Truncate(0) // the folder may belong to root, which this process no longer is
		}
		file.Close()
	}, nil
}

// SaltRuns reports whether the pid file names a running daemon of Salt's own.
func SaltRuns(cfg *config.Common) bool {
	text, _ := os.ReadFile(cfg.Pidfile) // no file, no daemon
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return isSaltDaemon(pid, string(cfg.Role))
}

func isSaltDaemon(pid int, role string) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return bytes.Contains(line, []byte("python")) && bytes.Contains(line, []byte("salt-"+role))
}
