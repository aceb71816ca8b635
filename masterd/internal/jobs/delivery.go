package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/delivery"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// dispatch is a job on its way to the minions. Its fields are under Service.mu.
type dispatch struct {
	*delivery.Ledger
	offer    subject.Offer   // To is sorted
	compound *target.Matcher // the target of an offer to everyone, if it is of that kind
	opened   time.Time
	repeats  int
	deadline time.Time
	queued   bool
	batch    bool
	// repeatable says that it may be asked for again, of another master, and quiet that it leaves no records.
	repeatable, quiet bool
	// alone is Members.Meetings plus one, if this master published the job with no other in reach.
	alone uint64
	// abandoned marks a queued job that is no longer kept. After a restore or damage, the log may lack who has had it.
	abandoned bool
	// unread says that the log may hold records of it that the ledger lacks.
	unread         bool
	siteDeliveries map[string]*siteDelivery
	// ordering counts, by site, the deliveries that are under way.
	ordering map[string]int
	expected []subject.MinionID // below stock syndics, as ID@SITE
}

// newDispatch returns one that offers nothing yet.
func (s *Service) newDispatch(record subject.Job) *dispatch {
	own := record.Origin == s.Members.Boot
	return &dispatch{
		Ledger: delivery.New(record, own), offer: subject.Offer{JID: record.JID, Origin: record.Origin},
		opened: time.Now(), queued: record.Queued, batch: record.Batch,
		repeatable: record.Queued || record.Batch || !own, ordering: map[string]int{},
	}
}

// dispatchOf returns the dispatch of a job, which it reads from the log if need be. It is nil if no master here sent the job.
func (s *Service) dispatchOf(ctx context.Context, j *job) (*dispatch, error) {
	s.mu.Lock()
	if j.record == nil || j.record.Origin == "" {
		s.mu.Unlock()
		return nil, nil
	}
	d := cmp.Or(j.delivery, s.open[j.record.JID])
	if d == nil {
		// This boot has forgotten whom it granted, so the whole first wave counts as written.
		record := *j.record
		record.Origin = ""
		d = s.newDispatch(record)
		d.offer.Origin = j.record.Origin
		d.unread, d.abandoned = true, record.Queued
	}
	j.delivery = d // before the log is read, so that apply adds what comes meanwhile
	unread := d.unread
	s.mu.Unlock()
	if !unread {
		return d, nil
	}
	return d, s.readDelivery(ctx, d)
}

