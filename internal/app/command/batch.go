package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// stopTimeout is how long Ctrl-C waits to hear that a batch has halted.
const stopTimeout = 10 * time.Second

func (x *execution) drawSubset(ctx context.Context) error {
	timeouts := jobclient.Timeouts{Timeout: x.cfg.Timeout, Gather: x.cfg.GatherJobTimeout}
	up, down, err := jobclient.RollCall(ctx, x.conn, x.publish, x.request, timeouts)
	if len(down) > 0 {
		x.note("--subset leaves out %s that did not answer a ping", pytext.Count(len(down), "minion"))
	}
	x.request.Target = jobclient.Draw(up, x.subset)
	return err
}

// batchReport prints what a batch does, which the master drives.
type batchReport struct {
	*execution
	jid      subject.JID
	follower *jobclient.BatchFollower
	status   int
	all      *value.Dict // for --static
}

func (x *execution) runBatches(ctx context.Context) (int, error) {
	options, err := x.batch.Completed()
	if err != nil {
		return 0, err
	}
	options.FailHard, options.Gather, options.Attended = x.cfg.Failhard, x.cfg.GatherJobTimeout, !x.async
	batch, err := jobclient.PrepareBatch(ctx, x.conn, subject.BatchRequest{Job: x.request, Options: options})
	if err != nil {
		return 0, err
	}
	x.explainTarget(batch.JID, batch.Resolution)
	if batch.JID == "" {
		if x.static {
			return x.printAll(value.NewDict(), 0)
		}
		x.say(noMatchText + "\nNo minions matched the target.")
		return exitNoMatch, nil
	}
	b := &batchReport{execution: x, jid: batch.JID, follower: jobclient.FollowBatch(batch), all: value.NewDict()}
	for _, down := range batch.Down {
		b.status = cli.ExitFailure
		if !x.static {
			x.say("Minion %s did not respond. No job will be sent.", down.Minion)
		}
		x.note("%s: %s", down.Minion, down.Reason)
	}
	// Ctrl-C must not leave it open whether there is a batch to stop.
	if _, err := subject.StartBatch.Call(context.WithoutCancel(ctx), x.conn, batch); err != nil {
		return 0, fmt.Errorf("%w; `salt-run batch.status %s` shows whether the batch has started", err, batch.JID)
	}
	refused := len(batch.Up) == 0 || options.RequireAll && len(batch.Down) > 0
	switch {
	case x.async && !refused:
		x.say("Executed batch command with job ID: %s", batch.JID)
		return cli.ExitOK, nil
	case x.batch.Size == "" && x.batch.By == "" && !refused: // --require-all alone
		return x.report(ctx, subject.Published{JID: batch.JID}, b.outcomes(ctx))
	}
	return b.print(ctx)
}

// next is BatchFollower.Next across a restart of the master.
func (b *batchReport) next(ctx context.Context) (step jobclient.BatchStep, err error) {
	waiting := b.follower.Waiting
	err = b.reconnecting(ctx, func() error {
		step, err = b.follower.Next(ctx, b.conn)
		return err
	})
	if now := b.follower.Waiting; now != "" && now != waiting {
		b.note("%s", now)
	}
	return step, err
}

// outcomes yields one for each minion that has answered the roll call.
func (b *batchReport) outcomes(ctx context.Context) func(func(jobclient.Outcome, error) bool) {
	return func(yield func(jobclient.Outcome, error) bool) {
		for !b.follower.Ended {
			step, err := b.next(ctx)
			if err != nil {
				yield(jobclient.Outcome{}, err)
				return
			}
			for _, outcome := range step.Outcomes {
				if !yield(outcome, nil) {
					return
				}
			}
		}
		for _, id := range b.follower.Pending() {
			if !yield(jobclient.Outcome{Minion: id, Reason: jobclient.NotStarted(b.follower.Halt)}, nil) {
				return
			}
		}
	}
}

func (b *batchReport) print(ctx context.Context) (int, error) {
	for !b.follower.Ended {
		step, err := b.next(ctx)
		if errors.Is(err, context.Canceled) {
			return b.stop(context.WithoutCancel(ctx))
		}
		if err != nil {
			return 0, fmt.Errorf("%w; the batch goes on: see `salt-run batch.status %s` on any master", err, b.jid)
		}
		if err := b.printStep(step); err != nil {
			return 0, err
		}
	}
	b.notePending()
	if b.static {
		return min(b.status, cli.ExitFailure), b.printer.Print(b.all, "")
	}
	return b.status, nil
}

func (b *batchReport) notePending() {
	if pending := b.follower.Pending(); len(pending) > 0 {
		b.status = max(b.status, cli.ExitFailure)
		b.note("%s", jobclient.NotStartedOn(pending, b.follower.Halt))
		b.note("`salt --retry %s` runs it where it has failed or was not started", b.jid)
	}
}

// stop halts the batch at Ctrl-C, and says what is still running.
func (b *batchReport) stop(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	request := subject.ControlRequest{Caller: b.request.Caller, JID: b.jid, Action: subject.ActionStop}
	if _, err := subject.ControlRollout.Call(ctx, b.conn, request); err != nil {
		return 0, fmt.Errorf("the batch has not been stopped: %w; run `salt-run batch.stop %s` on any master", err, b.jid)
	}
	for b.follower.Halt == nil && !b.follower.Ended {
		step, err := b.follower.Next(ctx, b.conn)
		if err == nil {
			err = b.printStep(step)
		}
		if err != nil {
			return 0, fmt.Errorf("the stop is stored, but the batch has not confirmed it: see `salt-run batch.status %s`",
				b.jid)
		}
	}
	b.notePending()
	if active := b.follower.Active(); len(active) > 0 {
		b.note("still running on %s; `salt-run jobs.cancel %s kill=True` kills it there", some(active), b.jid)
	}
	return b.interrupted(b.jid, context.Canceled)
}

func (b *batchReport) printStep(step jobclient.BatchStep) error {
	for _, outcome := range step.Outcomes {
		if err := b.printOutcome(outcome); err != nil {
			return err
		}
		if len(outcome.Clone.Addresses) > 0 {
			if err := b.reportClone(outcome, b.all); err != nil {
				return err
			}
		}
		retcode := outcome.Retcode()
		if retcode < 0 || retcode > 255 { // a signal, or no exit status at all
			retcode = cli.ExitFailure
		}
		b.status = max(b.status, retcode)
	}
	if len(step.Started) > 0 && !b.static {
		b.say("\nExecuting run on %s\n", value.Repr(value.StringList(step.Started)))
		b.announce(b.jid)
	}
	return nil
}

func (b *batchReport) printOutcome(outcome jobclient.Outcome) error {
	returned := outcome.Return.Get("return").Value()
	switch {
	case outcome.Return == nil:
		b.note("%s: %s", outcome.Minion, outcome.Reason)
		if !b.static {
			b.say("Minion '%s' failed to respond to job sent", outcome.Minion)
		}
	case b.static:
		b.all.Set(outcome.Minion, returned)
	default:
		shown := value.NewDict("retcode", outcome.Return.Get("retcode").Value(), "jid", b.jid, outcome.Minion, returned)
		return b.printer.Print(shown, outcome.Return.Text("out"))
	}
	return nil
}
