package store

import (
	"context"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Table is the view in memory of one kind of record in the STATE log, by name.
// The last writer wins, unless the table has its own way to merge. Every part
// of a master may read it. Values are never changed in place.
type Table[T any] struct {
	log    *Log
	kind   string
	merger Merger[T]

	mu       sync.RWMutex
	rows     map[string]*row[T] // a row is never changed in place
	watchers []func(name string)
}

// Merger says how the values of a table are joined.
type Merger[T any] struct {
	// Merge joins two values, whatever their order, and Same compares them.
	Merge func(a, b T) T
	Same  func(a, b T) bool
	// Empty, if set, reports whether a value says no more than that something was deleted.
	Empty func(T) bool
}

type row[T any] struct {
	origin
	value   T
	deleted bool // a deletion stays, or an older record could bring the value back
}

// OpenTable returns the table of a kind, which is one word. Only one type may be used for a kind.
func OpenTable[T any](s *State, kind string) *Table[T] { return OpenMergedTable(s, kind, Merger[T]{}) }

// OpenMergedTable is OpenTable for values that are merged. It must be called before any record is imported.
func OpenMergedTable[T any](s *State, kind string, merger Merger[T]) *Table[T] {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if open, ok := s.tables[kind].(*Table[T]); ok {
		return open
	}
	t := newTable(s, kind, merger)
	if unread, ok := s.tables[kind].(*Table[wire.Raw]); ok {
		for name, r := range unread.rows {
			t.set(name, r.origin, r.value)
		}
	}
	s.tables[kind] = t
	return t
}

func newTable[T any](s *State, kind string, merger Merger[T]) *Table[T] {
	return &Table[T]{log: s.Log, kind: kind, merger: merger, rows: map[string]*row[T]{}}
}

func (t *Table[T]) row(name string) (row[T], bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if r := t.rows[name]; r != nil {
		return *r, true
	}
	return row[T]{}, false
}

// Get returns a value, and whether there is one.
func (t *Table[T]) Get(name string) (T, bool) {
	r, known := t.row(name)
	return r.value, known && !r.deleted
}

// Written returns the tick at which a value was last put or deleted, or 0.
func (t *Table[T]) Written(name string) Tick {
	r, _ := t.row(name)
	return r.tick
}

// WrittenAt returns what the writer's clock showed then.
func (t *Table[T]) WrittenAt(name string) time.Time {
	r, _ := t.row(name)
	return r.time.Time()
}

// Age returns how long ago that was. It is very long for a name that was never written.
func (t *Table[T]) Age(name string) time.Duration {
	r, known := t.row(name)
	if !known {
		return math.MaxInt64
	}
	return t.log.AgeOf(Record{Born: r.born}).Total()
}

// MeasuredAge is Age without the time that only a wall clock tells. It is 0 for a name that was never written.
func (t *Table[T]) MeasuredAge(name string) time.Duration {
	r, known := t.row(name)
	if !known {
		return 0
	}
	return t.log.AgeOf(Record{Born: r.born}).Measured
}

// Len counts the names that have a value or a deletion.
func (t *Table[T]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.rows)
}

// Names yields the names that have a value or a deletion, in no order. The loop may use the table.
func (t *Table[T]) Names() iter.Seq[string] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Values(slices.AppendSeq(make([]string, 0, len(t.rows)), maps.Keys(t.rows)))
}

// All yields the values in no order. The loop may use the table.
func (t *Table[T]) All() iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for name := range t.Names() {
			if v, ok := t.Get(name); ok && !yield(name, v) {
				return
			}
		}
	}
}