func (s *Service) readDelivery(ctx context.Context, d *dispatch) error {
	for _, filter := range d.Subjects() {
		for r, err := range s.Events.Log.Scan(ctx, filter, 0) {
			if err != nil {
				return err
			}
			s.apply(r)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	d.unread = false
	return nil
}

// applyDelivery takes in a record of who has been written a job, or has not. The caller holds s.mu.
func (s *Service) applyDelivery(jid subject.JID, r store.Record) {
	d := s.open[jid]
	if j := s.jobs[jid]; d == nil && j != nil {
		d = j.delivery
	}
	if d == nil {
		return
	}
	if err := d.Apply(r); err != nil {
		delete(s.open, jid)
		s.log.Error("a record of a job's delivery is damaged, so the job is not delivered further", "jid", jid,
			"error", err, "dropped", loglimit.DroppedJob)
	}
	for site, e := range d.siteDeliveries {
		e.sent = e.sent || d.Written(subject.Relay(site))
		e.done = e.done || !d.Owes(subject.Relay(site))
	}
}

// note stores what a ledger has decided, also with another master.
func (s *Service) note(ctx context.Context, d *dispatch, records []store.Record) error {
	if len(records) == 0 || d.quiet {
		return nil
	}
	if err := s.Events.Log.Append(ctx, records...); err != nil {
		return err
	}
	s.awaitCopy(ctx, d)
	return ctx.Err()
}

func (s *Service) awaitCopy(ctx context.Context, d *dispatch) {
	if d.repeatable {
		s.Events.Log.InsistOnCopy(ctx)
	} else {
		s.Events.Log.AwaitCopy(ctx)
	}
}

// first returns the first offer of a job. The caller holds s.mu.
func (d *dispatch) first() subject.Offer {
	offer := d.offer
	if offer.Everyone {
		offer.To = nil
	}
	return offer
}

func (d *dispatch) expects(id subject.MinionID) bool {
	_, found := slices.BinarySearch(d.offer.To, id)
	return found
}

// rulesOut reports whether a compound target excludes a minion by its id, whatever its grains and pillar are.
func (d *dispatch) rulesOut(id subject.MinionID) bool {
	return d.compound != nil && d.compound.Judge(target.Minion{ID: id}) == target.NoMatch
}

// readTarget takes the target from the offer, for rulesOut.
func (d *dispatch) readTarget() {
	if !d.offer.Everyone {
		return
	}
	if load := wire.Entries(d.offer.Load); load.Text("tgt_type") == "compound" {
		d.compound, _ = target.Compile(load.Get("tgt").Value(), "compound", target.Options{}) // or the minions judge
	}
}

// owes reports whether a minion can still be given the job.
func (d *dispatch) owes(id subject.MinionID) bool {
	_, relay := subject.SyndicOf(id)
	return d.Owes(id) && (d.expects(id) || d.offer.Everyone && !relay && !d.rulesOut(id))
}

// again returns an offer for those of the minions that are owed the job, and whether there are any.
func (d *dispatch) again(ids []subject.MinionID) (subject.Offer, bool) {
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
func (d *dispatch) undelivered(stage subject.Stage, reason string) string {
	if stage == subject.StageQueued {
		return reason + "; the job is queued for it until " + d.deadline.UTC().Format("2006-01-02 15:04:05 UTC")
	}
	return reason + "; the job was not delivered"
}

// send offers a job to this master's bridge and then to the others, so a minion that several hold gets it from here.
func (s *Service) send(ctx context.Context, offer subject.Offer) {
	// The job is stored, so it goes out even if its caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if !s.Members.Alive(offer.Origin) {
		if offer.Origin = s.Members.Heir(); offer.Origin == "" {
			return
		}
	}
	_, err := subject.Deliver.CallNode(ctx, s.conn, s.Members.Boot, offer)
	if errors.Is(err, rpc.ErrNoService) {
		err = nil
	}
	if s.hasOtherBridges() && offer.Origin == s.Members.Boot {
		err = errors.Join(err, subject.Offers.Publish(s.conn, offer))
	}
	if err != nil {
		s.warnings.Warn(s.log, "send", "a job may not have reached all bridges", "jid", offer.JID, "error", err,
			"dropped", loglimit.DroppedJob)
	}
}

// hasOtherBridges reports whether a bridge in another process may hold minions.
func (s *Service) hasOtherBridges() bool {
	return s.Members.Clustered() || s.cfg.Bus.Separates(string(subject.Bridge))
}

func (s *Service) claim(ctx context.Context, claim subject.Claim) (grant subject.Grant, err error) {
	heir := s.Members.Heir()
	s.mu.Lock()
	d := s.open[claim.JID]
	if d == nil || d.unread || !time.Now().Before(d.deadline) || !s.answersFor(d, heir) {
		s.mu.Unlock()
		return grant, nil
	}
	var entries []subject.MinionID
	for _, id := range claim.Minions {
		entry, granted := id, d.owes(id) && s.Keys.Accepted(id)
		if syndic, relay := subject.SyndicOf(id); relay {
			entry, granted = s.claimRelay(d, id, syndic)
		}
		// A batch goes through a stock syndic many times.
		if _, relay := subject.SyndicOf(entry); granted && (!relay || !d.batch) {
			entries = append(entries, entry)
		}
		// The other host of a cloned id may be at another bridge.
		cloned := !claim.Again && (granted || d.Granted(id)) && s.hosts(id) > 1
		if cloned {
			grant.Cloned = append(grant.Cloned, id)
		}
		if granted || cloned {
			grant.Minions = append(grant.Minions, id)
		}
	}
	records := d.Grant(entries)
	grant.Within, grant.Age = time.Until(d.deadline), time.Since(d.opened)
	s.mu.Unlock()
	if err := s.note(ctx, d, records); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		d.Revoke(entries)
		return subject.Grant{}, err
	}
	return grant, nil
}

// answersFor reports whether this master decides on a job: as the one that published it, or as its heir.
func (s *Service) answersFor(d *dispatch, heir rpc.BootID) bool {
	if s.Members.Alive(d.offer.Origin) {
		return d.offer.Origin == s.Members.Boot
	}
	return heir == s.Members.Boot && !s.Health.Salvaging()
}

// hosts returns how many hosts use an id.
func (s *Service) hosts(id subject.MinionID) int {
	clone, _ := s.Clones.Get(id)
	return max(len(clone.Addresses), 1)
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
	if notice.Master == s.Members.Boot {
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
