package states

import (
	"context"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/condition"
)

func loopStates() []*Func {
	return []*Func{
		function.Define("loop.until", "Call an execution function until a condition holds.", loopUntil),
		function.Define("loop.until_no_eval", "Call an execution function until it returns what is expected.",
			loopUntilExpected),
	}
}

// minPeriod keeps a loop with a period of 0 from taking a whole core.
const minPeriod = 10 * time.Millisecond

type loopTiming struct {
	Period  float64 `arg:"period" default:"1" doc:"Seconds between calls."`
	Timeout float64 `arg:"timeout" default:"60" doc:"Seconds after which the state fails."`
}

func inSeconds(n float64) time.Duration { return time.Duration(min(n, 1e9) * float64(time.Second)) }

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// repeat calls try until it is done, fails, or the time is up.
func (t loopTiming) repeat(ctx context.Context, try func() (bool, error)) (attempts int, done bool, err error) {
	for deadline := time.Now().Add(inSeconds(t.Timeout)); err == nil && time.Now().Before(deadline); {
		attempts++
		if done, err = try(); done || err != nil {
			break
		}
		err = pause(ctx, min(max(inSeconds(t.Period), minPeriod), time.Until(deadline)))
	}
	return attempts, done, err
}

func loopUntil(ctx context.Context, e *Env, a struct {
	named
	Args      []any       `arg:"m_args"`
	Kwargs    *value.Dict `arg:"m_kwargs"`
	Condition string      `arg:"condition" doc:"An expression over m_ret, the function's result. No comprehensions or imports."`
	loopTiming
}) (state.Result, error) {
	switch {
	case !e.Has(a.Name):
		return state.Fail("Cannot find module %s", a.Name), nil
	case a.Condition == "":
		return state.Fail("An exit condition must be specified"), nil
	}
	if err := condition.Check(ctx, a.Condition); err != nil {
		return state.Result{}, err
	} else if e.Test {
		return state.Would("The execution module %s will be run", a.Name), nil
	}
	_, met, err := a.repeat(ctx, func() (bool, error) {
		result, err := e.Call(ctx, a.Name, a.Args, a.Kwargs)
		if err != nil {
			return false, err
		}
		return condition.Holds(ctx, a.Condition, map[string]any{
			"m_ret": result, "m_args": value.NewList(a.Args...), "m_kwargs": a.Kwargs.Clone(), "name": a.Name,
			"__grains__": e.Grains(), "__pillar__": e.Pillar(),
		}, e.Env)
	})
	if !met {
		return state.Fail("Timed out while waiting for condition %s", a.Condition), err
	}
	return state.OK("Condition %s was met", a.Condition), err
}

func loopUntilExpected(ctx context.Context, e *Env, a struct {
	named
	Expected any         `arg:"expected,required"`
	Operator string      `arg:"compare_operator" default:"eq" doc:"eq, ne, lt, le, gt, ge, contains, is_, is_not, data.subdict_match or an execution function."`
	InitWait float64     `arg:"init_wait" doc:"Seconds before the first call."`
	Args     []any       `arg:"args"`
	Kwargs   *value.Dict `arg:"kwargs"`
	loopTiming
}) (state.Result, error) {
	compare := condition.Operator(ctx, a.Operator, e.Env)
	switch {
	case !e.Has(a.Name) && !e.Test: // an earlier state may be about to sync it
		return state.Fail(`Module.function "%s" is unavailable.`, a.Name), nil
	case compare == nil && !e.Test:
		return state.Fail(`Invalid operator "%s" supplied.`, a.Operator), nil
	case e.Test:
		return state.Would(`Would have waited for "%s" to produce "%s".`, a.Name, value.Str(a.Expected)), nil
	}
	if err := pause(ctx, inSeconds(a.InitWait)); err != nil {
		return state.Result{}, err
	}
	attempts, met, err := a.repeat(ctx, func() (bool, error) {
		result, err := e.Call(ctx, a.Name, a.Args, a.Kwargs)
		if err != nil {
			return false, fmt.Errorf("Exception occurred while executing %s: %w", a.Name, err)
		}
		return compare(result, a.Expected)
	})
	if !met {
		return state.Fail("Call did not produce the expected result after %d attempts", attempts), err
	}
	return state.OK("Call provided the expected results in %d attempts", attempts), err
}
