package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/gcpace"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// RunMaster serves until ctx ends. It calls ready whenever the ports have been bound.
// A master whose disk has refused a write starts over in the same process, once the disk takes writes again.
// So does one that finds its store damaged, at once.
func RunMaster(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	defer gcpace.Master.Hold()()
	err := runMaster(ctx, cfg, log, ready)
	for mendedByReopening(err) {
		if ctx.Err() != nil {
			return nil // it was told to stop while it was closing anyway
		}
		if errors.Is(err, bus.ErrStoreBroken) {
			log.Warn("the disk takes writes again, so the master opens its store anew")
		}
		if errors.Is(err, bus.ErrRewound) {
			log.Error("the cluster of bus.store_url has lost records, so the master opens its store anew", "cause", err)
		}
		if errors.Is(err, bus.ErrCopied) {
			log.Warn("the master takes a new id, and opens its store anew", "cause", err)
		}
		err = reopen(ctx, cfg, log, ready)
	}
	return err
}

func mendedByReopening(err error) bool {
	return errors.Is(err, bus.ErrStoreBroken) || errors.Is(err, bus.ErrStoreDamaged) || errors.Is(err, bus.ErrRewound) ||
		errors.Is(err, bus.ErrCopied)
}

// reopen is runMaster for a master that has served before.
// It waits for a disk that has filled up again, and for an outside cluster that is not back yet.
func reopen(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	var warnings loglimit.Log
	for {
		served := false
		err := runMaster(ctx, cfg, log, func() {
			served = true
			ready()
		})
		storeAway := cfg.Bus.StoreURL != "" && !served || bus.ProbeDisk(cfg.StoreDir()) != nil
		if err == nil || !storeAway {
			return err
		}
		warnings.Warn(log, "reopen", "cannot open the store yet, and keeps trying", "error", err)
		if !sleep.For(ctx, time.Second) {
			return nil
		}
	}
}
