package sites

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// storeShare is the part of the store that a site may fill at once, and again each hour. Beyond it, it waits.
// The returns for each job that it was given have as much again, so that no other traffic holds them up.
const storeShare = 4

// shares is the budget of one site.
type shares struct {
	burst int

	mu       sync.Mutex
	limiters map[subject.JID]*rate.Limiter // "" is the site's own
	pruneAt  int
}

func newShares(maxSizeMiB int) *shares {
	return &shares{burst: max(maxSizeMiB<<20/storeShare, 4*store.MaxRecord), limiters: map[subject.JID]*rate.Limiter{}}
}

// afford charges bytes to a job's share, or with "" to the site's, and reports whether that has room.
func (s *shares) afford(jid subject.JID, size int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limiters[jid] == nil {
		if len(s.limiters) >= s.pruneAt { // a share that has refilled is as good as a new one
			maps.DeleteFunc(s.limiters, func(_ subject.JID, l *rate.Limiter) bool { return l.Tokens() >= float64(s.burst) })
			s.pruneAt = 2*len(s.limiters) + 64
		}
		s.limiters[jid] = rate.NewLimiter(rate.Limit(float64(s.burst)/time.Hour.Seconds()), s.burst)
	}
	return s.limiters[jid].AllowN(time.Now(), size)
}
