package states

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

type cmdArgs struct {
	named
	Cwd           string      `arg:"cwd" doc:"Working folder; the user's home by default."`
	Runas         string      `arg:"runas" doc:"User to run as."`
	Umask         string      `arg:"umask" doc:"Umask, in octal."`
	Shell         string      `arg:"shell" doc:"The shell; that of the minion by default."`
	Stateful      any         `arg:"stateful" doc:"Read changed and comment from the last line of output. A list may give a test_name to run in a dry run."`
	IgnoreTimeout bool        `arg:"ignore_timeout" doc:"Count a timeout as success."`
	Source        string      `arg:"source" doc:"For a script: its location, if not the name."`
	Function      string      `arg:"sfun" doc:"Set by watch and listen."`
	Kwargs        *value.Dict `arg:"**kwargs" doc:"Further arguments of the execution function, such as env, timeout, stdin, success_retcodes, args and template."`
}

func cmdStates() []*Func {
	waiting := func(context.Context, *Env, cmdArgs) (state.Result, error) { return state.OK(""), nil }
	return []*Func{
		function.Define("cmd.run", "Run a command through the shell.", cmdRun).Lacks("root"),
		function.Define("cmd.script", "Fetch a script and run it.", cmdScript),
		function.Define("cmd.wait", "Run a command only when a watched state changes.", waiting).Alias("cmd.watch"),
		function.Define("cmd.wait_script", "Run a script only when a watched state changes.", waiting),
		function.Define("cmd.mod_watch", "Run the command or script of a state whose watched state changed.",
			func(ctx context.Context, e *Env, a cmdArgs) (state.Result, error) {
				if strings.HasSuffix(a.Function, "script") {
					return cmdScript(ctx, e, a)
				}
				return cmdRun(ctx, e, a)
			}).Lacks("root"),
	}
}

// probing puts the command for a dry run in place of the name, and reports whether there is one.
func (a *cmdArgs) probing(e *Env) bool {
	probe := env.Flatten(a.Stateful).Text("test_name")
	if e.Test && probe != "" {
		a.Name = probe
	}
	return e.Test && probe != ""
}

// execute calls an execution function that answers as cmd.run_all does.
func (a cmdArgs) execute(ctx context.Context, e *Env, name, subject string) (*value.Dict, error) {
	if variables := a.Kwargs.Get("env"); variables != nil && !strings.Contains("list dict", value.TypeName(variables)) {
		return nil, errors.New("Invalidly-formatted 'env' parameter. See documentation.")
	}
	if a.Cwd != "" && !fsedit.IsDir(a.Cwd) {
		return nil, errors.New(`Desired working directory "` + a.Cwd + `" is not available`)
	}
	a.Kwargs.Update(value.NewDict("cwd", a.Cwd, "runas", a.Runas, "umask", a.Umask, "shell", cmp.Or(a.Shell, e.Grains().Text("shell")),
		"python_shell", true, "saltenv", e.Saltenv))
	answer, err := e.Call(ctx, name, []any{subject}, a.Kwargs)
	ran, _ := answer.(*value.Dict)
	if a.IgnoreTimeout && ran.Get("retcode") == 1 && strings.Contains(ran.Text("stdout"), "Timed out after") {
		ran.Set("retcode", 0)
	}
	return ran, err
}

func cmdRun(ctx context.Context, e *Env, a cmdArgs) (state.Result, error) {
	if !a.probing(e) && e.Test {
		return a.interpret(state.Would(`Command "%s" would have been executed`, a.Name).With("cmd", a.Name)), nil
	}
	ran, err := a.execute(ctx, e, "cmd.run_all", a.Name)
	return a.conclude(e, ran, `Command "`+a.Name+`" run`), err
}

func cmdScript(ctx context.Context, e *Env, a cmdArgs) (state.Result, error) {
	if !a.probing(e) && e.Test {
		return a.interpret(state.Would("Command '%s' would have been executed", a.Name)), nil
	}
	location, words, _ := strings.Cut(a.Name, " ")
	if !value.Truth(a.Kwargs.Get("args")) && words != "" {
		a.Kwargs.Set("args", words)
	}
	location = cmp.Or(a.Source, location)
	ran, err := a.execute(ctx, e, "cmd.script", location)
	if ran.Has("cache_error") {
		return state.Fail("Unable to cache script %s from saltenv '%s'", location, e.Saltenv).WithChanges(ran), err
	}
	return a.conclude(e, ran, "Command '"+a.Name+"' run"), err
}

func (a cmdArgs) conclude(e *Env, ran *value.Dict, comment string) state.Result {
	succeeded := !value.Truth(ran.Get("retcode"))
	result := a.interpret(state.Result{Status: state.StatusOf(succeeded), Comment: comment, Changes: ran})
	if e.Test && succeeded && result.Changed() {
		result.Status = state.Pending
	}
	return result
}

// interpret lets a stateful command say what it changed: as JSON, or as name=value words on its last line.
func (a cmdArgs) interpret(result state.Result) state.Result {
	if !value.Truth(a.Stateful) {
		return result
	}
	ran, out := result.Changes, result.Changes.Text("stdout")
	if result.Changes, result.Comment = nil, ""; out == "" {
		result.Comment = ran.Text("stderr")
		return result
	}
	parsed, err := pyjson.Loads(out)
	report, isObject := parsed.(*value.Dict)
	rest := ""
	if err == nil && !isObject {
		return state.Fail("script JSON output must be a JSON object (e.g., {})!")
	} else if err != nil {
		cut := strings.LastIndexByte(strings.TrimSpace(out), '\n')
		words, err := command.Split(out[cut+1:])
		rest, report = out[:max(cut, 0)], value.NewDict()
		for _, word := range words {
			key, text, ok := strings.Cut(word, "=")
			if report.Set(key, text); !ok {
				err = errors.ErrUnsupported
			}
		}
		if err != nil {
			return state.Fail("Failed parsing script output! Stdout must be JSON or a line of name=value pairs.").WithChanges(ran)
		}
	}
	if comment, ok := report.Delete("comment"); ok {
		result.Comment = value.Str(comment)
	}
	switch changed := strings.ToLower(value.Str(report.Get("changed"))); changed {
	case "true", "yes", "1":
		result.Changes = ran.Clone()
		result.Changes.Update(report)
		result.Changes.Set("stdout", rest)
	case "false", "no", "0", "none":
	default:
		return state.Fail("Failed parsing boolean value: %s", changed).WithChanges(ran)
	}
	return result
}
