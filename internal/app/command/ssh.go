package command

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// exitHostFailed is salt-ssh's status when a host has failed, unless its retcode names the cause.
const exitHostFailed = 20

// sshRun is one run of salt-ssh.
type sshRun struct {
	*session
	request subject.SSHRequest

	raw, static, progress, verbose, listHosts, askPassword, deployKey bool
	sshOptions                                                        []string

	screen sync.Mutex // keeps results out of a prompt
	lines  *bufio.Reader
}

func runSSH(ctx context.Context, args []string, stdio cli.Stdio) int {
	x := &sshRun{session: newSession("salt-ssh", "[options] '<target>' <function> [arguments]", "Run a function on hosts over SSH. They need no minion and no Python.", stdio)}
	x.lines = bufio.NewReader(x.In)
	readWords := x.addArgumentFlags()
	x.addFlags()
	if status, done := x.Parse(args); done {
		return status
	}
	words, noParse, err := readWords()
	if x.listHosts {
		words = []string{"*", "test.ping"}
	}
	if err = cmp.Or(err, x.refuseFlags(), x.setRequest(words, noParse)); err != nil {
		return x.UsageError("%v", err)
	}
	if err := x.configure(); err != nil {
		return x.Fail(err)
	}
	log, closeLog, err := x.Logger(&x.cfg.Common)
	if err != nil {
		return x.Fail(err)
	}
	defer closeLog()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if x.askPassword {
		if x.cfg.SSHPasswd, err = x.readAnswer(ctx, "Password: ", true); err != nil {
			return x.Fail(fmt.Errorf("no password was given: %w", err))
		}
	}
	parts := daemon.ConnectSSH(ctx, x.cfg, caller(), log)
	defer parts.Close()
	status, err := x.execute(ctx, parts)
	if err = errors.Join(err, x.printer.Close()); err != nil {
		return x.Fail(err)
	}
	return status
}

func (x *sshRun) setRequest(words, noParse []string) error {
	if len(words) < 2 {
		return errors.New("give a target and a function, as in: salt-ssh '*' test.ping")
	}
	delimiter, _ := x.Flags.GetString("delimiter")
	t := subject.Target{Expression: wire.Marshal(words[0]), Type: "glob", Delimiter: delimiter}
	for _, f := range targetFlags {
		if x.Flags.Changed(f.long) && t.Type != "glob" {
			return errors.New("give only one kind of target")
		} else if x.Flags.Changed(f.long) {
			t.Type = f.kind
		}
	}
	if t.Type == "list" {
		t.Expression = wire.Marshal(strings.Fields(strings.ReplaceAll(words[0], ",", " ")))
	}
	x.request = subject.SSHRequest{Caller: caller(), Target: t, Function: subject.RawShell, Args: wire.Marshal(words[1:])}
	if !x.raw {
		x.request.Function, x.request.Args = words[1], wire.Marshal(function.ParseWords(words[2:], noParse...).Wire())
	}
	return nil
}

// configure reads the master's options, under those of the Saltfile, under the flags.
func (x *sshRun) configure() (err error) {
	source := x.Source()
	options := source.Overrides
	if len(x.sshOptions) > 0 {
		options.Set("ssh_options", value.StringList(x.sshOptions))
	}
	if x.cfg, err = config.LoadMaster(source); err != nil {
		return err
	}
	if !options.Has("log_file") {
		x.cfg.LogFile = x.cfg.SSHLogFile
	}
	if x.raw && options.Get("ssh_sudo") == true {
		x.note("as in Salt, --sudo does not apply to -r: put sudo in the command")
	}
	x.printer, err = x.Printer(&x.cfg.Common)
	return err
}

