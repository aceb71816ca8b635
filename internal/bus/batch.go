package bus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Publisher publishes a job.
type Publisher func(context.Context, JobRequest) (Published, error)

// ErrJIDTaken means that a user chose the id of someone else's job.
var ErrJIDTaken = errors.New("the job id is taken, so choose another or none")

// PublishFor is Publish for an edge. Publish answers a known id with that job, and
// checks no access, which would let a user follow the returns of anyone's job.
func PublishFor(ctx context.Context, c *Conn, request JobRequest) (Published, error) {
	own := func() error {
		job, err := GetJob.Call(ctx, c, request.JID)
		if job != nil && !job.Caller.Is(request.Caller) {
			return ErrJIDTaken
		}
		return err
	}
	if request.JID == "" {
		return Publish.Call(ctx, c, request)
	}
	if at, ok := wire.JIDTime(request.JID); ok && at.After(time.Now()) { // the master may yet give it out
		return Published{}, fmt.Errorf("%w: one that reads as a time must lie in the past, in UTC", ErrJIDTaken)
	}
	if err := own(); err != nil {
		return Published{}, err
	}
	published, err := Publish.Call(ctx, c, request)
	if err == nil {
		err = own() // the other job may have come in between
	}
	if err != nil {
		return Published{}, err
	}
	return published, nil
}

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
	Conn     *Conn
	Publish  Publisher
	Request  JobRequest
	Timeouts Timeouts

	// Waiting are the minions on which the job has not been started. Emptying it starts no more.
	Waiting []MinionID
	Size    int
	// Pause passes before a finished minion's place is taken.
	Pause time.Duration
}

// RollCall pings the request's target, sets Waiting to the minions that answer, and returns those that do not.
func (b *Batch) RollCall(ctx context.Context) (down []Outcome, err error) {
	ping := JobRequest{Caller: b.Request.Caller, Target: b.Request.Target, Function: wire.Marshal("test.ping"), Timeout: b.Request.Timeout}
	published, err := b.Publish(ctx, ping)
	if err != nil || published.JID == "" {
		return nil, err
	}
	for outcome, err := range published.Outcomes(ctx, b.Conn, b.Timeouts) {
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
	JID JID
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
		results, freed := make(chan result), make(chan struct{}, len(b.Waiting))
		send := func(r result) {
			select {
			case results <- r:
			case <-ctx.Done():
			}
		}
		for budget, running := b.Size, 0; len(b.Waiting) > 0 || running > 0; {
			if n := min(budget, len(b.Waiting)); n > 0 {
				request, ids := b.Request, b.Waiting[:n]
				request.Target = ListTarget(ids)
				published, err := b.Publish(ctx, request)
				if err != nil {
					yield(BatchOutcome{}, err)
					return
				}
				b.Waiting, budget, running = b.Waiting[n:], budget-n, running+n
				published.Linger = 0 // the list is all there is to wait for
				go func() {
					for outcome, err := range published.Outcomes(ctx, b.Conn, Timeouts{Timeout: b.Timeouts.Timeout, Gather: b.Timeouts.Gather}) {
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
				if running--; !yield(r.BatchOutcome, r.err) || r.err != nil {
					return
				}
				time.AfterFunc(b.Pause, func() { freed <- struct{}{} })
			}
		}
	}
}
