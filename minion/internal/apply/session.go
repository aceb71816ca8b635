// Package apply holds the state.* execution functions: it joins the state
// engine to the minion's files, pillar, functions and master.
//
// One run at a time changes a host. The daemon and salt-call agree on that
// through a lock in cachedir, which the kernel frees when its holder dies.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/mastertops"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/extension"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/states"
)

// Salt's retcodes.
const (
	compileFailed = 1
	stateFailed   = 2
	pillarFailed  = 5
)

// options are the arguments that all state functions share.
type options struct {
	Test        function.Opt[bool] `arg:"test" doc:"Report what would change, and change nothing."`
	Queue       any                `arg:"queue,keyword" doc:"True waits for a running state run; a number, only if fewer than that many are ahead."`
	Concurrent  bool               `arg:"concurrent,keyword" doc:"Run beside another state run. This is dangerous."`
	Saltenv     string             `arg:"saltenv,keyword" doc:"Environment of the state tree."`
	Pillarenv   string             `arg:"pillarenv,keyword" doc:"Environment of the pillar."`
	Pillar      *value.Dict        `arg:"pillar,keyword" doc:"Data to merge over the pillar."`
	Exclude     any                `arg:"exclude,keyword" doc:"SLS globs with commas, or a list of {sls: x} and {id: y}."`
	Force       bool               `arg:"force,keyword" doc:"Go on although the pillar has errors."`
	Mock        bool               `arg:"mock,keyword" doc:"Call no state function."`
	FailHard    bool               `arg:"failhard,keyword" doc:"Stop at the first failure."`
	Terse       any                `arg:"terse,keyword" doc:"Return only the states that changed or failed."`
	StateEvents function.Opt[bool] `arg:"state_events,keyword" doc:"Send an event for each state."`
	SyncMods    any                `arg:"sync_mods,keyword" doc:"Fetch extensions first."`
	ParentJID   string             `arg:"orchestration_jid,keyword" doc:"Set by an orchestration."`
	Kwargs      *value.Dict        `arg:"**kwargs"`
}

// session is one call of a state function.
type session struct {
	*env.Env
	options
	compiler *state.Compiler
	scope    *render.Scope
}

// pillarErrors are the reasons why a pillar is incomplete.
type pillarErrors []any

func (p pillarErrors) Error() string {
	return "Pillar failed to render: " + value.Str(value.NewList(p...))
}

var errSaltenvLocked = errors.New("lock_saltenv is enabled, saltenv cannot be changed")

func newSession(ctx context.Context, e *env.Env, o options) (*session, error) {
	if o.Saltenv != "" && o.Saltenv != e.Config.Saltenv && value.Truth(e.Opts.Get("lock_saltenv")) {
		return nil, errSaltenvLocked
	}
	varied := *e
	s := &session{Env: &varied, options: o}
	s.Direct, s.Opts, s.Env.Saltenv = false, e.Opts.Clone(), cmp.Or(o.Saltenv, e.Config.Saltenv)
	if err := s.adoptMasterOptions(ctx); err != nil {
		return nil, err
	}
	// salt-call has just compiled its pillar, or is about to. The daemon's may be old.
	if e.Daemon != nil || o.Pillar.Len() > 0 || o.Pillarenv != "" || o.Saltenv != "" && e.Config.PillarenvFromSaltenv {
		pillar, err := s.compilePillar(ctx)
		if err != nil {
			return nil, err
		}
		s.Env = s.WithPillar(pillar)
	} else { // what its templates do to the pillar is not seen by a later run of the same job
		s.Env = s.WithPillar(e.Pillar().Copy())
	}
	pillar := s.Env.Pillar()
	if faults, _ := value.Items(pillar.Get("_errors")); len(faults) > 0 && !o.Force {
		return nil, pillarErrors(faults)
	}
	test := o.Test.Or(value.Truth(e.Opts.Get("test")) || s.Grains().Get("test") == true || pillar.Get("test") == true)
	s.Opts.Update(value.NewDict("test", test, "saltenv", env.OrNone(s.Env.Saltenv), "pillarenv", env.OrNone(cmp.Or(o.Pillarenv, e.Config.Pillarenv))))
	s.scope = s.Scope()
	s.compiler = &state.Compiler{Files: tree{s}, NoAutoOrder: s.Opts.Get("state_auto_order") == false}
	return s, nil
}

