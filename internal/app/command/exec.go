package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// execution is one run of salt.
type execution struct {
	*session
	request subject.JobRequest

	static, progress, async, verbose, doc, preview bool
	subset                                         int
	batch                                          subject.BatchOptions
	retry                                          subject.JID
	includeUnknown                                 bool
}

// extraFlags travel in the job under these fields.
var extraFlags = []struct{ flag, field, usage string }{
	{"metadata", "metadata", "`YAML` to store with the job"},
	{"return_config", "ret_config", "`name` of another configuration for the returner"},
	{"return_kwargs", "ret_kwargs", "`YAML` that overrides the returner's options"},
	{"module-executors", "module_executors", "`list` of executors for stock minions"},
	{"executor-opts", "executor_opts", "`YAML` for them"},
}

func runExec(ctx context.Context, args []string, stdio cli.Stdio) int {
	x := &execution{session: newSession("salt", "[options] '<target>' <function> [arguments]", "Run a function on minions.", stdio)}
	targetOf, f := x.addTargetFlags(targetFlags), x.Flags
	f.BoolVarP(&x.static, "static", "s", false, "print all returns at the end, as one document")
	f.BoolVarP(&x.progress, "progress", "p", false, "show progress and a summary instead of the returns")
	f.BoolVar(&x.async, "async", false, "print the job's id and do not wait")
	f.BoolVarP(&x.verbose, "verbose", "v", false, "also print the job's id, and who failed")
	f.BoolVarP(&x.doc, "doc", "d", false, "show the help of a function or module")
	f.BoolVar(&x.preview, "preview-target", false, "list the minions that match, and run nothing")
	f.IntVar(&x.subset, "subset", 0, "run on `N` minions, drawn from those that answer")
	f.StringVarP(&x.batch.Size, "batch", "b", "",
		"run on this many minions at a time, as a `number` or a percentage; 1,10%,50% widens in stages")
	f.StringVar(&x.batch.By, "batch-by", "", "the only choice is `site`: finish each site before the next")
	f.StringVar(&x.batch.MaxFailures, "max-failures", "", "halt a batch once a `number` or a percentage of minions has failed")
	f.BoolVar(&x.batch.RequireAll, "require-all", false, "start nothing unless every targeted minion and site answers")
	f.StringVar(&x.retry, "retry", "", "run the function of this `job` again where it failed or was never sent")
	f.BoolVar(&x.includeUnknown, "include-unknown", false, "with --retry, also where it is unknown whether it ran")
	x.DurationFlag(&x.batch.Wait, "batch-wait", "", "`time` to wait after a minion finishes, before the next starts")
	f.StringVar(&x.request.Returner, "return", "", "`returners` that the minions also send their return to")
	x.DurationFlag(&x.request.QueueFor, "queue-for", "", "keep the job for minions that are away, for a `time` such as 90s, 1h or 1d")
	separator := f.String("args-separator", ",", "`text` between the arguments of several functions")
	startEvent := f.Bool("start-event", false, "have minions fire an event when they start the job")
	x.OptionSwitch("failhard", "", "failhard", true, "end a batch at the first failure")
	x.OptionSwitch("hide-timeout", "", "show_timeout", false, "do not print the minions that do not return")
	x.OptionSwitch("show-jid", "", "show_jid", true, "print the job's id")
	x.OptionSwitch("summary", "", "cli_summary", true, "print a summary at the end")
	x.OptionFlag("batch-safe-limit", "", "batch_safe_limit", "run in batches if `N` or more minions match")
	x.OptionFlag("batch-safe-size", "", "batch_safe_size", "`size` of those batches")
	for _, extra := range extraFlags {
		f.String(extra.flag, "", extra.usage)
	}
	x.Alias("batch", "batch-size")
	x.Alias("doc", "documentation")
	readWords := x.addArgumentFlags()
	x.addLoginFlags()
	x.AddOutputFlags()
	x.AddLogFlags()
	if status, done := x.Parse(args); done {
		return status
	}
	words, noParse, err := readWords()
	if err != nil {
		return x.Fail(err)
	}
	if f.Changed("retry") {
		return x.runRetry(ctx, words)
	}
	if x.doc && len(words) == 0 {
		words = []string{"*"}
	}
	if x.doc && !slices.Contains(words[1:], "sys.doc") {
		words = slices.Insert(words, 1, "sys.doc")
	}
	if x.preview && len(words) == 1 {
		words = append(words, "test.ping")
	}
	if len(words) < 2 {
		return x.UsageError("give a target and a function, as in: salt '*' test.ping")
	}
	x.request.Caller = caller()
	if x.request.Target, err = targetOf(words[0]); err == nil {
		err = errors.Join(x.setCall(words[1], words[2:], *separator, noParse), x.checkFlags())
	}
	if err != nil {
		return x.UsageError("%v", err)
	}
	x.setExtra(*startEvent)
	return x.run(ctx, x.execute)
}

// addArgumentFlags returns the function that gives the command's words, and the keywords to leave as text.
func (s *session) addArgumentFlags() func() (words, noParse []string, err error) {
	names := s.Flags.String("no-parse", os.Getenv("SALT_NO_PARSE"), "`keywords` whose values stay text, joined by commas")
	fromStdin := s.Flags.Bool("args-stdin", false, "read further arguments from standard input, one a line")
	return func() (words, noParse []string, err error) {
		words = s.Flags.Args()
		if *fromStdin {
			var text string
			text, err = textfile.ReadFrom("standard input", s.In, textfile.MaxSize)
			for line := range strings.Lines(text) {
				words = append(words, strings.TrimRight(line, "\r\n"))
			}
		}
		return words, strings.Split(strings.ReplaceAll(*names, " ", ""), ","), err
	}
}

