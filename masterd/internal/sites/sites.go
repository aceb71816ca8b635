// Package sites is a master's end of the links in a hierarchy. For the sites
// below, it grants names and credentials and takes in their minions and records.
// For the level above, it gives this site's syndic what is to go up.
//
// A site speaks only for itself and what is below it. Each has a connection and
// a share of the store of its own, so one that floods is slowed and no other is.
package sites

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/feed"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Sites   *cluster.Sites
	Events  *cluster.Events
	Budget  *cluster.Budget
	State   *store.State
	Clock   *store.Clock
	Gate    cluster.Gate
	Connect func(name string) (*rpc.Conn, error)
	Keys    cluster.Keys
	Feed    feed.Deps
}

// Service is the sites service.
type Service struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	ring     *keyring.Ring
	log      hclog.Logger
	warnings loglimit.Log
	changed  chan struct{}
	sender   *feed.Sender
	receiver *feed.Receiver

	deciding sync.Mutex // held while a name, a grant or an inventory is checked and stored

	mu       sync.Mutex
	branches map[string]*branch
}

// New subscribes, also for the sites that were granted before.
func New(
	ctx context.Context, cfg *config.Master, deps Deps, conn *rpc.Conn, ring *keyring.Ring, log hclog.Logger,
) (*Service, error) {
	if err := subject.CheckSiteName(cfg.Bus.Site); err != nil && cfg.Bus.Site != "" {
		return nil, cfg.Errorf("bus:site", "is wrong: %v", err)
	}
	s := &Service{
		cfg: cfg, Deps: deps, conn: conn, ring: ring, log: log,
		changed: make(chan struct{}, 1), branches: map[string]*branch{},
		receiver: &feed.Receiver{Deps: deps.Feed, Keeps: cfg.KeepJobsSeconds, Log: log},
	}
	wake := func(id subject.MinionID) {
		if _, syndic := deps.Sites.Grants.Get(id); syndic {
			select {
			case s.changed <- struct{}{}:
			default:
			}
		}
	}
	deps.Keys.Watch(wake)
	deps.Sites.Grants.Watch(wake)
	deps.Sites.Admissions.Watch(wake)
	var err error
	if len(cfg.SyndicMaster) > 0 {
		_, err = s.identify(ctx, subject.Naming{})
	}
	return s, errors.Join(err, s.adoptSyndics(ctx), s.openBranches(),
		subject.ListSyndics.Serve(conn, 4, s.listSyndics),
		subject.DecideSyndic.Serve(conn, 4, s.decide),
		subject.Identify.Serve(conn, 16, s.identify),
		s.serveFeeds(conn),
		subject.NoteStock.Serve(conn, 64, s.noteStock),
		subject.ServeCommands(conn, 64, map[subject.Command]subject.CommandHandler{
			subject.CmdSite: s.grant, subject.CmdSyndicEvent: s.stockEvents,
		}),
	)
}

// Run follows the grants and the links until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	defer func() {
		s.mu.Lock()
		open := slices.Collect(maps.Values(s.branches))
		s.mu.Unlock()
		for _, b := range open {
			b.conn.Close()
		}
	}()
	ticker, forget := time.NewTicker(time.Second), time.NewTicker(time.Hour)
	defer ticker.Stop()
	defer forget.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.changed:
		case <-forget.C:
			if err := s.sender.Forget(ctx, s.cfg.KeepJobsSeconds); err != nil {
				s.log.Debug("cannot remove old positions of forwarded records from the store", "error", err)
			}
		case <-ctx.Done():
			return nil
		}
		if err := s.review(ctx); err != nil && ctx.Err() == nil {
			s.warnings.Warn(s.log, "review", "cannot keep the record of sites current", "error", err)
		}
	}
}

// review cuts the links that have lost their grant, forgets their sites, and records which links are down.
func (s *Service) review(ctx context.Context) error {
	// A master without order_masters grants nothing, and must not take that for the end of the others' sites.
	granted, kept := map[string]bool{}, map[string]bool{}
	s.deciding.Lock()
	defer s.deciding.Unlock()
	stale := s.lapsedAdmissions()
	for syndic, grant := range s.Sites.Grants.All() {
		switch admission, _ := s.Sites.Admissions.Get(syndic); {
		case s.Sites.Granted(syndic, grant):
			granted[grant.Site], kept[grant.Site] = true, true
		case admission == subject.SyndicRemoved || !s.Keys.Accepted(syndic):
			stale = append(stale, s.Sites.Grants.Deletion(syndic))
		case !s.cfg.OrderMasters:
			kept[grant.Site] = true
		case len(s.Members.Peers()) == 0: // another master may have other options
			stale = append(stale, s.Sites.Grants.Deletion(syndic))
		}
	}
	if len(granted)+len(stale) == 0 && !s.Sites.Any() && len(s.branches) == 0 {
		return nil
	}
	s.Gate.CutLinks()
	err := s.openBranches()
	peers := s.Members.Peers()
	if slices.ContainsFunc(peers, s.yieldsTo) {
		for site := range granted {
			s.Sites.TakeLapse(site)
		}
		return err
	}
	// What a master that has just started or is behind has not heard yet is not gone.
	if s.Members.Clustered() && time.Since(s.Members.Started) < rpc.LinkSilence || cluster.Lags(peers) {
		return err
	}
	inventories := s.Sites.Inventories
	for key, row := range inventories.All() {
		head, named := s.Sites.Get(row.Site)
		switch since := s.Sites.DownSince(row); {
		case !kept[row.Branch], named && head.Branch != row.Branch: // or planted before the name had an owner
			stale = append(stale, inventories.Deletion(key))
		case key == row.Branch:
			lapsed := s.Sites.TakeLapse(key) // after DownSince, or an outage that ends in between is told twice
			if since.IsZero() != row.Down.IsZero() {
				if since.IsZero() {
					s.tell(key, "up")
				} else {
					s.tell(key, "down")
				}
				row.Down = since
				stale = append(stale, inventories.Record(key, row))
			} else if lapsed && since.IsZero() { // it began and ended between two reviews
				s.tell(key, "down")
				s.tell(key, "up")
			}
		}
	}
	if len(stale) == 0 {
		return err
	}
	return errors.Join(err, s.State.Append(ctx, stale...))
}

// yieldsTo reports whether a peer comes before this master in keeping the record of sites and telling of outages.
func (s *Service) yieldsTo(peer cluster.Peer) bool {
	if peer.TakesSyndics != s.cfg.OrderMasters {
		return peer.TakesSyndics
	}
	return peer.Name < s.Members.Name
}

func (s *Service) tell(site, state string) {
	s.log.Warn("the link of a site is "+state, "site", site)
	s.Events.Note(subject.NewEvent("natron/site/"+site+"/"+state, value.NewDict("site", site)))
}

// openBranches listens for each site that has a link's credentials, and for no other.
func (s *Service) openBranches() (err error) {
	wanted := map[string]bool{}
	for syndic, grant := range s.Sites.Grants.All() {
		wanted[grant.Site] = wanted[grant.Site] || grant.Key != "" && s.Sites.Granted(syndic, grant)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for site, b := range s.branches {
		if !wanted[site] {
			go b.conn.Close() // its handlers may be waiting for the caller
			delete(s.branches, site)
		}
	}
	for site, wants := range wanted {
		if wants && s.branches[site] == nil {
			b, failed := s.openBranch(site)
			err = errors.Join(err, failed)
			if failed == nil {
				s.branches[site] = b
			}
		}
	}
	return err
}
