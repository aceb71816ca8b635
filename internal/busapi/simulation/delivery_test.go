package simulation

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/delivery"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// fleet delivers jobs at the top site by the product's ledger, over its logs. Its masters act as package jobs does.
type fleet struct {
	*site
	hosts    []*minionHost
	jobs     []*sentJob
	ledgers  map[*process]map[*sentJob]*delivery.Ledger
	informed map[*process]bool
}

// minionHost is one machine. A clone is another with the same id.
type minionHost struct {
	id    subject.MinionID
	at    *process // holds its connection
	named bool     // that connection has answered its probe
	busy  bool
	inbox []*sentJob
	runs  map[*sentJob]int
}

type sentJob struct {
	subject.Job
	origin *process
	until  time.Duration
	parted bool // a partition has met it while it could be granted
	denied map[subject.MinionID]bool
}

func newFleet(w *world) *fleet {
	f := &fleet{site: w.sites[0], ledgers: map[*process]map[*sentJob]*delivery.Ledger{}, informed: map[*process]bool{}}
	for i := range 3 {
		f.addHost(fmt.Sprint("web", i))
	}
	return f
}

func (f *fleet) addHost(id subject.MinionID) {
	f.hosts = append(f.hosts, &minionHost{id: id, runs: map[*sentJob]int{}})
}

func (f *fleet) faults() []fault {
	kinds := slices.DeleteFunc(faultKinds(), func(kind fault) bool {
		return !slices.Contains([]string{"crash", "power cut in a write", "failed write", "clock jump"}, kind.name)
	})
	kinds = append(kinds,
		fault{"orderly stop", func(_ *world, m *master) { f.stop(m) }},
		fault{"partition", func(_ *world, m *master) {
			m.cut = !m.cut && !f.shared && f.w.random.IntN(4) == 0
			f.disturb()
		}},
		fault{"reboot of a minion", func(w *world, _ *master) {
			h := pick(w, f.hosts)
			h.at, h.inbox = nil, nil
		}},
		fault{"new address of a minion", func(w *world, _ *master) { pick(w, f.hosts).at = nil }},
		fault{"busy minion", func(w *world, _ *master) {
			h := pick(w, f.hosts)
			h.busy = !h.busy
		}},
		fault{"clone", func(w *world, _ *master) {
			if h := pick(w, f.hosts); len(f.hosts) < 5 {
				f.addHost(h.id)
			}
		}},
	)
	// A case that takes several faults in a row is likelier among few kinds.
	return slices.DeleteFunc(kinds, func(kind fault) bool { return kind.name != "crash" && f.w.random.IntN(2) == 0 })
}

// ledger returns what a master knows of a job, or nil.
func (f *fleet) ledger(p *process, job *sentJob) *delivery.Ledger {
	ctx := context.Background()
	if _, found, err := p.events.Log.Last(ctx, subject.JobSubject(job.JID)); !found || err != nil {
		return nil
	}
	if f.ledgers[p] == nil {
		f.ledgers[p] = map[*sentJob]*delivery.Ledger{}
	}
	if f.ledgers[p][job] == nil {
		f.ledgers[p][job] = delivery.New(job.Job, job.origin == p)
	}
	l := f.ledgers[p][job]
	for _, filter := range l.Subjects() {
		for r, err := range p.events.Log.Scan(ctx, filter, 0) {
			if err != nil {
				return nil
			}
			f.w.must(l.Apply(r))
		}
	}
	return l
}

// note stores records, and waits for the copy of a master that keeps up.
func (f *fleet) note(p *process, records []store.Record) bool {
	if len(records) > 0 && p.events.Log.Append(context.Background(), records...) != nil {
		return false
	}
	for _, other := range f.running() {
		if other != p && other.reaches(p) && other.Alive(p.boot) {
			f.catchUp(other)
		}
	}
	return p.running()
}

// catchUp has a master read all that its peers hold. One that cannot store that no longer counts as informed.
func (f *fleet) catchUp(p *process) (level bool) {
	f.w.calm = true
	defer func() { f.w.calm = false }()
	for try := 0; try < 10 && !level && p.running(); try++ {
		level = p.pull()
	}
	f.informed[p] = f.informed[p] && level
	return level
}

// decides reports whether a master decides on a job, and whether it has all records of the others.
func (f *fleet) decides(p *process, job *sentJob) (decides, complete bool) {
	for _, other := range f.running() {
		other.listen()
	}
	level := f.catchUp(p)
	var peers []cluster.Peer
	heir := true
	for _, other := range p.peers {
		peer := cluster.Peer{Member: cluster.Member{Informed: f.informed[other.process]}}
		if !level {
			peer.Behind = 1
		}
		peers = append(peers, peer)
		elder := other.started < p.started || other.started == p.started && other.boot < p.boot
		heir = heir && (!peer.Informed || !elder)
	}
	expected := len(f.masters) - 1
	f.informed[p] = f.informed[p] || f.shared && level || cluster.Learns(peers, expected)
	complete = f.informed[p] && level && (f.shared || len(peers) == expected)
	if p.Alive(job.origin.boot) {
		return job.origin == p, complete
	}
	return heir && f.informed[p], complete
}

func (f *fleet) publish(p *process) {
	job := &sentJob{origin: p, until: f.w.now + 5*time.Second, denied: map[subject.MinionID]bool{}}
	job.Resend = f.w.random.IntN(2) == 0
	job.JID, job.Queued = fmt.Sprint("job", f.w.now.Milliseconds()), f.w.random.IntN(2) == 0
	for _, h := range f.hosts {
		if !job.Queued && (h.at == nil || !h.named) {
			job.Pending = append(job.Pending, h.id)
		}
	}
	if f.note(p, []store.Record{store.NewRecord(subject.JobSubject(job.JID), job.Job)}) {
		f.w.note("%s publishes %s; queued: %t, pending: %v", p.m.name, job.JID, job.Queued, job.Pending)
		f.jobs = append(f.jobs, job)
	}
}