// Watch calls f after each change, from here or from another master, under the rules of Log.Watch.
func (t *Table[T]) Watch(f func(name string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchers = append(t.watchers, f)
}

// Put stores a value durably.
func (t *Table[T]) Put(ctx context.Context, name string, v T) error {
	return t.log.Append(ctx, t.Record(name, v))
}

// Record returns the record that puts a value, for an Append of several to the STATE log.
func (t *Table[T]) Record(name string, v T) Record { return NewRecord(t.subject(name), v) }

// RecordAt is Record for a value that dates from an earlier time. It replaces what this master has,
// and gives way to what another master has written since that time.
func (t *Table[T]) RecordAt(name string, v T, at time.Time) Record {
	r := t.Record(name, v)
	r.Time = max(TickOf(at), 1)
	r.Tick = max(r.Time, t.Written(name)+1)
	return r
}

// Deletion returns the record that removes a value from a table that does not merge.
func (t *Table[T]) Deletion(name string) Record { return Record{Subject: t.subject(name)} }

func (t *Table[T]) subject(name string) string { return t.kind + "." + rpc.Token(name) }

// Forget drops a name from this master alone, and leaves no deletion behind. It
// is for values that carry their own end, which every master forgets by itself.
func (t *Table[T]) Forget(ctx context.Context, name string) error {
	r, known := t.row(name)
	if !known {
		return nil
	}
	return t.forget(ctx, name, r.seq)
}

// forget leaves the name alone if it has been written again.
func (t *Table[T]) forget(ctx context.Context, name string, seq uint64) error {
	if err := t.log.stream.Purge(ctx, t.subject(name), seq+1); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.rows[name]; r != nil && r.seq == seq {
		delete(t.rows, name)
	}
	return nil
}

// deletions returns the rows that only say that something was deleted.
func (t *Table[T]) deletions() map[string]origin {
	t.mu.RLock()
	defer t.mu.RUnlock()
	deletions := map[string]origin{}
	for name, r := range t.rows {
		if r.deleted || t.merger.Empty != nil && t.merger.Empty(r.value) {
			deletions[name] = r.origin
		}
	}
	return deletions
}

func (t *Table[T]) oldestDeletions(age time.Duration) (through Tick) {
	for _, o := range t.deletions() {
		if t.log.AgeOf(Record{Born: o.born}).Measured >= age {
			through = max(through, o.tick)
		}
	}
	return through
}

func (t *Table[T]) forgetDeletions(ctx context.Context, through Tick) error {
	deletions := t.deletions()
	for _, name := range slices.Sorted(maps.Keys(deletions)) {
		if o := deletions[name]; o.tick <= through {
			if err := t.forget(ctx, name, o.seq); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Table[T]) each(yield func(origin)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, r := range t.rows {
		yield(r.origin)
	}
}

func (t *Table[T]) merges() bool { return t.merger.Merge != nil }

func (t *Table[T]) decode(name string, data []byte) (value T, ok bool) {
	if len(data) == 0 {
		return value, true
	}
	err := rpc.Decode(data, &value)
	if err != nil {
		t.log.log.Error("skipped a damaged record", "subject", t.subject(name), "error", err,
			"dropped", loglimit.DroppedRecord)
	}
	return value, err == nil
}

func (t *Table[T]) settle(name string, r Record, before *Record) (Record, bool) {
	held, known := t.row(name)
	if before != nil {
		held.origin, known = originOf(*before), true
	}
	later := !known || originOf(r).after(held.origin)
	if !known || !t.merges() {
		return r, later
	}
	if before != nil {
		held.value, _ = t.decode(name, before.Data)
	}
	arrived, ok := t.decode(name, r.Data)
	if !ok {
		return r, false
	}
	merged := t.merger.Merge(held.value, arrived)
	own := r.ID.Boot == t.log.writer.Load().boot
	switch whole := t.merger.Same(merged, arrived); {
	case t.merger.Same(merged, held.value):
		// Of two equal copies all masters keep the same one, so that they do not send them to each other again.
		return r, whole && later && !own
	case whole:
		return r, true
	}
	joined := t.Record(name, merged)
	switch {
	case len(joined.Data) > t.log.stream.MaxRecord():
		t.log.log.Error("two versions of a value are too large together, so only the later is kept",
			"subject", r.Subject, "dropped", loglimit.DroppedRecord)
		return r, later
	case own:
		r.Data = joined.Data
		return r, true
	}
	t.log.stamp(&joined)
	return joined, true
}

func (t *Table[T]) apply(name string, r Record) {
	if !t.set(name, originOf(r), r.Data) {
		return
	}
	t.mu.RLock()
	watchers := t.watchers
	t.mu.RUnlock()
	for _, watch := range watchers {
		watch(name)
	}
}

func (t *Table[T]) set(name string, from origin, data []byte) bool {
	value, ok := t.decode(name, data)
	if ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		name = strings.Clone(name) // or it would keep the message's headers in memory
		t.rows[name] = &row[T]{origin: from, value: value, deleted: len(data) == 0}
	}
	return ok
}

// Any reports whether the table has a value.
func (t *Table[T]) Any() bool {
	for range t.All() {
		return true
	}
	return false
}
