package reports

import (
	"cmp"
	"iter"
	"maps"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// pastRun is a run that a report is about.
type pastRun struct {
	*indexed
	on *host
}

// host is a minion or an SSH host, while a report goes through its runs.
type host struct {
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
	hosts, err := q.hostsOf(t, minions, all)
	if err != nil {
		return nil, err
	}
	if len(hosts) == 0 {
		q.note("no minion matches the target")
	}
	q.noteOverShare(hosts, p)
	var runs []pastRun
	for r := range all {
		if on := hosts[r.minion]; on != nil && on.job != r.job && p.has(r.time) {
			on.job = r.job
			runs = append(runs, pastRun{r, on})
		}
	}
	return runs, nil
}

// hostsOf returns, by key, the selected minions and those hosts of some runs that have no key.
func (q *query) hostsOf(
	t subject.Target, minions []minion, runs iter.Seq[*indexed],
) (map[unique.Handle[string]]*host, error) {
	hosts := make(map[unique.Handle[string]]*host, len(minions))
	for _, m := range minions {
		hosts[unique.Make(m.key)] = &host{name: m.name}
	}
	others := map[string]bool{}
	for r := range runs {
		if hosts[r.minion] == nil {
			others[r.minion.Value()] = true
		}
	}
	keyless, err := q.keyless(t, maps.Keys(others))
	for _, m := range keyless {
		hosts[unique.Make(m.key)] = &host{name: m.name}
	}
	return hosts, err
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
