package orchestrate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// step is one salt.* state of a run.
type step struct {
	*run
	*state.Step
}

// states returns the salt.* states.
func states() *function.Table[step] {
	return function.NewTable([]*function.Func[step]{
		function.Define("salt.state", "Apply states on minions.", saltState),
		function.Define("salt.function", "Run an execution function on minions.", saltFunction),
		function.Define("salt.runner", "Run a runner, with further keywords as its arguments.", saltRunner),
		function.Define("salt.wheel", "Run a wheel function, with further keywords as its arguments.", saltWheel),
		function.Define("salt.parallel_runners", "Run several runners at once.", parallelRunners),
		function.Define("salt.wait_for_event", "Wait until an event has come for each of some ids.", waitForEvent),
	})
}

// HasState reports whether name is one of the states that only an orchestration has.
func HasState(name string) bool {
	_, ok := states().Lookup(name)
	return ok
}

// onMinions are the arguments that salt.state and salt.function share.
type onMinions struct {
	Name        string                `arg:"name,required"`
	Target      any                   `arg:"tgt,required"`
	Type        string                `arg:"tgt_type" default:"glob"`
	Returner    string                `arg:"ret"`
	RetConfig   any                   `arg:"ret_config"`
	RetKwargs   any                   `arg:"ret_kwargs"`
	FailMinions []string              `arg:"fail_minions,comma"`
	Timeout     function.Opt[float64] `arg:"timeout"`
	Batch       []string              `arg:"batch"`
	Subset      int                   `arg:"subset"`
	FailHard    bool                  `arg:"failhard"`
	MaxFailures string                `arg:"max_failures"`
	RequireAll  bool                  `arg:"require_all"`
	BatchBy     string                `arg:"batch_by"`
	Expect      function.Opt[bool]    `arg:"expect_minions"`
	host.OverSSH
}

func (a onMinions) mayFail(id subject.MinionID) bool {
	return slices.ContainsFunc(a.FailMinions, func(name string) bool { return strings.TrimSpace(name) == id })
}

// announce fires the event by which Salt tells of each step before it runs.
func (s step) announce(data *value.Dict) {
	if s.jid != "" {
		s.Events.Note(subject.NewEvent("salt/run/"+s.jid+"/args", data))
	}
}

func (s step) execute(
	ctx context.Context, kind string, a onMinions, fun string, args function.Args,
) ([]host.Result, error) {
	job := host.Job{
		Target: a.Target, Type: a.Type, Function: fun, Args: args, Returner: a.Returner, Extra: value.NewDict(),
		Timeout: a.Timeout.Value, Subset: a.Subset, OverSSH: a.OverSSH,
		Batch: subject.BatchOptions{
			Size: strings.Join(a.Batch, ","), FailHard: a.FailHard || s.Config.Failhard, MaxFailures: a.MaxFailures,
			RequireAll: a.RequireAll, By: a.BatchBy,
		},
	}
	for _, name := range a.FailMinions {
		job.Batch.MayFail = append(job.Batch.MayFail, strings.TrimSpace(name))
	}
	if value.Truth(a.RetConfig) {
		job.Extra.Set("ret_config", a.RetConfig)
	}
	if value.Truth(a.RetKwargs) {
		job.Extra.Set("ret_kwargs", a.RetKwargs)
	}
	shown := value.NewDict("arg", value.NewList(args.Positional...), "kwarg", args.Keywords.Clone(), "ret", a.Returner,
		"timeout", s.Low.Get("timeout"),
		"tgt_type", a.Type, "ssh", a.SSH, "expect_minions", a.Expect.Or(kind == "state"))
	if job.Batch.Size != "" {
		shown.Set("batch", job.Batch.Size)
	}
	optional := value.NewDict("subset", a.Subset, "roster", a.Roster, "failhard", job.Batch.FailHard,
		"_cmd_meta", kind == "function")
	for name, v := range optional.All() {
		if value.Truth(v) {
			shown.Set(name, v)
		}
	}
	shown.Update(job.Extra)
	started, err := s.startChild(ctx, "start")
	switch {
	case err != nil:
		return nil, err
	case started.resumed && a.SSH:
		return nil, fmt.Errorf("The step ran over SSH, and %w", errCutOff)
	case !started.resumed:
		s.announce(value.NewDict("type", kind, "tgt", a.Target, "name", a.Name, "args", shown))
	}
	if s.journal != nil {
		job.Step = host.Step{
			JID: started.jid, Resumed: started.resumed, Expired: started.expired, Rejoin: s.journal.rejoining(),
			Killed: s.journal.killed,
		}
	}
	return s.host.Execute(ctx, job)
}

