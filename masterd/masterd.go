// Package masterd makes a master's decisions: which keys are trusted, whom a target names, who may run what, and what
// is stored. Each is a service in a package below internal.
//
// The services live beside the store, and each is handed the tables that it uses. They reach one another, and the
// other parts, only through subjects.
//
// This package serves Natron's own wiring and changes with it. Only bus/client is supported for outside programs.
package masterd

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/feed"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/access"
	"github.com/natron-salt/natron/masterd/internal/audit"
	"github.com/natron-salt/natron/masterd/internal/bridges"
	"github.com/natron-salt/natron/masterd/internal/events"
	"github.com/natron-salt/natron/masterd/internal/files"
	"github.com/natron-salt/natron/masterd/internal/inventory"
	"github.com/natron-salt/natron/masterd/internal/jobs"
	"github.com/natron-salt/natron/masterd/internal/keys"
	"github.com/natron-salt/natron/masterd/internal/localclient"
	"github.com/natron-salt/natron/masterd/internal/logins"
	"github.com/natron-salt/natron/masterd/internal/parts"
	pillard "github.com/natron-salt/natron/masterd/internal/pillar"
	"github.com/natron-salt/natron/masterd/internal/reports"
	"github.com/natron-salt/natron/masterd/internal/rollouts"
	"github.com/natron-salt/natron/masterd/internal/rotation"
	"github.com/natron-salt/natron/masterd/internal/runners"
	"github.com/natron-salt/natron/masterd/internal/saltmirror"
	"github.com/natron-salt/natron/masterd/internal/sites"
)

// Options are what the services need besides the bus.
type Options struct {
	Config *config.Master
	// Ring holds the master's keys. A rehearsal has none, and so no sites, bridges, backup or rotation.
	Ring *keyring.Ring
	Trees
	// Functions returns the execution functions for a template that a runner renders.
	Functions func(pillar *value.Dict) render.Functions
	// ReloadModules has those look for executable modules again.
	ReloadModules func()
	// Timer keeps the time of the schedule option.
	Timer Timer
	// OtherRunners holds the help of the runners that other parts serve, by name.
	OtherRunners map[string]string
}

// Trees read and render Salt's trees.
type Trees struct {
	Files  *fileserver.Server
	Pillar *pillar.Compiler
}

