package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
)

// session is a command that talks to the master.
type session struct {
	*cli.Command
	cfg     *config.Master
	conn    *bus.Conn
	printer *cli.Printer
}

func newSession(name, usage, description string, stdio cli.Stdio) *session {
	return &session{Command: cli.New(name, usage, description, stdio)}
}

// addLoginFlags takes Salt's flags for logging in as someone else, so that the refusal can say why.
func (s *session) addLoginFlags() {
	s.Flags.StringP("auth", "a", "", "not available: commands run as root or as the master's user")
	s.Flags.BoolP("make-token", "T", false, "not available either")
	s.Alias("auth", "eauth", "external-auth")
}

// load reads the configuration and sets up the output.
func (s *session) load() (err error) {
	if s.Flags.Changed("auth") || s.Flags.Changed("make-token") {
		return errors.New("external_auth is not served: run this as root or as the master's user, without -a and -T")
	}
	if s.cfg, err = config.LoadMaster(s.Source()); err != nil {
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
	var err error
	if s.conn, err = bus.Dial(s.cfg.SockDir); err != nil {
		return s.Fail(err)
	}
	defer s.conn.Close()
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

// note explains something on standard error.
func (s *session) note(format string, args ...any) {
	fmt.Fprintf(s.Err, "natron: "+format+"\n", args...)
}

// say prints a line of Salt's own on standard output.
func (s *session) say(format string, args ...any) { fmt.Fprintf(s.Out, format+"\n", args...) }

// caller names the user as Salt does. It is a label: what admits the command is the socket.
func caller() bus.Caller {
	if name := os.Getenv("SUDO_USER"); name != "" {
		return bus.Caller{User: "sudo_" + name}
	}
	if os.Geteuid() == 0 {
		return bus.Caller{User: "root"}
	}
	if u, err := user.Current(); err == nil {
		return bus.Caller{User: u.Username}
	}
	return bus.Caller{User: strconv.Itoa(os.Geteuid())}
}

func accessPrograms() []program {
	return []program{
		{"key", "salt-key", "list, accept and delete minions' keys", runKey},
	}
}
