package reports

import (
	"bytes"
	"cmp"
	"context"
	"slices"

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