func (x *execution) setCall(name string, words []string, separator string, noParse []string) error {
	names := strings.Split(name, ",")
	if len(names) == 1 {
		x.doc = name == "sys.doc"
		x.request.Function, x.request.Args = wire.Marshal(name), wire.Marshal(function.ParseWords(words, noParse...).Wire())
		return nil
	}
	// Separators that stand alone are used if there are just enough; otherwise those inside words count too.
	alone := len(slices.DeleteFunc(slices.Clone(words), func(w string) bool { return w != separator })) == len(names)-1
	groups := [][]string{nil}
	for _, word := range words {
		pieces := []string{word}
		if word == separator || !alone {
			pieces = strings.Split(word, separator)
		}
		for i, piece := range pieces {
			if i > 0 {
				groups = append(groups, nil)
			}
			if piece != "" || len(pieces) == 1 {
				groups[len(groups)-1] = append(groups[len(groups)-1], piece)
			}
		}
	}
	if len(groups) != len(names) {
		return fmt.Errorf("%d functions need %d groups of arguments with '%s' between them, and there are %d", len(names), len(names), separator, len(groups))
	}
	lists := make([]any, len(groups))
	for i, group := range groups {
		lists[i] = function.ParseWords(group, noParse...).Wire()
	}
	x.request.Function, x.request.Args = wire.Marshal(names), wire.Marshal(lists)
	return nil
}

func (x *execution) checkFlags() error {
	if x.Flags.Changed("queue-for") && x.request.QueueFor == 0 {
		return errors.New("--queue-for needs a time, such as 90s, 1h or 1d")
	}
	if x.batch.Wanted() {
		if _, err := x.batch.Completed(); err != nil {
			return err
		}
	}
	switch {
	case x.request.QueueFor > 0 && (x.batch.Wanted() || x.subset > 0):
		return errors.New("--queue-for cannot be combined with --batch or --subset, which take only the minions that answer")
	case x.subset > 0 && x.batch.RequireAll:
		return errors.New("--require-all cannot be combined with --subset, which takes only some minions")
	case x.includeUnknown && x.retry == "":
		return errors.New("--include-unknown needs --retry")
	case x.subset < 0:
		return errors.New("--subset needs a number above 0")
	}
	return nil
}

func (x *execution) setExtra(startEvent bool) {
	extra := value.NewDict()
	for _, e := range extraFlags {
		if text, _ := x.Flags.GetString(e.flag); text != "" {
			extra.Set(e.field, function.ParseWord(text))
		}
	}
	if startEvent {
		extra.Set("start_event", true)
	}
	if extra.Len() > 0 {
		x.request.Extra = wire.Marshal(extra)
	}
}

func (x *execution) execute(ctx context.Context) (int, error) {
	if x.cfg.Timeout <= 0 {
		x.cfg.Timeout = 5 * time.Second
	}
	x.request.Timeout = x.cfg.Timeout
	if x.preview || x.cfg.BatchSafeLimit > 1 && x.batch.Size == "" && x.subset == 0 {
		found, err := subject.Resolve.Call(ctx, x.conn, subject.Selection{
			Target: x.request.Target, Timeout: min(x.cfg.Timeout, 5*time.Second), NamesOnly: true,
		})
		if err != nil {
			return 0, err
		}
		if x.preview {
			x.explain(found)
			return x.printAll(value.StringList(found.Matched), len(found.Matched))
		}
		if len(found.Matched) >= x.cfg.BatchSafeLimit {
			x.say("\nNOTICE: Too many minions targeted, switching to batch execution.")
			x.batch.Size = x.cfg.BatchSafeSize
		}
	}
	if x.subset > 0 {
		if err := x.drawSubset(ctx); err != nil {
			return 0, err
		}
	}
	if x.batch.Wanted() {
		return x.runBatches(ctx)
	}
	published, err := x.publish(ctx, x.request)
	switch {
	case err != nil:
		return 0, err
	case published.JID == "":
		x.say(noMatchText)
		return x.printAll(value.NewDict(), 0)
	case x.async:
		x.say("Executed command with job ID: %s", published.JID)
		for _, away := range published.Resolution.Away {
			x.note("%s: %s", away.Minion, away.Reason)
		}
		return cli.ExitOK, nil
	}
	return x.report(ctx, published, x.outcomes(ctx, published))
}

func (s *session) publish(ctx context.Context, request subject.JobRequest) (subject.Published, error) {
	published, err := subject.Publish.Call(ctx, s.conn, request)
	if errors.Is(err, rpc.ErrClosed) {
		err = fmt.Errorf("%w, so it is unknown whether the job was sent: look for it with `salt-run jobs.list_jobs`", err)
	}
	s.explainTarget(published.JID, published.Resolution)
	return published, err
}

// explainTarget says what is odd about the target of a job, whose id is empty if nothing matched.
func (s *session) explainTarget(jid subject.JID, found subject.Resolution) {
	s.explain(found)
	if jid == "" && len(found.Missing) > 0 {
		s.note("no key is accepted for %s", strings.Join(found.Missing, ", "))
	}
}

// printAll prints one result that holds n minions.
func (x *execution) printAll(result any, n int) (int, error) {
	err := x.printer.Print(result, "")
	if n == 0 {
		fmt.Fprintln(x.Err, "ERROR: No return received")
		return exitNoMatch, err
	}
	return cli.ExitOK, err
}
