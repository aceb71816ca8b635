package jobs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A queued job is in the log, with a record of each delivery, so that it
// outlives its master. While that master is in reach it still takes the claims.

func (s *Service) loadQueued(ctx context.Context) error {
	for r, err := range s.Events.Log.Scan(ctx, subject.QueuedSubject(subject.AllJobs), 0) {
		if err != nil {
			return err
		}
		s.apply(r)
	}
	s.mu.Lock()
	open := slices.Collect(maps.Values(s.open))
	s.mu.Unlock()
	for _, d := range open {
		if err := s.readDelivery(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// applyQueued takes in a job that another boot has queued. The caller holds s.mu.
func (s *Service) applyQueued(jid subject.JID, r store.Record) {
	var queued subject.Queued
	if err := r.Decode(&queued); err != nil {
		s.log.Error("the record of a queued job is damaged, so the job is not delivered further", "jid", jid,
			"error", err, "dropped", loglimit.DroppedJob)
		return
	}
	left := queued.For - s.Events.Log.AgeOf(r).Total()
	if left <= 0 || s.open[jid] != nil || queued.Offer.Origin == s.Members.Boot {
		return
	}
	d := s.newDispatch(subject.Job{JID: jid, Origin: queued.Offer.Origin, Queued: true})
	d.offer, d.deadline = queued.Offer, time.Now().Add(left)
	d.readTarget()
	d.unread = true // a delivery by another master can arrive before the job
	d.addSiteDeliveries(queued.SiteDeliveries)
	s.open[jid] = d
	if j := s.jobs[jid]; j != nil {
		j.delivery = d
	}
}

// offerQueued offers the queued jobs to minions that this master holds: to the given ones, or else to all that are
// expected.
func (s *Service) offerQueued(ctx context.Context, ids []subject.MinionID) {
	s.readUnread(ctx)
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

// readUnread completes the ledgers of the queued jobs that have come from other masters.
func (s *Service) readUnread(ctx context.Context) {
	s.mu.Lock()
	unread := slices.DeleteFunc(slices.Collect(maps.Values(s.open)), func(d *dispatch) bool { return !d.unread })
	s.mu.Unlock()
	for _, d := range unread {
		_ = s.readDelivery(ctx, d) // the next round tries again
	}
}

// held says why the jobs of masters that are gone cannot be sent, or is "".
func (s *Service) held() string {
	switch {
	case s.Health.Salvaging():
		return "this master is refilling a damaged store, and cannot know yet whom they have reached"
	case s.Members.Heir() == "":
		return "this master has been down, and cannot know what the others have delivered meanwhile: " +
			"start them, or take those that are gone for good out of bus.peers and restart it"
	}
	return ""
}

// queuedJobs answers QueuedJobs.
func (s *Service) queuedJobs(context.Context, rpc.None) (jids []subject.JID, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for jid, d := range s.open {
		if d.queued && (d.pending() || slices.ContainsFunc(d.offer.To, d.owes)) {
			jids = append(jids, jid)
		}
	}
	slices.Sort(jids)
	return jids, nil
}

// heldAfter is how long the other masters have to answer before it is logged that queued jobs wait for them.
const heldAfter = 5 * time.Second

// heldJobs returns a warning of the queued jobs that are held back, or "".
func (s *Service) heldJobs(ctx context.Context, _ rpc.None) (string, error) {
	why := s.held()
	if why == "" {
		return "", nil
	}
	jids, _ := s.queuedJobs(ctx, rpc.None{})
	s.mu.Lock()
	defer s.mu.Unlock()
	jids = slices.DeleteFunc(jids, func(jid subject.JID) bool {
		return s.open[jid] == nil || s.Members.Alive(s.open[jid].offer.Origin)
	})
	if len(jids) == 0 {
		return "", nil
	}
	return fmt.Sprintf("%d queued jobs are held back, the first being %s: %s", len(jids), jids[0], why), nil
}

func (s *Service) warnOfHeld(ctx context.Context) {
	if warning, _ := s.heldJobs(ctx, rpc.None{}); warning != "" && time.Since(s.Members.Started) > heldAfter {
		s.warnings.Warn(s.log, "held", warning)
	}
}

// resumeSiteDeliveries takes on the queued jobs for sites whose master is gone.
func (s *Service) resumeSiteDeliveries(ctx context.Context) {
	heir := s.Members.Heir()
	s.mu.Lock()
	orphans := maps.Clone(s.open)
	maps.DeleteFunc(orphans, func(_ subject.JID, d *dispatch) bool {
		return !d.queued || d.unread || !d.pending() || d.offer.Origin == s.Members.Boot || !s.answersFor(d, heir)
	})
	s.mu.Unlock()
	for jid, d := range orphans {
		if record, _ := s.record(ctx, jid); record != nil { // the next round tries again
			s.startSiteDeliveries(*record, d)
		}
	}
}
