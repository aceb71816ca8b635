package rpc

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// DefaultTimeout bounds a request whose context has no deadline.
const DefaultTimeout = time.Minute

const (
	headerDeadline = "Natron-Deadline" // Unix milliseconds
	headerTimeout  = "Natron-Timeout"  // milliseconds
	headerError    = "Natron-Error"    // a Code; the body is the error's text
)

// None is the request or reply of an endpoint that needs none.
type None struct{}

// Endpoint is a subject that takes a Q and answers with an R, of any size up to MaxMessage.
type Endpoint[Q, R any] struct{ name string }

// NewEndpoint declares an endpoint.
func NewEndpoint[Q, R any](name string) Endpoint[Q, R] { return Endpoint[Q, R]{name} }

// Name returns the last part of the endpoint's subjects.
func (e Endpoint[Q, R]) Name() string { return e.name }

func serviceSubject(node BootID, name string) string { return "svc." + string(node) + "." + name }

// anyNode stands for the queue group that spans all masters.
const anyNode BootID = "any"

// Call asks the connection's own master and, if nothing serves the endpoint there, any other.
func (e Endpoint[Q, R]) Call(ctx context.Context, c *Conn, request Q) (reply R, err error) {
	err = c.call(ctx, e.name, request, &reply)
	return reply, err
}

// Give is Call for a large request that the caller has checked, and does not use again. Within one master, the
// handler gets the request itself and no copy.
func (e Endpoint[Q, R]) Give(ctx context.Context, c *Conn, request Q) (reply R, err error) {
	err = c.call(ctx, e.name, given{request}, &reply)
	return reply, err
}

// CallNode asks one master.
func (e Endpoint[Q, R]) CallNode(ctx context.Context, c *Conn, node BootID, request Q) (reply R, err error) {
	err = c.callNode(ctx, node, e.name, request, &reply)
	return reply, err
}

// Serve answers the endpoint until c closes, running at most limit handlers at
// once. A request whose deadline passes while it waits is dropped unrun.
func (e Endpoint[Q, R]) Serve(c *Conn, limit int, handle func(context.Context, Q) (R, error)) error {
	return c.serve(e.name, limit, untyped(handle))
}

// The work is done without the types. Generic code is compiled for each endpoint
// in each package that imports this one, so more of it would double the time of a build.

// handler answers the request that read puts into a pointer.
type handler func(ctx context.Context, read func(into any) error) (reply any, err error)

func untyped[Q, R any](handle func(context.Context, Q) (R, error)) handler {
	return func(ctx context.Context, read func(any) error) (any, error) {
		var request Q
		if err := read(&request); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
}

func (c *Conn) call(ctx context.Context, name string, request, reply any) error {
	err := c.callNode(ctx, c.Home(), name, request, reply)
	if errors.Is(err, ErrNoService) {
		return c.callNode(ctx, anyNode, name, request, reply)
	}
	return err
}

func (c *Conn) callNode(ctx context.Context, node BootID, name string, request, reply any) (err error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(DefaultTimeout)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if service := c.registry.find(name); service != nil && node == c.Home() {
		return service.call(ctx, c, request, reply)
	}
	if c.part != nil {
		var release func()
		if ctx, release, err = c.part.begin(ctx, name); err != nil {
			return err
		}
		defer release()
	}
	msg := nats.NewMsg(serviceSubject(node, name))
	if !c.remote && (node == c.Home() || node == anyNode) {
		// A frozen master wakes up to old requests, and drops them by this.
		msg.Header.Set(headerDeadline, strconv.FormatInt(deadline.UnixMilli(), 10))
	} else {
		// What masters ask one another by name, and what comes from another host, must work under a skewed clock.
		msg.Header.Set(headerTimeout, strconv.FormatInt(time.Until(deadline).Milliseconds(), 10))
	}
	if msg.Data, err = encodeMessage(request); err != nil {
		return err
	}
	withdraw, err := c.split(msg, nil)
	if err != nil {
		return err
	}
	defer withdraw()
	answer, err := c.nc.RequestMsgWithContext(ctx, msg)
	if err == nil {
		err = c.join(ctx, answer, MaxMessage)
	}
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%s: %w", name, ErrNoService)
	case errors.Is(err, nats.ErrConnectionClosed), err != nil && errors.Is(context.Cause(ctx), ErrClosed):
		return ErrClosed
	case err != nil:
		return noAnswer(name, err)
	case answer.Header.Get(headerError) != "":
		return errorOf(answer)
	}
	return Decode(answer.Data, reply)
}

