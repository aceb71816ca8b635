package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/app/doctor"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/pytext"
)

// exitUnchecked says that no blocker was found, but that something could not be tried.
const exitUnchecked = 2

func runDoctor(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("natron doctor", "[options]", "Tell whether Natron can take this master's place, and change nothing. It may run beside a live salt-master.\n"+
		"The exit status is 0 if the switch is safe, 1 if something blocks it, and 2 if something could not be checked.", stdio)
	options := doctor.Options{Progress: progressLine(stdio), BecomeUser: func(user, dir string) error {
		return cli.SwitchUser(&config.Common{User: user, PKIDir: dir, Cachedir: dir, SockDir: dir})
	}}
	format := c.Flags.String("out", "text", "`format`: text or json")
	c.Alias("out", "output")
	all := c.Flags.Bool("all", false, "show long lists in full")
	c.Flags.BoolVar(&options.Details, "details", false, "give errors in full, although they may quote secrets")
	c.Flags.BoolVar(&options.RunCommands, "run-commands", false, "let pillar templates call what may change something, such as cmd.run")
	if status, done := c.Parse(args); done {
		return status
	}
	if c.Flags.NArg() > 0 {
		return c.UsageError("unexpected argument '%s'", c.Flags.Arg(0))
	}
	if *format != "text" && *format != "json" {
		return c.UsageError("option --out: use text or json, not '%s'", *format)
	}
	// Each minion leaves garbage and little else, so the usual pace would collect hundreds of times a second.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	options.Dir = c.ConfigDir
	report, err := doctor.Examine(ctx, options)
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted, so there is no verdict")
	} else if err == nil && *format == "json" {
		encoder := json.NewEncoder(c.Out)
		encoder.SetIndent("", "    ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(report)
	} else if err == nil {
		_, err = fmt.Fprint(c.Out, report.Text(*all))
	}
	switch {
	case err != nil:
		return c.Fail(err)
	case report.Count(doctor.Blocker) > 0:
		return cli.ExitFailure
	case !report.Safe:
		return exitUnchecked
	}
	return cli.ExitOK
}

// progressLine rewrites one line on a terminal. A log gets a line every five seconds, and the last.
func progressLine(stdio cli.Stdio) func(done, total int) {
	start, end, pause := "", "\n", 5*time.Second
	if cli.IsTerminal(stdio.Err) {
		start, end, pause = "\r", "", 100*time.Millisecond
	}
	shown := time.Now()
	return func(done, total int) {
		if done == total {
			end = "\n"
		} else if time.Since(shown) < pause {
			return
		}
		shown = time.Now()
		fmt.Fprintf(stdio.Err, "%snatron: checked %d of %s%s", start, done, pytext.Count(total, "minion"), end)
	}
}
