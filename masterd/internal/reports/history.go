package reports

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/sys/timetext"
)

// pastRun is a run that a report is about.
type pastRun struct {
	*indexed
	on *runner
}

// runner is a minion while its runs are gone through.
type runner struct {
	name subject.MinionID
	// job is the hash of its latest job, since a return that reached two masters is stored twice.
	job uint32
	// counted is the state for which the minion was last counted.
	counted *stateSum
}

// laterFirst orders runs in the same way on every master.
func laterFirst(a, b pastRun) int {
	if a.time != b.time {
		return cmp.Compare(b.time, a.time)
	}
	return cmp.Compare(a.on.name, b.on.name)
}

// runsOf returns the runs of a period on the selected minions of a target, in the order of the log.
func (q *query) runsOf(t subject.Target, minions []minion, p period) ([]pastRun, error) {
	after, err := q.start(q.Changes, p)
	if err != nil {
		return nil, err
	}
	all, err := q.index.since(q.ctx, after)
	if err != nil {
		return nil, err
	}
	runners := make(map[unique.Handle[string]]*runner, len(minions))
	for _, m := range minions {
		runners[unique.Make(m.key)] = &runner{name: m.name}
	}
	if err := q.addDeleted(runners, t, all); err != nil {
		return nil, err
	}
	var runs []pastRun
	for r := range all {
		if on := runners[r.minion]; on != nil && on.job != r.job && p.has(r.time) {
			on.job = r.job
			runs = append(runs, pastRun{r, on})
		}
	}
	return runs, nil
}

// addDeleted adds the minions of some runs that have no key any more, if a target matches their ids.
func (q *query) addDeleted(runners map[unique.Handle[string]]*runner, t subject.Target, runs iter.Seq[*indexed]) error {
	matcher, err := target.Compile(t.Expression.Value(), t.Type,
		target.Options{Nodegroups: q.cfg.For("nodegroups").Nodegroups})
	if err != nil || !matcher.ByIDAlone() {
		return err
	}
	deleted := map[subject.MinionID]unique.Handle[string]{}
	for r := range runs {
		if _, seen := runners[r.minion]; seen {
			continue
		}
		runners[r.minion] = nil
		id, site := q.place(r.minion.Value())
		name := q.Sites.Name(id, site)
		if !slices.Contains(q.Sites.Homes(id), site) &&
			(matcher.Matches(target.Minion{ID: id}) || name != id && matcher.Matches(target.Minion{ID: name})) {
			deleted[name] = r.minion
		}
	}
	granted, err := q.granted(slices.Sorted(maps.Keys(deleted)))
	for _, name := range granted {
		runners[deleted[name]] = &runner{name: name}
	}
	return err
}

// wholeRun is a run as its record has it.
type wholeRun struct {
	outcome
	jid subject.JID
}

// load returns the records of some runs, by their numbers.
func (q *query) load(runs []pastRun) (map[uint64]wholeRun, error) {
	loaded := make(map[uint64]wholeRun, len(runs))
	seqs := make([]uint64, len(runs))
	for i, r := range runs {
		seqs[i] = r.seq
	}
	return loaded, q.index.fetch(q.ctx, seqs, func(r store.Record) error {
		stored, o, err := decodeRun(r)
		loaded[r.Seq] = wholeRun{o, stored.JID}
		return err
	})
}

func (q *query) story(args subject.MinionArgs) (any, error) {
	w, err := windowOf(subject.Paging{Offset: args.Offset, Limit: args.Limit}, defaultRows)
	p, badPeriod := q.periodOf(args.Period, 30*day)
	if err = cmp.Or(err, badPeriod); err != nil {
		return nil, err
	}
	t := subject.ListTarget([]subject.MinionID{args.ID})
	minions, err := q.selected(t)
	switch {
	case err != nil:
		return nil, err
	case len(minions) == 0:
		return nil, fmt.Errorf("there is no accepted minion %.200q that you may see: report.fleet lists those", args.ID)
	case len(minions) > 1:
		return nil, fmt.Errorf("several sites have a minion %s: name one, such as %s", args.ID, minions[0].name)
	}
	rows, err := q.fleetRows(minions)
	if err != nil {
		return nil, err
	}
	runs, err := q.runsOf(t, minions, p)
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(r pastRun) bool { return r.on.name != minions[0].name })
	slices.SortFunc(runs, laterFirst)
	story := subject.Story{Minion: rows[0], Runs: subject.Rows[subject.RunRow]{Total: len(runs), Rows: []subject.RunRow{}}}
	loaded, err := q.load(pageOf(w, runs))
	for _, r := range pageOf(w, runs) {
		if whole, there := loaded[r.seq]; there {
			story.Runs.Rows = append(story.Runs.Rows, subject.RunRow{
				When: subject.InstantOf(r.time.Time()), JID: whole.jid, Function: whole.Function, User: whole.User,
				State: whole.verdict(), Test: whole.Test, Changed: whole.Changed, Failed: whole.Failed,
				Blocked: whole.Blocked,
			})
		}
	}
	return story, err
}

// By default an overview has at most usualPeriods, and never more than maxPeriods.
const (
	usualPeriods = 60
	maxPeriods   = 10_000
)

// stepOf returns the length of an overview's periods.
func stepOf(given string, length time.Duration) (time.Duration, error) {
	if given == "" {
		for _, step := range []time.Duration{
			time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour,
			12 * time.Hour,
		} {
			if length/step < usualPeriods-1 {
				return step, nil
			}
		}
		return (length/day/(usualPeriods-2) + 1) * day, nil
	}
	step, err := timetext.Duration(given)
	if err != nil {
		return 0, fmt.Errorf("step %.100q is no length of time: %w", given, err)
	}
	if step = step.Truncate(time.Second); step == 0 || length/step >= maxPeriods {
		return 0, fmt.Errorf("step %.100q gives over %d periods: use a longer one", given, maxPeriods)
	}
	return step, nil
}

func (q *query) overview(args subject.OverviewArgs) (any, error) {
	p, err := q.periodOf(args.Period, 7*day)
	if err != nil {
		return nil, err
	}
	end := p.until
	if args.Until == "" {
		end = time.Now()
	}
	step, err := stepOf(args.Step, max(end.Sub(p.since), 0))
	if err != nil {
		return nil, err
	}
	t := targetOf(args.ReportTarget)
	minions, err := q.selected(t)
	if err != nil {
		return nil, err
	}
	present, err := subject.PresentEverywhere.Call(q.ctx, q.conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	first := p.since.Truncate(step)
	overview := subject.Overview{StepSeconds: int(step.Seconds())}
	overview.Counts, overview.Sites = q.count(minions, present)
	for start := first; start.Equal(first) || start.Before(end); start = start.Add(step) {
		overview.Periods = append(overview.Periods, subject.PeriodCounts{Start: subject.InstantOf(start)})
	}
	runs, err := q.runsOf(t, minions, p)
	for _, r := range runs {
		counts := &overview.Periods[min(int(r.time.Time().Sub(first)/step), len(overview.Periods)-1)]
		counts.Changes += int(r.changes)
		if r.failed {
			counts.Failures++
		}
	}
	return overview, err
}