func (c *Conn) serve(name string, limit int, handle handler) error {
	slots := make(chan struct{}, limit)
	handle = c.registry.guarded(c.registry.observed(name, handle))
	c.registry.add(&directService{name: name, conn: c, slots: slots, handle: handle})
	accept := func(msg *nats.Msg) {
		c.take(slots, msg, func(ctx context.Context) {
			var body []byte
			err := c.join(ctx, msg, MaxMessage)
			if err == nil {
				body, err = handle.run(ctx, c.log, name, func(into any) error { return Decode(msg.Data, into) })
			}
			c.reply(ctx, msg, body, err)
		})
	}
	err := c.subscribe(serviceSubject(c.Node(), name), "", accept)
	if err != nil || c.inLoneMaster() { // whose callers have all asked it by name first
		return err
	}
	return c.subscribe(serviceSubject(anyNode, name), "masters", accept)
}

// take waits for a free slot, and then handles a request beside the caller unless its deadline has passed.
func (c *Conn) take(slots chan struct{}, msg *nats.Msg, handle func(context.Context)) {
	select {
	case slots <- struct{}{}:
	case <-c.ctx.Done():
		return
	}
	c.Go(func(ctx context.Context) {
		defer func() { <-slots }()
		ctx, cancel := context.WithDeadline(ctx, deadlineOf(msg))
		defer cancel()
		if ctx.Err() == nil {
			handle(ctx)
		}
	})
}

func deadlineOf(msg *nats.Msg) time.Time {
	if ms, err := strconv.ParseInt(msg.Header.Get(headerDeadline), 10, 64); err == nil {
		return time.UnixMilli(ms + 1)
	}
	if ms, err := strconv.ParseInt(msg.Header.Get(headerTimeout), 10, 64); err == nil {
		return time.Now().Add(time.Duration(ms) * time.Millisecond)
	}
	return time.Now().Add(DefaultTimeout)
}

func (c *Conn) reply(ctx context.Context, request *nats.Msg, body []byte, err error) {
	msg := &nats.Msg{Subject: request.Reply, Data: body}
	var fetched chan struct{}
	if err == nil && len(body) > partSize {
		fetched = make(chan struct{}, 1)
		var withdraw func()
		if withdraw, err = c.split(msg, fetched); err == nil {
			defer withdraw()
		}
	}
	if err != nil {
		setError(msg, err)
	}
	if c.nc.PublishMsg(msg) == nil && err == nil && fetched != nil {
		select {
		case <-fetched:
		case <-ctx.Done():
		case <-time.After(DefaultTimeout):
		}
	}
}

// run returns the encoded reply. A panic becomes an error.
func (h handler) run(
	ctx context.Context, log hclog.Logger, name string, read func(any) error,
) (body []byte, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			log.Error("a handler panicked", "endpoint", name, "panic", fault, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error in %s; the master's log has the details", name)
		}
	}()
	reply, err := h(ctx, read)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil && CodeOf(err) == "" {
		return nil, errStopping
	} else if err != nil {
		return nil, err
	}
	return encodeMessage(reply)
}

// ServeEncoded is Serve for a handler that encodes its own reply. The bytes are the message: the handler must have
// made them for this request, and must not use them again. That spares a copy of a large reply.
func ServeEncoded[Q any](
	e Endpoint[Q, wire.Raw], c *Conn, limit int, handle func(context.Context, Q) (Encoded, error),
) error {
	return c.serve(e.name, limit, untyped(handle))
}
