// Package call is salt-call: it runs one execution function on this host, with
// or without a master, and prints the result.
package call

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/gcpace"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/grains"
	"github.com/natron-salt/natron/minion/internal/proc"
)

// exitUnavailable is Salt's status for an unknown function.
const exitUnavailable = 255

type call struct {
	*cli.Command
	fileRoots, pillarRoots, moduleDirs, statesDirs, noParse []string

	showGrains, showDoc, passthrough, showMetadata, skipGrains, noReturn bool
	metadata, returner                                                   string

	printer *cli.Printer
}

func newCall(stdio cli.Stdio) *call {
	c := &call{Command: cli.New("salt-call", "[options] <function> [arguments]", "Run an execution function on this host.", stdio)}
	c.OptionSwitch("local", "", "file_client", "local", "run without a master")
	c.Flags.StringArrayVar(&c.fileRoots, "file-root", nil, "use this `folder` as the base state tree")
	c.Flags.StringArrayVar(&c.pillarRoots, "pillar-root", nil, "use this `folder` as the base pillar tree")
	c.Flags.StringArrayVarP(&c.moduleDirs, "module-dirs", "m", nil, "also look for executable modules in this `folder`")
	c.Flags.StringArrayVar(&c.statesDirs, "states-dir", nil, "also look for executable states in this `folder`")
	c.OptionFlag("master", "", "master", "the master's `address`")
	c.OptionFlag("id", "", "id", "the minion's `id`")
	c.OptionFlag("cachedir", "", "cachedir", "cache `folder`")
	c.OptionDuration("timeout", "t", "auth_timeout", "`time` to wait for a sign-in")
	c.OptionFlag("priv", "", "user", "`user` to run as")
	c.Flags.BoolVarP(&c.showGrains, "grains", "g", false, "show the grains")
	c.Flags.BoolVarP(&c.showDoc, "doc", "d", false, "show the help of a function, a module or all")
	c.Alias("doc", "documentation")
	c.Flags.BoolVar(&c.passthrough, "retcode-passthrough", false, "exit with the function's own retcode")
	c.Flags.BoolVar(&c.showMetadata, "metadata", false, "show the job's details with the result")
	c.Flags.StringVar(&c.metadata, "set-metadata", "", "`YAML` to attach to the return")
	c.Flags.BoolVar(&c.skipGrains, "skip-grains", false, "detect no grains")
	c.Flags.Bool("refresh-grains-cache", false, "accepted; grains are never cached")
	c.Flags.BoolVar(&c.noReturn, "no-return-event", false, "do not send the result to the master")
	c.Flags.StringSliceVar(&c.noParse, "no-parse", nil, "`keywords` whose values stay text")
	c.Flags.StringVar(&c.returner, "return", "", "also give the return to these Python `returners`, joined by commas")
	c.AddOutputFlags()
	c.AddLogFlags()
	return c
}

func (c *call) source() config.Source {
	source := c.Source()
	absolute := func(dirs []string) *value.List {
		list := value.NewList()
		for _, dir := range dirs {
			path, _ := filepath.Abs(dir)
			list.Append(path)
		}
		return list
	}
	for option, dirs := range map[string][]string{"file_roots": c.fileRoots, "pillar_roots": c.pillarRoots} {
		if len(dirs) > 0 {
			source.Overrides.Set(option, value.NewDict("base", absolute(dirs)))
		}
	}
	for option, dirs := range map[string][]string{"module_dirs": c.moduleDirs, "states_dirs": c.statesDirs} {
		if len(dirs) > 0 {
			source.Overrides.Set(option, absolute(dirs))
		}
	}
	if c.Flags.Changed("local") {
		source.Overrides.Update(value.NewDict("local", true, "use_master_when_local", false))
	}
	source.Overrides.Set("__cli", "salt-call")
	return source
}

