package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

func TestSpansAreSets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() (spans Spans, bits uint64) {
		for range random.IntN(5) {
			first := 1 + random.Uint64N(50)
			span := Span{First: first, Last: first + random.Uint64N(10)}
			spans = append(spans, span)
			bits |= (1<<(span.Last+1) - 1) &^ (1<<span.First - 1)
		}
		return spans.Union(nil), bits
	}
	check := func(what string, spans Spans, want uint64) {
		for n := range uint64(64) {
			if spans.Has(n) != (want>>n&1 == 1) || !slices.Equal(spans, spans.Union(nil)) {
				t.Fatalf("%s is %v, want %b", what, spans, want)
			}
		}
	}
	for range 5000 {
		a, aBits := draw()
		b, bBits := draw()
		check("the union", a.Union(b), aBits|bBits)
		check("the difference", a.Without(b), aBits&^bBits)
		added := Position{"x": slices.Clone(a)}
		for _, span := range b {
			added.Add(Record{ID: RecordID{Boot: "x", N: span.Last}, Skips: span.Last - span.First})
		}
		check("the sum", added["x"], aBits|bBits)
		check("what is shared", a.Shared(b), aBits&bBits)
		if covers := (Position{"x": a}).Covers(Position{"x": b}); covers != (bBits&^aBits == 0) {
			t.Fatalf("%v covers %v: %t", a, b, covers)
		}
	}
}

func TestVoidRecordsFoldIntoTheNextOfTheirBoot(t *testing.T) {
	record := func(boot rpc.BootID, n uint64) Record { return Record{ID: RecordID{Boot: boot, N: n}, Subject: "x"} }
	var got []string
	for _, r := range Collapse([]Record{
		record("a", 1).Voided(), record("b", 1).Voided(), record("a", 2).Voided(), record("a", 3),
		record("b", 3), record("a", 4).Voided(),
	}) {
		got = append(got, fmt.Sprint(r.ID.Boot, r.Span(), r.Void()))
	}
	if want := "[b{1 1} true a{1 3} false b{3 3} false a{4 4} true]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
