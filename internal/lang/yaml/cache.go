package yaml

import (
	"hash/maphash"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/cache"
)

// The bounds of the documents that are kept, and of those that have been seen once.
const (
	maxCachedBytes = 16 << 20
	maxSightings   = 1 << 14
)

type cacheKey struct {
	text    string
	ordered bool
}

var (
	documents = cache.New[cacheKey, any](maxCachedBytes)
	sighted   = cache.New[uint64, struct{}](maxSightings) // by the hash of the text
	seed      = maphash.MakeSeed()
)

// LoadRecurring is [Load] for text that is likely to come again, such as a
// defaults file or a pillar file that is the same for many minions. From its
// second sighting on, a text is parsed once and copied for each caller.
func LoadRecurring(text string, ordered bool) (any, error) {
	key := cacheKey{text, ordered}
	if document, known := documents.Get(key); known {
		return value.CopyAliased(document), nil
	}
	hash := maphash.String(seed, text)
	_, again := sighted.Get(hash)
	if !again {
		sighted.Add(hash, struct{}{}, 1)
	}
	document, err := LoadWith(text, LoadOptions{Ordered: ordered})
	if err != nil || !again {
		return document, err
	}
	documents.Add(key, document, 5*len(text)+256) // about what the text and its values take
	return value.CopyAliased(document), nil
}
