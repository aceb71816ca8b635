package store

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// Span is the counters from First to Last of one boot.
type Span struct {
	First uint64 `msgpack:"f"`
	Last  uint64 `msgpack:"l"`
}

// Spans is a set of counters: sorted spans with gaps between them. As a rule it is one span, from 1.
type Spans []Span

// find returns the index of the first span that ends at n or later.
func (s Spans) find(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Last >= n })
}

// Covers reports whether the set has all of a span.
func (s Spans) Covers(span Span) bool {
	i := s.find(span.Last)
	return i < len(s) && s[i].First <= span.First
}

// Has reports whether the set has a counter.
func (s Spans) Has(n uint64) bool { return s.Covers(Span{First: n, Last: n}) }

// Highest returns the greatest counter, or 0.
func (s Spans) Highest() uint64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].Last
}

// Count returns how many counters the set has.
func (s Spans) Count() (n uint64) {
	for _, span := range s {
		n += span.Last - span.First + 1
	}
	return n
}

// Union returns a new set. Its arguments need not be in order, so it also cleans up what a site has sent.
func (s Spans) Union(other Spans) Spans {
	all := slices.Concat(s, other)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	joined := all[:0]
	for _, span := range all {
		n := len(joined)
		switch {
		case span.First == 0 || span.First > span.Last:
		case n > 0 && span.First-1 <= joined[n-1].Last:
			joined[n-1].Last = max(joined[n-1].Last, span.Last)
		default:
			joined = append(joined, span)
		}
	}
	return joined
}

// Without returns a new set that lacks the other's counters.
func (s Spans) Without(other Spans) (rest Spans) {
	for _, span := range s {
		left := true
		for _, cut := range other[other.find(span.First):] {
			if cut.First > span.Last {
				break
			}
			if cut.First > span.First {
				rest = append(rest, Span{First: span.First, Last: cut.First - 1})
			}
			if left = cut.Last < span.Last; !left {
				break
			}
			span.First = cut.Last + 1
		}
		if left {
			rest = append(rest, span)
		}
	}
	return rest
}

// Shared returns the counters that both sets have.
func (s Spans) Shared(other Spans) Spans { return s.Without(s.Without(other)) }

// Position says which records somebody has had: for each boot, their counters.
// It is the one way in which peers, sites, salvage and consumers say where they are.
type Position map[rpc.BootID]Spans

// PositionOf returns the ids that some records account for.
func PositionOf(records []Record) Position {
	ids := Position{}
	for _, r := range records {
		ids.Add(r)
	}
	return ids
}

// Has reports whether the position has an id.
func (p Position) Has(id RecordID) bool { return p[id.Boot].Has(id.N) }

// Holds reports whether a record would be nothing new.
func (p Position) Holds(r Record) bool {
	if r.Void() {
		return p[r.ID.Boot].Covers(r.Span())
	}
	return p.Has(r.ID)
}

// Add enters a record, with the counters that it skips.
func (p Position) Add(r Record) {
	spans, span := p[r.ID.Boot], r.Span()
	from := spans.find(span.First - 1)
	to := from
	for ; to < len(spans) && spans[to].First-1 <= span.Last; to++ {
		span = Span{First: min(span.First, spans[to].First), Last: max(span.Last, spans[to].Last)}
	}
	p[r.ID.Boot] = slices.Replace(spans, from, to, span)
}

// Join enters all of another position, and shares no memory with it.
func (p Position) Join(other Position) {
	for boot, spans := range other {
		p.Set(boot, p[boot].Union(spans))
	}
}

// Set replaces one boot's counters.
func (p Position) Set(boot rpc.BootID, spans Spans) {
	if len(spans) == 0 {
		delete(p, boot)
		return
	}
	p[boot] = spans
}

// Union returns a new position that has all of the given ones.
func Union(positions ...Position) Position {
	union := Position{}
	for _, p := range positions {
		union.Join(p)
	}
	return union
}

// Without returns a new position that lacks the other's ids.
func (p Position) Without(other Position) Position {
	rest := Position{}
	for boot, spans := range p {
		rest.Set(boot, spans.Without(other[boot]))
	}
	return rest
}

// Covers reports whether the position has all of another.
func (p Position) Covers(other Position) bool {
	for boot, spans := range other {
		for _, span := range spans {
			if !p[boot].Covers(span) {
				return false
			}
		}
	}
	return true
}

// Count returns how many ids the position has.
func (p Position) Count() (n uint64) {
	for _, spans := range p {
		n += spans.Count()
	}
	return n
}

// Boots returns the boots in order.
func (p Position) Boots() []rpc.BootID { return slices.Sorted(maps.Keys(p)) }
