package rollouts

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/masterd/internal/audit"
)

// Any job on minions can be cancelled and retried, as a rollout can.

// jobFor returns a job on minions that is the caller's own, or that the caller could have started. Any other is nil.
func (s *Service) jobFor(ctx context.Context, caller subject.Caller, jid subject.JID) (*subject.Job, error) {
	job, err := subject.GetJob.Call(ctx, s.conn, jid)
	if job == nil || caller.Trusted() || job.Caller.Is(caller) {
		return job, err
	}
	if len(job.Minions) == 0 {
		return nil, nil
	}
	access := subject.AccessTo(caller, *job)
	permission, err := subject.Authorize.Call(ctx, s.conn, access)
	if permission.Refusal != "" || err != nil {
		return nil, err
	}
	return job, nil
}

// failures are the minions that have returned one. Those of cutOff stopped in the middle of the job.
type failures struct{ failed, cutOff []subject.MinionID }

// stages returns how far a job has got on each minion, and which of those that have returned have failed.
func (s *Service) stages(
	ctx context.Context, job subject.Job,
) (_ map[subject.MinionID]subject.Stage, returns failures, _ error) {
	var returned []subject.MinionID
	var tally jobclient.Tally
	for outcome, err := range jobclient.ReturnsSoFar(ctx, s.conn, job.JID, false) {
		if err != nil {
			return nil, returns, err
		}
		returned = append(returned, outcome.Minion)
		tally.Add(outcome)
		if outcome.Failed() && outcome.Return.Text("return") == wire.CutOff {
			returns.cutOff = append(returns.cutOff, outcome.Minion)
		}
	}
	stages, err := jobclient.Stages(ctx, s.conn, job, returned)
	returns.failed = tally.Failed()
	return stages, returns, err
}

func inStage(stages map[subject.MinionID]subject.Stage, wanted ...subject.Stage) []subject.MinionID {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(stages)), func(id subject.MinionID) bool {
		return !slices.Contains(wanted, stages[id])
	})
}

// cancelJob withdraws a job from the minions that it is queued for, and may kill it on those that are running it.
func (s *Service) cancelJob(ctx context.Context, asked subject.ControlRequest) (reply subject.ControlReply, _ error) {
	job, err := s.jobFor(ctx, asked.Caller, asked.JID)
	if job == nil {
		return reply, err
	}
	if len(job.Minions) == 0 && strings.Contains(string(job.Function.Bytes()), ".") && job.ByID && !job.Queued {
		return reply, fmt.Errorf("%s is a runner's job, and of those only an orchestration can be cancelled", job.JID)
	}
	audit.Record(ctx, s.conn, s.log, subject.NewAuditEntry(subject.AuditControl, asked.Caller,
		"jid", job.JID, "action", string(asked.Action), "state", ""))
	stages, _, err := s.stages(ctx, *job)
	if err != nil {
		return reply, err
	}
	reply = subject.ControlReply{Found: true, Done: job.Queued && len(inStage(stages, subject.StageQueued)) > 0}
	if _, err := subject.Publish.Call(ctx, s.conn, subject.JobRequest{JID: job.JID, Withdraw: true}); err != nil {
		return reply, err
	}
	reply.Running = inStage(stages, subject.StageRunning)
	if asked.Action == subject.ActionKill {
		reply.Done = reply.Done || len(reply.Running) > 0
		reply.Running = nil
		err = jobclient.Kill(ctx, s.conn, asked.Caller.Delegate(), job.JID,
			inStage(stages, subject.StageRunning, subject.StageUnknown))
	}
	reply.Ended = !reply.Done && len(reply.Running) == 0
	return reply, err
}
