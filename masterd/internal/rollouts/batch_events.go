package rollouts

import (
	"cmp"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// The events have the fields of salt/utils/batch_output.py. There, "failed" counts the minions that did not return.

// maxListed is the most minions that each progress event of an attended batch lists. More would grow with the square.
const maxListed = 100

func batchTag(jid subject.JID, what string) string { return "salt/batch/" + jid + "/" + what }

func seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// event returns an event with the fields that all have, and more as alternating keys and values.
func (b *batchRun) event(what string, more ...any) subject.Event {
	data := b.describe()
	data.Update(value.NewDict(more...))
	if b.options.Attended && (what != "progress" || b.total <= maxListed) {
		data.Update(value.NewDict("driver", b.driverName(), "state", b.saltState()))
	}
	if parent := b.job.Caller.Parent; parent != "" {
		data.Set("parent", parent)
	}
	if cause := b.job.Caller.Cause; cause != "" {
		data.Set(subject.CauseField, cause)
	}
	return subject.NewEvent(batchTag(b.jid, what), data)
}

func (b *batchRun) describe() *value.Dict {
	return value.NewDict("jid", b.jid, "fun", b.job.Function, "tgt", b.job.Target.Expression,
		"tgt_type", cmp.Or(b.job.Target.Type, "glob"), "user", cmp.Or(b.job.Caller.User, "root"))
}

func (b *batchRun) driverName() string { return subject.BatchDriver(b.options.Attended) }

// saltState returns the state that Salt's command puts into its events, less the arguments and the returned values.
func (b *batchRun) saltState() *value.Dict {
	active, done, failed := value.NewDict(), value.NewDict(), value.NewDict()
	for _, id := range b.activeMinions() {
		active.Set(id, seconds(cmp.Or(b.since[id], time.Now())))
	}
	for _, ending := range b.ended {
		if ending.Silence == "" {
			done.Set(ending.Minion, value.NewDict("retcode", ending.Retcode))
		} else {
			failed.Set(ending.Minion, "timeout")
		}
	}
	resting := value.NewList()
	for _, free := range b.resting {
		resting.Append(seconds(free))
	}
	state := b.describe()
	state.Update(value.NewDict(
		"all_minions", value.StringList(b.journal.Batch.Up), "pending", value.StringList(b.pendingMinions()),
		"active", active, "done", done, "failed", failed, "batch_size", b.window(), "failhard", b.options.FailHard,
		"batch_wait", b.options.Wait.Seconds(), "last_progress", seconds(time.Now()), "created", seconds(b.created),
		"halted", b.halt != nil, "halted_reason", nil, "driver", b.driverName(), "wait", resting,
		"ret", b.job.Returner, "timeout", b.job.Timeout.Seconds(), "gather_job_timeout", b.options.Gather.Seconds(),
	))
	if b.halt != nil {
		state.Set("halted_reason", string(b.halt.Reason))
	}
	return state
}

func (b *batchRun) newEvent() subject.Event {
	return b.event("new", "total_minions", b.total, "batch_size", b.window(), "driver", b.driverName(),
		"created", seconds(b.created))
}

func (b *batchRun) progressEvent() subject.Event {
	return b.event("progress", "total", b.total, "completed", b.returned, "active", len(b.active),
		"pending", b.total-len(b.ended)-len(b.active), "failed", len(b.ended)-b.returned, "errors", b.errors,
		"iter", nil, "last_progress", seconds(time.Now()))
}

func (b *batchRun) completeEvent() subject.Event {
	return b.event("complete", "completed", b.returned, "failed", len(b.ended)-b.returned, "errors", b.errors,
		"total_minions", b.total, "duration", time.Since(b.created).Seconds())
}

func (b *batchRun) haltedEvent() subject.Event {
	return b.event("halted", "reason", string(b.halt.Reason), "completed", b.returned,
		"failed", len(b.ended)-b.returned, "errors", b.errors, "abandoned_active", value.StringList(b.activeMinions()),
		"abandoned_pending", value.StringList(b.pendingMinions()), "duration", time.Since(b.created).Seconds())
}

func (b *batchRun) recoverEvent() subject.Event {
	idle := b.Journals.Age(entryName(b.jid, b.lengthOf(b.jid)-1))
	return b.event("recover", "reason", "stale", "age_seconds", idle.Seconds(), "driver", b.driverName())
}

// doneEvent is the event at the end of any job.
func (b *batchRun) doneEvent() subject.Event {
	var tally jobclient.Tally
	for _, down := range b.journal.Batch.Down {
		tally.Add(jobclient.Outcome{Minion: down.Minion, Reason: down.Reason})
	}
	for _, ending := range b.ended {
		outcome := jobclient.Outcome{Minion: ending.Minion, Reason: ending.Silence}
		if ending.Silence == "" {
			outcome.Return = wire.Fields{{Key: "retcode", Value: wire.Marshal(ending.Retcode)}}
		}
		if ending.Drift {
			outcome.Return.Set(subject.PendingField, true)
		}
		tally.Add(outcome)
	}
	for _, id := range b.pendingMinions() {
		tally.Add(jobclient.Outcome{Minion: id, Reason: jobclient.NotStarted(b.halt)})
	}
	return tally.Done(b.job)
}
