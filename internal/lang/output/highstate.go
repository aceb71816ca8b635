package output

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	tagSeparator = "_|-"
	valueColumn  = 14 // where the value of each field of a state starts
	maxNesting   = 20 // of orchestrations within orchestrations
)

func (p *printer) highstate(data any, level int) (string, bool) {
	data = unwrap(data)
	hosts, ok := data.(*value.Dict)
	if !ok {
		_, isText := data.(string)
		return value.Str(data), isText || data == nil
	}
	masters := 0
	for host := range hosts.All() {
		if strings.HasSuffix(value.Str(host), "_master") {
			masters++
		}
	}
	var parts []string
	for host, states := range hosts.All() {
		if host == "retcode" && masters == 1 {
			continue
		}
		r := report{printer: p, level: level, color: Green}
		if !r.host(value.Str(host), states) {
			return "", false
		}
		parts = append(parts, strings.Join(r.lines, "\n"))
	}
	return strings.Join(parts, "\n"), true
}

// unwrap takes the states out of the envelope of a runner's return.
func unwrap(data any) any {
	for _, key := range []string{"return", "data"} {
		if d, _ := data.(*value.Dict); d.Has(key) {
			data = d.Get(key)
		}
	}
	if d, _ := data.(*value.Dict); d.Len() == 1 {
		_, only := d.At(0)
		if job, _ := only.(*value.Dict); job.Has("jid") && job.Has("fun") && job.Dict("return").Has("data") {
			return job.Dict("return").Get("data")
		}
	}
	return data
}

// report is the text for one host.
type report struct {
	*printer
	level, depth int
	color        Color // of the host's name
	lines        []string

	succeeded, failed, pending, changed, warned int
	serialTime, longestParallel                 float64
}

// shownState is one state's return, with the parts of its key.
type shownState struct {
	*value.Dict
	module, id, name, function string
	count                      int // of the states it stands for, under state_compress_ids
}

func (r *report) add(color Color, text string) { r.lines = append(r.lines, r.paint(color, text)) }

func (r *report) host(host string, data any) bool {
	switch data := data.(type) {
	case bool, int, string:
		for _, line := range pytext.SplitLines(value.Str(data), false) {
			r.add(Green, "    "+line)
		}
		r.color, r.changed = Cyan, 1
	case *value.List:
		r.color = Red.Light()
		r.lines = append(r.lines, "    "+r.paint(r.color, "Data failed to compile:"))
		for _, problem := range data.Items {
			r.add(r.color, "----------\n    "+r.strip(value.Str(problem)))
		}
	case *value.Dict:
		states, ok := r.states(data)
		if !ok || r.depth > maxNesting {
			return false
		}
		for _, s := range states {
			if !r.state(s) {
				return false
			}
		}
		r.summary(host)
	}
	r.lines = slices.Insert(r.lines, 0, r.paint(r.color, r.strip(host)+":"))
	return true
}

func (r *report) states(data *value.Dict) ([]shownState, bool) {
	var states []shownState
	for key, item := range data.All() {
		ret, _ := item.(*value.Dict)
		if ret.Len() > 0 && key != "changes" && !ret.Has("__run_num__") {
			r.lines = slices.Insert(r.lines, 0, "The State execution failed to record the order in which all states were "+
				"executed. The state return missing data is:", pytext.Pformat(ret, 1))
		}
		if !ret.Has("result") {
			continue
		}
		parts := strings.Split(value.Str(key), tagSeparator)
		if len(parts) < 4 || !ret.Has("changes") || !ret.Has("comment") {
			return nil, false
		}
		states = append(states, shownState{ret, parts[0], parts[1], parts[2], parts[len(parts)-1], 1})
	}
	slices.SortStableFunc(states, func(a, b shownState) int {
		return cmp.Compare(number(a.Get("__run_num__")), number(b.Get("__run_num__")))
	})
	if r.CompressIDs {
		states = compress(states)
	}
	return states, true
}

// number reads a number, or text such as "1.5 ms". Anything else counts as 0.
func number(v any) float64 {
	if f, ok := v.(float64); ok {
		return f
	}
	f, _ := strconv.ParseFloat(strings.TrimSuffix(value.Str(v), " ms"), 64)
	return f
}

func round(f float64, digits int) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(f, 'f', digits, 64), 64)
	return rounded
}

