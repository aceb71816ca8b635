package reports

import (
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/timetext"
)

// period is the time from since on, and before until.
type period struct{ since, until time.Time }

// periodOf reads a report's period. One without a start has a given length.
func (q *query) periodOf(given subject.Period, length time.Duration) (p period, err error) {
	p.until = time.Now()
	if given.Until != "" {
		if p.until, err = timetext.Time("until", given.Until); err != nil {
			return p, err
		}
	}
	p.since = p.until.Add(-length)
	if given.Since != "" {
		if p.since, err = timetext.Time("since", given.Since); err != nil {
			return p, err
		}
	}
	if p.since.After(p.until) {
		return p, fmt.Errorf("since is %s, which is after until, %s: swap them", subject.InstantOf(p.since),
			subject.InstantOf(p.until))
	}
	if oldest := time.Now().Add(-q.cfg.Reports.Keep()); p.since.Before(oldest) {
		if given.Since != "" && oldest.Sub(p.since) > time.Minute {
			q.note("reports.keep_days keeps nothing from before %s", subject.InstantOf(oldest))
		}
		p.since = oldest
	}
	if given.Until == "" { // so that a site whose clock is ahead is not left out
		p.until = p.until.AddDate(100, 0, 0)
	}
	return p, nil
}

func (p period) has(t store.Tick) bool { return !t.Time().Before(p.since) && t.Time().Before(p.until) }

// seekMargin allows for the clocks of other masters, by which records are shown.
const seekMargin = time.Hour

// start returns the number after which the records of a period lie in a log.
func (q *query) start(l *store.Log, p period) (uint64, error) {
	if oldest, err := l.Since(q.ctx); err != nil {
		return 0, err
	} else if l.Start() > 1 && oldest.After(p.since) && time.Since(oldest) < q.cfg.Reports.Keep()*7/8 {
		q.note("the records from before %s have left the store", subject.InstantOf(oldest))
	}
	return l.Seek(q.ctx, time.Since(p.since)+seekMargin)
}