// Main runs salt-call with the given functions, and returns its exit status.
func Main(ctx context.Context, args []string, stdio cli.Stdio, functions *env.Table) int {
	c := newCall(stdio)
	if status, done := c.Parse(args); done {
		return status
	}
	if c.Flags.NArg() == 0 && !c.showGrains && !c.showDoc {
		return c.UsageError("Requires function, --grains or --doc")
	} else if c.showGrains && c.Flags.NArg() > 0 {
		return c.UsageError("-g/--grains does not accept any arguments")
	} else if c.showDoc && c.Flags.NArg() > 1 {
		return c.UsageError("You can only get documentation for one method at one time")
	}
	defer gcpace.Job.Hold()()
	cfg, err := config.LoadMinion(c.source())
	if err != nil {
		return c.Fail(err)
	}
	if os.Geteuid() == 0 || c.Flags.Changed("priv") {
		if err := cli.SwitchUser(&cfg.Common); err != nil {
			return c.Fail(err)
		}
	}
	log, closeLog, err := c.Logger(&cfg.Common)
	if err != nil {
		return c.Fail(err)
	}
	defer closeLog()
	if c.printer, err = c.Printer(&cfg.Common); err != nil {
		return c.Fail(err)
	}
	defer c.printer.Close()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := grains.SettleID(ctx, cfg, true); err != nil {
		return c.Fail(err)
	}

	minion := env.NewMinion(cfg, log, functions)
	defer minion.Python.Close()
	if _, err := minion.Python.Interpreter(); err != nil && c.returner != "" {
		return c.UsageError("--return: returners are Python, and %v", err)
	}
	minion.SkipGrains = c.skipGrains
	switch {
	case c.showGrains:
		return c.show(value.NewDict("local", minion.SharedGrains()), "", cli.ExitOK)
	case c.showDoc:
		docs := minion.NewEnv(env.Job{}).Docs(c.Flags.Arg(0))
		if docs.Len() == 0 {
			return c.Fail(fmt.Errorf("no function begins with '%s'; -d only shows help, and sys.list_functions lists all", c.Flags.Arg(0)))
		}
		for name, text := range docs.All() {
			fmt.Fprintf(c.Out, "%s:\n%s\n", name, text)
		}
		return cli.ExitOK
	}
	disconnect, err := connect(ctx, minion)
	if err != nil {
		return c.Fail(err)
	}
	defer disconnect()
	return c.run(ctx, minion, c.Flags.Arg(0), c.Flags.Args()[1:])
}

func (c *call) show(data any, outputter string, status int) int {
	if err := c.printer.Print(data, outputter); err != nil {
		return c.Fail(err)
	}
	return status
}

func (c *call) run(ctx context.Context, minion *env.Minion, fun string, words []string) int {
	jid := wire.JID(time.Now())
	load := value.NewDict("fun", fun, "pid", os.Getpid(), "jid", jid, "tgt", "salt-call")
	if c.metadata != "" {
		load.Set("metadata", function.ParseWord(c.metadata))
	}
	e := minion.NewEnv(env.Job{JID: jid, Fun: fun, Load: load})
	f, err := e.Lookup(fun)
	if err != nil {
		if docs := e.Docs(fun); docs.Len() > 0 {
			docs.Set(fun, err.Error())
			return c.show(value.NewDict("local", docs), "", cli.ExitFailure)
		}
		fmt.Fprintln(c.Err, err)
		return exitUnavailable
	}
	if done, err := proc.Announce(minion.Config.Cachedir, load); err == nil {
		defer done()
	} else {
		minion.Log.Debug("the job is not listed as running", "error", err)
	}

	result, err := e.RunJob(ctx, fun, function.ParseWords(words, c.noParse...))
	if _, ok := errors.AsType[*function.ArgumentError](err); ok {
		fmt.Fprintf(c.Err, "\nPassed invalid arguments: %v.\n\nUsage:\n", err)
		fmt.Fprintln(c.Out, f.Help())
		return cli.ExitFailure
	} else if _, ok := errors.AsType[*function.InvocationError](err); ok {
		fmt.Fprintln(c.Err, err)
		return cli.ExitFailure
	} else if err != nil {
		fmt.Fprintf(c.Err, "Error running '%s': %v\n", fun, err)
		return cli.ExitFailure
	}

	ret := value.NewDict("jid", jid, "return", result.Value, "retcode", result.Retcode, "success", result.Retcode == 0,
		"id", minion.Config.ID, "fun", fun, "fun_args", value.StringList(words))
	if result.Outputter != "" {
		ret.Set("out", result.Outputter)
	}
	if load.Has("metadata") {
		ret.Set("metadata", load.Get("metadata"))
	}
	if err := e.GiveToReturners(ctx, env.Returners(e.Opts, value.NewDict("ret", c.returner)), ret); err != nil {
		minion.Log.Error(err.Error())
	}
	status := result.Retcode & 0xff
	if result.Retcode != 0 && (!c.passthrough || status == 0) {
		status = cli.ExitFailure
	}
	c.printer.Options.Failed = result.Retcode != 0
	if c.showMetadata {
		status = c.show(value.NewDict("local", ret), "", status)
	} else {
		status = c.show(value.NewDict("local", result.Value), result.Outputter, status)
	}
	if minion.Master != nil && !c.noReturn {
		ret.Set("jid", "req") // the master gives it a job of its own
		if _, err := minion.Master.Request(ctx, "_return", ret); err != nil {
			minion.Log.Warn("the master has not stored this result: " + err.Error())
		}
	}
	return status
}
