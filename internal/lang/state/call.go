package state

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// retry is the argument of that name.
type retry struct {
	until                     Status
	attempts, interval, splay int
}

func retryOf(raw any) (r retry, warnings []string) {
	r = retry{until: Succeeded, attempts: 2, interval: 30}
	if raw == false {
		r.attempts = 0
	}
	options, _ := raw.(*value.Dict)
	numbers := map[any]*int{"attempts": &r.attempts, "interval": &r.interval, "splay": &r.splay}
	for key, v := range options.All() {
		until, isBool := v.(bool)
		if n, isInt := v.(int); isInt && n >= 0 && numbers[value.Str(key)] != nil {
			*numbers[key] = n
		} else if isBool && key == "until" {
			r.until = StatusOf(until)
		} else {
			warnings = append(warnings, fmt.Sprintf("The retry option %s: %s is invalid, and is ignored.", value.Str(key), value.Repr(v)))
		}
	}
	return r, warnings
}

func (r *run) retrying(ctx context.Context, step *Step) *Outcome {
	o := r.call(ctx, step)
	raw, ok := step.Low.Lookup("retry")
	if !ok {
		return o
	}
	plan, warnings := retryOf(raw)
	if step.Test {
		o.Comment += fmt.Sprintf("  The state would be retried every %d seconds (with a splay of up to %d seconds) a maximum "+
			"of %d times or until a result of %s is returned", plan.interval, plan.splay, plan.attempts, value.Str(plan.until.Value()))
	}
	started := o.Started
	var history strings.Builder
	for attempt := 1; !step.Test && o.Status != plan.until && attempt < plan.attempts && ctx.Err() == nil; attempt++ {
		pause := time.Duration(plan.interval+rand.IntN(plan.splay+1)) * time.Second
		if o.recalled { // some or all of it has passed
			pause -= max(time.Since(o.Started)-o.Duration, 0)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
			fmt.Fprintf(&history, "Attempt %d: Returned a result of \"%s\", with the following comment: \"%s\"\n",
				attempt, value.Str(o.Status.Value()), o.Comment)
			o = r.call(ctx, step)
		}
	}
	o.Comment, o.Warnings = history.String()+o.Comment, append(o.Warnings, warnings...)
	o.Started, o.Duration = started, time.Since(started)
	return o
}

// call makes one attempt at a state.
func (r *run) call(ctx context.Context, step *Step) *Outcome {
	if r.Around == nil {
		return r.attemptAt(ctx, step)
	}
	return r.Around(ctx, step, func(ctx context.Context) *Outcome { return r.attemptAt(ctx, step) })
}

// attemptAt runs a state's guards, its function and its check_cmd.
func (r *run) attemptAt(ctx context.Context, step *Step) *Outcome {
	o := &Outcome{Chunk: step.Chunk, Started: time.Now()}
	step.Saltenv = cmp.Or(step.Low.Text("__env__"), "base")
	if env := step.Low.Get("saltenv"); env != nil && !r.LockSaltenv {
		step.Saltenv = value.Str(env)
	}
	a := attempt{run: r, step: step}
	if f, err := r.Check(step.Chunk); err != nil {
		o.Result = Fail("%v\n", err)
	} else if o.Result, o.guarded, err = a.apply(ctx, f); err != nil {
		o.Result = failure(err)
	}
	o.Warnings = append(o.Warnings, a.warnings...)
	if value.Truth(step.Low.Get("no_log")) {
		o.Comment, o.Changes = redacted, redact(o.Changes.Copy(), 0).(*value.Dict)
	}
	o.Duration = time.Since(o.Started)
	return o
}

const redacted = "**********"

// redact hides every text within v, in place.
func redact(v any, depth int) any {
	if text, ok := value.Text(v); ok && text != "" || depth > value.MaxDepth {
		return redacted
	}
	if d, ok := v.(*value.Dict); ok {
		for key, item := range d.All() {
			d.Set(key, redact(item, depth+1))
		}
	}
	items, _ := value.Items(v)
	for i, item := range items {
		items[i] = redact(item, depth+1)
	}
	return v
}

type attempt struct {
	*run
	step     *Step
	warnings []string
}

func (a *attempt) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

func (a *attempt) apply(ctx context.Context, f Function) (result Result, guarded bool, err error) {
	var keywords *value.Dict
	if keywords, a.warnings, err = arguments(a.step.Chunk, f); err != nil {
		return result, false, err
	}
	if !a.step.Resumed {
		result, guarded, err = a.guards(ctx)
	}
	if err == nil && !guarded {
		result, err = a.invoke(ctx, f, keywords)
	}
	if commands := a.step.Low.Get("check_cmd"); err == nil && value.Truth(commands) && !f.Knows("check_cmd") {
		result.Status, result.Comment = Succeeded, "check_cmd determined the state succeeded"
		for _, command := range texts(commands) {
			if ok, err := a.succeeds(ctx, command, nil); err != nil {
				return result, guarded, err
			} else if !ok {
				result.Status, result.Comment = Failed, "check_cmd determined the state failed"
				break
			}
		}
	}
	return result, guarded, err
}

