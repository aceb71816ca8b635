package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
)

type runOptions struct {
	Cwd             string             `arg:"cwd" doc:"Working folder; the user's home by default."`
	Stdin           string             `arg:"stdin" doc:"Standard input; \\n stands for a newline."`
	Runas           string             `arg:"runas" doc:"User to run as, with that user's login environment."`
	Group           string             `arg:"group"`
	Shell           string             `arg:"shell"`
	PythonShell     function.Opt[bool] `arg:"python_shell" doc:"Use a shell. True for a job, False in a template."`
	Env             any                `arg:"env" doc:"Further variables, as a dict or a list of dicts."`
	CleanEnv        bool               `arg:"clean_env,keyword"`
	Template        string             `arg:"template,keyword" doc:"Render the command with this engine first."`
	Rstrip          bool               `arg:"rstrip,keyword" default:"true"`
	Umask           string             `arg:"umask,keyword"`
	LogLevel        string             `arg:"output_loglevel,keyword" default:"debug" doc:"quiet keeps a failure out of the log."`
	HideOutput      bool               `arg:"hide_output,keyword"`
	Timeout         float64            `arg:"timeout,keyword" doc:"Seconds after which the command and its children are killed."`
	ResetLocale     bool               `arg:"reset_system_locale,keyword" default:"true"`
	IgnoreRetcode   bool               `arg:"ignore_retcode,keyword"`
	Saltenv         string             `arg:"saltenv,keyword"`
	RedirectStderr  function.Opt[bool] `arg:"redirect_stderr,keyword"`
	Background      bool               `arg:"bg,keyword"`
	RaiseErr        bool               `arg:"raise_err,keyword"`
	PrependPath     string             `arg:"prepend_path,keyword"`
	SuccessRetcodes []int              `arg:"success_retcodes,keyword,comma"`
	SuccessStdout   []string           `arg:"success_stdout,keyword,comma"`
	SuccessStderr   []string           `arg:"success_stderr,keyword,comma"`
	RawNewlines     bool               `arg:"stdin_raw_newlines,keyword"`
	Kwargs          *value.Dict        `arg:"**kwargs"`
}

type runArgs struct {
	Cmd any `arg:"cmd,required" doc:"A command line, or a list of words."`
	runOptions
}

type runResult struct {
	PID     int    `salt:"pid"`
	Retcode int    `salt:"retcode"`
	Stdout  string `salt:"stdout"`
	Stderr  string `salt:"stderr"`
}

type scriptArgs struct {
	Source string `arg:"source,required"`
	Args   any    `arg:"args" doc:"Arguments, as one text or a list."`
	runOptions
}

type codeArgs struct {
	Lang string   `arg:"lang,required" doc:"The interpreter."`
	Code string   `arg:"code,required"`
	Args []string `arg:"args,keyword"`
	runOptions
}

type programArgs struct {
	Cmd string `arg:"cmd,required"`
}

func cmdFunctions() []*env.Func {
	// variant declares a function that adjusts the arguments and picks from the result.
	variant := func(name, doc string, adjust func(*runArgs), pick func(runResult) any) *env.Func {
		return function.Define(name, doc, func(ctx context.Context, e *Env, a runArgs) (any, error) {
			adjust(&a)
			result, err := runCommand(ctx, e, a)
			return pick(result), err
		}).Lacks("output_encoding")
	}
	plain := func(*runArgs) {}
	merged := func(a *runArgs) { a.RedirectStderr = function.Some(a.RedirectStderr.Or(true)) }
	stdout := func(r runResult) any { return r.Stdout }
	return []*env.Func{
		variant("cmd.run", "Run a command and return its output, standard error included.", merged, stdout).Example("salt '*' cmd.run 'ls -l | wc -l'"),
		variant("cmd.shell", "As cmd.run, but through a shell in templates too.",
			func(a *runArgs) { merged(a); a.PythonShell = function.Some(a.PythonShell.Or(true)) }, stdout),
		variant("cmd.run_stdout", "Run a command and return its standard output.", plain, stdout),
		variant("cmd.run_stderr", "Run a command and return its standard error.", plain, func(r runResult) any { return r.Stderr }),
		variant("cmd.run_all", "Run a command and return its pid, retcode, stdout and stderr.", plain, func(r runResult) any { return r }),
		variant("cmd.retcode", "Run a command and return its status.", merged, func(r runResult) any { return r.Retcode }),
		variant("cmd.run_bg", "Start a command and return its pid.", func(a *runArgs) { a.Background = true },
			func(r runResult) any { return value.NewDict("pid", r.PID) }),
		function.Define("cmd.script", "Fetch a script, run it, and return what cmd.run_all does.", cmdScript).
			Lacks("output_encoding", "pillar", "pillarenv"),
		function.Define("cmd.script_retcode", "Fetch a script, run it, and return its status.", func(ctx context.Context, e *Env, a scriptArgs) (any, error) {
			result, err := cmdScript(ctx, e, a)
			return result.Get("retcode"), err
		}),
		function.Define("cmd.exec_code_all", "Run code with an interpreter, and return what cmd.run_all does.", cmdExecCode),
		function.Define("cmd.exec_code", "Run code with an interpreter, and return its output.", func(ctx context.Context, e *Env, a codeArgs) (string, error) {
			result, err := cmdExecCode(ctx, e, a)
			return result.Stdout, err
		}),
		function.Define("cmd.tty", "Write a text to a terminal.", cmdTTY),
		function.Define("cmd.which", "Return the path of a program, or None.", func(_ context.Context, e *Env, a programArgs) (any, error) {
			return env.OrNone(e.Runner.Which(a.Cmd)), nil
		}),
		function.Define("cmd.has_exec", "Tell whether a program is installed.", func(_ context.Context, e *Env, a programArgs) (bool, error) {
			return e.Runner.Which(a.Cmd) != "", nil
		}),
		function.Define("cmd.which_bin", "Return the path of the first of several programs that is installed.", func(_ context.Context, e *Env, a struct {
			Cmds []string `arg:"cmds,required"`
		}) (any, error) {
			for _, name := range a.Cmds {
				if found := e.Runner.Which(name); found != "" {
					return found, nil
				}
			}
			return nil, nil
		}),
	}
}

