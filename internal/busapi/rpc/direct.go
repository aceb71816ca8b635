package rpc

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// Registry knows the handlers in one master's process, so that a request between two of its services is handed over in
// memory. Through the embedded server it would be copied four times and wake four goroutines, which is most of what a
// return or a file costs.
//
// The shortcut behaves as NATS does, and one suite tests both. Request and reply are encoded, so caller and handler
// share no memory, unless the caller gives its request away. The handler runs on a goroutine of its own, under the
// request's deadline but not under the caller's context, and goes on if the caller stops waiting.
type Registry struct {
	services  sync.Map // endpoint name to *directService
	observers sync.Map // endpoint name to []observer
	guard     atomic.Pointer[func(request any) error]
}

// add enters a service until its connection closes. A nil Registry holds nothing.
func (r *Registry) add(service *directService) {
	if r == nil {
		return
	}
	r.services.Store(service.name, service)
	context.AfterFunc(service.conn.ctx, func() { r.services.CompareAndDelete(service.name, service) })
}

func (r *Registry) find(name string) *directService {
	if r == nil {
		return nil
	}
	found, _ := r.services.Load(name)
	service, _ := found.(*directService)
	return service
}

// directService is an endpoint's handler as the shortcut reaches it. It shares its slots with requests through NATS.
type directService struct {
	name   string
	conn   *Conn
	slots  chan struct{}
	handle handler
}

type directReply struct {
	body []byte
	err  error
}

// given is a request of Endpoint.Give.
type given struct{ request any }

// readerOf returns the function by which a handler gets a request.
func readerOf(request any) (read func(into any) error, err error) {
	if gift, ok := request.(given); ok {
		return func(into any) error {
			reflect.ValueOf(into).Elem().Set(reflect.ValueOf(gift.request))
			return nil
		}, nil
	}
	body, err := encodeMessage(request)
	return func(into any) error { return Decode(body, into) }, err
}

// call sends a request from a connection. ctx has a deadline.
func (s *directService) call(ctx context.Context, from *Conn, request, reply any) error {
	read, err := readerOf(request)
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return noAnswer(s.name, ctx.Err())
	case from.Closed():
		return ErrClosed
	case !s.conn.enter():
		return fmt.Errorf("%s: %w", s.name, ErrNoService)
	}
	deadline, _ := ctx.Deadline()
	answered := make(chan directReply, 1)
	go s.answer(deadline, read, answered)
	select {
	case answer := <-answered:
		if answer.err != nil {
			return AsError(answer.err)
		}
		return Decode(answer.body, reply)
	case <-ctx.Done():
		return noAnswer(s.name, ctx.Err())
	case <-from.Done():
		return ErrClosed
	}
}

// answer waits for a slot and runs the handler. A request whose deadline passes first gets no answer.
func (s *directService) answer(deadline time.Time, read func(any) error, answered chan<- directReply) {
	defer s.conn.handlers.Done()
	ctx, cancel := context.WithDeadline(s.conn.ctx, deadline)
	defer cancel()
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
	}
	if ctx.Err() == nil {
		body, err := s.handle.run(ctx, s.conn.log, s.name, read)
		answered <- directReply{body, err}
	}
}
