package jobclient

import (
	"cmp"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// Tally sorts the minions of a job by their outcomes. The zero value is empty.
type Tally struct {
	succeeded, failed []subject.MinionID
	silent            map[subject.MinionID]string
	drift             []subject.MinionID // those of succeeded that have pending states
}

// Add enters an outcome. A return replaces an earlier silence.
func (t *Tally) Add(outcome Outcome) {
	if t.silent == nil {
		t.silent = map[subject.MinionID]string{}
	}
	delete(t.silent, outcome.Minion)
	switch {
	case outcome.Return == nil:
		t.silent[outcome.Minion] = outcome.Reason
	case outcome.Failed():
		t.failed = append(t.failed, outcome.Minion)
	default:
		t.succeeded = append(t.succeeded, outcome.Minion)
	}
	if outcome.Drifts() {
		t.drift = append(t.drift, outcome.Minion)
	}
}

// Failed returns the minions that have returned a failure.
func (t *Tally) Failed() []subject.MinionID { return t.failed }

// DoneTag is the tag of the event at a job's end.
func DoneTag(jid subject.JID) string { return "salt/job/" + jid + "/done" }

// Done returns the event at a job's end.
func (t *Tally) Done(job subject.Job) subject.Event {
	slices.Sort(t.succeeded)
	slices.Sort(t.failed)
	slices.Sort(t.drift)
	data := value.NewDict(
		"jid", job.JID, "fun", job.Function, "tgt", job.Target.Expression, "tgt_type", cmp.Or(job.Target.Type, "glob"),
		"user", cmp.Or(job.Caller.User, "root"),
		"success", len(t.failed)+len(t.silent) == 0 && len(t.succeeded) > 0,
		"succeeded", value.StringList(t.succeeded), "failed", value.StringList(t.failed), "silent", value.Of(t.silent),
	)
	if len(t.drift) > 0 {
		data.Set("drift", value.StringList(t.drift))
	}
	return subject.NewEvent(DoneTag(job.JID), data)
}
