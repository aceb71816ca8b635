package inventory

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/sys/cache"
)

const (
	// maxTargets bounds the targets whose verdicts are kept, and maxTargetSize the text of each.
	maxTargets    = 128
	maxTargetSize = 4096
	// maxChanges bounds the changed minions that are remembered. A target that is further behind is judged anew.
	maxChanges = 8192
	// prefetched is how many minions' grains are fetched from memory together.
	prefetched = 32
)

// verdicts keeps whom the recent targets match. A minion is judged again when its key, grains or pillar have changed.
type verdicts struct {
	targets *cache.LRU[string, *verdict]
	roster  atomic.Pointer[roster]

	mu      sync.Mutex
	changed []subject.MinionID // the latest changes, in order
	changes uint64             // how many there have been
}

// verdict is the accepted minions that one target matches, and those that it cannot judge. Both are sorted.
type verdict struct {
	mu               sync.Mutex
	complete         bool
	changes          uint64 // those that it has taken in
	matched, unknown []subject.MinionID
}

func newVerdicts() *verdicts {
	return &verdicts{targets: cache.New[string, *verdict](maxTargets)}
}

// change is called once a minion's new data can be read, and before its writer is acknowledged.
func (v *verdicts) change(id subject.MinionID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.changed) == maxChanges {
		v.changed = slices.Clone(v.changed[maxChanges/2:])
	}
	v.changed = append(v.changed, id)
	v.changes++
	if r := v.roster.Load(); r != nil && v.changes-r.changes > maxChanges {
		v.roster.Store(nil) // or it would keep replaced grains in memory
	}
}

// since returns the minions that have changed after a count, whether all are known, and the count now.
func (v *verdicts) since(changes uint64) (ids []subject.MinionID, all bool, now uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changes-changes > uint64(len(v.changed)) {
		return nil, false, v.changes
	}
	return v.changed[len(v.changed)-int(v.changes-changes):], true, v.changes
}

func (v *verdicts) of(selection subject.Selection, matcher *target.Matcher) *verdict {
	t := selection.Target
	// The words hold the nodegroups as they are now.
	key := fmt.Sprintf("%q %q %q %t %q", t.Type, t.Delimiter, t.Expression, selection.ExactPillar, matcher.Words())
	if len(key) > maxTargetSize {
		return &verdict{}
	}
	return v.targets.GetOrAdd(key, &verdict{}, 1)
}

// judgeAll returns the accepted minions that a target matches, and those that it cannot judge.
func (s *Service) judgeAll(selection subject.Selection, matcher *target.Matcher) (matched, unknown []subject.MinionID) {
	v, judge := s.verdicts.of(selection, matcher), s.newJudge(matcher)
	v.mu.Lock()
	defer v.mu.Unlock()
	changed, all, now := s.verdicts.since(v.changes)
	if v.complete && all {
		// A verdict can also be unknown because a regular expression ran out of time.
		for _, id := range slices.Concat(changed, v.unknown) {
			result := target.NoMatch
			if s.Keys.Accepted(id) {
				result = judge.stored(id)
			}
			v.matched = withOrWithout(v.matched, id, result == target.Match)
			v.unknown = withOrWithout(v.unknown, id, result == target.Unknown)
		}
	} else {
		v.matched, v.unknown = s.judgeEach(judge)
	}
	v.complete, v.changes = true, now
	return slices.Clone(v.matched), slices.Clone(v.unknown)
}

func (s *Service) judgeEach(judge *judge) (matched, unknown []subject.MinionID) {
	usesGrains := judge.matcher.UsesGrains()
	for group := range slices.Chunk(s.currentRoster(), prefetched) {
		for i := 0; usesGrains && i < len(group); i++ {
			judge.picker.Prefetch(group[i].grains)
		}
		for _, m := range group {
			switch judge.rostered(m) {
			case target.Match:
				matched = append(matched, m.id)
			case target.Unknown:
				unknown = append(unknown, m.id)
			}
		}
	}
	return matched, unknown
}

func withOrWithout(sorted []subject.MinionID, id subject.MinionID, with bool) []subject.MinionID {
	switch i, found := slices.BinarySearch(sorted, id); {
	case with && !found:
		return slices.Insert(sorted, i, id)
	case found && !with:
		return slices.Delete(sorted, i, i+1)
	}
	return sorted
}
