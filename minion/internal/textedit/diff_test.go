package textedit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pmezard/go-difflib/difflib"
)

// edited returns a text of lines drawn from some kinds, and the same after random edits.
func edited(random *rand.Rand, lines, kinds, edits int) (a, b []string) {
	line := func() string { return fmt.Sprintln(min(random.IntN(kinds), random.IntN(kinds*2))) }
	for range lines {
		if random.IntN(4) == 0 {
			a = append(a, "}\n")
		} else {
			a = append(a, line())
		}
	}
	b = slices.Clone(a)
	for range edits {
		at := random.IntN(len(b) + 1)
		end := min(len(b), at+random.IntN(4))
		from := random.IntN(len(a) + 1)
		b = slices.Replace(b, at, end, [][]string{nil, {line()}, a[from:min(len(a), from+9)]}[random.IntN(3)]...)
	}
	return a, b
}

func TestDiffsEqualThoseOfDifflib(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 1500 {
		a, b := edited(random, random.IntN(1+i%5*120), 1+random.IntN(1+i%7*i), random.IntN(40))
		want, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: a, B: b, FromFile: "a", ToFile: "b", Context: 3})
		if got := strings.Join(Unified(a, b, "a", "b"), ""); got != want {
			t.Fatalf("from %q to %q: got\n%s\nwant\n%s", a, b, got, want)
		}
	}
}

func TestADiffPastItsWorkIsStillRightAndShort(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 300 {
		const edits = 10
		kinds := 1 + i*i
		a, b := edited(random, 1000, kinds, edits)
		var patched []string
		from, changed := 0, 0
		for _, c := range changes(matchingBlocks(a, b, i%3*1000-1), len(a), len(b)) {
			patched = slices.Concat(patched, a[from:c.aLow], b[c.bLow:c.bHigh])
			from, changed = c.aHigh, changed+c.aHigh-c.aLow+c.bHigh-c.bLow
		}
		if patched = append(patched, a[from:]...); !slices.Equal(patched, b) || kinds > 1000 && changed > 15*edits {
			t.Fatalf("round %d: %d lines changed, and the patch gives the new text: %v", i, changed, slices.Equal(patched, b))
		}
	}
}

func BenchmarkDiff(b *testing.B) {
	for _, lines := range []int{20_000, 200_000} {
		for _, shape := range []struct {
			name string
			line func(i, version int) string
		}{
			{"every other line", func(i, version int) string { return fmt.Sprintln(i, i%2*version) }},
			{"ever longer runs", func(i, version int) string { return fmt.Sprintln(i, version/(1+i*i%(1+i/50))) }},
			{"repeated lines", func(i, version int) string { return fmt.Sprintln(i%211, version/(1+i%997)) }},
		} {
			var texts [2][]string
			for i := range 2 * lines {
				texts[i%2] = append(texts[i%2], shape.line(i/2, i%2))
			}
			b.Run(fmt.Sprint(shape.name, "/", lines), func(b *testing.B) {
				for b.Loop() {
					Unified(texts[0], texts[1], "", "")
				}
			})
		}
	}
}
