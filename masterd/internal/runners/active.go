package runners

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// returned lists the minions that have returned a job.
func (e *Env) returned(ctx context.Context, jid subject.JID) (ids []subject.MinionID, _ error) {
	for outcome, err := range jobclient.BorrowReturns(ctx, e.Conn, jid, false) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, outcome.Minion)
	}
	return ids, nil
}

// addStages adds to a job's listing how far it has got on each minion.
func (e *Env) addStages(ctx context.Context, jid subject.JID, listing *value.Dict, returned []subject.MinionID) error {
	job, err := subject.GetJob.Call(ctx, e.Conn, jid)
	if job == nil || len(job.Minions) == 0 {
		return err
	}
	stages, err := jobclient.Stages(ctx, e.Conn, *job, returned)
	shown := value.SizedDict(len(stages))
	for _, id := range slices.Sorted(maps.Keys(stages)) {
		shown.Set(id, string(stages[id]))
	}
	listing.Set("States", shown)
	return err
}

func activeJobs(ctx context.Context, e *Env, _ progressArgs) (*value.Dict, error) {
	active, err := e.runningJobs(ctx)
	if err != nil {
		return nil, err
	}
	queued, err := subject.QueuedJobs.Call(ctx, e.Conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	for _, jid := range queued {
		job, err := subject.GetJob.Call(ctx, e.Conn, jid)
		if err != nil {
			return nil, err
		}
		if job != nil && !active.Has(jid) {
			active.Set(jid, idle(*job))
		}
	}
	if err := e.addRollouts(ctx, active); err != nil {
		return nil, err
	}
	for key := range active.All() {
		jid := value.Str(key)
		returned, err := e.returned(ctx, jid)
		if err != nil {
			return nil, err
		}
		active.Dict(jid).Set("Returned", value.StringList(returned))
		if err := e.addStages(ctx, jid, active.Dict(jid), returned); err != nil {
			return nil, err
		}
	}
	return active, nil
}

// idle returns the entry of an active job that runs nowhere.
func idle(job subject.Job) *value.Dict {
	entry := describe(job)
	entry.Set("Running", value.NewList())
	return entry
}

// runningJobs asks the connected minions what they are running.
func (e *Env) runningJobs(ctx context.Context) (*value.Dict, error) {
	present, err := subject.PresentEverywhere.Call(ctx, e.Conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	ids := slices.Sorted(maps.Keys(present))
	answers, err := subject.Ask.Call(ctx, e.Conn, subject.Question{
		Minions: ids, Function: "saltutil.running", Timeout: min(e.Config.Timeout, 30*time.Second),
	})
	if err != nil {
		return nil, err
	}
	active := value.NewDict()
	for _, id := range ids {
		if answers[id] == nil {
			e.note("%s did not say what it is running", id)
		}
		for _, item := range answers[id].Items() {
			running, _ := wire.Split(item)
			jid := running.Text("jid")
			if quiet, _, _ := subject.ParseQuietJID(jid); quiet != 0 || jid == "" {
				continue
			}
			if !active.Has(jid) {
				active.Set(jid, idle(subject.Job{
					JID: jid, Function: running.Get("fun"), Args: running.Get("arg"),
					Caller: subject.Caller{User: running.Text("user")},
					Target: subject.Target{Expression: running.Get("tgt"), Type: running.Text("tgt_type")},
				}))
			}
			active.Dict(jid).Get("Running").(*value.List).Append(value.NewDict(id, running.Get("pid")))
		}
	}
	return active, nil
}