func (s *session) compilePillar(ctx context.Context) (*value.Dict, error) {
	pillar, err := s.CompilePillar(ctx, env.PillarRequest{Saltenv: s.Env.Saltenv, Pillarenv: s.Pillarenv, Override: s.options.Pillar})
	if err != nil {
		return nil, fmt.Errorf("cannot fetch the pillar: %w", err)
	}
	value.MergeInto(pillar, s.options.Pillar.Copy(), value.Strategy(cmp.Or(s.Opts.Text("pillar_source_merging_strategy"), "smart")),
		value.Truth(s.Opts.Get("pillar_merge_lists")))
	return pillar, nil
}

// adoptMasterOptions takes over the options that say how the master's tree is meant to be read.
func (s *session) adoptMasterOptions(ctx context.Context) error {
	if s.Config.LocalFiles() {
		return nil
	}
	answer, err := s.Request(ctx, "_master_opts", value.NewDict())
	if err != nil {
		return fmt.Errorf("cannot fetch the master's options: %w", err)
	}
	master, _ := answer.(*value.Dict)
	for key, v := range master.All() {
		switch key {
		case "renderer", "state_top", "state_top_saltenv", "nodegroups", "state_auto_order", "file_roots", "top_file_merging_strategy",
			"env_order", "default_top", "jinja_env", "jinja_sls_env", "jinja_lstrip_blocks", "jinja_trim_blocks":
			s.Opts.Set(key, v)
		case "failhard", "state_events":
			s.Opts.Set(key, value.Truth(v) || value.Truth(s.Opts.Get(key)))
		}
	}
	return nil
}

// tree is the state tree as the compiler reads it.
type tree struct{ *session }

func (t tree) Envs(ctx context.Context) ([]string, error) {
	var envs []string
	for name := range t.Opts.Dict("file_roots").All() {
		envs = append(envs, value.Str(name))
	}
	served, err := t.Files.Source.Envs(ctx)
	return append(envs, served...), err
}

func (t tree) List(ctx context.Context, saltenv string) ([]string, error) {
	return t.Files.Source.List(ctx, files.ListFiles, saltenv, "")
}

func (t tree) Render(ctx context.Context, saltenv, path, sls string) (any, bool, error) {
	text, local, err := t.scope.Files(ctx, saltenv, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, true, err
	}
	data, err := t.scope.Render(ctx, render.Source{Text: text, Name: "salt://" + path, Path: local, Saltenv: saltenv, SLS: sls})
	return data, true, err
}

func texts(v any) (all []string) {
	_ = function.Convert(v, &all) // the configuration has checked the option
	return all
}

// top returns what the top files and the master's master_tops assign to this minion.
func (s *session) top(ctx context.Context, file string) (state.Matches, error) {
	matches, err := s.compiler.Top(ctx, state.TopOptions{
		File: cmp.Or(file, s.Opts.Text("state_top")), Env: s.Env.Saltenv, FileEnv: s.Opts.Text("state_top_saltenv"),
		Strategy: s.Opts.Text("top_file_merging_strategy"), DefaultTop: s.Opts.Text("default_top"), EnvOrder: texts(s.Opts.Get("env_order")),
		Match: func(expression, kind string) (bool, error) {
			matcher, err := target.Compile(expression, kind, target.Options{Nodegroups: s.Opts.Dict("nodegroups")})
			return err == nil && matcher.Matches(s.Target()), err
		},
	})
	if err != nil {
		return nil, err
	}
	assigned, err := s.masterTops(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot fetch master_tops: %w", err)
	}
	var external state.Matches
	for saltenv, names := range assigned.All() {
		external.Add(value.Str(saltenv), texts(names)...)
	}
	if s.Config.MasterTopsFirst {
		return external.Merge(matches), nil
	}
	return matches.Merge(external), nil
}

func (s *session) masterTops(ctx context.Context) (*value.Dict, error) {
	if s.Config.LocalFiles() {
		classifier, err := mastertops.New(s.Opts.Dict("master_tops"), s.Python)
		if err != nil {
			return nil, err
		}
		return classifier.For(ctx, s.Config.ID, value.NewDict("grains", s.Grains()))
	}
	asker := value.NewDict("id", s.Config.ID, "grains", s.Grains(), "saltenv", s.Opts.Get("saltenv"))
	answer, err := s.Request(ctx, "_master_tops", value.NewDict("opts", asker))
	assigned, _ := answer.(*value.Dict)
	return assigned, err
}

