package state

import (
	"cmp"
	"container/heap"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// kind is a kind of requisite.
type kind string

const (
	onFail       kind = "onfail"
	onFailAny    kind = "onfail_any"
	onFailAll    kind = "onfail_all"
	require      kind = "require"
	requireAny   kind = "require_any"
	onChanges    kind = "onchanges"
	onChangesAny kind = "onchanges_any"
	watch        kind = "watch"
	watchAny     kind = "watch_any"
	prereq       kind = "prereq"
)

// kinds is in the order in which Salt reads a chunk's requisites.
var kinds = [...]kind{require, requireAny, watch, watchAny, prereq, onFail, onFailAny, onFailAll, onChanges, onChangesAny}

// weight says how strongly a dependant draws a state forward in the order.
func (k kind) weight() int {
	return slices.Index([]kind{onFail, onFailAny, onFailAll, require, requireAny, onChanges, onChangesAny, watch, watchAny, prereq}, k)
}

func (k kind) base() kind {
	return kind(strings.TrimSuffix(strings.TrimSuffix(string(k), "_any"), "_all"))
}

// node is a chunk in the graph of requisites. The target of a prereq has two:
// its probe, which is a dry run, and the real one.
type node struct {
	*Chunk
	tag             string
	probe           *node // of a real node, if it has one
	real            *node // of a probe
	needs, neededBy []edge
}

type edge struct {
	*node
	kind kind
}

type graph struct {
	nodes  []*node
	linked map[[2]*node][]kind
	// Nodes by module, and then by ID and by name. The modules "id" and "sls" are as in requisites.
	named map[[2]string][]*node
	names [][2]string
}

func newGraph(chunks []*Chunk) *graph {
	g := &graph{linked: map[[2]*node][]kind{}, named: make(map[[2]string][]*node, 4*len(chunks))}
	byTag := make(map[string]*node, len(chunks))
	for _, c := range chunks {
		n := &node{Chunk: c, tag: c.Tag()}
		if earlier := byTag[n.tag]; earlier != nil {
			earlier.Chunk = c
			continue
		}
		byTag[n.tag], g.nodes = n, append(g.nodes, n)
		keys := [][2]string{{c.Module, c.Name}, {c.Module, c.ID}, {"id", c.ID}, {"id", c.Name}, {"sls", c.SLS}}
		includers, _ := value.Items(c.Low.Get("__sls_included_from__"))
		for _, includer := range includers {
			keys = append(keys, [2]string{"sls", value.Str(includer)})
		}
		for _, key := range keys {
			have := g.named[key]
			if have == nil {
				g.names = append(g.names, key)
			}
			if have == nil || have[len(have)-1] != n {
				g.named[key] = append(have, n)
			}
		}
	}
	return g
}

// find returns the nodes that a requisite names, and whether it counts as naming any.
func (g *graph) find(module, name string) ([]*node, bool) {
	if found := g.named[[2]string{module, name}]; found != nil || !fnmatch.HasWildcard(name) {
		return found, found != nil
	}
	var found []*node
	for _, key := range g.names {
		if key[0] == module && fnmatch.Match(name, key[1]) {
			found = append(found, g.named[key]...)
		}
	}
	return found, found != nil || module == "sls"
}

func (g *graph) link(first, then *node, k kind) {
	key := [2]*node{first, then}
	if !slices.Contains(g.linked[key], k) {
		g.linked[key] = append(g.linked[key], k)
		first.neededBy = append(first.neededBy, edge{then, k})
		then.needs = append(then.needs, edge{first, k})
	}
}

// linkPrereq puts n between a dry run of target and the real one.
func (g *graph) linkPrereq(n, target *node) {
	n.Low.Set("__prerequiring__", true)
	target.Low.Set("__prereq__", true)
	if target.probe == nil {
		target.probe = &node{Chunk: target.Chunk, tag: tag(target.tag, "__prereq_test__"), real: target}
		g.nodes = append(g.nodes, target.probe)
		for _, need := range target.needs {
			if need.kind != prereq {
				g.link(need.node, target.probe, need.kind)
			}
		}
	}
	g.link(target.probe, n, prereq)
	g.link(n, target, require)
	if n.probe != nil {
		g.link(target.probe, n.probe, prereq)
	}
}

// addRequisites links n to all that it names.
func (g *graph) addRequisites(n *node, disabled []string, problems *Errors) {
	for _, k := range kinds {
		if slices.Contains(disabled, string(k)) {
			continue
		}
		entries, _ := value.Items(n.Low.Get(string(k)))
		for _, entry := range entries {
			module, target, ok := pair(entry)
			if !ok {
				module, target = "id", entry
			}
			module, _, _ = strings.Cut(module, ".")
			name, isText := target.(string)
			if target == nil {
				continue
			} else if !isText {
				problems.add("Requisite [%s: %s] in state [%s] in SLS [%s] must have a string as the value", k, module, n.Name, n.SLS)
				return
			}
			found, ok := g.find(module, name)
			if !ok {
				problems.add("Referenced state does not exist for requisite [%s: (%s: %s)] in state [%s] in SLS [%s]", k, module, name, n.Name, n.SLS)
				return
			}
			for _, other := range found {
				if k == prereq {
					g.linkPrereq(n, other)
					continue
				}
				if n.probe != nil {
					g.link(other, n.probe, k)
				}
				g.link(other, n, k)
			}
		}
	}
}

// ranked is a node that is ready to run. The fields are compared in turn.
type ranked struct {
	drawnTo, order float64
	label          string
	node           *node
}

type readyNodes []ranked

func (r readyNodes) Len() int      { return len(r) }
func (r readyNodes) Swap(i, j int) { r[i], r[j] = r[j], r[i] }
func (r *readyNodes) Push(x any)   { *r = append(*r, x.(ranked)) }

func (r *readyNodes) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}

