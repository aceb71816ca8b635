package orchestrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	watchTimeout = 20 * time.Second
	// rejoinTime is how long after a takeover minions may still be looking for another master.
	rejoinTime = time.Minute
)

// journal is a run's notes in the rollouts service. What an earlier term has noted is recalled, and not done again.
// A nil journal notes nothing: that is for a run which a template has started.
type journal struct {
	conn *rpc.Conn
	jid  subject.JID
	term subject.Term
	// opened is when this term began.
	opened time.Time
	// earlier has the notes of earlier terms by their keys.
	earlier map[string]subject.Step
	// abort ends the run, when its term is over.
	abort context.CancelCauseFunc
	// stopped ends when an operator cancels the run, and killed when what runs is to be killed too.
	stopped, killed context.Context

	mu sync.Mutex
	// ahead has the states of earlier terms that this one has yet to get to.
	ahead  map[string]bool
	counts map[string]int
	// refusal says why nothing more may start.
	refusal string
}

// openJournal returns the journal of a call, and a context that ends with the call's term.
func openJournal(
	ctx context.Context, conn *rpc.Conn, call subject.RunnerCall,
) (_ context.Context, _ *journal, done func(), _ error) {
	if call.Term.Number == 0 {
		return ctx, nil, func() {}, nil
	}
	j := &journal{
		conn: conn, jid: call.JID, term: call.Term, opened: time.Now(), earlier: map[string]subject.Step{},
		ahead: map[string]bool{}, counts: map[string]int{},
	}
	if j.resumed() {
		query := subject.RolloutQuery{JID: j.jid, Whole: true}
		page, err := subject.FollowRollout.CallNode(ctx, conn, j.term.Driver, query)
		if err != nil {
			return nil, nil, nil, err
		}
		for _, note := range page.Steps {
			j.earlier[note.Key] = note
			if note.State != "" {
				j.ahead[note.State] = true
			}
		}
	}
	ctx, j.abort = context.WithCancelCause(ctx)
	var stop, kill context.CancelCauseFunc
	j.stopped, stop = context.WithCancelCause(context.Background())
	j.killed, kill = context.WithCancelCause(context.Background())
	go j.watch(ctx, stop, kill)
	return ctx, j, func() { j.abort(nil) }, nil
}

func (j *journal) resumed() bool { return j != nil && j.term.Number > 1 }

// rejoining returns for how long minions may still be looking for another master.
func (j *journal) rejoining() time.Duration {
	if !j.resumed() {
		return 0
	}
	return max(rejoinTime-time.Since(j.opened), 0)
}

// watch follows what operators ask for, until the term ends.
func (j *journal) watch(ctx context.Context, stop, kill context.CancelCauseFunc) {
	for known := (subject.Control{}); ctx.Err() == nil; {
		known = j.control(ctx, known, watchTimeout)
		if known.StoppedBy != "" {
			stop(errors.New(known.StoppedBy + " has cancelled the orchestration"))
		}
		if known.Kill {
			kill(context.Cause(j.stopped))
		}
	}
}

// control waits up to a time for what operators have asked to differ from known. An error ends the run.
func (j *journal) control(ctx context.Context, known subject.Control, timeout time.Duration) subject.Control {
	query := subject.ControlQuery{JID: j.jid, Term: j.term.Number, Known: known, Timeout: timeout}
	control, err := subject.WatchControl.CallNode(ctx, j.conn, j.term.Driver, query)
	if err != nil {
		j.abort(err)
	}
	return control
}

// recall returns what an earlier term has noted under a key, or nil.
func (j *journal) recall(key string) *value.Dict {
	if j == nil {
		return nil
	}
	data, _ := j.earlier[key].Data.Value().(*value.Dict)
	return data
}

// numbered returns a key for the next of several things that go by one name, such as the attempts at a state.
func (j *journal) numbered(name string) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts[name]++
	return fmt.Sprint(name, " ", j.counts[name])
}

// note stores what has happened.
func (j *journal) note(ctx context.Context, note subject.Step, data *value.Dict) error {
	return j.record(ctx, note, data, false)
}

// noteStart stores what is about to happen. After an error it must not.
func (j *journal) noteStart(ctx context.Context, note subject.Step, data *value.Dict) error {
	return j.record(ctx, note, data, true)
}

func (j *journal) record(ctx context.Context, note subject.Step, data *value.Dict, starts bool) error {
	if j == nil {
		return nil
	}
	note.Data = wire.Marshal(data)
	record := subject.StepRecord{JID: j.jid, Term: j.term.Number, Step: note, Starts: starts}
	verdict, err := subject.RecordStep.CallNode(ctx, j.conn, j.term.Driver, record)
	if code := rpc.CodeOf(err); err != nil && (code == "" || code == rpc.Unavailable) {
		j.abort(err)
	}
	if verdict.Refusal != "" {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.refusal = verdict.Refusal
		return errors.New(stoppedBefore + verdict.Refusal)
	}
	return err
}

const stoppedBefore = "The orchestration was stopped before this state: "
