package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/app/demo"
	"github.com/natron-salt/natron/internal/cli"
)

func runDemo(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("natron demo", "", "Start two masters, a second site, five minions and a console in a temporary folder, "+
		"on loopback, and tour them.", stdio)
	stay := c.Flags.Bool("stay", false, "keep the estate up until Ctrl-C, as on a terminal")
	if status, done := c.Parse(args); done {
		return status
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	estate, err := demo.Start(ctx)
	if err == nil {
		defer estate.Stop()
		err = tour(ctx, estate, c)
	}
	if err == nil && (*stay || cli.IsTerminal(stdio.Out)) {
		err = keepUp(ctx, estate, c)
	} else if err == nil {
		fmt.Fprintln(c.Out, "The estate ends here, since this is no terminal. With --stay it stays up, with its web console.")
	}
	if err != nil && ctx.Err() == nil {
		return c.Fail(err)
	}
	return cli.ExitOK
}

func keepUp(ctx context.Context, estate *demo.Estate, c *cli.Command) error {
	address, err := estate.StartConsole(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "The estate stays up until Ctrl-C. To try more, in another terminal:\n\n"+
		"  export PATH=%s:$PATH SALT_CONFIG_DIR=%s\n  salt '*' grains.item os role\n  salt 'web*' pillar.raw\n  salt-run jobs.list_jobs\n"+
		"  salt-run state.event pretty=True\n\nStates are in %s.\n", estate.Bin(), estate.Config(demo.Second), filepath.Join(estate.Dir, "states"))
	fmt.Fprintf(c.Out, "\nThe console is at %s\nLog in as %s with the password %s\n", address, demo.User, estate.Password)
	<-ctx.Done()
	return nil
}

func tour(ctx context.Context, estate *demo.Estate, c *cli.Command) error {
	var failed error
	master := demo.First
	show := func(comment string, words ...string) string {
		if failed != nil {
			return ""
		}
		shown := make([]string, len(words))
		for i, word := range words {
			if shown[i] = word; strings.ContainsAny(word, "* ") {
				shown[i] = "'" + word + "'"
			}
		}
		fmt.Fprintf(c.Out, "# %s\n%s$ %s\n", comment, master, strings.Join(shown, " "))
		out, err := estate.Run(ctx, master, words...)
		if fmt.Fprintln(c.Out, out); err != nil {
			failed = fmt.Errorf("%s: %w", words[0], err)
		}
		return out
	}
	fmt.Fprintf(c.Out, "Two masters and three minions are running in %s.\n\n", estate.Dir)
	show("The minions have offered their keys. Accept them.", "salt-key", "-A", "-y")
	failed = errors.Join(failed, estate.AwaitMinions(ctx, master))
	show("Ping them all.", "salt", "*", "test.ping")
	show("Target by a grain, and read each one's own pillar.", "salt", "-G", "role:web", "pillar.get", "port")
	out := show("Apply a state.", "salt", "--show-jid", "db1", "state.apply")
	show("Have a minion report drift. Both masters have a reactor rule for that.", "salt", "web2", "event.send", "myco/drift")
	failed = errors.Join(failed, estate.AwaitReaction(ctx, master))
	show("One of them has reacted, with a state run on the sender.", "salt-run", "reactor.history", "--out=yaml")
	failed = errors.Join(failed, estate.StartSite(ctx))
	show("A second datacenter has started its syndic. Accept that too.", "salt-key", "-y", "-a", demo.Site)
	failed = errors.Join(failed, estate.AwaitSite(ctx, master))
	show("It has a web1 of its own, and gets its states from here.", "salt", "web1", "state.apply", "--state-output=terse")
	show("Both masters know the same.", "natron", "status")
	jidIn := regexp.MustCompile(`\d{20}`).FindString
	rollout := jidIn(show("Start a deploy: drain, then one web server at a time, then undrain.",
		"salt-run", "--async", "state.orchestrate", "deploy"))
	failed = errors.Join(failed, estate.AwaitBatch(ctx, master))
	if failed != nil {
		return failed
	}
	fmt.Fprintf(c.Out, "# In the middle of it, kill the master that drives it and holds the minions.\n%s$ kill -9 %d\n\n", master, estate.Kill(master))
	master = demo.Second
	failed = estate.AwaitSite(ctx, master)
	show("The other reaches them all.", "salt", "*", "test.ping")
	show("It has the dead master's history, too.", "salt-run", "jobs.lookup_jid", jidIn(out), "--state-output=terse")
	failed = errors.Join(failed, estate.AwaitResult(ctx, master, rollout))
	show("It has carried the deploy on from where it stood.", "salt-run", "jobs.lookup_jid", rollout, "--out=yaml")
	failed = errors.Join(failed, os.Remove(filepath.Join(estate.Config("db1"), "motd")))
	show("Someone has removed a file on db1. A dry run finds the drift.",
		"salt", "db1", "state.apply", "test=True", "--state-output=terse")
	show("The master can tell any minion's story.", "natron", "why", "web1@"+demo.Site)
	return failed
}
