package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/proc"
)

const disabledGrain = "state_runs_disabled"

func (o options) shared() options { return o }

type arguments interface{ shared() options }

// reading declares a function that compiles states and applies none. Compile errors are its result, as in Salt.
func reading[A arguments](name, doc string, run func(context.Context, *session, A) (any, error)) *env.Func {
	return function.Define(name, doc, func(ctx context.Context, e *env.Env, a A) (any, error) {
		result, err := inSession(ctx, e, a, run)
		if _, ok := errors.AsType[pillarErrors](err); ok {
			function.SetRetcode(ctx, pillarFailed)
		}
		return orCompileErrors(ctx, result, err)
	}).Lacks("pillar_enc", "localconfig", "cache")
}

// applying declares a function that changes the host, and so takes the lock.
func applying[A arguments](name, doc string, run func(context.Context, *session, A) (any, error)) *env.Func {
	return function.Define(name, doc, func(ctx context.Context, e *env.Env, a A) (any, error) {
		locked, unlock, err := lock(ctx, e, a.shared())
		if err != nil {
			return orCompileErrors(ctx, nil, err)
		}
		defer unlock()
		if done, err := proc.MarkStateRun(e.Config.Cachedir); err == nil {
			defer done()
		} else {
			e.Log.Debug("beacons cannot tell that states are running", "error", err)
		}
		result, err := inSession(locked, e, a, run)
		if faults, ok := errors.AsType[pillarErrors](err); ok {
			function.SetRetcode(ctx, pillarFailed)
			return append([]any{"Pillar failed to render with the following messages:"}, faults...), nil
		}
		return orCompileErrors(ctx, result, err)
	}).Lacks("pillar_enc", "localconfig", "cache").Output("highstate")
}

func inSession[A arguments](ctx context.Context, e *env.Env, a A, run func(context.Context, *session, A) (any, error)) (any, error) {
	s, err := newSession(ctx, e, a.shared())
	if err != nil {
		return nil, err
	}
	return run(ctx, s, a)
}

func orCompileErrors(ctx context.Context, result any, err error) (any, error) {
	if broken, ok := errors.AsType[*state.TopError](err); ok {
		err = state.Errors{broken.Error()}
	}
	if problems, ok := errors.AsType[state.Errors](err); ok {
		function.SetRetcode(ctx, compileFailed)
		return problems, nil
	}
	return result, err
}

type highstateArgs struct {
	options
	Whitelist []string `arg:"whitelist,keyword,comma" doc:"Apply only these of the assigned SLS files."`
}

type applyArgs struct {
	Mods []string `arg:"mods,comma" doc:"SLS names or globs; without them, all that the top file assigns."`
	highstateArgs
}

type slsArgs struct {
	Mods []string `arg:"mods,required,comma" doc:"SLS names or globs."`
	options
}

type textArgs struct {
	Template string `arg:"tem,required"`
	options
}

