package minion

import (
	"context"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/schedule"
	"github.com/natron-salt/natron/minion/internal/states"
)

// With returns the same execution functions, attached to another host and with some added or replaced.
// Call it before the functions are in use.
func (h *Embedded) With(host env.Host, added *function.Table[function.None]) *Embedded {
	table := functions().Clone()
	for _, name := range added.Names() {
		f, _ := added.Lookup(name)
		table.Add(function.Define(name, f.Doc, func(ctx context.Context, _ *env.Env, a env.ExtensionArgs) (any, error) {
			result, err := f.Call(ctx, function.None{}, function.Args{Positional: a.Args, Keywords: a.Kwargs})
			return result.Value, err
		}))
	}
	m := env.NewMinion(h.minion.Config, h.minion.Log, table)
	m.Source, m.Host, m.Python = h.minion.Source, host, h.minion.Python
	variant := &Embedded{minion: m}
	h.variants = append(h.variants, variant)
	return variant
}

// Engine returns an engine whose states and execution functions run on this host, over dicts as in For.
func (h *Embedded) Engine(opts, grains, pillar *value.Dict) *state.Engine {
	base := h.For(opts, grains, pillar).(*env.Env)
	envFor := func(step *state.Step) *env.Env {
		e := *base
		e.Saltenv, e.RunAs = step.Saltenv, step.Low.Text("runas")
		if umask := step.Low.Get("umask"); umask != nil {
			e.Umask = value.Str(umask)
		}
		if step.Test {
			e.Opts = e.Opts.Clone()
			e.Opts.Set("test", true)
		}
		if value.Truth(step.Low.Get("parallel")) { // a template may change them
			return e.WithGrains(grains.Copy()).WithPillar(pillar.Copy())
		}
		return &e
	}
	library := states.WithPython{Job: base, BuiltIn: states.Library(envFor), Env: envFor}
	return &state.Engine{Exec: base.Invoke, States: library, WhyMissing: func(name string) error {
		_, err := library.Find(name)
		return err
	}}
}

// Scheduler checks the value of a schedule option, and returns a function that
// calls run, each time in a goroutine of its own, as the jobs fall due until ctx ends.
func (h *Embedded) Scheduler(plan *value.Dict, log hclog.Logger) (func(ctx context.Context, run func(job, name string, args function.Args)), error) {
	for key := range plan.All() {
		if name := value.Str(key); schedule.IsJob(name) {
			if job, err := schedule.Parse(name, plan.Dict(key)); err != nil {
				return nil, fmt.Errorf("has the job %s, which cannot run: %w", name, err)
			} else if len(job.Returner) > 0 {
				return nil, fmt.Errorf("has the job %s with a returner, which its result would not reach: remove that, and use event_return or master_job_cache", name)
			}
		}
	}
	return func(ctx context.Context, run func(job, name string, args function.Args)) {
		scheduler := schedule.New(log, func(job *schedule.Job, done func()) {
			go func() {
				defer done()
				run(job.Name, job.Function, function.Args{Positional: job.Args, Keywords: job.Kwargs})
			}()
		})
		scheduler.Set(plan)
		scheduler.Run(ctx)
	}, nil
}
