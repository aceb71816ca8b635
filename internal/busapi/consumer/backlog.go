package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// backlog counts what is left for this master, by reading it. That includes the records of
// boots that are gone, until another master has taken them on.
func (c *cursor) backlog(ctx context.Context) (subject.Backlog, error) {
	c.mu.Lock()
	backlog := subject.Backlog{Consumer: c.name, Master: c.hub.Name, Running: c.taken()}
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
	for q, end := (store.Query{Have: have}), c.log.End(); q.Hint.Seq < end; {
		batch, err := c.log.Next(ctx, q, 0)
		if errors.Is(err, store.ErrAskAgain) { // the rest has just expired
			break
		} else if err != nil {
			return backlog, err
		}
		for _, r := range batch.Records {
			if c.Wants(r, subject.TagOf(r)) && c.dueHere(r) {
				c.countWaiting(&backlog, r)
			}
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Second {
			break
		}
		q.Hint = batch.Hint
	}
	return backlog, nil
}

func (c *cursor) countWaiting(backlog *subject.Backlog, r store.Record) {
	backlog.Waiting++
	if backlog.Waiting == 1 {
		backlog.Oldest = c.hub.Clock.Wall().Add(-c.log.AgeOf(r).Total())
	}
}

// dueHere reports whether a record is this master's, or will be once it has asked the others.
func (c *cursor) dueHere(r store.Record) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dealtWith(r) || c.past.Holds(r) {
		return false
	}
	return c.owns(r.ID) || !c.attended(r.ID) && !c.source(r.ID.Boot).elsewhere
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
