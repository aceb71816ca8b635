package service

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/minion/internal/env"
)

type nameArgs struct {
	Name string `arg:"name,required"`
}

type actionArgs struct {
	nameArgs
	Options
}

type maskArgs struct {
	nameArgs
	Runtime bool `arg:"runtime" doc:"Until the next boot."`
}

type statusArgs struct {
	nameArgs
	Sig string `arg:"sig" doc:"Without systemd, a pattern for the service's process."`
}

// define declares a function over the host's init system.
func define[A, R any](name, doc string, run func(context.Context, Manager, A) (R, error)) *env.Func {
	return function.Define("service."+name, doc, func(ctx context.Context, e *env.Env, a A) (result R, err error) {
		m, err := For(e)
		if err != nil {
			return result, err
		}
		return run(ctx, m, a)
	})
}

// Functions returns the service execution functions.
func Functions() []*env.Func {
	ask := func(question func(Manager, context.Context, string) (bool, error), want bool) func(context.Context, Manager, nameArgs) (bool, error) {
		return func(ctx context.Context, m Manager, a nameArgs) (bool, error) {
			answer, err := question(m, ctx, a.Name)
			return answer == want, err
		}
	}
	list := func(which Listing) func(context.Context, Manager, function.None) ([]string, error) {
		return func(ctx context.Context, m Manager, _ function.None) ([]string, error) { return m.List(ctx, which) }
	}
	functions := []*env.Func{
		define("status", "Tell whether a service runs; for a glob, which of the matching ones do.", status),
		define("available", "Tell whether a service exists.", ask(Manager.Available, true)),
		define("missing", "Tell whether a service does not exist.", ask(Manager.Available, false)),
		define("enabled", "Tell whether a service starts at boot.", ask(Manager.Enabled, true)),
		define("disabled", "Tell whether a service does not start at boot.", ask(Manager.Enabled, false)),
		define("get_all", "Return every service.", list(All)),
		define("get_enabled", "Return the services that start at boot.", list(Enabled)),
		define("get_disabled", "Return the services that do not start at boot.", list(Disabled)),
		define("get_running", "Return the services that run.", list(Running)),
		define("offline", "Tell whether systemd is installed but not running.", func(_ context.Context, m Manager, _ function.None) (bool, error) { return m.Offline(), nil }),
		define("masked", "Tell whether a unit is masked.", func(ctx context.Context, m Manager, a maskArgs) (bool, error) {
			return m.Masked(ctx, a.Name, a.Runtime)
		}),
		function.Define("service.systemctl_reload", "Have systemd read its unit files again.", func(ctx context.Context, e *env.Env, _ function.None) (bool, error) {
			return true, run(ctx, e, "systemctl", "daemon-reload")
		}),
	}
	for _, action := range []Action{Start, Stop, Restart, Reload, ForceReload, Enable, Disable} {
		functions = append(functions, define(strings.ReplaceAll(string(action), "-", "_"), "Have the init system "+string(action)+" a service.",
			func(ctx context.Context, m Manager, a actionArgs) (bool, error) {
				return true, m.Do(ctx, action, a.Name, a.Options)
			}))
	}
	for _, action := range []Action{Mask, Unmask} {
		functions = append(functions, define(string(action), "Have systemd "+string(action)+" a unit.",
			func(ctx context.Context, m Manager, a maskArgs) (bool, error) {
				return true, m.Do(ctx, action, a.Name, Options{Runtime: a.Runtime})
			}))
	}
	return functions
}

func status(ctx context.Context, m Manager, a statusArgs) (any, error) {
	if !fnmatch.HasWildcard(a.Name) {
		return m.Running(ctx, a.Name, a.Sig)
	}
	all, err := m.List(ctx, All)
	running := map[string]bool{}
	for _, name := range fnmatch.Filter(a.Name, all) {
		if err == nil {
			running[name], err = m.Running(ctx, name, "")
		}
	}
	return running, err
}
