package bus

import (
	"context"
	"fmt"
)

// A request between two parts of one master is handed over in memory. Through the
// embedded server it would be copied four times and wake four goroutines, which
// is most of what a return or a file costs. It is still bounded and timed as any
// other, and encoded, so that the parts share nothing.

// handedOver marks the large messages that their sender never uses again, and that need no copy.
type handedOver interface{ handedOver() }

func (MinionRequest) handedOver() {}
func (Page) handedOver()          {}
func (RunnerResult) handedOver()  {}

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

// call runs the handler, under the deadline of ctx. As over the bus, it goes on if its caller stops waiting.
func (h *directHandler[Q, R]) call(ctx context.Context, name string, request Q) (reply R, err error) {
	read, err := copyOf(request)
	if err != nil {
		return reply, err
	}
	select {
	case h.slots <- struct{}{}:
		if ctx.Err() != nil {
			<-h.slots
			return reply, fmt.Errorf("%s: no answer: %w", name, ctx.Err())
		}
	case <-ctx.Done():
		return reply, fmt.Errorf("%s: no answer: %w", name, ctx.Err())
	}
	if !h.conn.enter() {
		<-h.slots
		return reply, fmt.Errorf("%s: %w", name, ErrNoService)
	}
	// A minion's request is the exception. Its connection has a goroutine that waits
	// for nothing else, and stops waiting only at the deadline or with the master.
	if _, ofMinion := any(request).(MinionRequest); ofMinion {
		return h.run(ctx, name, read)
	}
	var answer R
	answered := make(chan error, 1)
	go func() {
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithDeadline(h.conn.ctx, deadline)
		defer cancel()
		var err error
		answer, err = h.run(ctx, name, read)
		answered <- err
	}()
	select {
	case err := <-answered:
		return answer, err
	case <-ctx.Done():
		return reply, fmt.Errorf("%s: no answer: %w", name, ctx.Err())
	}
}

func (h *directHandler[Q, R]) run(ctx context.Context, name string, read func(*Q) error) (reply R, err error) {
	defer h.conn.handlers.Done()
	defer func() { <-h.slots }()
	result, err := handleSafely(ctx, h.conn.log, name, read, h.handle)
	if err == nil {
		var give func(*R) error
		if give, err = copyOf(result); err == nil {
			err = give(&reply)
			return reply, err
		}
	}
	return reply, Failure(err.Error())
}
