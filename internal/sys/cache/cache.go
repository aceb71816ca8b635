// Package cache keeps recently used values within a budget. When the budget is spent, the values that have gone
// unused for longest are evicted, one at a time.
package cache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// LRU is safe for concurrent use.
type LRU[K comparable, V any] struct {
	mu            sync.Mutex
	entries       *simplelru.LRU[K, entry[V]]
	spent, budget int
}

type entry[V any] struct {
	value V
	cost  int
}

// New returns an empty cache. The caller chooses the unit of the budget: bytes, or entries that cost 1 each.
func New[K comparable, V any](budget int) *LRU[K, V] {
	c := &LRU[K, V]{budget: budget}
	refund := func(_ K, e entry[V]) { c.spent -= e.cost }
	c.entries, _ = simplelru.NewLRU(math.MaxInt, refund) // only a size below 1 fails
	return c
}

// Get returns the value of a key, and marks it as used.
func (c *LRU[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, found := c.entries.Get(key)
	return e.value, found
}

// Add sets the value of a key. A value that costs more than the whole budget is not kept.
func (c *LRU[K, V]) Add(key K, value V, cost int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(key, value, cost)
}

// GetOrAdd returns the value of a key, after setting it to fresh if it had none.
func (c *LRU[K, V]) GetOrAdd(key K, fresh V, cost int) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, found := c.entries.Get(key); found {
		return e.value
	}
	c.add(key, fresh, cost)
	return fresh
}

func (c *LRU[K, V]) add(key K, value V, cost int) {
	c.entries.Remove(key)
	if cost > c.budget {
		return
	}
	c.entries.Add(key, entry[V]{value, cost})
	c.spent += cost
	for c.spent > c.budget {
		c.entries.RemoveOldest()
	}
}

// Clear forgets every value.
func (c *LRU[K, V]) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Purge()
}
