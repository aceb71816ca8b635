package reports

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// shares keeps one source of records from pushing the others out of a log. Each source has a token bucket.
// The buckets run on the ages of the events, so a master that reads them late decides as the others did.
type shares struct {
	limit rate.Limit
	burst int

	mu      sync.Mutex
	buckets map[string]*rate.Limiter
	pruned  time.Time
}

// newShares allows each source burst bytes at once, and further bytes over the time for which the log keeps them.
func newShares(burst, further int, keep time.Duration) *shares {
	return &shares{limit: rate.Limit(float64(further) / keep.Seconds()), burst: burst, buckets: map[string]*rate.Limiter{}}
}

// allow charges a source for the data that an event has yielded, and reports whether it is within its share.
func (s *shares) allow(source string, event store.Record, size int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	bucket := s.buckets[source]
	if bucket == nil {
		bucket = rate.NewLimiter(s.limit, s.burst)
		s.buckets[source] = bucket
	}
	now := time.Unix(0, 0).Add(event.Born.Total())
	if now.Sub(s.pruned) > time.Hour {
		s.pruned = now
		maps.DeleteFunc(s.buckets, func(_ string, b *rate.Limiter) bool {
			return b != bucket && b.TokensAt(now) >= float64(s.burst) // a full one is as good as none
		})
	}
	return bucket.AllowN(now, size+store.RecordOverhead)
}

// A minion gets an eighth of CHANGES at once, and another eighth over reports.keep_days.
const minionShare = 8

func newMinionShares(cfg config.Reports) *shares {
	share := cfg.MaxSize << 20 / minionShare
	return newShares(share, share, cfg.Keep())
}

// admitRun reports whether a run gets its record. While CHANGES is at most half full, every run does.
func (s *Service) admitRun(r *run, size int, halfFull func() bool) bool {
	if s.minionShares.allow(r.key, r.source, size) || !halfFull() {
		return true
	}
	s.overShare.Store(r.key, r.source.Time)
	s.warnings.Warn(s.log, "share "+r.key, "a minion is over its share of the reports, so some of its changes last only "+
		"keep_jobs_seconds: run its states less often, or raise reports.max_size",
		"minion", s.qualified(r.key), "dropped", loglimit.DroppedRecord)
	return false
}

func (s *Service) changesHalfFull(ctx context.Context) bool {
	_, size, err := s.Changes.Size(ctx)
	return err == nil && size > uint64(s.cfg.Reports.MaxSize)<<20/2
}

// noteOverShare names the minions of a report that have lost runs since the start of its period.
func (q *query) noteOverShare(hosts map[unique.Handle[string]]*host, p period) {
	var names []string
	for key, last := range q.overShare.Range {
		if h := hosts[unique.Make(key.(string))]; h != nil && last.(store.Tick).Time().After(p.since) {
			names = append(names, h.name)
		}
	}
	if len(names) > 0 {
		slices.Sort(names)
		q.note("some runs of %s are missing, since they were over a minion's share of reports.max_size", some(names))
	}
}