// compress joins the states that one ID made through names, where their results agree.
func compress(states []shownState) []shownState {
	var order []string
	groups := map[string][]shownState{}
	for _, s := range states {
		if !s.Has("__id__") || !s.Has("__sls__") {
			return states
		}
		key := s.module + "_" + groupName(s)
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], s)
	}
	joined := make([]shownState, len(order))
	for i, key := range order {
		group := groups[key]
		s := group[0]
		if s.count = len(group); s.count > 1 {
			s.Dict, s.id, s.name = s.Clone(), fmt.Sprintf("%s (%d)", s.Text("__id__"), s.count), "state_compressed_"+groupName(s)
			changes, duration := &value.Dict{}, 0.0
			for _, member := range group {
				duration += number(member.Get("duration"))
				if value.Truth(member.Get("changes")) {
					changes.Set(member.name, member.Get("changes"))
				}
			}
			if s.Set("duration", round(duration, 3)); changes.Len() > 0 {
				s.Set("changes", value.NewDict("compressed changes", changes))
			}
		}
		joined[i] = s
	}
	return joined
}

func groupName(s shownState) string {
	return value.Str(s.Get("__sls__")) + "_" + value.Str(s.Get("__id__")) + "_" + value.Str(s.Get("result"))
}

func (r *report) count(s shownState, changed bool) {
	switch result := s.Get("result"); {
	case result == nil:
		r.pending += s.count
	case value.Truth(result):
		r.succeeded += s.count
	default:
		r.failed += s.count
	}
	if changed {
		r.changed += max(s.Dict.Dict("changes").Dict("compressed changes").Len(), 1)
	}
	if duration := number(s.Get("duration")); s.Has("__parallel__") {
		r.longestParallel = math.Max(r.longestParallel, duration)
	} else {
		r.serialTime += duration
	}
}

func (r *report) state(s shownState) bool {
	changes, changed, ok := r.changes(s)
	if !ok {
		return false
	}
	r.count(s, changed)
	result := s.Get("result")
	clean := value.Truth(result) && !changed
	if clean && r.HideUnchanged {
		return true
	}
	color := Green
	switch {
	case result == false:
		color, r.color = Red, Red
	case result == nil:
		color, r.color = Yellow.Light(), Yellow.Light()
	case changed:
		color = Cyan
	}
	mode, byID := strings.CutSuffix(strings.ToLower(r.StateOutput), "_id")
	if byID {
		s.name = s.id
	}
	switch {
	case mode == "terse", mode == "mixed" && result != false, mode == "changes" && clean,
		mode == "filter" && slices.Contains(r.Terse, value.Str(result)):
		r.terse(s, color)
	case mode != "filter" || !slices.Contains(r.Exclude, value.Str(result)):
		r.full(s, color, changes)
	}
	return true
}

func indentLines(lines []string, by int) string {
	return spaces(by) + strings.Join(lines, "\n"+spaces(by))
}

// changes returns the text after "Changes:", and whether it tells of any.
func (r *report) changes(s shownState) (text string, changed, ok bool) {
	raw := s.Get("changes")
	changes, isDict := raw.(*value.Dict)
	switch name := s.Text("name"); {
	case (name == "state.orch" || name == "state.orchestrate" || name == "state.sls") && r.level < maxNesting:
		text, ok = r.highstate(raw, r.level+1)
		return indentLines(strings.Split("\n"+text, "\n"), valueColumn*r.level), true, ok
	case !value.Truth(raw):
		return "", false, true
	case !isDict:
		return "Invalid Changes data: " + value.Str(raw), true, true
	case changes.Dict("ret") == nil || changes.Text("out") != "highstate":
		plain := printer{r.Options}
		plain.Failed = false
		return "\n" + trimEnd(plain.nested(changes, valueColumn)), true, true
	}
	var b strings.Builder
	for host, states := range changes.Dict("ret").All() {
		inner := report{printer: r.printer, level: 1, depth: r.depth + 1, color: Green}
		if !inner.host(value.Str(host), states) {
			return "", false, false
		}
		b.WriteString("\n" + indentLines(pytext.SplitLines(strings.Join(inner.lines, "\n"), false), valueColumn))
		changed = changed || inner.changed > 0
	}
	return b.String(), changed, true
}

func (s shownState) warnings() string {
	if text, ok := s.Get("warnings").(string); ok {
		return text
	}
	return strings.Join(Results(s.Get("warnings")), "\n")
}

func (s shownState) comment() string {
	var b strings.Builder
	b.WriteString(strings.ReplaceAll(strings.TrimFunc(value.Str(s.Get("comment")), pytext.IsSpace), "\n", "\n"+spaces(valueColumn)))
	switch data := s.Get("data").(type) {
	case *value.List:
		for _, item := range data.Items {
			b.WriteString(" " + value.Str(item))
		}
	case *value.Dict:
		for key, item := range data.All() {
			b.WriteString("\n\t\t" + value.Str(key) + ": " + value.Str(item))
		}
	default:
		if s.Has("data") {
			b.WriteString(" " + value.Str(data))
		}
	}
	return b.String()
}