// Start adds all services to a group. The caller holds LockKeys.
func Start(ctx context.Context, g *service.Group, h cluster.Handles, o Options) error {
	cfg := o.Config
	policy, err := access.NewPolicy(cfg)
	if err != nil {
		return err
	}
	saltCache := saltcache.OpenAhead(cfg.Cachedir)
	// The keys come first: the inventory takes in Salt's cache for the minions that are accepted.
	if err := StartKeys(ctx, g, h, cfg); err != nil {
		return err
	}
	if err := StartTrees(g, h, cfg, o.Trees); err != nil {
		return err
	}
	err = g.Add(
		service.New("inventory", func(c *rpc.Conn, log hclog.Logger) (*inventory.Service, error) {
			return inventory.New(ctx, cfg, inventory.Deps{
				Members: h.Members, Sites: h.Sites, Events: h.Events, State: h.State, Health: h.Health,
				Secret: h.Secret, Keys: h.Keys, Denied: h.Denied, Grains: h.Grains, Pillars: h.Pillars,
				Mines: h.Mines, Seen: h.Seen, Clones: h.Clones, Ring: o.Ring, Clock: h.Clock, Processes: h.Processes,
				Python: o.Pillar.Python,
			}, saltCache, c, log)
		}),
		service.New("jobs", func(c *rpc.Conn, log hclog.Logger) (*jobs.Service, error) {
			return jobs.New(ctx, cfg, jobs.Deps{
				Members: h.Members, Sites: h.Sites, Events: h.Events, Budget: h.Budget, Health: h.Health, Keys: h.Keys,
				Clones: h.Clones, Rollouts: h.Rollouts,
			}, c, log)
		}),
		service.New("parts", func(c *rpc.Conn, log hclog.Logger) (*parts.Service, error) {
			return parts.New(cfg, parts.Deps{Members: h.Members, Processes: h.Processes, Readers: h.Readers}, c, log)
		}),
		service.New("audit", func(c *rpc.Conn, log hclog.Logger) (*audit.Service, error) {
			return audit.New(audit.Deps{Members: h.Members, Events: h.Events, Budget: h.Budget}, c, log)
		}),
		service.New("access", func(c *rpc.Conn, log hclog.Logger) (*access.Service, error) {
			return access.New(policy, access.Deps{
				Sites: h.Sites, Events: h.Events, Budget: h.Budget, Secret: h.Secret, Keys: h.Keys, Grains: h.Grains,
				Pillars: h.Pillars, Tokens: h.Tokens, Members: h.Members,
			}, c, log)
		}),
		service.New("reports", func(c *rpc.Conn, log hclog.Logger) (*reports.Service, error) {
			return reports.New(cfg, reports.Deps{
				Members: h.Members, Sites: h.Sites, Events: h.Events, State: h.State, Changes: h.Changes,
				Audit: h.Audit, Highstates: h.Highstates, Pillars: h.Pillars, Secret: h.Secret,
			}, c, log)
		}),
		service.New("logins", func(c *rpc.Conn, log hclog.Logger) (*logins.Service, error) {
			return logins.New(cfg, policy, logins.Deps{
				Members: h.Members, State: h.State, Tokens: h.Tokens, Python: o.Pillar.Python,
			}, c, log)
		}),
		service.New("events", func(c *rpc.Conn, log hclog.Logger) (*events.Service, error) {
			return events.New(cfg, events.Deps{
				Members: h.Members, Sites: h.Sites, Events: h.Events, Budget: h.Budget, State: h.State, Gate: h.Gate,
				Keys: h.Keys, Readers: h.Readers, Followers: h.Followers, AwaitView: h.AwaitView, Processes: h.Processes,
			}, c, log)
		}),
		service.New("localclient", func(c *rpc.Conn, log hclog.Logger) (*localclient.Service, error) {
			return localclient.New(cfg, localclient.Deps{Sites: h.Sites, Events: h.Events}, c, log)
		}),
		service.New("rollouts", func(c *rpc.Conn, log hclog.Logger) (*rollouts.Service, error) {
			secrets := func() []keyring.Secret { return []keyring.Secret{h.Secret()} }
			if o.Ring != nil {
				secrets = o.Ring.Secrets
			}
			return rollouts.New(cfg, rollouts.Deps{
				ID: h.ID, Members: h.Members, Sites: h.Sites, Events: h.Events, State: h.State, Rollouts: h.Rollouts,
				Journals: h.Journals, Controls: h.Controls, Secrets: secrets,
			}, c, log)
		}),
		service.New("runners", func(c *rpc.Conn, log hclog.Logger) (*runners.Service, error) {
			return runners.New(runners.Env{
				Deps:   runners.Deps{Members: h.Members, Sites: h.Sites, Events: h.Events, Budget: h.Budget},
				Config: cfg, Conn: c, Files: o.Files, Pillar: o.Pillar, Functions: o.Functions, Served: o.OtherRunners,
				ReloadModules: o.ReloadModules, Python: o.Pillar.Python,
			}, log)
		}),
	)
	if err == nil {
		err = startConsumers(ctx, g, h, o)
	}
	if err != nil || o.Ring == nil {
		return err
	}
	return g.Add(
		service.New("sites", func(c *rpc.Conn, log hclog.Logger) (*sites.Service, error) {
			return sites.New(ctx, cfg, sites.Deps{Members: h.Members, Sites: h.Sites, Events: h.Events,
				Budget: h.Budget, State: h.State, Clock: h.Clock, Gate: h.Gate, Connect: h.Connect, Keys: h.Keys,
				Feed: feed.DepsOf(h.Events, h.State, h.Tables)}, c, o.Ring, log)
		}),
		service.New("bridges", func(c *rpc.Conn, _ hclog.Logger) (*bridges.Service, error) {
			return bridges.New(cfg, bridges.Deps{
				Members: h.Members, Sites: h.Sites, Clock: h.Clock, Health: h.Health, Ring: o.Ring, Keys: h.Keys,
				Pins: h.Pins,
			}, c)
		}),
		service.New("saltmirror", func(_ *rpc.Conn, log hclog.Logger) (*saltmirror.Service, error) {
			left, _ := saltCache() // the inventory has reported a fault
			return saltmirror.New(cfg, saltmirror.Deps{
				Keys: h.Keys, Grains: h.Grains, Pillars: h.Pillars, Mines: h.Mines, Secret: h.Secret,
			}, left, log), nil
		}),
		service.Handlers("backup", func(c *rpc.Conn, _ hclog.Logger) error {
			return subject.ReadStore.Serve(c, 2, h.ReadStore)
		}),
		service.New("rotation", func(c *rpc.Conn, log hclog.Logger) (*rotation.Service, error) {
			return rotation.New(o.Ring, rotation.Deps{
				Members: h.Members, Sites: h.Sites, Events: h.Events, State: h.State, Gate: h.Gate, Secret: h.Secret,
				Keys: h.Keys, Pins: h.Pins,
			}, c, log)
		}),
	)
}

// StartKeys adds only the keys service, which is all that salt-key needs. The caller holds LockKeys.
func StartKeys(ctx context.Context, g *service.Group, h cluster.Handles, cfg *config.Master) error {
	return g.Add(service.New("keys", func(c *rpc.Conn, log hclog.Logger) (*keys.Service, error) {
		return keys.New(ctx, cfg, keys.Deps{
			Members: h.Members, Events: h.Events, Budget: h.Budget, State: h.State, Clock: h.Clock, Keys: h.Keys,
			Denied: h.Denied, Grains: h.Grains, Pillars: h.Pillars, Mines: h.Mines, Seen: h.Seen, Pins: h.Pins,
			Horizon: h.Horizon,
		}, c, log)
	}))
}

// StartTrees adds only the services for files and pillar, which is all that salt-ssh needs.
func StartTrees(g *service.Group, h cluster.Handles, cfg *config.Master, trees Trees) error {
	return g.Add(
		service.New("files", func(c *rpc.Conn, log hclog.Logger) (*files.Service, error) {
			return files.New(cfg, trees.Files, files.Deps{Events: h.Events}, c, log)
		}),
		service.New("pillar", func(c *rpc.Conn, log hclog.Logger) (*pillard.Service, error) {
			return pillard.New(cfg, trees.Pillar, pillard.Deps{Events: h.Events, Budget: h.Budget}, c, log)
		}),
	)
}
