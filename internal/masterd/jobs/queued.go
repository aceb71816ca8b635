package jobs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A queued job is in the log, with a record of each delivery, so that it
// outlives its master. While that master is in reach it still takes the claims.

// meetingTime is how long a master that has just started waits to hear what the others have delivered.
const meetingTime = 4 * time.Second

func (s *Service) loadQueued(ctx context.Context) error {
	for r, err := range s.node.Events.Scan(ctx, bus.QueuedSubject(bus.AllJobs), 0) {
		if err != nil {
			return err
		}
		s.apply(r)
	}
	s.mu.Lock()
	jids := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, jid := range jids {
		for r, err := range s.node.Events.Scan(ctx, bus.DeliveredSubject(jid), 0) {
			if err != nil {
				return err
			}
			s.apply(r)
		}
	}
	return nil
}

// applyQueued takes in a queued job or a delivery of one. The caller holds s.mu.
func (s *Service) applyQueued(jid bus.JID, r bus.Record) {
	var queued bus.Queued
	var delivered []bus.MinionID
	var err error
	switch d := s.open[jid]; {
	case r.Subject == bus.QueuedSubject(jid) && d == nil:
		if err = r.Decode(&queued); err == nil && time.Now().Before(queued.Until) {
			d = newDelivery(queued.Offer)
			d.queued, d.deadline = true, queued.Until
			d.addSiteDeliveries(queued.SiteDeliveries)
			s.open[jid] = d
		}
	case r.Subject == bus.DeliveredSubject(jid) && d != nil:
		err = r.Decode(&delivered)
		for _, id := range delivered {
			d.written[id] = true
			if site, ok := bus.SyndicOf(id); ok && d.siteDeliveries[site] != nil {
				d.siteDeliveries[site].sent, d.siteDeliveries[site].done = true, true
			}
		}
	}
	if err != nil {
		delete(s.open, jid)
		s.log.Error("a record of a queued job is damaged, so the job is not delivered further", "jid", jid, "error", err, "dropped", loglimit.DroppedJob)
	}
}

// offerQueued offers the queued jobs to minions that this master holds: to the given ones, or else to all that are expected.
func (s *Service) offerQueued(ctx context.Context, ids []bus.MinionID) {
	var offers []bus.Offer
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
	var ready []bus.Offer
	for _, offer := range offers {
		if !s.node.Alive(offer.Origin) {
			if offer.Origin = s.node.Boot; !s.informed() {
				continue
			}
		}
		if offer.To = s.stillOwed(ctx, offer); len(offer.To) > 0 {
			ready = append(ready, offer)
		}
	}
	s.sendInOrder(ctx, ready)
}

// stillOwed leaves out the minions that have returned, and those that were accepted after the job.
func (s *Service) stillOwed(ctx context.Context, offer bus.Offer) []bus.MinionID {
	stored, found, err := s.node.Events.Last(ctx, bus.QueuedSubject(offer.JID))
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
		s.log.Error("a queued job has been pushed out of the store, and is not delivered further: raise bus.max_size", "jid", offer.JID, "dropped", loglimit.DroppedJob)
		delete(s.open, offer.JID)
	}
	if !found || d == nil {
		return nil
	}
	return slices.DeleteFunc(offer.To, func(id bus.MinionID) bool {
		_, returned := j.returned[id]
		return returned || !d.expects(id) && s.node.Keys.Written(id) > stored.ID.Tick
	})
}

// informed reports whether this master has heard what the others in reach have delivered.
func (s *Service) informed() bool {
	if s.node.Salvaging() {
		return false
	}
	return !s.node.Clustered() || time.Since(s.node.Started) > meetingTime &&
		!slices.ContainsFunc(s.node.Peers(), func(p bus.Peer) bool { return p.Behind > 0 })
}

// resumeSiteDeliveries takes on the queued jobs for sites whose master is gone.
func (s *Service) resumeSiteDeliveries(ctx context.Context) {
	s.mu.Lock()
	orphans := maps.Clone(s.open)
	maps.DeleteFunc(orphans, func(_ bus.JID, d *delivery) bool { return !d.queued || !d.pending() || s.node.Alive(d.offer.Origin) })
	s.mu.Unlock()
	if peers := s.node.Peers(); len(orphans) == 0 || !s.informed() || len(peers) > 0 && peers[0].Name < s.node.Name {
		return
	}
	for jid, d := range orphans {
		if record, _ := s.record(ctx, jid); record != nil { // the next round tries again
			s.startSiteDeliveries(*record, d)
		}
	}
}
