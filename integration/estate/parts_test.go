package estate

import (
	"flag"
	"slices"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var separate = flag.Bool("separate", false, "give each master a bridge, and each at the top reactors, in processes of their own")

// separateParts lays out the parts beside their masters.
func (e *estate) separateParts() {
	for _, s := range e.sites {
		for _, m := range s.masters {
			s.bridges = append(s.bridges, harness.PartBeside(m, "bridge", "bridge"))
			if s != e.top {
				setBusOption(m, "separate", "[bridge]")
				continue
			}
			setBusOption(m, "separate", "[bridge, reactors]")
			s.reactors = append(s.reactors, harness.PartBeside(m, "reactors", "reactors"))
		}
	}
}

func (s *site) startParts() {
	for _, part := range slices.Concat(s.bridges, s.reactors) {
		part.Start()
	}
}

// partFaults strike the separate parts.
func (s *storm) partFaults() []fault {
	on := func(name string, parts func(*site) []*harness.Node, do func(*harness.Node) func()) fault {
		return fault{name, func(at *site) bool { return len(parts(at)) > 0 }, func(at *site) (string, func()) {
			part := pick(s.random.IntN, parts(at))
			return part.Address, do(part)
		}}
	}
	bridges := func(at *site) []*harness.Node { return at.bridges }
	reactors := func(at *site) []*harness.Node { return at.reactors }
	return []fault{
		on("kill bridge", bridges, kill), on("restart bridge", bridges, restart), on("freeze bridge", bridges, freeze),
		on("kill reactors", reactors, kill), on("restart reactors", reactors, restart), on("freeze reactors", reactors, freeze),
	}
}
