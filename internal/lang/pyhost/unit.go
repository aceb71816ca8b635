package pyhost

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Limits bound a unit of work. The zero value leaves that to its context.
type Limits struct {
	// CallTimeout bounds each call.
	CallTimeout time.Duration
	// Slots, if it is not nil, gets a value before the unit's first process starts, and loses it when the unit ends.
	// Its capacity so bounds the units that have processes.
	Slots chan struct{}
}

// unit is one unit of work. It usually has one child, and more only while its calls nest or run side by side.
type unit struct {
	Limits
	mu       sync.Mutex
	idle     []*child
	hasEnded bool

	slotMu  sync.Mutex
	hasSlot bool
}

type (
	unitKey  struct{}
	depthKey struct{}
)

// Begin starts a unit of work. The calls under the returned context share a process, and so Salt's __context__,
// with one another and with nothing else. It costs nothing until the first call. A call outside any unit is one itself.
func Begin(ctx context.Context, limits Limits) (_ context.Context, end func()) {
	u := &unit{Limits: limits}
	return context.WithValue(ctx, unitKey{}, u), u.end
}

// Join is Begin, unless ctx belongs to a unit already.
func Join(ctx context.Context) (_ context.Context, end func()) {
	if ctx.Value(unitKey{}) != nil {
		return ctx, func() {}
	}
	return Begin(ctx, Limits{})
}

// Within returns ctx as a part of the unit that Begin has returned another context for.
func Within(ctx, unit context.Context) context.Context {
	return context.WithValue(ctx, unitKey{}, unit.Value(unitKey{}))
}

func (u *unit) end() {
	u.mu.Lock()
	idle := u.idle
	u.idle, u.hasEnded = nil, true
	u.mu.Unlock()
	for _, c := range idle {
		c.finish()
	}
	u.slotMu.Lock()
	defer u.slotMu.Unlock()
	if u.hasSlot {
		<-u.Slots
	}
	u.Slots, u.hasSlot = nil, false
}

func (u *unit) awaitSlot(ctx context.Context) error {
	u.slotMu.Lock()
	defer u.slotMu.Unlock()
	if u.Slots == nil || u.hasSlot {
		return nil
	}
	select {
	case u.Slots <- struct{}{}:
		u.hasSlot = true
		return nil
	case <-ctx.Done():
		return fmt.Errorf("it was still waiting for one of %d Python processes: %w", cap(u.Slots), context.Cause(ctx))
	}
}

// take returns the child that was used last, or a new one.
func (u *unit) take(ctx context.Context, h *Host) (*child, error) {
	for c := u.pop(); c != nil; c = u.pop() {
		if c.host == h && h.isCurrent(c.template) {
			return c, nil
		}
		c.finish()
	}
	return h.newChild(ctx)
}

func (u *unit) pop() *child {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.idle) == 0 {
		return nil
	}
	last := u.idle[len(u.idle)-1]
	u.idle = u.idle[:len(u.idle)-1]
	return last
}

func (u *unit) put(c *child) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.hasEnded {
		c.finish()
	} else {
		u.idle = append(u.idle, c)
	}
}
