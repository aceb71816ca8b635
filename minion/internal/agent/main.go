package agent

import (
	"context"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Main runs salt-minion with the given functions, and returns its exit status.
func Main(ctx context.Context, args []string, stdio cli.Stdio, functions *env.Table) int {
	c := cli.New("salt-minion", "[options]", "The minion: it runs the jobs that its masters publish.", stdio)
	c.AddDaemonFlags()
	if status, done := c.Parse(args); done {
		return status
	} else if c.Flags.NArg() > 0 {
		return c.UsageError("unexpected argument %q; to run a function, use salt-call", c.Flags.Arg(0))
	}
	source := c.Source()
	source.Overrides.Set("__cli", "salt-minion")
	cfg, err := config.LoadMinion(source)
	if err != nil {
		return c.Fail(err)
	}
	return c.RunDaemon(ctx, &cfg.Common, func(ctx context.Context, log hclog.Logger, ready func()) error {
		a, err := New(ctx, cfg, log, functions)
		if err != nil {
			return fmt.Errorf("cannot start: %w", err)
		}
		ready()
		return a.Run(ctx)
	})
}
