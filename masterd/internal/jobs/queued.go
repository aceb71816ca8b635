package jobs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A queued job is in the log, with a record of each delivery, so that it
// outlives its master. While that master is in reach it still takes the claims.

// meetingTime is how long a master that has just started waits to hear what the others have delivered.
const meetingTime = 4 * time.Second

func (s *Service) loadQueued(ctx context.Context) error {
	for r, err := range s.Events.Log.Scan(ctx, subject.QueuedSubject(subject.AllJobs), 0) {
		if err != nil {
			return err
		}
		s.apply(r)
	}
	s.mu.Lock()
	jids := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, jid := range jids {
		for r, err := range s.Events.Log.Scan(ctx, subject.DeliveredSubject(jid), 0) {
			if err != nil {
				return err
			}
			s.apply(r)
		}
	}
	return nil
}

// applyQueued takes in a queued job or a delivery of one. The caller holds s.mu.
func (s *Service) applyQueued(jid subject.JID, r store.Record) {
	var queued subject.Queued
	var delivered []subject.MinionID
	var err error
	switch d := s.open[jid]; {
	case r.Subject == subject.QueuedSubject(jid) && d == nil:
		err = r.Decode(&queued)
		if left := queued.For - s.Events.Log.AgeOf(r).Total(); err == nil && left > 0 {
			d = newDelivery(queued.Offer)
			d.queued, d.deadline = true, time.Now().Add(left)
			d.addSiteDeliveries(queued.SiteDeliveries)
			s.open[jid] = d
		}
	case r.Subject == subject.DeliveredSubject(jid) && d != nil:
		err = r.Decode(&delivered)
		for _, id := range delivered {
			d.written[id] = true
			if site, ok := subject.SyndicOf(id); ok && d.siteDeliveries[site] != nil {
				d.siteDeliveries[site].sent, d.siteDeliveries[site].done = true, true
			}
		}
	}
	if err != nil {
		delete(s.open, jid)
		s.log.Error("a record of a queued job is damaged, so the job is not delivered further", "jid", jid,
			"error", err, "dropped", loglimit.DroppedJob)
	}
}

// offerQueued offers the queued jobs to minions that this master holds: to the given ones, or else to all that are
// expected.
func (s *Service) offerQueued(ctx context.Context, ids []subject.MinionID) {
	var offers []subject.Offer
	s.mu.Lock()
	for _, d := range s.open {
		candidates := ids
		if ids == nil {
			candidates = d.offer.To
		}
		if !d.queued {
			continue
		}
		if offer, owed := d.again(candidates); owed {
			offers = append(offers, offer)
		}
	}
	s.mu.Unlock()
	if len(offers) == 0 {
		return
	}
	var ready []subject.Offer
	for _, offer := range offers {
		if !s.Members.Alive(offer.Origin) {
			offer.Origin = s.Members.Boot
			if !s.informed() {
				continue
			}
		}
		offer.To = s.stillOwed(ctx, offer)
		if len(offer.To) > 0 {
			ready = append(ready, offer)
		}
	}
	s.sendInOrder(ctx, ready)
}

// stillOwed leaves out the minions that have returned, and those that were accepted after the job.
func (s *Service) stillOwed(ctx context.Context, offer subject.Offer) []subject.MinionID {
	stored, found, err := s.Events.Log.Last(ctx, subject.QueuedSubject(offer.JID))
	var j *job
	if err == nil {
		j, err = s.job(ctx, offer.JID)
	}
	if err != nil {
		return nil // the next round tries again
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.open[offer.JID]
	if !found && d != nil && time.Since(d.opened) > time.Minute { // not one that is just being stored
		s.log.Error("a queued job has been pushed out of the store, and is not delivered further: raise bus.max_size",
			"jid", offer.JID, "dropped", loglimit.DroppedJob)
		delete(s.open, offer.JID)
	}
	if !found || d == nil {
		return nil
	}
	return slices.DeleteFunc(offer.To, func(id subject.MinionID) bool {
		_, returned := j.returned[id]
		return returned || !d.expects(id) && s.Keys.Age(id) < s.Events.Log.AgeOf(stored).Total()
	})
}

// informed reports whether this master has heard what the others in reach have delivered.
func (s *Service) informed() bool {
	if s.Health.Salvaging() {
		return false
	}
	return !s.Members.Clustered() || time.Since(s.Members.Started) > meetingTime &&
		!slices.ContainsFunc(s.Members.Peers(), func(p cluster.Peer) bool { return p.Behind > 0 })
}

// resumeSiteDeliveries takes on the queued jobs for sites whose master is gone.
func (s *Service) resumeSiteDeliveries(ctx context.Context) {
	s.mu.Lock()
	orphans := maps.Clone(s.open)
	maps.DeleteFunc(orphans, func(_ subject.JID, d *delivery) bool {
		return !d.queued || !d.pending() || s.Members.Alive(d.offer.Origin)
	})
	s.mu.Unlock()
	if peers := s.Members.Peers(); len(orphans) == 0 || !s.informed() ||
		len(peers) > 0 && peers[0].Name < s.Members.Name {
		return
	}
	for jid, d := range orphans {
		if record, _ := s.record(ctx, jid); record != nil { // the next round tries again
			s.startSiteDeliveries(*record, d)
		}
	}
}
