package states

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/sysconf"
)

func localeStates() []*Func {
	return []*Func{
		function.Define("locale.system", "Keep the system's locale.", localeSystem),
		function.Define("locale.present", "Keep a locale generated.", localePresent),
	}
}

func localeSystem(_ context.Context, e *Env, a named) (state.Result, error) {
	if current, err := sysconf.SystemLocale(e.Env); err != nil || current == a.Name {
		return state.OK("System locale %s already set", a.Name), err
	} else if e.Test {
		return state.Would("System locale %s needs to be set", a.Name), nil
	} else if err := sysconf.SetSystemLocale(e.Env, a.Name); err != nil {
		return state.Fail("Failed to set system locale: %v", err), nil
	}
	return state.OK("Set system locale %s", a.Name).With("locale", a.Name), nil
}

func localePresent(ctx context.Context, e *Env, a named) (state.Result, error) {
	if generated, err := sysconf.HasLocale(ctx, e.Env, a.Name); err != nil || generated {
		return state.OK("Locale %s is already present", a.Name), err
	} else if e.Test {
		return state.Would("Locale %s needs to be generated", a.Name), nil
	} else if err := sysconf.GenerateLocale(ctx, e.Env, a.Name); err != nil {
		return state.Fail("Failed to generate locale %s: %v", a.Name, err), nil
	}
	return state.OK("Generated locale %s", a.Name).With("locale", a.Name), nil
}
