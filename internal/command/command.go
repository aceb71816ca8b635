// Package command holds the command lines of the natron binary.
//
// Standard output is Salt's, since scripts parse it. Explanations, hints and
// progress go to standard error.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/daemon"
	"github.com/natron-salt/natron/internal/version"
	"github.com/natron-salt/natron/minion"
)

type program struct {
	name, saltName, summary string
	run                     func(ctx context.Context, args []string, stdio cli.Stdio) int
}

func programs() []program {
	return []program{
		{"master", "salt-master", "run a master", runMaster},
		{"minion", "salt-minion", "run the native minion", minion.Main},
		{"exec", "salt", "run a function on minions", runExec},
		{"key", "salt-key", "list, accept and delete minions' keys", runKey},
		{"run", "salt-run", "run a function on the master", runRunner},
		{"cp", "salt-cp", "copy files to minions", runCopy},
		{"call", "salt-call", "run a function on this host", minion.Call},
		{"why", "", "tell all that is known of one minion", runWhy},
		{"status", "", "show the masters and the minions they hold", runStatus},
		{"rotate-key", "", "change the master's key pair, with no step on any minion", runRotate},
		{"demo", "", "start a small estate in a temporary folder, and tour it", runDemo},
	}
}

// Main runs the program that args name, by the binary's own name or by the first argument.
func Main(ctx context.Context, args []string, stdio cli.Stdio) int {
	var names []string
	for _, p := range programs() {
		if filepath.Base(args[0]) == p.saltName {
			return p.run(ctx, args[1:], stdio)
		}
		names = append(names, p.name)
	}
	word := ""
	if len(args) > 1 {
		word = args[1]
	}
	for _, p := range programs() {
		if word == p.name {
			return p.run(ctx, args[2:], stdio)
		}
	}
	out, status := stdio.Err, cli.ExitUsage
	switch word {
	case "--version", "version":
		fmt.Fprintf(stdio.Out, "natron %s, following Salt %s\n", version.Natron, version.Salt)
		return cli.ExitOK
	case "-h", "--help", "help":
		out, status = stdio.Out, cli.ExitOK
	case "":
	default:
		fmt.Fprintf(out, "natron: there is no command %q", word)
		if near := config.Nearest(word, names); near != "" {
			fmt.Fprintf(out, "; did you mean %s?", near)
		}
		fmt.Fprint(out, "\n\n")
	}
	fmt.Fprint(out, "Usage: natron <command> [options]\n\n")
	for _, p := range programs() {
		fmt.Fprintf(out, "  %-11s %-12s %s\n", p.name, p.saltName, p.summary)
	}
	fmt.Fprint(out, "\nA link to natron under a name of the second column acts as that program.\n`natron <command> --help` lists a command's options.\n")
	return status
}

func runMaster(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("salt-master", "[options]", "Run a Natron master on Salt's configuration, keys and state tree.", stdio)
	c.AddDaemonFlags()
	if status, done := c.Parse(args); done {
		return status
	}
	if c.Flags.NArg() > 0 {
		return c.UsageError("unexpected argument '%s'", c.Flags.Arg(0))
	}
	cfg, err := config.LoadMasterDaemon(c.Source())
	if err != nil {
		return c.Fail(err)
	}
	return c.RunDaemon(ctx, &cfg.Common, func(ctx context.Context, log hclog.Logger, ready func()) error {
		return daemon.RunMaster(ctx, cfg, log, ready)
	})
}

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

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
