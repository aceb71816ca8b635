package inventory

import (
	"context"
	"slices"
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

// judge gives one target's verdicts, on one minion after another. It decodes only what the target reads.
type judge struct {
	s       *Service
	matcher *target.Matcher
	picker  *wire.Picker

	minion target.Minion
	told   subject.MinionData
	grains wire.Compact // the stored ones, if they are at hand
	pillar *value.Dict
}

func (s *Service) newJudge(matcher *target.Matcher) *judge {
	j := &judge{s: s, matcher: matcher, picker: wire.NewPicker(matcher.MayRead)}
	j.minion = target.Minion{Grains: j.readGrains, Pillar: j.readPillar}
	return j
}

func (j *judge) stored(id subject.MinionID) target.Verdict { return j.with(id, subject.MinionData{}) }

func (j *judge) rostered(m rostered) target.Verdict {
	j.minion.ID, j.told, j.grains, j.pillar = m.id, subject.MinionData{}, m.grains, nil
	return j.matcher.Judge(j.minion)
}

// with goes by what a minion has just told, or else by its stored data.
func (j *judge) with(id subject.MinionID, told subject.MinionData) target.Verdict {
	j.minion.ID, j.told, j.grains, j.pillar = id, told, wire.Compact{}, nil
	return j.matcher.Judge(j.minion)
}

func (j *judge) readGrains() *value.Dict {
	if j.told.Grains != nil {
		return wire.Pick(j.told.Grains, j.matcher.MayRead)
	}
	if !j.grains.IsMap() {
		j.grains = j.s.compactGrains(j.minion.ID)
	}
	return j.picker.Pick(j.grains)
}

func (j *judge) readPillar() *value.Dict {
	if j.told.Pillar == nil {
		j.told.Pillar = j.s.pillar(j.minion.ID)
	}
	if j.pillar == nil {
		j.pillar = wire.Pick(j.told.Pillar, j.matcher.MayRead)
	}
	return j.pillar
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
		r.Matched, unjudged = s.judgeAll(selection, matcher)
		if isSyndic := func(id subject.MinionID) bool { return !s.Sites.IsMinion(id) }; s.cfg.OrderMasters || s.Sites.Any() {
			r.Matched = slices.DeleteFunc(r.Matched, isSyndic)
			unjudged = slices.DeleteFunc(unjudged, isSyndic)
		}
	}
	r.Unjudged = len(unjudged)
	if r.Unjudged > 0 && selection.Timeout > 0 {
		if err := s.judgeLive(ctx, matcher, unjudged, selection.Timeout, &r); err != nil {
			return r, err
		}
	}
	slices.Sort(r.Matched)
	if !selection.NamesOnly {
		r.Away = s.away(r.Matched)
	}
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
	judge := s.newJudge(matcher)
	for _, id := range ids {
		switch judge.with(id, told[id]) {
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
