package reports

import (
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/timetext"
)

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
	step = step.Truncate(time.Second)
	if step == 0 || length/step >= maxPeriods {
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
