package state

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

// DefaultMaxParallel bounds the parallel states that run at once, where Engine.MaxParallel does not.
const DefaultMaxParallel = 256

// Engine orders and applies states. Its hooks may be nil, and are called from several goroutines when states are parallel.
type Engine struct {
	States Functions
	// Exec calls an execution function, for onlyif, unless, check_cmd and slots. Commands go to cmd.retcode.
	Exec func(ctx context.Context, name string, args function.Args) (function.Result, error)
	// WhyMissing explains a state function that States lacks.
	WhyMissing func(name string) error
	// MaySupply reports whether some states may bring a module that States lacks. Without it, none does.
	MaySupply func(ctx context.Context, earlier []*Chunk, module string) bool
	// Before is asked before each state, and may wait. If it returns false, the run ends there.
	Before func(ctx context.Context, c *Chunk) bool
	// Around is given each attempt at a state. It calls apply, or returns an outcome in its place.
	Around func(ctx context.Context, step *Step, apply func(context.Context) *Outcome) *Outcome
	// After is told each outcome, which it must not change.
	After func(ctx context.Context, o *Outcome)
	// Fire sends an event: for a state with fire_event, and for every state under Progress.
	Fire func(ctx context.Context, tag string, data *value.Dict)

	Test        bool
	Mock        bool // call no state function
	FailHard    bool
	Progress    bool // state_events
	LockSaltenv bool
	MaxParallel int    // state_max_parallel
	Shell       string // for onlyif, unless and check_cmd

	Disabled           []string    // globs of state functions: the grain state_runs_disabled
	DisabledRequisites []string    // disabled_requisites
	Conditions         *value.Dict // global_state_conditions

	JID, MinionID    string // for the tags of events
	OrchestrationJID string
}

// run is one application of a plan.
type run struct {
	*Engine
	chunks   []*Chunk
	slots    map[*node]*slot          // complete before any state runs
	progress map[*requisite]*progress // the same
	numbers  atomic.Int64
	shared   sync.Map
	workers  *workers
	running  sync.WaitGroup
}

// slot holds the outcome of a node, once done is closed.
type slot struct {
	done    chan struct{}
	outcome *Outcome
}

// Run applies a plan, and then the listeners that its changes call for. When
// ctx ends, the state that is next fails and the others are left out.
func (e *Engine) Run(ctx context.Context, plan *Plan) Report {
	ctx, end := pyhost.Join(ctx)
	defer end()
	r := &run{
		Engine: e, chunks: plan.Chunks(), slots: make(map[*node]*slot, len(plan.order)),
		progress: map[*requisite]*progress{},
		workers:  newWorkers(cmp.Or(max(e.MaxParallel, 0), DefaultMaxParallel)),
	}
	if refused := r.preflight(ctx, plan.order); refused != nil {
		return refused
	}
	var report Report
	for _, c := range plan.disabled {
		report = append(report, r.notRun(c, Fail("%s", e.disabledBy(c))))
	}
	report = append(report, r.all(ctx, plan.order)...)
	if ctx.Err() != nil {
		return report
	}
	listeners, faults := listeners(r.chunks, report)
	report = append(report, r.all(ctx, listeners)...)
	for _, fault := range faults {
		fault.Number, fault.Started = r.nextNumber(), time.Now()
	}
	return append(report, faults...)
}

func (r *run) nextNumber() int { return int(r.numbers.Add(1)) - 1 }

func (r *run) all(ctx context.Context, order []*node) Report {
	for _, n := range order {
		r.slots[n] = &slot{done: make(chan struct{})}
		for _, need := range n.needs {
			if r.progress[need] == nil {
				r.progress[need] = &progress{findings: sync.OnceValue(func() findings { return r.examine(need) })}
			}
		}
	}
	for _, n := range order {
		s := r.slots[n]
		if r.Before != nil && !r.Before(ctx, n.Chunk) {
			break
		}
		if ctx.Err() != nil {
			s.outcome = r.notRun(n.Chunk, Fail("The state run was stopped before this state: %v", context.Cause(ctx)))
			break
		}
		if n.real == nil && value.Truth(n.Low.Get("parallel")) {
			number := r.nextNumber()
			var awaitWorker func()
			if r.ready(n) { // here, so that the queue has the order of the plan
				awaitWorker = r.workers.join()
			}
			r.running.Go(func() {
				defer close(s.done)
				s.outcome = r.decideInParallel(ctx, n, awaitWorker)
				s.outcome.Number, s.outcome.parallel = number, true
				r.announce(ctx, s.outcome)
			})
			continue
		}
		s.outcome = r.decide(ctx, n, false)
		close(s.done)
		if n.real == nil {
			if r.announce(ctx, s.outcome); r.stops(s.outcome) {
				break
			}
		}
	}
	r.running.Wait()
	var report Report
	for _, n := range order {
		if o := r.slots[n].outcome; o != nil && (n.real == nil || ctx.Err() != nil && o.Status == Failed) {
			report = append(report, o)
		}
	}
	return report
}

