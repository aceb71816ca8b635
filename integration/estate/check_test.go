package estate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The promises. A breach wraps the one that it breaks.
var (
	errLostReturn  = errors.New("an acknowledged return is lost")
	errLostEvent   = errors.New("an acknowledged event is lost")
	errStoredTwice = errors.New("a record is stored twice")
	errRunTwice    = errors.New("a job ran twice")
	errRunDenied   = errors.New("a job ran that was called undelivered")
	errWrongMinion = errors.New("a job ran on the wrong minion")
	errRevokedKey  = errors.New("a deleted key is served")
	errViewsDiffer = errors.New("the masters of a site differ")
	errReactor     = errors.New("the reactor did not react once")
	errSink        = errors.New("the sink did not write an event once")
	errReader      = errors.New("the outside reader missed an event")
)

// writingDown is how long after starting a job a real minion may still lose its return, or be sending it.
const writingDown = 10 * time.Second

// tally says how much a check has covered.
type tally struct {
	Jobs, Runs, Returns, Ticks, DeletedKeys, Undelivered, CloneRuns, Rollouts, Steps int
	// Excused counts the returns and events that are missing where nothing is promised.
	Excused, RepeatedReactions int
}

// view is all that one master shows.
type view struct {
	events, keys, jobs, minions map[string]int
	returns                     map[string]int // by run
	ticks                       map[string]int
}

