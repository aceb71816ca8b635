package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	siteDeliveryRetry = 100 * time.Millisecond
	// orderTimeout is how long a site has to say that it has taken a job.
	orderTimeout = 20 * time.Second
)

// siteDelivery is a job's way to one direct site. Its fields are under Service.mu.
type siteDelivery struct {
	subject.SiteDelivery
	running bool // a goroutine is on it
	sent    bool // it may have reached the site from this master
	done    bool // the site has answered, or the caller has heard that it never will
	// inherited says that the job is another master's, which may have sent it.
	inherited bool
	// again marks a wave of a batch that an earlier driver may have sent.
	again bool
	// deadline is that of a wave. Later waves move the dispatch's own.
	deadline time.Time
	refusal  string
}

func (d *dispatch) addSiteDeliveries(siteDeliveries []subject.SiteDelivery) {
	d.siteDeliveries = map[string]*siteDelivery{}
	for _, e := range siteDeliveries {
		if d.queued {
			e.Barred = nil
		}
		d.siteDeliveries[e.Site] = &siteDelivery{
			SiteDelivery: e, sent: d.Written(subject.Relay(e.Site)), done: !d.Owes(subject.Relay(e.Site)),
			inherited: !d.Own(),
		}
	}
}

// pending reports whether a site can still be given the job.
func (d *dispatch) pending() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(d.siteDeliveries)), func(e *siteDelivery) bool {
		return !e.done
	})
}

// deadlineOf returns when a site may no longer be given the job. The caller holds s.mu.
func (d *dispatch) deadlineOf(e *siteDelivery) time.Time { return cmp.Or(e.deadline, d.deadline) }

// startSiteDeliveries sends a job to each site that has yet to get it.
func (s *Service) startSiteDeliveries(record subject.Job, d *dispatch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range d.siteDeliveries {
		if !e.running && !e.done && s.life.Err() == nil {
			e.running = true
			d.ordering[e.Site]++
			s.siteDeliveries.Go(func() { s.runSiteDelivery(record, d, e) })
		}
	}
}

// runSiteDelivery tries until the deadline. Once the job may have arrived it is not sent
// again, unless it is queued. The site then drops it if any of its masters in reach knows the id.
func (s *Service) runSiteDelivery(record subject.Job, d *dispatch, e *siteDelivery) {
	for {
		if head, _ := s.Sites.Get(e.Site); head.Stock {
			s.orderStock(record, d, e)
		} else if link, up := s.Sites.Link(e.Site); up {
			s.order(record, d, e, link)
		}
		s.mu.Lock()
		over := e.done || e.sent && !d.queued || time.Now().After(d.deadlineOf(e))
		if over {
			d.ordering[e.Site]--
		}
		s.mu.Unlock()
		if over {
			return
		}
		select {
		case <-time.After(siteDeliveryRetry):
		case <-s.life.Done():
			return
		}
	}
}

