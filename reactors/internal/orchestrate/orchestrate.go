// Package orchestrate runs Salt's orchestrations: state trees that are applied
// on the master, whose salt.* states run jobs on minions and wait for them.
//
// Each run has its own options, grains and pillar, and any number run at once,
// up to maxRuns. A run notes its compiled states and each step in the journal that the rollouts service keeps,
// so that any master can carry it on.
package orchestrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// maxRuns bounds the orchestrations at work on one master, at each depth of those that start one another; further ones
// wait.
const maxRuns = 256

// Call is one call of a runner of this package.
type Call struct {
	host.Env
	host host.Host
	log  hclog.Logger
	jid  subject.JID // for its events
	call subject.RunnerCall
}

// Serve offers the runners.
func Serve(env host.Env, master host.Host, log hclog.Logger) error {
	return host.ServeRunners(master.Conn, log, Runners(), maxRuns, func(call subject.RunnerCall) Call {
		return Call{env, master, log, call.JID, call}
	})
}

type options struct {
	Saltenv string             `arg:"saltenv" default:"base" doc:"Environment of the state tree."`
	Test    function.Opt[bool] `arg:"test" doc:"Report what would change, and change nothing."`
}

type pillarOptions struct {
	Pillar    any    `arg:"pillar" doc:"Data to merge over the master's own pillar."`
	Pillarenv string `arg:"pillarenv" doc:"Environment of the pillar."`
	Encoding  string `arg:"pillar_enc" doc:"With gpg, the messages in pillar are decrypted."`
}

// override returns the pillar that the caller has given, decrypted.
func (p pillarOptions) override(ctx context.Context, scope *render.Scope) (*value.Dict, error) {
	given, isDict := p.Pillar.(*value.Dict)
	switch {
	case !isDict && p.Pillar != nil:
		return nil, function.Invalid("Pillar data must be formatted as a dictionary")
	case p.Encoding == "" || given == nil:
		return given, nil
	case !strings.EqualFold(p.Encoding, "gpg"):
		return nil, function.Invalid("pillar_enc is %q: the only one is gpg", p.Encoding)
	}
	plain := given.Copy() // the job's own record keeps it encrypted
	if _, err := scope.Decrypt(ctx, plain); err != nil {
		return nil, fmt.Errorf("cannot decrypt the pillar argument: %w", err)
	}
	return plain, nil
}

type modsArg struct {
	Mods []string `arg:"mods,required,comma" doc:"SLS names or globs."`
}

// Runners returns the state.orchestrate runners.
func Runners() *function.Table[Call] {
	return function.NewTable([]*function.Func[Call]{
		function.Define("state.orchestrate",
			"Apply SLS files on the master, with the salt.* states for work on minions.", orchestrate).
			Alias("state.orch", "state.sls").Output("highstate").
			Example("salt-run state.orchestrate orch.deploy pillar='{version: 3}'"),
		function.Define("state.orchestrate_show_sls", "Show the high data of an orchestration.", showSLS).
			Alias("state.orch_show_sls"),
		function.Define("state.orchestrate_single",
			"Apply one state on the master, with further keywords as its arguments.", single).
			Output("highstate"),
		function.Define("state.orchestrate_high", "Apply high data on the master.", high).Output("highstate"),
	})
}

// run is one orchestration.
type run struct {
	Call
	saltenv  string
	scope    *render.Scope
	compiler *state.Compiler
	engine   *state.Engine
	journal  *journal
	// unstarted is the state before which the run was cancelled.
	unstarted *state.Outcome
}

// setting is what the states of a run see.
type setting struct {
	saltenv, pillarenv string
	test               bool
	pillar             *value.Dict
}

// newSetting compiles the master's pillar.
func (c Call) newSetting(ctx context.Context, o options, p pillarOptions) (setting, error) {
	opts := c.Config.Opts
	override, err := p.override(ctx, &render.Scope{Opts: opts, Log: c.log})
	if err != nil {
		return setting{}, err
	}
	p.Pillarenv = cmp.Or(p.Pillarenv, opts.Text("pillarenv"))
	data := c.Pillar.Compile(ctx, pillar.Request{
		ID: c.Config.ID, Grains: c.Grains(), Saltenv: o.Saltenv, Pillarenv: p.Pillarenv, Override: override,
	}).Copy()
	if faults, _ := value.Items(data.Get("_errors")); len(faults) > 0 {
		problems := state.Errors{"Pillar failed to render with the following messages:"}
		for _, fault := range faults {
			problems = append(problems, value.Str(fault))
		}
		return setting{}, problems
	}
	value.MergeInto(data, override.Copy(), value.Strategy(cmp.Or(opts.Text("pillar_source_merging_strategy"), "smart")),
		value.Truth(opts.Get("pillar_merge_lists")))
	test := o.Test.Or(value.Truth(opts.Get("test")) || data.Get("test") == true)
	return setting{saltenv: o.Saltenv, pillarenv: p.Pillarenv, test: test, pillar: data}, nil
}

