package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// copyTimeout is how long a return waits for its job to be copied from the master that published it.
const copyTimeout = 500 * time.Millisecond

func (s *Service) takeReturn(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	jid := load.Text("jid")
	if n, ok := load.Get("jid").Int(); ok {
		jid = value.Str(value.Of(n))
	}
	if !validJID(jid) || !load.Has("return") {
		s.warnings.Warn(s.log, "return "+id, "dropped a return with no valid jid or no value", "minion", id,
			"dropped", loglimit.DroppedReturn)
		return false, nil
	}
	if jid == "req" || jid == "nocache" { // from salt-call or a schedule
		jid = s.reportJID(id, load)
		if !load.Has("arg") {
			load.Set("arg", load.Get("fun_args"))
		}
		load.Set("tgt_type", "glob")
		load.Set("tgt", id)
	}
	load.Set("jid", jid)
	load = load.Without(subject.CloneField)
	if clone, cloned := s.Clones.Get(id); cloned && !load.Has("tgt") {
		load.Set(subject.CloneField, clone.Addresses)
	}
	return nil, s.storeReturn(ctx, jid, id, "", load)
}

// recent remembers the ids given to the latest results that no job had asked
// for, so that one sent twice is stored once. It holds two generations of maxReports.
type recent struct {
	now, before map[[sha256.Size]byte]subject.JID
}

const maxReports = 10_000

func (s *Service) reportJID(id subject.MinionID, load wire.Fields) subject.JID {
	jid := s.newJID()
	if !load.Has("_stamp") {
		return jid // nothing tells a repeat from a second run with the same result
	}
	key := sha256.Sum256(append(load.Without("ts", "sig").Marshal(), id...))
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.reports
	for _, known := range []subject.JID{r.now[key], r.before[key]} {
		if known != "" {
			return known
		}
	}
	if r.now == nil || len(r.now) >= maxReports {
		r.now, r.before = map[[sha256.Size]byte]subject.JID{}, r.now
	}
	r.now[key] = jid
	return jid
}

// storeReturn stores a minion's return once. site is that of the stock syndic which vouches for it, if any.
func (s *Service) storeReturn(
	ctx context.Context, jid subject.JID, id subject.MinionID, site string, load wire.Fields,
) error {
	j, err := s.job(ctx, jid)
	if err != nil {
		return err
	}
	record, err := s.awaitRecord(ctx, jid, j, load)
	if err != nil {
		return err
	}
	sender := id
	if site != "" {
		sender += "@" + site
	}
	if record != nil && !s.mayReturn(record, id, site) {
		s.warnings.Warn(s.log, "stray "+sender, "dropped a return from a minion that the job did not target",
			"minion", sender, "jid", jid, "dropped", loglimit.DroppedReturn)
		return nil
	}
	release, first, err := s.reserve(ctx, j, subject.Returner(id, site))
	if first {
		defer release()
	} else if err != nil || !s.fromAnotherHost(j, sender, load) {
		return err
	}
	e := subject.Event{Tag: "salt/job/" + jid + "/ret/" + id, Sender: sender, Site: site, Via: site}
	if solicited := first && record != nil && record.Origin != ""; !solicited {
		if err := s.Budget.Charge(cmp.Or(site, id), load.Size()); err != nil {
			return err
		}
	}
	records := cluster.OfJob(record, s.Events.ReturnRecords(jid, subject.Returner(id, site), e, load))
	if site == "" { // a syndic passes on its own master's
		records = append(records, s.Events.Records(failedStates(jid, id, load)...)...)
	}
	if record == nil && s.cfg.JobCache {
		records = slices.Insert(records, 0,
			store.NewRecord(subject.JobSubject(jid), reportedJob(jid, s.Sites.NameOf(nil, e), load)))
	}
	if startedByMinion := record == nil && site == "" && load.Has("tgt"); startedByMinion && s.cfg.JobDoneEvents {
		var tally jobclient.Tally
		tally.Add(jobclient.Outcome{Minion: id, Return: load})
		done := tally.Done(reportedJob(jid, s.Sites.NameOf(nil, e), load))
		records = append(records, s.Events.Records(done.From(id))...)
	}
	// A return that has come this far is stored even if its minion stops waiting.
	return s.Events.Returns.Append(context.WithoutCancel(ctx), records...)
}

