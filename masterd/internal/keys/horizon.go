package keys

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// keepDeletions is how long a deleted id is remembered, so that no older copy of its key can come back.
	keepDeletions = 90 * 24 * time.Hour
	// horizonStep is the least time between two moves of the horizon, each of which changes the fleet key.
	horizonStep = 30 * 24 * time.Hour
	// horizonInterval lies between two looks for older deletions.
	horizonInterval = time.Hour
)

// together returns the count of meetings if every master of bus.peers is in reach and has been read to its end.
func (s *Service) together() (meetings uint64, all bool) {
	meetings, peers := s.Members.Meetings(), s.Members.Peers()
	return meetings, len(peers) >= s.Members.ExpectedPeers() && !cluster.Lags(peers)
}

// moveHorizon has all masters forget the old deletions. It does so only when they have all been together since the
// last look, so none can still lack one.
func (s *Service) moveHorizon(ctx context.Context) error {
	meetings, all := s.together()
	steady := all && s.wasTogether && meetings == s.meetings
	s.meetings, s.wasTogether = meetings, all
	horizon, _ := s.Horizon.Get("")
	if through := s.State.DeletionsOlderThan(keepDeletions); steady && through > horizon &&
		s.Horizon.Age("") > horizonStep {
		return s.Horizon.Put(ctx, "", through)
	}
	return nil
}

// forgetDeletions drops from this master what lies behind the horizon, once that has moved.
func (s *Service) forgetDeletions(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	horizon, _ := s.Horizon.Get("")
	if horizon == s.forgotten {
		return nil
	}
	if err := s.State.ForgetDeletions(ctx, horizon); err != nil {
		return err
	}
	s.recount()
	err := s.ledger.forget(func(e entry) bool {
		_, known := s.Keys.Get(e.ID)
		return !known && e.State == subject.KeyAbsent && e.Denied == digest{} && e.lastDeletion() <= horizon
	})
	if err == nil {
		s.forgotten = horizon
	}
	return err
}

// revived returns the forgotten deletions of those ids whose keys have come back from before the horizon, as they do
// from a master that was retired, or from an old backup.
func (s *Service) revived(ids map[subject.MinionID]bool) (map[subject.MinionID]entry, error) {
	horizon, _ := s.Horizon.Get("")
	suspects := map[subject.MinionID]bool{}
	for id := range ids {
		if _, known := s.ledger.entries[id]; !known && s.Keys.Accepted(id) && s.Keys.Written(id) <= horizon {
			suspects[id] = true
		}
	}
	return s.ledger.recall(suspects)
}
