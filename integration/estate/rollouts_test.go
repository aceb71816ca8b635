package estate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// The promises of rollouts.
var (
	errNoEnd      = errors.New("a rollout has not ended once")
	errStepTwice  = errors.New("a rollout's step ran twice")
	errOverWindow = errors.New("a batch ran on more minions at once than its size")
)

const (
	rollWindow = 2
	rollTime   = 300 * time.Millisecond
	// Each step's job has a token for its argument.
	rollFile = `
drain: {salt.function: [name: roll.step, tgt: simroll0, arg: ['{{ pillar.name }} drain']]}
roll: {salt.function: [name: roll.step, tgt: 'simroll*', arg: ['{{ pillar.name }} roll'], batch: 2]}
undrain: {salt.function: [name: roll.step, tgt: simroll4, arg: ['{{ pillar.name }} undrain']]}
`
)

// rollouts are the batches and orchestrations that the top's masters are asked for, and what their minions have seen.
type rollouts struct {
	*estate
	mu    sync.Mutex
	asked int
	ends  map[string]string // the tag of the last event of each that a master has accepted, by name
	// accepted has when each was asked for.
	accepted map[string]span
	runs     map[run][]string // the job and the time of each
	running  map[string]int   // by token
	most     map[string]int
}

// addRollouts has the load include rollouts, over minions of their own at two sites.
func (e *estate) addRollouts() {
	r := &rollouts{estate: e, ends: map[string]string{}, accepted: map[string]span{}, runs: map[run][]string{}, running: map[string]int{}, most: map[string]int{}}
	for _, m := range e.top.masters {
		harness.Write(e.t, m.Dir, map[string]string{"states/roll.sls": rollFile})
	}
	for i, at := range []*site{e.top, e.top, e.top, e.eu, e.eu} {
		m := e.newMinion(at, fmt.Sprint("simroll", i), "roll")
		usual := m.Run
		m.Run = func(job *value.Dict) any {
			if args, _ := value.Items(job.Get("arg")); job.Text("fun") == "roll.step" {
				return r.step(run{value.Str(args[0]), m.place}, job.Text("jid"))
			}
			return usual(job)
		}
		harness.Await(e.t, "a sign-in", func() error { return m.join(e.t.Context()) })
		go m.roam(e.t.Context())
	}
	e.rollouts = r
}

func (r *rollouts) step(this run, jid string) any {
	r.mu.Lock()
	r.runs[this] = append(r.runs[this], fmt.Sprintf("%s at %.2f", jid, uptime().Seconds()))
	r.running[this.token]++
	r.most[this.token] = max(r.most[this.token], r.running[this.token])
	r.mu.Unlock()
	time.Sleep(rollTime)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[this.token]--
	return true
}

// keepStarting has each master start a batch and an orchestration in turn, until ctx ends.
func (r *rollouts) keepStarting(ctx context.Context, interval time.Duration) {
	for pause(ctx, interval) {
		r.mu.Lock()
		n := r.asked
		r.asked++
		r.mu.Unlock()
		start, name := startBatch, fmt.Sprint("batch", n)
		if n/2%2 == 1 {
			start, name = startOrchestration, fmt.Sprint("orchestration", n)
		}
		asked := uptime()
		if tag, err := start(ctx, r.top.masters[n%2], name); err == nil && tag != "" {
			r.mu.Lock()
			r.ends[name] = tag
			r.accepted[name] = span{asked, uptime()}
			r.mu.Unlock()
		}
	}
}

func startBatch(ctx context.Context, m *harness.Node, name string) (end string, _ error) {
	batch, err := ask(ctx, m, subject.PrepareBatch, subject.BatchRequest{
		Job: subject.JobRequest{
			Target: subject.TargetOf("simroll*", ""), Function: wire.Marshal("roll.step"), Args: wire.Marshal([]any{name}),
			Timeout: 2 * time.Second,
		},
		Options: subject.BatchOptions{Size: fmt.Sprint("1,", rollWindow), Gather: time.Second},
	})
	if err != nil || batch.JID == "" {
		return "", err
	}
	_, err = ask(ctx, m, subject.StartBatch, batch)
	return "salt/job/" + batch.JID + "/done", err
}

