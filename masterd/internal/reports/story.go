package reports

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func (q *query) story(args subject.MinionArgs) (any, error) {
	w, err := windowOf(subject.Paging{Offset: args.Offset, Limit: args.Limit}, defaultRows)
	p, badPeriod := q.periodOf(args.Period, 30*day)
	if err = cmp.Or(err, badPeriod); err != nil {
		return nil, err
	}
	t := subject.ListTarget([]subject.MinionID{args.ID})
	minions, err := q.withSSHHosts(t)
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
