package daemon

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
)

// RunBridge serves minions on the ports of cfg for whichever master is in reach, until ctx ends.
func RunBridge(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	build := func(ctx context.Context, services *service.Group, _ *rpc.Conn, _ string) error {
		return bridge.StartPorts(ctx, services, cfg)
	}
	part := separatePart{kind: subject.Bridge, cfg: cfg, log: log, metricsAddress: cfg.BridgeMetricsListen, build: build}
	return part.run(ctx, ready)
}
