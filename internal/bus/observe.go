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
	n.observe(e.name, func(request, reply any, err error, took time.Duration) {
		answer, _ := reply.(R)
		f(Served[Q, R]{*request.(*Q), answer, err, took})
	})
}

type observer func(request, reply any, err error, took time.Duration)

func (n *Node) observe(name string, f observer) {
	earlier, _ := n.direct.Load(observersOf(name))
	observers, _ := earlier.([]observer)
	n.direct.Store(observersOf(name), append(observers, f))
}

func (c *Conn) observed(name string, handle handler) handler {
	if c.direct == nil {
		return handle
	}
	found, _ := c.direct.Load(observersOf(name))
	observers, _ := found.([]observer)
	if len(observers) == 0 {
		return handle
	}
	return func(ctx context.Context, read func(any) error) (any, error) {
		var request any
		start := time.Now()
		reply, err := handle(ctx, func(into any) error { request = into; return read(into) })
		for _, observe := range observers {
			observe(request, reply, err, time.Since(start))
		}
		return reply, err
	}
}
