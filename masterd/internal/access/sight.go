package access

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// records looks jobs up for the length of one request.
type records struct {
	*fleet
	jobs map[subject.JID]*job
}

func (s *Service) records(ctx context.Context) *records {
	return &records{fleet: s.fleet(ctx), jobs: map[subject.JID]*job{}}
}

// job is a stored job, with its functions read.
type job struct {
	subject.Job
	form  string // "" for a job on minions
	calls []call
}

func newJob(record *subject.Job) *job {
	if record == nil {
		return nil
	}
	j := &job{Job: *record, calls: callsOf(record.Function, record.Args)}
	if form, name, _ := strings.Cut(j.calls[0].name, "."); (form == formRunner || form == formWheel) &&
		len(j.Minions) == 0 && len(j.calls) == 1 {
		j.form, j.calls[0].name = form, name
	}
	return j
}

// job returns nil for an unknown job.
func (r *records) job(jid subject.JID) *job {
	j, known := r.jobs[jid]
	if !known && r.err == nil {
		var record *subject.Job
		record, r.err = subject.GetJob.Call(r.ctx, r.s.conn, jid)
		j = newJob(record)
		r.jobs[jid] = j
	}
	return j
}

// recordTimeout is how long the first event of a runner waits for the record that is written just after it.
const recordTimeout = 250 * time.Millisecond

func (r *records) await(jid subject.JID) {
	if r.job(jid) == nil && r.err == nil {
		_, r.err = r.s.Events.Log.Await(r.ctx, subject.JobSubject(jid), 0, recordTimeout)
		delete(r.jobs, jid)
	}
}

// visibility says what one viewer may see.
//
// Everyone sees their own jobs. Of another's job, a viewer sees what happened on the
// minions where they may run every function. With a grant to read jobs, they also see
// it where they could have made the same call.
type visibility struct {
	*records
	caller    subject.Caller // zero while judging for all who hold the same grants
	held      rights
	total     rights
	readsJobs bool
	all       bool // the viewer may run everything, so nothing is hidden
	partial   bool // something was left out
}

func (r *records) visibility(caller subject.Caller) *visibility {
	rules, _ := r.s.policy.rules(caller, false)
	v := &visibility{records: r, caller: caller, held: rightsOf(rules)}
	if r.s.policy.bars(caller) {
		v.held = slices.DeleteFunc(v.held, func(g grant) bool { return g.scope == "" })
	}
	v.total = v.held.total()
	v.readsJobs = v.may(formRunner, "jobs.lookup_jid") || v.may(formRunner, "jobs.list_job")
	whole := func(form string) bool {
		return slices.ContainsFunc(v.held, func(g grant) bool {
			return g.total() && (g.scope == form || g.scope == form+"s")
		})
	}
	v.all = v.total.everywhere() && whole(formRunner) && whole(formWheel)
	return v
}

func (s *Service) describeSight(ctx context.Context, caller subject.Caller) (sight subject.Sight, _ error) {
	if caller.Trusted() {
		return sight, nil
	}
	v := s.records(ctx).visibility(caller)
	_, option := s.policy.rules(caller, false)
	const remedy = "a grant of .* on a minion shows its events, and .* with @runner and @wheel shows all"
	switch {
	case v.all:
	case len(v.held) == 0:
		sight.Refusal = fmt.Sprintf("%s grants the user %s nothing, so every event is hidden: %s",
			option, caller.User, remedy)
	case len(v.total) == 0 && !v.readsJobs && !v.listsKeys():
		sight.OwnJobsOnly = true
		sight.Note = "your grants show only your own jobs, and the start of minions that you may run jobs on: " + remedy
	default:
		sight.Note = "your grants hide some events: " + remedy
	}
	return sight, nil
}

func (v *visibility) listsKeys() bool {
	return v.may(formWheel, "key.list_all") || v.may(formWheel, "key.list")
}

func (v *visibility) may(form, name string) bool {
	return v.held.allowOnMaster(form, newCall(name, nil))
}

// of returns the test for the minions on which the viewer sees a job, which may be
// nil. If the viewer sees all of the job, whole is set.
func (v *visibility) of(j *job) (on func(subject.MinionID) bool, whole bool) {
	always := func(subject.MinionID) bool { return true }
	switch {
	case v.all, j != nil && j.Caller.Is(v.caller):
		return always, true
	case j != nil && j.form != "":
		whole = v.readsJobs && v.held.allowOnMaster(j.form, j.calls[0])
		return func(subject.MinionID) bool { return whole }, whole
	}
	needs := []rights{v.total}
	if j != nil && v.readsJobs {
		needs = nil
		for _, c := range j.calls {
			needs = append(needs, v.held.forCall(c))
		}
	}
	if !slices.ContainsFunc(needs, func(r rights) bool { return !r.everywhere() }) {
		return always, true
	}
	return func(id subject.MinionID) bool {
		return !slices.ContainsFunc(needs, func(r rights) bool { return !r.cover(v.fleet, id) })
	}, false
}