func (s *session) engine() *state.Engine {
	functions := library{s, states.Library(s.envFor)}
	engine := &state.Engine{
		States: functions, Exec: s.Invoke, Before: s.mayRun, After: s.reload,
		MaySupply: s.maySupply,
		WhyMissing: func(name string) error {
			_, err := functions.find(name)
			return err
		},
		Test: s.Opts.Get("test") == true, Mock: s.Mock, FailHard: s.FailHard || value.Truth(s.Opts.Get("failhard")),
		Progress: s.StateEvents.Or(value.Truth(s.Opts.Get("state_events"))), LockSaltenv: value.Truth(s.Opts.Get("lock_saltenv")),
		Shell: s.Grains().Text("shell"), Disabled: texts(s.Grains().Get(disabledGrain)),
		DisabledRequisites: s.Config.DisabledRequisites, Conditions: s.Config.GlobalStateConditions,
		MaxParallel: s.Config.StateMaxParallel,
		JID:         s.Job.JID, MinionID: s.Config.ID, OrchestrationJID: s.ParentJID,
	}
	engine.Fire = func(ctx context.Context, tag string, data *value.Dict) {
		load := env.EventLoad(tag, data)
		load.Set("jid", s.Job.JID)
		if err := s.FireForJob(ctx, load); err != nil {
			s.Log.Warn("the event " + tag + " did not reach the master: " + err.Error())
		}
	}
	return engine
}

// envFor returns the job's environment as one state sees it.
func (s *session) envFor(step *state.Step) *env.Env {
	e := *s.Env
	e.Saltenv, e.RunAs = step.Saltenv, step.Low.Text("runas")
	if umask := step.Low.Get("umask"); umask != nil {
		e.Umask = value.Str(umask)
	}
	if step.Test && e.Opts.Get("test") != true {
		e.Opts = e.Opts.Clone()
		e.Opts.Set("test", true)
	}
	if value.Truth(step.Low.Get("parallel")) { // a template may change them
		return e.WithGrains(s.CurrentGrains().Copy()).WithPillar(e.Pillar().Copy())
	}
	return &e
}

// reload does what reload_grains, reload_pillar and reload_modules ask for after a state.
func (s *session) reload(ctx context.Context, o *state.Outcome) {
	if o.Status == state.Failed {
		s.Log.Error(fmt.Sprintf("State %s (%s) failed", o.Chunk.ID, o.Chunk.FullName())) // the comment may hold a secret
	}
	asks := func(key string) bool { return value.Truth(o.Chunk.Low.Get(key)) }
	if asks("reload_modules") && o.Changed() || asks("force_reload_modules") {
		s.ReloadExtensions()
	} else if installsPackages(o.Chunk) && o.Changed() && o.Status != state.Pending {
		s.Python.Reload() // Salt's modules remember which libraries and packages there are
	}
	if asks("reload_grains") {
		s.DetectGrains()
		s.RenewGrains()
	}
	if asks("reload_pillar") {
		fresh, err := s.compilePillar(ctx)
		if err != nil || fresh.Has("_errors") {
			s.Log.Error("reload_pillar failed, so the run keeps the pillar it had", "error", cmp.Or(err, error(pillarErrors{fresh.Get("_errors")})))
			return
		}
		s.Env.Pillar().Clear()
		s.Env.Pillar().Update(fresh)
	}
}

// library finds state functions. An extension beats a built-in function of the same name.
type library struct {
	*session
	builtIn *state.Library[*states.Env]
}

func (l library) Lookup(name string) (state.Function, bool) {
	f, _ := l.find(name)
	return f, f != nil
}

func (l library) find(name string) (state.Function, error) {
	if module, _, _ := strings.Cut(name, "."); !l.Extensions().Has(extension.States, module) {
		return states.WithPython{Job: l.session.Env, BuiltIn: l.builtIn, Env: l.envFor}.Find(name)
	}
	program, err := l.Extensions().Find(extension.States, name)
	if err != nil {
		if f, ok := l.builtIn.Lookup(name); ok {
			return f, nil
		}
		return nil, err
	}
	f := function.Define(name, "", func(ctx context.Context, e *states.Env, a env.ExtensionArgs) (any, error) {
		reply, err := program.Call(ctx, e.ExtensionRequest(name, a))
		if reply.Has("return") {
			return reply.Get("return"), err
		}
		return reply, err
	})
	bound, _ := (&state.Library[*states.Env]{Table: function.NewTable([]*states.Func{f}), Env: l.builtIn.Env}).Lookup(name)
	return bound, nil
}
