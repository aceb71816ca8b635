package usersocket

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Budget bounds the bytes of requests in flight, for all the connections that share it.
// While it is full, they are not read.
type Budget struct {
	free  *semaphore.Weighted
	least int64 // what a small request counts as
}

// NewBudget returns room for so many requests, or fewer large ones. bytes must be at least rpc.MaxPayload.
func NewBudget(requests, bytes int64) Budget {
	return Budget{semaphore.NewWeighted(bytes), bytes / requests}
}

// enterAll waits for a request's place in each room. leave is needed even after an error.
func enterAll(ctx context.Context, budgets []Budget, size int64) (leave func(), err error) {
	entered := 0
	for _, budget := range budgets {
		if err = budget.free.Acquire(ctx, max(size, budget.least)); err != nil {
			break
		}
		entered++
	}
	return func() {
		for _, budget := range budgets[:entered] {
			budget.free.Release(max(size, budget.least))
		}
	}, err
}

// slotsAtOnce lets a request go ahead beside one that its sender has given up.
const slotsAtOnce = 2

// slots holds the places of one user's requests that read the same thing, for as long as any wants one.
type slots struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	places  chan struct{}
	members int
}

// sentKey finds, in the context of a user's request, a context that ends when the reply has been sent.
type sentKey struct{}

// AcquireSlot makes a handler wait until few other replies of that name are being made or have yet to be sent.
// It is for replies that are far larger than their request, of which the budgets alone would admit too many.
func (u *User) AcquireSlot(ctx context.Context, name string) error {
	t := &u.slots
	t.mu.Lock()
	l := t.lines[name]
	if l == nil {
		l = &line{places: make(chan struct{}, slotsAtOnce)}
		t.lines[name] = l
	}
	l.members++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.members--
		if l.members == 0 {
			delete(t.lines, name)
		}
	}
	select {
	case l.places <- struct{}{}:
		context.AfterFunc(ctx.Value(sentKey{}).(context.Context), func() {
			<-l.places
			leave()
		})
		return nil
	case <-ctx.Done():
		leave()
		return ctx.Err()
	}
}
