package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/gcpace"
)

// RunMaster serves until ctx ends. It calls ready whenever the ports have been bound.
// A master whose disk has refused a write starts over in the same process, once the disk takes writes again.
// So does one that finds its store damaged, at once.
func RunMaster(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	defer gcpace.Master.Hold()()
	err := runMaster(ctx, cfg, log, ready)
	for errors.Is(err, bus.ErrStoreBroken) || errors.Is(err, bus.ErrStoreDamaged) || errors.Is(err, bus.ErrRewound) {
		if ctx.Err() != nil {
			return nil // it was told to stop while it was closing anyway
		}
		if errors.Is(err, bus.ErrStoreBroken) {
			log.Warn("the disk takes writes again, so the master opens its store anew")
		}
		if errors.Is(err, bus.ErrRewound) {
			log.Error("the cluster of bus.store_url has lost records, so the master opens its store anew", "cause", err)
		}
		err = runMaster(ctx, cfg, log, ready)
		for err != nil && bus.ProbeDisk(cfg.StoreDir()) != nil { // it has filled up again meanwhile
			select {
			case <-time.After(time.Second):
				err = bus.ErrStoreBroken
			case <-ctx.Done():
				return nil
			}
		}
	}
	return err
}