// hosts also takes [user@]address for a host that the roster lacks, as Salt does.
func (x *sshRun) hosts(ctx context.Context, r bridge.Roster) ([]bridge.SSHHost, error) {
	t := x.request.Target
	if t.Type != "glob" {
		return r.Hosts(ctx, t)
	}
	name := string(t.Expression.Bytes())
	var hosts []bridge.SSHHost
	var err error
	if _, absent := os.Stat(r.File()); absent == nil || x.cfg.Roster != "flat" || x.cfg.RosterFile != "" || fnmatch.HasWildcard(name) {
		if hosts, err = r.Hosts(ctx, t); err != nil || len(hosts) > 0 || fnmatch.HasWildcard(name) {
			return hosts, err
		}
		if user, id, ok := strings.Cut(name, "@"); ok {
			t.Expression, x.cfg.SSHUser = wire.Marshal(id), user
			if hosts, err = r.Hosts(ctx, t); err != nil || len(hosts) > 0 {
				return hosts, err
			}
		}
	}
	if user, address, ok := strings.Cut(name, "@"); ok {
		x.cfg.SSHUser, name = user, address
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if addresses, _ := net.DefaultResolver.LookupHost(ctx, name); len(addresses) > 0 {
		hosts = append(hosts, r.Direct(name))
	}
	return hosts, nil
}

func (x *sshRun) execute(ctx context.Context, parts *daemon.SSH) (int, error) {
	hosts, err := x.hosts(ctx, parts.Roster)
	switch {
	case err != nil:
		return 0, err
	case x.listHosts:
		addresses := value.NewDict()
		for _, h := range hosts {
			addresses.Set(h.ID, h.Address)
		}
		return cli.ExitOK, x.printer.Print(value.NewDict(parts.Roster.File(), addresses), "nested")
	case len(hosts) == 0:
		parts.Runner.Log.Error("No matching targets found in roster.")
		if info, err := os.Stat(parts.Roster.File()); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			parts.Runner.Log.Error("the roster " + parts.Roster.File() + " is empty: list the hosts there")
		}
		return exitNoMatch, nil
	}
	if parts.Runner.DeployKey = x.deployKey; cli.IsTerminal(x.In) {
		parts.Runner.AskPassword = func(h bridge.SSHHost) string { return x.offerDeployment(ctx, h) }
	}
	job, err := parts.Runner.Open(ctx, x.request, hosts)
	if err != nil {
		return 0, err
	}
	if line := "Executing job with jid " + job.JID; x.verbose {
		x.say("%s\n%s\n\n", line, strings.Repeat("-", len(line)))
	}
	status, returned, all, outputter := cli.ExitOK, 0, value.NewDict(), ""
	for ret, unstored := range job.Run(ctx) {
		x.screen.Lock()
		if status = max(status, exitStatusOf(ret.Retcode)); unstored != nil {
			x.note("%s: the master has not stored this return: %v", ret.Host, unstored)
			status = max(status, cli.ExitFailure)
		}
		if x.static {
			all.Set(ret.Host, ret.Value)
			outputter = cmp.Or(ret.Outputter, outputter)
		} else {
			err = x.printer.Print(wire.Marshal(value.NewDict(ret.Host, ret.Value)), ret.Outputter)
		}
		if returned++; x.progress {
			fmt.Fprintf(x.Err, "%d/%d returned\n", returned, len(hosts))
		}
		if x.screen.Unlock(); err != nil {
			return 0, err
		}
	}
	if x.static {
		err = x.printer.Print(wire.Marshal(all), outputter)
	}
	if ctx.Err() != nil {
		fmt.Fprintln(x.Err, "\nExiting gracefully on Ctrl-c")
		status = max(status, cli.ExitFailure)
	}
	return status, err
}

func exitStatusOf(retcode int) int {
	if bridge.IsSSHExitStatus(retcode) {
		return retcode
	}
	return exitHostFailed
}

// offerDeployment returns the password, or "" if the user declines.
func (x *sshRun) offerDeployment(ctx context.Context, h bridge.SSHHost) string {
	x.screen.Lock()
	defer x.screen.Unlock()
	answer, err := x.readAnswer(ctx, "Permission denied for host "+h.ID+", do you want to deploy the salt-ssh key? (password required):\n[Y/n] ", false)
	if err != nil || strings.HasPrefix(strings.ToLower(answer), "n") {
		return ""
	}
	password, _ := x.readAnswer(ctx, "Password for "+h.User+"@"+h.ID+": ", true)
	return password
}

// readAnswer reads one line, or gives up when ctx ends.
func (x *sshRun) readAnswer(ctx context.Context, prompt string, secret bool) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	read := func() (string, error) { return x.lines.ReadString('\n') }
	if file, ok := x.In.(*os.File); ok && secret && cli.IsTerminal(file) {
		fd := int(file.Fd())
		if state, err := term.GetState(fd); err == nil {
			defer term.Restore(fd, state) //nolint:errcheck // the terminal is gone
		}
		defer fmt.Fprintln(x.Err)
		read = func() (string, error) {
			text, err := term.ReadPassword(fd)
			return string(text), err
		}
	}
	fmt.Fprint(x.Err, prompt)
	var line string
	ended := make(chan error, 1)
	go func() {
		var err error
		if line, err = read(); line != "" {
			err = nil
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		return strings.TrimRight(line, "\r\n"), err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