func (a *attempt) invoke(ctx context.Context, f Function, keywords *value.Dict) (Result, error) {
	if a.Mock {
		return OK("Not called, mocked"), nil
	}
	if ok, err := a.meetsConditions(ctx); err != nil || !ok {
		return Would("Failed to meet global state conditions. State not called."), err
	}
	if _, err := a.fillSlots(ctx, keywords, 0); err != nil {
		return Result{}, err
	}
	result, err := f.Apply(ctx, a.step, keywords)
	if err != nil {
		return failure(err), nil
	}
	if name := keywords.Text("name"); result.Name == "" && name != a.step.Name {
		result.Name = name
	}
	return result, nil
}

// meetsConditions reports whether any of the global_state_conditions for this state matches, or there are none.
func (a *attempt) meetsConditions(ctx context.Context) (bool, error) {
	met := true
	for scope, targets := range a.Conditions.All() {
		if scope != "*" && scope != a.step.Module && scope != a.step.FullName() {
			continue
		}
		for _, target := range value.AsList(targets) {
			answer, err := a.Exec(ctx, "match.compound", function.Args{Positional: []any{target}})
			if met = value.Truth(answer.Value); met || err != nil {
				return met, err
			}
		}
	}
	return met, nil
}

// commandOptions are the arguments of a state that also shape the commands of its onlyif and unless.
var commandOptions = []string{"cwd", "runas", "env", "prepend_path", "timeout", "success_retcodes", "shell"}

// IsCommandOption reports whether an argument also shapes the commands of onlyif and unless.
func IsCommandOption(name string) bool { return slices.Contains(commandOptions, name) }

func (a *attempt) succeeds(ctx context.Context, command string, options []string) (bool, error) {
	keywords := value.NewDict("python_shell", true, "ignore_retcode", true)
	if a.Shell != "" {
		keywords.Set("shell", a.Shell)
	}
	for _, option := range options {
		if v := a.step.Low.Get(option); v != nil && !contains(value.AsList(a.step.Low.Get("cmd_opts_exclude")), option) {
			keywords.Set(option, v)
		}
	}
	answer, err := a.Exec(ctx, "cmd.retcode", function.Args{Positional: []any{command}, Keywords: keywords})
	return err == nil && answer.Value == 0, err
}

// guards evaluates onlyif, unless and creates. Any one of them keeps the function from being called.
func (a *attempt) guards(ctx context.Context) (result Result, guarded bool, err error) {
	var comments []string
	for _, guard := range []string{"onlyif", "unless"} {
		if entries, ok := a.step.Low.Lookup(guard); ok && entries != nil {
			holds, usable, err := a.allHold(ctx, guard, value.AsList(entries))
			if err != nil {
				return result, false, err
			}
			if usable {
				comments = append(comments, fmt.Sprintf("%s condition is %t", guard, holds))
				guarded = guarded || holds == (guard == "unless")
			}
		}
	}
	if paths, ok := a.step.Low.Lookup("creates"); ok {
		_, several := value.Items(paths)
		missing := func(path string) bool {
			_, err := os.Stat(path)
			return err != nil
		}
		switch {
		case paths == nil || slices.ContainsFunc(texts(paths), missing):
			comments = append(comments, "Creates files not found")
		case several:
			comments, guarded = append(comments, "All files in creates exist"), true
		default:
			comments, guarded = append(comments, value.Str(paths)+" exists"), true
		}
	}
	return OK("%s", strings.Join(comments, "\n")), guarded, nil
}

// allHold reports whether every command or function of a guard succeeds. As in
// Salt, an entry of another type voids the guard, and a command that cannot be
// started skips the state; both earn a warning.
func (a *attempt) allHold(ctx context.Context, guard string, entries []any) (holds, usable bool, err error) {
	for _, entry := range entries {
		call, _ := entry.(*value.Dict)
		if command, ok := entry.(string); ok {
			var failed error
			if holds, failed = a.succeeds(ctx, command, commandOptions); failed != nil {
				a.warn("The command of %s could not be run: %v", guard, failed)
				holds = guard == "unless"
			}
		} else if !call.Has("fun") {
			a.warn("%s is ignored, since %s is neither a command nor a dictionary with 'fun'. A command such as false needs quotes.",
				guard, value.Repr(entry))
			return false, false, nil
		} else if holds, err = a.functionHolds(ctx, call.Copy()); err != nil {
			return false, false, fmt.Errorf("%s: %w", guard, err)
		}
		if !holds {
			break
		}
	}
	return holds, len(entries) > 0, nil
}

func (a *attempt) functionHolds(ctx context.Context, call *value.Dict) (bool, error) {
	if _, err := a.fillSlots(ctx, call, 0); err != nil {
		return false, err
	}
	name, _ := call.Delete("fun")
	args, _ := call.Delete("args")
	path, _ := call.Delete("get_return")
	answer, err := a.Exec(ctx, value.Str(name), function.Args{Positional: value.AsList(args), Keywords: call})
	if value.Truth(path) {
		answer.Value, _ = value.Traverse(answer.Value, value.Str(path), ":")
	}
	return answer.Retcode == 0 && value.Truth(answer.Value), err
}
