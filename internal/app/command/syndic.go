package command

import (
	"cmp"
	"context"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
)

func runSyndic(ctx context.Context, args []string, stdio cli.Stdio) int {
	const description = "Link the site of this host's master to the level above."
	return server{"salt-syndic", description, config.LoadMaster, ownOfSyndic, daemon.RunSyndic}.run(ctx, args, stdio)
}

func ownOfSyndic(c *cli.Command, cfg *config.Master) *config.Common {
	own := cfg.Common
	own.Role, own.Warnings, own.Ignored = "syndic", nil, nil // the master reports on the configuration
	for flag, options := range map[string][2]*string{
		"pid-file": {&own.Pidfile, &cfg.SyndicPidfile}, "log-file": {&own.LogFile, &cfg.SyndicLogFile}, "user": {&own.User, &cfg.SyndicUser},
	} {
		if !c.Flags.Changed(flag) {
			*options[0] = cmp.Or(*options[1], *options[0])
		}
	}
	return &own
}