// fromAnotherHost reports whether to keep a further return of an id. Nothing tells the hosts of a cloned id apart,
// so there is room for each to send its return twice.
func (s *Service) fromAnotherHost(j *job, sender subject.MinionID, load wire.Fields) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.repeats[sender] >= 2*len(load.Get(subject.CloneField).Items())-1 {
		return false
	}
	if j.repeats == nil {
		j.repeats = map[subject.MinionID]int{}
	}
	j.repeats[sender]++
	return true
}

// mayReturn reports whether a job can have reached a minion.
func (s *Service) mayReturn(record *subject.Job, id subject.MinionID, site string) bool {
	if site != "" {
		return record.Origin == "" || slices.Contains(record.Sites, site)
	}
	listed := func(name subject.MinionID) bool {
		_, found := slices.BinarySearch(record.Minions, name)
		return found
	}
	return !record.ByID || listed(id) || listed(id+"@"+s.Sites.Own())
}

// awaitRecord returns the job's record, or nil. Another master's job can run and return before its record arrives here.
func (s *Service) awaitRecord(ctx context.Context, jid subject.JID, j *job, load wire.Fields) (*subject.Job, error) {
	s.mu.Lock()
	record := j.record
	s.mu.Unlock()
	if record != nil || load.Has("tgt") || len(s.Members.Peers()) == 0 {
		return record, nil
	}
	records, err := s.Events.Log.Await(ctx, subject.JobSubject(jid), 0, copyTimeout)
	if len(records) > 0 {
		record = s.decodeJob(records[0])
	}
	return record, err
}

// reserve reports whether the caller is the one to store a minion's return. A repeat waits for the first to succeed.
func (s *Service) reserve(ctx context.Context, j *job, id subject.MinionID) (release func(), first bool, err error) {
	for {
		s.mu.Lock()
		storing, known := j.returned[id]
		if !known {
			storing = make(chan struct{})
			j.returned[id] = storing
		}
		s.mu.Unlock()
		if !known {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				if j.returned[id] == storing { // apply has not seen it, so it was not stored
					delete(j.returned, id)
				}
				close(storing)
			}, true, nil
		}
		if storing == nil {
			return nil, false, nil
		}
		select {
		case <-storing:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
}

// maxReportedField bounds what a minion's word adds to a job's record, which listings hold in memory.
const maxReportedField = 64 << 10

// reportedJob makes the record of a job that this master did not publish.
func reportedJob(jid subject.JID, id subject.MinionID, load wire.Fields) subject.Job {
	small := func(raw wire.Raw) wire.Raw {
		if len(raw) > maxReportedField {
			return wire.Marshal([]any{"VALUE_TRIMMED"})
		}
		return raw
	}
	record := subject.Job{
		JID: jid, Caller: subject.Caller{User: string(small(load.Get("user")).Bytes())},
		Minions: []subject.MinionID{id},
		Target:  subject.Target{Expression: wire.Marshal(id), Type: "glob"}, Function: small(load.Get("fun")),
		Args: small(load.Get("fun_args")),
	}
	if load.Has("metadata") {
		record.Extra = wire.Marshal(value.NewDict("metadata", small(load.Get("metadata"))))
	}
	return record
}

// failedStates returns the events that Salt fires for each failed state of a failed run.
func failedStates(jid subject.JID, id subject.MinionID, load wire.Fields) (events []subject.Event) {
	fun := load.Text("fun")
	if fun != "state.highstate" && fun != "state.sls" || !load.Get("retcode").Truth() {
		return nil
	}
	states, _ := load.Get("return").Value().(*value.Dict)
	for key, item := range states.All() {
		state, _ := item.(*value.Dict)
		if state.Get("result") != false || len(events) >= 1000 {
			continue
		}
		parts := strings.Split(value.Str(key), "_|-")
		function := parts[0] + "." + parts[len(parts)-1]
		state.Set("retcode", load.Get("retcode"))
		if !strings.Contains(function, "/") && len(function) < 256 {
			events = append(events, subject.NewEvent(function, state).From(id))
		}
		state.Update(value.NewDict("jid", jid, "id", id, "success", false, "return", "Error: "+function, "fun", fun))
		if load.Has("user") {
			state.Set("user", string(load.Get("user").Bytes()[:min(len(load.Text("user")), 256)]))
		}
		events = append(events, subject.NewEvent("salt/job/"+jid+"/sub/"+id+"/error/"+fun, state).From(id))
	}
	return events
}
