package bus

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/throttle"
)

// DefaultTimeout bounds a request whose context has no deadline.
const DefaultTimeout = time.Minute

const (
	headerDeadline = "Natron-Deadline" // Unix milliseconds
	headerTimeout  = "Natron-Timeout"  // milliseconds
	headerError    = "Natron-Error"    // the body is an error's text
)

// ErrNoService means that nobody serves an endpoint. The request was not run.
var ErrNoService = errors.New("no master serves this request")

// ErrClosed means that the master went away before it answered.
var ErrClosed = errors.New("the connection to the master closed")

// Failure is an error that a handler returned.
type Failure string

func (f Failure) Error() string { return string(f) }

// None is the request or reply of an endpoint that needs none.
type None struct{}

// Endpoint is a subject that takes a Q and answers with an R, of any size up to MaxMessage.
type Endpoint[Q, R any] struct{ name string }

func (e Endpoint[Q, R]) subject(node RunID) string { return "svc." + string(node) + "." + e.name }

// anyNode stands for the queue group that spans all masters.
const anyNode RunID = "any"

// Call asks the connection's own master and, if nothing serves the endpoint there, any other.
func (e Endpoint[Q, R]) Call(ctx context.Context, c *Conn, request Q) (R, error) {
	reply, err := e.CallNode(ctx, c, c.home, request)
	if errors.Is(err, ErrNoService) {
		return e.CallNode(ctx, c, anyNode, request)
	}
	return reply, err
}

// CallNode asks one master.
func (e Endpoint[Q, R]) CallNode(ctx context.Context, c *Conn, node RunID, request Q) (reply R, err error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(DefaultTimeout)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if h := findDirect[Q, R](c, e.name); h != nil && node == c.home {
		return h.call(ctx, e.name, request)
	}
	msg := nats.NewMsg(e.subject(node))
	if node == c.home || node == anyNode {
		// A frozen master wakes up to old requests, and drops them by this.
		msg.Header.Set(headerDeadline, strconv.FormatInt(deadline.UnixMilli(), 10))
	} else {
		// What masters ask one another by name must work under a skewed clock.
		msg.Header.Set(headerTimeout, strconv.FormatInt(time.Until(deadline).Milliseconds(), 10))
	}
	if msg.Data, err = encode(request); err != nil {
		return reply, err
	}
	withdraw, err := c.split(msg, nil)
	if err != nil {
		return reply, err
	}
	defer withdraw()
	answer, err := c.nc.RequestMsgWithContext(ctx, msg)
	if err == nil {
		err = c.join(ctx, answer)
	}
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return reply, fmt.Errorf("%s: %w", e.name, ErrNoService)
	case errors.Is(err, nats.ErrConnectionClosed):
		return reply, ErrClosed
	case err != nil:
		return reply, fmt.Errorf("%s: no answer: %w", e.name, err)
	case answer.Header.Get(headerError) != "":
		return reply, Failure(answer.Data)
	}
	return reply, decode(answer.Data, &reply)
}

// Serve answers the endpoint until c closes, running at most limit handlers at
// once. A request whose deadline passes while it waits is dropped unrun.
func (e Endpoint[Q, R]) Serve(c *Conn, limit int, handle func(context.Context, Q) (R, error)) error {
	slots, handle := make(chan struct{}, limit), e.observed(c, handle)
	offerDirect(e.name, &directHandler[Q, R]{c, slots, handle})
	run := func(ctx context.Context, msg *nats.Msg) ([]byte, error) {
		if err := c.join(ctx, msg); err != nil {
			return nil, err
		}
		return encoded(handleSafely(ctx, c.log, e.name, func(q *Q) error { return decode(msg.Data, q) }, handle))
	}
	accept := func(msg *nats.Msg) {
		c.take(slots, msg, func(ctx context.Context) {
			body, err := run(ctx, msg)
			c.reply(ctx, msg, body, err)
		})
	}
	return errors.Join(c.subscribe(e.subject(c.home), "", accept), c.subscribe(e.subject(anyNode), "masters", accept))
}

// take waits for a free slot, and then handles a request beside the caller unless its deadline has passed.
func (c *Conn) take(slots chan struct{}, msg *nats.Msg, handle func(context.Context)) {
	select {
	case slots <- struct{}{}:
	case <-c.ctx.Done():
		return
	}
	c.spawn(func() {
		defer func() { <-slots }()
		ctx, cancel := context.WithDeadline(c.ctx, deadlineOf(msg))
		defer cancel()
		if ctx.Err() == nil {
			handle(ctx)
		}
	})
}

// handleSafely runs a handler on the request that read gives, and turns a panic into an error.
func handleSafely[Q, R any](ctx context.Context, log hclog.Logger, name string, read func(*Q) error, handle func(context.Context, Q) (R, error)) (reply R, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			log.Error("a handler panicked", "endpoint", name, "panic", fault, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error in %s; the master's log has the details", name)
		}
	}()
	var request Q
	if err := read(&request); err != nil {
		return reply, err
	}
	return handle(ctx, request)
}

func encoded[R any](reply R, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return encode(reply)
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
		msg.Header, msg.Data = nats.Header{headerError: {"1"}}, []byte(err.Error())
	}
	if c.nc.PublishMsg(msg) == nil && err == nil && fetched != nil {
		select {
		case <-fetched:
		case <-ctx.Done():
		case <-time.After(DefaultTimeout):
		}
	}
}

// Topic is a subject for notices that reach whoever listens now, on any master.
type Topic[T any] struct{ name string }

// Publish sends a notice of any size up to MaxRecord.
func (t Topic[T]) Publish(c *Conn, notice T) error {
	body, err := encode(notice)
	if err != nil {
		return err
	}
	return c.nc.Publish(t.name, body)
}

// Subscribe calls handle for each notice, one at a time and in order, until c closes.
func (t Topic[T]) Subscribe(c *Conn, handle func(T)) error {
	return c.subscribe(t.name, "", func(msg *nats.Msg) {
		var notice T
		if err := decode(msg.Data, &notice); err != nil {
			c.log.Error("dropped a notice", "topic", t.name, "error", err, "dropped", throttle.DroppedMessage)
		} else if c.ctx.Err() == nil {
			handle(notice)
		}
	})
}
