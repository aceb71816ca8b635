package bus

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// GuestRoom bounds the bytes of requests in flight, for all the connections that share it. While it is full, they are not read.
type GuestRoom struct {
	free  *semaphore.Weighted
	least int64 // what a small request counts as
}

// NewGuestRoom returns room for so many requests, or fewer large ones. bytes must be at least MaxRecord.
func NewGuestRoom(requests, bytes int64) GuestRoom {
	return GuestRoom{semaphore.NewWeighted(bytes), bytes / requests}
}

// enterAll waits for a request's place in each room. leave is needed even after an error.
func enterAll(ctx context.Context, rooms []GuestRoom, size int64) (leave func(), err error) {
	entered := 0
	for _, room := range rooms {
		if err = room.free.Acquire(ctx, max(size, room.least)); err != nil {
			break
		}
		entered++
	}
	return func() {
		for _, room := range rooms[:entered] {
			room.free.Release(max(size, room.least))
		}
	}, err
}

// turnsAtOnce lets a request go ahead beside one that its sender has given up.
const turnsAtOnce = 2

// turns holds the places of one guest's requests that read the same thing, for as long as any wants one.
type turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	places  chan struct{}
	members int
}

// sentKey finds, in the context of a guest's request, a context that ends when the reply has been sent.
type sentKey struct{}

// TakeTurn makes a handler wait until few other replies of that name are being made or have yet to be sent.
// It is for replies that are far larger than their request, of which the rooms alone would admit too many.
func (g *Guest) TakeTurn(ctx context.Context, name string) error {
	t := &g.turns
	t.mu.Lock()
	l := t.lines[name]
	if l == nil {
		l = &line{places: make(chan struct{}, turnsAtOnce)}
		t.lines[name] = l
	}
	l.members++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.members--; l.members == 0 {
			delete(t.lines, name)
		}
	}
	select {
	case l.places <- struct{}{}:
		context.AfterFunc(ctx.Value(sentKey{}).(context.Context), func() { <-l.places; leave() })
		return nil
	case <-ctx.Done():
		leave()
		return ctx.Err()
	}
}
