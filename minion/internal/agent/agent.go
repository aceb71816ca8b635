// Package agent is the minion daemon. However many masters it holds, it is one
// minion: one run for each job id, one scheduler and one set of beacons.
//
// Each job is a goroutine, so a panic, a hang or a kill ends that job alone.
// Its id is in cachedir/started_jobs before it starts, and its return stays in
// cachedir/returns until a master has acknowledged it.
package agent

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/grains"
	"github.com/natron-salt/natron/minion/internal/schedule"
)

// stopGrace is how long running jobs may go on once the daemon is told to stop.
const stopGrace = 3 * time.Second

// Agent is one minion daemon.
type Agent struct {
	*env.Minion
	link    *masterconn.Link // nil without a master
	spool   *spool
	journal *journal
	jobs    *jobs
	control *net.UnixListener

	life     context.Context // ends when the last job must
	end      context.CancelCauseFunc
	tasks    sync.WaitGroup
	prepared chan struct{} // closed once the first attempt at a pillar has ended
	prepare  sync.Once

	scheduler *schedule.Scheduler
	planning  sync.Mutex    // so that an older plan never replaces a newer
	replan    chan struct{} // wakes the beacons
}

// New settles the minion's id and key, and opens its control socket.
func New(ctx context.Context, cfg *config.Minion, log hclog.Logger, functions *env.Table) (*Agent, error) {
	if err := grains.SettleID(ctx, cfg, true); err != nil {
		return nil, err
	}
	a := &Agent{Minion: env.NewMinion(cfg, log, functions), jobs: newJobs(cfg), prepared: make(chan struct{}), replan: make(chan struct{}, 1)}
	a.Daemon, a.scheduler = a, schedule.New(log, a.startScheduled)
	if cfg.HasMaster() {
		var err error
		if a.link, err = masterconn.New(cfg, log, a.SharedGrains); err != nil {
			return nil, err
		}
		a.Master = a.link
		if a.spool, err = newSpool(filepath.Join(cfg.Cachedir, "returns"), a.link, cfg, log); err != nil {
			return nil, err
		}
		if a.journal, err = openJournal(filepath.Join(cfg.Cachedir, "started_jobs"), a.jobs.remember); err != nil {
			log.Warn("cannot read which jobs have already run, so one could run twice: " + err.Error())
		}
	}
	if err := a.listen(); err != nil {
		return nil, fmt.Errorf("the control socket in %s: %w", cfg.SockDir, err)
	}
	return a, nil
}

// Run serves until ctx ends, or until every master has rejected the minion.
func (a *Agent) Run(ctx context.Context) error {
	// The link outlives ctx by the grace, so that the last jobs can still return.
	a.life, a.end = context.WithCancelCause(context.WithoutCancel(ctx))
	a.SharedGrains()
	a.tasks.Go(a.serveControl)
	a.tasks.Go(a.routine)
	failed := make(chan error, 1)
	if a.link == nil {
		a.tasks.Go(func() { a.fetchPillar(a.life) })
	} else {
		a.reportCutOff()
		a.tasks.Go(func() { a.spool.run(a.life) })
		a.tasks.Go(func() {
			if most := a.Config.RandomStartupDelay; most <= 0 || sleep.For(a.life, rand.N(most)) {
				failed <- a.link.Run(a.life, a)
			}
		})
	}
	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	a.control.Close()
	os.Remove(env.ControlSocket(a.Config))
	a.jobs.drain(stopGrace)
	a.end(command.ErrAbandon)
	a.jobs.drain(stopGrace)
	a.tasks.Wait()
	return err
}

// Connected implements link.Listener. A master that is new to the minion gets
// its grains, through the pillar request, and then the start event.
func (a *Agent) Connected(from masterconn.Address, again bool) {
	a.spool.wake()
	if again {
		return
	}
	a.tasks.Go(func() {
		ctx := masterconn.Prefer(a.life, from)
		a.fetchPillar(ctx)
		a.announce(ctx)
		a.updateMine(ctx)
		a.jobs.rest()
	})
}

// fetchPillar tries until the minion holds a pillar.
func (a *Agent) fetchPillar(ctx context.Context) {
	for {
		err := a.LoadPillar(ctx, false)
		a.prepare.Do(func() { close(a.prepared) })
		if err == nil || ctx.Err() != nil {
			return
		}
		a.Log.Error("the pillar could not be fetched: " + err.Error())
		if a.HeldPillar() != nil || !sleep.For(ctx, max(a.Config.AcceptanceWaitTime, time.Second)) {
			return
		}
	}
}

func (a *Agent) announce(ctx context.Context) {
	tags := []string{"salt/minion/" + a.Config.ID + "/start"}
	if a.Config.LegacyStartEvents {
		tags = []string{"minion_start", tags[0]}
	}
	text := fmt.Sprintf("Minion %s started at %s", a.Config.ID, time.Now().Format(time.ANSIC))
	current := a.NewEnvFor(ctx, env.Job{}).CurrentGrains()
	for _, tag := range tags {
		load := env.EventLoad(tag, text)
		if len(a.Config.StartEventGrains) > 0 {
			chosen := value.NewDict()
			for _, name := range a.Config.StartEventGrains {
				if v, ok := current.Lookup(name); ok {
					chosen.Set(name, v)
				}
			}
			load.Set("grains", chosen)
		}
		if _, err := a.link.Request(ctx, "_minion_event", load); err != nil && ctx.Err() == nil {
			a.Log.Warn("the start event was not sent: " + err.Error())
		}
	}
}
