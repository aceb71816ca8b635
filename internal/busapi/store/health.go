package store

import (
	"context"
	"time"
)

// Health says whether the store's disk has refused a write. That is final: the store has to be opened anew.
type Health struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	holes  chan Hole
}

// NewHealth returns the health of a store that works.
func NewHealth() *Health {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Health{ctx: ctx, cancel: cancel, holes: make(chan Hole, 1)}
}

// Break marks the store as broken. Writes that are under way fail with cause.
func (h *Health) Break(cause error) { h.cancel(cause) }

// Broken returns a channel that closes at the first Break.
func (h *Health) Broken() <-chan struct{} { return h.ctx.Done() }

// Err returns the cause of the first Break, or nil.
func (h *Health) Err() error { return context.Cause(h.ctx) }

// While returns a context that also ends when the store breaks.
func (h *Health) While(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(h.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Hole is a record of a history that could not be read.
type Hole struct {
	Log *Log
	Seq uint64
}

// Suspect reports a hole.
func (h *Health) Suspect(hole Hole) {
	select {
	case h.holes <- hole:
	default:
	}
}

// Holes returns the channel of what Suspect reports.
func (h *Health) Holes() <-chan Hole { return h.holes }
