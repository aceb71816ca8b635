package reports

import (
	"cmp"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// maxComments bounds the returns that are read for the comments of one page.
const maxComments = 25

// cause is a state with the minions on which it failed.
type cause struct {
	state  subject.StateName
	groups []*alike
	count  int
	// latest is the group with the latest failure, and place the state's in its list.
	latest *alike
	place  int
}

// alike is the minions whose last highstates have one outcome.
type alike struct {
	minions []subject.MinionID
	// last is the latest of those highstates, and lastOn its minion.
	last   subject.Highstate
	lastOn subject.MinionID
}

func (q *query) failures(args subject.FailuresArgs) (any, error) {
	w, err := windowOf(args.Paging, defaultRows)
	if err != nil {
		return nil, err
	}
	minions, err := q.withSSHHosts(targetOf(args.ReportTarget))
	if err != nil {
		return nil, err
	}
	causes, err := causesOf(q.groupAlike(minions), args)
	if err != nil {
		return nil, err
	}
	var rows []subject.FailureRow
	comments := map[store.RecordID][]string{}
	names := 0
	for _, c := range pageOf(w, causes) {
		if w.full(names) {
			break
		}
		names += c.count
		last := c.latest.last
		row := subject.FailureRow{
			State: c.state, Count: c.count, When: subject.InstantOf(last.Time.Time()), Minion: c.latest.lastOn,
			JID: last.JID,
		}
		for _, group := range c.groups {
			row.Minions = append(row.Minions, group.minions...)
		}
		slices.Sort(row.Minions)
		if _, read := comments[last.Source]; !read && !args.Drift && len(comments) < maxComments {
			comments[last.Source] = q.commentsOf(last.Source)
		}
		if c.place < len(comments[last.Source]) {
			row.Comment = comments[last.Source][c.place]
		}
		rows = append(rows, row)
	}
	return answer(q, w, rows, len(causes)), nil
}

// groupAlike returns the groups of the minions that have failed or drift, the one with the latest highstate first.
func (q *query) groupAlike(minions []minion) []*alike {
	groups := map[subject.Interned]*alike{}
	for _, m := range minions {
		last := q.standingOf(m)
		if last.Verdict != subject.VerdictFailed && last.Verdict != subject.VerdictDrift {
			continue
		}
		group := groups[last.Outcome]
		if group == nil {
			group = new(alike)
			groups[last.Outcome] = group
		}
		group.minions = append(group.minions, m.name)
		if last.Time >= group.last.Time {
			group.last = last.Highstate
			group.lastOn = m.name
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *alike) int {
		return cmp.Or(cmp.Compare(b.last.Time, a.last.Time), cmp.Compare(a.lastOn, b.lastOn))
	})
}

// causesOf returns the causes, the most widespread first.
func causesOf(groups []*alike, args subject.FailuresArgs) ([]*cause, error) {
	causes := map[subject.StateName]*cause{}
	for _, group := range groups {
		o, err := unpack([]byte(group.last.Outcome.String()))
		if err != nil {
			return nil, err
		}
		names := o.Failed
		if args.Drift {
			names = o.Pending
		}
		for place, name := range names {
			c := causes[name]
			if c == nil && !matches(args.Match, name) || c != nil && c.groups[len(c.groups)-1] == group {
				continue
			}
			if c == nil {
				c = &cause{state: name, latest: group, place: place}
				causes[name] = c
			}
			c.groups = append(c.groups, group)
			c.count += len(group.minions)
		}
	}
	return slices.SortedFunc(maps.Values(causes), func(a, b *cause) int {
		return cmp.Or(cmp.Compare(b.count, a.count), compareNames(a.state, b.state))
	}), nil
}

// commentsOf returns why the states of a return have failed, or nothing if it can no longer be read.
func (q *query) commentsOf(id store.RecordID) []string {
	r, l, err := q.Events.Find(q.ctx, id.Public())
	if l == nil || err != nil {
		return nil
	}
	found, _ := q.readRun(q.ctx, l, r)
	// Who may run state.apply could see these comments anyway, unless they quote a pillar that the job was given.
	if found == nil || found.givenPillar && !q.caller.IsRoot() {
		return nil
	}
	return found.comments
}
