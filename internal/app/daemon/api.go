package daemon

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/masterd"
)

// RunAPI serves salt-api until ctx ends. It calls ready once the port is bound, with or without a master.
func RunAPI(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	server, err := bridge.NewAPI(cfg,
		bridge.APISignatures{Runner: lacksIn(masterd.Runners()), Wheel: lacksIn(masterd.WheelFunctions())}, log)
	if err != nil {
		return err
	}
	stop, err := monitorBeside(cfg, "api_metrics_listen", cfg.APIMetricsListen, log)
	if err != nil {
		return err
	}
	defer stop()
	reloadNodegroups(cfg)
	ready()
	return server.Run(ctx)
}

func lacksIn[E any](table *function.Table[E]) func(name, keyword string) bool {
	return func(name, keyword string) bool {
		f, known := table.Lookup(name)
		return known && !f.Knows(keyword) && !f.TakesKeywords()
	}
}
