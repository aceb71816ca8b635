package host

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Job is a function to run on minions, as an orchestration or a reaction describes it.
type Job struct {
	Target   any // text, or a list of texts
	Type     string
	Function string
	Args     function.Args
	Returner string
	Extra    *value.Dict // further fields for the minions
	Timeout  float64     // seconds; 0 is the timeout option

	Batch  subject.BatchOptions
	Subset int // run on so many, drawn from those that answer

	OverSSH
	Step Step
}

// Step is what a job has that is a step of an orchestration.
type Step struct {
	JID subject.JID
	// Resumed says that another master may have published the job, and Expired that the store may have dropped it since.
	Resumed, Expired bool
	// Rejoin is how long minions may still take to find another master.
	Rejoin time.Duration
	// Killed ends when the job is to be killed.
	Killed context.Context
}

// Result is what one minion did with a Job.
type Result struct {
	jobclient.Outcome
	JID subject.JID // "" if nothing was sent to it
	// Halt is set if a batch halted before it got to the minion.
	Halt *subject.Halt
	// Unknown says that the target lists it, and that there is no such minion.
	Unknown bool
}

// ReactorUser stands in the events of runner and wheel reactions, to which, as in Salt, no rule reacts.
const ReactorUser = "Reactor"

// Request returns the job as the jobs service takes it.
func (j Job) Request(caller subject.Caller) subject.JobRequest {
	if caller.User == ReactorUser && caller.Login == "" { // in Salt, jobs on minions never bear that name
		caller.User = ""
	}
	request := subject.JobRequest{
		Caller: caller, Target: subject.TargetOf(j.Target, j.Type), Function: wire.Marshal(j.Function),
		Args: wire.Marshal(j.Args.Wire()), Returner: j.Returner,
		Timeout: time.Duration(min(max(j.Timeout, 0), 1e9) * float64(time.Second)),
	}
	if j.Extra.Len() > 0 {
		request.Extra = wire.Marshal(j.Extra)
	}
	return request
}

// Execute runs a job for the caller in ctx, and returns a result for each minion that it targets, in the order of their
// ids.
func (h Host) Execute(ctx context.Context, job Job) (results []Result, err error) {
	request := job.Request(CallerOf(ctx))
	request.Timeout = cmp.Or(request.Timeout, h.Config.Timeout)
	request.JID = job.Step.JID
	var unknown []subject.MinionID
	switch {
	case job.SSH:
		results, err = h.overSSH(ctx, job, request)
	case job.Batch.Wanted():
		results, unknown, err = h.inBatches(ctx, job, request)
	default:
		results, unknown, err = h.atOnce(ctx, job, request)
	}
	results = withUnknown(results, unknown, "it has no accepted key")
	slices.SortFunc(results, func(a, b Result) int { return strings.Compare(a.Minion, b.Minion) })
	return results, err
}

// withUnknown gives each of the ids one Unknown result, unless it has returned after all.
func withUnknown(results []Result, ids []subject.MinionID, reason string) []Result {
	unknown := map[subject.MinionID]bool{}
	for _, id := range ids {
		unknown[id] = true
	}
	results = slices.DeleteFunc(results, func(r Result) bool { return r.Return == nil && unknown[r.Minion] })
	for _, r := range results {
		delete(unknown, r.Minion)
	}
	for id := range unknown {
		results = append(results, Result{Outcome: jobclient.Outcome{Minion: id, Reason: reason}, Unknown: true})
	}
	return results
}

func stoppedWaiting(jid subject.JID, err error) error {
	if jid == "" {
		return err
	}
	return fmt.Errorf("stopped waiting for the job %s, which may still be running: %w", jid, err)
}

// atOnce also returns the listed ids that name no minion.
func (h Host) atOnce(
	ctx context.Context, job Job, request subject.JobRequest,
) (results []Result, unknown []subject.MinionID, _ error) {
	request.Timeout = max(request.Timeout, job.Step.Rejoin)
	timeouts := jobclient.Timeouts{Timeout: request.Timeout, Gather: h.Config.GatherJobTimeout}
	published, err := h.publish(ctx, job, request, timeouts)
	if err != nil || published.JID == "" {
		return nil, published.Resolution.Missing, err
	}
	if killed := job.Step.Killed; killed != nil {
		defer context.AfterFunc(killed, func() {
			if err := jobclient.Kill(ctx, h.Conn, request.Caller, published.JID, published.Resolution.Matched); err != nil {
				Note(ctx, "the job "+published.JID+" could not be killed: "+err.Error())
			}
		})()
	}
	for outcome, err := range jobclient.Outcomes(ctx, h.Conn, published, timeouts) {
		if err != nil {
			return nil, nil, stoppedWaiting(published.JID, err)
		}
		results = append(results, Result{Outcome: outcome, JID: published.JID})
	}
	return results, published.Resolution.Missing, nil
}