func (o runOptions) spec() command.Spec {
	spec := command.Spec{
		Shell: o.Shell, Dir: o.Cwd, User: o.Runas, Group: o.Group, Umask: o.Umask, CleanEnv: o.CleanEnv, PrependPath: o.PrependPath,
		KeepLocale: !o.ResetLocale, Stdin: o.Stdin, MergeStderr: o.RedirectStderr.Value, KeepSpace: !o.Rstrip,
		Timeout: seconds(o.Timeout), Background: o.Background,
	}
	if !o.RawNewlines {
		spec.Stdin = strings.ReplaceAll(spec.Stdin, `\n`, "\n")
	}
	for name, v := range env.Flatten(o.Env).All() {
		if v == nil {
			v = ""
		}
		spec.Env = append(spec.Env, value.Str(name)+"="+value.Str(v))
	}
	return spec
}

func runCommand(ctx context.Context, e *Env, a runArgs) (runResult, error) {
	spec, line := a.spec(), value.Str(a.Cmd)
	if b, ok := a.Cmd.(bool); ok { // YAML has read the programs true and false as booleans
		line = fmt.Sprint(b)
	}
	if _, isList := value.Items(a.Cmd); isList {
		if err := function.Convert(a.Cmd, &spec.Args); err != nil {
			return runResult{}, function.Invalid("cmd: %v", err)
		}
		line = strings.Join(spec.Args, " ")
	} else if a.Template != "" {
		for _, text := range []*string{&line, &spec.Dir} {
			var err error
			if *text, err = e.Scope().Template(ctx, a.Template, render.Source{Text: *text, Saltenv: e.SaltenvOr(a.Saltenv)}); err != nil {
				return runResult{}, fmt.Errorf("Failed to execute cmd with error: %w", err)
			}
		}
	}
	if e.Direct && !permitted(e, line) {
		return runResult{}, fmt.Errorf("The shell command \"%s\" is not permitted", line)
	}
	shown := value.Repr(value.StringList(spec.Args))
	if spec.Args == nil && a.PythonShell.Or(e.Direct || !e.Config.CmdSafe) {
		spec.Line, shown = line, line
	} else if spec.Args == nil {
		var err error
		if spec.Args, err = command.Split(line); err != nil {
			return runResult{}, err
		}
		shown = value.Repr(value.StringList(spec.Args))
	}
	ran, err := e.Run(ctx, spec)
	if err != nil {
		return runResult{}, err
	}
	result := runResult{ran.PID, ran.Retcode, ran.Stdout, ran.Stderr}
	in := func(text string) func(string) bool {
		return func(part string) bool { return strings.Contains(text, part) }
	}
	if ran.TimedOut {
		result.Stdout, result.Stderr = fmt.Sprintf("%s : Timed out after %v seconds", shown, a.Timeout), ""
	} else if slices.Contains(a.SuccessRetcodes, ran.Retcode) || slices.ContainsFunc(a.SuccessStdout, in(ran.Stdout)) || slices.ContainsFunc(a.SuccessStderr, in(ran.Stderr)) {
		result.Retcode = 0
	}
	if a.HideOutput {
		result.Stdout, result.Stderr = "", ""
	}
	if result.Retcode != 0 && !a.IgnoreRetcode {
		function.SetRetcode(ctx, result.Retcode)
		if words := strings.Fields(line); a.LogLevel != "quiet" && len(words) > 0 {
			// The arguments, the output and a leading NAME=value may hold secrets.
			program, _, _ := strings.Cut(words[0], "=")
			e.Log.Error(fmt.Sprintf("Command '%s' failed with return code: %d", program, result.Retcode))
		}
		if a.RaiseErr {
			return result, errors.New(result.Stdout)
		}
	}
	return result, nil
}

