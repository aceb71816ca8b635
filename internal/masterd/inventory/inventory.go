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
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Service is the inventory service.
type Service struct {
	cfg       *config.Master
	node      *bus.Node
	conn      *bus.Conn
	log       hclog.Logger
	warnings  loglimit.Log
	presence  presence
	mineRules []mineRule

	seed      maphash.Seed
	mineLocks [64]sync.Mutex // a minion's mine is read, changed and written under one of these
}

// New takes in Salt's cache and subscribes. The keys service has to be there first.
func New(ctx context.Context, cfg *config.Master, node *bus.Node, conn *bus.Conn, log hclog.Logger) (s *Service, err error) {
	s = &Service{cfg: cfg, node: node, conn: conn, log: log, seed: maphash.MakeSeed()}
	s.presence.init()
	if s.mineRules, err = parseMineRules(cfg.MineGet); err != nil {
		return nil, cfg.Errorf("mine_get", "cannot be read: %v", err)
	}
	if err := s.adopt(ctx); err != nil {
		return nil, err
	}
	return s, errors.Join(
		bus.PresenceChanges.Subscribe(conn, s.presenceChanged),
		bus.ConnectionReports.Subscribe(conn, s.connectionReported),
		bus.Resolve.Serve(conn, 256, s.resolveEstate),
		bus.ReadInventory.Serve(conn, 16, s.readInventory),
		bus.PresentEverywhere.Serve(conn, 16, s.presentEverywhere),
		bus.SiteTree.Serve(conn, 16, s.siteTree),
		bus.ReadReachability.Serve(conn, 64, s.readReachability),
		bus.Present.Serve(conn, 16, func(context.Context, bus.None) (map[bus.MinionID]string, error) { return s.presence.all(), nil }),
		bus.MaySignIn.Serve(conn, 64, s.maySignIn),
		bus.Learn.Serve(conn, 1024, func(ctx context.Context, data bus.MinionData) (bus.None, error) {
			return bus.None{}, s.learn(ctx, data)
		}),
		bus.DataOf.Serve(conn, 8, s.dataOf),
		bus.ClearData.Serve(conn, 8, s.clear),
		bus.ReadMine.Serve(conn, 64, s.readMine),
		bus.Why.Serve(conn, 16, s.whyAnywhere),
		bus.Status.Serve(conn, 4, s.status),
		bus.Describe.Serve(conn, 16, func(context.Context, bus.None) (bus.MasterStatus, error) { return s.describe(), nil }),
		bus.ServeCommands(conn, 1024, map[bus.Command]bus.CommandHandler{
			bus.CmdMine: s.minePut, bus.CmdMineDelete: s.mineDelete, bus.CmdMineFlush: s.mineFlush, bus.CmdMineGet: s.mineGet,
			bus.CmdRegisterResources: s.registerResources,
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
	if s.cfg.PresenceEvents {
		every(s.cfg.LoopInterval, s.presenceEvents())
	}
	if s.node.Clustered() {
		every(time.Second, s.watchTrees())
	}
	work.Wait()
	return nil
}

// registerResources acknowledges what every 3008 minion sends, mostly empty.
func (s *Service) registerResources(_ context.Context, id bus.MinionID, load wire.Fields) (any, error) {
	if load.Get("resources").Truth() {
		s.warnings.Warn(s.log, "resources "+id, "a minion manages resources, which Natron cannot target: jobs reach only the minion itself", "minion", id)
	}
	return true, nil
}
