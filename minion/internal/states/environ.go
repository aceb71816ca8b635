package states

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
)

func environStates() []*Func {
	return []*Func{function.Define("environ.setenv", "Set environment variables for the rest of the run.",
		environSetenv)}
}

func environSetenv(ctx context.Context, e *Env, a struct {
	named
	Value        any  `arg:"value,required" doc:"A text, False, or a dict of several."`
	FalseUnsets  bool `arg:"false_unsets" doc:"False unsets a variable, in place of emptying it."`
	ClearAll     bool `arg:"clear_all" doc:"Take every other variable for False."`
	UpdateMinion bool `arg:"update_minion" doc:"Also set them for later jobs, until the minion restarts."`
	Permanent    any  `arg:"permanent" doc:"Accepted; it is for Windows."`
}) (state.Result, error) {
	declared, isDict := a.Value.(*value.Dict)
	if _, isText := a.Value.(string); isText || a.Value == false {
		declared = value.NewDict(a.Name, a.Value)
	} else if !isDict {
		return state.Fail("Environ value must be string, dict or False"), nil
	}
	wanted := value.NewDict()
	if a.ClearAll {
		for _, entry := range e.Environ() {
			name, _, _ := strings.Cut(entry, "=")
			wanted.Set(name, false)
		}
	}
	wanted.Update(declared)
	changes := value.NewDict()
	for name, v := range wanted.All() {
		if v == false {
			v = either[any](a.FalseUnsets, nil, "")
		}
		if current, set := e.LookupEnv(value.Str(name)); set != (v != nil) || set && v != current {
			changes.Set(name, v)
		}
	}
	switch {
	case changes.Len() == 0:
		return state.OK("Environ values %s already set with the correct values", either(e.Test, "are", "were")), nil
	case e.Test:
		return state.OK("Environ values will be changed").WithChanges(changes), nil // True, as in Salt
	}
	set, err := e.Call(ctx, "environ.setenv", []any{declared, a.FalseUnsets, a.ClearAll, a.UpdateMinion}, nil)
	if err != nil {
		return state.Fail("Failed to set environ variables: %v", err), nil
	}
	changes, _ = set.(*value.Dict)
	return state.OK("Environ values were set").WithChanges(changes), nil
}
