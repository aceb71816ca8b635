package store

import (
	"context"
	"time"
)

// Health says whether the store's disk has refused a write. That is final: the store has to be opened anew.
type Health struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	holes  chan uint64
}

// NewHealth returns the health of a store that works.
func NewHealth() *Health {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Health{ctx: ctx, cancel: cancel, holes: make(chan uint64, 1)}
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

// Suspect reports the number of a record of LogStream that could not be read.
func (h *Health) Suspect(seq uint64) {
	select {
	case h.holes <- seq:
	default:
	}
}

// Holes returns the channel of what Suspect reports.
func (h *Health) Holes() <-chan uint64 { return h.holes }
