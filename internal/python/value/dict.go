package value

import (
	"iter"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
)

// Dict is Python's dict. The zero value is empty, and a nil *Dict reads as empty.
// As in Python, the keys 1, 1.0 and True are one key.
type Dict struct {
	// Ordered marks what Salt holds as an OrderedDict, which its YAML writer
	// does not sort.
	Ordered bool

	entries []entry
	index   map[any]int // nil while a scan is cheaper
}

type entry struct{ key, value any }

const scanLimit = 12

// NewDict returns a dict of alternating keys and values.
func NewDict(pairs ...any) *Dict {
	d := SizedDict(len(pairs) / 2)
	for i := 0; i < len(pairs); i += 2 {
		d.Set(pairs[i], pairs[i+1])
	}
	return d
}

// SizedDict returns an empty dict with room for n keys.
func SizedDict(n int) *Dict { return &Dict{entries: make([]entry, 0, n)} }

// Hashable reports whether Python allows v as a key.
func Hashable(v any) bool {
	switch v := v.(type) {
	case *List, *Dict:
		return false
	case Tuple:
		return !slices.ContainsFunc(v, func(item any) bool { return !Hashable(item) })
	}
	return true
}

// composite is the hash key of what Go cannot compare directly.
type composite string

func hashKey(key any) any {
	switch k := key.(type) {
	case bool:
		if k {
			return 1
		}
		return 0
	case float64:
		if k == math.Trunc(k) && !math.IsInf(k, 0) {
			n, _ := big.NewFloat(k).Int(nil)
			return hashKey(Int(n))
		}
	case *big.Int:
		return composite(k.String())
	case Tuple:
		parts := make([]string, len(k))
		for i, item := range k {
			h := hashKey(item)
			if c, ok := h.(composite); ok {
				parts[i] = string(c)
			} else {
				parts[i] = Repr(h)
			}
		}
		return composite("(" + strings.Join(parts, ",") + ")")
	}
	return key
}

func (d *Dict) find(key any) int {
	if d == nil {
		return -1
	}
	if s, ok := key.(string); ok && d.index == nil {
		for i := range d.entries {
			if k, ok := d.entries[i].key.(string); ok && k == s {
				return i
			}
		}
		return -1
	}
	h := hashKey(key)
	if d.index == nil {
		return slices.IndexFunc(d.entries, func(e entry) bool { return hashKey(e.key) == h })
	}
	if i, ok := d.index[h]; ok {
		return i
	}
	return -1
}

// Len returns the number of keys.
func (d *Dict) Len() int {
	if d == nil {
		return 0
	}
	return len(d.entries)
}

// Lookup returns the value of key and whether it is there.
func (d *Dict) Lookup(key any) (any, bool) {
	if i := d.find(key); i >= 0 {
		return d.entries[i].value, true
	}
	return nil, false
}

// Get returns the value of key, or nil.
func (d *Dict) Get(key any) any {
	v, _ := d.Lookup(key)
	return v
}

// Has reports whether key is there.
func (d *Dict) Has(key any) bool { return d.find(key) >= 0 }

// Text returns the value of key if it is str or bytes, and "" otherwise.
func (d *Dict) Text(key any) string {
	s, _ := Text(d.Get(key))
	return s
}

// Dict returns the value of key if it is a dict, and nil otherwise.
func (d *Dict) Dict(key any) *Dict {
	sub, _ := d.Get(key).(*Dict)
	return sub
}

// Set gives key a value. A key that is already there keeps its place.
func (d *Dict) Set(key, value any) {
	if i := d.find(key); i >= 0 {
		d.entries[i].value = value
		return
	}
	d.entries = append(d.entries, entry{key, value})
	switch {
	case d.index != nil:
		d.index[hashKey(key)] = len(d.entries) - 1
	case len(d.entries) > scanLimit:
		d.index = make(map[any]int, cap(d.entries))
		d.reindex(0)
	}
}

func (d *Dict) reindex(from int) {
	for i := from; i < len(d.entries); i++ {
		d.index[hashKey(d.entries[i].key)] = i
	}
}

// Delete removes key, and returns its value and whether it was there.
func (d *Dict) Delete(key any) (any, bool) {
	i := d.find(key)
	if i < 0 {
		return nil, false
	}
	old := d.entries[i].value
	d.entries = slices.Delete(d.entries, i, i+1)
	if d.index != nil {
		delete(d.index, hashKey(key))
		d.reindex(i)
	}
	return old, true
}

// Clear removes every key.
func (d *Dict) Clear() { d.entries, d.index = nil, nil }

// At returns the i-th key and its value.
func (d *Dict) At(i int) (key, value any) { return d.entries[i].key, d.entries[i].value }

// All yields keys and values in order. The loop may set keys, but not delete them.
func (d *Dict) All() iter.Seq2[any, any] {
	return func(yield func(any, any) bool) {
		for i := 0; i < d.Len(); i++ {
			if !yield(d.entries[i].key, d.entries[i].value) {
				return
			}
		}
	}
}

// Keys returns the keys in order, in a new slice.
func (d *Dict) Keys() []any {
	keys := make([]any, d.Len())
	for i := range keys {
		keys[i] = d.entries[i].key
	}
	return keys
}

// Update sets every key of other, as Python's dict.update does.
func (d *Dict) Update(other *Dict) {
	for k, v := range other.All() {
		d.Set(k, v)
	}
}

// Clone returns a shallow copy, never nil.
func (d *Dict) Clone() *Dict {
	if d == nil {
		return &Dict{}
	}
	return &Dict{Ordered: d.Ordered, entries: slices.Clone(d.entries), index: maps.Clone(d.index)}
}

// Copy returns a deep copy, never nil.
func (d *Dict) Copy() *Dict { return Copy(d).(*Dict) }