// Functions returns the state.* execution functions.
func Functions() []*env.Func {
	return slices.Concat(showFunctions(), pauseFunctions(), disableFunctions(), requestFunctions(), []*env.Func{
		applying("state.apply", "Apply SLS files, or the highstate.", apply).Example("salt '*' state.apply nginx test=True"),
		applying("state.test", "As state.apply with test=True.", func(ctx context.Context, s *session, a applyArgs) (any, error) {
			s.Opts.Set("test", true)
			return apply(ctx, s, a)
		}),
		applying("state.highstate", "Apply all that the top file assigns.", func(ctx context.Context, s *session, a highstateArgs) (any, error) {
			return s.highstate(ctx, "", a.Whitelist)
		}),
		applying("state.top", "Apply all that another top file assigns.", func(ctx context.Context, s *session, a struct {
			File string `arg:"topfn,required" doc:"Path of the top file below salt://."`
			options
		}) (any, error) {
			return s.highstate(ctx, a.File, nil)
		}),
		applying("state.sls", "Apply SLS files.", func(ctx context.Context, s *session, a slsArgs) (any, error) { return s.sls(ctx, a.Mods) }),
		applying("state.sls_id", "Apply one ID of some SLS files, and what it requires.", slsID),
		applying("state.single", "Apply one state function, with further keywords as its arguments.", single),
		applying("state.high", "Apply high data.", func(ctx context.Context, s *session, a struct {
			Data *value.Dict `arg:"data,required"`
			options
		}) (any, error) {
			return s.apply(ctx, state.High{Dict: a.Data.Copy()})
		}),
		applying("state.low", "Apply one low chunk.", func(ctx context.Context, s *session, a struct {
			Data *value.Dict `arg:"data,required"`
			options
		}) (any, error) {
			function.SetOutputter(ctx, "nested")
			report, err := s.chunk(ctx, a.Data.Copy())
			if err != nil {
				return nil, err
			}
			return s.finish(ctx, report).Get(report[0].Chunk.Tag()), nil
		}),
		applying("state.template", "Apply an SLS file of this host.", func(ctx context.Context, s *session, a textArgs) (any, error) {
			path := strings.TrimSuffix(a.Template, ".sls") + ".sls"
			text, err := fsedit.ReadText(path)
			if err != nil {
				return nil, state.Errors{fmt.Sprintf("Specified SLS %s on local filesystem cannot be found.", path)}
			}
			return s.text(ctx, render.Source{Text: text, Path: path, SLS: path})
		}),
		applying("state.template_str", "Apply the text of an SLS file.", func(ctx context.Context, s *session, a textArgs) (any, error) {
			return s.text(ctx, render.Source{Text: a.Template, Name: "<template-str>"})
		}),
	})
}

func apply(ctx context.Context, s *session, a applyArgs) (any, error) {
	if len(a.Mods) == 0 {
		return s.highstate(ctx, "", a.Whitelist)
	}
	return s.sls(ctx, a.Mods)
}

// noStates is Salt's answer for a highstate with nothing to apply.
func noStates(ctx context.Context, comment string) *value.Dict {
	function.SetRetcode(ctx, stateFailed)
	return value.NewDict("no_|-states_|-states_|-None",
		value.NewDict("result", false, "comment", comment, "name", "No States", "changes", value.NewDict(), "__run_num__", 0))
}

func (s *session) highstate(ctx context.Context, topFile string, whitelist []string) (any, error) {
	if slices.Contains(texts(s.Grains().Get(disabledGrain)), "highstate") {
		return nil, state.Errors{"Salt highstate run is disabled. To re-enable, run state.enable highstate"}
	}
	matches, err := s.top(ctx, topFile)
	if broken, ok := errors.AsType[*state.TopError](err); ok {
		return noStates(ctx, broken.Error()), nil
	} else if err != nil {
		return nil, err
	} else if len(matches) == 0 {
		return noStates(ctx, "No Top file or master_tops data matches found. Please see master log for details."), nil
	}
	var envs []string
	for i, match := range matches {
		if envs = append(envs, match.Env); len(whitelist) > 0 {
			matches[i].SLS = slices.DeleteFunc(match.SLS, func(name string) bool { return !slices.Contains(whitelist, name) })
		}
	}
	if s.Opts.Get("autoload_dynamic_modules") != false {
		if err := s.sync(ctx, envs...); err != nil {
			return nil, err
		}
	}
	high, err := s.compiler.Render(ctx, matches)
	if err != nil {
		return nil, err
	} else if high.Len() == 0 {
		return noStates(ctx, "No states found for this minion"), nil
	}
	return s.apply(ctx, high)
}

// sync fetches the extensions of some environments.
func (s *session) sync(ctx context.Context, envs ...string) error {
	if !s.Has("saltutil.sync_all") {
		return nil
	}
	_, err := s.Call(ctx, "saltutil.sync_all", []any{value.StringList(envs)}, value.NewDict("refresh", false))
	return err
}

