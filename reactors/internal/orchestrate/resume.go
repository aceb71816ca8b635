package orchestrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// A later term runs the same plan from the top. Each attempt at a state that has ended gives its noted outcome, so
// that requisites decide as they did. One that has started a job waits for that job.

// attempt names one attempt at a state in the journal.
type attempt struct{ key, state string }

type attemptKey struct{}

func attemptOf(ctx context.Context) attempt {
	a, _ := ctx.Value(attemptKey{}).(attempt)
	return a
}

// note returns the attempt's note of one kind.
func (a attempt) note(kind string) subject.Step {
	return subject.Step{Key: a.key + " " + kind, State: a.state}
}

// stateName is the same for a state and for its mod_watch.
func stateName(c *state.Chunk) string { return c.Module + "_|-" + c.ID + "_|-" + c.Name }

var errCutOff = errors.New("it was cut off when its master stopped, and is not run again: check what it has done")

// around is the engine's hook for each attempt at a state.
func (r *run) around(
	ctx context.Context, step *state.Step, apply func(context.Context) *state.Outcome,
) *state.Outcome {
	j := r.journal
	a := attempt{j.numbered(fmt.Sprint(step.Tag(), " ", step.Test)), stateName(step.Chunk)}
	if ended := j.recall(a.note("end").Key); ended != nil {
		if ended.Has("secret") {
			host.KeepSecret(ctx)
		}
		return state.Recalled(step, ended)
	}
	step.Resumed = j.recall(a.note("start").Key) != nil
	var outcome *state.Outcome
	if step.Module == "salt" { // which notes its own start, with its job
		outcome = apply(context.WithValue(ctx, attemptKey{}, a))
	} else {
		outcome = r.applyOnHost(ctx, a, step, apply)
	}
	r.noteEnd(ctx, a, step, outcome)
	return outcome
}

func (r *run) applyOnHost(
	ctx context.Context, a attempt, step *state.Step, apply func(context.Context) *state.Outcome,
) *state.Outcome {
	var err error
	if step.Resumed {
		err = fmt.Errorf("The state %s ran on the master's own host, and %w", step.ID, errCutOff)
	} else if !step.Test {
		err = r.journal.noteStart(ctx, a.note("start"), value.NewDict())
	}
	if err != nil {
		return &state.Outcome{Result: state.Fail("%v", err), Chunk: step.Chunk, Started: time.Now()}
	}
	ctx, done := until(ctx, r.journal.killed)
	defer done()
	return apply(ctx)
}

// until returns a context that also ends with another.
func until(ctx, other context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func (r *run) noteEnd(ctx context.Context, a attempt, step *state.Step, outcome *state.Outcome) {
	note, saved := a.note("end"), outcome.Saved()
	if isProbe := step.Test && !r.engine.Test; !isProbe {
		note.Summary = summary(step, outcome)
	}
	leaveOutChanges := func(why string) {
		if outcome.Changed() {
			saved.Set("changes", value.NewDict("left out", why))
		}
	}
	if host.IsSecret(ctx) {
		saved.Set("secret", true)
		leaveOutChanges("they may hold a secret, and the master that had them has stopped")
	}
	err := r.journal.note(ctx, note, saved)
	if rpc.CodeOf(err) == rpc.OverShare {
		leaveOutChanges("they were too large to be kept for a takeover")
		saved.Set("comment", fmt.Sprintf("%.10000s", outcome.Comment))
		err = r.journal.note(ctx, note, saved)
	}
	if err != nil && ctx.Err() == nil {
		r.log.Warn("cannot store the result of an orchestration's step, so a takeover would not know that it has ended",
			"jid", r.journal.jid, "error", err)
	}
}

func summary(step *state.Step, outcome *state.Outcome) string {
	verdict := "failed"
	switch outcome.Status {
	case state.Pending:
		verdict = "would make changes"
	case state.Succeeded:
		verdict = "succeeded"
	}
	return fmt.Sprintf("%.200s (%s) %s after %.1f s", step.ID, step.FullName(), verdict, outcome.Duration.Seconds())
}

// child is a job or a runner that a salt.* state starts.
type child struct {
	jid subject.JID
	// resumed says that an earlier term may have started it, age how long ago, and expired that the store may have
	// dropped it since.
	resumed, expired bool
	age              time.Duration
}

// startChild returns the id for what a state is about to start, once that is in the journal.
// kind tells several of one state apart.
func (s step) startChild(ctx context.Context, kind string) (child, error) {
	if s.journal == nil {
		return child{}, nil
	}
	note := attemptOf(ctx).note(kind)
	if noted := s.journal.recall(note.Key); noted != nil {
		earlier := s.journal.earlier[note.Key]
		age := earlier.Age + time.Since(s.journal.opened)
		return child{jid: noted.Text("jid"), resumed: true, expired: earlier.Expired, age: age}, nil
	}
	jid, err := subject.NewJID.Call(ctx, s.host.Conn, rpc.None{})
	if err != nil {
		return child{}, err
	}
	return child{jid: jid}, s.journal.noteStart(ctx, note, value.NewDict("jid", jid))
}

// before is the engine's hook ahead of each state. It waits while the run is paused, and reports whether it goes on.
func (r *run) before(ctx context.Context, c *state.Chunk) bool {
	j := r.journal
	j.mu.Lock()
	catchingUp, refusal := len(j.ahead) > 0, j.refusal
	delete(j.ahead, stateName(c))
	j.mu.Unlock()
	if catchingUp {
		return true
	}
	began := time.Now()
	for control := j.control(ctx, subject.Control{}, 0); ctx.Err() == nil; {
		hold, held := control.Holds[c.ID]
		if !held {
			hold, held = control.Holds[subject.AllStates]
		}
		left := watchTimeout
		if hold.Duration > 0 {
			left = hold.Duration - time.Since(began)
		}
		switch {
		case control.StoppedBy != "" || refusal != "":
			result := state.Fail("%s", stoppedBefore+cmp.Or(refusal, control.StoppedBy+" has cancelled it"))
			if refusal == "" { // otherwise the state that was refused says so
				r.unstarted = &state.Outcome{Result: result, Chunk: c, Started: time.Now()}
			}
			return false
		case hold.End:
			host.Note(ctx, "state.soft_kill has ended the orchestration before the state "+c.ID)
			return false
		case !held || left <= 0:
			return true
		}
		control = j.control(ctx, control, left)
	}
	return true // and the engine sees that ctx has ended
}

// fireOnce fires a state's event, unless an earlier term has.
func (r *run) fireOnce(ctx context.Context, tag string, data *value.Dict) {
	var note subject.Step
	if r.journal != nil {
		ret := data.Dict("ret")
		note.Key = r.journal.numbered(fmt.Sprint("event ", ret.Get("__id__"), " ", value.Str(ret.Get("name"))))
	}
	if r.journal.recall(note.Key) != nil {
		return
	}
	if host.IsSecret(ctx) { // a state's event holds its changes
		data = withoutChanges(data)
	}
	err := r.host.Fire(ctx, tag, data, "jid", r.jid)
	if err == nil {
		err = r.journal.note(ctx, note, value.NewDict())
	}
	if err != nil && ctx.Err() == nil {
		r.log.Warn("an orchestration's event was not fired", "tag", tag, "error", err)
	}
}
