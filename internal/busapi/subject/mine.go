package subject

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Mine is one minion's mine. Each function has its own last writer, so two that were sent to different masters
// both survive. It is stored.
type Mine struct {
	// Cleared is when all functions were last removed.
	Cleared store.Tick `msgpack:"cleared"`
	// Asked is when the minion last said what its mine holds, even if that was nothing.
	Asked store.Tick `msgpack:"asked,omitempty"`
	// Entries are in the order in which they were added, and all later than Cleared.
	Entries []MineEntry `msgpack:"entries"`
}

// MineEntry is one function.
type MineEntry struct {
	Function string `msgpack:"f"`
	// Value is empty for one that has been deleted.
	Value   wire.Raw   `msgpack:"v"`
	Added   store.Tick `msgpack:"a"`
	Written store.Tick `msgpack:"w"`
}

// NewMine returns the mine that replaces all earlier ones.
func NewMine(fields wire.Fields, at store.Tick) Mine {
	m := Mine{Cleared: at - 1}
	for i, f := range fields {
		m.Entries = append(m.Entries, MineEntry{
			Function: f.Key, Value: f.Value, Added: at + store.Tick(i), Written: at,
		})
	}
	return m.Merge(Mine{})
}

// Fields returns the functions and their values.
func (m Mine) Fields() (fields wire.Fields) {
	for _, e := range m.Entries {
		if len(e.Value) > 0 {
			fields = append(fields, wire.Field{Key: e.Function, Value: e.Value})
		}
	}
	return fields
}

// With returns the mine with other values for some functions. An empty value deletes.
func (m Mine) With(fields wire.Fields, at store.Tick) Mine {
	held := make(map[string]MineEntry, len(m.Entries))
	for _, e := range m.Entries {
		held[e.Function] = e
	}
	var change Mine
	for i, f := range fields {
		e, known := held[f.Key]
		if known && bytes.Equal(e.Value, f.Value) {
			continue
		}
		if len(e.Value) == 0 {
			e.Added = at + store.Tick(i)
		}
		change.Entries = append(change.Entries,
			MineEntry{Function: f.Key, Value: f.Value, Added: e.Added, Written: max(at, e.Written+1, m.Cleared+1)})
	}
	return m.Merge(change)
}

func (e MineEntry) compare(other MineEntry) int {
	return cmp.Or(cmp.Compare(e.Written, other.Written), cmp.Compare(e.Added, other.Added),
		bytes.Compare(e.Value, other.Value))
}

// Merge joins two versions.
func (m Mine) Merge(other Mine) Mine {
	cleared := max(m.Cleared, other.Cleared)
	latest := map[string]MineEntry{}
	for _, e := range slices.Concat(m.Entries, other.Entries) {
		if held, known := latest[e.Function]; e.Written > cleared && (!known || e.compare(held) > 0) {
			latest[e.Function] = e
		}
	}
	return Mine{
		Cleared: cleared, Asked: max(m.Asked, other.Asked),
		Entries: slices.SortedFunc(maps.Values(latest), MineEntry.order),
	}
}

func (e MineEntry) order(other MineEntry) int {
	return cmp.Or(cmp.Compare(e.Added, other.Added), cmp.Compare(e.Function, other.Function))
}

// Same reports whether two versions are equal.
func (m Mine) Same(other Mine) bool {
	return m.Cleared == other.Cleared && m.Asked == other.Asked &&
		slices.EqualFunc(m.Entries, other.Entries, func(a, b MineEntry) bool {
			return a.Function == b.Function && a.compare(b) == 0
		})
}

// Empty reports whether it has no function.
func (m Mine) Empty() bool { return len(m.Fields()) == 0 }
