package inventory

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func (s *Service) compile(t bus.Target, exactPillar bool) (*target.Matcher, error) {
	return target.Compile(t.Expression.Value(), t.Type, target.Options{Delimiter: t.Delimiter, Nodegroups: s.cfg.For("nodegroups").Nodegroups, ExactPillar: exactPillar})
}

// minion returns a minion for judging, with its stored data or else what it has just told.
func (s *Service) minion(matcher *target.Matcher, id bus.MinionID, told bus.MinionData) target.Minion {
	lazily := func(told wire.Raw, stored func(bus.MinionID) wire.Raw) func() *value.Dict {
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
func (s *Service) resolve(ctx context.Context, selection bus.Selection) (bus.Resolution, error) {
	matcher, err := s.compile(selection.Target, selection.ExactPillar)
	if err != nil {
		return bus.Resolution{}, err
	}
	r := bus.Resolution{Target: selection.Target, ByID: matcher.ByIDAlone()}
	var unjudged []bus.MinionID
	if ids, literal := matcher.IDs(); literal {
		for _, id := range ids {
			if s.node.IsMinion(id) {
				r.Matched = append(r.Matched, id)
			} else if r.Target.Type == "list" {
				r.Missing = append(r.Missing, id)
			}
		}
	} else {
		for id, key := range s.node.Keys.All() {
			if key.State != bus.KeyAccepted || s.cfg.OrderMasters && !s.node.IsMinion(id) {
				continue
			}
			minion := target.Minion{ID: id}
			if !r.ByID {
				minion = s.minion(matcher, id, bus.MinionData{})
			}
			switch matcher.Judge(minion) {
			case target.Match:
				r.Matched = append(r.Matched, id)
			case target.Unknown:
				unjudged = append(unjudged, id)
			}
		}
	}
	if r.Unjudged = len(unjudged); r.Unjudged > 0 && selection.Timeout > 0 {
		if err := s.judgeLive(ctx, matcher, unjudged, selection.Timeout, &r); err != nil {
			return r, err
		}
	}
	slices.Sort(r.Matched)
	r.Away = s.away(r.Matched)
	return r, nil
}

// judgeLive judges minions by asking those that are connected.
func (s *Service) judgeLive(ctx context.Context, matcher *target.Matcher, ids []bus.MinionID, timeout time.Duration, r *bus.Resolution) error {
	// Just after a start, the minions have connected but not yet said who they are.
	if version, err := bus.Settle.CallNode(ctx, s.conn, s.node.Boot, bus.None{}); err == nil {
		s.presence.await(ctx, s.node.Boot, version)
	}
	ids = slices.DeleteFunc(ids, func(id bus.MinionID) bool { return !s.presence.connected(id) })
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
