package usersocket

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func (v *session) prepareBatch(
	ctx context.Context, who subject.Viewer, asked subject.BatchRequest,
) (subject.Batch, error) {
	request, err := requestOf(who, asked.Job)
	if err != nil {
		return subject.Batch{}, err
	}
	request.JID, request.QueueFor = "", 0
	asked.Options.Gather = min(asked.Options.Gather, maxTimeout)
	return subject.PrepareBatch.Call(ctx, v.edge.conn, subject.BatchRequest{Job: request, Options: asked.Options})
}

// startBatch takes the user's word for the minions, since the grant is checked each time that the job is sent.
func (v *session) startBatch(ctx context.Context, who subject.Viewer, asked subject.Batch) (rpc.None, error) {
	batch := subject.Batch{Caller: who.Caller, JID: asked.JID, Options: asked.Options, Up: asked.Up, Down: asked.Down}
	batch.KnownRetries = asked.KnownRetries
	batch.Options.Gather = min(batch.Options.Gather, maxTimeout)
	return subject.StartBatch.Call(ctx, v.edge.conn, batch)
}

// followRollout shows only the user's own, whose returns this connection may then read.
func (v *session) followRollout(
	ctx context.Context, who subject.Viewer, asked subject.RolloutQuery,
) (subject.RolloutPage, error) {
	if err := v.AcquireSlot(ctx, "steps of "+asked.JID); err != nil {
		return subject.RolloutPage{}, err
	}
	query := subject.RolloutQuery{Caller: who.Caller, JID: asked.JID, After: asked.After, Timeout: asked.Timeout}
	page, err := subject.FollowRollout.Call(ctx, v.edge.conn, query)
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil && len(v.jobs) < maxJobs {
		v.jobs[asked.JID] = true
	}
	return page, err
}

// stopRollout is for Ctrl-C, which needs no grant for a runner.
func (v *session) stopRollout(
	ctx context.Context, who subject.Viewer, asked subject.ControlRequest,
) (subject.ControlReply, error) {
	if _, err := v.followRollout(ctx, who, subject.RolloutQuery{JID: asked.JID}); err != nil {
		return subject.ControlReply{}, err
	}
	request := subject.ControlRequest{Caller: who.Caller, JID: asked.JID, Action: subject.ActionStop}
	return subject.ControlRollout.Call(ctx, v.edge.conn, request)
}

func (v *session) planRetry(ctx context.Context, who subject.Viewer, asked subject.RolloutQuery) (subject.Retry, error) {
	return subject.PlanRetry.Call(ctx, v.edge.conn, subject.RolloutQuery{Caller: who.Caller, JID: asked.JID})
}
