package jobclient

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// RollCall pings a request's target, and returns the minions that answer and those that do not.
func RollCall(
	ctx context.Context, c *rpc.Conn, publish Publisher, request subject.JobRequest, timeouts Timeouts,
) (up []subject.MinionID, down []subject.Silence, _ error) {
	ping := subject.JobRequest{
		Caller: request.Caller, Target: request.Target, Function: wire.Marshal("test.ping"), Timeout: request.Timeout,
	}
	published, err := publish(ctx, ping)
	if err != nil || published.JID == "" {
		return nil, nil, err
	}
	for outcome, err := range Outcomes(ctx, c, published, timeouts) {
		if err != nil {
			return nil, nil, err
		}
		if outcome.Return != nil {
			up = append(up, outcome.Minion)
		} else {
			down = append(down, subject.Silence{Minion: outcome.Minion, Reason: outcome.Reason})
		}
	}
	slices.Sort(up)
	return up, down, nil
}

// Draw returns the target of up to n minions, picked at random.
func Draw(ids []subject.MinionID, n int) subject.Target {
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return subject.ListTarget(ids[:min(len(ids), n)])
}

// Kill has some minions kill a job, and does not wait for them.
func Kill(ctx context.Context, c *rpc.Conn, caller subject.Caller, jid subject.JID, ids []subject.MinionID) error {
	if len(ids) == 0 {
		return nil
	}
	caller.Parent = jid
	_, err := subject.Publish.Call(ctx, c, subject.JobRequest{
		Caller: caller, Target: subject.ListTarget(ids), Function: wire.Marshal("saltutil.kill_job"),
		Args: wire.Marshal([]any{jid}),
	})
	return err
}

// PrepareBatch makes the roll call of a batch, which subject.StartBatch then starts.
func PrepareBatch(ctx context.Context, c *rpc.Conn, request subject.BatchRequest) (subject.Batch, error) {
	// A minion that is at work on its ping is waited for.
	ctx, cancel := context.WithTimeout(ctx, RunnerTimeout)
	defer cancel()
	return subject.PrepareBatch.Call(ctx, c, request)
}

// NotStarted returns the reason for a minion that a batch has not got to.
func NotStarted(halt *subject.Halt) string {
	if halt == nil {
		return "not started"
	}
	return "not started, since " + halt.Text
}

// NotStartedOn says that for several minions, of which it names the first hundred.
func NotStartedOn(ids []subject.MinionID, halt *subject.Halt) string {
	const shown = 100
	names := strings.Join(ids[:min(len(ids), shown)], ", ")
	if len(ids) > shown {
		names += fmt.Sprintf(" and %d more", len(ids)-shown)
	}
	if halt == nil {
		return "not started on " + names
	}
	return "not started on " + names + ", since " + halt.Text
}

// BatchFollower reads what a batch does. Any master can tell, so the connection may change between two calls.
type BatchFollower struct {
	// Halt is set once the batch starts no further minion, and Ended once nothing more is to come.
	Halt  *subject.Halt
	Ended bool
	// Waiting says why the batch does not go on, if it does not.
	Waiting string

	batch   subject.Batch
	steps   int
	queue   []subject.Step
	cursor  uint64
	started map[subject.MinionID]bool
	active  map[subject.MinionID]bool
	// returns holds those that have been read ahead of their step.
	returns  map[subject.MinionID]Outcome
	gatherer *Gatherer
	last     bool
}

// BatchStep is some minions that have ended, and those that were then started.
type BatchStep struct {
	Outcomes []Outcome
	Started  []subject.MinionID
}

// FollowBatch returns a follower that is at the batch's start.
func FollowBatch(batch subject.Batch) *BatchFollower {
	return &BatchFollower{
		batch: batch, cursor: batch.Cursor, started: map[subject.MinionID]bool{}, active: map[subject.MinionID]bool{},
		returns: map[subject.MinionID]Outcome{}, gatherer: NewGatherer(),
	}
}

// Active returns the minions that are at work.
func (f *BatchFollower) Active() []subject.MinionID { return slices.Sorted(maps.Keys(f.active)) }

// Pending returns those that have not been started.
func (f *BatchFollower) Pending() []subject.MinionID {
	return slices.DeleteFunc(slices.Clone(f.batch.Up), func(id subject.MinionID) bool { return f.started[id] })
}

// Next waits a while for the next step, and returns an empty one if there is none. After an error it may be called again.
func (f *BatchFollower) Next(ctx context.Context, c *rpc.Conn) (next BatchStep, _ error) {
	if len(f.queue) == 0 {
		query := subject.RolloutQuery{Caller: f.batch.Caller, JID: f.batch.JID, After: f.steps, Timeout: followWait}
		page, err := subject.FollowRollout.Call(ctx, c, query)
		if err != nil {
			return next, err
		}
		f.queue, f.last, f.Waiting = page.Steps, page.Ended, page.Waiting
		f.steps += len(page.Steps)
	}
	if len(f.queue) > 0 {
		if err := f.fetchReturns(ctx, c, f.queue[0]); err != nil {
			return next, err
		}
		next = f.take(f.queue[0])
		f.queue = f.queue[1:]
	}
	f.Ended = f.last && len(f.queue) == 0
	return next, nil
}

// copyWait is how long after its step a return may still be on its way from another master.
const copyWait = 10 * time.Second

// fetchReturns reads returns until it has those of a step, or no more are to come.
func (f *BatchFollower) fetchReturns(ctx context.Context, c *rpc.Conn, step subject.Step) error {
	for _, ending := range step.Ended {
		for ending.Silence == "" && f.returns[ending.Minion].Minion == "" {
			request := subject.FollowRequest{JID: f.batch.JID, After: f.cursor, Timeout: max(copyWait-step.Age, 0)}
			page, err := subject.Follow.Call(ctx, c, request)
			if err != nil || page.Cursor <= f.cursor {
				return err
			}
			f.cursor = page.Cursor
			for _, outcome := range f.gatherer.Take(page) {
				f.returns[outcome.Minion] = outcome
			}
		}
	}
	return nil
}

func (f *BatchFollower) take(step subject.Step) BatchStep {
	next := BatchStep{Started: step.Started}
	for _, ending := range step.Ended {
		outcome, read := f.returns[ending.Minion]
		if !read {
			outcome, read = f.gatherer.Partial(ending.Minion)
		}
		if !read {
			outcome = Outcome{Minion: ending.Minion, Reason: cmp.Or(ending.Silence, lostReturn(ending))}
		}
		next.Outcomes = append(next.Outcomes, outcome)
		delete(f.returns, ending.Minion)
		delete(f.active, ending.Minion)
	}
	for _, id := range step.Withdrawn {
		delete(f.started, id)
		delete(f.active, id)
	}
	for _, id := range step.Started {
		f.started[id] = true
		f.active[id] = true
	}
	f.Halt = cmp.Or(step.Halt, f.Halt)
	return next
}

func lostReturn(ending subject.Ending) string {
	if ending.Retcode == 0 {
		return "it succeeded, but this master's store lacks its return"
	}
	return "it failed, and this master's store lacks its return"
}
