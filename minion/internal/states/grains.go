package states

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
)

type grainArgs struct {
	named
	Delimiter string `arg:"delimiter" default:":"`
}

type grainValueArgs struct {
	grainArgs
	Value   any  `arg:"value,required"`
	Force   bool `arg:"force" doc:"Also replace a list or dict."`
	Convert bool `arg:"convert" doc:"For grains.append: make a list of a plain value."`
}

func grainsStates() []*Func {
	return []*Func{
		function.Define("grains.present", "Keep a grain at a value, in the grains file.", grainPresent),
		function.Define("grains.absent", "Keep a grain None, or removed.", grainAbsent),
		function.Define("grains.list_present", "Keep values in a list grain.", grainListPresent),
		function.Define("grains.list_absent", "Keep values out of a list grain.", grainListAbsent),
		function.Define("grains.append", "Keep a value in a list grain that exists.", grainAppend),
		function.Define("grains.exists", "Fail unless a grain exists.", func(_ context.Context, e *Env, a grainArgs) (state.Result, error) {
			if _, ok := a.get(e); ok {
				return state.OK("Grain exists"), nil
			}
			return state.Fail("Grain does not exist"), nil
		}),
	}
}

func (a grainArgs) key() string            { return strings.ReplaceAll(a.Name, a.Delimiter, ":") }
func (a grainArgs) get(e *Env) (any, bool) { return value.Traverse(e.Grains(), a.Name, a.Delimiter) }

// resultOfCall calls an execution function that answers with result, comment and changes.
func resultOfCall(ctx context.Context, e *Env, name string, args []any, kwargs *value.Dict) (state.Result, error) {
	answer, err := e.Call(ctx, name, args, kwargs)
	d, _ := answer.(*value.Dict)
	return state.Result{Status: state.StatusOf(d.Get("result") == true), Comment: d.Text("comment"), Changes: d.Dict("changes")}, err
}

// set stores the grain, and returns done if that works. Changes that done lacks are those of the grains file.
func (a grainArgs) set(ctx context.Context, e *Env, v any, force, destructive bool, done state.Result) (state.Result, error) {
	result, err := resultOfCall(ctx, e, "grains.set", []any{a.Name, v, force, destructive, a.Delimiter}, nil)
	if err != nil || result.Status == state.Failed {
		return result, err
	} else if !done.Changed() {
		done.Changes = result.Changes
	}
	return done, nil
}

func grainPresent(ctx context.Context, e *Env, a grainValueArgs) (state.Result, error) {
	switch have, exists := a.get(e); {
	case exists && value.Equal(have, a.Value):
		return state.OK("Grain is already set"), nil
	case e.Test && exists:
		return state.Would("Grain %s is set to be changed", a.key()).With("changed", value.NewDict(a.key(), a.Value)), nil
	case e.Test:
		return state.Would("Grain %s is set to be added", a.key()).With("new", a.key()), nil
	}
	return a.set(ctx, e, a.Value, a.Force, false, state.OK("Set grain %s to %s", a.key(), value.Str(a.Value)))
}

func grainAbsent(ctx context.Context, e *Env, a struct {
	grainArgs
	Destructive bool `arg:"destructive" doc:"Remove the key too."`
	Force       bool `arg:"force" doc:"Also for a list or dict."`
}) (state.Result, error) {
	have, exists := a.get(e)
	changes := either(a.Destructive, value.NewDict("deleted", a.key()), value.NewDict("grain", a.key(), "value", nil))
	switch {
	case !exists:
		return state.OK("Grain %s does not exist", a.key()), nil
	case have == nil && !a.Destructive:
		return state.OK("Grain is already set"), nil
	case e.Test:
		return state.Would(either(a.Destructive, "Grain %s is set to be deleted", "Value for grain %s is set to be deleted (None)"), a.key()).WithChanges(changes), nil
	}
	done := state.OK(either(a.Destructive, "Grain %s was deleted", "Value for grain %s was set to None"), a.key()).WithChanges(changes)
	return a.set(ctx, e, nil, a.Force, a.Destructive, done)
}