// failIfHalted fails the result of a step whose batch did not get to all its minions.
// Under failhard the failure itself decides, as in Salt.
func failIfHalted(result *state.Result, results []host.Result) {
	var halt *subject.Halt
	var spared []string
	for _, r := range results {
		if r.Halt != nil && r.Halt.Reason != subject.HaltFailHard {
			halt = r.Halt
			spared = append(spared, r.Minion)
		}
	}
	if halt != nil {
		result.Status = state.Failed
		result.Comment += fmt.Sprintf("\nNot started on %s, since %s.", strings.Join(spared, ", "), halt.Text)
	}
}

// leaveOutSilent takes the minions that did not return from the results, with a warning for each.
// An id that names no minion stays, and so fails the step whatever expect_minions says.
func leaveOutSilent(results []host.Result, result *state.Result, all bool) []host.Result {
	return slices.DeleteFunc(results, func(r host.Result) bool {
		if r.Return == nil {
			result.Warnings = append(result.Warnings, r.Minion+": "+r.Reason)
		}
		return r.Halt != nil || all && r.Return == nil && !r.Unknown
	})
}

func noteJID(result *state.Result, results []host.Result) {
	if i := slices.IndexFunc(results, func(r host.Result) bool { return r.JID != "" }); i >= 0 {
		result.Extra = value.NewDict("__jid__", results[i].JID)
	}
}

func saltState(ctx context.Context, s step, a struct {
	onMinions
	Highstate  bool     `arg:"highstate"`
	SLS        []string `arg:"sls"`
	Top        string   `arg:"top"`
	Saltenv    any      `arg:"saltenv"`
	Test       any      `arg:"test"`
	Pillar     any      `arg:"pillar"`
	Pillarenv  any      `arg:"pillarenv"`
	Exclude    any      `arg:"exclude"`
	AllowFail  int      `arg:"allow_fail"`
	Concurrent bool     `arg:"concurrent"`
	Queue      any      `arg:"queue" default:"false"`
	ParentJID  any      `arg:"orchestration_jid"`
},
) (result state.Result, err error) {
	fun := "state.highstate"
	args := function.Args{Keywords: value.NewDict()}
	switch {
	case a.Highstate:
	case a.Top != "":
		fun, args.Positional = "state.top", []any{a.Top}
	case len(a.SLS) > 0:
		fun = "state.sls"
		args.Positional = []any{strings.Join(a.SLS, ",")}
	default:
		return state.Fail("No highstate or sls specified, no execution made"), nil
	}
	if a.Test == nil && s.Test { // as in Salt, test: False on the state runs it for real
		a.Test = true
	}
	if !value.Truth(a.Pillar) {
		a.Pillar = nil
	}
	passedOn := value.NewDict("test", a.Test, "pillar", a.Pillar, "pillarenv", a.Pillarenv, "saltenv", a.Saltenv,
		"exclude", a.Exclude, "queue", a.Queue, "concurrent", a.Concurrent)
	for name, v := range passedOn.All() {
		if v != nil {
			args.Keywords.Set(name, v)
		}
	}
	results, err := s.execute(ctx, "state", a.onMinions, fun, args)
	if err != nil {
		return result, err
	}
	noteJID(&result, results)
	defer failIfHalted(&result, slices.Clone(results))
	results = leaveOutSilent(results, &result, !a.Expect.Or(true))
	if len(results) == 0 && a.Expect.Or(true) {
		result.Comment = "No minions returned"
		return result, nil
	}
	changes := value.NewDict()
	var failed, details, updated, unchanged []string
	for _, r := range results {
		returned := r.Return.Get("return").Value()
		report, _ := returned.(*value.Dict)
		if r.Return == nil {
			returned = false
		}
		switch ok := succeeded(report); {
		case !ok && !a.mayFail(r.Minion):
			failed = append(failed, r.Minion)
			details = append(details, failureDetail(r, returned)...)
			fallthrough
		case !ok, changed(report):
			changes.Set(r.Minion, returned)
			updated = append(updated, r.Minion)
		default:
			unchanged = append(unchanged, r.Minion)
		}
	}
	if changes.Len() > 0 {
		result.Changes = value.NewDict("out", "highstate", "ret", changes)
	}
	if len(failed) > a.AllowFail {
		headline := "Run failed on minions: " + strings.Join(failed, ", ")
		result.Comment = strings.Join(append([]string{headline}, details...), "\n")
		return result, nil
	}
	result.Status = state.Succeeded
	result.Comment = "States ran successfully." + sentence(" Updating %s.", updated) +
		sentence(" No changes made to %s.", unchanged)
	if (value.Truth(a.Test) || s.Test) && result.Changed() {
		result.Status = state.Pending
	}
	return result, nil
}

