package host

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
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

	Batch    string // a number or a percentage of minions that are at work at a time
	Subset   int    // run on so many, drawn from those that answer
	FailHard bool   // start no further batch after a failure

	OverSSH
}

// Result is what one minion did with a Job.
type Result struct {
	jobclient.Outcome
	JID subject.JID // "" if nothing was sent to it
	// Spared says that the job was not started on it, since another minion had failed.
	Spared bool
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
	timeout := jobclient.Timeouts{Timeout: cmp.Or(request.Timeout, h.Config.Timeout), Gather: h.Config.GatherJobTimeout}
	var unknown []subject.MinionID
	publish := func(ctx context.Context, request subject.JobRequest) (subject.Published, error) {
		published, err := subject.Publish.Call(ctx, h.Conn, request)
		unknown = append(unknown, published.Resolution.Missing...)
		return published, err
	}
	switch {
	case job.SSH:
		results, err = h.overSSH(ctx, job, request)
	case job.Batch == "" && job.Subset <= 0:
		results, err = h.atOnce(ctx, publish, request, timeout)
	default:
		batch := &jobclient.Batch{Conn: h.Conn, Publish: publish, Request: request, Timeouts: timeout}
		results, err = h.inBatches(ctx, job, batch)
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

func (h Host) atOnce(
	ctx context.Context, publish jobclient.Publisher, request subject.JobRequest, timeout jobclient.Timeouts,
) (results []Result, _ error) {
	published, err := publish(ctx, request)
	if err != nil || published.JID == "" {
		return nil, err
	}
	for outcome, err := range jobclient.Outcomes(ctx, h.Conn, published, timeout) {
		if err != nil {
			return nil, stoppedWaiting(published.JID, err)
		}
		results = append(results, Result{Outcome: outcome, JID: published.JID})
	}
	return results, nil
}

func (h Host) inBatches(ctx context.Context, job Job, batch *jobclient.Batch) (results []Result, _ error) {
	if _, err := jobclient.BatchSize(cmp.Or(job.Batch, "1"), 1); err != nil {
		return nil, err
	}
	down, err := batch.RollCall(ctx)
	if err != nil {
		return nil, err
	}
	if up := batch.Waiting; job.Batch == "" {
		rand.Shuffle(len(up), func(i, j int) { up[i], up[j] = up[j], up[i] })
		batch.Waiting = up[:min(len(up), job.Subset)]
		batch.Size = job.Subset
		down = nil
	} else {
		batch.Size, _ = jobclient.BatchSize(job.Batch, len(up))
	}
	for _, outcome := range down {
		results = append(results, Result{Outcome: outcome})
	}
	for r, err := range batch.Outcomes(ctx) {
		if err != nil {
			return nil, stoppedWaiting(r.JID, err)
		}
		results = append(results, Result{Outcome: r.Outcome, JID: r.JID})
		if job.FailHard && r.Retcode() != 0 {
			for _, id := range batch.Waiting {
				results = append(results, Result{
					Outcome: jobclient.Outcome{Minion: id,
						Reason: "not started, since " + r.Minion + " failed under failhard"}, Spared: true,
				})
			}
			batch.Waiting = nil
		}
	}
	return results, nil
}