func (s *Service) order(record subject.Job, d *dispatch, e *siteDelivery, link cluster.SiteLink) {
	ctx, cancel := context.WithTimeout(s.life, orderTimeout)
	defer cancel()
	inherited, err := s.noteOrder(ctx, d, e)
	if err != nil {
		return // the store says what is wrong with it
	}
	s.mu.Lock()
	sentBefore, over := e.sent, e.done || !d.Owes(subject.Relay(e.Site))
	e.sent = e.sent || !over
	deadline := d.deadlineOf(e)
	s.mu.Unlock()
	if over {
		return
	}
	request := subject.JobRequest{
		Caller: subject.Caller{User: record.Caller.User, Parent: record.Caller.Parent}, JID: record.JID, Barred: e.Barred,
		Target: e.Target, Function: record.Function, Args: record.Args, Returner: record.Returner, Extra: record.Extra,
		Wave: record.Batch, Resend: e.again || !record.Batch && (inherited || sentBefore),
	}
	if d.queued {
		request.QueueFor = time.Until(deadline)
	}
	_, err = cluster.AskLink(ctx, s.Sites, link, subject.OrderBelow, subject.Order{
		Request: request, By: link.AgeAt(deadline),
	})
	code := rpc.CodeOf(err)
	refused := code != "" && code != rpc.UnknownOutcome
	refusal := ""
	if answer, ok := errors.AsType[*rpc.Error](err); ok && refused {
		refusal = answer.Text
	}
	if err == nil && d.queued {
		s.Events.Log.Offer(store.NewRecord(subject.DeliveredSubject(record.JID),
			[]subject.MinionID{subject.Relay(e.Site)}))
	} else if refused {
		s.warnings.Warn(s.log, "order "+e.Site, "a site did not take a job", "site", e.Site, "jid", record.JID,
			"reason", refusal, "dropped", loglimit.DroppedJob)
	} else if code == rpc.UnknownOutcome {
		s.warnings.Warn(s.log, "unsure "+e.Site, "it is unknown whether a site has a job", "site", e.Site,
			"jid", record.JID, "reason", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e.sent = sentBefore || !errors.Is(err, rpc.ErrNoService)
	e.done = e.done || err == nil || refused && !d.queued
	e.refusal = refusal
}

// noteOrder reports whether another master may have given a site the job. A queued job's first order is in the log
// before it is sent, so that a master which takes the job over knows.
func (s *Service) noteOrder(ctx context.Context, d *dispatch, e *siteDelivery) (inherited bool, _ error) {
	site := subject.Relay(e.Site)
	s.mu.Lock()
	ordered := d.Ordered(site)
	s.mu.Unlock()
	if !d.queued || ordered {
		return e.inherited, nil
	}
	note := store.NewRecord(subject.UnsentSubject(d.offer.JID), subject.Unsent{Ordered: []subject.MinionID{site}})
	return false, s.note(ctx, d, []store.Record{note})
}

// orderStock has a bridge write the job to one of a site's stock syndics. The bridge's claim ends the site delivery.
func (s *Service) orderStock(record subject.Job, d *dispatch, e *siteDelivery) {
	relays := s.Sites.RelayOf(e.Site)
	record.Target = e.Target
	if load, err := s.loadOf(record); err == nil && len(relays) > 0 {
		s.send(s.life, subject.Offer{
			JID: record.JID, Origin: record.Origin, Load: load.Marshal(), To: relays, Again: true,
		})
	}
}

// claimRelay reports whether a stock syndic is to be written a job, and its entry in the ledger. The caller holds s.mu.
func (s *Service) claimRelay(d *dispatch, relay, syndic subject.MinionID) (entry subject.MinionID, granted bool) {
	grant, _ := s.Sites.Grants.Get(syndic)
	switch e := d.siteDeliveries[grant.Site]; {
	case !s.Sites.Granted(syndic, grant):
		return "", false
	case e != nil && !e.done && d.Owes(subject.Relay(e.Site)):
		e.sent, e.done = true, true
		return subject.Relay(e.Site), true
	}
	return relay, d.quiet && d.owes(relay)
}

// noteExpected records whom a job has reached below a stock syndic.
func (s *Service) noteExpected(notice subject.Expectation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j := s.jobs[notice.JID]; j != nil && j.delivery != nil && len(notice.Minions) > 0 {
		if _, site := subject.Split(notice.Minions[0]); j.delivery.siteDeliveries[site] != nil {
			expected := append(j.delivery.expected, notice.Minions...)
			j.delivery.expected = slices.Compact(slices.Sorted(slices.Values(expected)))
		}
	}
}

func (s *Service) expected(ctx context.Context, jid subject.JID) (names []subject.MinionID, _ error) {
	var qualified, branches []string
	s.mu.Lock()
	if j := s.jobs[jid]; j != nil && j.delivery != nil {
		qualified = slices.Clone(j.delivery.expected)
		branches = slices.Collect(maps.Keys(j.delivery.siteDeliveries))
	}
	s.mu.Unlock()
	sites := s.Sites
	for _, branch := range branches {
		if !slices.ContainsFunc(sites.All(), func(h subject.SiteInventory) bool {
			return h.Stock && h.Branch == branch && h.Parent != ""
		}) {
			continue
		}
		below, err := cluster.AskSite(ctx, s.Sites, branch, subject.ExpectedBelow, jid)
		if err != nil {
			s.warnings.Warn(s.log, "expected "+branch, "cannot learn whom a job has reached below a stock syndic",
				"jid", jid, "error", err)
		}
		for _, name := range below {
			if id, site := sites.Find(name); s.branchOf(site) == branch {
				qualified = append(qualified, id+"@"+site)
			}
		}
	}
	for _, name := range qualified {
		names = append(names, sites.Name(subject.Split(name)))
	}
	return names, nil
}

func (s *Service) branchOf(site string) string {
	head, _ := s.Sites.Get(site)
	return head.Branch
}

// takeSyndicReturns stores what a syndic has gathered by Salt's protocol, as returns of its site.
func (s *Service) takeSyndicReturns(ctx context.Context, syndic subject.MinionID, load wire.Fields) (any, error) {
	for _, item := range load.Get("load").Items() {
		gathered, _ := wire.Split(item)
		jid := gathered.Text("jid")
		returns := wire.Entries(gathered.Get("return"))
		report := subject.StockReport{Syndic: syndic}
		for _, entry := range returns {
			report.Minions = append(report.Minions, entry.Key)
		}
		site, err := subject.NoteStock.Call(ctx, s.conn, report)
		if site == "" {
			return false, err
		}
		if kind, _, _ := subject.ParseQuietJID(jid); kind != 0 {
			continue
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(256) // so that they share commits
		for _, entry := range returns {
			ret, malformed := wire.Split(entry.Value)
			if malformed != nil || !wire.ValidID(entry.Key) || !validJID(jid) {
				s.warnings.Warn(s.log, "below "+syndic, "dropped a syndic's return that is malformed", "syndic", syndic,
					"dropped", loglimit.DroppedReturn)
				continue
			}
			ret.Set("jid", jid)
			ret.Set("id", entry.Key)
			ret.Set("fun", gathered.Get("fun"))
			group.Go(func() error { return s.storeReturn(ctx, jid, entry.Key, site, ret) })
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
