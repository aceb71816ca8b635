package estate

import (
	"fmt"
	"sync"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// run is one job on one minion. A job goes by a token of the test's, since whoever asked for it may never learn its id.
type run struct {
	token string
	by    place
}

// cloneRun is a run on a further host of an id.
type cloneRun struct {
	run
	host int
}

func (r run) String() string { return fmt.Sprintf("%s on %s", r.token, r.by) }

type job struct {
	from   *site
	target target
	asked  time.Duration
}

// tick is an event that a minion sends, once.
type tick struct {
	from         *site
	acknowledged time.Duration // zero if it never was
	calm         bool          // it was sent after the last fault
}

// span is a stretch of uptime.
type span struct{ from, to time.Duration }

func (s span) holds(t time.Duration) bool { return s.from <= t && t <= s.to }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// history is what the test has asked for, and what its minions and its reader have been told.
type history struct {
	mu        sync.Mutex
	jobs      map[string]job
	runs      map[run]int
	cloneRuns map[cloneRun]int
	clones    map[place]int // how many have been made
	// denied says who has called a job undelivered.
	denied       map[run]string
	acknowledged map[run]time.Duration
	ticks        map[string]tick
	read         map[string]bool // the ticks that the outside reader has seen
	agents       map[*harness.Node]place

	deleted map[*minion]bool // whether salt-key said that it had deleted the key
	// revoked says since when all masters of its site have known that a minion's key is deleted.
	revoked map[place]time.Duration
	served  []string // what a master did for a key that it knew to be deleted
	// unlearned counts the restores that have taken the knowledge of a deletion from a master.
	unlearned map[lesson]int
	// reacted says how often each tick had been reacted to when the estate was last calm. No fault may add to that.
	reacted map[string]int

	// The manual promises nothing for a return or event that only a damaged or restored disk held,
	// nor for the job of a minion that is killed before it has written the return down.
	uncopied  map[*site][]span
	killed    map[place][]time.Duration
	restarted map[*site][]time.Duration
	// forgotten are the times of which a site's only master has lost its records. Only the levels above hold those.
	forgotten map[*site][]span
}

// lesson is that a master has learned of the deletion of a minion's key.
type lesson struct {
	master *harness.Node
	minion *minion
}

func newHistory() *history {
	return &history{
		jobs: map[string]job{}, runs: map[run]int{}, acknowledged: map[run]time.Duration{}, ticks: map[string]tick{}, read: map[string]bool{},
		agents: map[*harness.Node]place{}, deleted: map[*minion]bool{}, revoked: map[place]time.Duration{},
		uncopied: map[*site][]span{}, killed: map[place][]time.Duration{}, forgotten: map[*site][]span{},
		restarted: map[*site][]time.Duration{}, unlearned: map[lesson]int{}, cloneRuns: map[cloneRun]int{}, clones: map[place]int{}, denied: map[run]string{},
	}
}

// with runs f under the lock.
func (h *history) with(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

// endCalm comes before further faults. They may repeat what a sink has written, but no reaction that is long done.
func (h *history) endCalm(reactions map[string]int) {
	h.with(func() {
		h.reacted = reactions
		for name, t := range h.ticks {
			if t.calm { // it is among the last, whose progress may not be saved yet
				delete(h.reacted, name)
			}
			t.calm = false
			h.ticks[name] = t
		}
	})
}

// ask notes a job, and returns its token.
func (h *history) ask(from *site, to target) (token string) {
	h.with(func() {
		token = fmt.Sprint("job", len(h.jobs))
		h.jobs[token] = job{from, to, uptime()}
	})
	return token
}

func (h *history) ran(r run) { h.with(func() { h.runs[r]++ }) }

func (h *history) acknowledge(r run) { h.with(func() { h.acknowledged[r] = uptime() }) }
