package state

import (
	"cmp"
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
	tag      string
	probe    *node // of a real node, if it has one
	real     *node // of a probe
	needs    []*requisite
	neededAs []*requisite // those of which it is a target
}

// requisite is one kind of dependency on one set of nodes, such as "require: sls: web". All that depend so share it,
// so n dependants of m targets take n + m links.
type requisite struct {
	kind       kind
	targets    []*node
	dependants []dependant // in the order of their links
}

type dependant struct {
	*node
	link int // counts the links of the whole graph
}

// address is what a requisite names. The modules "id" and "sls" stand for themselves.
type address struct{ module, name string }

type requisiteKey struct {
	kind kind
	address
	single *node // in place of the address
}

type link struct {
	*requisite
	then *node
}

type graph struct {
	nodes      []*node
	requisites map[requisiteKey]*requisite
	links      map[link]bool
	// Nodes by module, and then by ID and by name.
	named        map[address][]*node
	names        []address
	alphabetical []int // indexes of names; nil until a glob needs them
	globbed      map[address][]*node
}

func newGraph(chunks []*Chunk) *graph {
	g := &graph{
		requisites: map[requisiteKey]*requisite{}, links: map[link]bool{},
		named: make(map[address][]*node, 4*len(chunks)), globbed: map[address][]*node{},
	}
	byTag := make(map[string]*node, len(chunks))
	for _, c := range chunks {
		n := &node{Chunk: c, tag: c.Tag()}
		if earlier := byTag[n.tag]; earlier != nil {
			earlier.Chunk = c
			continue
		}
		byTag[n.tag], g.nodes = n, append(g.nodes, n)
		keys := []address{{c.Module, c.Name}, {c.Module, c.ID}, {"id", c.ID}, {"id", c.Name}, {"sls", c.SLS}}
		includers, _ := value.Items(c.Low.Get("__sls_included_from__"))
		for _, includer := range includers {
			keys = append(keys, address{"sls", value.Str(includer)})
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
	if found := g.named[address{module, name}]; found != nil || !fnmatch.HasWildcard(name) {
		return found, found != nil
	}
	found, known := g.globbed[address{module, name}]
	if !known {
		found = g.glob(module, name)
		g.globbed[address{module, name}] = found
	}
	return found, found != nil || module == "sls"
}

// glob tries only the names that begin as the pattern does.
func (g *graph) glob(module, pattern string) (found []*node) {
	compare := func(i int, to address) int {
		return cmp.Or(strings.Compare(g.names[i].module, to.module), strings.Compare(g.names[i].name, to.name))
	}
	if g.alphabetical == nil {
		for i := range g.names {
			g.alphabetical = append(g.alphabetical, i)
		}
		slices.SortFunc(g.alphabetical, func(i, j int) int { return compare(i, g.names[j]) })
	}
	prefix := pattern[:strings.IndexAny(pattern, "*?[")]
	first, _ := slices.BinarySearchFunc(g.alphabetical, address{module, prefix}, compare)
	var matches []int
	for _, i := range g.alphabetical[first:] {
		if g.names[i].module != module || !strings.HasPrefix(g.names[i].name, prefix) {
			break
		}
		if fnmatch.Match(pattern, g.names[i].name) {
			matches = append(matches, i)
		}
	}
	slices.Sort(matches)
	for _, i := range matches {
		found = append(found, g.named[g.names[i]]...)
	}
	return distinct(found)
}

// distinct returns the first of each item, in order.
func distinct[T comparable](items []T) (firsts []T) {
	seen := map[T]bool{}
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			firsts = append(firsts, item)
		}
	}
	return firsts
}

// requisite returns the one requisite of a key, whose targets are given.
func (g *graph) requisite(key requisiteKey, targets ...*node) *requisite {
	r := g.requisites[key]
	if r == nil {
		r = &requisite{kind: key.kind, targets: targets}
		g.requisites[key] = r
		for _, target := range targets {
			target.neededAs = append(target.neededAs, r)
		}
	}
	return r
}

func (g *graph) link(r *requisite, then *node) {
	if len(r.targets) > 0 && !g.links[link{r, then}] {
		g.links[link{r, then}] = true
		r.dependants = append(r.dependants, dependant{then, len(g.links)})
		then.needs = append(then.needs, r)
	}
}

func (g *graph) linkOne(first, then *node, k kind) {
	g.link(g.requisite(requisiteKey{kind: k, single: first}, first), then)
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
				g.link(need, target.probe)
			}
		}
	}
	g.linkOne(target.probe, n, prereq)
	g.linkOne(n, target, require)
	if n.probe != nil {
		g.linkOne(target.probe, n.probe, prereq)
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
			if k == prereq {
				for _, other := range found {
					g.linkPrereq(n, other)
				}
				continue
			}
			need := g.requisite(requisiteKey{kind: k, address: address{module, name}}, found...)
			if n.probe != nil {
				g.link(need, n.probe)
			}
			g.link(need, n)
		}
	}
}