func (r *report) full(s shownState, color Color, changes string) {
	field := func(label, text string) {
		r.lines = append(r.lines, "    "+r.paint(color, fmt.Sprintf("%8s: %s", label, text)))
	}
	r.add(color, "----------")
	field("ID", s.id)
	field("Function", s.module+"."+s.function)
	if s.name != s.id {
		field("Name", s.name)
	}
	field("Result", value.Str(s.Get("result")))
	field("Comment", s.comment())
	if !r.NoProfile && s.Has("start_time") {
		field("Started", value.Str(s.Get("start_time")))
		if duration, ok := s.Lookup("duration"); ok && duration != "" {
			field("Duration", value.Str(duration)+" ms")
		} else {
			field("Duration", "")
		}
	}
	r.add(color, "     Changes:   "+changes)
	if s.Has("warnings") {
		r.warned++
		text := strings.TrimLeft(pytext.Fill(s.warnings(), 80, spaces(valueColumn)), " ")
		r.lines = append(r.lines, "   "+r.paint(Red.Light(), " Warnings: "+text))
	}
}

func (r *report) terse(s shownState, color Color) {
	verdict := "Clean"
	switch result := s.Get("result"); {
	case result == false:
		verdict = "Failed"
	case result == nil:
		verdict = "Differs"
	case value.Truth(s.Get("changes")):
		verdict = "Changed"
	}
	var warnings, text string
	if s.Has("warnings") {
		warnings = r.paint(Red.Light(), "Warnings:\n"+s.warnings())
	}
	timed := !r.NoProfile && s.Has("start_time")
	started, duration := value.Str(s.Get("start_time")), value.Str(s.Get("duration"))
	if r.Tabular {
		if warnings != "" {
			warnings += "\n"
		}
		if timed {
			text = fmt.Sprintf("%s [%7s ms] ", started, duration)
		}
		text += fmt.Sprintf("%10s.%-10s %-7s   Name: %s", s.module, s.function, verdict, s.name)
	} else {
		warnings += " "
		text = fmt.Sprintf(" Name: %s - Function: %s.%s - Result: %s", s.name, s.module, s.function, verdict)
		if timed {
			text += fmt.Sprintf(" - Started: %s - Duration: %s ms", started, duration)
		}
	}
	r.lines = append(r.lines, warnings+r.paint(color, text))
}

func (r *report) summary(host string) {
	width := len("Succeeded: ") + len(strconv.Itoa(max(r.succeeded, r.failed, r.pending, r.warned)))
	if r.succeeded+r.failed+r.pending == 0 {
		width--
	}
	rule := strings.Repeat("-", width)
	row := func(color Color, label string, count any) {
		r.add(color, fmt.Sprintf("%s: %*s", label, width-len(label)-2, value.Str(count)))
	}
	r.add(Cyan, "\nSummary for "+host+"\n"+rule)
	row(Green, "Succeeded", r.succeeded+r.pending)
	var notes []string
	if r.pending > 0 {
		notes = append(notes, r.paint(Yellow.Light(), fmt.Sprint("unchanged=", r.pending)))
	}
	if r.changed > 0 {
		notes = append(notes, r.paint(Green, fmt.Sprint("changed=", r.changed)))
	}
	if notes != nil {
		r.lines[len(r.lines)-1] += " (" + strings.Join(notes, ", ") + ")"
	}
	failedColor := Cyan
	if r.failed > 0 {
		failedColor = Red
	}
	row(failedColor, "Failed", r.failed)
	total := r.succeeded + r.failed + r.pending
	if r.Percent && total > 0 {
		row(Green, "Success %", round(float64(total-r.failed)/float64(total)*100, 2))
		row(failedColor, "Failure %", round(float64(r.failed)/float64(total)*100, 2))
	}
	if r.warned > 0 {
		row(Red.Light(), "Warnings", r.warned)
	}
	r.add(Cyan, fmt.Sprintf("%s\nTotal states run: %*d", rule, width-7, total))
	if !r.NoProfile {
		duration, unit := r.serialTime+r.longestParallel, "ms"
		if duration > 999 {
			duration, unit = duration/1000, "s"
		}
		r.add(Cyan, fmt.Sprintf("Total run time: %*.3f %s", width-5, duration, unit))
	}
}
