package reports

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// The ways to sum changes up.
const (
	byMinion = "minion"
	byState  = "state"
)

func (q *query) changes(args subject.ChangesArgs) (any, error) {
	w, err := windowOf(args.Paging, defaultRows)
	p, badPeriod := q.periodOf(args.Period, day)
	err = cmp.Or(err, badPeriod)
	if err == nil && args.By != "" {
		err = checkChoices("by", []string{args.By}, byMinion, byState)
	}
	if err != nil {
		return nil, err
	}
	t := targetOf(args.ReportTarget)
	minions, err := q.selected(t)
	if err != nil {
		return nil, err
	}
	runs, err := q.runsOf(t, minions, p)
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(r pastRun) bool { return r.changes == 0 })
	slices.Reverse(runs) // which leaves little to sort
	slices.SortFunc(runs, laterFirst)
	list := &changeList{query: q, window: w, runs: runs, match: args.Match}
	var rows []subject.ChangeRow
	var total int
	switch args.By {
	case byState:
		rows, total, err = list.byState()
	case byMinion:
		rows, total, err = list.byMinion()
	default:
		rows, total, err = list.each()
	}
	return answer(q, w, rows, total), err
}

// changeList makes the rows of report.changes.
type changeList struct {
	*query
	window window
	runs   []pastRun // the latest first
	match  string
}

// selectedOf returns the changed states that the report asks for.
func (l *changeList) selectedOf(changed []subject.StateName) []subject.StateName {
	if l.match == "" {
		return changed
	}
	return slices.DeleteFunc(slices.Clone(changed), func(name subject.StateName) bool { return !matches(l.match, name) })
}

// eachOutcome calls take for each different outcome, with its runs. It reads one record for each that is not cached.
func (l *changeList) eachOutcome(take func(selected []subject.StateName, runs []pastRun) error) error {
	byOutcome := map[uint64][]pastRun{}
	for _, r := range l.runs {
		byOutcome[r.outcome] = append(byOutcome[r.outcome], r)
	}
	uncached := map[uint64][]pastRun{} // by the number of a record
	for hash, runs := range byOutcome {
		changed, cached := l.index.changedStates(hash)
		if !cached {
			uncached[runs[0].seq] = runs
		} else if err := take(l.selectedOf(changed), runs); err != nil {
			return err
		}
	}
	return l.index.fetch(l.ctx, slices.Collect(maps.Keys(uncached)), func(r store.Record) error {
		_, o, err := decodeRun(r)
		if err != nil {
			return err
		}
		return take(l.selectedOf(o.Changed), uncached[r.Seq])
	})
}

// counter returns the function that counts the selected changes of a run.
func (l *changeList) counter() (func(pastRun) int, error) {
	if l.match == "" {
		return func(r pastRun) int { return int(r.changes) }, nil
	}
	counts := map[uint64]int{}
	err := l.eachOutcome(func(selected []subject.StateName, runs []pastRun) error {
		counts[runs[0].outcome] = len(selected)
		return nil
	})
	return func(r pastRun) int { return counts[r.outcome] }, err
}

func changeRow(r pastRun, whole wholeRun, state subject.StateName) subject.ChangeRow {
	return subject.ChangeRow{
		When: subject.InstantOf(r.time.Time()), Minion: r.on.name, State: state, JID: whole.jid, User: whole.User,
		Changes: 1, Minions: 1,
	}
}

func (l *changeList) each() (rows []subject.ChangeRow, total int, err error) {
	count, err := l.counter()
	if err != nil {
		return nil, 0, err
	}
	var shown []pastRun
	skipped := 0 // the changes of the runs before those
	for _, r := range l.runs {
		switch n := count(r); {
		case total+n <= l.window.Offset:
			skipped += n
		case n > 0 && total < l.window.end:
			shown = append(shown, r)
		}
		total += count(r)
	}
	loaded, err := l.load(shown)
	for _, r := range shown {
		for _, state := range slices.Backward(l.selectedOf(loaded[r.seq].Changed)) {
			rows = append(rows, changeRow(r, loaded[r.seq], state))
		}
	}
	rest := l.window
	rest.Offset -= skipped
	rest.end -= skipped
	return pageOf(rest, rows), total, err
}

func (l *changeList) byMinion() (rows []subject.ChangeRow, total int, err error) {
	count, err := l.counter()
	if err != nil {
		return nil, 0, err
	}
	var latest []pastRun
	sums := map[*host]int{}
	for _, r := range l.runs {
		if n := count(r); n > 0 {
			if sums[r.on] == 0 {
				latest = append(latest, r)
			}
			sums[r.on] += n
		}
	}
	shown := pageOf(l.window, latest)
	loaded, err := l.load(shown)
	for _, r := range shown {
		if states := l.selectedOf(loaded[r.seq].Changed); len(states) > 0 {
			row := changeRow(r, loaded[r.seq], states[len(states)-1])
			row.Changes = sums[r.on]
			rows = append(rows, row)
		}
	}
	return rows, len(latest), err
}

// maxStates bounds the different states that one report sums up.
const maxStates = 500_000

// stateSum is the runs in which one state has changed something.
type stateSum struct {
	state  subject.StateName
	latest pastRun
	groups [][]pastRun
}

func (l *changeList) byState() (rows []subject.ChangeRow, total int, err error) {
	sums := map[subject.StateName]*stateSum{}
	err = l.eachOutcome(func(selected []subject.StateName, runs []pastRun) error {
		for _, state := range selected {
			sum := sums[state]
			if sum == nil {
				sum = &stateSum{state: state, latest: runs[0]}
				sums[state] = sum
			}
			sum.groups = append(sum.groups, runs)
			if laterFirst(runs[0], sum.latest) < 0 {
				sum.latest = runs[0]
			}
		}
		if len(sums) > maxStates {
			return fmt.Errorf("over %d different states have changed: narrow the target, since or match", maxStates)
		}
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	shown := pageOf(l.window, slices.SortedFunc(maps.Values(sums), func(a, b *stateSum) int {
		return cmp.Or(laterFirst(a.latest, b.latest), compareNames(a.state, b.state))
	}))
	latest := make([]pastRun, len(shown))
	for i, sum := range shown {
		latest[i] = sum.latest
	}
	loaded, err := l.load(latest)
	for _, sum := range shown {
		row := changeRow(sum.latest, loaded[sum.latest.seq], sum.state)
		row.Changes, row.Minions = sum.count()
		rows = append(rows, row)
	}
	return rows, len(sums), err
}

func (sum *stateSum) count() (changes, minions int) {
	for _, runs := range sum.groups {
		changes += len(runs)
		for _, r := range runs {
			if r.on.counted != sum {
				r.on.counted = sum
				minions++
			}
		}
	}
	return changes, minions
}
