package daemon

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bridge/api"
	"github.com/natron-salt/natron/internal/bridge/guest"
	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/function"
	"github.com/natron-salt/natron/internal/masterd/access"
	"github.com/natron-salt/natron/internal/masterd/audit"
	"github.com/natron-salt/natron/internal/masterd/logins"
	"github.com/natron-salt/natron/internal/masterd/runners"
	"github.com/natron-salt/natron/internal/masterd/wheel"
)

// accessSteps adds what decides who may run what, and the edge for the users of this host.
func (m *master) accessSteps(_ context.Context, _ language) []step {
	cfg, node := m.cfg, m.node
	policy, err := access.NewPolicy(cfg)
	if err != nil {
		return []step{func(*master) error { return err }}
	}
	steps := []step{
		service("audit", func(c conn, log logger) (*audit.Service, error) { return audit.New(node, c, log) }),
		service("access", func(c conn, log logger) (*access.Service, error) { return access.New(policy, node, c, log) }),
		service("logins", func(c conn, log logger) (*logins.Service, error) { return logins.New(cfg, policy, node, c, log) }),
	}
	if cfg.PublisherACL.Len()+cfg.ExternalAuth.Len() == 0 {
		return steps
	}
	options := guest.Options{SockDir: cfg.SockDir}
	if policy.HasLocalGroups() {
		options.Groups = func(all []string) []string { return policy.Named(bus.LoginLocal, all) }
	}
	return append(steps, service("guests", func(c conn, log logger) (*guest.Edge, error) { return guest.New(options, c, log) }))
}

// RunAPI serves salt-api until ctx ends. It calls ready once the port is bound, with or without a master.
func RunAPI(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	server, err := api.New(cfg, api.Signatures{Runner: lacksIn(runners.Table()), Wheel: lacksIn(wheel.Table())}, log)
	if err != nil {
		return err
	}
	ready()
	return server.Run(ctx)
}

func lacksIn[E any](table *function.Table[E]) func(name, keyword string) bool {
	return func(name, keyword string) bool {
		f, known := table.Lookup(name)
		return known && !f.Knows(keyword) && !f.TakesKeywords()
	}
}
