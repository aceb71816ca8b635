package jobs

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// handOverTimeout is how long a master that stops takes to record whom it has not written to.
const handOverTimeout = 2 * time.Second

// owed returns the minions and sites that a job is for and has surely not reached. The caller holds s.mu.
func (d *dispatch) owed() (ids []subject.MinionID) {
	for _, id := range d.offer.To {
		if d.owes(id) {
			ids = append(ids, id)
		}
	}
	for site := range d.siteDeliveries {
		if entry := subject.Relay(site); d.Owes(entry) && !d.mayBeAtSite(entry) {
			ids = append(ids, entry)
		}
	}
	return ids
}

// mayBar returns a test of whether this master can be sure whom a job has not reached.
// An heir cannot while a master is out of reach, since that may be the job's own, on the other side of a partition.
func (s *Service) mayBar() func(*dispatch) bool {
	heir, complete := s.Members.Heir(), s.Members.Complete()
	return func(d *dispatch) bool {
		return !d.unread && !d.abandoned && s.answersFor(d, heir) && (complete || d.offer.Origin == s.Members.Boot)
	}
}

// closeExpired ends the deliveries that are complete or past their deadline, and records whom those never reached.
func (s *Service) closeExpired() {
	mayBar := s.mayBar()
	var records []store.Record
	s.mu.Lock()
	for jid, d := range s.open {
		open := d.offer.Everyone || slices.ContainsFunc(d.offer.To, d.owes) || d.pending()
		if open && time.Now().Before(d.deadline) {
			continue
		}
		if !d.quiet && mayBar(d) {
			records = append(records, d.Bar(d.owed())...)
		}
		delete(s.open, jid)
		d.offer.Load = nil
	}
	s.mu.Unlock()
	if len(records) > 0 {
		s.Events.Log.Offer(records...)
	}
}

// handOver ends all deliveries as the master stops. Those that another master can carry on stay open to it.
func (s *Service) handOver() {
	var records []store.Record
	s.mu.Lock()
	for jid, d := range s.open {
		switch {
		case d.quiet:
		case d.Heritable():
			records = append(records, d.Release(d.owed())...)
		default:
			records = append(records, d.Bar(d.owed())...)
		}
		delete(s.open, jid)
	}
	s.mu.Unlock()
	if len(records) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	if err := s.Events.Log.Append(ctx, records...); err != nil {
		s.log.Warn("could not record whom the open jobs have not reached, so their outcome stays unknown",
			"error", err, "dropped", loglimit.DroppedRecord)
	}
	s.Events.Log.AwaitCopy(ctx)
}