func (c Call) newRun(set setting, j *journal) *run {
	opts, grains, data, test := c.Config.Opts.Copy(), c.Grains(), set.pillar, set.test
	opts.Update(value.NewDict("test", test, "saltenv", set.saltenv, "pillarenv", nil, "file_client", "local"))
	if set.pillarenv != "" {
		opts.Set("pillarenv", set.pillarenv)
	}
	r := &run{Call: c, saltenv: set.saltenv, engine: c.Engine(opts, grains, data), journal: j}
	r.scope = &render.Scope{
		Opts: opts, Grains: grains, Pillar: data, Owned: true, Files: render.FilesOf(c.Files),
		Functions: c.Functions(opts, grains, data), Log: c.log,
	}
	r.compiler = &state.Compiler{Files: tree{r}, NoAutoOrder: !c.Config.StateAutoOrder}
	e := r.engine
	e.States = withSalt{
		e.States, &state.Library[step]{
			Table: states(), Env: func(s *state.Step) step { return step{r, s} },
			Strict: []string{"salt.wait_for_event"},
		},
	}
	e.Test = test
	e.FailHard = c.Config.Failhard
	e.Progress = c.Config.StateEvents
	e.Shell = grains.Text("shell")
	e.JID = c.jid
	e.OrchestrationJID = c.jid
	e.MinionID = c.Config.ID
	e.MaxParallel, _ = opts.Get("state_max_parallel").(int)
	e.Fire = r.fireOnce
	if j != nil {
		e.Before = r.before
		e.Around = r.around
	}
	return r
}

func withoutChanges(event *value.Dict) *value.Dict {
	event = event.Copy()
	event.Dict("ret").Set("changes", value.NewDict())
	return event
}

// withSalt adds the salt.* states to those of the host.
type withSalt struct{ host, salt state.Functions }

func (w withSalt) Lookup(name string) (state.Function, bool) {
	if f, ok := w.salt.Lookup(name); ok {
		return f, true
	}
	return w.host.Lookup(name)
}

// tree is the state tree as the compiler reads it.
type tree struct{ *run }

func (t tree) Envs(context.Context) ([]string, error) { return t.Files.Envs() }

func (t tree) List(_ context.Context, saltenv string) ([]string, error) {
	return t.Files.Files(saltenv, "")
}

func (t tree) Render(ctx context.Context, saltenv, path, sls string) (any, bool, error) {
	text, local, err := t.Files.Text(saltenv, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, true, err
	}
	data, err := t.scope.Render(ctx, render.Source{
		Text: text, Name: "salt://" + path, Path: local, Saltenv: saltenv, SLS: sls,
	})
	return data, true, err
}

func (r *run) render(ctx context.Context, mods []string) (state.High, error) {
	var matches state.Matches
	matches.Add(r.saltenv, mods...)
	return r.compiler.Render(ctx, matches)
}

// compiledKey is that of the note which holds a run's states.
const compiledKey = "compiled"

// carryOut applies the states that compile returns, or those that an earlier term has compiled.
func (c Call) carryOut(
	ctx context.Context, o options, p pillarOptions, compile func(context.Context, *run) (state.High, error),
) (any, error) {
	ctx, j, done, err := openJournal(ctx, c.host.Conn, c.call)
	if err != nil {
		return nil, err
	}
	defer done()
	if j != nil {
		caller := host.CallerOf(ctx)
		caller.Parent = j.jid
		ctx = host.WithCaller(ctx, caller)
	}
	if noted := j.recall(compiledKey); noted != nil {
		set := setting{noted.Text("saltenv"), noted.Text("pillarenv"), noted.Get("test") == true, noted.Dict("pillar")}
		return c.newRun(set, j).apply(ctx, state.High{Dict: noted.Dict("high")})
	}
	set, err := c.newSetting(ctx, o, p)
	if err != nil {
		return nil, err
	}
	r := c.newRun(set, j)
	high, err := compile(ctx, r)
	if err != nil {
		return nil, err
	}
	compiled := value.NewDict("saltenv", set.saltenv, "pillarenv", set.pillarenv, "test", set.test,
		"pillar", set.pillar, "high", high.Dict)
	if err := j.note(ctx, subject.Step{Key: compiledKey}, compiled); err != nil {
		return nil, fmt.Errorf("nothing was run, since the states and their pillar cannot be stored: %w", err)
	}
	return r.apply(ctx, high)
}