func sentence(format string, ids []string) string {
	if len(ids) == 0 {
		return ""
	}
	return fmt.Sprintf(format, strings.Join(ids, ", "))
}

// succeeded follows check_result in salt/utils/state.py.
func succeeded(report *value.Dict) bool {
	for key := range report.All() {
		if outcome := report.Dict(key); outcome.Get("result") == false ||
			outcome != nil && !outcome.Has("result") && !succeeded(outcome) {
			return false
		}
	}
	return report.Len() > 0
}

func changed(report *value.Dict) bool {
	return slices.ContainsFunc(report.Keys(), func(key any) bool {
		return value.Truth(report.Dict(key).Get("changes"))
	})
}

func failureDetail(r host.Result, returned any) []string {
	items, isList := value.Items(returned)
	var parts []string
	for _, item := range items {
		if value.Truth(item) {
			parts = append(parts, value.Str(item))
		}
	}
	switch _, isReport := returned.(*value.Dict); {
	case isReport:
		return nil
	case r.Return == nil:
		return []string{"Minion " + r.Minion + " did not return a state result."}
	case isList && len(parts) == 0:
		return []string{"Minion " + r.Minion + " returned an empty error list."}
	case isList:
		return []string{"Minion " + r.Minion + " returned errors: " + strings.Join(parts, "; ")}
	}
	return []string{"Minion " + r.Minion + " returned " + value.Repr(returned) + " instead of a state result."}
}

func saltFunction(ctx context.Context, s step, a struct {
	onMinions
	FailFunction string      `arg:"fail_function"`
	Args         any         `arg:"arg"`
	Keywords     *value.Dict `arg:"kwarg"`
},
) (result state.Result, err error) {
	args, isList := value.Items(a.Args)
	if text, isText := a.Args.(string); isText {
		args = value.StringList(strings.Fields(text)).Items
		result.Warnings = []string{"Please specify 'arg' as a list of arguments."}
	} else if !isList && a.Args != nil {
		args = []any{a.Args}
	}
	if s.Test {
		result.Status = state.Pending
		result.Comment = fmt.Sprintf("Function %s would be executed on target %s", a.Name, value.Str(a.Target))
		return result, nil
	}
	results, err := s.execute(ctx, "function", a.onMinions, a.Name, function.Args{
		Positional: args, Keywords: a.Keywords,
	})
	if err != nil {
		return result, err
	}
	noteJID(&result, results)
	defer failIfHalted(&result, slices.Clone(results))
	results = leaveOutSilent(results, &result, !a.Expect.Or(false))
	if len(results) == 0 {
		result.Comment = "No minions responded"
		return result, nil
	}
	changes := value.NewDict()
	var failed, all []string
	for _, r := range results {
		returned := r.Return.Get("return").Value()
		if r.Return == nil {
			returned = false
		}
		ok := returned != false && r.Retcode() == 0
		if ok && a.FailFunction != "" {
			verdict, err := s.engine.Exec(ctx, a.FailFunction, function.Args{Positional: []any{returned}})
			if err != nil {
				return result, fmt.Errorf("fail_function: %w", err)
			}
			ok = value.Truth(verdict.Value)
		}
		if !ok && !a.mayFail(r.Minion) {
			failed = append(failed, r.Minion)
		}
		changes.Set(r.Minion, returned)
		all = append(all, r.Minion)
	}
	result.Changes = value.NewDict("ret", changes)
	result.Comment = fmt.Sprintf("Running function %s failed on minions: %s", a.Name, strings.Join(failed, ", "))
	if len(failed) == 0 {
		result.Status = state.Succeeded
		result.Comment = "Function ran successfully."
	}
	result.Comment += fmt.Sprintf(" Function %s ran on %s.", a.Name, strings.Join(all, ", "))
	return result, nil
}