// publish sends a job, unless another master has.
func (h Host) publish(
	ctx context.Context, job Job, request subject.JobRequest, timeouts jobclient.Timeouts,
) (published subject.Published, err error) {
	request.Resend = request.JID != ""
	if job.Step.Resumed {
		if published, err = h.pickUp(ctx, job.Step, request); published.JID != "" || err != nil {
			return published, err
		}
	}
	var missing []subject.MinionID
	publish := func(ctx context.Context, request subject.JobRequest) (subject.Published, error) {
		published, err := subject.Publish.Call(ctx, h.Conn, request)
		missing = append(missing, published.Resolution.Missing...)
		return published, err
	}
	if job.Subset > 0 {
		up, _, err := jobclient.RollCall(ctx, h.Conn, publish, request, timeouts)
		if err != nil {
			return published, err
		}
		request.Target = jobclient.Draw(up, job.Subset)
	}
	published, err = publish(ctx, request)
	published.Resolution.Missing = missing
	return published, err
}

// pickUp returns the job of a step that another master has begun, or none if that did not get as far as to publish it.
func (h Host) pickUp(ctx context.Context, step Step, request subject.JobRequest) (published subject.Published, _ error) {
	stored, err := subject.GetJob.Call(ctx, h.Conn, step.JID)
	known := stored != nil && stored.Origin != ""
	if err != nil || !known && !step.Expired {
		return published, err
	}
	found, err := subject.Resolve.Call(ctx, h.Conn, subject.Selection{Target: request.Target})
	if err != nil {
		return published, err
	}
	if !known { // it may have run, so all that is left is to wait for it
		return subject.Published{JID: step.JID, Resolution: found}, nil
	}
	published, err = subject.Publish.Call(ctx, h.Conn, request)
	if rpc.CodeOf(err) == rpc.Unavailable { // it cannot be sent to further minions now, and those stay silent
		published, err = subject.Published{JID: step.JID, Resolution: subject.Resolution{Matched: stored.Minions}}, nil
	}
	published.Resolution.Missing = found.Missing
	return published, err
}

// inBatches also returns the listed ids that name no minion.
func (h Host) inBatches(
	ctx context.Context, job Job, request subject.JobRequest,
) (results []Result, unknown []subject.MinionID, _ error) {
	options, err := job.Batch.Completed()
	if err != nil {
		return nil, nil, err
	}
	options.Gather = max(h.Config.GatherJobTimeout, job.Step.Rejoin)
	batch, err := jobclient.PrepareBatch(ctx, h.Conn, subject.BatchRequest{Job: request, Options: options})
	if err != nil || batch.JID == "" {
		return nil, batch.Resolution.Missing, err
	}
	batch.Options.Gather = h.Config.GatherJobTimeout
	if _, err := subject.StartBatch.Call(ctx, h.Conn, batch); err != nil {
		return nil, nil, err
	}
	for _, down := range batch.Down {
		results = append(results, Result{Outcome: jobclient.Outcome{Minion: down.Minion, Reason: down.Reason}})
	}
	follower := jobclient.FollowBatch(batch)
	for !follower.Ended {
		step, err := follower.Next(ctx, h.Conn)
		if err != nil {
			return nil, nil, stoppedWaiting(batch.JID, err)
		}
		for _, outcome := range step.Outcomes {
			results = append(results, Result{Outcome: outcome, JID: batch.JID})
		}
	}
	for _, id := range follower.Pending() {
		outcome := jobclient.Outcome{Minion: id, Reason: jobclient.NotStarted(follower.Halt)}
		results = append(results, Result{Outcome: outcome, Halt: follower.Halt})
	}
	return results, batch.Resolution.Missing, nil
}
