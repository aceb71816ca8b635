package jobclient

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Events yields the master's events from now on, until ctx ends or an error. It
// follows the store, so a slow reader misses only what has expired meanwhile,
// and then gets an event with MissedTag. listening, if set, is called once no
// further event can be missed.
func Events(ctx context.Context, c *rpc.Conn, listening func()) iter.Seq2[subject.Event, error] {
	return func(yield func(subject.Event, error) bool) {
		for e, err := range (Reading{Listening: listening}).Events(ctx, c) {
			if !yield(e.Event, err) {
				return
			}
		}
	}
}

// Reading says which events to read. The zero value is all of them, from now on.
type Reading struct {
	Tags []string // globs
	// Since starts at the first event that this master stored from then on, and After behind a position.
	Since time.Time
	After uint64
	// Until, unless zero, leaves out the events from that time on. One of a site may be stored long after later ones,
	// so all are read.
	Until time.Time
	// FromStart makes an After of 0 count as a position.
	FromStart bool
	// Stored ends the reading at the last event that was stored when it began.
	Stored bool
	// Listening, if set, is called once no further event can be missed.
	Listening func()
}

type replayed struct {
	events []subject.Placed
	err    error
	last   bool
}

// Events yields the events until ctx ends or an error. Where records have
// expired unread, an event with MissedTag stands in their place, whatever Tags says.
func (r Reading) Events(ctx context.Context, c *rpc.Conn) iter.Seq2[subject.Placed, error] {
	return func(yield func(subject.Placed, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		batches := make(chan replayed)
		logs := 0
		for returns, more := false, true; more; returns = true {
			start, err := subject.ReplayEvents.Call(ctx, c, subject.ReplayQuery{
				Locate: true, Since: r.Since, Returns: returns,
			})
			if err == nil && r.After > start.End && !returns {
				err = fmt.Errorf("there is no position %d, since this master's stream ends at %d: "+
					"a position holds on one master only, so resume by time", r.After, start.End)
			}
			if err != nil {
				yield(subject.Placed{}, err)
				return
			}
			if (r.After > 0 || r.FromStart) && !returns {
				start.Cursor = r.After
			}
			go r.pump(ctx, c, start, returns, batches)
			logs, more = logs+1, start.Split && !returns
		}
		if r.Listening != nil {
			r.Listening()
		}
		for logs > 0 {
			var b replayed
			select {
			case b = <-batches:
			case <-ctx.Done():
				b.err = ctx.Err()
			}
			if b.err != nil {
				yield(subject.Placed{}, b.err)
				return
			}
			for _, e := range b.events {
				if !yield(e, nil) {
					return
				}
			}
			if b.last {
				logs--
			}
		}
	}
}

func (r Reading) pump(ctx context.Context, c *rpc.Conn, start subject.Replay, returns bool, batches chan<- replayed) {
	query := subject.ReplayQuery{After: start.Cursor, Returns: returns, Tags: r.Tags, Timeout: followWait}
	if r.Stored {
		query.Timeout = 0
	}
	for b := (replayed{}); b.err == nil && !b.last; {
		page, err := subject.ReplayEvents.CallNode(ctx, c, c.Home(), query)
		b = replayed{withMissed(page), err, r.Stored && (page.Cursor >= start.End || page.Cursor == query.After)}
		query.After = page.Cursor
		if !r.Until.IsZero() {
			b.events = slices.DeleteFunc(b.events, func(e subject.Placed) bool { return !e.Time.Before(r.Until) })
		}
		select {
		case batches <- b:
		case <-ctx.Done():
			return
		}
	}
}

// NextEvents is one step of a Reading in one log: it waits a while for events behind a position, and returns the
// position behind them.
func NextEvents(ctx context.Context, c *rpc.Conn, returns bool, after uint64) ([]subject.Placed, uint64, error) {
	page, err := subject.ReplayEvents.CallNode(ctx, c, c.Home(), subject.ReplayQuery{
		After: after, Returns: returns, Timeout: followWait,
	})
	return withMissed(page), page.Cursor, err
}

func withMissed(r subject.Replay) []subject.Placed {
	if r.Missed == 0 {
		return r.Events
	}
	return slices.Insert(r.Events, 0,
		subject.Placed{Event: subject.NewEvent(subject.MissedTag, map[string]any{
			"consumer": "this reader", "records": int(r.Missed),
		})})
}
