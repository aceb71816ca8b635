package bus

import (
	"context"
	"fmt"
	"time"
)

// A request between two parts of one master is handed over in memory. Through the
// embedded server it would be copied four times and wake four goroutines, which
// is most of what a return or a file costs. It is still bounded and timed as any
// other, and encoded, so that the parts share nothing.

// handedOver marks the large messages that their sender never uses again, and that need no copy.
type handedOver interface{ handedOver() }

func (MinionRequest) handedOver() {}
func (Page) handedOver()          {}

// copyOf returns the function that gives a message to its receiver.
func copyOf[T any](message T) (func(*T) error, error) {
	if _, ok := any(message).(handedOver); ok {
		return func(into *T) error { *into = message; return nil }, nil
	}
	body, err := encode(message)
	return func(into *T) error { return decode(body, into) }, err
}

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

// call runs the handler. As over the bus, it goes on if its caller stops waiting.
func (h *directHandler[Q, R]) call(ctx context.Context, name string, deadline time.Time, request Q) (reply R, _ error) {
	read, err := copyOf(request)
	if err != nil {
		return reply, err
	}
	type answer struct {
		read func(*R) error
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
		var a answer
		result, err := handleSafely(ctx, h.conn.log, name, read, h.handle)
		if a.err = err; err == nil {
			a.read, a.err = copyOf(result)
		}
		answered <- a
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
		err := a.read(&reply)
		return reply, err
	case <-ctx.Done():
		return reply, fmt.Errorf("%s: no answer: %w", name, ctx.Err())
	}
}
