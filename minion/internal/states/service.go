package states

import (
	"context"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/service"
)

type serviceArgs struct {
	named
	Enable    function.Opt[bool] `arg:"enable" doc:"Also start, or do not start, the service at boot."`
	Sig       string             `arg:"sig" doc:"Without systemd, a pattern for the service's process."`
	InitDelay float64            `arg:"init_delay" doc:"Seconds to wait before checking on it."`
	service.Options
	Reload      bool   `arg:"reload" doc:"On a watched change, reload instead of restarting."`
	Force       bool   `arg:"force" doc:"With reload, use force-reload."`
	FullRestart bool   `arg:"full_restart" doc:"Accepted; a restart is always full."`
	Enabled     any    `arg:"enabled" doc:"A slip for enable, which fails the state."`
	Sfun        string `arg:"sfun"`
}

// unit is one state's service.
type unit struct {
	service.Manager
	serviceArgs
	test bool
}

const offlineComment = "Running in OFFLINE mode. Nothing to do"

func serviceStates() []*Func {
	define := func(name, doc string, run func(unit, context.Context) (state.Result, error)) *Func {
		return function.Define("service."+name, doc, func(ctx context.Context, e *Env, a serviceArgs) (state.Result, error) {
			if a.Enabled != nil {
				return state.Fail(`Service %s uses non-existent option "enabled".  Perhaps "enable" option was intended?`, a.Name), nil
			}
			m, err := service.For(e.Env)
			if err != nil {
				return state.Result{}, err
			}
			return run(unit{m, a, e.Test}, ctx)
		}).Lacks("root")
	}
	mask := func(want bool) func(context.Context, *Env, maskArgs) (state.Result, error) {
		return func(ctx context.Context, e *Env, a maskArgs) (state.Result, error) {
			m, err := service.For(e.Env)
			if err != nil {
				return state.Result{}, err
			}
			return a.ensure(ctx, m, e.Test, want)
		}
	}
	return []*Func{
		define("running", "Keep a service running.", unit.run),
		define("dead", "Keep a service stopped.", func(u unit, ctx context.Context) (state.Result, error) { return u.ensure(ctx, false) }),
		define("enabled", "Start a service at boot.", func(u unit, ctx context.Context) (state.Result, error) { return u.ensureBoot(ctx, true) }),
		define("disabled", "Do not start a service at boot.", func(u unit, ctx context.Context) (state.Result, error) { return u.ensureBoot(ctx, false) }),
		define("mod_watch", "Restart or reload a running service, or stop a dead one.", unit.react),
		function.Define("service.masked", "Keep a unit masked.", mask(true)),
		function.Define("service.unmasked", "Keep a unit unmasked.", mask(false)),
	}
}

// either picks the wording for one of two opposite goals.
func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// absent is the result for a service that does not exist, which fails only a goal that needs it.
func (u unit) absent(needed bool, deed string) state.Result {
	if u.test && deed != "disabled" {
		return state.Would("Service %s not present; if created in this state run, it would have been %s", u.Name, deed)
	}
	return either(needed, state.Fail, state.OK)("The named service %s is not available", u.Name)
}

func (u unit) settle(ctx context.Context) {
	select {
	case <-time.After(time.Duration(u.InitDelay * float64(time.Second))):
	case <-ctx.Done():
	}
}

// run also unmasks a service that is running already, if asked to.
func (u unit) run(ctx context.Context) (state.Result, error) {
	if !u.Unmask || u.Offline() || service.Scripted(u.Manager) {
		return u.ensure(ctx, true)
	}
	if ok, err := u.Available(ctx, u.Name); !ok {
		return u.absent(true, "started"), err
	}
	unmasked, err := maskArgs{u.named, u.UnmaskRuntime}.ensure(ctx, u.Manager, u.test, false)
	if err != nil {
		return unmasked, err
	}
	result, err := u.ensure(ctx, true)
	result.Comment += "\n" + unmasked.Comment
	return result, err
}

