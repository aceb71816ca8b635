package jobs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// delivery tracks who has been given a job. Its fields are under Service.mu.
type delivery struct {
	offer    subject.Offer // To is sorted
	opened   time.Time
	repeats  int
	deadline time.Time
	queued   bool
	written  map[subject.MinionID]bool
	barred   map[subject.MinionID]bool
	// blind holds, by bridge, the addresses of connections that got the job before they had said who they are.
	blind          map[rpc.BootID][]string
	siteDeliveries map[string]*siteDelivery
	expected       []subject.MinionID // below stock syndics, as ID@SITE
}

func newDelivery(offer subject.Offer) *delivery {
	return &delivery{
		offer: offer, opened: time.Now(), written: make(map[subject.MinionID]bool, len(offer.To)),
		barred: map[subject.MinionID]bool{}, blind: map[rpc.BootID][]string{},
	}
}

// first returns the first offer of a job.
func (d *delivery) first() subject.Offer {
	offer := d.offer
	if offer.Everyone {
		offer.To = nil
	}
	return offer
}

func (d *delivery) expects(id subject.MinionID) bool {
	_, found := slices.BinarySearch(d.offer.To, id)
	return found
}

// owes reports whether a minion can still be given the job.
func (d *delivery) owes(id subject.MinionID) bool {
	_, relay := subject.SyndicOf(id)
	return !d.written[id] && !d.barred[id] && (d.offer.Everyone && !relay || d.expects(id))
}

// again returns an offer for those of the minions that are owed the job, and whether there are any.
func (d *delivery) again(ids []subject.MinionID) (subject.Offer, bool) {
	offer := d.offer
	offer.To = nil
	offer.Everyone = false
	offer.Again = true
	for _, id := range ids {
		if d.owes(id) {
			offer.To = append(offer.To, id)
		}
	}
	return offer, len(offer.To) > 0 && time.Now().Before(d.deadline)
}

// undelivered completes the reason why a minion is not connected.
func (d *delivery) undelivered(reason string) string {
	if d.queued {
		return reason + "; the job is queued for it until " + d.deadline.UTC().Format("2006-01-02 15:04:05 UTC")
	}
	return reason + "; the job was not delivered"
}

// send offers a job to this master's bridge and then to the others, so a minion that several hold gets it from here.
func (s *Service) send(ctx context.Context, offer subject.Offer) {
	// The job is stored, so it goes out even if its caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_, err := subject.Deliver.CallNode(ctx, s.conn, s.Members.Boot, offer)
	if errors.Is(err, rpc.ErrNoService) {
		err = nil
	}
	if s.Members.Clustered() && offer.Origin == s.Members.Boot {
		err = errors.Join(err, subject.Offers.Publish(s.conn, offer))
	}
	if err != nil {
		s.warnings.Warn(s.log, "send", "a job may not have reached all bridges", "jid", offer.JID, "error", err,
			"dropped", loglimit.DroppedJob)
	}
}

func (s *Service) claim(ctx context.Context, claim subject.Claim) (grant subject.Grant, err error) {
	s.mu.Lock()
	d := s.open[claim.JID]
	if d == nil || !time.Now().Before(d.deadline) {
		s.mu.Unlock()
		return grant, nil
	}
	grant.Blind = maps.Clone(d.blind)
	delete(grant.Blind, claim.Bridge)
	if len(claim.Blind) > 0 {
		d.blind[claim.Bridge] = append(d.blind[claim.Bridge], claim.Blind...)
	}
	var delivered []subject.MinionID
	for _, id := range claim.Minions {
		granted := d.owes(id) && s.Keys.Accepted(id)
		recorded := id
		if syndic, relay := subject.SyndicOf(id); relay {
			granted, recorded = s.claimRelay(d, id, syndic)
		}
		if granted {
			d.written[id] = true
			grant.Minions = append(grant.Minions, id)
			delivered = append(delivered, recorded)
		}
	}
	grant.Within = time.Until(d.deadline)
	grant.Age = time.Since(d.opened)
	s.mu.Unlock()
	if d.queued && len(grant.Minions) > 0 {
		// Any master may deliver a queued job, so all must learn who has it before it is written.
		if err := s.Events.Log.Append(ctx, store.NewRecord(subject.DeliveredSubject(claim.JID), delivered)); err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, id := range grant.Minions {
				delete(d.written, id)
			}
			return subject.Grant{}, err
		}
		s.Events.Log.AwaitCopy(ctx)
	}
	return grant, nil
}

// arrived offers the open jobs to the minions that have just connected, to any master.
func (s *Service) arrived(notice subject.Presence) {
	var ids []subject.MinionID
	for _, link := range notice.Connections {
		if link.Up {
			ids = append(ids, link.Minion)
		}
	}
	if len(ids) == 0 {
		return
	}
	var offers []subject.Offer
	s.mu.Lock()
	for _, d := range s.open {
		if offer, owed := d.again(ids); owed && !d.queued {
			offers = append(offers, offer)
		}
	}
	s.mu.Unlock()
	if notice.Node == s.Members.Boot {
		s.offerQueued(context.Background(), ids)
	}
	s.sendInOrder(context.Background(), offers)
}

// firstRepeat is when an offer that some minions have not claimed goes out again. The wait doubles, up to 25 s.
const firstRepeat = 400 * time.Millisecond

// repeatOffers makes up for an offer that another master missed while a route was down.
func (s *Service) repeatOffers(ctx context.Context) {
	var offers []subject.Offer
	s.mu.Lock()
	for _, d := range s.open {
		if d.queued || time.Since(d.opened) < firstRepeat<<min(d.repeats, 6)*time.Duration(max(1, d.repeats-5)) {
			continue
		}
		d.repeats++
		if offer, owed := d.again(d.offer.To); owed {
			offers = append(offers, offer)
		}
	}
	s.mu.Unlock()
	s.sendInOrder(ctx, offers)
}

// sendInOrder gives a minion that is owed several jobs the oldest first.
func (s *Service) sendInOrder(ctx context.Context, offers []subject.Offer) {
	slices.SortFunc(offers, func(a, b subject.Offer) int { return strings.Compare(a.JID, b.JID) })
	for _, offer := range offers {
		s.send(ctx, offer)
	}
}
