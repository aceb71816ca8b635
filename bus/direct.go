package bus

import (
	"context"
	"fmt"
	"time"
)

// A request between two parts of one master is handed over in memory. Through the
// embedded server it would be copied four times and wake four goroutines, which
// is most of what a return or a file costs. It is still encoded, bounded and timed
// as any other, so neither part can tell.

// directHandler is an endpoint's handler as a part of the same master reaches it.
type directHandler[Q, R any] struct {
	conn   *Conn
	slots  chan struct{}
	handle func(context.Context, Q) (R, error)
}

// offerDirect enters a handler for the node's own connections, until its connection closes.
func offerDirect[Q, R any](name string, h *directHandler[Q, R]) {
	if direct := h.conn.direct; direct != nil {
		direct.Store(name, h)
		context.AfterFunc(h.conn.ctx, func() { direct.CompareAndDelete(name, h) })
	}
}

func findDirect[Q, R any](c *Conn, name string) *directHandler[Q, R] {
	if c.direct == nil {
		return nil
	}
	found, _ := c.direct.Load(name)
	h, _ := found.(*directHandler[Q, R])
	return h
}

// call runs the handler on the request that read gives. As over the bus, it goes on if its caller stops waiting.
func (h *directHandler[Q, R]) call(ctx context.Context, name string, deadline time.Time, read func(*Q) error) (reply R, _ error) {
	type answer struct {
		body []byte
		err  error
	}
	select {
	case h.slots <- struct{}{}:
	case <-ctx.Done():
		return reply, fmt.Errorf("%s: no answer: %w", name, ctx.Err())
	}
	answered := make(chan answer, 1)
	started := ctx.Err() == nil && h.conn.spawn(func() {
		defer func() { <-h.slots }()
		ctx, cancel := context.WithDeadline(h.conn.ctx, deadline)
		defer cancel()
		body, err := handleSafely(ctx, h.conn.log, name, read, h.handle)
		answered <- answer{body, err}
	})
	if !started {
		if <-h.slots; ctx.Err() == nil {
			return reply, fmt.Errorf("%s: %w", name, ErrNoService)
		}
	}
	select {
	case a := <-answered:
		if a.err != nil {
			return reply, Failure(a.err.Error())
		}
		err := decode(a.body, &reply)
		return reply, err
	case <-ctx.Done():
		return reply, fmt.Errorf("%s: no answer: %w", name, ctx.Err())
	}
}