func (r readyNodes) Less(i, j int) bool {
	a, b := r[i], r[j]
	return cmp.Or(cmp.Compare(a.drawnTo, b.drawnTo), cmp.Compare(a.order, b.order),
		cmp.Compare(a.label, b.label), cmp.Compare(a.node.tag, b.node.tag)) < 0
}

const lastOrder = 1_000_000

func asFloat(v any) (float64, bool) {
	if n, ok := v.(int); ok {
		return float64(n), true
	}
	f, ok := v.(float64)
	return f, ok
}

// orderOf makes the order of a chunk a number. unordered is the number for a state that has none.
func orderOf(low *value.Dict, unordered int) float64 {
	order := low.Get("order")
	if f, ok := asFloat(order); ok {
		return f
	}
	number := unordered
	switch order {
	case "first":
		number = 0
	case "last":
		number += lastOrder
	}
	low.Set("order", number)
	return float64(number)
}

// rank follows salt/utils/requisite.py: a state is drawn forward to the order of
// its dependants, but a dependant counts only if no earlier one had a weightier requisite.
func rank(n *node, unordered int) ranked {
	order := orderOf(n.Low, unordered)
	if place, ok := n.Low.Delete("name_order"); ok {
		index, _ := asFloat(place)
		order += index / 10000
		n.Low.Set("order", order)
	}
	if order < 0 {
		order += float64(unordered + lastOrder)
		if _, whole := n.Low.Get("order").(int); whole {
			n.Low.Set("order", int(order))
		} else {
			n.Low.Set("order", order)
		}
	}
	drawnTo, weight := order, math.MinInt
	for _, dependant := range n.neededBy {
		if dependant.kind.weight() >= weight {
			if weight = dependant.kind.weight(); dependant.Low.Has("order") {
				drawnTo = min(drawnTo, orderOf(dependant.Low, unordered))
			}
		}
	}
	return ranked{drawnTo, order, n.Module + n.Name + n.Function, n}
}

// sorted returns the nodes in the order in which they run.
func (g *graph) sorted() ([]*node, error) {
	unordered := 1
	waiting := make(map[*node]int, len(g.nodes))
	for _, n := range g.nodes {
		if order, _ := n.Low.Get("order").(int); order >= unordered && n.real == nil {
			unordered = order + 100
		}
		waiting[n] = len(n.needs)
	}
	var ready readyNodes
	for _, n := range g.nodes {
		if len(n.needs) == 0 {
			heap.Push(&ready, rank(n, unordered))
		}
	}
	order := make([]*node, 0, len(g.nodes))
	for len(ready) > 0 {
		n := heap.Pop(&ready).(ranked).node
		order = append(order, n)
		for _, dependant := range n.neededBy {
			if waiting[dependant.node]--; waiting[dependant.node] == 0 {
				heap.Push(&ready, rank(dependant.node, unordered))
			}
		}
	}
	if len(order) < len(g.nodes) {
		return nil, fmt.Errorf("Recursive requisites were found: %s", g.cycle(waiting))
	}
	return order, nil
}

// cycle describes one cycle among the nodes that still wait. Each of those needs another that does.
func (g *graph) cycle(waiting map[*node]int) string {
	describe := func(n *node) string {
		d := value.NewDict("SLS", n.SLS, "ID", n.ID)
		if n.Name != n.ID {
			d.Set("NAME", n.Name)
		}
		return value.Repr(d)
	}
	var steps []string
	visited := map[*node]int{}
	n := g.nodes[slices.IndexFunc(g.nodes, func(n *node) bool { return waiting[n] > 0 })]
	for {
		if start, again := visited[n]; again {
			steps = steps[start:]
			slices.Reverse(steps)
			return strings.Join(steps, ", ")
		}
		visited[n] = len(steps)
		need := n.needs[slices.IndexFunc(n.needs, func(e edge) bool { return waiting[e.node] > 0 })]
		if need.kind == require && !n.Low.Has(string(require)) {
			need.kind = prereq
		}
		steps = append(steps, fmt.Sprintf("(%s, '%s', %s)", describe(n), need.kind, describe(need.node)))
		n = need.node
	}
}
