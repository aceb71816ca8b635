package agent

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/minion/internal/beacon"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/schedule"
)

// routine starts what the minion does unasked, once it has a pillar to do it by.
func (a *Agent) routine() {
	select {
	case <-a.prepared:
	case <-a.life.Done():
		return
	}
	cfg := a.Config
	a.applyStartupStates()
	a.Reconfigure()
	a.tasks.Go(func() { a.scheduler.Run(a.life) })
	a.tasks.Go(a.followPlans)
	if a.link == nil {
		a.updateMine(a.life)
	}
	a.every(cfg.MineInterval, a.updateMine)
	a.every(cfg.GrainsRefreshEvery, a.refreshGrains)
	a.every(cfg.PingInterval, func(ctx context.Context) {
		if err := a.NewEnv(env.Job{}).Announce(ctx, env.EventLoad("minion_ping", "ping")); err != nil {
			a.Log.Warn("the minion_ping event was not sent: " + err.Error())
		}
	})
}

func (a *Agent) every(interval time.Duration, do func(context.Context)) {
	a.tasks.Go(func() {
		for interval > 0 && sleep.For(a.life, interval) {
			do(a.life)
		}
	})
}

func (a *Agent) applyStartupStates() {
	fun, args := "state.highstate", value.NewList()
	switch a.Config.StartupStates {
	case "":
		return
	case "sls":
		fun, args = "state.sls", value.NewList(value.StringList(a.Config.SLSList))
	case "top":
		fun, args = "state.top", value.NewList(a.Config.TopFile)
	}
	a.startOwn(value.NewDict("fun", fun, "arg", args), true, func() {})
}

func (a *Agent) updateMine(ctx context.Context) {
	e := a.NewEnv(env.Job{})
	if !a.Config.MineEnabled || !e.Has("mine.update") {
		return
	}
	if _, err := e.Call(ctx, "mine.update", nil, nil); err != nil && ctx.Err() == nil {
		a.Log.Error("the mine was not updated: " + err.Error())
	}
}

func (a *Agent) refreshGrains(ctx context.Context) {
	before := a.SharedGrains()
	if a.DetectGrains(); !value.Equal(before, a.SharedGrains()) {
		a.fetchPillar(ctx)
	}
}

// followPlans keeps the scheduler and the beacons in step with the options and the pillar.
func (a *Agent) followPlans() {
	beacons := beacon.NewSet(a.Minion)
	defer beacons.Wait()
	for {
		beacons.Follow(a.life, beacon.Combined(a.Minion, a.HeldPillar()))
		select {
		case <-a.replan:
		case <-a.life.Done():
			return
		}
	}
}

// Reconfigure implements env.Daemon.
func (a *Agent) Reconfigure() {
	a.planning.Lock()
	defer a.planning.Unlock()
	a.scheduler.Set(schedule.Combined(a.Minion, a.HeldPillar()))
	select {
	case a.replan <- struct{}{}:
	default:
	}
}

func (a *Agent) startScheduled(job *schedule.Job, done func()) {
	args := function.Args{Positional: job.Args, Keywords: job.Kwargs}
	// Salt lists the keywords as a plain dict, without the mark that a published job's have.
	shown := value.NewList(slices.Clone(job.Args)...)
	if job.Kwargs != nil {
		shown.Append(job.Kwargs)
	}
	load := value.NewDict("id", a.Config.ID, "fun", job.Function, "arg", value.NewList(args.Wire()...), "fun_args", shown,
		"schedule", job.Title, "pid", os.Getpid(),
		"ret", strings.Join(job.Returner, ","), "ret_config", job.ReturnConfig, "ret_kwargs", job.ReturnKwargs)
	if job.Metadata != nil {
		now := time.Now()
		metadata := job.Metadata.Copy()
		metadata.Set("_TOS", now.Format("-0700"))
		metadata.Set("_TS", now.Format(time.ANSIC))
		metadata.Set("_TT", now.UTC().Format("2006 January 02 Mon 15 01")) // Salt's ends in the month
		load.Set("metadata", metadata)
	}
	a.startOwn(load, job.ReturnJob, done)
}

// NextRun implements env.Daemon.
func (a *Agent) NextRun(name string) (time.Time, bool) { return a.scheduler.Next(name) }

// RunScheduled implements env.Daemon.
func (a *Agent) RunScheduled(name string) error { return a.scheduler.RunNow(name) }