func (r *run) apply(ctx context.Context, high state.High) (any, error) {
	plan, err := r.engine.Plan(high)
	if err != nil {
		return nil, err
	}
	report := r.engine.Run(ctx, plan)
	if r.unstarted != nil {
		r.unstarted.Number = len(report)
		report = append(report, r.unstarted)
	}
	if !report.Succeeded() {
		return report.Value(), errFailed
	}
	return report.Value(), nil
}

var errFailed = errors.New("a state failed")

// under puts a result under the master's id. Compile errors are a result too, as in Salt.
func (c Call) under(ctx context.Context, result any, err error) (_ *value.Dict, retcode int, _ error) {
	if problems, ok := errors.AsType[state.Errors](err); ok {
		result = value.StringList(problems)
	} else if err != nil && !errors.Is(err, errFailed) {
		return nil, 1, err
	}
	if err != nil {
		retcode = 1
	}
	function.SetRetcode(ctx, retcode)
	return value.NewDict(c.Config.ID, result), retcode, nil
}

func orchestrate(ctx context.Context, c Call, a struct {
	modsArg
	options
	Exclude any `arg:"exclude" doc:"SLS globs with commas, or a list of {sls: x} and {id: y}."`
	pillarOptions
	JID string `arg:"orchestration_jid,keyword" doc:"The id for its events; by default the runner's own."`
},
) (*value.Dict, error) {
	c.jid = cmp.Or(a.JID, c.jid)
	excluded, isList := value.Items(a.Exclude)
	if !isList && a.Exclude != nil {
		for name := range strings.SplitSeq(value.Str(a.Exclude), ",") {
			excluded = append(excluded, strings.TrimSpace(name))
		}
	}
	result, err := c.carryOut(ctx, a.options, a.pillarOptions, func(ctx context.Context, r *run) (state.High, error) {
		high, err := r.render(ctx, a.Mods)
		if err == nil {
			high.Exclude(excluded...)
		}
		return high, err
	})
	data, retcode, err := c.under(ctx, result, err)
	return value.NewDict("data", data, "outputter", "highstate", "retcode", retcode), err
}

func showSLS(ctx context.Context, c Call, a struct {
	modsArg
	options
	Queue bool `arg:"queue" doc:"Has no effect: orchestrations do not wait for one another."`
	pillarOptions
},
) (*value.Dict, error) {
	var high state.High
	set, err := c.newSetting(ctx, a.options, a.pillarOptions)
	if err == nil {
		high, err = c.newRun(set, nil).render(ctx, a.Mods)
	}
	if err == nil {
		err = high.Verify()
	}
	data, _, err := c.under(ctx, high.Dict, err)
	return data, err
}

type directArgs struct {
	Test   function.Opt[bool] `arg:"test" doc:"Report what would change, and change nothing."`
	Queue  bool               `arg:"queue" doc:"Has no effect: orchestrations do not wait for one another."`
	Pillar any                `arg:"pillar" doc:"Data to merge over the master's own pillar."`
}

func (c Call) direct(ctx context.Context, a directArgs, data *value.Dict) (*value.Dict, error) {
	given := func(context.Context, *run) (state.High, error) { return state.High{Dict: data}, nil }
	result, err := c.carryOut(ctx, options{"base", a.Test}, pillarOptions{Pillar: a.Pillar}, given)
	data, _, err = c.under(ctx, result, err)
	if err == nil && c.jid != "" && !host.IsSecret(ctx) {
		progress := value.NewDict("data", data, "outputter", "highstate")
		c.Events.Note(subject.NewEvent("salt/run/"+c.jid+"/progress", progress))
	}
	return data, err
}

func single(ctx context.Context, c Call, a struct {
	Function string `arg:"fun,required" doc:"The state function."`
	Name     string `arg:"name,required" doc:"Its name."`
	directArgs
	Keywords *value.Dict `arg:"**kwargs" doc:"Its arguments."`
},
) (*value.Dict, error) {
	module, name, ok := strings.Cut(a.Function, ".")
	if !ok {
		return nil, function.Invalid("%s is not a state function, such as salt.function", a.Function)
	}
	arguments := value.NewList(name)
	for key, v := range a.Keywords.All() {
		arguments.Append(value.NewDict(key, v))
	}
	return c.direct(ctx, a.directArgs, value.NewDict(a.Name, value.NewDict(module, arguments)))
}

func high(ctx context.Context, c Call, a struct {
	Data *value.Dict `arg:"data,required" doc:"The states, each in the form {module: [function, {argument: value}]}."`
	directArgs
},
) (*value.Dict, error) {
	return c.direct(ctx, a.directArgs, a.Data.Copy())
}