func (s *session) render(ctx context.Context, mods []string) (state.High, error) {
	saltenv := s.SaltenvOr("")
	if s.Opts.Set("saltenv", saltenv); value.Truth(s.SyncMods) {
		if err := s.sync(ctx, saltenv); err != nil {
			return state.High{}, err
		}
	}
	return s.compiler.Render(ctx, state.Matches{{Env: saltenv, SLS: mods}})
}

func (s *session) sls(ctx context.Context, mods []string) (any, error) {
	var refusals state.Errors
	for _, name := range mods {
		for _, disabled := range texts(s.Grains().Get(disabledGrain)) {
			if prefix, all := strings.CutSuffix(disabled, "*"); all && strings.HasPrefix(name, prefix) {
				refusals = append(refusals, fmt.Sprintf(`The state file "%s" is currently disabled by "%s", to re-enable, run state.enable %[2]s.`, name, disabled))
			} else if disabled == name {
				refusals = append(refusals, fmt.Sprintf(`The state file "%s" is currently disabled, to re-enable, run state.enable %[1]s.`, name))
			}
		}
	}
	if refusals != nil {
		return nil, refusals
	}
	high, err := s.render(ctx, mods)
	if err != nil {
		return nil, err
	}
	return s.apply(ctx, high)
}

func (s *session) text(ctx context.Context, source render.Source) (any, error) {
	source.Saltenv = s.SaltenvOr("")
	name := cmp.Or(source.SLS, source.Name)
	data, err := s.scope.Render(ctx, source)
	if err != nil {
		return nil, state.Errors{fmt.Sprintf("Rendering SLS '%s:%s' failed: %v", source.Saltenv, name, err)}
	}
	declared, _ := data.(*value.Dict)
	for _, key := range []string{"include", "exclude", "extends"} {
		if declared.Has(key) && source.SLS == "" {
			return nil, state.Errors{
				fmt.Sprintf("The '%s' declaration found on '%s' is invalid when rendering single templates", key, name),
			}
		}
	}
	high, err := s.compiler.Adopt(ctx, source.Saltenv, name, data)
	if err != nil {
		return nil, err
	}
	for id := range high.All() {
		if body := high.Dict.Dict(id); body != nil && source.SLS == "" {
			body.Delete("__sls__") // a text is no file
		}
	}
	return s.apply(ctx, high)
}

func (s *session) apply(ctx context.Context, high state.High) (any, error) {
	excluded, isList := value.Items(s.Exclude)
	if !isList && s.Exclude != nil {
		for name := range strings.SplitSeq(value.Str(s.Exclude), ",") {
			excluded = append(excluded, strings.TrimSpace(name))
		}
	}
	high.Exclude(excluded...)
	engine := s.engine()
	plan, err := engine.Plan(high)
	if err != nil {
		return nil, err
	}
	return s.finish(ctx, engine.Run(ctx, plan)), nil
}

func (s *session) finish(ctx context.Context, report state.Report) *value.Dict {
	if !report.Succeeded() {
		function.SetRetcode(ctx, stateFailed)
	}
	data, _ := s.Call(ctx, "config.option", []any{"state_data"}, nil) // without an answer, all is reported
	if s.Terse == true || data == "terse" {
		report = slices.DeleteFunc(report, func(o *state.Outcome) bool { return o.Status == state.Succeeded && !o.Changed() })
	}
	return report.Value()
}

func slsID(ctx context.Context, s *session, a struct {
	ID string `arg:"id_,required"`
	slsArgs
}) (any, error) {
	high, err := s.render(ctx, a.Mods)
	if err != nil {
		return nil, err
	}
	engine := s.engine()
	plan, err := engine.PlanPart(high)
	if err != nil {
		return nil, err
	}
	if plan = plan.Only(a.ID); plan == nil {
		return nil, function.Invalid("No matches for ID '%s' found in SLS '%s' within saltenv '%s'", a.ID, strings.Join(a.Mods, ","), s.SaltenvOr(""))
	}
	return s.finish(ctx, engine.Run(ctx, plan)), nil
}

