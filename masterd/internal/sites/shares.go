package sites

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// storeShare is the part of the store that a site may fill at once, and again each hour. Beyond it, it waits.
	// The returns for the jobs that it was given have as much again, so that no other traffic holds them up.
	storeShare = 4
	// When those have used it up, returns of up to smallReturn still come, within a jobShare of it for each job.
	smallReturn = 64 << 10
	jobShare    = 16
)

// shares is the budget of one site.
type shares struct {
	own, returns *rate.Limiter

	mu      sync.Mutex
	jobs    map[subject.JID]*rate.Limiter
	pruneAt int
}

func hourly(bytes int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(bytes)/time.Hour.Seconds()), bytes)
}

func newShares(maxSizeMiB int) *shares {
	share := max(maxSizeMiB<<20/storeShare, 4*store.MaxRecord)
	return &shares{own: hourly(share), returns: hourly(share), jobs: map[subject.JID]*rate.Limiter{}}
}

// take lets one record that is larger than a whole share use all of it.
func take(share *rate.Limiter, size int) bool {
	return share.AllowN(time.Now(), min(size, share.Burst()))
}

// afford charges bytes to the returns for a job, or with "" to the site itself, and reports whether there is room.
func (s *shares) afford(jid subject.JID, size int) bool {
	if jid == "" {
		return take(s.own, size)
	}
	return take(s.returns, size) || size <= smallReturn && take(s.ofJob(jid), size)
}

func (s *shares) ofJob(jid subject.JID) *rate.Limiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[jid] == nil {
		if len(s.jobs) >= s.pruneAt { // a share that has refilled is as good as a new one
			maps.DeleteFunc(s.jobs, func(_ subject.JID, l *rate.Limiter) bool {
				return l.Tokens() >= float64(l.Burst())
			})
			s.pruneAt = 2*len(s.jobs) + 64
		}
		s.jobs[jid] = hourly(s.own.Burst() / jobShare)
	}
	return s.jobs[jid]
}
