package estate

import (
	"slices"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// keepOutside has the masters of a site, which have not started yet, keep their streams on a NATS cluster.
func (e *estate) keepOutside(name string) {
	i := slices.IndexFunc(e.sites, func(s *site) bool { return s.name == name })
	if i < 0 {
		e.t.Fatalf("there is no site %q", name)
	}
	s := e.sites[i]
	s.storeNodes, s.storeURL = harness.NewNATSNodes(e.t)
	for _, m := range s.masters {
		setBusOption(m, "store_url", "'"+s.storeURL+"'")
	}
}

// storeFaults are the faults of that cluster.
func (s *storm) storeFaults() []fault {
	outside := func(at *site) bool { return at.storeURL != "" }
	onNode := func(do func(*harness.Node) func()) func(*site) (string, func()) {
		return func(at *site) (string, func()) {
			n := pick(s.random.IntN, at.storeNodes)
			return n.Address, do(n)
		}
	}
	return []fault{
		{"kill store node", outside, onNode(kill)},
		{"freeze store node", outside, onNode(freeze)},
		{"kill two store nodes", outside, func(at *site) (string, func()) {
			a := pick(s.random.IntN, at.storeNodes)
			both := []*harness.Node{a, pick(s.random.IntN, at.storeNodes, a)}
			return addresses(both), killAll(both)
		}},
	}
}
