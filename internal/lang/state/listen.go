package state

import (
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/python/value"
)

// listeners returns the mod_watch calls that listen and listen_in ask for, and a failure for each that names nothing.
func listeners(chunks []*Chunk, report Report) (calls []*node, faults Report) {
	changed := map[*Chunk]bool{}
	for _, o := range report {
		changed[o.Chunk] = o.Changed()
	}
	seen := map[string]bool{}
	var g *graph
	resolve := func(entry any) []*node {
		if g == nil {
			g = newGraph(chunks)
		}
		module, target, ok := pair(entry)
		if !ok {
			module, target = "id", entry
		}
		name := value.Str(target)
		found, ok := g.find(module, name)
		fault := NewChunk(value.NewDict("state", "Listen_Error", "fun", "Listen_Error", "__id__", "listen_"+name, "name", "listen_"+module))
		if !ok && module != "id" && !seen[fault.Tag()] {
			seen[fault.Tag()] = true
			result := Fail("Referenced state %s: %s does not exist", module, name)
			result.Name = fmt.Sprintf("listen_%s:%s", module, name)
			faults = append(faults, &Outcome{Result: result, Chunk: fault})
		}
		return found
	}
	notify := func(c *Chunk) {
		if call := c.watcher("listener_" + c.ID); !seen[call.Tag()] {
			seen[call.Tag()] = true
			calls = append(calls, &node{Chunk: call})
		}
	}
	// Many states may name one SLS, so each entry is followed once.
	anyChanged, notified := map[string]bool{}, map[string]bool{}
	for _, c := range chunks {
		for _, entry := range value.AsList(c.Low.Get("listen")) {
			key := value.Repr(entry)
			if _, known := anyChanged[key]; !known {
				anyChanged[key] = slices.ContainsFunc(resolve(entry), func(n *node) bool { return changed[n.Chunk] })
			}
			if anyChanged[key] {
				notify(c)
			}
		}
		for _, entry := range value.AsList(c.Low.Get("listen_in")) {
			if key := value.Repr(entry); changed[c] && !notified[key] {
				notified[key] = true
				for _, n := range resolve(entry) {
					notify(n.Chunk)
				}
			}
		}
	}
	return calls, faults
}