func permitted(e *Env, line string) bool {
	matches := func(option string) (listed, matched bool) {
		var patterns []string
		_ = function.Convert(configValue(e, option, nil), &patterns) // a malformed list permits nothing below
		return value.Truth(configValue(e, option, nil)), slices.ContainsFunc(patterns, func(p string) bool { return fnmatch.Match(p, line) })
	}
	_, denied := matches("cmd_blacklist_glob")
	restricted, allowed := matches("cmd_whitelist_glob")
	return !denied && (allowed || !restricted)
}

// scratchFile writes a file that only the user may read and run.
func scratchFile(dir, suffix, content, user string) (string, error) {
	file, err := os.CreateTemp(dir, "__salt.tmp.*"+suffix)
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(content)
	err = cmp.Or(err, file.Chmod(0o500))
	if owner, ok := account.UserNamed(user); ok {
		err = cmp.Or(err, file.Chown(owner.UID, -1))
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		os.Remove(file.Name())
	}
	return file.Name(), err
}

// templateVars returns a template's variables: defaults, then the other keywords, then context.
func templateVars(kwargs *value.Dict) *value.Dict {
	vars := kwargs.Dict("defaults").Clone()
	vars.Update(kwargs)
	vars.Update(kwargs.Dict("context"))
	return vars
}

func cmdScript(ctx context.Context, e *Env, a scriptArgs) (*value.Dict, error) {
	saltenv := e.SaltenvOr(a.Saltenv)
	text, local, err := e.Files.Text(ctx, a.Source, saltenv)
	if errors.Is(err, fs.ErrNotExist) {
		function.SetRetcode(ctx, 1)
		return value.NewDict("pid", 0, "retcode", 1, "stdout", "", "stderr", "", "cache_error", true), nil
	}
	if err == nil && a.Template != "" {
		source := render.Source{Text: text, Name: files.Redact(a.Source), Path: local, Saltenv: saltenv, Vars: templateVars(a.Kwargs)}
		text, err = e.Scope().Template(ctx, a.Template, source)
	}
	var words []string
	if line, ok := a.Args.(string); ok && err == nil {
		words, err = command.Split(line)
	} else if err == nil {
		err = function.Convert(a.Args, &words)
	}
	if err != nil {
		return nil, err
	}
	script, err := scratchFile(a.Cwd, path.Ext(local), text, a.Runas)
	if err != nil {
		return nil, err
	}
	defer os.Remove(script)
	words = append([]string{script}, words...)
	if !strings.HasPrefix(text, "#!") && !strings.HasPrefix(text, "\x7fELF") {
		words = append([]string{cmp.Or(a.Shell, command.DefaultShell())}, words...)
	}
	result, err := runCommand(ctx, e, runArgs{value.StringList(words), a.runOptions})
	return value.Of(result).(*value.Dict), err
}

func cmdExecCode(ctx context.Context, e *Env, a codeArgs) (runResult, error) {
	script, err := scratchFile("", "", a.Code, a.Runas)
	if err != nil {
		return runResult{}, err
	}
	defer os.Remove(script)
	return runCommand(ctx, e, runArgs{value.StringList(append([]string{a.Lang, script}, a.Args...)), a.runOptions})
}

func cmdTTY(_ context.Context, _ *Env, a struct {
	Device string `arg:"device,required" doc:"Such as tty1 or pts3."`
	Text   string `arg:"echo" default:""`
}) (*value.Dict, error) {
	isTerminal := strings.HasPrefix(a.Device, "tty") || strings.HasPrefix(a.Device, "pts")
	if !isTerminal || strings.Contains(a.Device, "..") {
		return value.NewDict("Error", "The specified device is not a valid TTY"), nil
	}
	path := "/dev/" + strings.Replace(a.Device, "pts", "pts/", 1)
	terminal, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NOCTTY, 0)
	if err == nil {
		defer terminal.Close()
		_, err = terminal.WriteString(a.Text)
	}
	if err != nil {
		return value.NewDict("Error", "Echoing to "+path+" returned error"), nil
	}
	return value.NewDict("Success", "Message was successfully echoed to "+path), nil
}
