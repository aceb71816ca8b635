// Package reactors holds what acts on a master's events: the reactor's rules, the sinks, the engines and orchestration.
// It reaches the log and the services only through subjects, so all but orchestration can be a process of its own.
//
// Each consumer gets each record once in the whole cluster, at its own pace, and keeps its progress in the store.
// A slow one delays no other, and a restart loses no reaction.
//
// This package serves Natron's own wiring and changes with it. Only bus/client is supported for outside programs.
package reactors

import (
	"cmp"
	"context"
	"maps"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/engines"
	"github.com/natron-salt/natron/reactors/internal/host"
	"github.com/natron-salt/natron/reactors/internal/orchestrate"
	"github.com/natron-salt/natron/reactors/internal/reactor"
	"github.com/natron-salt/natron/reactors/internal/sinks"
)

// Host is the master as the execution functions in reactor files and orchestrations see it.
type Host = host.Host

// Executor runs execution functions and states on the master's host. They work on the given dicts themselves.
type Executor interface {
	For(opts, grains, pillar *value.Dict) render.Functions
	Engine(opts, grains, pillar *value.Dict) *state.Engine
}

// Options are what the reactors need besides the bus.
type Options struct {
	Config *config.Master
	Files  *fileserver.Server
	Pillar *pillar.Compiler
	Python *pyhost.Host
	// Grains returns a copy of the grains of the master's host.
	Grains func() *value.Dict
	// Executor returns the execution functions, with those of a Host added.
	Executor func(Host) Executor
	// Process names a process of reactors, and is "" inside a master.
	Process string
}

// Start adds the part to a master's group. When it returns, the start of each new consumer is on disk,
// so it must come before whatever lets minions fire events.
func Start(ctx context.Context, g *service.Group, o Options) error {
	env, master, err := newEnv(g, o)
	if err != nil {
		return err
	}
	if err := orchestrate.Serve(env, master, g.Log("orchestrate")); err != nil {
		return err
	}
	if err := g.Add(service.Handlers("history", reactor.ServeReports)); err != nil {
		return err
	}
	if o.Config.Bus.Separates(string(subject.Reactors)) {
		return nil
	}
	return startConsumers(ctx, g, env, o)
}

// StartSeparate adds the rules, the sinks and the engines to the group of `natron reactors`.
func StartSeparate(ctx context.Context, g *service.Group, o Options) error {
	env, _, err := newEnv(g, o)
	if err != nil {
		return err
	}
	return startConsumers(ctx, g, env, o)
}

func newEnv(g *service.Group, o Options) (host.Env, Host, error) {
	conn, err := g.Connect("orchestrate")
	if err != nil {
		return host.Env{}, Host{}, err
	}
	master := Host{Config: o.Config, Conn: conn, Compiler: o.Pillar}
	executor := o.Executor(master)
	return host.Env{
		Events: host.Events{Conn: conn, Log: g.Log("orchestrate")},
		Config: o.Config, Files: o.Files, Pillar: o.Pillar, Grains: o.Grains, Functions: executor.For,
		Engine: executor.Engine,
	}, master, nil
}

func startConsumers(ctx context.Context, g *service.Group, env host.Env, o Options) error {
	cfg := env.Config
	hub, err := service.Build(g, "subscriber", func(c *rpc.Conn, log hclog.Logger) (*subscriber.Hub, error) {
		return subscriber.New(ctx, c, o.Process, log)
	})
	if err != nil {
		return err
	}
	err = g.Add(
		service.New("engines", func(c *rpc.Conn, log hclog.Logger) (*engines.Supervisor, error) {
			python := engines.Python{Host: o.Python, Answers: func() pyhost.Answers {
				return (&render.Scope{Functions: env.Functions(cfg.Opts, o.Grains(), nil)}).PythonView().Answers
			}}
			return engines.New(cfg, cmp.Or(o.Process, hub.Home().Name), python, c, log)
		}),
		service.New("reactor", func(c *rpc.Conn, log hclog.Logger) (*reactor.Reactor, error) {
			return reactor.New(env, hub, c, log)
		}),
	)
	if err != nil {
		return err
	}
	if err := sinks.Start(cfg, o.Python, hub, g.Log("sinks")); err != nil {
		return err
	}
	return hub.Save(ctx)
}

// RunnerHelp returns the help of the runners that this part serves, by name.
func RunnerHelp() map[string]string {
	all := reactor.Runners().Help()
	maps.Copy(all, reactor.Reports().Help())
	maps.Copy(all, orchestrate.Runners().Help())
	return all
}

// RunnerReference returns their entries in the reference.
func RunnerReference() function.Reference {
	all := reactor.Runners().Reference()
	maps.Copy(all, reactor.Reports().Reference())
	maps.Copy(all, orchestrate.Runners().Reference())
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
