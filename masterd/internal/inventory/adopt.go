package inventory

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// adoptBatch is how many records of Salt's cache are held before they are stored.
const adoptBatch = 1000

// knowsOnlyKeys reports whether there are accepted minions and grains of none, as at the first start after Salt.
// Only then is a cache in another server worth a start of Python.
func (s *Service) knowsOnlyKeys() bool {
	for range s.Grains.All() {
		return false
	}
	for _, key := range s.Keys.All() {
		if key.State == subject.KeyAccepted {
			return true
		}
	}
	return false
}

// adopt takes in what salt-master cached for accepted minions, where that is newer than the record.
func (s *Service) adopt(ctx context.Context, open saltcache.Opener) error {
	skip := func(args ...any) {
		s.warnings.Warn(s.log, "adopt", "skipped a part of Salt's cache; the minion will be asked instead",
			append(args, "dropped", loglimit.DroppedRecord)...)
	}
	if pyhost.CacheOption(s.cfg.Given) != "" && s.knowsOnlyKeys() {
		dir := filepath.Join(s.cfg.Cachedir, "natron-salt-cache")
		defer os.RemoveAll(dir)
		if err := cmp.Or(os.MkdirAll(dir, 0o700), s.Python.CopyCache(ctx, dir)); err != nil {
			skip("error", err)
		}
		open = func() (*saltcache.Cache, error) { return saltcache.Open(dir) }
	}
	cache, err := open()
	if err != nil {
		skip("error", err)
	}
	if cache.Empty() {
		return nil
	}
	var records []store.Record
	taken := 0
	for id, key := range s.Keys.All() {
		if key.State != subject.KeyAccepted {
			continue
		}
		// What was cached before the id's last deletion is another host's.
		deleted := key.LastDeletion()
		// A tick is coarser than a file's time, so all of the last one counts as known.
		since := func(written time.Time) time.Time {
			return max(deleted, store.TickOf(written)).Time().Add(time.Microsecond - 1)
		}
		cached, faults := cache.Read(id, saltcache.Since{
			Grains: since(s.Grains.WrittenAt(id)), Pillar: since(s.Pillars.WrittenAt(id)),
			Mine: since(s.Mines.WrittenAt(id)),
		})
		for _, err := range faults {
			skip("minion", id, "error", err)
		}
		add := func(kept bool, item saltcache.Item, record func(wire.Raw, time.Time) store.Record) {
			if !kept || item.Data == nil {
				return
			}
			if data := wire.Marshal(item.Data); len(data) > maxDatum {
				skip("minion", id, "bytes", len(data), "limit", maxDatum)
			} else {
				records = append(records, record(data, min(store.TickOf(item.At), store.TickOf(time.Now())).Time()))
			}
		}
		add(s.cfg.MinionDataCache, cached.Grains, func(data wire.Raw, at time.Time) store.Record {
			return s.Grains.RecordAt(id, wire.NewCompact(data), at)
		})
		add(s.keepsMine(), cached.Mine, func(data wire.Raw, at time.Time) store.Record {
			fields, _ := wire.Split(data)
			mine := subject.NewMine(fields, max(store.TickOf(at), s.Mines.Written(id)+1))
			mine.Asked = mine.Cleared + 1
			return s.Mines.RecordAt(id, mine, at)
		})
		add(s.cfg.MinionDataCache, cached.Pillar, func(data wire.Raw, at time.Time) store.Record {
			return s.Pillars.RecordAt(id, s.Secret().Seal(id, data), at)
		})
		if len(records) >= adoptBatch {
			if err := s.State.Append(ctx, records...); err != nil {
				return err
			}
			taken += len(records)
			records = nil
		}
	}
	taken += len(records)
	if taken > 0 {
		s.log.Info("took in Salt's cache", "records", taken)
	}
	if len(records) == 0 {
		return nil
	}
	return s.State.Append(ctx, records...)
}
