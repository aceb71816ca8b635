package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// State is the log that keeps the newest record of each subject, and the tables through which it is read.
//
// The writer settles each record against its table before it stores it. So a subject's one record is always the whole
// of its value, and whoever reads the stream takes it as it is.
type State struct {
	*Log

	// barrier is the number up to which the other masters copy STATE before any more of the other logs.
	barrier atomic.Uint64

	mu     sync.Mutex
	tables map[string]anyTable
}

// anyTable is a Table of any type.
type anyTable interface {
	// settle returns what to store when r arrives, and false for nothing.
	// before, unless nil, is stored just ahead of it.
	settle(name string, r Record, before *Record) (Record, bool)
	merges() bool
	apply(name string, r Record)
	// each yields what is known of each row's record.
	each(yield func(origin))
	oldestDeletions(age time.Duration) Tick
	forgetDeletions(ctx context.Context, through Tick) error
}

// origin is what a row keeps of its record.
type origin struct {
	id         RecordID
	seq        uint64
	tick, time Tick
	born       Age
}

func originOf(r Record) origin {
	id := RecordID{Boot: unique.Make(r.ID.Boot).Value(), N: r.ID.N}
	return origin{id: id, seq: r.Seq, tick: r.Tick, time: r.Time, born: r.Born}
}

// after orders two writes in the same way on every master.
func (o origin) after(other origin) bool {
	return cmp.Or(cmp.Compare(o.tick, other.tick), cmp.Compare(o.id.Boot, other.id.Boot),
		cmp.Compare(o.id.N, other.id.N)) > 0
}

func (s *Store) openState(ctx context.Context) (*State, error) {
	l, err := s.openLog(ctx, StreamConfig{Name: StateStream, Latest: true})
	if err != nil {
		return nil, err
	}
	state := &State{Log: l, tables: map[string]anyTable{}}
	l.contents = state
	if s.options.Tables != nil {
		s.options.Tables(state)
	}
	state.load(ctx)
	if err := l.CatchUp(ctx); err != nil {
		return nil, fmt.Errorf("reading the stream %s: %w", StateStream, err)
	}
	return state, nil
}

// load fills the tables as far as it gets. CatchUp reads the rest.
func (s *State) load(ctx context.Context) {
	s.applying.Lock()
	defer s.applying.Unlock()
	for r, err := range s.stream.Load(ctx) {
		if err != nil {
			s.log.Debug("cannot load the stream at once", "error", err)
			return
		}
		s.apply([]Record{r})
	}
}

// tableOf returns the table that a STATE record belongs to. Records of a kind
// that nobody has opened, as a later version may write, are passed on unread.
func (s *State) tableOf(r Record) (anyTable, string) {
	kind, name, _ := strings.Cut(r.Subject, ".")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables[kind] == nil {
		s.tables[kind] = newTable[wire.Raw](s, kind, Merger[wire.Raw]{})
	}
	return s.tables[kind], rpc.Untoken(name)
}

func (s *State) allTables() (tables []anyTable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, kind := range slices.Sorted(maps.Keys(s.tables)) {
		tables = append(tables, s.tables[kind])
	}
	return tables
}

func (s *State) add(r Record) {
	s.clock.Observe(r.Tick)
	table, name := s.tableOf(r)
	table.apply(name, r)
}

func (s *State) admit(records []Record) (fresh []Record, exact bool) {
	latest := map[string]*Record{} // by subject
	for _, r := range records {
		table, name := s.tableOf(r)
		if settled, news := table.settle(name, r, latest[r.Subject]); news {
			fresh = append(fresh, settled)
			latest[r.Subject] = &settled
		}
		exact = exact || table.merges()
	}
	return fresh, exact
}

// position has only the records that are current. Whoever still holds a replaced one sends it, to no effect.
func (s *State) position() Position {
	p := Position{}
	for _, table := range s.allTables() {
		table.each(func(o origin) { p[o.id.Boot] = append(p[o.id.Boot], Span{First: o.id.N, Last: o.id.N}) })
	}
	return Union(p)
}

func (s *State) start(have Position) (first uint64, gone Position) {
	first = s.End() + 1
	for _, table := range s.allTables() {
		table.each(func(o origin) {
			if !have.Has(o.id) {
				first = min(first, o.seq)
			}
		})
	}
	return first, nil
}

// DeletionsOlderThan returns the latest tick of the deletions that have reached a measured age, or 0.
func (s *State) DeletionsOlderThan(age time.Duration) (through Tick) {
	for _, table := range s.allTables() {
		through = max(through, table.oldestDeletions(age))
	}
	return through
}

// ForgetDeletions drops the deletions up to a tick from this master. Every master must have had them.
func (s *State) ForgetDeletions(ctx context.Context, through Tick) error {
	for _, table := range s.allTables() {
		if err := table.forgetDeletions(ctx, through); err != nil {
			return err
		}
	}
	return nil
}
