package command

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/wire"
)

// batchSize reads the value of -b for n minions.
func batchSize(text string, n int) (int, error) {
	size, err := strconv.ParseFloat(strings.Trim(text, "%"), 64)
	percent := strings.Contains(text, "%")
	if err != nil || !(size > 0) || !percent && size != float64(int(size)) {
		return 0, fmt.Errorf("Invalid batch data sent: %s. Data must be in the form of %%10, 10%% or 3", text)
	}
	if percent {
		size = min(size, 100) / 100 * float64(n)
	}
	return max(int(size), 1), nil
}

// rollCall pings the target, and returns who answers and who does not.
func (x *execution) rollCall(ctx context.Context) (up []bus.MinionID, down []bus.Outcome, err error) {
	published, err := x.publish(ctx, bus.JobRequest{Caller: x.request.Caller, Target: x.request.Target, Function: wire.Marshal("test.ping"), Timeout: x.request.Timeout})
	if err != nil || published.JID == "" {
		return nil, nil, err
	}
	for outcome, err := range x.outcomes(ctx, published) {
		if err != nil {
			return nil, nil, err
		}
		if outcome.Return != nil {
			up = append(up, outcome.Minion)
		} else {
			down = append(down, outcome)
		}
	}
	slices.Sort(up)
	return up, down, nil
}

func (x *execution) drawSubset(ctx context.Context) error {
	up, down, err := x.rollCall(ctx)
	rand.Shuffle(len(up), func(i, j int) { up[i], up[j] = up[j], up[i] })
	if len(down) > 0 {
		x.note("left out of the draw: %s that did not answer", count(len(down), "minion"))
	}
	x.request.Target = bus.ListTarget(up[:min(len(up), x.subset)])
	return err
}

// batchResult is one minion's outcome in a batch, or the error that ended a wait.
type batchResult struct {
	bus.Outcome
	jid bus.JID
	err error
}

// runBatches keeps so many minions at work at a time: each that finishes makes room for the next.
func (x *execution) runBatches(ctx context.Context) (int, error) {
	if x.async {
		x.note("a batch is driven by this command, so it waits in spite of --async")
	}
	waiting, down, err := x.rollCall(ctx)
	if err != nil {
		return 0, err
	}
	size, err := batchSize(x.batch, len(waiting))
	if err != nil {
		return 0, err
	}
	if len(waiting)+len(down) == 0 {
		if x.static {
			return x.printAll(value.NewDict(), 0)
		}
		x.say(noMatchText + "\nNo minions matched the target.")
		return exitNoMatch, nil
	}
	status := cli.ExitOK
	for _, outcome := range down {
		if status = cli.ExitFailure; !x.static {
			x.say("Minion %s did not respond. No job will be sent.", outcome.Minion)
		}
		x.note("%s: %s", outcome.Minion, outcome.Reason)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, freed, all := make(chan batchResult), make(chan struct{}, len(waiting)), value.NewDict()
	for room, running := size, 0; len(waiting) > 0 || running > 0; {
		if n := min(room, len(waiting)); n > 0 {
			if err := x.startBatch(ctx, waiting[:n], results); err != nil {
				return 0, err
			}
			waiting, room, running = waiting[n:], room-n, running+n
		}
		select {
		case <-freed:
			room++
		case <-ctx.Done():
			x.note("not started on %s", count(len(waiting), "minion"))
			return 0, ctx.Err()
		case result := <-results:
			if result.err != nil {
				x.note("not started on %s", count(len(waiting), "minion"))
				return x.interrupted(result.jid, result.err)
			}
			if err := x.printBatchResult(result, all); err != nil {
				return 0, err
			}
			running--
			retcode := result.Retcode()
			if retcode < 0 || retcode > 255 { // a signal, or no exit status at all
				retcode = cli.ExitFailure
			}
			if status = max(status, retcode); retcode != 0 && x.cfg.Failhard && len(waiting) > 0 {
				x.note("%s failed, so under failhard the job is not started on %s", result.Minion, some(waiting))
				waiting = nil
			}
			time.AfterFunc(time.Duration(x.batchWait*float64(time.Second)), func() { freed <- struct{}{} })
		}
	}
	if x.static {
		return min(status, cli.ExitFailure), x.printer.Print(all, "")
	}
	return status, nil
}

// startBatch sends the job to some minions, and has one result for each of them sent to results.
func (x *execution) startBatch(ctx context.Context, ids []bus.MinionID, results chan<- batchResult) error {
	if !x.static {
		x.say("\nExecuting run on %s\n", value.Repr(value.StringList(ids)))
	}
	request := x.request
	request.Target = bus.ListTarget(ids)
	published, err := x.publish(ctx, request)
	if err != nil {
		return err
	}
	if !x.static && published.JID != "" {
		x.announce(published.JID)
	}
	published.Linger = 0 // the list is all there is to wait for
	go func() {
		for outcome, err := range published.Outcomes(ctx, x.conn, bus.Patience{Timeout: x.cfg.Timeout, Gather: x.cfg.GatherJobTimeout}) {
			select {
			case results <- batchResult{outcome, published.JID, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return nil
}

func (x *execution) printBatchResult(result batchResult, all *value.Dict) error {
	returned := result.Return.Get("return").Value()
	switch {
	case result.Return == nil:
		if x.note("%s: %s", result.Minion, result.Reason); !x.static {
			x.say("Minion '%s' failed to respond to job sent", result.Minion)
		}
	case x.static:
		all.Set(result.Minion, returned)
	default:
		return x.printer.Print(value.NewDict("retcode", result.Return.Get("retcode").Value(), "jid", result.jid, result.Minion, returned), result.Return.Text("out"))
	}
	return nil
}
