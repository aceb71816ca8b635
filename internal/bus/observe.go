package bus

import (
	"context"
	"time"
)

// Served is a request that one of this master's parts has answered.
type Served[Q, R any] struct {
	Request Q
	Reply   R
	Err     error
	Took    time.Duration // without its wait for a free handler
}

// observersOf is the key of an endpoint's observers among the node's direct handlers.
type observersOf string

// Observe has f told of each request that this master answers. It must be called before Serve, and f must be quick.
func (e Endpoint[Q, R]) Observe(n *Node, f func(Served[Q, R])) {
	earlier, _ := n.direct.Load(observersOf(e.name))
	observers, _ := earlier.([]func(Served[Q, R]))
	n.direct.Store(observersOf(e.name), append(observers, f))
}

func (e Endpoint[Q, R]) observed(c *Conn, handle func(context.Context, Q) (R, error)) func(context.Context, Q) (R, error) {
	if c.direct == nil {
		return handle
	}
	found, _ := c.direct.Load(observersOf(e.name))
	observers, _ := found.([]func(Served[Q, R]))
	if len(observers) == 0 {
		return handle
	}
	return func(ctx context.Context, request Q) (R, error) {
		start := time.Now()
		reply, err := handle(ctx, request)
		for _, observe := range observers {
			observe(Served[Q, R]{request, reply, err, time.Since(start)})
		}
		return reply, err
	}
}
