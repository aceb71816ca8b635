package reports

import (
	"bytes"
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// run is a run of states, as read from its return.
type run struct {
	outcome
	// comments has why each of Failed has failed. It is never stored.
	comments  []string
	highstate bool
	// ownJob says that the minion started it, and masked that the values of the pillar have left the names.
	ownJob, masked bool
	// pillars are those that the call was given.
	pillars []wire.Raw

	jid subject.JID
	// key is the minion, as subject.Returner has it.
	key    string
	source store.Record // without its data
	place  int          // among the records that wait for CHANGES
}

// names returns the names of all lists.
func (r *run) names() []subject.StateName { return slices.Concat(r.Changed, r.Failed, r.Pending) }

// recorded reports whether the run belongs in CHANGES.
func (r *run) recorded() bool { return len(r.Changed) > 0 || r.verdict() == subject.VerdictFailed }

func (r *run) stored() storedRun {
	o := r.outcome
	o.Pending = nil
	return storedRun{
		JID: r.jid, Failed: r.verdict() == subject.VerdictFailed, Changes: min(len(o.Changed), maxNames),
		Outcome: o.pack(),
	}
}

func (r *run) row() subject.Highstate {
	o := outcome{Test: r.Test, Failed: r.Failed, Pending: r.Pending, Blocked: r.Blocked}
	return subject.Highstate{JID: r.jid, Verdict: r.verdict(), Outcome: subject.Intern(o.pack())}
}

// readRun returns the run of states in the record of a return, or nil.
func (s *Service) readRun(ctx context.Context, l *store.Log, r store.Record) (*run, error) {
	e, parts, err := subject.OpenEvent(r)
	if err != nil || !bytes.Contains(e.Data, []byte("state.")) {
		return nil, err
	}
	if parts.Subject != "" {
		if e, err = s.Events.Decode(ctx, l, r); err != nil {
			return nil, err
		}
	}
	jid, id := subject.ReturnTag(e.Tag)
	found := parseReturn(wire.Entries(e.Data))
	if found == nil || jid == "" {
		return nil, nil
	}
	found.jid, found.key, found.source = jid, id, r
	found.source.Data = nil
	if e.Via != "" {
		found.key = subject.Returner(id, e.Site)
	}
	return found, nil
}

// parseReturn returns the states that a job has run, or nil. Several calls in one job count as one run.
func parseReturn(load wire.Fields) *run {
	r := &run{ownJob: load.Has("tgt")}
	r.User = cut(load.Text("user"))
	if load.Has("schedule") {
		r.User, r.ownJob = "schedule", true
	} else if r.ownJob {
		r.User = cmp.Or(r.User, "salt-call")
	}
	result, args := load.Get("return"), load.Get("fun_args")
	if args.IsNil() {
		args = load.Get("arg")
	}
	r.addCall(load.Text("fun"), args, result)
	argLists, inOrder, byName := args.Items(), result.Items(), wire.Fields(nil)
	for i, name := range load.Get("fun").Items() {
		if byName == nil {
			byName = wire.Entries(result)
		}
		own, ownArgs := byName.Get(string(name.Bytes())), wire.Raw(nil)
		if i < len(inOrder) {
			own = inOrder[i]
		}
		if i < len(argLists) {
			ownArgs = argLists[i]
		}
		r.addCall(string(name.Bytes()), ownArgs, own)
	}
	if r.Function == "" {
		return nil
	}
	return r
}

// appliesStates reports whether a function's result is that of states, and whether it applies the top file when it is
// given no SLS.
func appliesStates(name string) (applies, byTop bool) {
	switch name {
	case "state.apply", "state.test", "state.highstate":
		return true, true
	case "state.sls", "state.sls_id", "state.single", "state.high", "state.low", "state.top", "state.template",
		"state.template_str", "state.pkg", "state.orchestrate":
		return true, false
	}
	return false, false
}

func (r *run) addCall(name string, rawArgs, result wire.Raw) {
	applies, byTop := appliesStates(name)
	if !applies {
		return
	}
	items, _ := value.Items(rawArgs.Value())
	args := argumentsOf(items)
	first, test := args.Keywords.Get("mods"), args.Keywords.Get("test")
	if len(args.Positional) > 0 {
		first = args.Positional[0]
	}
	if name == "state.highstate" && first != nil {
		first, test = nil, function.ParseWord(value.Str(first))
	}
	if name == "state.test" {
		test = true
	}
	if value.Truth(args.Keywords.Get("mock")) || !r.addResult(result, test) {
		return
	}
	r.Function = cmp.Or(r.Function, name)
	r.highstate = r.highstate || byTop && !value.Truth(first)
	if pillar := args.Keywords.Get("pillar"); pillar != nil {
		r.pillars = append(r.pillars, wire.Marshal(pillar))
	}
}

// argumentsOf reads fun_args, in which a schedule and salt-call leave the keywords as a map without the usual mark.
func argumentsOf(items []any) function.Args {
	args := function.FromWire(items)
	if last := len(args.Positional) - 1; last >= 0 {
		if keywords, isMap := args.Positional[last].(*value.Dict); isMap {
			args.Positional = args.Positional[:last]
			args.Keywords.Update(keywords)
		}
	}
	return args
}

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
			s.key, s.fields = string(key.Bytes()), wire.Entries(item)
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

// readState reads only how a state has fared, since most have nothing more to tell.
func readState(key, item wire.Raw) (s stateResult, isState bool) {
	for name, field := range wire.Pairs(item) {
		switch string(name.Bytes()) {
		case "result":
			isState, s.succeeded = true, field.Truth()
			s.failed = !s.succeeded && !field.IsNil()
		case "changes":
			s.changed = field.Truth()
		}
	}
	return s, isState && bytes.Contains(key.Bytes(), []byte(keySeparator))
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
	return subject.StateName{
		SLS: cut(s.fields.Text("__sls__")), ID: strings.Clone(id[:min(len(id), maxID)]),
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
	pattern *regexp.Regexp
	id      string
}{
	{regexp.MustCompile(`^Pillar failed to render`), "the pillar does not render"},
	{regexp.MustCompile(`^Rendering SLS '[^:']*:([\w./-]+)' failed`), "the SLS does not render"},
	{regexp.MustCompile(`^No matching sls found for '([\w./-]+)'`), "the SLS is missing"},
	{regexp.MustCompile(`^Specified SLS ([\w./-]+) in saltenv`), "the SLS is missing"},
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
		if found := cause.pattern.FindStringSubmatch(text); found != nil {
			name = subject.StateName{ID: cause.id, SLS: cut(strings.Join(found[1:], ""))}
		}
	}
	r.Test = r.Test || dry
	r.Failed = append(r.Failed, name)
	r.comments = append(r.comments, text)
	return true
}
