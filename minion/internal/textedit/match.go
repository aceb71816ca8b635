package textedit

import (
	"cmp"
	"slices"
	"sort"
)

// The work that a diff may spend on giving the same result as Python's difflib, counted in pairs of lines compared.
const (
	exactWork        = 20_000_000
	exactWorkPerLine = 100
)

// block is a run of equal lines that starts at a in the old text, and at b in the new.
type block struct{ a, b, size int }

// region is the lines between two blocks.
type region struct {
	aLow, aHigh, bLow, bHigh int
	longest                  int // no run of rare lines within it is longer
}

// matcher finds the blocks that difflib.SequenceMatcher does: the longest run of rare lines, and then the same
// on each side of it. That takes up to cubic time, so what is left when its work is spent goes to [matcher.anchor].
type matcher struct {
	a, b   []int32   // equal lines have equal numbers
	places [][]int32 // where each line is in b; nil for one that is too common
	ends   []runEnd  // by the line of b after the run
	row    int       // counts the lines of a that have been looked at
	work   int
	blocks []block
}

type runEnd struct{ row, size int }

// matchingBlocks returns the blocks in order.
func matchingBlocks(a, b []string, work int) []block {
	if len(a) <= len(b) && slices.Equal(a, b[:len(a)]) { // lines were appended
		return []block{{0, 0, len(a)}}
	}
	numbers := make(map[string]int32, len(b))
	number := func(lines []string) []int32 {
		numbered := make([]int32, len(lines))
		for i, line := range lines {
			n, known := numbers[line]
			if !known {
				n = int32(len(numbers))
				numbers[line] = n
			}
			numbered[i] = n
		}
		return numbered
	}
	m := matcher{a: number(a), b: number(b), ends: make([]runEnd, len(b)+1), work: work}
	m.places = make([][]int32, len(numbers))
	for j, line := range m.b {
		m.places[line] = append(m.places[line], int32(j))
	}
	for line, places := range m.places {
		if len(b) >= 200 && len(places) > len(b)/100+1 { // difflib's autojunk
			m.places[line] = nil
		}
	}
	for todo := []region{{0, len(a), 0, len(b), len(a)}}; len(todo) > 0; {
		r := todo[len(todo)-1]
		todo = append(todo[:len(todo)-1], m.split(r)...)
	}
	slices.SortFunc(m.blocks, func(x, y block) int { return cmp.Compare(x.a, y.a) })
	return m.blocks
}

// split takes the best block of a region, and returns what lies on each side.
func (m *matcher) split(r region) []region {
	if r.aLow == r.aHigh || r.bLow == r.bHigh {
		return nil
	}
	run := m.longestRun(r)
	if m.work < 0 {
		m.anchor(r)
		return nil
	}
	best := m.take(run, r)
	if best.size == 0 {
		return nil
	}
	return []region{
		{best.a + best.size, r.aHigh, best.b + best.size, r.bHigh, run.size},
		{r.aLow, best.a, r.bLow, best.b, run.size - 1}, // of equally long runs, the first was taken
	}
}

// longestRun returns the first of the longest runs of rare lines.
func (m *matcher) longestRun(r region) block {
	best := block{r.aLow, r.bLow, 0}
	m.row++ // no run goes on from another region
	for i := r.aLow; i < r.aHigh && best.size < r.longest && m.work >= 0; i++ {
		m.row++
		places := m.places[m.a[i]]
		low, _ := slices.BinarySearch(places, int32(r.bLow))
		high, _ := slices.BinarySearch(places, int32(r.bHigh))
		m.work -= 1 + high - low
		// Backward, so that a run's end is read before this row replaces it.
		for _, j := range slices.Backward(places[low:high]) {
			size := 1
			if m.ends[j].row == m.row-1 {
				size += m.ends[j].size
			}
			m.ends[j+1] = runEnd{m.row, size}
			if size > best.size || size == best.size && best.a+size-1 == i {
				best = block{i - size + 1, int(j) - size + 1, size}
			}
		}
	}
	return best
}

// take extends a run over the equal lines on each side of it, and adds it to the blocks.
func (m *matcher) take(run block, r region) block {
	for run.a > r.aLow && run.b > r.bLow && m.a[run.a-1] == m.b[run.b-1] {
		run = block{run.a - 1, run.b - 1, run.size + 1}
	}
	for run.a+run.size < r.aHigh && run.b+run.size < r.bHigh && m.a[run.a+run.size] == m.b[run.b+run.size] {
		run.size++
	}
	if run.size > 0 {
		m.blocks = append(m.blocks, run)
	}
	return run
}

// anchor matches a region as a patience diff does, in O(n log n). It pairs the lines that each side has equally
// often, and takes the longest series of pairs that is in order on both sides.
func (m *matcher) anchor(r region) {
	advance := func(run block) {
		if run.a >= r.aLow && run.b >= r.bLow {
			run = m.take(run, r)
			r.aLow, r.bLow = run.a+run.size, run.b+run.size
		}
	}
	advance(block{r.aLow, r.bLow, 0})
	counts, places := map[int32]int{}, map[int32][]int{}
	for _, line := range m.a[r.aLow:r.aHigh] {
		counts[line]++
	}
	for j := r.bLow; j < r.bHigh; j++ {
		places[m.b[j]] = append(places[m.b[j]], j)
	}
	var pairs []block
	for i := r.aLow; i < r.aHigh; i++ {
		if line := m.a[i]; counts[line] == len(places[line]) {
			pairs = append(pairs, block{i, places[line][0], 1})
			places[line] = places[line][1:]
			counts[line]--
		}
	}
	for _, pair := range longestIncreasing(pairs) {
		advance(pair)
	}
	advance(block{r.aHigh, r.bHigh, 0})
}

// longestIncreasing returns the longest series of pairs in which b grows.
func longestIncreasing(pairs []block) []block {
	var tails []int // the pair that ends the best series of each length
	previous := make([]int, len(pairs))
	for i, pair := range pairs {
		length := sort.Search(len(tails), func(n int) bool { return pairs[tails[n]].b > pair.b })
		if length > 0 {
			previous[i] = tails[length-1]
		}
		if length == len(tails) {
			tails = append(tails, i)
		}
		tails[length] = i
	}
	if tails == nil {
		return nil
	}
	series := make([]block, len(tails))
	last := tails[len(tails)-1]
	for n := range slices.Backward(series) {
		series[n] = pairs[last]
		last = previous[last]
	}
	return series
}
