package state

import (
	"errors"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// Plan is the chunks of a run in their order, with their requisites resolved.
type Plan struct {
	order    []*node
	disabled []*Chunk
}

// Low returns the low data in order. The target of a prereq occurs twice: for its dry run, and for the real one.
func (p *Plan) Low() *value.List {
	list := value.NewList()
	for _, n := range p.order {
		list.Append(n.Low)
	}
	return list
}

// Chunks returns each chunk once, in order.
func (p *Plan) Chunks() []*Chunk {
	var chunks []*Chunk
	for _, n := range p.order {
		if n.real == nil {
			chunks = append(chunks, n.Chunk)
		}
	}
	return chunks
}

// Only returns the plan for the states of one ID and all that they need; nil if there is no such ID.
func (p *Plan) Only(id string) *Plan {
	only := &Plan{}
	seen := map[any]bool{} // nodes and requisites
	var visit func(*node)
	visit = func(n *node) {
		if !seen[n] {
			seen[n] = true
			for _, need := range n.needs {
				for i := 0; !seen[need] && i < len(need.targets); i++ {
					visit(need.targets[i])
				}
				seen[need] = true
			}
			only.order = append(only.order, n)
		}
	}
	for _, n := range p.order {
		if n.ID == id {
			visit(n)
		}
	}
	if only.order == nil {
		return nil
	}
	return only
}

// Plan applies extend, the _in requisites and exclude to high, which it changes, and orders the result.
// Its error is Errors.
func (e *Engine) Plan(high High) (*Plan, error) {
	problems := high.applyExtend()
	if malformed, ok := errors.AsType[Errors](high.Verify()); ok {
		problems = append(problems, malformed...)
	}
	if problems != nil {
		return nil, problems
	}
	return e.planExtended(high)
}

// PlanPart is Plan for a part of a tree: an extension of an ID outside that part is no fault.
func (e *Engine) PlanPart(high High) (*Plan, error) {
	_ = high.applyExtend()
	return e.Plan(high)
}

func (e *Engine) planExtended(high High) (*Plan, error) {
	if problems := high.invert(e.DisabledRequisites); problems != nil {
		return nil, problems
	}
	high.applyExclude()
	return e.Order(high)
}

// Order orders verified high data as it stands, as state.show_low_sls does. Its error is Errors.
func (e *Engine) Order(high High) (*Plan, error) {
	extra := value.NewDict()
	if e.OrchestrationJID != "" {
		extra.Set("__orchestration_jid__", e.OrchestrationJID)
	}
	chunks, problems := high.chunks(extra)
	if problems != nil {
		return nil, problems
	}
	return e.OrderChunks(chunks)
}

// OrderChunks orders low data. Its error is Errors.
func (e *Engine) OrderChunks(chunks []*Chunk) (*Plan, error) {
	plan := &Plan{}
	g := newGraph(slices.DeleteFunc(slices.Clone(chunks), func(c *Chunk) bool {
		if e.disabledBy(c) == "" {
			return false
		}
		plan.disabled = append(plan.disabled, c)
		return true
	}))
	var problems Errors
	for _, n := range slices.Clone(g.nodes) {
		if _, ok := e.States.Lookup(n.Module + ".mod_watch"); !ok {
			// Without mod_watch, a watch is a require.
			for _, change := range [][2]kind{{watch, require}, {watchAny, requireAny}} {
				if watched, ok := n.Low.Delete(string(change[0])); ok {
					entries, _ := value.Items(watched)
					appendTo(n.Low, string(change[1]), entries...)
				}
			}
		}
		g.addRequisites(n, e.DisabledRequisites, &problems)
	}
	var err error
	if plan.order, err = g.sorted(); err != nil {
		problems.add("%v", err)
	}
	if problems != nil {
		return nil, problems
	}
	return plan, nil
}

// disabledBy explains why state.disable has switched off a chunk's function; "" if it has not.
func (e *Engine) disabledBy(c *Chunk) string {
	for _, pattern := range e.Disabled {
		if fnmatch.Match(pattern, c.FullName()) {
			return fmt.Sprintf(`The state function "%s" is currently disabled by "%s", to re-enable, run state.enable %[2]s.`, c.FullName(), pattern)
		}
	}
	return ""
}