// claim writes a job to a minion's named connections at one master, if the master that decides grants that.
func (f *fleet) claim(p *process, job *sentJob, h *minionHost) {
	bridge, ids := h.at, []subject.MinionID{h.id}
	if bridge == nil || !h.named || bridge != p && !bridge.reaches(p) || f.w.now > job.until {
		return
	}
	decides, _ := f.decides(p, job)
	l := f.ledger(p, job)
	if !decides || l == nil || !l.Owes(h.id) || !l.Own() && !l.Heritable() {
		return
	}
	if !f.note(p, l.Grant(ids)) {
		l.Revoke(ids)
		return
	}
	f.w.note("%s grants %s to %s", p.m.name, job.JID, h.id)
	for _, other := range f.hosts {
		if other.id == h.id && other.at == bridge && other.named && bridge.running() {
			other.inbox = append(other.inbox, job)
		}
	}
}

// copied reports whether the other masters have all that one has.
func (f *fleet) copied(p *process) bool {
	return !slices.ContainsFunc(f.running(), func(other *process) bool { return other != p && !f.catchUp(other) })
}

// check asks a master whether a job has reached a minion.
func (f *fleet) check(p *process, job *sentJob, id subject.MinionID) {
	decides, complete := f.decides(p, job)
	l := f.ledger(p, job)
	if l == nil {
		return
	}
	if decides && (complete || job.origin == p) && (!job.Queued || f.w.now > job.until) {
		f.w.note("%s closes %s to %s", p.m.name, job.JID, id)
		f.note(p, l.Bar([]subject.MinionID{id}))
	}
	if l = f.ledger(p, job); l != nil && l.NeverSent(id, complete && f.copied(p)) && p.running() {
		f.w.note("%s calls %s undelivered to %s", p.m.name, job.JID, id)
		job.denied[id] = true
	}
}

func (f *fleet) stop(m *master) {
	for _, job := range f.jobs {
		if l := f.ledgers[m.process][job]; l != nil && m.process != nil && l.Heritable() {
			f.note(m.process, l.Release([]subject.MinionID{"web0", "web1", "web2"}))
		}
	}
	if f.w.reap(); m.process != nil && m.events.Log.CatchUp(context.Background()) == nil {
		m.stop()
	}
}

func (f *fleet) notePartition() {
	if slices.ContainsFunc(f.masters, func(m *master) bool { return m.cut }) {
		for _, job := range f.jobs {
			job.parted = job.parted || f.w.now <= job.until
		}
	}
}

func (f *fleet) step() {
	w, up := f.w, f.running()
	defer f.notePartition()
	if len(up) == 0 {
		return
	}
	p, h := pick(w, up), pick(w, f.hosts)
	if len(f.jobs) == 0 || w.random.IntN(20) == 0 {
		f.publish(p)
		return
	}
	switch job, step := pick(w, f.jobs[max(len(f.jobs)-3, 0):]), w.random.IntN(12); {
	case h.at == nil || !h.at.running():
		h.at, h.named = p, false
	case step < 7:
		f.claim(p, job, h)
	case step < 8:
		f.check(p, job, h.id)
	case !h.busy:
		h.work()
	}
}

func (h *minionHost) work() {
	h.named = true
	for _, job := range h.inbox {
		h.runs[job]++ // it may have forgotten a job at any moment
	}
	h.inbox = nil
}

// judge demands the promises, and returns how many runs and refusals they have covered.
func (f *fleet) judge() (runs, denied int) {
	for _, h := range f.hosts {
		h.work()
		for _, job := range f.jobs {
			runs += h.runs[job]
			if h.runs[job] > 1 && !job.parted {
				f.w.breach("%s has run %s twice", h.id, job.JID)
			}
			if job.denied[h.id] {
				denied++
			}
			if job.denied[h.id] && h.runs[job] > 0 {
				f.w.breach("%s has run %s, which was called undelivered", h.id, job.JID)
			}
		}
	}
	return runs, denied
}

// deliver runs one seed, and returns how many runs and refusals it has judged.
func deliver(t *testing.T, seed uint64) (runs, denied int) {
	synctest.Test(t, func(t *testing.T) {
		var log func(string, ...any)
		if *trace {
			log = t.Logf
		}
		w := newWorld(seed, log)
		defer func() {
			if cause := recover(); cause != nil {
				t.Errorf("%v; replay it with -seed %d -faults 1 -steps -v", cause, seed)
			}
		}()
		f := newFleet(w)
		w.sites, w.kinds = w.sites[:1], f.faults()
		for w.faults < faultsPerSeed {
			for range w.random.IntN(30) {
				w.now += 20 * time.Millisecond
				f.step()
				w.reap()
			}
			w.strike()
		}
		runs, denied = f.judge()
	})
	return runs, denied
}

func TestAJobRunsOnceAndNeverAfterItWasCalledUndelivered(t *testing.T) {
	runs, denied := 0, 0
	for i := range uint64(max(*faults/faultsPerSeed, 1)) {
		r, d := deliver(t, *firstSeed+i)
		runs, denied = runs+r, denied+d
	}
	t.Logf("%d runs, and %d jobs called undelivered", runs, denied)
	if *faults >= 1000 && (runs == 0 || denied == 0) {
		t.Error("the promises were not put to the test")
	}
}

// In this seed the record that bars a minion is stored, its writer hears of a failure, and then dies.
func TestABarThatNoOtherMasterCanHaveIsNotTold(t *testing.T) { deliver(t, 79080) }
