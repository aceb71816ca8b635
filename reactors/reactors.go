// Package reactors holds what acts on a master's events: the reactor's rules, orchestration, the sinks, the master's
// schedule, and the event at a job's end.
//
// Each consumer gets each record once in the whole cluster, at its own pace, and keeps its progress in the store.
// A slow one delays no other, and a restart loses no reaction.
//
// This package serves Natron's own wiring and changes with it. Only bus/client is supported for outside programs.
package reactors

import (
	"context"
	"maps"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/engines"
	"github.com/natron-salt/natron/reactors/internal/host"
	"github.com/natron-salt/natron/reactors/internal/jobend"
	"github.com/natron-salt/natron/reactors/internal/orchestrate"
	"github.com/natron-salt/natron/reactors/internal/reactor"
	"github.com/natron-salt/natron/reactors/internal/schedule"
	"github.com/natron-salt/natron/reactors/internal/sinks"
)

// Host is the master as the execution functions in reactor files and orchestrations see it.
type Host = host.Host

// Executor runs execution functions and states on the master's host. They work on the given dicts themselves.
type Executor interface {
	For(opts, grains, pillar *value.Dict) render.Functions
	Engine(opts, grains, pillar *value.Dict) *state.Engine
}

// Timer calls run as the jobs of a schedule fall due, until ctx ends.
type Timer = schedule.Timer

// Options are what the reactors need besides the bus.
type Options struct {
	Config *config.Master
	Files  *fileserver.Server
	Pillar *pillar.Compiler
	// Grains returns a copy of the grains of the master's host.
	Grains func() *value.Dict
	// Executor returns the execution functions, with those of a Host added.
	Executor func(Host) Executor
	// Timer keeps the time of the schedule option.
	Timer Timer
}

// Start adds the consumers to a group. When it returns, the start of each new one is on disk,
// so it must come before whatever lets minions fire events.
func Start(ctx context.Context, g *service.Group, h cluster.Handles, o Options) error {
	cfg := o.Config
	conn, err := g.Connect("orchestrate")
	if err != nil {
		return err
	}
	master := Host{Config: cfg, Conn: conn, Compiler: o.Pillar}
	executor := o.Executor(master)
	env := host.Env{
		Deps:   host.Deps{Members: h.Members, Sites: h.Sites, Events: h.Events, State: h.State},
		Config: cfg, Files: o.Files, Pillar: o.Pillar, Grains: o.Grains, Functions: executor.For,
		Engine: executor.Engine,
	}
	if err := orchestrate.Serve(env, master, g.Log("orchestrate")); err != nil {
		return err
	}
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
	err = g.Add(
		service.New("engines", func(c *rpc.Conn, log hclog.Logger) (*engines.Supervisor, error) {
			python := engines.Python{Host: o.Pillar.Python, Answers: func() pyhost.Answers {
				return (&render.Scope{Functions: executor.For(cfg.Opts, o.Grains(), nil)}).PythonView().Answers
			}}
			return engines.New(cfg, h.Members.Name, python, c, log)
		}),
		service.New("reactor", func(c *rpc.Conn, log hclog.Logger) (*reactor.Reactor, error) {
			return reactor.New(env, hub, c, log)
		}),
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
	)
	if err != nil {
		return err
	}
	if err := sinks.Start(cfg, sinks.Deps{Members: h.Members, Events: h.Events, Python: o.Pillar.Python}, hub, g.Log("sinks")); err != nil {
		return err
	}
	return hub.Save(ctx)
}

// RunnerHelp returns the help of the runners that this part serves, by name.
func RunnerHelp() map[string]string {
	all := reactor.Runners().Help()
	maps.Copy(all, orchestrate.Runners().Help())
	return all
}

// RuleFile is an SLS file of a rule.
type RuleFile = reactor.File

// RuleFiles returns the SLS files of the configured rules, and the faults of the rules whose files cannot be used.
func RuleFiles(cfg *config.Master, files *fileserver.Server) ([]RuleFile, []error) {
	return reactor.Files(host.Env{Config: cfg, Files: files})
}

// HasState reports whether a state function is one that only orchestration has.
func HasState(name string) bool { return orchestrate.HasState(name) }

// PythonEngines returns the modules of the engines option that run in Python.
func PythonEngines(cfg *config.Master, python *pyhost.Host) []string {
	return engines.PythonModules(cfg.Engines, python)
}

// HasSink reports whether a returner is one of the sinks that are built in.
func HasSink(name string) bool { return sinks.IsBuiltIn(name) }
