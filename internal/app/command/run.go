package command

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/reactors"
)

func runRunner(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("salt-run", "[options] <function> [arguments]", "Run a function on the master.", stdio)
	doc := s.Flags.BoolP("doc", "d", false, "show the help of a runner or module, or of all")
	async := s.Flags.Bool("async", false, "print the job's id and do not wait")
	site := s.Flags.String("site", "", "run it on the master of this `site` below")
	quiet := s.Flags.Bool("quiet", false, "do not print the result")
	s.DurationFlag(new(time.Duration), "timeout", "t", "has no effect, as in Salt: give timeout= to the runners that take it")
	s.Flags.Bool("skip-grains", false, "has no effect: no grains are loaded")
	s.OptionSwitch("show-jid", "", "show_jid", true, "print the job's id")
	s.Alias("doc", "documentation")
	readWords := s.addArgumentFlags()
	s.addLoginFlags()
	s.AddOutputFlags()
	s.AddLogFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	words, noParse, err := readWords()
	switch {
	case err != nil:
		return s.Fail(err)
	case *doc:
		return s.runnerHelp(strings.Join(words, " "))
	case len(words) == 0:
		return s.UsageError("give a function, as in: salt-run manage.status")
	}
	arguments := function.ParseWords(words[1:], noParse...)
	if s.Flags.Changed("site") {
		arguments.Positional = append([]any{*site, words[0]}, arguments.Positional...)
		words[0] = subject.SiteRunner
	}
	if masterd.IsSDBRunner(words[0]) && !*async && !s.Flags.Changed("auth") {
		return s.runSDB(ctx, words[0], arguments, *quiet)
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		if words[0] == masterd.StreamingRunner && !*async {
			if err := s.checkSight(ctx); err != nil {
				return 0, err
			}
			env := &masterd.RunnerEnv{Config: s.cfg, Conn: s.conn, Out: s.printer.Out}
			_, err := masterd.Runners().Call(ctx, env, words[0], arguments)
			return cli.ExitOK, err
		}
		ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerTimeout)
		defer cancel()
		call := subject.RunnerCall{
			Caller: caller(), Function: words[0], Args: wire.Marshal(arguments.Wire()), Async: *async,
			Follows: !*async, Pages: !*quiet,
		}
		result, err := subject.RunRunner.Call(ctx, s.conn, call)
		if err == nil && result.Pending {
			return s.followOrchestration(ctx, result.JID, *quiet)
		}
		if errors.Is(err, context.Canceled) {
			s.note("the runner goes on in the master; `salt-run jobs.last_run function=runner.%s` shows its result", words[0])
		}
		if err != nil {
			return 0, err
		}
		if *async {
			s.note("running in the background; `salt-run jobs.lookup_jid %s` shows the result", result.JID)
			return cli.ExitOK, nil
		}
		if s.cfg.ShowJID {
			s.say("jid: %s", result.JID)
		}
		return s.printRunnerResult(ctx, result, *quiet)
	})
}

// followTimeout is how long one request for an orchestration's steps is held.
const followTimeout = 20 * time.Second

// followOrchestration says on standard error how each step ends, and then prints the result.
func (s *session) followOrchestration(ctx context.Context, jid subject.JID, quiet bool) (int, error) {
	if s.cfg.ShowJID {
		s.say("jid: %s", jid)
	}
	query := subject.RolloutQuery{Caller: caller(), JID: jid, Timeout: followTimeout}
	for waiting := ""; ; {
		var page subject.RolloutPage
		err := s.reconnecting(ctx, func() (err error) {
			ctx, cancel := context.WithTimeout(ctx, rpc.DefaultTimeout)
			defer cancel()
			page, err = subject.FollowRollout.Call(ctx, s.conn, query)
			return err
		})
		if err != nil {
			s.note("the orchestration goes on: `salt-run jobs.cancel %s` stops it, and "+
				"`salt-run jobs.lookup_jid %[1]s` on any master will show its result", jid)
			return 0, err
		}
		query.After += len(page.Steps)
		for _, step := range page.Steps {
			if step.Summary != "" && !quiet {
				s.note("%s", step.Summary)
			}
		}
		if page.Waiting != "" && page.Waiting != waiting {
			s.note("%s", page.Waiting)
		}
		waiting = page.Waiting
		if page.Ended {
			return s.printRunnerResult(ctx, page.Result, quiet)
		}
	}
}

// runSDB runs an sdb runner on this command's own environment and files.
func (s *session) runSDB(ctx context.Context, name string, args function.Args, quiet bool) int {
	s.askPython = true
	if err := s.load(); err != nil {
		return s.Fail(err)
	}
	status, err := s.printRunnerResult(ctx, masterd.CallSDBRunner(ctx, s.cfg, name, args), quiet)
	if err = errors.Join(err, s.printer.Close()); err != nil {
		return s.Fail(err)
	}
	return status
}

func (s *session) printRunnerResult(
	ctx context.Context, result subject.RunnerResult, quiet bool,
) (status int, err error) {
	fmt.Fprint(s.Out, result.Printed)
	switch {
	case len(result.More.Path) > 0:
		err = s.printer.PrintPagesIn(result.Around, jobclient.ResultPages(ctx, s.conn, result, false), result.Outputter)
	case result.More.Token != "":
		err = s.printer.PrintPages(jobclient.ResultPages(ctx, s.conn, result, false), result.Outputter)
	case !quiet:
		err = s.printer.Print(result.Value, result.Outputter)
	case result.Failed:
		s.note("%s", value.Str(result.Value.Value()))
	}
	for _, note := range result.Notes {
		s.note("%s", note)
	}
	if result.Retcode < 0 || result.Retcode > 255 {
		return cli.ExitFailure, err
	}
	return result.Retcode, err
}

func (s *session) runnerHelp(match string) int {
	all, status := reactors.RunnerHelp(), cli.ExitFailure
	maps.Copy(all, masterd.Runners().Help())
	maps.Copy(all, masterd.LoginRunners().Help())
	if s.load() == nil { // the built-in help needs no configuration
		python := pyhost.New(s.cfg.Opts, nil)
		defer python.Close()
		module, _, _ := strings.Cut(match, ".")
		if match == "" || python.OwnFile(pyhost.Runners, module) != "" {
			for _, f := range python.OwnFunctions(pyhost.Runners) {
				all[f.Name] = f.Doc
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if match == "" || fnmatch.Match(match, name) || strings.HasPrefix(name, match+".") {
			s.say("%s:\n%s", name, all[name])
			status = cli.ExitOK
		}
	}
	if status != cli.ExitOK {
		s.note("there is no runner %s; `salt-run -d` lists them", match)
	}
	return status
}
