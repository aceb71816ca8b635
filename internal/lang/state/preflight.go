package state

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// refusalNote is the warning on each state for which a run was refused.
const refusalNote = "No state of this run was applied, since this one cannot run here. " +
	"If an earlier state installs its module, give that state reload_modules: True."

// preflight fails the states that could never run, so that a tree is not half applied because of them.
// It returns nil if there are none, and in a dry run, which changes nothing and is of more use whole.
func (r *run) preflight(ctx context.Context, order []*node) (refused Report) {
	if r.Test || r.Mock || len(order) < 2 {
		return nil
	}
	var earlier []*Chunk
	for _, n := range order {
		if n.real != nil { // the dry run of a prereq
			continue
		}
		if err := r.whyNeverRuns(ctx, n.Chunk, earlier); err != nil {
			result := failure(err)
			result.Warnings = []string{refusalNote}
			refused = append(refused, r.notRun(n.Chunk, result))
		}
		earlier = append(earlier, n.Chunk)
	}
	for _, outcome := range refused {
		r.announce(ctx, outcome)
	}
	return refused
}

// whyNeverRuns returns an error if a state's function is missing, or one of its arguments is not implemented,
// and no earlier state may change that.
func (r *run) whyNeverRuns(ctx context.Context, c *Chunk, earlier []*Chunk) (err error) {
	f, found := r.States.Lookup(c.FullName())
	if !found {
		_, err = r.Check(c)
	} else if declared, ok := f.(interface{ Lacked(*value.Dict) []string }); ok {
		if lacked := declared.Lacked(c.Low); lacked != nil {
			err = &function.LacksError{Function: c.FullName(), Argument: lacked[0]}
		}
	}
	if err != nil && r.MaySupply != nil && r.MaySupply(ctx, earlier, c.Module) {
		return nil
	}
	return err
}
