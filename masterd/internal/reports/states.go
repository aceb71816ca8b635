package reports

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// stateResult is one state of a return.
type stateResult struct {
	key     string
	fields  wire.Fields
	number  int64
	changed bool
	// Neither is set for a state that would change something.
	succeeded, failed bool
}

const (
	keySeparator = "_|-"
	// noStatesKey is that of the result which Salt makes up when no top file matches.
	noStatesKey = "no_|-states_|-states_|-None"
)

// addResult takes in the result of one call, and reports whether that has run, or tried to run, any states.
// test is the argument of that name, or nil.
func (r *run) addResult(result wire.Raw, test any) bool {
	if !result.IsMap() {
		return r.addErrors(result, value.Truth(test))
	}
	var states []stateResult
	var ran, pending, applied bool
	empty := true
	for key, item := range wire.Pairs(result) {
		empty = false
		s, isState := readState(key, item)
		if !isState {
			continue
		}
		ran = true
		pending = pending || !s.succeeded && !s.failed
		applied = applied || s.succeeded && s.changed
		if !s.succeeded || s.changed {
			s.key = string(key.Bytes())
			s.fields = wire.Entries(item)
			s.number, _ = s.fields.Get("__run_num__").Int()
			states = append(states, s)
		}
	}
	// The minion's own options can make a run dry, and then only its results show it.
	dry := value.Truth(test) || test == nil && pending && !applied
	r.Test = r.Test || dry
	slices.SortStableFunc(states, func(a, b stateResult) int { return cmp.Compare(a.number, b.number) })
	r.addStates(states, dry)
	return ran || empty
}

// readState reads only how a state has fared, since most have nothing more to tell. It allocates nothing.
func readState(key, item wire.Raw) (s stateResult, isState bool) {
	var result, changes wire.Raw
	for name, field := range wire.Pairs(item) {
		switch string(name.Bytes()) {
		case "result":
			result = field
		case "changes":
			changes = field
		}
		if result != nil && changes != nil {
			break
		}
	}
	s.succeeded = result.Truth()
	s.failed = !s.succeeded && !result.IsNil()
	s.changed = changes.Truth()
	return s, result != nil && bytes.Contains(key.Bytes(), []byte(keySeparator))
}

func (r *run) addStates(states []stateResult, dry bool) {
	type listed struct {
		list *[]subject.StateName
		name subject.StateName
	}
	known := map[listed]bool{} // a state with several names has a result for each
	add := func(list *[]subject.StateName, name subject.StateName) bool {
		if known[listed{list, name}] || len(*list) >= maxNames {
			return false
		}
		known[listed{list, name}] = true
		*list = append(*list, name)
		return true
	}
	for _, s := range states {
		name, comment := s.name(), s.fields.Get("comment")
		switch {
		case s.failed && bytes.HasPrefix(comment.Bytes(), []byte("One or more requisite failed")):
			r.Blocked++
		case s.failed:
			if add(&r.Failed, name) {
				r.comments = append(r.comments, s.reason())
			}
		case dry || !s.succeeded:
			add(&r.Pending, name)
		}
		if s.changed && !dry && (s.succeeded || s.failed) {
			add(&r.Changed, name)
		}
	}
}

// maxID bounds the bytes of an id that are searched for values of the pillar.
const maxID = 4096

func (s stateResult) name() subject.StateName {
	if s.key == noStatesKey {
		return subject.StateName{ID: "no top file matches the minion"}
	}
	parts := strings.Split(s.key, keySeparator)
	id := cmp.Or(s.fields.Text("__id__"), parts[1])
	if len(id) > maxID { // a value that goes on beyond the cut would not be found
		id = "..."
	}
	return subject.StateName{
		SLS: cut(s.fields.Text("__sls__")), ID: strings.Clone(id),
		Function: cut(parts[0] + "." + parts[len(parts)-1]),
	}
}

// reason returns why a state has failed. A command's comment says only that it was run, and its stderr the rest.
func (s stateResult) reason() string {
	comment := cutComment(s.fields.Get("comment"))
	if stderr := cutComment(wire.Entries(s.fields.Get("changes")).Get("stderr")); stderr != "" {
		return stderr + "\n" + comment
	}
	return comment
}

// maxComment bounds the bytes of a comment.
const maxComment = 2000

// cutComment returns the start of a comment, which may be a text or a list of them.
func cutComment(comment wire.Raw) string {
	text := comment.Bytes()
	for _, line := range comment.Items() {
		if len(text) < maxComment {
			text = slices.Concat(text, line.Bytes(), []byte("\n"))
		}
	}
	return strings.TrimSpace(strings.ToValidUTF8(string(text[:min(len(text), maxComment)]), ""))
}

// causes name why a run did not get as far as its states. The errors themselves may quote the pillar.
var causes = []struct {
	pattern func() *regexp.Regexp
	id      string
}{
	{lazyregexp.New(`^Pillar failed to render`), "the pillar does not render"},
	{lazyregexp.New(`^Rendering SLS '[^:']*:([\w./-]+)' failed`), "the SLS does not render"},
	{lazyregexp.New(`^No matching sls found for '([\w./-]+)'`), "the SLS is missing"},
	{lazyregexp.New(`^Specified SLS ([\w./-]+) in saltenv`), "the SLS is missing"},
}

// addErrors takes in a result that is a text or a list of texts, and reports whether it is a failure.
func (r *run) addErrors(result wire.Raw, dry bool) bool {
	text := cutComment(result)
	// A run that met another one, or that has been disabled, says nothing of the minion's states.
	if text == "" || strings.Contains(text, "is running as PID") || strings.Contains(text, "has been disabled") {
		return false
	}
	name := subject.StateName{ID: "the states do not compile"}
	if result.IsText() {
		name.ID = "the run ended with an error"
	}
	for _, cause := range causes {
		if found := cause.pattern().FindStringSubmatch(text); found != nil {
			name = subject.StateName{ID: cause.id, SLS: cut(strings.Join(found[1:], ""))}
		}
	}
	r.Test = r.Test || dry
	r.Failed = append(r.Failed, name)
	r.comments = append(r.comments, text)
	return true
}