func (r *run) stops(o *Outcome) bool {
	failHard, own := o.Chunk.Low.Lookup("failhard")
	return o.Status == Failed && !r.Test && (value.Truth(failHard) || !own && r.FailHard)
}

// wait returns the outcome of a node that comes earlier in the order.
func (r *run) wait(n *node) *Outcome {
	s := r.slots[n]
	<-s.done
	return s.outcome
}

// progress is what a run knows of the targets of one requisite.
type progress struct {
	ended    int             // so many of the first are known to have ended. Only the goroutine that starts the states uses it
	findings func() findings // waits for all of them
}

// ready reports whether all that a node waits for has ended.
func (r *run) ready(n *node) bool {
	for _, need := range n.needs {
		for p := r.progress[need]; p.ended < len(need.targets); p.ended++ {
			select {
			case <-r.slots[need.targets[p.ended]].done:
			default:
				return false
			}
		}
	}
	return true
}

// decideInParallel is decide on a worker. A node that is not in the queue yet joins it once its requisites have ended.
func (r *run) decideInParallel(ctx context.Context, n *node, awaitWorker func()) *Outcome {
	if awaitWorker == nil {
		for _, need := range n.needs {
			r.progress[need].findings()
		}
		awaitWorker = r.workers.join()
	}
	awaitWorker()
	defer r.workers.leave()
	return r.decide(ctx, n, true)
}

// decide runs a node, or not, as its requisites say.
func (r *run) decide(ctx context.Context, n *node, parallel bool) *Outcome {
	if n.probe != nil {
		if probed := r.wait(n.probe); probed.skipped {
			return probed
		} else if probed.Status == Failed { // which has failed its prereq states, so it tells the cause
			return r.notRun(n.Chunk, probed.WithChanges(nil))
		}
	}
	v := r.judge(n)
	if v.skip != nil && v.skip.Status == Failed && n.probe != nil {
		// A prereq state has failed. Salt reports this one's dry run, without the changes that were not made.
		dryRun := *r.wait(n.probe)
		dryRun.Chunk, dryRun.Changes, dryRun.Number = n.Chunk, nil, r.nextNumber()
		return &dryRun
	}
	if v.skip != nil {
		return r.notRun(n.Chunk, *v.skip)
	}
	step := &Step{Chunk: n.Chunk, Test: r.Test || n.real != nil, run: r, needs: n.needs}
	o := r.retrying(ctx, step)
	if n.real != nil {
		return o
	}
	if v.watched != nil && v.muted {
		o.Comment += " mod_watch was not run because requisites were skipped by another state"
	} else if v.watched != nil && !o.Changed() && !o.guarded {
		r.nextNumber()
		o = r.retrying(ctx, &Step{Chunk: n.watcher(n.ID), Test: r.Test, Watched: v.watched, run: r})
		o.Chunk = n.Chunk
	}
	if !parallel {
		o.Number = r.nextNumber()
	}
	return o
}

func (r *run) notRun(c *Chunk, result Result) *Outcome {
	return &Outcome{Result: result, Chunk: c, Number: r.nextNumber(), Started: time.Now(), skipped: true}
}

func (r *run) announce(ctx context.Context, o *Outcome) {
	if r.After != nil {
		r.After(ctx, o)
	}
	asked := o.Chunk.Low.Get("fire_event")
	if r.Fire == nil || !r.Progress && !value.Truth(asked) {
		return
	}
	data := value.NewDict("ret", o.Value())
	parts := []string{"salt", "state_result", r.JID, r.MinionID, value.Str(asked)}
	if asked == true {
		parts[4] = o.Chunk.Name
	} else if !value.Truth(asked) {
		parts = []string{"salt", "job", r.JID, "prog", r.MinionID, strconv.Itoa(o.Number)}
		data.Set("len", len(r.chunks))
	}
	r.Fire(ctx, strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/"), data)
}
