package pillar

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// maxVariants bounds the environments cached for one minion, which chooses them.
const maxVariants = 8

// cache is pillar_cache. It lives in memory, so that no pillar lies on disk in the clear.
type cache struct {
	mu      sync.Mutex
	minions map[string]map[variant]cacheEntry
}

type variant struct{ saltenv, pillarenv string }

type cacheEntry struct {
	pillar  *value.Dict
	expires time.Time
}

// cached keeps the pillar without the override, and keeps none that has errors.
func (c *Compiler) cached(ctx context.Context, req Request) *value.Dict {
	key, override := variant{req.Saltenv, req.Pillarenv}, req.Override
	if req.CleanCache {
		c.ClearCache(req.ID)
	}
	c.cache.mu.Lock()
	entry := c.cache.minions[req.ID][key]
	c.cache.mu.Unlock()
	if !time.Now().Before(entry.expires) {
		ttl, ok := c.Opts.Get("pillar_cache_ttl").(int)
		if !ok {
			ttl = 3600
		}
		req.Override = nil
		entry = cacheEntry{c.compile(ctx, req), time.Now().Add(time.Duration(ttl) * time.Second)}
		if !entry.pillar.Has("_errors") {
			c.cache.put(req.ID, key, entry)
		}
	}
	return value.Merge(entry.pillar, override.Copy(), c.strategy, c.mergeLists)
}

func (c *cache) put(id string, key variant, entry cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.minions == nil {
		c.minions = map[string]map[variant]cacheEntry{}
	}
	if c.minions[id] == nil {
		c.minions[id] = map[variant]cacheEntry{}
	}
	variants := c.minions[id]
	variants[key] = entry
	if len(variants) > maxVariants {
		byExpiry := func(a, b variant) int { return variants[a].expires.Compare(variants[b].expires) }
		delete(variants, slices.MinFunc(slices.Collect(maps.Keys(variants)), byExpiry))
	}
}

// ClearCache forgets what pillar_cache holds for a minion.
func (c *Compiler) ClearCache(id string) {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	delete(c.cache.minions, id)
}

// Cached returns a copy of what pillar_cache holds for a minion in a pillarenv, or nil.
func (c *Compiler) Cached(id, pillarenv string) *value.Dict {
	c.cache.mu.Lock()
	variants := maps.Clone(c.cache.minions[id])
	c.cache.mu.Unlock()
	newest := cacheEntry{expires: time.Now()}
	for key, entry := range variants {
		if key.pillarenv == pillarenv && entry.expires.After(newest.expires) {
			newest = entry
		}
	}
	if newest.pillar == nil {
		return nil
	}
	return newest.pillar.Copy()
}
