package rollouts

import (
	"fmt"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// progress is where a batch stands. It follows from the journal alone, and has no clock.
type progress struct {
	options subject.BatchOptions
	total   int
	// stages has the minions that are yet to start. The first stage may be one that has only active ones left.
	stages []stage
	active map[subject.MinionID]bool
	ended  []subject.Ending
	halt   *subject.Halt

	returned, errors, drift int
	// failed are those whose failure counts for MaxFailures, and firstFailed is the first of any.
	failed      int
	firstFailed subject.MinionID
}

// stage is minions that all end before a later one starts.
type stage struct {
	pending []subject.MinionID
	// window is how many may be at work at a time.
	window int
}

func newProgress(options subject.BatchOptions, groups [][]subject.MinionID) *progress {
	p := &progress{options: options, active: map[subject.MinionID]bool{}}
	for _, group := range groups {
		p.total += len(group)
		sizes, _ := options.Sizes(len(group)) // they have been checked
		for i, size := range sizes {
			n := min(size, len(group))
			if i == len(sizes)-1 {
				n = len(group)
			}
			if n > 0 {
				p.stages = append(p.stages, stage{pending: group[:n:n], window: size})
			}
			group = group[n:]
		}
	}
	return p
}

// replay returns the progress of a batch's journal.
func replay(j journal) *progress {
	p := newProgress(j.Batch.Options, j.Groups)
	for _, step := range j.steps {
		p.apply(step)
	}
	return p
}

func (p *progress) apply(step subject.Step) {
	for _, ending := range step.Ended {
		p.end(ending)
	}
	if step.Withdrawn != nil {
		p.stages[0].pending = slices.Concat(step.Withdrawn, p.stages[0].pending)
		for _, id := range step.Withdrawn {
			delete(p.active, id)
		}
	}
	if step.Halt != nil {
		p.halt = step.Halt
	}
	p.start(len(step.Started))
}

func (p *progress) end(ending subject.Ending) {
	delete(p.active, ending.Minion)
	p.ended = append(p.ended, ending)
	if ending.Silence == "" {
		p.returned++
	}
	if ending.Silence == "" && ending.Retcode != 0 {
		p.errors++
	}
	if ending.Drift {
		p.drift++
	}
	if ending.Retcode != 0 && p.firstFailed == "" {
		p.firstFailed = ending.Minion
	}
	if ending.Retcode != 0 && !slices.Contains(p.options.MayFail, ending.Minion) {
		p.failed++
	}
	if len(p.active) == 0 && len(p.stages) > 1 && len(p.stages[0].pending) == 0 {
		p.stages = p.stages[1:]
	}
}

// room returns how many minions may start now, while some places are resting.
func (p *progress) room(resting int) int {
	if p.halt != nil || len(p.stages) == 0 {
		return 0
	}
	current := p.stages[0]
	return max(min(current.window-len(p.active)-resting, len(current.pending)), 0)
}

// start takes the next n minions.
func (p *progress) start(n int) []subject.MinionID {
	if n == 0 {
		return nil
	}
	started := p.stages[0].pending[:n]
	p.stages[0].pending = p.stages[0].pending[n:]
	for _, id := range started {
		p.active[id] = true
	}
	return started
}

// tooManyFailures returns the halt that the failures so far call for, or nil.
func (p *progress) tooManyFailures() *subject.Halt {
	limit, _ := p.options.FailureLimit(p.total) // it has been checked
	switch {
	case p.options.FailHard && p.firstFailed != "":
		return &subject.Halt{Reason: subject.HaltFailHard, Text: p.firstFailed + " failed under failhard"}
	case limit > 0 && p.failed >= limit:
		text := fmt.Sprintf("%d failed, and the limit on failures is %s", p.failed, p.options.MaxFailures)
		return &subject.Halt{Reason: subject.HaltMaxFailures, Text: text}
	}
	return nil
}

// crowded reports whether minions wait for a place.
func (p *progress) crowded() bool { return p.halt == nil && len(p.ended)+len(p.active) < p.total }

// over reports whether nothing is at work, and nothing will be.
func (p *progress) over() bool {
	return len(p.active) == 0 && (p.halt != nil || len(p.ended) == p.total)
}

func (p *progress) activeMinions() []subject.MinionID { return slices.Sorted(maps.Keys(p.active)) }

func (p *progress) pendingMinions() (ids []subject.MinionID) {
	for _, s := range p.stages {
		ids = append(ids, s.pending...)
	}
	return ids
}

func (p *progress) window() int {
	if len(p.stages) == 0 {
		return 1
	}
	return p.stages[0].window
}

func (p *progress) status() subject.BatchStatus {
	return subject.BatchStatus{
		Total: p.total, Size: p.window(), Returned: p.returned, Errors: p.errors, Silent: len(p.ended) - p.returned,
		Pending: p.total - len(p.ended) - len(p.active), Drift: p.drift, Active: p.activeMinions(),
		Options: p.options,
	}
}
