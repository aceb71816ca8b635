package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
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
	c.Flags.Bool("disable-keepalive", false, "accepted for Salt's unit files; there is no watching parent")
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
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	// Catching SIGHUP, unlike ignoring it, is not inherited by commands.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	err = serve(ctx, log, ready)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	if err != nil && cfg.LogFile != "" { // Fail tells the console
		file := &logFile{path: cfg.LogFile, complaints: io.Discard}
		(&sink{hclog.Error, cfg.LogFmtLogfile, cfg.LogDatefmtLogfile, file.write}).Accept("", hclog.Error, err.Error())
		file.close()
	}
	return err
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

func isSaltDaemon(pid int, role string) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return bytes.Contains(line, []byte("python")) && bytes.Contains(line, []byte("salt-"+role))
}

// SwitchUser makes the process the configured user, after handing that user
// the daemon's folders. It does nothing if no user is set or it is that user.
func SwitchUser(cfg *config.Common) error {
	if cfg.User == "" {
		return nil
	}
	account, err := user.Lookup(cfg.User)
	if err != nil {
		return cfg.Errorf("user", "names '%s', who is not in /etc/passwd; create that user or change the option", cfg.User)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	if uid == os.Geteuid() {
		return nil
	}
	if os.Geteuid() != 0 {
		return cfg.Errorf("user", "names '%s'; start as that user or as root", cfg.User)
	}
	for _, dir := range []string{cfg.PKIDir, cfg.Cachedir, cfg.SockDir} {
		if err := handOver(dir, uid, gid); err != nil {
			return fmt.Errorf("cannot give %s to user %s: %w", dir, cfg.User, err)
		}
	}
	if filepath.IsAbs(cfg.LogFile) && os.MkdirAll(filepath.Dir(cfg.LogFile), 0o755) == nil {
		// The log reports its own faults when it is first written.
		if file, err := os.OpenFile(cfg.LogFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640); err == nil {
			_ = file.Chown(uid, gid)
			file.Close()
		}
	}
	groups := []int{gid}
	ids, _ := account.GroupIds()
	for _, id := range ids {
		if n, err := strconv.Atoi(id); err == nil && n != gid {
			groups = append(groups, n)
		}
	}
	if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(gid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("cannot become user %s: %w", cfg.User, err)
	}
	return errors.Join(os.Setenv("HOME", account.HomeDir), os.Setenv("USER", cfg.User), os.Setenv("LOGNAME", cfg.User))
}

// handOver leaves alone a folder that the user owns already: root must not
// walk a tree that another user can rearrange.
func handOver(dir string, uid, gid int) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) == uid {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return root.Lchown(path, uid, gid)
	})
}