func startOrchestration(ctx context.Context, m *harness.Node, name string) (end string, _ error) {
	args := []any{"roll", value.NewDict("pillar", value.NewDict("name", name), "__kwarg__", true)}
	result, err := ask(ctx, m, subject.RunRunner, subject.RunnerCall{Function: "state.orch", Args: wire.Marshal(args), Async: true})
	return "salt/run/" + result.JID + "/ret", err
}

// endIfOrphaned does what an operator must when all voters of a rollout have lost their disks.
// No master then knows its last steps, so it waits for an operator's word.
func (r *rollouts) endIfOrphaned(m *harness.Node, rollout subject.RolloutStatus) {
	var began time.Duration
	r.mu.Lock()
	for name, tag := range r.ends {
		if strings.Contains(tag, rollout.JID) {
			began = r.accepted[name].from
		}
	}
	r.mu.Unlock()
	var lost []span
	var restarts []time.Duration
	r.history.with(func() { lost, restarts = slices.Clone(r.history.uncopied[r.top]), r.history.restarted[r.top] })
	lost = slices.DeleteFunc(lost, func(s span) bool { return s.to < began })
	if len(lost) >= 2 && strings.Contains(rollout.Waiting, "jobs.takeover") ||
		len(lost) == 1 && strings.Contains(rollout.Waiting, "known only to") {
		r.t.Logf("cancelling the rollout %s, whose voters have all lost their disks", rollout.JID)
		m.Run("salt-run", "jobs.cancel", rollout.JID)
		m.Run("salt-run", "jobs.takeover", rollout.JID)
	} else if len(lost) == 1 && strings.Contains(rollout.Waiting, "jobs.takeover") &&
		slices.ContainsFunc(restarts, span{lost[0].to, lost[0].to + 3*time.Second}.holds) {
		r.t.Logf("taking over the rollout %s: a voter has lost its disk, and the master that saw that has restarted", rollout.JID)
		m.Run("salt-run", "jobs.takeover", rollout.JID)
	}
}

// checkRollouts demands that each has ended, that no step ran twice, and that no batch exceeded its size.
func (c *checker) checkRollouts() {
	r := c.rollouts
	if r == nil {
		return
	}
	for _, m := range c.top.masters {
		waiting, err := ask(c.t.Context(), m, subject.ListRollouts, subject.Caller{})
		if err != nil || len(waiting) > 0 {
			why, _ := ask(c.t.Context(), m, subject.WaitingRollouts, rpc.None{})
			c.breach(errNoEnd, "%s has %d under way: %+v, %v, %v", m.Address, len(waiting), waiting, why, err)
		}
		for _, rollout := range waiting {
			r.endIfOrphaned(m, rollout)
		}
	}
	ends := map[string]int{}
	for event := range c.views[c.top.masters[0]].events {
		_, tag, _ := strings.Cut(event, " ")
		ends[tag]++
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, tag := range r.ends {
		var excused bool
		c.history.with(func() { excused = c.history.onlyOnALostDisk(c.top, r.accepted[name]) })
		if ends[tag] == 0 && excused {
			c.Excused++
		} else if ends[tag] != 1 {
			c.breach(errNoEnd, "%s has %d events %s", name, ends[tag], tag)
		}
	}
	for this, runs := range r.runs {
		if len(runs) > 1 {
			c.breach(errStepTwice, "%s, as %s", this, strings.Join(runs, " and "))
		}
	}
	for token, n := range r.most {
		if n > rollWindow {
			c.breach(errOverWindow, "%s on %d", token, n)
		}
	}
	c.Rollouts, c.Steps = len(r.ends), len(r.runs)
}

// breakEachPromise has the minions see what must not happen, and demands that the checker names it.
func (r *rollouts) breakEachPromise(t *testing.T) {
	var all sync.WaitGroup
	for _, id := range []string{"a", "a", "b"} {
		all.Go(func() { r.step(run{"planted", place{site: r.top, id: id}}, "1") })
	}
	all.Wait()
	r.ends["planted"] = "salt/run/planted/ret"
	_, err := r.check()
	for _, promise := range []error{errNoEnd, errStepTwice, errOverWindow} {
		if !errors.Is(err, promise) {
			t.Errorf("the checker does not say that %v", promise)
		}
	}
	delete(r.ends, "planted")
	clear(r.runs)
	clear(r.most)
}
