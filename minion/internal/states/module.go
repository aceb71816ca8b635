package states

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type moduleArgs struct {
	named
	Function string      `arg:"sfun" doc:"Set by watch and listen."`
	Kwargs   *value.Dict `arg:"**kwargs" doc:"Functions with their lists of arguments; or else the arguments of the function in name, with m_name for its name."`
}

func moduleStates() []*Func {
	return []*Func{
		function.Define("module.run", "Call execution functions.", moduleRun).Alias("module.mod_watch").Lacks("returner"),
		function.Define("module.wait", "Call execution functions only when a watched state changes.",
			func(context.Context, *Env, moduleArgs) (state.Result, error) { return state.OK(""), nil }).Alias("module.watch"),
	}
}

func moduleRun(ctx context.Context, e *Env, a moduleArgs) (state.Result, error) {
	dotted := func(key any) bool { return strings.Contains(value.Str(key), ".") }
	if !slices.ContainsFunc(a.Kwargs.Keys(), dotted) {
		return moduleRunNamed(ctx, e, a)
	}
	var calls, names, missing, ignored []string
	for key := range a.Kwargs.All() {
		name, _, _ := strings.Cut(value.Str(key), ":")
		if !dotted(key) {
			ignored = append(ignored, state.Ignored("module.run", value.Repr(key)))
		} else if _, err := e.Lookup(name); err != nil {
			missing = append(missing, name)
		} else {
			calls, names = append(calls, value.Str(key)), append(names, name)
		}
	}
	result := state.OK("")
	switch {
	case missing != nil:
		result = state.Fail("Unavailable function: %s.", strings.Join(missing, ", "))
	case e.Test && len(names) > 1:
		result = state.Would("Functions %s to be executed.", strings.Join(names, ", "))
	case e.Test:
		result = state.Would("Function %s to be executed.", names[0])
	default:
		var failures, successes []string
		for i, call := range calls {
			args := listedArguments(a.Kwargs.Get(call))
			answer, err := e.Call(ctx, names[i], args.Positional, args.Keywords)
			report, isDict := answer.(*value.Dict)
			comment, commented := report.Lookup("comment")
			switch {
			case err != nil:
				failures = append(failures, "'"+call+"' failed: "+err.Error())
			case answer == false:
				failures = append(failures, "'"+call+"': False")
			case reportsFailure(report, 0) && !commented:
				failures = append(failures, "'"+call+"' failed: (error message N/A)")
			case reportsFailure(report, 0):
				failures = append(failures, "'"+call+"' failed: "+value.Str(comment))
			default:
				if !isDict {
					comment = answer
				} else if !commented {
					comment = "Success"
				}
				successes, result = append(successes, call+": "+value.Str(comment)), result.With(call, answer)
			}
		}
		result.Status, result.Comment = state.StatusOf(failures == nil), strings.Join(append(failures, successes...), ", ")
	}
	result.Warnings, result.Extra = ignored, value.NewDict("name", value.NewList(a.Kwargs.Keys()...))
	return result, nil
}

// listedArguments reads a list in which each dict holds keywords, and anything else is positional.
func listedArguments(v any) function.Args {
	items, isList := value.Items(v)
	if !isList && v != nil {
		items = []any{v}
	}
	args := function.Args{Keywords: value.NewDict()}
	for _, item := range items {
		if keywords, ok := item.(*value.Dict); ok {
			args.Keywords.Update(keywords)
		} else {
			args.Positional = append(args.Positional, item)
		}
	}
	return args
}

func reportsFailure(report *value.Dict, depth int) bool {
	for key, v := range report.All() {
		if key == "result" && v == false || key == "retcode" && !value.Equal(v, 0) ||
			depth < value.MaxDepth && reportsFailure(report.Dict(key), depth+1) {
			return true
		}
	}
	return false
}

// moduleRunNamed is the old form: the name is the function, and the state's arguments are its own.
func moduleRunNamed(ctx context.Context, e *Env, a moduleArgs) (state.Result, error) {
	f, err := e.Lookup(a.Name)
	if _, missing := errors.AsType[*function.UnavailableError](err); missing {
		return state.Fail("Module function %s is not available", a.Name), nil
	} else if err != nil {
		return state.Result{}, err
	}
	if e.Test {
		return state.Would("Module function %s is set to execute", a.Name), nil
	}
	args, warnings, missing := namedArguments(f, a.Kwargs)
	if missing != nil {
		return state.Fail("The following arguments are missing: %s", strings.Join(missing, " ")), nil
	}
	answer, err := e.Call(ctx, a.Name, args.Positional, args.Keywords)
	if err != nil {
		return state.Fail("Module function %s threw an exception. Exception: %v", a.Name, err), nil
	}
	report, _ := answer.(*value.Dict)
	result := state.OK("Module function %s executed", a.Name).With("ret", answer)
	result.Status, result.Warnings = state.StatusOf(answer != false && !reportsFailure(report, 0)), warnings
	return result, nil
}

func namedArguments(f *env.Func, given *value.Dict) (args function.Args, warnings, missing []string) {
	reserved := []string{"name", "names", "fun", "state", "saltenv"}
	args.Keywords = given.Dict("kwargs").Clone()
	for k, v := range given.All() {
		key := value.Str(k)
		if own := strings.TrimPrefix(key, "m_"); slices.Contains(reserved, own) {
			key = own
		}
		switch rest, isList := value.Items(v); {
		case f.Knows(key):
			args.Keywords.Set(key, v)
		case key == f.RestName() && isList:
			args.Positional = rest
		case key != "kwargs":
			warnings = append(warnings, state.Ignored(f.Name, value.Repr(key)))
		}
	}
	var leading []any
	for _, p := range f.Params() {
		v, ok := args.Keywords.Lookup(p.Name)
		if !ok && p.Required && slices.Contains(reserved, p.Name) {
			missing = append(missing, "m_"+p.Name)
		} else if !ok && p.Required {
			missing = append(missing, p.Name)
		}
		if args.Positional != nil && !p.KeywordOnly { // those before the rest must then be positional too
			if args.Keywords.Delete(p.Name); !ok {
				v = p.Default
			}
			leading = append(leading, v)
		}
	}
	args.Positional = append(leading, args.Positional...)
	return args, warnings, missing
}
