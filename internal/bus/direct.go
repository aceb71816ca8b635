package bus

import (
	"context"
	"fmt"
	"reflect"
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
func copyOf(message any) (func(into any) error, error) {
	if _, ok := message.(handedOver); ok {
		return func(into any) error { reflect.ValueOf(into).Elem().Set(reflect.ValueOf(message)); return nil }, nil
	}
	body, err := encode(message)
	return func(into any) error { return decode(body, into) }, err
}

// directHandler is an endpoint's handler as a part of the same master reaches it.
type directHandler struct {
	conn   *Conn
	slots  chan struct{}
	handle handler
}

// offerDirect enters a handler for the node's own connections, until its connection closes.
func (c *Conn) offerDirect(name string, h *directHandler) {
	if direct := c.direct; direct != nil {
		direct.Store(name, h)
		context.AfterFunc(c.ctx, func() { direct.CompareAndDelete(name, h) })
	}
}

func (c *Conn) findDirect(name string) *directHandler {
	if c.direct == nil {
		return nil
	}
	found, _ := c.direct.Load(name)
	h, _ := found.(*directHandler)
	return h
}

// call runs the handler, under the deadline of ctx. As over the bus, it goes on if its caller stops waiting.
func (h *directHandler) call(ctx context.Context, name string, request, reply any) error {
	read, err := copyOf(request)
	if err != nil {
		return err
	}
	unanswered := func() error { return fmt.Errorf("%s: no answer: %w", name, ctx.Err()) }
	select {
	case h.slots <- struct{}{}:
	case <-ctx.Done():
		return unanswered()
	}
	if ctx.Err() != nil {
		<-h.slots
		return unanswered()
	}
	if !h.conn.enter() {
		<-h.slots
		return fmt.Errorf("%s: %w", name, ErrNoService)
	}
	// A minion's request is the exception. Its connection has a goroutine that waits
	// for nothing else, and stops waiting only at the deadline or with the master.
	if _, ofMinion := request.(MinionRequest); ofMinion {
		return h.run(ctx, name, read)(reply)
	}
	answered := make(chan func(any) error, 1)
	go func() {
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithDeadline(h.conn.ctx, deadline)
		defer cancel()
		answered <- h.run(ctx, name, read)
	}()
	select {
	case give := <-answered:
		return give(reply)
	case <-ctx.Done():
		return unanswered()
	}
}

// run returns the function that gives the reply, or the error.
func (h *directHandler) run(ctx context.Context, name string, read func(any) error) (give func(into any) error) {
	defer h.conn.handlers.Done()
	defer func() { <-h.slots }()
	result, err := h.handle.safely(ctx, h.conn.log, name, read)
	if err == nil {
		give, err = copyOf(result)
	}
	if err != nil {
		return func(any) error { return Failure(err.Error()) }
	}
	return give
}
