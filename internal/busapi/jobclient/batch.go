package jobclient

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// BatchSize reads the size of a batch, which is a number or a percentage of n minions.
func BatchSize(text string, n int) (int, error) {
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

// Batch runs a job on so many minions at a time: each that finishes makes room for the next.
type Batch struct {
	Conn     *rpc.Conn
	Publish  Publisher
	Request  subject.JobRequest
	Timeouts Timeouts

	// Waiting are the minions on which the job has not been started. Emptying it starts no more.
	Waiting []subject.MinionID
	Size    int
	// Pause passes before a finished minion's place is taken.
	Pause time.Duration
}

// RollCall pings the request's target, sets Waiting to the minions that answer, and returns those that do not.
func (b *Batch) RollCall(ctx context.Context) (down []Outcome, err error) {
	ping := subject.JobRequest{
		Caller: b.Request.Caller, Target: b.Request.Target, Function: wire.Marshal("test.ping"),
		Timeout: b.Request.Timeout,
	}
	published, err := b.Publish(ctx, ping)
	if err != nil || published.JID == "" {
		return nil, err
	}
	for outcome, err := range Outcomes(ctx, b.Conn, published, b.Timeouts) {
		if err != nil {
			return nil, err
		}
		if outcome.Return != nil {
			b.Waiting = append(b.Waiting, outcome.Minion)
		} else {
			down = append(down, outcome)
		}
	}
	slices.Sort(b.Waiting)
	return down, nil
}

// BatchOutcome is one minion's outcome in a batch. With an error, JID is the job that was being waited for, if any.
type BatchOutcome struct {
	Outcome
	JID subject.JID
}

// Outcomes starts the job on the minions of Waiting, and yields an outcome for each. It ends after an error.
func (b *Batch) Outcomes(ctx context.Context) iter.Seq2[BatchOutcome, error] {
	type result struct {
		BatchOutcome
		err error
	}
	return func(yield func(BatchOutcome, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		results := make(chan result)
		freed := make(chan struct{}, len(b.Waiting))
		send := func(r result) {
			select {
			case results <- r:
			case <-ctx.Done():
			}
		}
		for budget, running := b.Size, 0; len(b.Waiting) > 0 || running > 0; {
			if n := min(budget, len(b.Waiting)); n > 0 {
				request, ids := b.Request, b.Waiting[:n]
				request.Target = subject.ListTarget(ids)
				published, err := b.Publish(ctx, request)
				if err != nil {
					yield(BatchOutcome{}, err)
					return
				}
				b.Waiting = b.Waiting[n:]
				budget -= n
				running += n
				published.Linger = 0 // the list is all there is to wait for
				go func() {
					for outcome, err := range Outcomes(ctx, b.Conn, published, Timeouts{
						Timeout: b.Timeouts.Timeout, Gather: b.Timeouts.Gather,
					}) {
						send(result{BatchOutcome{outcome, published.JID}, err})
					}
				}()
			}
			select {
			case <-freed:
				budget++
			case <-ctx.Done():
				yield(BatchOutcome{}, ctx.Err())
				return
			case r := <-results:
				running--
				if !yield(r.BatchOutcome, r.err) || r.err != nil {
					return
				}
				time.AfterFunc(b.Pause, func() { freed <- struct{}{} })
			}
		}
	}
}
