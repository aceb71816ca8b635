package command

import (
	"cmp"
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/daemon"
)

func runSyndic(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("salt-syndic", "[options]", "Link the site of this host's master to the level above.", stdio)
	c.AddDaemonFlags()
	if status, done := c.Parse(args); done {
		return status
	}
	if c.Flags.NArg() > 0 {
		return c.UsageError("unexpected argument '%s'", c.Flags.Arg(0))
	}
	cfg, err := config.LoadMaster(c.Source())
	if err != nil {
		return c.Fail(err)
	}
	own := cfg.Common
	own.Role, own.Warnings, own.Ignored = "syndic", nil, nil // the master reports on the configuration
	for flag, options := range map[string][2]*string{
		"pid-file": {&own.Pidfile, &cfg.SyndicPidfile}, "log-file": {&own.LogFile, &cfg.SyndicLogFile}, "user": {&own.User, &cfg.SyndicUser},
	} {
		if !c.Flags.Changed(flag) {
			*options[0] = cmp.Or(*options[1], *options[0])
		}
	}
	return c.RunDaemon(ctx, &own, func(ctx context.Context, log hclog.Logger, ready func()) error {
		return daemon.RunSyndic(ctx, cfg, log, ready)
	})
}
