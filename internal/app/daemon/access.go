package daemon

import (
	"context"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bridge/api"
	"github.com/natron-salt/natron/internal/bridge/guest"
	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/masterd/access"
	"github.com/natron-salt/natron/internal/masterd/audit"
	"github.com/natron-salt/natron/internal/masterd/logins"
	"github.com/natron-salt/natron/internal/masterd/runners"
	"github.com/natron-salt/natron/internal/masterd/wheel"
	"github.com/natron-salt/natron/internal/python/value"
)

// accessSteps adds what decides who may run what, and the edge for the users of this host.
func (m *master) accessSteps(_ context.Context, _ language) []step {
	cfg, node := m.cfg, m.node
	policy, err := access.NewPolicy(cfg)
	if err != nil {
		return []step{func(*master) error { return err }}
	}
	reloadNodegroups(cfg)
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

// reloadNodegroups lets them change, unless the access lists have read them: a grant must not outlast what it stood for unnoticed.
func reloadNodegroups(cfg *config.Master) {
	cfg.OnReload("nodegroups", func(fresh *config.Master) error {
		if strings.Contains(value.Repr(value.NewList(cfg.Peer, cfg.PublisherACL, cfg.ExternalAuth)), "N@") {
			return fresh.Errorf("nodegroups", "needs a restart, since an access list names a nodegroup")
		}
		return nil
	})
}

// RunAPI serves salt-api until ctx ends. It calls ready once the port is bound, with or without a master.
func RunAPI(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	server, err := api.New(cfg, api.Signatures{Runner: lacksIn(runners.Table()), Wheel: lacksIn(wheel.Table())}, log)
	if err != nil {
		return err
	}
	stop, err := monitorBeside(cfg, "api_metrics_listen", cfg.APIMetricsListen, log)
	if err != nil {
		return err
	}
	defer stop()
	reloadNodegroups(cfg)
	ready()
	return server.Run(ctx)
}

func lacksIn[E any](table *function.Table[E]) func(name, keyword string) bool {
	return func(name, keyword string) bool {
		f, known := table.Lookup(name)
		return known && !f.Knows(keyword) && !f.TakesKeywords()
	}
}