func (u unit) ensure(ctx context.Context, want bool) (state.Result, error) {
	if u.Offline() {
		return state.OK(offlineComment), nil
	}
	if ok, err := u.Available(ctx, u.Name); !ok {
		return u.absent(want, either(want, "started", "stopped")), err
	}
	running, err := u.Running(ctx, u.Name, u.Sig)
	switch {
	case err != nil:
		return state.Result{}, err
	case running == want:
		result := state.OK("The service %s is already %s", u.Name, either(want, "running", "dead"))
		if !u.Enable.Set {
			return result, nil
		}
		if enabled, err := u.Manager.Enabled(ctx, u.Name); err != nil || enabled == u.Enable.Value {
			return result, err
		}
		return u.setBoot(ctx, u.Enable.Value, result, "in the desired state")
	case u.test:
		return state.Would("Service %s is set to %s", u.Name, either(want, "start", "be killed")), nil
	}
	if err := u.Do(ctx, either(want, service.Start, service.Stop), u.Name, u.Options); err != nil {
		return state.Result{}, err
	}
	u.settle(ctx)
	if running, err = u.Running(ctx, u.Name, u.Sig); err != nil {
		return state.Result{}, err
	}
	result := state.Fail("Service %s failed to %s", u.Name, either(want, "start", "die"))
	if running == want {
		result = state.OK(either(want, "Started service %s", "Service %s was killed"), u.Name).With(u.Name, running)
	}
	if u.Enable.Set {
		result, err = u.setBoot(ctx, u.Enable.Value, result, either(running, "running", "dead"))
	}
	if want && u.InitDelay > 0 {
		result.Comment += fmt.Sprintf("\nDelayed return for %v seconds", u.InitDelay)
	}
	return result, err
}

func (u unit) ensureBoot(ctx context.Context, want bool) (state.Result, error) {
	if ok, err := u.Available(ctx, u.Name); !ok {
		return u.absent(want, either(want, "enabled", "disabled")), err
	}
	return u.setBoot(ctx, want, state.OK(""), "in the desired state")
}

// setBoot enables or disables the service, and words the result so far accordingly.
func (u unit) setBoot(ctx context.Context, want bool, result state.Result, condition string) (state.Result, error) {
	word := either(want, "enabled", "disabled")
	if enabled, err := u.Manager.Enabled(ctx, u.Name); err != nil || enabled == want {
		result.Comment = fmt.Sprintf("Service %s is already %s, and is %s", u.Name, word, condition)
		return result, err
	} else if u.test {
		return state.Would("Service %s set to be %s", u.Name, word), nil
	}
	if err := u.Do(ctx, either(want, service.Enable, service.Disable), u.Name, u.Options); err != nil {
		failure := state.Fail("Failed when setting service %s to %s at boot, and the service is %s. Additional information follows:\n\n%v",
			u.Name, either(want, "start", "not start"), condition, err)
		return failure.WithChanges(result.Changes), nil
	}
	result.Comment = fmt.Sprintf("Service %s has been %s, and is %s", u.Name, word, condition)
	enabled, err := u.Manager.Enabled(ctx, u.Name)
	if enabled == want { // a static unit stays as it is
		result = result.With(u.Name, true)
	}
	return result, err
}

func (u unit) react(ctx context.Context) (state.Result, error) {
	if u.Sfun != "running" && u.Sfun != "dead" {
		return state.Fail("Unable to trigger watch for service.%s", u.Sfun), nil
	} else if u.Offline() && !service.Scripted(u.Manager) {
		return state.OK(offlineComment), nil
	}
	running, err := u.Running(ctx, u.Name, u.Sig)
	action, done := service.Restart, "restarted"
	switch {
	case err != nil:
		return state.Result{}, err
	case u.Sfun == "dead" && !running:
		return state.OK("Service is already stopped"), nil
	case u.Sfun == "dead":
		action, done = service.Stop, "stopped"
	case !running:
		action, done = service.Start, "started"
	case u.Reload && u.Force:
		action, done = service.ForceReload, "forcefully reloaded"
	case u.Reload:
		action, done = service.Reload, "reloaded"
	}
	if u.test {
		return state.Would("Service is set to be %s", done), nil
	}
	if err := u.Do(ctx, action, u.Name, u.Options); err != nil && service.Scripted(u.Manager) {
		return state.Fail("Failed to %s the service: %v", action, err).With(u.Name, false), nil
	} else if err != nil {
		return state.Result{}, err
	}
	u.settle(ctx)
	return state.OK("Service %s", done).With(u.Name, true), nil
}

type maskArgs struct {
	named
	Runtime bool `arg:"runtime" doc:"Until the next boot."`
}

func (a maskArgs) ensure(ctx context.Context, m service.Manager, test, want bool) (state.Result, error) {
	kind := either(a.Runtime, "runtime ", "")
	word := kind + either(want, "masked", "unmasked")
	changes := value.NewDict(kind+"masked", oldNew(!want, want))
	if masked, err := m.Masked(ctx, a.Name, a.Runtime); err != nil || masked == want {
		return state.OK("Service %s %s already %s", a.Name, either(want, "is", "was"), word), err
	} else if test {
		return state.Would("Service %s would be %s", a.Name, word).WithChanges(changes), nil
	}
	err := m.Do(ctx, either(want, service.Mask, service.Unmask), a.Name, service.Options{Runtime: a.Runtime})
	return state.OK("Service %s was %s", a.Name, word).WithChanges(changes), err
}

func oldNew(before, after any) *value.Dict { return value.NewDict("old", before, "new", after) }
