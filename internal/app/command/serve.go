package command

import (
	"context"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
)

// server is one of the daemons that run on the master's configuration.
type server struct {
	name, description string
	load              func(config.Source) (*config.Master, error)
	// own returns the daemon's own pid file, log and user, where they are not the master's.
	own   func(*cli.Command, *config.Master) *config.Common
	serve func(context.Context, *config.Master, hclog.Logger, func()) error
}

func (s server) run(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New(s.name, "[options]", s.description, stdio)
	c.AddDaemonFlags()
	if status, done := c.Parse(args); done {
		return status
	}
	if c.Flags.NArg() > 0 {
		return c.UsageError("unexpected argument '%s'", c.Flags.Arg(0))
	}
	cfg, err := s.load(c.Source())
	if err != nil {
		return c.Fail(err)
	}
	for _, option := range cli.LogOptions {
		cfg.OnReload(option, func(fresh *config.Master) error { return c.SetLogOptions(&fresh.Common) })
	}
	c.Reload = func(log hclog.Logger) {
		if fresh, err := s.load(c.Source()); err != nil {
			log.Error("the configuration is not reloaded, and everything stays as it was", "error", err)
		} else {
			reportReload(log, fresh, cfg.Reload(fresh))
		}
	}
	return c.RunDaemon(ctx, s.own(c, cfg), func(ctx context.Context, log hclog.Logger, ready func()) error {
		return s.serve(ctx, cfg, log, ready)
	})
}

// reportReload writes warnings, which is the least that the log shows by default.
func reportReload(log hclog.Logger, fresh *config.Master, outcome config.Reloaded) {
	for _, warning := range fresh.Warnings {
		log.Warn(warning)
	}
	for _, err := range outcome.Refusals {
		log.Error("a changed option was not reloaded", "error", err)
	}
	if len(outcome.NeedRestart) > 0 {
		log.Warn("these options have changed, and need a restart", "options", strings.Join(outcome.NeedRestart, ","))
	}
	log.Warn("reloaded the configuration", "changed", strings.Join(outcome.Taken, ","))
}
