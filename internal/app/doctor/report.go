package doctor

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"sync"
)

// Level says what a finding means for the switch.
type Level string

// The levels, from the gravest.
const (
	// Blocker is something that works under Salt and would not under Natron.
	Blocker Level = "blocker"
	// Unchecked is something that might be a blocker, and that could not be tried.
	Unchecked Level = "unchecked"
	Warning   Level = "warning"
	Note      Level = "note"
)

var levels = []Level{Blocker, Unchecked, Warning, Note}

// Area is the part of an estate that a finding is about.
type Area string

const (
	areaOption        Area = "option"
	areaKeys          Area = "keys"
	areaCache         Area = "cache"
	areaHost          Area = "host"
	areaFailover      Area = "failover"
	areaGit           Area = "git"
	areaExtPillar     Area = "ext_pillar"
	areaPillar        Area = "pillar"
	areaReactor       Area = "reactor"
	areaOrchestration Area = "orchestration"
	areaRunner        Area = "runner"
	areaSSH           Area = "ssh"
	areaPython        Area = "python"
)

// Finding is one thing that an operator should know before the switch.
type Finding struct {
	Level   Level  `json:"level"`
	Area    Area   `json:"area"`
	Where   string `json:"where,omitempty"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy,omitempty"`
	// Minions are those that it bears on, and Paths the keys of their pillars that differ for it.
	Minions []string `json:"minions,omitempty"`
	Paths   []string `json:"paths,omitempty"`
}

// PillarState is how a minion's pillar under Natron compares with Salt's.
type PillarState string

// The states of a pillar.
const (
	Equal      PillarState = "equal"
	Differs    PillarState = "differs"
	Fails      PillarState = "fails"
	NotChecked PillarState = "unchecked"
	// Rendered means that it has no errors, and that Salt's cache holds none to compare it with.
	Rendered PillarState = "rendered"
	NoData   PillarState = "no data"
)

// NativeState says whether a host could run the native minion.
type NativeState string

// The answers.
const (
	Ready NativeState = "ready"
	// WithPython means that it could, as long as Salt stays installed there.
	WithPython NativeState = "python"
	// Try means that nothing is known to hold it, but that only the host can tell.
	Try           NativeState = "try"
	Held          NativeState = "held"
	NativeUnknown NativeState = "no data"
)

// Minion is what was found for one accepted key.
type Minion struct {
	ID          string       `json:"id"`
	Pillar      PillarState  `json:"pillar"`
	Differences []Difference `json:"differences,omitempty"`
	// PythonMilliseconds is the CPU time that its pillar has taken in Python.
	PythonMilliseconds float64     `json:"python_ms,omitempty"`
	Native             NativeState `json:"native"`
	Holds              []Hold      `json:"holds,omitempty"`
}

// Hold is something that keeps a host on salt-minion, or may.
type Hold struct {
	What    string `json:"what"`
	Where   string `json:"where,omitempty"`
	Certain bool   `json:"certain"`
	// Python says that it holds nothing where Salt is installed, since the native minion then runs it in Python.
	Python bool `json:"python,omitempty"`
}

// Report is the outcome of an examination.
type Report struct {
	// Safe says that there is no blocker, and nothing unchecked.
	Safe bool `json:"safe"`
	// Switched says that Natron has already taken Salt's place, so that nothing was compared with Salt's cache.
	Switched bool      `json:"switched,omitempty"`
	Findings []Finding `json:"findings"`
	Minions  []Minion  `json:"minions"`
	// SSHHosts are those of the rosters.
	SSHHosts []Minion `json:"ssh_hosts,omitempty"`
}

// Count returns the number of findings at a level.
func (r *Report) Count(level Level) (n int) {
	for _, f := range r.Findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

// findings merges what is found for many minions. It is safe for concurrent use.
type findings struct {
	mu  sync.Mutex
	all map[findingKey]*merged
}

type findingKey struct {
	level          Level
	area           Area
	where, problem string
}

type merged struct {
	Finding
	minions, paths map[string]bool
}

func (s *findings) add(f Finding, minions ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := findingKey{f.Level, f.Area, f.Where, f.Problem}
	if s.all == nil {
		s.all = map[findingKey]*merged{}
	}
	if s.all[key] == nil {
		s.all[key] = &merged{f, map[string]bool{}, map[string]bool{}}
	}
	for _, id := range minions {
		s.all[key].minions[id] = true
	}
	for _, p := range f.Paths {
		s.all[key].paths[p] = true
	}
}

func (s *findings) report(minions []Minion) *Report {
	r := &Report{Findings: []Finding{}, Minions: append([]Minion{}, minions...)}
	// What a minion has met needs no warning from the text too. An error names an imported file by the end of its path.
	met := map[[2]string]bool{}
	for key := range s.all {
		if key.level == Blocker {
			met[[2]string{path.Base(key.where), key.problem}] = true
		}
	}
	for _, m := range s.all {
		if m.Level == Warning && met[[2]string{path.Base(m.Where), m.Problem}] {
			continue
		}
		m.Minions, m.Paths = slices.Sorted(maps.Keys(m.minions)), slices.Sorted(maps.Keys(m.paths))
		r.Findings = append(r.Findings, m.Finding)
	}
	slices.SortFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(levels, a.Level), slices.Index(levels, b.Level)), cmp.Compare(a.Area, b.Area),
			cmp.Compare(len(b.Minions), len(a.Minions)), cmp.Compare(a.Where, b.Where), cmp.Compare(a.Problem, b.Problem))
	})
	r.Safe = r.Count(Blocker)+r.Count(Unchecked) == 0
	return r
}
