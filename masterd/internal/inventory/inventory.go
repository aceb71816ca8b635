// Package inventory knows the minions: their grains, last pillar and mine, who
// is connected to which master, and so whom a target names and why a minion is silent.
//
// No data, no match. A key whose grains or pillar are unknown matches no target
// that depends on them, and is counted as unjudged. A connected minion is asked
// for what is lacking, so only one that is away can stay unjudged.
package inventory

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members   *cluster.Members
	Processes *cluster.Processes
	Sites     *cluster.Sites
	Events    *cluster.Events
	State     *store.State
	Health    cluster.Health
	Secret    func() keyring.Secret
	// Ring holds the master's own keys. A rehearsal has none.
	Ring    *keyring.Ring
	Keys    cluster.Keys
	Denied  *store.Table[string]
	Grains  *store.Table[wire.Compact]
	Pillars *store.Table[[]byte]
	Mines   *store.Table[subject.Mine]
	Clock   *store.Clock
	Seen    *store.Table[subject.LastSeen]
	Clones  *store.Table[subject.Clone]
	// Python reads a cache of Salt's that is not in files. It may be nil.
	Python *pyhost.Host
}

// Service is the inventory service.
type Service struct {
	cfg *config.Master
	Deps
	conn      *rpc.Conn
	log       hclog.Logger
	warnings  loglimit.Log
	presence  presence
	verdicts  *verdicts
	mineRules []mineRule

	seed        maphash.Seed
	mineLocks   [64]sync.Mutex // a minion's mine is read, changed and written under one of these
	mineChanges atomic.Uint64
	mineReplies *cache.LRU[string, mineReply]
}

// New takes in Salt's cache and subscribes. The keys service has to be there first.
func New(
	ctx context.Context, cfg *config.Master, deps Deps, left saltcache.Opener, conn *rpc.Conn, log hclog.Logger,
) (s *Service, err error) {
	s = &Service{cfg: cfg, Deps: deps, conn: conn, log: log, seed: maphash.MakeSeed()}
	s.presence.init()
	s.verdicts = newVerdicts()
	s.Keys.Watch(s.verdicts.change)
	s.Grains.Watch(s.verdicts.change)
	s.Pillars.Watch(s.verdicts.change)
	s.mineReplies = cache.New[string, mineReply](maxMineReplies)
	s.Mines.Watch(func(string) { s.mineChanges.Add(1) })
	if s.mineRules, err = parseMineRules(cfg.MineGet); err != nil {
		return nil, cfg.Errorf("mine_get", "cannot be read: %v", err)
	}
	if err := s.adopt(ctx, left); err != nil {
		return nil, err
	}
	return s, errors.Join(
		subject.PresenceChanges.Subscribe(conn, s.presenceChanged),
		subject.ConnectionReports.Subscribe(conn, s.connectionReported),
		subject.RollAnswers.Serve(conn, 256, s.rollAnswered),
		subject.Resolve.Serve(conn, 256, s.resolveEstate),
		subject.ReadInventory.Serve(conn, 16, s.readInventory),
		subject.PresentEverywhere.Serve(conn, 16, s.presentEverywhere),
		subject.SiteTree.Serve(conn, 16, s.siteTree),
		subject.ReadReachability.Serve(conn, 64, s.readReachability),
		subject.Present.Serve(conn, 16, func(context.Context, rpc.None) (map[subject.MinionID]string, error) {
			return s.presence.all(), nil
		}),
		subject.ReadVersions.Serve(conn, 16, s.readVersions),
		subject.MaySignIn.Serve(conn, 64, s.maySignIn),
		subject.Learn.Serve(conn, 1024, func(ctx context.Context, data subject.MinionData) (rpc.None, error) {
			return rpc.None{}, s.learn(ctx, data)
		}),
		subject.DataOf.Serve(conn, 8, s.dataOf),
		subject.ClearData.Serve(conn, 8, s.clear),
		subject.ReadMine.Serve(conn, 64, s.readMine),
		subject.Why.Serve(conn, 16, s.whyAnywhere),
		subject.Status.Serve(conn, 4, s.status),
		subject.Describe.Serve(conn, 16, func(context.Context, rpc.None) (subject.MasterStatus, error) {
			return s.describe(), nil
		}),
		subject.ServeCommands(conn, 1024, map[subject.Command]subject.CommandHandler{
			subject.CmdMine: s.minePut, subject.CmdMineDelete: s.mineDelete, subject.CmdMineFlush: s.mineFlush,
			subject.CmdMineGet:           s.mineGet,
			subject.CmdRegisterResources: s.registerResources,
		}),
	)
}

// Run does the work that time brings, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	var work sync.WaitGroup
	every := func(interval time.Duration, f func(context.Context)) {
		work.Go(func() {
			ticker := time.NewTicker(interval)
			defer ticker.Stop()
			for {
				select {
				case <-ticker.C:
					f(ctx)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	every(time.Second, s.review)
	every(time.Second, s.refill)
	work.Go(func() { s.callRolls(ctx) })
	work.Go(func() { s.currentRoster() }) // so that the first target need not wait for it
	if s.cfg.PresenceEvents {
		every(s.cfg.LoopInterval, s.presenceEvents())
	}
	if s.Members.Clustered() {
		every(time.Second, s.watchTrees())
	}
	work.Wait()
	return nil
}

// registerResources acknowledges what every 3008 minion sends, mostly empty.
func (s *Service) registerResources(_ context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	if load.Get("resources").Truth() {
		s.warnings.Warn(s.log, "resources "+id,
			"a minion manages resources, which Natron cannot target: jobs reach only the minion itself", "minion", id)
	}
	return true, nil
}
