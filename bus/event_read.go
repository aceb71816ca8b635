package bus

import (
	"context"
	"iter"
	"strings"
)

// Events yields the master's events from now on, until ctx ends or an error. It
// follows the store, so a slow reader misses only what has expired meanwhile.
// listening, if set, is called once no further event can be missed.
func Events(ctx context.Context, c *Conn, listening func()) iter.Seq2[Event, error] {
	type batch struct {
		Page
		err error
	}
	return func(yield func(Event, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		batches := make(chan batch)
		for returns, more := false, true; more; returns = true {
			start, err := ReadEvents.Call(ctx, c, EventQuery{FromNow: true, Returns: returns})
			if err != nil {
				yield(Event{}, err)
				return
			}
			go func() {
				for b := (batch{Page: start}); b.err == nil; {
					b.Page, b.err = ReadEvents.Call(ctx, c, EventQuery{After: b.Cursor, Returns: returns, Patience: followPatience})
					select {
					case batches <- b:
					case <-ctx.Done():
						return
					}
				}
			}()
			more = start.Split && !returns
		}
		if listening != nil {
			listening()
		}
		for {
			var b batch
			select {
			case b = <-batches:
			case <-ctx.Done():
				b.err = ctx.Err()
			}
			if b.err != nil {
				yield(Event{}, b.err)
				return
			}
			for _, e := range b.Events {
				if !yield(e, nil) {
					return
				}
			}
		}
	}
}

// pageBytes is where a page of events ends. One event may be any size.
const pageBytes = 1 << 20

// Page reads the events among records, which came after a position.
func (l *Log) Page(ctx context.Context, records []Record, after uint64) Page {
	page, size := Page{Cursor: after}, 0
	for _, r := range records {
		if size > pageBytes {
			break
		}
		if page.Cursor = r.Seq; !strings.HasPrefix(r.Subject, "ev.") {
			continue
		}
		e, err := l.Event(ctx, r)
		if err != nil {
			l.node.complain("lost", "cannot read a stored event", "error", err)
			page.Lost = append(page.Lost, e.Tag)
		}
		if e.Data != nil {
			page.Events, size = append(page.Events, e), size+len(e.Data)
		}
	}
	return page
}
