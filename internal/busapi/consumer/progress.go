package consumer

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// keepRemoved is how long a consumer that has been removed still answers the other masters.
const keepRemoved = time.Hour

func (h *Hub) readOthers() {
	var others []subject.Consumers
	for id, row := range h.Consumers.All() {
		if id != h.ID {
			others = append(others, row)
		}
	}
	h.others.Store(&others)
}

// load takes up what the last boot left. A master that has left nothing carries on the consumers that others have.
func (h *Hub) load() {
	h.earlier = map[string]subject.Standing{}
	if own, known := h.Consumers.Get(h.ID); known {
		maps.Copy(h.earlier, own.Named)
		return
	}
	others := *h.others.Load()
	h.lost = len(others) == 0 && h.Events.Log.Reopened()
	for _, row := range others {
		for name, standing := range row.Named {
			if other, known := h.earlier[name]; known {
				standing.Past = standing.Past.Without(standing.Past.Without(other.Past))
			}
			if !standing.Stopped {
				h.earlier[name] = standing
			}
		}
	}
}

// Save stores the progress of all consumers.
// The first call forgets those of the last boot that have not been added again.
func (h *Hub) Save(ctx context.Context) error {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.mu.Lock()
	h.earlier = nil
	h.mu.Unlock()
	cursors := h.snapshot()
	named, done := map[string]subject.Standing{}, map[rpc.BootID]subject.Done{}
	for _, c := range cursors {
		named[c.name] = c.collect(done)
	}
	var records []store.Record
	for _, boot := range slices.Sorted(maps.Keys(done)) {
		records = append(records, h.Done.Record(string(boot), done[boot]))
	}
	// After a snapshot, another master may bring back a row of this one's that passes for later.
	if stored, _ := h.Consumers.Get(h.ID); stored.Boot != h.Boot || !reflect.DeepEqual(named, h.saved) {
		records = append(records, h.Consumers.Record(h.ID, subject.Consumers{Boot: h.Boot, Named: named}))
	}
	if len(records) == 0 {
		return nil
	}
	if err := h.State.Append(ctx, records...); err != nil {
		for _, c := range cursors {
			c.markUnsaved()
		}
		return err
	}
	h.saved = named
	return nil
}

// collect adds to done what the cursor has finished since the last call.
func (c *cursor) collect(done map[rpc.BootID]subject.Done) subject.Standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	for boot := range c.unsaved {
		if done[boot] == nil {
			done[boot] = subject.Done{}
		}
		done[boot][c.name] = slices.Clone(c.done[boot])
	}
	clear(c.unsaved)
	return subject.Standing{Past: store.Union(c.past), Stopped: c.removed}
}

func (c *cursor) markUnsaved() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for boot := range c.done {
		c.unsaved[boot] = true
	}
}

// Forget drops what is known of boots that no log remembers, of masters that are long gone, and of removed consumers.
func (h *Hub) Forget(ctx context.Context) error {
	h.mu.Lock()
	maps.DeleteFunc(h.cursors, func(_ string, c *cursor) bool { return c.forget() })
	h.mu.Unlock()
	h.saving.Lock()
	h.saved = nil // so that the row's age tells the others how long this master has been gone
	h.saving.Unlock()
	defer h.readOthers()
	for id, row := range h.Consumers.All() {
		if !h.Peers.Alive(row.Boot) && h.Consumers.Age(id) > cluster.Horizon(h.Keep) {
			if err := h.Consumers.Forget(ctx, id); err != nil {
				return err
			}
		}
	}
	return cluster.ForgetBoots(ctx, h.Events, h.Done, h.Keep,
		func(boot string, _ subject.Done) rpc.BootID { return rpc.BootID(boot) })
}

// forget reports whether the whole cursor can go.
func (c *cursor) forget() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	unknown := func(boot rpc.BootID) bool { return len(c.log.Spans(boot)) == 0 }
	maps.DeleteFunc(c.done, func(boot rpc.BootID, _ store.Spans) bool { return unknown(boot) })
	maps.DeleteFunc(c.past, func(boot rpc.BootID, _ store.Spans) bool { return unknown(boot) })
	maps.DeleteFunc(c.sources, func(boot rpc.BootID, s *source) bool {
		return unknown(boot) && !s.asking && s.taken == 0
	})
	return c.removed && c.taken() == 0 && c.hub.Clock.Uptime()-c.removedAt > keepRemoved
}
