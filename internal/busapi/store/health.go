package store

import (
	"context"
	"time"
)

// Health says whether the store's disk has refused a write. That is final: the store has to be opened anew.
type Health struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// NewHealth returns the health of a store that works.
func NewHealth() *Health {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Health{ctx, cancel}
}

// Break marks the store as broken. Writes that are under way fail with cause.
func (h *Health) Break(cause error) { h.cancel(cause) }

// Broken returns a channel that closes at the first Break.
func (h *Health) Broken() <-chan struct{} { return h.ctx.Done() }

// Err returns the cause of the first Break, or nil.
func (h *Health) Err() error { return context.Cause(h.ctx) }

// while returns a context that also ends when the store breaks.
func (h *Health) while(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(h.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