// minionsOf returns the minions on which the viewer sees a job, and whether they see it at all.
func (v *visibility) minionsOf(j *job) (seen []subject.MinionID, whole, visible bool) {
	on, whole := v.of(j)
	if j == nil || whole {
		return nil, whole, whole
	}
	seen = slices.DeleteFunc(slices.Clone(j.Minions), func(id subject.MinionID) bool { return !on(id) })
	return seen, false, len(seen) > 0
}

// event returns an event's data as the viewer sees it, or nil. changed says that it is not all of it.
func (v *visibility) event(e subject.Event) (data wire.Raw, changed bool) {
	part := strings.SplitN(e.Tag+"////", "/", 6)
	show := func(visible bool) (wire.Raw, bool) {
		if visible {
			return e.Data, false
		}
		return nil, false
	}
	kind := part[0] + "/" + part[1]
	switch {
	case v.all:
		return show(true)
	case strings.HasPrefix(e.Tag, subject.AuditTag):
		return show(false)
	case kind == "salt/job" && (part[3] == "new" || part[3] == "publish"):
		return v.announcement(e, v.jobOf(e))
	case kind == "salt/job" && part[3] == "done" && e.Sender != "" && e.Via == "": // a job that a minion started
		on, _ := v.of(v.jobOf(e))
		return show(on(e.Sender))
	case kind == "salt/job":
		on, _ := v.of(v.jobOf(e))
		return show(on(v.nameOf(part[4], e)))
	case kind == "salt/batch", kind == "natron/rollout":
		_, whole := v.of(v.job(part[2]))
		return show(whole)
	case kind == "salt/run", kind == "salt/wheel":
		j := v.jobOf(e)
		if _, whole := v.of(j); j == nil || !whole {
			return show(false)
		}
		if !readsJobs(j) {
			return show(true)
		}
		return wire.Marshal(v.runnerEvent(j, e.Data.Value(), 0)), true
	case e.Tag == "salt/auth", e.Tag == "salt/key":
		return show(v.listsKeys())
	case kind == "salt/minion" && part[3] == "start", kind == "minion/refresh":
		return show(v.held.cover(v.fleet, v.nameOf(part[2], e)))
	case e.Sender != "" && part[0] != "syndic":
		if id, _ := subject.Split(e.Sender); e.Via != "" && id != "" {
			return show(v.total.cover(v.fleet, v.nameOf(id, e)))
		} else if e.Via == "" {
			return show(v.total.cover(v.fleet, e.Sender))
		}
	case part[0] == "syndic": // a site's events, whatever they are
		return show(v.total.everywhere() && v.may(formWheel, "key.list_all") && v.readsJobs)
	}
	return show(v.total.everywhere())
}

// jobOf returns the job that an event belongs to, or nil.
func (r *records) jobOf(e subject.Event) *job {
	part := strings.SplitN(e.Tag+"///", "/", 5)
	if kind := part[0] + "/" + part[1]; kind == "salt/batch" || kind == "natron/rollout" {
		return r.job(part[2])
	}
	if part[0] != "salt" || part[1] != "job" && part[1] != "run" && part[1] != "wheel" {
		return nil
	}
	if part[1] != "job" && part[3] == "new" && e.Sender == "" {
		r.await(part[2])
	}
	if j := r.job(part[2]); j != nil && (j.form == "") == (part[1] == "job") {
		return j
	}
	return nil
}

// announcement narrows the event that opens a job to the minions on which the viewer sees it.
func (v *visibility) announcement(e subject.Event, j *job) (wire.Raw, bool) {
	seen, whole, visible := v.minionsOf(j)
	switch {
	case whole:
		return e.Data, false
	case !visible:
		return nil, false
	}
	fields, _ := wire.Split(e.Data)
	fields.Set("tgt", seen)
	fields.Set("tgt_type", "list")
	if fields.Has("minions") {
		fields.Set("minions", seen)
		fields.Set("missing", []subject.MinionID{})
	}
	return fields.Marshal(), true
}

// nameOf returns the name under which jobs show the minion of an event.
func (v *visibility) nameOf(id subject.MinionID, e subject.Event) subject.MinionID {
	if e.Via == "" {
		return id
	}
	return v.s.Sites.Name(id, e.Site)
}
