package daemon

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion"
	"github.com/natron-salt/natron/syndic"
)

// RunSyndic links the master of cfg to those above until ctx ends. As in Salt, the
// syndic has the id and the key of the minion that is configured beside it.
func RunSyndic(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	if len(cfg.SyndicMaster) == 0 {
		return errors.New("syndic_master is not set in " + cfg.File + ": name the master above there")
	}
	addresses := slices.Clone(cfg.SyndicMaster)
	if cfg.SyndicFailover == "random" {
		rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	}
	var above []*config.Minion
	for _, address := range addresses {
		overrides := value.NewDict("master", address, "master_port", cfg.SyndicMasterPort, "master_type", "str",
			"master_tries", 1, "auth_tries", 1,
			"request_channel_tries", 1, "request_channel_timeout", 60, "return_retry_tries", 1,
			"return_retry_timer", 60,
			"rejected_retry", true, "zmq_filtering", false, "recon_default", 250, "recon_max", 2000)
		if cfg.Given.Has("root_dir") {
			overrides.Set("root_dir", cfg.RootDir)
		}
		upper, err := config.LoadMinion(config.Source{Dir: cfg.Dir, Overrides: overrides})
		if err == nil {
			err = minion.SettleID(ctx, upper)
		}
		if err != nil {
			return err
		}
		above = append(above, upper)
	}
	s, err := syndic.New(cfg.SockDir, above, log)
	if err != nil {
		return err
	}
	stop, err := monitorBeside(cfg, "syndic_metrics_listen", cfg.SyndicMetricsListen, log)
	if err != nil {
		return err
	}
	defer stop()
	ready()
	return s.Run(ctx)
}

// upstreamBackend serves the files of the level above.
func (m *master) upstreamBackend(*fileserver.Roots) (fileserver.Backend, error) {
	if len(m.cfg.SyndicMaster) == 0 {
		return nil, errors.New("it needs syndic_master")
	}
	return service.Build(m.services, "upstream", func(c *rpc.Conn, log hclog.Logger) (*syndic.FileBackend, error) {
		return syndic.NewFileBackend(filepath.Join(m.cfg.Cachedir, "upstream"), c, log)
	})
}
