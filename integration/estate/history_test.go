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

// history is what the test has asked for, and what its minions and its reader have been told.
type history struct {
	mu           sync.Mutex
	jobs         map[string]job
	runs         map[run]int
	acknowledged map[run]time.Duration
	ticks        map[string]tick
	read         map[string]bool // the ticks that the outside reader has seen
	agents       map[*harness.Node]place

	deleted map[*minion]bool // whether salt-key said that it had deleted the key
	// revoked says since when all masters of its site have known that a minion's key is deleted.
	revoked map[place]time.Duration
	served  []string // what a master did for a key that it knew to be deleted

	// The manual promises nothing for a return or event that only a damaged disk held,
	// nor for the job of a minion that is killed before it has written the return down.
	uncopied map[*site][]span
	killed   map[place][]time.Duration
	// forgotten is when the store of a site's only master was last damaged. Only the levels above hold what came before.
	forgotten map[*site]time.Duration
}

func newHistory() *history {
	return &history{
		jobs: map[string]job{}, runs: map[run]int{}, acknowledged: map[run]time.Duration{}, ticks: map[string]tick{}, read: map[string]bool{},
		agents: map[*harness.Node]place{}, deleted: map[*minion]bool{}, revoked: map[place]time.Duration{},
		uncopied: map[*site][]span{}, killed: map[place][]time.Duration{}, forgotten: map[*site]time.Duration{},
	}
}

// with runs f under the lock.
func (h *history) with(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

// endCalm allows repeats of all ticks so far, since faults are to follow.
func (h *history) endCalm() {
	h.with(func() {
		for name, t := range h.ticks {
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
