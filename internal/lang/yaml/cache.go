package yaml

import (
	"hash/maphash"
	"sync"

	"github.com/natron-salt/natron/internal/python/value"
)

// The bounds of the cache, at which it starts again empty.
const (
	maxCachedBytes = 16 << 20
	maxSightings   = 1 << 14
)

type cacheKey struct {
	text    string
	ordered bool
}

var cache struct {
	sync.Mutex
	seed      maphash.Seed
	sighted   map[uint64]bool
	documents map[cacheKey]any
	size      int
}

// LoadRecurring is [Load] for text that is likely to come again, such as a
// defaults file or a pillar file that is the same for many minions. From its
// second sighting on, a text is parsed once and copied for each caller.
func LoadRecurring(text string, ordered bool) (any, error) {
	key := cacheKey{text, ordered}
	document, known, again := sight(key)
	if known {
		return value.CopyAliased(document), nil
	}
	document, err := LoadWith(text, LoadOptions{Ordered: ordered})
	if err != nil || !again {
		return document, err
	}
	cache.Lock()
	if cache.size += len(text) + 256; cache.documents == nil || cache.size > maxCachedBytes {
		cache.documents, cache.size = map[cacheKey]any{}, len(text)
	}
	cache.documents[key] = document
	cache.Unlock()
	return value.CopyAliased(document), nil
}

func sight(key cacheKey) (document any, known, again bool) {
	cache.Lock()
	defer cache.Unlock()
	if document, known = cache.documents[key]; known {
		return document, true, true
	}
	if cache.sighted == nil || len(cache.sighted) >= maxSightings {
		cache.seed, cache.sighted = maphash.MakeSeed(), map[uint64]bool{}
	}
	hash := maphash.String(cache.seed, key.text)
	again, cache.sighted[hash] = cache.sighted[hash], true
	return nil, false, again
}
