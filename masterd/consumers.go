package masterd

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/masterd/internal/jobend"
	"github.com/natron-salt/natron/masterd/internal/schedule"
	"github.com/natron-salt/natron/masterd/internal/subscriptions"
)

// Timer calls run as the jobs of a schedule fall due, until ctx ends.
type Timer = schedule.Timer

// startConsumers adds what follows the log once per cluster: the reactors' subscriptions, the ends of jobs, and the
// schedule.
func startConsumers(ctx context.Context, g *service.Group, h cluster.Handles, o Options) error {
	cfg := o.Config
	hub, err := service.Build(g, "follow", func(c *rpc.Conn, log hclog.Logger) (*consumer.Hub, error) {
		hub := consumer.New(consumer.Deps{
			ID: h.ID, Boot: h.Members.Boot, Name: h.Members.Name, Peers: consumer.OnBus(h.Members, c), Events: h.Events,
			State: h.State, Clock: h.Clock, Consumers: h.Consumers, Done: h.Done, Keep: cfg.KeepJobsSeconds,
		}, log)
		return hub, hub.Serve(c)
	})
	if err != nil {
		return err
	}
	separate := cfg.Bus.Separates(string(subject.Reactors))
	return g.Add(
		service.Handlers("jobend", func(c *rpc.Conn, log hclog.Logger) error {
			if cfg.JobDoneEvents {
				jobend.Start(cfg, jobend.Deps{Sites: h.Sites, Events: h.Events}, hub, c, log)
			}
			return nil
		}),
		service.New("schedule", func(c *rpc.Conn, log hclog.Logger) (*schedule.Schedule, error) {
			deps := schedule.Deps{Members: h.Members, Events: h.Events, MasterID: cfg.ID}
			return schedule.New(cfg.Schedule, o.Timer, deps, hub, c, log)
		}),
		service.New("subscriptions", func(c *rpc.Conn, log hclog.Logger) (*subscriptions.Service, error) {
			s, err := subscriptions.New(subscriptions.Deps{
				ID: h.ID, Members: h.Members, Sites: h.Sites, Events: h.Events, State: h.State, Hub: hub,
				Separate: separate,
			}, c, log)
			if err == nil && separate { // otherwise the reactors have it saved, once they have declared their rules
				err = s.Save(ctx)
			}
			return s, err
		}),
	)
}
