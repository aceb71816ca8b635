package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// doubt counts what a consumer skips because it has lost its place, as after a restore. Those records have probably
// been dealt with, and a second reaction can do harm, so they are told of and not taken.
type doubt struct {
	lost, counted bool
	skipped       uint64
}

func (d *doubt) pending() bool { return d.lost && (!d.counted || d.skipped > 0) }

func (d *doubt) skip(wanted bool) {
	if d.lost && wanted {
		d.skipped++
	}
}

func (c *cursor) tellOfDoubt() error {
	if !c.doubt.pending() || !c.hub.Settled() {
		return nil
	}
	if c.sharedWithAPeer() { // which knows where it was, and adopts what is left
		c.doubt = doubt{}
		return nil
	}
	if !c.doubt.counted {
		have := store.Position{}
		c.mu.Lock()
		for boot := range c.past {
			have.Set(boot, c.finished(boot))
		}
		c.mu.Unlock()
		var skipped uint64
		err := c.walk(c.ctx, have, func(r store.Record) {
			if c.past.Has(r.ID) {
				skipped++
			}
		})
		if err != nil {
			return err
		}
		c.doubt.counted, c.doubt.skipped = true, skipped
	}
	if c.doubt.skipped > 0 {
		c.hub.Events.Missed(c.name, c.hub.Name, c.doubt.skipped,
			"it has lost its place, as after a restore, and starts at the present")
		c.doubt.skipped = 0
	}
	return nil
}

func (c *cursor) sharedWithAPeer() bool {
	return slices.ContainsFunc(*c.hub.others.Load(), func(row subject.Consumers) bool {
		standing, has := row.Named[c.name]
		return has && !standing.Stopped && c.hub.Peers.Alive(row.Boot)
	})
}

// walk calls f, with c.mu held, for each wanted record that a position lacks. Near its deadline it stops.
func (c *cursor) walk(ctx context.Context, have store.Position, f func(store.Record)) error {
	for q, end := (store.Query{Have: have}), c.log.End(); q.Hint.Seq < end; {
		batch, err := c.log.Next(ctx, q, 0)
		if err != nil {
			return err
		}
		for _, r := range batch.Records {
			if c.Wants(r, subject.TagOf(r)) {
				c.mu.Lock()
				f(r)
				c.mu.Unlock()
			}
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Second {
			break
		}
		q.Hint = batch.Hint
	}
	return nil
}

// backlog counts what is left for this master, by reading it. That includes the records of
// boots that are gone, until another master has taken them on.
func (c *cursor) backlog(ctx context.Context) (subject.Backlog, error) {
	c.mu.Lock()
	backlog := subject.Backlog{Consumer: c.name, Master: c.hub.Name, Running: c.taken}
	c.mu.Unlock()
	if c.Trouble != nil {
		backlog.Trouble = c.Trouble()
	}
	if c.Queued != nil {
		for _, item := range c.Queued() {
			if item.cursor == c {
				backlog.Running = max(backlog.Running-1, 0)
				c.countWaiting(&backlog, item.Record)
			}
		}
	}
	have, _ := c.where(ctx) // it never fails
	err := c.walk(ctx, have, func(r store.Record) {
		if !c.settled(r) && c.dueHere(r.ID) {
			c.countWaiting(&backlog, r)
		}
	})
	if errors.Is(err, store.ErrAskAgain) { // the rest has just expired
		err = nil
	}
	return backlog, err
}

func (c *cursor) countWaiting(backlog *subject.Backlog, r store.Record) {
	backlog.Waiting++
	if backlog.Waiting == 1 {
		backlog.Oldest = c.hub.Clock.Wall().Add(-c.log.AgeOf(r).Total())
	}
}

// dueHere reports whether a record is this master's, or will be once it has asked the others.
func (c *cursor) dueHere(id store.RecordID) bool {
	return c.owns(id) || !c.attended(id) && !c.source(id.Boot).elsewhere
}

func (h *Hub) backlogs(ctx context.Context, _ rpc.None) (all []subject.Backlog, _ error) {
	for _, c := range h.snapshot() {
		if c.ctx.Err() != nil {
			continue
		}
		backlog, err := c.backlog(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, backlog)
	}
	return all, nil
}
