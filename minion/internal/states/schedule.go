package states

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
)

type scheduleArgs struct {
	named
	Settings *value.Dict `arg:"**kwargs" doc:"function, job_args, job_kwargs, and when to run it, as for schedule.add."`
}

func scheduleStates() []*Func {
	// existing declares a state that does nothing to a job which is not there.
	existing := func(name, doc, fun, done string) *Func {
		return function.Define(name, doc, func(ctx context.Context, e *Env, a scheduleArgs) (state.Result, error) {
			if exists, err := a.exists(ctx, e); !exists {
				return state.OK("Job %s not present in schedule", a.Name), err
			}
			return a.change(ctx, e, fun, done)
		})
	}
	return []*Func{
		function.Define("schedule.present", "Keep a job in the minion's schedule.", func(ctx context.Context, e *Env, a scheduleArgs) (state.Result, error) {
			if exists, err := a.exists(ctx, e); err != nil {
				return state.Result{}, err
			} else if exists {
				return a.change(ctx, e, "schedule.modify", "Modifying job %s in schedule")
			}
			return a.change(ctx, e, "schedule.add", "Adding new job %s to schedule")
		}),
		existing("schedule.absent", "Keep a job out of the schedule.", "schedule.delete", "Removed job %s from schedule"),
		existing("schedule.enabled", "Keep a scheduled job enabled.", "schedule.enable_job", "Enabled job %s from schedule"),
		existing("schedule.disabled", "Keep a scheduled job disabled.", "schedule.disable_job", "Disabled job %s from schedule"),
	}
}

func (a scheduleArgs) exists(ctx context.Context, e *Env) (bool, error) {
	job, err := e.Call(ctx, "schedule.is_enabled", []any{a.Name}, nil)
	return value.Truth(job), err
}

func (a scheduleArgs) change(ctx context.Context, e *Env, fun, done string) (state.Result, error) {
	a.Settings.Set("test", e.Test)
	result, err := resultOfCall(ctx, e, fun, []any{a.Name}, a.Settings)
	if result.Changed() && e.Test {
		result.Status = state.Pending
	} else if result.Changed() {
		result = state.OK(done, a.Name).WithChanges(result.Changes)
	}
	return result, err
}
