package store

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// State is the log that keeps the newest record of each subject, and the tables through which it is read.
type State struct {
	*Log
	mu     sync.Mutex
	tables map[string]anyTable
}

// loadState reads a log into tables, and keeps them current.
func loadState(ctx context.Context, l *Log) (*State, error) {
	s := &State{Log: l, tables: map[string]anyTable{}}
	l.copies.admit = func(r Record) bool {
		table, name := s.tableOf(r)
		return table.admits(name, r)
	}
	l.Watch(func(r Record) {
		if !r.Private() {
			table, name := s.tableOf(r)
			table.apply(name, r)
		}
	})
	return s, l.catchUp(ctx)
}

// Table is the view in memory of one kind of record in the STATE log, by name.
// The last writer wins, unless the table has its own way to merge. Every part
// of a master may read it. Values are never changed in place.
type Table[T any] struct {
	log  *Log
	kind string
	// merge, if set, joins two values whatever their order, and same compares them.
	merge func(a, b T) T
	same  func(a, b T) bool

	mu       sync.RWMutex
	rows     map[string]row[T]
	watchers []func(name string)
}

type row[T any] struct {
	value   T
	id      RecordID
	deleted bool // a deletion stays, or an older record could bring the value back
}

// anyTable is a Table of any type.
type anyTable interface {
	admits(name string, r Record) bool
	apply(name string, r Record)
}

// OpenTable returns the table of a kind, which is one word. Only one type may be used for a kind.
func OpenTable[T any](s *State, kind string) *Table[T] { return OpenMergedTable[T](s, kind, nil, nil) }

// OpenMergedTable is OpenTable for values that merge joins, whatever their order, and same compares.
// It must be called before any record is imported.
func OpenMergedTable[T any](s *State, kind string, merge func(a, b T) T, same func(a, b T) bool) *Table[T] {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if open, ok := s.tables[kind].(*Table[T]); ok {
		return open
	}
	t := newTable[T](s, kind)
	t.merge, t.same = merge, same
	if unread, ok := s.tables[kind].(*Table[wire.Raw]); ok {
		for name, r := range unread.rows {
			t.apply(name, Record{ID: r.id, Subject: kind + "." + rpc.Token(name), Data: r.value})
		}
	}
	s.tables[kind] = t
	return t
}

func newTable[T any](s *State, kind string) *Table[T] {
	return &Table[T]{log: s.Log, kind: kind, rows: map[string]row[T]{}}
}

// tableOf returns the table that a STATE record belongs to. Records of a kind
// that nobody has opened, as a later version may write, are merged and passed on unread.
func (s *State) tableOf(r Record) (anyTable, string) {
	kind, name, _ := strings.Cut(r.Subject, ".")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables[kind] == nil {
		s.tables[kind] = newTable[wire.Raw](s, kind)
	}
	return s.tables[kind], rpc.Untoken(name)
}

// Forget drops a name from this master alone, and leaves no deletion behind. It
// is for values that carry their own end, which every master forgets by itself.
func (t *Table[T]) Forget(ctx context.Context, name string) error {
	if err := t.log.Purge(ctx, t.Deletion(name).Subject); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.rows, name)
	return nil
}

// Get returns a value, and whether there is one.
func (t *Table[T]) Get(name string) (T, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r, ok := t.rows[name]
	return r.value, ok && !r.deleted
}

// Written returns when a value was last put or deleted, or 0.
func (t *Table[T]) Written(name string) Tick {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.rows[name].id.Tick
}

// All yields the values in no order. The loop may use the table.
func (t *Table[T]) All() iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		t.mu.RLock()
		names := slices.AppendSeq(make([]string, 0, len(t.rows)), maps.Keys(t.rows))
		t.mu.RUnlock()
		for _, name := range names {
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
func (t *Table[T]) Record(name string, v T) Record {
	r := t.Deletion(name)
	r.Data, _ = rpc.Encode(v) // the tables' types always encode
	return r
}

// RecordAt is Record for a value that dates from an earlier time.
func (t *Table[T]) RecordAt(name string, v T, at Tick) Record {
	r := t.Record(name, v)
	r.ID = RecordID{t.log.owner.options.Boot, at}
	return r
}

// Deletion returns the record that removes a value.
func (t *Table[T]) Deletion(name string) Record {
	return Record{Subject: t.kind + "." + rpc.Token(name)}
}

// outcome returns the row that results when r arrives, whether that is news,
// and whether r alone tells all of it.
func (t *Table[T]) outcome(name string, r Record) (result row[T], changed, whole bool) {
	arrived := row[T]{id: r.ID, deleted: len(r.Data) == 0}
	t.mu.RLock()
	held, known := t.rows[name]
	t.mu.RUnlock()
	if t.merge == nil && known && !r.ID.after(held.id) {
		return held, false, r.ID == held.id
	}
	if !arrived.deleted {
		if err := rpc.Decode(r.Data, &arrived.value); err != nil {
			t.log.log.Error("skipped a damaged record", "subject", r.Subject, "error", err,
				"dropped", loglimit.DroppedRecord)
			return held, false, !known
		}
	}
	if t.merge == nil || !known {
		return arrived, true, true
	}
	merged := t.merge(held.value, arrived.value)
	if t.same(merged, held.value) {
		return held, false, t.same(merged, arrived.value)
	}
	return row[T]{value: merged, id: r.ID}, true, t.same(merged, arrived.value)
}

func (id RecordID) after(other RecordID) bool {
	return id.Tick > other.Tick || id.Tick == other.Tick && id.Boot > other.Boot
}

func (t *Table[T]) admits(name string, r Record) bool {
	_, changed, _ := t.outcome(name, r)
	return changed
}

func (t *Table[T]) apply(name string, r Record) {
	result, changed, whole := t.outcome(name, r)
	if !whole {
		// The stream keeps one record of a subject, and r has just pushed out a better one.
		repair := t.Deletion(name)
		if !result.deleted {
			repair = t.Record(name, result.value)
		}
		if t.merge == nil {
			repair.ID = result.id
		}
		t.log.Offer(repair)
	}
	if !changed {
		return
	}
	t.mu.Lock()
	t.rows[name] = result
	watchers := t.watchers
	t.mu.Unlock()
	for _, watch := range watchers {
		watch(name)
	}
}
