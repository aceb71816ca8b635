package apply

import (
	"context"
	"errors"
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

func showFunctions() []*env.Func {
	return []*env.Func{
		reading("state.show_top", "Show what the top files assign to this minion.", func(ctx context.Context, s *session, _ options) (any, error) {
			matches, err := s.top(ctx, "")
			return matches.Value(), err
		}),
		reading("state.show_sls", "Show the high data of SLS files.", func(ctx context.Context, s *session, a slsArgs) (any, error) {
			high, err := s.verified(ctx, a.Mods)
			return high.Dict, err
		}),
		reading("state.show_low_sls", "Show the states of SLS files in their order.", func(ctx context.Context, s *session, a slsArgs) (any, error) {
			plan, err := s.ordered(ctx, a.Mods)
			if err != nil {
				return nil, err
			}
			return plan.Low(), nil
		}),
		reading("state.show_highstate", "Show the high data of all that the top files assign.", func(ctx context.Context, s *session, _ options) (any, error) {
			high, err := s.assigned(ctx)
			return high.Dict, err
		}),
		reading("state.show_lowstate", "Show the states of the highstate in their order.", func(ctx context.Context, s *session, _ options) (any, error) {
			plan, err := s.planned(ctx)
			if err != nil {
				return nil, err
			}
			return plan.Low(), nil
		}),
		reading("state.show_states", "List the SLS files of the highstate, in the order they first run.", showStates),
		reading("state.show_state_usage", "List the SLS files that the top files use, and the others.", showUsage),
		reading("state.sls_exists", "Tell whether SLS files exist and compile.", func(ctx context.Context, s *session, a slsArgs) (any, error) {
			_, err := s.verified(ctx, a.Mods)
			if _, invalid := errors.AsType[state.Errors](err); invalid {
				function.SetRetcode(ctx, compileFailed)
				return false, nil
			}
			return true, err
		}),
		reading("state.id_exists", "Tell whether SLS files declare certain IDs.", func(ctx context.Context, s *session, a struct {
			IDs []string `arg:"ids,required,comma"`
			slsArgs
		}) (any, error) {
			high, err := s.verified(ctx, a.Mods)
			return !slices.ContainsFunc(a.IDs, func(id string) bool { return !high.Has(id) }), err
		}),
	}
}

// verified renders SLS files, and reports the faults of both stages at once.
func (s *session) verified(ctx context.Context, mods []string) (state.High, error) {
	high, err := s.render(ctx, mods)
	problems, _ := errors.AsType[state.Errors](err)
	if malformed, ok := errors.AsType[state.Errors](high.Verify()); ok {
		err = append(problems, malformed...)
	}
	return high, err
}

func (s *session) ordered(ctx context.Context, mods []string) (*state.Plan, error) {
	high, err := s.verified(ctx, mods)
	if err != nil {
		return nil, err
	}
	return s.engine().Order(high)
}

func (s *session) assigned(ctx context.Context) (state.High, error) {
	matches, err := s.top(ctx, "")
	if err != nil {
		return state.High{}, err
	}
	return s.compiler.Render(ctx, matches)
}

func (s *session) planned(ctx context.Context) (*state.Plan, error) {
	high, err := s.assigned(ctx)
	if err != nil {
		return nil, err
	}
	return s.engine().Plan(high)
}

func showStates(ctx context.Context, s *session, _ options) (any, error) {
	plan, err := s.planned(ctx)
	if err != nil {
		return nil, err
	}
	names := value.NewDict()
	for _, low := range plan.Low().Items {
		names.Set(low.(*value.Dict).Get("__sls__"), true)
	}
	return value.NewList(names.Keys()...), nil
}

func showUsage(ctx context.Context, s *session, _ options) (any, error) {
	matches, err := s.top(ctx, "")
	if err != nil {
		return nil, err
	}
	envs, err := s.compiler.Envs(ctx)
	usage := value.NewDict()
	for _, saltenv := range envs {
		names, err := s.compiler.States(ctx, saltenv)
		if err != nil {
			return nil, err
		}
		assigned, _ := matches.Of(saltenv)
		used, unused := value.NewList(), value.NewList()
		for _, name := range names {
			if slices.Contains(assigned, name) {
				used.Append(name)
			} else {
				unused.Append(name)
			}
		}
		usage.Set(saltenv, value.NewDict("used", used, "unused", unused, "count_all", len(names), "count_used", used.Len(), "count_unused", unused.Len()))
	}
	return usage, err
}
