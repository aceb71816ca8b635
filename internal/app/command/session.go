package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// session is a command that talks to the master.
type session struct {
	*cli.Command
	cfg     *config.Master
	conn    *rpc.Conn
	printer *cli.Printer
	login   loginFlags
	// askPython has the options resolved through sdb drivers in Python too.
	askPython bool
}

func newSession(name, usage, description string, stdio cli.Stdio) *session {
	return &session{Command: cli.New(name, usage, description, stdio)}
}

// load reads the configuration and sets up the output.
func (s *session) load() (err error) {
	source := s.Source()
	source.SkipForbidden, source.AskPython = true, s.askPython
	if s.cfg, err = config.LoadMaster(source); err != nil {
		return err
	}
	s.printer, err = s.Printer(&s.cfg.Common)
	return err
}

// run connects to the master and runs body, which Ctrl-C cancels.
func (s *session) run(ctx context.Context, body func(context.Context) (int, error)) int {
	if err := s.load(); err != nil {
		return s.Fail(err)
	}
	if err := s.connect(ctx); err != nil {
		for _, file := range s.cfg.Unread {
			s.note("%s is left out, since this user may not read it: keep root_dir and sock_dir in a file that all can", file)
		}
		return s.Fail(err)
	}
	defer func() { s.conn.Close() }() // reconnecting may replace it
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	status, err := body(ctx)
	if errors.Is(err, context.Canceled) {
		fmt.Fprintln(s.Err, "\nExiting gracefully on Ctrl-c")
		status, err = cli.ExitFailure, nil
	}
	if err = errors.Join(err, s.printer.Close()); err != nil {
		return s.Fail(err)
	}
	return status
}

// reconnectTime is how long a command that follows a rollout waits for its master to come back.
const reconnectTime = time.Minute

// reconnecting makes a request that is safe to repeat, and again if the master restarts meanwhile.
func (s *session) reconnecting(ctx context.Context, request func() error) error {
	for {
		err := request()
		if err == nil || ctx.Err() != nil {
			return err
		}
		select {
		case <-s.conn.Done():
		case <-time.After(time.Second): // a master that stops closes its services before its socket
			return err
		}
		s.note("the master has gone; waiting up to %v for it to come back", reconnectTime)
		if !s.reconnect(ctx) {
			return cmp.Or(ctx.Err(), rpc.ErrClosed)
		}
	}
}

func (s *session) reconnect(ctx context.Context) bool {
	closed := s.conn
	for began := time.Now(); time.Since(began) < reconnectTime && sleep.For(ctx, 250*time.Millisecond); {
		if err := s.connect(ctx); err == nil {
			closed.Close()
			return true
		}
	}
	s.conn = closed
	return false
}

// note explains something on standard error.
func (s *session) note(format string, args ...any) {
	fmt.Fprintf(s.Err, "natron: "+format+"\n", args...)
}

// say prints a line of Salt's own on standard output.
func (s *session) say(format string, args ...any) { fmt.Fprintf(s.Out, format+"\n", args...) }

// caller names root or the master's user as Salt does. It is a label: what admits the
// command is the socket. On the users' socket the master puts in who it has proved.
func caller() subject.Caller {
	c := subject.Caller{User: strconv.Itoa(os.Geteuid()), From: "uid " + strconv.Itoa(os.Geteuid()), Cause: os.Getenv("NATRON_CAUSE")}
	if name := os.Getenv("SUDO_USER"); name != "" {
		c.User, c.Login = "sudo_"+name, subject.LoginSudo
	} else if os.Geteuid() == 0 {
		c.User = "root"
	} else if u, err := user.Current(); err == nil {
		c.User = u.Username
	}
	return c
}
