package env

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// OrNone returns None for an empty text.
func OrNone(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// Nest returns {a: {b: v}} for the path a:b.
func Nest(path, delimiter string, v any) *value.Dict {
	for _, key := range slices.Backward(strings.Split(path, delimiter)) {
		v = value.NewDict(key, v)
	}
	return v.(*value.Dict)
}

// Flatten reads a dict, or a list of dicts as YAML states write them, as one dict.
// A bare item of the list becomes a key with the value None.
func Flatten(v any) *value.Dict {
	if d, ok := v.(*value.Dict); ok {
		return d
	}
	flat := value.NewDict()
	items, _ := value.Items(v)
	for _, item := range items {
		if d, ok := item.(*value.Dict); ok {
			flat.Update(d)
		} else if value.Hashable(item) {
			flat.Set(item, nil)
		}
	}
	return flat
}