// sift splits the values asked for into those that the list holds and those that it lacks.
func (a grainValueArgs) sift(list []any) (held, lacking []any) {
	values, several := value.Items(a.Value)
	for _, v := range either(several, values, []any{a.Value}) {
		if slices.ContainsFunc(list, func(item any) bool { return value.Equal(item, v) }) {
			held = append(held, v)
		} else {
			lacking = append(lacking, v)
		}
	}
	return held, lacking
}

func grainListPresent(ctx context.Context, e *Env, a grainValueArgs) (state.Result, error) {
	have, _ := a.get(e)
	list, isList := value.Items(have)
	_, lacking := a.sift(list)
	shown := value.Str(a.Value)
	if _, several := value.Items(a.Value); several && len(lacking) > 0 {
		shown = value.Str(value.NewList(lacking...))
	}
	switch {
	case !isList && value.Truth(have):
		return state.Fail("Grain %s is not a valid list", a.key()), nil
	case len(lacking) == 0:
		return state.OK("Value %s is already in grain %s (or pending)", shown, a.key()), nil
	case e.Test && len(list) > 0:
		return state.Would("Value %s is set to be appended to grain %s", shown, a.key()).With("new", have), nil
	case e.Test:
		return state.Would("Grain %s is set to be added", a.key()).With("new", ""), nil
	}
	result, err := a.set(ctx, e, value.NewList(slices.Concat(list, lacking)...), true, false, state.OK("Append value %s to grain %s", shown, a.key()))
	if result.Changed() {
		result.Changes = value.NewDict("new", result.Changes)
	}
	return result, err
}

func grainListAbsent(ctx context.Context, e *Env, a grainValueArgs) (state.Result, error) {
	have, _ := a.get(e)
	list, isList := value.Items(have)
	if !value.Truth(have) {
		return state.OK("Grain %s does not exist", a.key()), nil
	} else if !isList {
		return state.Fail("Grain %s is not a valid list", a.key()), nil
	}
	held, lacking := a.sift(list)
	var comments []string
	for _, v := range held {
		comments = append(comments, "Value "+value.Str(v)+either(e.Test, " in grain "+a.key()+" is set to be deleted", " was deleted from grain "+a.key()))
	}
	for _, v := range lacking {
		comments = append(comments, "Value "+value.Str(v)+" is absent from grain "+a.key())
	}
	comment := strings.Join(comments, "\n")
	if len(held) == 0 {
		return state.OK("%s", comment), nil
	} else if e.Test {
		return state.Would("%s", comment).With("deleted", held), nil
	}
	_, kept := grainValueArgs{Value: have}.sift(held)
	return a.set(ctx, e, value.NewList(kept...), true, false, state.OK("%s", comment).With("deleted", held))
}

func grainAppend(ctx context.Context, e *Env, a grainValueArgs) (state.Result, error) {
	have, exists := a.get(e)
	list, isList := value.Items(have)
	if !isList && have != nil {
		list = []any{have}
	}
	_, lacking := a.sift(list)
	switch shown := value.Str(a.Value); {
	case !exists:
		return state.Fail("Grain %s does not exist", a.key()), nil
	case !isList && !a.Convert:
		return state.Fail("Grain %s is not a valid list", a.key()), nil
	case isList && len(lacking) == 0:
		return state.OK("Value %s is already in the list for grain %s", shown, a.key()), nil
	case e.Test:
		return state.Would("Value %s in grain %s is set to be added", shown, a.key()).With("added", a.Value), nil
	default:
		return a.set(ctx, e, value.NewList(slices.Concat(list, lacking)...), true, false, state.OK("Value %s was added to grain %s", shown, a.key()).With("added", a.Value))
	}
}