// stored reads from the start, and not from a time, since a master's clock may be wrong.
func stored(ctx context.Context, m *harness.Node, tags ...string) (events []subject.Event, err error) {
	conn, err := rpc.Dial(m.Path("run"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := m.WithTimeout(ctx, time.Minute)
	defer cancel()
	for e, err := range (jobclient.Reading{Since: time.Unix(1, 0), Tags: tags, Stored: true}).Events(ctx, conn) {
		if err != nil {
			return nil, fmt.Errorf("reading the events of %s: %w", m.Address, err)
		}
		if e.Tag != subject.MissedTag || e.ID != "" {
			events = append(events, e.Event)
		}
	}
	return events, nil
}

func viewOf(ctx context.Context, m *harness.Node) (view, error) {
	v := view{map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}}
	events, noEvents := stored(ctx, m)
	for _, e := range events {
		v.events[e.ID+" "+e.Tag]++
		if _, id := subject.ReturnTag(e.Tag); id != "" {
			load, _ := wire.Split(e.Data)
			v.returns[fmt.Sprintf("%s on %s@%s", load.Text("return"), id, e.Site)]++
		} else if strings.HasPrefix(e.Tag, "estate/tick/") {
			v.ticks[path.Base(e.Tag)]++
		}
	}
	keys, noKeys := ask(ctx, m, subject.ListKeys, subject.KeyQuery{PEM: true})
	for folder, ids := range keys {
		for id, pem := range ids {
			v.keys[fmt.Sprint(folder, "/", id, " ", subject.Digest(pem))]++
		}
	}
	jobs, noJobs := ask(ctx, m, subject.ListJobs, subject.JobCursor{})
	for len(jobs) > 0 {
		for _, job := range jobs {
			v.jobs[job.JID]++
		}
		jobs, noJobs = ask(ctx, m, subject.ListJobs, subject.JobCursor{Past: jobs[len(jobs)-1].JID})
	}
	minions := m.Run("salt", "-C", "G@role:web or G@role:db", "--preview-target")
	for line := range strings.Lines(minions.Out) {
		v.minions[strings.TrimSpace(line)]++
	}
	return v, errors.Join(noEvents, noKeys, noJobs, minions.Is(0))
}

// awaitPromises waits for the estate to settle, and fails if a promise is still broken.
func (e *estate) awaitPromises() (found tally) {
	e.t.Helper()
	harness.Await(e.t, "every promise to hold", func() (err error) {
		found, err = e.check()
		return err
	})
	return found
}

// awaitCalm is awaitPromises for an estate without faults or load, where a reaction may no longer repeat.
func (e *estate) awaitCalm() tally {
	e.t.Helper()
	e.awaitPromises()
	for _, at := range e.sites {
		for range 5 {
			e.awaitTick(at, true)
		}
	}
	return e.awaitPromises()
}

// checker holds the history against what the masters, minions, reactor and sink have now.
type checker struct {
	*estate
	views    map[*harness.Node]view
	breaches map[error][]string
	tally
}

func (c *checker) breach(promise error, format string, args ...any) {
	c.breaches[promise] = append(c.breaches[promise], fmt.Sprintf(format, args...))
}

func (e *estate) check() (tally, error) {
	c, ctx := &checker{estate: e, views: map[*harness.Node]view{}, breaches: map[error][]string{}}, e.t.Context()
	var deleted map[*minion]bool
	e.history.with(func() { deleted = maps.Clone(e.history.deleted) })
	for m, done := range deleted {
		if arrived := map[*harness.Node]int{}; done {
			if e.probe(ctx, m, arrived); len(arrived) < len(m.site.masters) {
				c.breach(errRevokedKey, "%s is still accepted", m.place)
			}
			c.DeletedKeys++
		}
	}
	for _, m := range e.masters() {
		v, err := viewOf(ctx, m)
		if c.views[m] = v; err != nil {
			return tally{}, err
		}
	}
	e.history.with(func() {
		c.checkRuns()
		c.checkViews()
		c.checkTicks()
	})
	c.checkRollouts()
	var all []error
	for promise, details := range c.breaches {
		slices.Sort(details)
		all = append(all, fmt.Errorf("%w, %d times:\n\t%s", promise, len(details), strings.Join(details[:min(len(details), 8)], "\n\t")))
	}
	return c.tally, errors.Join(all...)
}

// onlyOnALostDisk reports whether what a site acknowledged within a span may have been only on a disk that was then
// damaged or restored.
func (h *history) onlyOnALostDisk(at *site, when span) bool {
	return slices.ContainsFunc(h.uncopied[at], func(s span) bool { return s.from <= when.to && when.from <= s.to+time.Second })
}

// demand checks that every master at and above a site holds something that was acknowledged there within a span.
// It may be there at most so many times.
func (c *checker) demand(promise error, what string, from *site, when span, most int, count func(view) int) {
	h := c.history
	excused := h.onlyOnALostDisk(from, when)
	for s := from; s != nil; s = s.above {
		for _, m := range s.masters {
			switch n := count(c.views[m]); {
			case n == 0 && slices.ContainsFunc(h.forgotten[s], when.overlaps): // the levels above must have it
			case n == 0 && excused:
				c.Excused++
				return
			case n == 0:
				c.breach(promise, "%s of %s lacks %s, acknowledged at %.2f", m.Address, s.name, what, when.from.Seconds())
			case n > most && !excused:
				c.breach(errStoredTwice, "%s of %s has %s %d times", m.Address, s.name, what, n)
			}
		}
	}
}

func (c *checker) checkRuns() {
	h := c.history
	runs, due := maps.Clone(h.runs), map[run]span{}
	for r, at := range h.acknowledged {
		due[r] = span{at, at}
	}
	for agent, p := range h.agents {
		for _, r := range runsOf(agent, p) {
			// The native minion keeps a return until it is acknowledged. A stock one gives it up.
			runs[r.run]++
			if killed := slices.ContainsFunc(h.killed[p], span{r.at - time.Second, r.at + writingDown}.holds); !killed && !agent.Programs.Stock() {
				due[r.run] = span{r.at, r.at + writingDown}
			}
		}
	}
	c.Jobs, c.Runs, c.Returns = len(h.jobs), len(runs), len(due)
	c.Undelivered, c.CloneRuns = len(h.denied), len(h.cloneRuns)
	for r, n := range h.cloneRuns {
		runs[r.run] = max(runs[r.run], n)
	}
	for r, n := range runs {
		if by, denied := h.denied[r]; denied {
			c.breach(errRunDenied, "%s, said %s", r, by)
		}
		job, known := h.jobs[r.token]
		if n > 1 {
			c.breach(errRunTwice, "%s, asked of %s at %.2f, %d times", r, job.from.name, job.asked.Seconds(), n)
		}
		if !known || !r.by.site.within(job.from) || !job.target.means(r.by) {
			c.breach(errWrongMinion, "%s, whose target is %s", r, job.target.expression)
		}
		if since, revoked := h.revoked[r.by]; revoked && job.asked > since {
			c.breach(errRevokedKey, "%s, asked for at %.2f", r, job.asked.Seconds())
		}
	}
	for _, what := range h.served {
		c.breach(errRevokedKey, "%s", what)
	}
	for r, when := range due {
		name := r.String()
		// A minion may hand one return to each of its masters, and so may each of its clones.
		c.demand(errLostReturn, name, r.by.site, when, len(r.by.site.masters)*(1+h.clones[r.by]), func(v view) int { return v.returns[name] })
	}
}

func (c *checker) checkViews() {
	for _, s := range c.sites {
		first := c.views[s.masters[0]]
		for _, m := range s.masters {
			v := c.views[m]
			for _, pair := range [][2]map[string]int{{first.events, v.events}, {first.keys, v.keys}, {first.jobs, v.jobs}, {first.minions, v.minions}} {
				for i, side := range []*harness.Node{s.masters[0], m} {
					for entry := range pair[i] {
						if pair[1-i][entry] == 0 {
							c.breach(errViewsDiffer, "of %s and %s at %s, only %s has %s", s.masters[0].Address, m.Address, s.name, side.Address, entry)
						}
					}
				}
			}
			for event, n := range v.events {
				if n > 1 {
					c.breach(errStoredTwice, "%s of %s has %s %d times", m.Address, s.name, event, n)
				}
			}
		}
	}
}

// reactions counts the reactor's notes, by tick.
func (e *estate) reactions() map[string]int {
	counts := map[string]int{}
	for _, m := range e.top.masters {
		notes, _ := os.ReadDir(m.Path("reactions"))
		for _, note := range notes {
			counts[strings.Fields(note.Name())[0]]++
		}
	}
	return counts
}

// checkTicks follows each event to the stores, the reactor, the sink and the outside reader.
func (c *checker) checkTicks() {
	reactions, written := c.reactions(), map[string]int{}
	for _, m := range c.top.masters {
		text, _ := os.ReadFile(m.Path("sink.json")) // this master may have written nothing
		own := map[string]int{}
		for line := range strings.Lines(string(text)) {
			var event struct{ Tag string }
			if err := json.Unmarshal([]byte(line), &event); err != nil {
				c.breach(errSink, "%s has the line %q", m.Address, line)
			} else if own[event.Tag]++; own[event.Tag] > max(c.views[m].ticks[path.Base(event.Tag)], 1) {
				c.breach(errSink, "%s has %s more often than its store has", m.Address, event.Tag)
			}
			written[path.Base(event.Tag)]++
		}
	}
	for name, tick := range c.history.ticks {
		if at := tick.acknowledged; at > 0 {
			c.demand(errLostEvent, name, tick.from, span{at, at}, 1, func(v view) int { return v.ticks[name] })
		}
		if c.views[c.top.masters[0]].ticks[name] == 0 {
			continue
		}
		c.Ticks++
		c.RepeatedReactions += max(reactions[name]-1, 0)
		for promise, n := range map[error]int{errReactor: reactions[name], errSink: written[name]} {
			if n == 0 || n > 1 && tick.calm {
				c.breach(promise, "%s of %s, acknowledged at %.2f: %d times", name, tick.from.name, tick.acknowledged.Seconds(), n)
			}
		}
		if before, done := c.history.reacted[name]; done && reactions[name] > before {
			c.breach(errReactor, "%s of %s, acknowledged at %.2f: again, long after it was done",
				name, tick.from.name, tick.acknowledged.Seconds())
		}
		if !c.history.read[name] {
			c.breach(errReader, "%s of %s, acknowledged at %.2f", name, tick.from.name, tick.acknowledged.Seconds())
		}
	}
}
