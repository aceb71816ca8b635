package command

import (
	"context"
	"math/rand/v2"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// batchSize reads the value of -b for n minions.
func batchSize(text string, n int) (int, error) { return jobclient.BatchSize(text, n) }

func (x *execution) newBatch() *jobclient.Batch {
	return &jobclient.Batch{
		Conn: x.conn, Publish: x.publish, Request: x.request, Pause: x.batchWait,
		Timeouts: jobclient.Timeouts{Timeout: x.cfg.Timeout, Gather: x.cfg.GatherJobTimeout},
	}
}

func (x *execution) drawSubset(ctx context.Context) error {
	b := x.newBatch()
	down, err := b.RollCall(ctx)
	up := b.Waiting
	rand.Shuffle(len(up), func(i, j int) { up[i], up[j] = up[j], up[i] })
	if len(down) > 0 {
		x.note("left out of the draw: %s that did not answer", pytext.Count(len(down), "minion"))
	}
	x.request.Target = subject.ListTarget(up[:min(len(up), x.subset)])
	return err
}

func (x *execution) runBatches(ctx context.Context) (int, error) {
	if x.async {
		x.note("a batch is driven by this command, so it waits in spite of --async")
	}
	b := x.newBatch()
	down, err := b.RollCall(ctx)
	if err != nil {
		return 0, err
	}
	if b.Size, err = batchSize(x.batch, len(b.Waiting)); err != nil {
		return 0, err
	}
	if len(b.Waiting)+len(down) == 0 {
		if x.static {
			return x.printAll(value.NewDict(), 0)
		}
		x.say(noMatchText + "\nNo minions matched the target.")
		return exitNoMatch, nil
	}
	status, all := cli.ExitOK, value.NewDict()
	for _, outcome := range down {
		if status = cli.ExitFailure; !x.static {
			x.say("Minion %s did not respond. No job will be sent.", outcome.Minion)
		}
		x.note("%s: %s", outcome.Minion, outcome.Reason)
	}
	b.Publish = x.startBatch
	for result, err := range b.Outcomes(ctx) {
		if err != nil {
			if x.note("not started on %s", pytext.Count(len(b.Waiting), "minion")); result.JID == "" {
				return 0, err
			}
			return x.interrupted(result.JID, err)
		}
		if err := x.printBatchResult(result, all); err != nil {
			return 0, err
		}
		retcode := result.Retcode()
		if retcode < 0 || retcode > 255 { // a signal, or no exit status at all
			retcode = cli.ExitFailure
		}
		if status = max(status, retcode); retcode != 0 && x.cfg.Failhard && len(b.Waiting) > 0 {
			x.note("%s failed, so under failhard the job is not started on %s", result.Minion, some(b.Waiting))
			b.Waiting = nil
		}
	}
	if x.static {
		return min(status, cli.ExitFailure), x.printer.Print(all, "")
	}
	return status, nil
}

// startBatch sends the job to the minions of one batch.
func (x *execution) startBatch(ctx context.Context, request subject.JobRequest) (subject.Published, error) {
	if !x.static {
		x.say("\nExecuting run on %s\n", value.Repr(request.Target.Expression.Value()))
	}
	published, err := x.publish(ctx, request)
	if !x.static && published.JID != "" {
		x.announce(published.JID)
	}
	return published, err
}

func (x *execution) printBatchResult(result jobclient.BatchOutcome, all *value.Dict) error {
	returned := result.Return.Get("return").Value()
	switch {
	case result.Return == nil:
		if x.note("%s: %s", result.Minion, result.Reason); !x.static {
			x.say("Minion '%s' failed to respond to job sent", result.Minion)
		}
	case x.static:
		all.Set(result.Minion, returned)
	default:
		return x.printer.Print(value.NewDict("retcode", result.Return.Get("retcode").Value(), "jid", result.JID, result.Minion, returned), result.Return.Text("out"))
	}
	return nil
}