func single(ctx context.Context, s *session, a struct {
	Function string `arg:"fun,required" doc:"Such as pkg.installed."`
	Name     string `arg:"name,required"`
	options
	Env string `arg:"__env__" doc:"As saltenv, which wins over it."`
}) (any, error) {
	saltenv := s.SaltenvOr(cmp.Or(a.Saltenv, a.Env))
	if saltenv != s.SaltenvOr("") && value.Truth(s.Opts.Get("lock_saltenv")) {
		return nil, errSaltenvLocked
	}
	module, name, ok := strings.Cut(a.Function, ".")
	if !ok {
		function.SetRetcode(ctx, compileFailed)
		return "Invalid function passed", nil
	}
	low := a.Kwargs.Clone()
	low.Update(value.NewDict("state", module, "fun", name, "__id__", a.Name, "name", a.Name, "__env__", saltenv))
	// These are arguments of some states as well.
	if f, ok := s.engine().States.Lookup(a.Function); ok {
		for key, v := range value.NewDict("force", a.Force, "exclude", a.Exclude).All() {
			if value.Truth(v) && f.Knows(key.(string)) {
				low.Set(key, v)
			}
		}
	}
	report, err := s.chunk(ctx, low)
	if err != nil {
		return nil, err
	}
	return s.finish(ctx, report), nil
}

func (s *session) chunk(ctx context.Context, low *value.Dict) (state.Report, error) {
	if !low.Has("state") || !low.Has("fun") || !low.Has("name") {
		return nil, state.Errors{`Low data needs the keys "state", "fun" and "name"`}
	}
	engine, c := s.engine(), state.NewChunk(low)
	if _, err := engine.Check(c); err != nil {
		return nil, err
	}
	plan, err := engine.OrderChunks([]*state.Chunk{c})
	if err != nil {
		return nil, err
	}
	if report := engine.Run(ctx, plan); len(report) > 0 {
		return report, nil
	}
	return nil, state.Errors{"The run was ended by state.soft_kill"}
}

type statesArg struct {
	States []string `arg:"states,required,comma" doc:"SLS names, globs of state functions, or highstate."`
}

func disableFunctions() []*env.Func {
	switching := func(word string, disable bool) func(context.Context, *env.Env, statesArg) (*value.Dict, error) {
		return func(ctx context.Context, e *env.Env, a statesArg) (*value.Dict, error) {
			disabled := texts(e.Grains().Get(disabledGrain))
			var notes []string
			for _, name := range a.States {
				already := ""
				if i := slices.Index(disabled, name); i >= 0 == disable {
					already = "already "
				} else if disable {
					disabled = append(disabled, name)
				} else {
					disabled = slices.Delete(disabled, i, i+1)
				}
				notes = append(notes, fmt.Sprintf("Info: %s state %s%s.", name, already, word))
			}
			_, err := e.Call(ctx, "grains.setval", []any{disabledGrain, value.StringList(disabled)}, nil)
			return value.NewDict("res", true, "msg", strings.Join(notes, "\n")), err
		}
	}
	return []*env.Func{
		function.Define("state.disable", "Refuse some states until they are enabled again.", switching("disabled", true)),
		function.Define("state.enable", "Undo state.disable.", switching("enabled", false)),
		function.Define("state.list_disabled", "List what state.disable has switched off.", func(_ context.Context, e *env.Env, _ function.None) ([]string, error) {
			return texts(e.Grains().Get(disabledGrain)), nil
		}),
		function.Define("state.clear_cache", "Do nothing: Natron caches no high data.", func(context.Context, *env.Env, function.None) ([]string, error) {
			return nil, nil
		}),
	}
}
