package state

import (
	"cmp"
	"container/heap"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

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

// sorter puts the nodes of a graph in order.
type sorter struct {
	unordered int // the order of a state that has none
	// lowest holds, for each dependant of a requisite, the lowest order among it and those before it.
	lowest  map[*requisite][]float64
	waiting map[*node]int      // for how many requisites
	sorted  map[*requisite]int // how many of its targets
}

// drawnTo follows salt/utils/requisite.py: a state is drawn forward to the order of
// its dependants, but a dependant counts only if no earlier one had a weightier requisite.
func (s *sorter) drawnTo(n *node, order float64) float64 {
	var firstLinks [len(kinds)]int // by weight; 0 for none
	for _, r := range slices.Backward(n.neededAs) {
		firstLinks[r.kind.weight()] = r.dependants[0].link
	}
	for _, r := range n.neededAs {
		outweighed := math.MaxInt
		for _, link := range firstLinks[r.kind.weight()+1:] {
			if link != 0 {
				outweighed = min(outweighed, link)
			}
		}
		counted, _ := slices.BinarySearchFunc(r.dependants, outweighed, func(d dependant, link int) int { return cmp.Compare(d.link, link) })
		if counted > 0 {
			order = min(order, s.lowestOrders(r)[counted-1])
		}
	}
	return order
}

func (s *sorter) lowestOrders(r *requisite) []float64 {
	orders := s.lowest[r]
	if orders == nil {
		lowest := math.Inf(1)
		for _, d := range r.dependants {
			if d.Low.Has("order") {
				lowest = min(lowest, orderOf(d.Low, s.unordered))
			}
			orders = append(orders, lowest)
		}
		s.lowest[r] = orders
	}
	return orders
}

func (s *sorter) rank(n *node) ranked {
	unordered := s.unordered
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
	return ranked{s.drawnTo(n, order), order, n.Module + n.Name + n.Function, n}
}

// sorted returns the nodes in the order in which they run.
func (g *graph) sorted() ([]*node, error) {
	s := sorter{1, map[*requisite][]float64{}, make(map[*node]int, len(g.nodes)), map[*requisite]int{}}
	for _, n := range g.nodes {
		if order, _ := n.Low.Get("order").(int); order >= s.unordered && n.real == nil {
			s.unordered = order + 100
		}
		s.waiting[n] = len(n.needs)
	}
	var ready readyNodes
	for _, n := range g.nodes {
		if len(n.needs) == 0 {
			heap.Push(&ready, s.rank(n))
		}
	}
	order := make([]*node, 0, len(g.nodes))
	for len(ready) > 0 {
		n := heap.Pop(&ready).(ranked).node
		order = append(order, n)
		for _, freed := range s.release(n) {
			heap.Push(&ready, s.rank(freed.node))
		}
	}
	if len(order) < len(g.nodes) {
		return nil, fmt.Errorf("Recursive requisites were found: %s", g.cycle(s.waiting))
	}
	return order, nil
}

// release returns the nodes that have waited only for n.
func (s *sorter) release(n *node) (freed []dependant) {
	for _, r := range n.neededAs {
		s.sorted[r]++
		if s.sorted[r] < len(r.targets) {
			continue
		}
		for _, d := range r.dependants {
			s.waiting[d.node]--
			if s.waiting[d.node] == 0 {
				freed = append(freed, d)
			}
		}
	}
	slices.SortFunc(freed, func(a, b dependant) int { return cmp.Compare(a.link, b.link) })
	return freed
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
	waits := func(n *node) bool { return waiting[n] > 0 }
	n := g.nodes[slices.IndexFunc(g.nodes, waits)]
	for {
		if start, again := visited[n]; again {
			steps = steps[start:]
			slices.Reverse(steps)
			return strings.Join(steps, ", ")
		}
		visited[n] = len(steps)
		need := n.needs[slices.IndexFunc(n.needs, func(r *requisite) bool { return slices.ContainsFunc(r.targets, waits) })]
		k, next := need.kind, need.targets[slices.IndexFunc(need.targets, waits)]
		if k == require && !n.Low.Has(string(require)) {
			k = prereq
		}
		steps = append(steps, fmt.Sprintf("(%s, '%s', %s)", describe(n), k, describe(next)))
		n = next
	}
}
