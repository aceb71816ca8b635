package command

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// reportTimeout bounds one report.
const reportTimeout = 10 * time.Minute

// reportKind is one report of natron report. Each of its filters is a flag, and an argument of its runner.
type reportKind struct {
	name    string
	filters string
	draw    func(*table, wire.Raw) error
}

func reportKinds() []reportKind {
	return []reportKind{
		{"fleet", "state offset limit", decoded(drawFleet)},
		{"failures", "match drift offset limit", decoded(drawFailures)},
		{"changes", "since until match by offset limit", decoded(drawChanges)},
		{"audit", "since until user kind fun offset limit", decoded(drawAudit)},
		{"overview", "since until step", decoded(drawOverview)},
		{"minion", "since until offset limit", decoded(drawStory)},
	}
}

func reportNames() (names []string) {
	for _, kind := range reportKinds() {
		names = append(names, kind.name)
	}
	return names
}

// reportFilters returns the flags that go to the runner.
func reportFilters() *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags = false
	f.String("state", "", "fleet: only these `states`, of ok, failed, drift, never and stale")
	f.String("match", "", "failures, changes: only states whose id, function or SLS matches this `glob`")
	f.Bool("drift", false, "failures: group the pending states of dry runs")
	f.String("by", "", "changes: count them by this `field`, minion or state")
	f.String("user", "", "audit: only users that match this `glob`")
	f.String("kind", "", "audit: only these `kinds`, of job, key, login, revoke, hook, control and refused")
	f.String("fun", "", "audit: only jobs whose function matches this `glob`")
	f.String("since", "", "from a `time` in UTC, such as 2026-12-25, or an age, such as 7d")
	f.String("until", "", "up to such a `time`")
	f.String("step", "", "overview: the `time` that one row covers")
	f.Int("offset", 0, "skip this many `rows`")
	f.Int("limit", 0, "show at most this many `rows`; by default 1,000, and for fleet all")
	return f
}

func runReport(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron report", "[options] "+strings.Join(reportNames(), "|")+" [target]",
		"Show the minions' last highstates, what fails, what has changed, and who ran what, at all sites.", stdio)
	filters := reportFilters()
	s.Flags.AddFlagSet(filters)
	readTarget := s.addTargetKinds(targetFlags[:len(targetFlags)-1])
	s.addLoginFlags()
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	i := slices.Index(reportNames(), s.Flags.Arg(0))
	switch {
	case i < 0:
		return s.UsageError("give the name of a report: %s", strings.Join(reportNames(), ", "))
	case s.Flags.NArg() > 2:
		return s.UsageError("unexpected argument '%s': quote the target", s.Flags.Arg(2))
	}
	kind := reportKinds()[i]
	keywords, err := kind.arguments(filters, s.Flags.Args()[1:], readTarget)
	if err != nil {
		return s.UsageError("%v", err)
	}
	return s.run(ctx, func(ctx context.Context) (int, error) { return cli.ExitOK, s.showReport(ctx, kind, keywords) })
}

// arguments returns those of the report's runner. words has the target, if there is one.
func (k reportKind) arguments(
	filters *pflag.FlagSet, words []string, readTarget func(string) (subject.Target, error),
) (keywords *value.Dict, err error) {
	keywords = value.NewDict()
	filters.VisitAll(func(f *pflag.Flag) {
		switch {
		case !f.Changed:
		case !slices.Contains(strings.Fields(k.filters), f.Name):
			err = errors.New("--" + f.Name + " is not for this report, which takes --" +
				strings.ReplaceAll(k.filters, " ", ", --"))
		case f.Value.Type() == "string":
			keywords.Set(f.Name, f.Value.String())
		default:
			keywords.Set(f.Name, function.ParseWord(f.Value.String()))
		}
	})
	switch {
	case err != nil:
	case k.name == "minion" && len(words) == 0:
		err = errors.New("give the minion's id, as in: natron report minion web1")
	case k.name == "minion":
		keywords.Set("id", words[0])
	case len(words) > 0:
		var target subject.Target
		target, err = readTarget(words[0])
		keywords.Update(value.NewDict("tgt", target.Expression, "tgt_type", target.Type))
	}
	return keywords, err
}

func (s *session) showReport(ctx context.Context, kind reportKind, keywords *value.Dict) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	result, err := subject.RunRunner.Call(ctx, s.conn, subject.RunnerCall{
		Caller: caller(), Function: "report." + kind.name, Args: wire.Marshal(function.Args{Keywords: keywords}.Wire()),
		Unrecorded: true,
	})
	switch {
	case err != nil:
		return err
	case result.Failed:
		return errors.New(printable(value.Str(result.Value.Value())))
	case s.Flags.Changed("out"):
		err = s.printer.Print(result.Value, "")
	default:
		t := newTable(s.printer.Out, s.printer.Options.Color)
		err = errors.Join(kind.draw(t, result.Value), t.flush())
	}
	for _, note := range result.Notes {
		s.note("%s", printable(note))
	}
	return err
}
