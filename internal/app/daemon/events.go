package daemon

import (
	"context"
	"maps"

	"github.com/natron-salt/natron/internal/bridge/socket"
	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/masterd/events"
	"github.com/natron-salt/natron/internal/masterd/localclient"
	"github.com/natron-salt/natron/internal/masterd/runners"
	"github.com/natron-salt/natron/internal/reactors"
	"github.com/natron-salt/natron/internal/reactors/follow"
	"github.com/natron-salt/natron/internal/reactors/jobend"
	"github.com/natron-salt/natron/internal/reactors/orchestrate"
	"github.com/natron-salt/natron/internal/reactors/reactor"
	"github.com/natron-salt/natron/internal/reactors/schedule"
	"github.com/natron-salt/natron/internal/reactors/sinks"
)

// ServedRunners returns the help of the runners that parts other than masterd serve, by name.
func ServedRunners() map[string]string {
	all := runners.HelpOf(reactor.Runners())
	maps.Copy(all, runners.HelpOf(orchestrate.Runners()))
	return all
}

// eventSteps adds the events, the runners, and what acts on events.
func (m *master) eventSteps(ctx context.Context, lang language) []step {
	cfg, node := m.cfg, m.node
	env := reactors.Env{Config: cfg, Node: node, Files: lang.files, Pillar: lang.pillar, Grains: lang.grains}
	var hub *follow.Hub
	return []step{
		service("events", func(c conn, log logger) (*events.Service, error) { return events.New(cfg, node, c, log) }),
		service("socket", func(c conn, log logger) (*socket.Bridge, error) {
			bridge, err := socket.New(socket.Options{SockDir: cfg.SockDir, EventSocketLengths: cfg.EventSocketLengths}, node, c, log)
			if err == nil {
				m.closers = append(m.closers, bridge.Close)
			}
			return bridge, err
		}),
		service("localclient", func(c conn, log logger) (*localclient.Service, error) { return localclient.New(cfg, node, c, log) }),
		service("runners", func(c conn, log logger) (*runners.Service, error) {
			return runners.New(runners.Env{
				Config: cfg, Conn: c, Node: node, Files: lang.files, Pillar: lang.pillar, Functions: lang.functions, Served: ServedRunners(),
			}, log)
		}),
		service("orchestrate", func(c conn, log logger) (bus.None, error) {
			host := reactors.Host{Config: cfg, Conn: c, Compiler: lang.pillar}
			embedded := lang.embedded.With(host, host.Functions())
			env.Functions, env.Engine = embedded.For, embedded.Engine
			return bus.None{}, orchestrate.Serve(env, host, log)
		}),
		service("follow", func(c conn, log logger) (_ *follow.Hub, err error) {
			if hub, err = follow.New(ctx, node, c, cfg.KeepJobsSeconds, log); err == nil {
				m.closers = append(m.closers, hub.Close)
			}
			return hub, err
		}),
		service("reactor", func(c conn, log logger) (*reactor.Reactor, error) { return reactor.New(env, hub, c, log) }),
		service("jobend", func(c conn, log logger) (bus.None, error) {
			if cfg.JobDoneEvents {
				jobend.Start(cfg, node, hub, c, log)
			}
			return bus.None{}, nil
		}),
		service("schedule", func(c conn, log logger) (*schedule.Schedule, error) {
			timer, err := lang.embedded.Scheduler(cfg.Schedule, log)
			if err != nil {
				return nil, cfg.Errorf("schedule", "%v", err)
			}
			return schedule.New(cfg.Schedule, timer, node, hub, c, log)
		}),
		func(m *master) error { return sinks.Start(cfg, node, hub, m.log.Named("sinks")) },
		// Where each new consumer starts is on disk before a minion can fire an event.
		func(*master) error { return hub.Save(ctx) },
	}
}
