package inventory

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func (s *Service) compile(t subject.Target, exactPillar bool) (*target.Matcher, error) {
	return target.Compile(t.Expression.Value(), t.Type, target.Options{
		Delimiter: t.Delimiter, Nodegroups: s.cfg.For("nodegroups").Nodegroups, ExactPillar: exactPillar,
	})
}

// minion returns a minion for judging, with its stored data or else what it has just told.
func (s *Service) minion(matcher *target.Matcher, id subject.MinionID, told subject.MinionData) target.Minion {
	lazily := func(told wire.Raw, stored func(subject.MinionID) wire.Raw) func() *value.Dict {
		return sync.OnceValue(func() *value.Dict {
			if told == nil {
				told = stored(id)
			}
			return wire.Pick(told, matcher.MayRead)
		})
	}
	return target.Minion{ID: id, Grains: lazily(told.Grains, s.grains), Pillar: lazily(told.Pillar, s.pillar)}
}

// resolve judges this master's own minions.
func (s *Service) resolve(ctx context.Context, selection subject.Selection) (subject.Resolution, error) {
	matcher, err := s.compile(selection.Target, selection.ExactPillar)
	if err != nil {
		return subject.Resolution{}, err
	}
	r := subject.Resolution{Target: selection.Target, ByID: matcher.ByIDAlone()}
	r.Missing = slices.DeleteFunc(matcher.Listed(), s.Sites.IsMinion)
	var unjudged []subject.MinionID
	if ids, literal := matcher.IDs(); literal {
		for _, id := range ids {
			if s.Sites.IsMinion(id) {
				r.Matched = append(r.Matched, id)
			}
		}
	} else {
		for id, key := range s.Keys.All() {
			if key.State != subject.KeyAccepted || s.cfg.OrderMasters && !s.Sites.IsMinion(id) {
				continue
			}
			minion := target.Minion{ID: id}
			if !r.ByID {
				minion = s.minion(matcher, id, subject.MinionData{})
			}
			switch matcher.Judge(minion) {
			case target.Match:
				r.Matched = append(r.Matched, id)
			case target.Unknown:
				unjudged = append(unjudged, id)
			}
		}
	}
	r.Unjudged = len(unjudged)
	if r.Unjudged > 0 && selection.Timeout > 0 {
		if err := s.judgeLive(ctx, matcher, unjudged, selection.Timeout, &r); err != nil {
			return r, err
		}
	}
	slices.Sort(r.Matched)
	r.Away = s.away(r.Matched)
	return r, nil
}

// judgeLive judges minions by asking those that are connected.
func (s *Service) judgeLive(
	ctx context.Context, matcher *target.Matcher, ids []subject.MinionID, timeout time.Duration, r *subject.Resolution,
) error {
	// Just after a start, the minions have connected but not yet said who they are.
	s.settle(ctx)
	ids = slices.DeleteFunc(ids, func(id subject.MinionID) bool { return !s.presence.connected(id) })
	told, err := s.ask(ctx, ids, matcher.UsesGrains(), matcher.UsesPillar(), timeout)
	for _, id := range ids {
		switch matcher.Judge(s.minion(matcher, id, told[id])) {
		case target.Unknown:
			r.Unheard++
			continue
		case target.Match:
			r.Matched = append(r.Matched, id)
		}
		r.Unjudged--
	}
	return err
}
