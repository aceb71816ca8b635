package jobclient

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// ReturnsSoFar yields the returns that a job has now, one outcome for each minion.
// With stored, those that job_cache: False keeps only for the moment are left out.
func ReturnsSoFar(ctx context.Context, c *rpc.Conn, jid subject.JID, stored bool) iter.Seq2[Outcome, error] {
	return returnsSoFar(ctx, c, subject.FollowRequest{JID: jid, Stored: stored, Packed: true}, false)
}

// BorrowReturns is ReturnsSoFar for a loop that keeps no part of a return. Each is good only until the next.
func BorrowReturns(ctx context.Context, c *rpc.Conn, jid subject.JID, stored bool) iter.Seq2[Outcome, error] {
	return returnsSoFar(ctx, c, subject.FollowRequest{JID: jid, Stored: stored, Packed: true}, true)
}

func returnsSoFar(ctx context.Context, c *rpc.Conn, first subject.FollowRequest, lends bool) iter.Seq2[Outcome, error] {
	return func(yield func(Outcome, error) bool) {
		w := newWait(yield)
		w.lends = lends
		for request := first; ; {
			page, err := subject.Follow.Call(ctx, c, request)
			if err != nil {
				yield(Outcome{}, err)
				return
			}
			if page.Cursor <= request.After {
				break
			}
			if !w.take(page) {
				return
			}
			request.After = page.Cursor
		}
		for _, id := range slices.Sorted(maps.Keys(w.partial)) {
			if !yield(w.partial[id], nil) {
				return
			}
		}
	}
}

// peekTimeout is how long a connected minion has to say whether it is running a job.
const peekTimeout = 2 * time.Second

// Peek tells how far a job has got on minions that have not returned, and changes nothing for them.
func Peek(ctx context.Context, c *rpc.Conn, jid subject.JID, ids []subject.MinionID) ([]subject.JobState, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	request := subject.CheckRequest{JID: jid, Minions: ids, Timeout: peekTimeout, Peek: true}
	return subject.Check.CallNode(ctx, c, c.Home(), request)
}

// Stages returns how far a job has got on each of its minions, given those that have returned.
func Stages(
	ctx context.Context, c *rpc.Conn, job subject.Job, returned []subject.MinionID,
) (map[subject.MinionID]subject.Stage, error) {
	stages := make(map[subject.MinionID]subject.Stage, len(job.Minions))
	for _, id := range returned {
		stages[id] = subject.StageReturned
	}
	silent := slices.DeleteFunc(slices.Clone(job.Minions), func(id subject.MinionID) bool { return stages[id] != "" })
	states, err := Peek(ctx, c, job.JID, silent)
	for _, state := range states {
		stages[state.Minion] = state.Stage
	}
	return stages, err
}
