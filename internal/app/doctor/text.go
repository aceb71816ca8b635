package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/python/pytext"
)

// What a short text shows at most.
const (
	shownNames = 5
	shownRows  = 25 // of one level and area, and of holds
)

type writer struct {
	strings.Builder
	maxNames, maxRows int
}

// line keeps what minions and files have named from steering the terminal.
func (w *writer) line(indent int, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		w.WriteString(strings.Repeat(" ", indent) + strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return unicode.ReplacementChar
			}
			return r
		}, line) + "\n")
	}
}

func (w *writer) names(names []string) string {
	if more := len(names) - w.maxNames; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:w.maxNames], ", "), more)
	}
	return strings.Join(names, ", ")
}

func at(where, text string) string {
	if where == "" {
		return text
	}
	return where + ": " + text
}

// Text returns the report for a reader, with the verdict last. Unless all is set, it cuts long lists short.
func (r *Report) Text(all bool) string {
	w := &writer{maxNames: shownNames, maxRows: shownRows}
	if all {
		w.maxNames, w.maxRows = math.MaxInt, math.MaxInt
	}
	for i, title := range []string{"Blockers", "Not checked", "Warnings", "Notes"} {
		if r.Count(levels[i]) > 0 {
			w.line(0, title)
			w.findings(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Level != levels[i] }))
			w.line(0, "")
		}
	}
	compared := 0
	if len(r.Minions) > 0 && !r.Switched {
		compared = w.pillars(r.Minions)
	}
	w.natives("The native minion (the switch does not need it)", r.Minions)
	w.natives("The hosts of salt-ssh, on which the native minion runs", r.SSHHosts)
	w.line(0, r.verdict(compared))
	return w.String()
}

// verdict is given the number of pillars that were compared with Salt's.
func (r *Report) verdict(compared int) string {
	switch blockers, unchecked := r.Count(Blocker), r.Count(Unchecked); {
	case r.Switched && unchecked > 0:
		return fmt.Sprintf("Found %s, and %s could not be checked.", pytext.Count(blockers, "blocker"), pytext.Count(unchecked, "thing"))
	case r.Switched:
		return fmt.Sprintf("Found %s in the configuration and the trees.", pytext.Count(blockers, "blocker"))
	case blockers > 0:
		return fmt.Sprintf("Not safe to switch: %s.", pytext.Count(blockers, "blocker"))
	case unchecked > 0:
		return fmt.Sprintf("Not known to be safe: no blocker was found, but %s could not be checked.", pytext.Count(unchecked, "thing"))
	case compared == 0:
		return "Safe to switch, as far as the files tell: Salt's cache holds no pillar to compare with."
	case compared < len(r.Minions):
		return fmt.Sprintf("Safe to switch, as far as was checked: %d of %d pillars could not be compared with Salt's.",
			len(r.Minions)-compared, len(r.Minions))
	}
	return "Safe to switch."
}

func (w *writer) findings(all []Finding) {
	rows := map[Area]int{}
	for i, f := range all {
		if rows[f.Area]++; rows[f.Area] <= w.maxRows {
			w.line(2, strings.ReplaceAll(fmt.Sprintf("[%s] %s", f.Area, at(f.Where, f.Problem)), "\n", "\n    "))
			if len(f.Minions) > 0 {
				w.line(6, pytext.Count(len(f.Minions), "minion")+": "+w.names(f.Minions))
			}
			if len(f.Paths) > 0 {
				w.line(6, "keys: "+w.names(f.Paths))
			}
			// A run of findings with one remedy gives it once, at its end.
			if f.Remedy != "" && (i == len(all)-1 || all[i+1].Remedy != f.Remedy || rows[f.Area] == w.maxRows) {
				w.line(6, "-> "+f.Remedy)
			}
		} else if i == len(all)-1 || all[i+1].Area != f.Area {
			w.line(2, fmt.Sprintf("[%s] and %d more, which --all shows", f.Area, rows[f.Area]-w.maxRows))
		}
	}
}

func (w *writer) pillars(minions []Minion) (compared int) {
	counts := map[PillarState]int{}
	for _, m := range minions {
		counts[m.Pillar]++
	}
	var parts []string
	for _, s := range []struct {
		state PillarState
		words string
	}{
		{Equal, "equal to Salt's"}, {Differs, "different"}, {Fails, "failing"}, {NotChecked, "not checked"},
		{Rendered, "with none of Salt's to compare"}, {NoData, "without data"},
	} {
		if counts[s.state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[s.state], s.words))
		}
	}
	w.line(0, fmt.Sprintf("Pillars of %s: %s.\n", pytext.Count(len(minions), "minion"), strings.Join(parts, ", ")))
	return counts[Equal] + counts[Differs]
}

func (w *writer) natives(title string, minions []Minion) {
	ids, held, first := map[NativeState][]string{}, map[Hold][]string{}, map[Hold]string{}
	for _, m := range minions {
		ids[m.Native] = append(ids[m.Native], m.ID)
		for _, h := range m.Holds {
			key := Hold{What: h.What, Certain: h.Certain, Python: h.Python}
			held[key], first[key] = append(held[key], m.ID), cmp.Or(first[key], h.Where)
		}
	}
	if len(ids[NativeUnknown]) == len(minions) {
		return
	}
	w.line(0, title)
	for _, s := range []struct {
		state NativeState
		words string
	}{
		{Ready, "could move"}, {WithPython, "could move, with Salt installed for Python"},
		{Try, "may be able to; try `natron-minion call state.apply test=True` there"}, {Held, "must stay on salt-minion for now"},
	} {
		if len(ids[s.state]) > 0 {
			w.line(2, fmt.Sprintf("%d %s: %s", len(ids[s.state]), s.words, w.names(ids[s.state])))
		}
	}
	holds := slices.SortedFunc(maps.Keys(held), func(a, b Hold) int {
		return cmp.Or(cmp.Compare(len(held[b]), len(held[a])), cmp.Compare(a.What, b.What))
	})
	for _, certain := range []bool{true, false} {
		holds := slices.DeleteFunc(slices.Clone(holds), func(h Hold) bool { return h.Certain != certain })
		for _, h := range holds[:min(len(holds), w.maxRows)] {
			w.line(2, holdLabel(h)+at(first[h], h.What))
			w.line(6, pytext.Count(len(held[h]), "minion")+": "+w.names(held[h]))
		}
		if more := len(holds) - w.maxRows; more > 0 {
			w.line(2, fmt.Sprintf("and %d more, which --all shows", more))
		}
	}
	w.line(0, "")
}

func holdLabel(h Hold) string {
	switch {
	case h.Python && h.Certain:
		return "[needs Python] "
	case h.Python:
		return "[may need Python] "
	case h.Certain:
		return "[holds] "
	}
	return "[may hold] "
}
