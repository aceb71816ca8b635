package reports

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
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
