package inventory

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

func (s *Service) compactGrains(id subject.MinionID) (grains wire.Compact) {
	if s.cfg.MinionDataCache {
		grains, _ = s.Grains.Get(id)
	}
	return grains
}

func (s *Service) grains(id subject.MinionID) wire.Raw { return s.compactGrains(id).Raw() }

// pillar is nil too for what was sealed under an earlier bus key.
func (s *Service) pillar(id subject.MinionID) wire.Raw {
	sealed, ok := s.Pillars.Get(id)
	if !ok || !s.cfg.MinionDataCache {
		return nil
	}
	plain, _ := s.Secret().Open(id, sealed)
	return plain
}

// maxDatum bounds stored grains, a pillar and a mine.
const maxDatum = store.MaxRecord - 4096

// learn stores what has changed.
func (s *Service) learn(ctx context.Context, all ...subject.MinionData) error {
	var records []store.Record
	for _, data := range all {
		id := data.Minion
		if !s.cfg.MinionDataCache || !s.Keys.Accepted(id) {
			continue
		}
		if data.Grains.IsMap() && !bytes.Equal(data.Grains, s.grains(id)) {
			records = append(records, s.Grains.Record(id, wire.NewCompact(data.Grains)))
		}
		if data.Pillar.IsMap() && !bytes.Equal(data.Pillar, s.pillar(id)) {
			records = append(records, s.Pillars.Record(id, s.Secret().Seal(id, data.Pillar)))
		}
	}
	for i, r := range records {
		if len(r.Data) > maxDatum {
			s.warnings.Warn(s.log, "large "+r.Subject,
				"too large to store, so the minion is asked whenever a target needs it", "record", r.Subject,
				"bytes", len(r.Data), "refused", loglimit.RefusedData)
			records[i].Data = nil
		}
	}
	if len(records) == 0 {
		return nil
	}
	return s.State.Append(ctx, records...)
}

// ask gets grains or pillar from the minions themselves, without changing anything there.
func (s *Service) ask(
	ctx context.Context, ids []subject.MinionID, grains, pillar bool, timeout time.Duration,
) (map[subject.MinionID]subject.MinionData, error) {
	lacking := func(wanted bool, have func(subject.MinionID) wire.Raw, function string) (map[subject.MinionID]wire.Raw, error) {
		ids := slices.DeleteFunc(slices.Clone(ids), func(id subject.MinionID) bool {
			return !wanted || have(id) != nil
		})
		if len(ids) == 0 {
			return nil, nil
		}
		return subject.Ask.Call(ctx, s.conn, subject.Question{Minions: ids, Function: function, Timeout: timeout})
	}
	allGrains, err := lacking(grains, s.grains, "grains.items")
	if err != nil {
		return nil, err
	}
	pillars, err := lacking(pillar, s.pillar, "pillar.raw")
	if err != nil {
		return nil, err
	}
	learnt := map[subject.MinionID]subject.MinionData{}
	all := []subject.MinionData(nil)
	for _, id := range ids {
		data := subject.MinionData{Minion: id}
		if d, ok := allGrains[id].Value().(*value.Dict); ok {
			d.Set("id", id)
			data.Grains = wire.Marshal(d)
		}
		if pillars[id].IsMap() {
			data.Pillar = pillars[id]
		}
		learnt[id] = data
		all = append(all, data)
	}
	return learnt, s.learn(ctx, all...)
}

const (
	// refillDelay gives a minion that has just started the time to send its data unasked.
	refillDelay   = 2 * time.Second
	refillTimeout = 20 * time.Second
)

// refill asks newly connected minions for the grains and mine that the master
// lacks. A minion that fails over, or outlives a cleared cache, sends neither.
func (s *Service) refill(ctx context.Context) {
	ids := s.presence.takeArrivals(refillDelay)
	var err error
	if s.cfg.MinionDataCache {
		_, err = s.ask(ctx, ids, true, false, refillTimeout)
	}
	ids = slices.DeleteFunc(ids, func(id subject.MinionID) bool {
		return len(s.mine(id)) > 0 || s.askedForMine(id) || !s.keepsMine()
	})
	if len(ids) > 0 && err == nil {
		var answers map[subject.MinionID]wire.Raw
		answers, err = subject.Ask.Call(ctx, s.conn, subject.Question{
			Minions: ids, Function: "mine.update", Timeout: refillTimeout,
		})
		for id := range answers {
			// One with no mine functions sends nothing, and should not be asked again.
			s.State.Offer(s.Mines.Record(id, subject.Mine{Asked: s.Clock.Now()}))
		}
	}
	if err != nil && ctx.Err() == nil {
		s.warnings.Warn(s.log, "refill", "cannot ask minions for their grains and mine", "error", err)
	}
}

func (s *Service) dataOf(ctx context.Context, query subject.DataQuery) (all []subject.MinionData, err error) {
	found, err := s.resolve(ctx, subject.Selection{Target: query.Target, NamesOnly: true})
	for _, id := range found.Matched {
		data := subject.MinionData{Minion: id}
		if query.Grains {
			data.Grains = s.grains(id)
		}
		if query.Pillar {
			data.Pillar = s.pillar(id)
		}
		if query.Mine {
			if mine, known := s.Mines.Get(id); known && (!mine.Empty() || s.askedForMine(id)) {
				data.Mine = mine.Fields().Marshal()
			}
		}
		all = append(all, data)
	}
	return all, err
}

func (s *Service) clear(ctx context.Context, query subject.DataQuery) (rpc.None, error) {
	found, err := s.resolve(ctx, subject.Selection{Target: query.Target, NamesOnly: true})
	var records []store.Record
	for _, id := range found.Matched {
		if query.Grains {
			records = append(records, s.Grains.Deletion(id))
		}
		if query.Pillar {
			records = append(records, s.Pillars.Deletion(id))
		}
		if query.Mine {
			records = append(records, s.Mines.Record(id, subject.NewMine(nil, s.Clock.Now())))
		}
	}
	if len(records) > 0 {
		err = s.State.Append(ctx, records...)
	}
	return rpc.None{}, err
}

// askedForMine reports whether a minion has said what its mine holds since that was last removed.
func (s *Service) askedForMine(id subject.MinionID) bool {
	mine, _ := s.Mines.Get(id)
	return mine.Asked > mine.Cleared
}
