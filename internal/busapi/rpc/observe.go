package rpc

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Served is a request that one of this master's parts has answered.
type Served[Q, R any] struct {
	Request Q
	Reply   R
	Err     error
	Took    time.Duration // without its wait for a free handler
}

// Observe has f told of each request that this master answers. It must be called before Serve, and f must be quick.
func (e Endpoint[Q, R]) Observe(r *Registry, f func(Served[Q, R])) {
	r.observe(e.name, func(request, reply any, err error, took time.Duration) {
		if body, ok := reply.(Encoded); ok {
			reply = wire.Raw(body)
		}
		answer, _ := reply.(R)
		f(Served[Q, R]{*request.(*Q), answer, err, took})
	})
}

type observer func(request, reply any, err error, took time.Duration)

func (r *Registry) observersOf(name string) []observer {
	if r == nil {
		return nil
	}
	found, _ := r.observers.Load(name)
	observers, _ := found.([]observer)
	return observers
}

func (r *Registry) observe(name string, f observer) {
	r.observers.Store(name, append(r.observersOf(name), f))
}

func (r *Registry) observed(name string, handle handler) handler {
	observers := r.observersOf(name)
	if len(observers) == 0 {
		return handle
	}
	return func(ctx context.Context, read func(any) error) (any, error) {
		var request any
		start := time.Now()
		reply, err := handle(ctx, func(into any) error {
			request = into
			return read(into)
		})
		for _, observe := range observers {
			observe(request, reply, err, time.Since(start))
		}
		return reply, err
	}
}

// SetGuard has every service in c's master pass guard a pointer to each request first. An error is the answer.
func (c *Conn) SetGuard(guard func(request any) error) { c.registry.guard.Store(&guard) }

func (r *Registry) guarded(handle handler) handler {
	if r == nil {
		return handle
	}
	return func(ctx context.Context, read func(any) error) (any, error) {
		return handle(ctx, func(into any) error {
			err := read(into)
			if guard := r.guard.Load(); err == nil && guard != nil {
				return (*guard)(into)
			}
			return err
		})
	}
}
