package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// stateResult is one state of a run, with its fields still encoded.
type stateResult struct {
	key    string
	fields wire.Fields
}

// The outcomes of a state, which are also classes of the style sheet.
const (
	stateFailed  = "failed"
	statePending = "pending"
	stateChanged = "changed"
	stateOK      = "ok"
)

func stateOutcomes() []string { return []string{stateFailed, statePending, stateChanged, stateOK} }

// statesOf returns the states in a return, or nil if it is no run of states.
func statesOf(raw wire.Raw) (states []stateResult) {
	entries := wire.Entries(raw)
	if masters := wire.Entries(entries.Get("data")); entries.Has("outputter") && len(masters) == 1 { // an orchestration
		entries = wire.Entries(masters[0].Value)
	}
	for _, entry := range entries {
		fields, _ := wire.Split(entry.Value)
		if strings.Count(entry.Key, "_|-") < 3 || !fields.Has("result") {
			return nil
		}
		states = append(states, stateResult{entry.Key, fields})
	}
	return states
}

// Outcome is one of stateOutcomes.
func (s stateResult) Outcome() string {
	switch result := s.fields.Get("result"); {
	case result.IsNil():
		return statePending
	case !result.Truth():
		return stateFailed
	case s.fields.Get("changes").Truth():
		return stateChanged
	}
	return stateOK
}

func (s stateResult) keyParts() (module, id, name, function string) {
	parts := strings.Split(s.key, "_|-")
	last := len(parts) - 1
	return parts[0], parts[1], strings.Join(parts[2:last], "_|-"), parts[last]
}

func (s stateResult) ID() string {
	_, id, _, _ := s.keyParts()
	return id
}

func (s stateResult) Function() string {
	module, _, _, function := s.keyParts()
	return module + "." + function
}

// Name is "" if it is the same as the id.
func (s stateResult) Name() string {
	if _, id, name, _ := s.keyParts(); name != id {
		return name
	}
	return ""
}

// Field returns nil for a field that is missing or empty.
func (s stateResult) Field(name string) wire.Raw {
	if raw := s.fields.Get(name); raw.Truth() {
		return raw
	}
	return nil
}

// Duration is "" if the minion gave none.
func (s stateResult) Duration() string {
	ms, isFloat := s.fields.Get("duration").Value().(float64)
	switch {
	case !isFloat:
		return ""
	case ms < 1000:
		return fmt.Sprintf("%.1f ms", ms)
	}
	return fmt.Sprintf("%.4g s", ms/1000)
}

// Place is where it came in the run.
func (s stateResult) Place() int64 {
	n, _ := s.fields.Get("__run_num__").Int()
	return n
}

func countOutcomes(states []stateResult) map[string]int {
	counts := map[string]int{}
	for _, s := range states {
		counts[s.Outcome()]++
	}
	return counts
}

// summarizeReturn says in a line what a minion has returned.
func summarizeReturn(raw wire.Raw) string {
	states := statesOf(raw)
	if states == nil {
		return oneLine(160, raw)
	}
	counts := countOutcomes(states)
	parts := []string{count(len(states), "state")}
	for _, outcome := range []string{stateFailed, statePending, stateChanged} {
		if counts[outcome] > 0 {
			parts = append(parts, number(counts[outcome])+" "+outcome)
		}
	}
	return strings.Join(parts, ", ")
}

// returnView is a return as a page shows it: a page of its states, or else its text.
type returnView struct {
	Text   string
	Tabs   []tab
	States []stateResult
	Pager  pager
}

func (v *visit) viewOf(raw wire.Raw) *returnView {
	states := statesOf(raw)
	if states == nil {
		return &returnView{Text: nested(maxText, raw)}
	}
	chosen := v.query.Get("states")
	view := &returnView{Tabs: []tab{{"All " + number(len(states)), v.with("states", ""), chosen == ""}}}
	counts := countOutcomes(states)
	for _, outcome := range stateOutcomes() {
		if counts[outcome] > 0 {
			label := number(counts[outcome]) + " " + outcome
			view.Tabs = append(view.Tabs, tab{label, v.with("states", outcome), chosen == outcome})
		}
	}
	states = slices.DeleteFunc(states, func(s stateResult) bool { return chosen != "" && s.Outcome() != chosen })
	slices.SortStableFunc(states, func(a, b stateResult) int { return cmp.Compare(a.Place(), b.Place()) })
	view.States, view.Pager = pageOf(v, states), v.pagerOf(len(states))
	return view
}
