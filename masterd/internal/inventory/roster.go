package inventory

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// roster is the accepted minions with their grains, sorted by id. A new target reads it from end to end, which in a
// large fleet costs a fraction of looking each minion up in the tables. It is never changed in place.
type roster struct {
	changes uint64 // those of verdicts that it has taken in
	minions []rostered
}

type rostered struct {
	id     subject.MinionID
	grains wire.Compact
}

// currentRoster returns a roster that has every change up to the call.
func (s *Service) currentRoster() []rostered {
	old := s.verdicts.roster.Load()
	if old == nil {
		old = &roster{}
	}
	changed, all, now := s.verdicts.since(old.changes)
	fresh := &roster{changes: now}
	switch {
	case old.minions == nil || !all:
		fresh.minions = s.withChanges(nil, slices.Sorted(s.Keys.Names()))
	case len(changed) > 0:
		fresh.minions = s.withChanges(old.minions, slices.Compact(slices.Sorted(slices.Values(changed))))
	default:
		return old.minions
	}
	s.verdicts.roster.Store(fresh)
	return fresh.minions
}

// withChanges returns a copy of a roster, in which some sorted ids are as the tables have them now.
func (s *Service) withChanges(old []rostered, changed []subject.MinionID) []rostered {
	minions := make([]rostered, 0, len(old)+len(changed))
	for _, id := range changed {
		i, found := slices.BinarySearchFunc(old, id, func(m rostered, id subject.MinionID) int {
			return strings.Compare(m.id, id)
		})
		minions = append(minions, old[:i]...)
		old = old[i:]
		if found {
			old = old[1:]
		}
		if s.Keys.Accepted(id) {
			minions = append(minions, rostered{id: id, grains: s.compactGrains(id)})
		}
	}
	return append(minions, old...)
}
