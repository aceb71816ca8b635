package reports

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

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
	// ownJob says that the minion started the run, and overSSH that salt-ssh did.
	ownJob, overSSH bool
	// maskable says that only the stored pillar can have put a secret into an id. masked says that it has been removed.
	maskable, masked bool
	// givenPillar says that a call had the argument pillar.
	givenPillar bool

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
	return subject.Highstate{JID: r.jid, Verdict: r.verdict(), Outcome: subject.Intern(o.pack()), SSH: r.overSSH}
}

// unpacked holds buffers for the returns that are being read. A run keeps no part of one.
var unpacked = sync.Pool{New: func() any { return new([]byte) }}

// readRun returns the run of states in the record of a return, or nil.
func (s *Service) readRun(ctx context.Context, l *store.Log, r store.Record) (*run, error) {
	buffer := unpacked.Get().(*[]byte)
	defer unpacked.Put(buffer)
	e, parts, err := subject.OpenEventInto(*buffer, r)
	*buffer = e.Data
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
	found.jid = jid
	found.key = id
	found.source = r
	found.source.Data = nil
	if e.Via != "" {
		found.key = subject.Returner(id, e.Site)
	}
	return found, nil
}

// retcodeNoLogin is that of a host which salt-ssh could not log in to.
const retcodeNoLogin = 255

// parseReturn returns the states that a job has run, or nil. Several calls in one job count as one run.
func parseReturn(load wire.Fields) *run {
	r := &run{ownJob: load.Has("tgt") || load.Has("schedule"), overSSH: load.Get(subject.SSHField).Truth()}
	r.maskable = !r.overSSH // the pillar of an SSH host is not stored
	r.User = cut(load.Text("user"))
	if load.Has("schedule") {
		r.User = "schedule"
	} else if r.ownJob {
		r.User = cmp.Or(r.User, "salt-call")
	}
	if retcode, _ := load.Get("retcode").Int(); r.overSSH && retcode == retcodeNoLogin {
		return nil
	}
	result, args := load.Get("return"), load.Get("fun_args")
	if args.IsNil() {
		args = load.Get("arg")
	}
	if functions := load.Get("fun"); functions.IsText() {
		r.addCall(load.Text("fun"), args, result)
	} else {
		r.addCalls(functions.Items(), args.Items(), result)
	}
	if r.Function == "" {
		return nil
	}
	return r
}

// maxCalls bounds the calls of one job that are read as runs of states.
const maxCalls = 100

// addCalls takes in a job of several functions. Its result is a list in their order, or a map by their names.
func (r *run) addCalls(functions, argLists []wire.Raw, result wire.Raw) {
	inOrder, byName := result.Items(), wire.Entries(result)
	calls, taken := 0, map[string]bool{}
	for i, item := range functions {
		name := string(item.Bytes())
		if applies, _ := appliesStates(name); !applies || calls == maxCalls {
			continue
		}
		calls++
		var args wire.Raw
		if i < len(argLists) {
			args = argLists[i]
		}
		if i < len(inOrder) {
			r.addCall(name, args, inOrder[i])
			continue
		}
		if !taken[name] { // a function that is called twice has only one result there
			taken[name] = true
			r.addCall(name, args, byName.Get(name))
		}
	}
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
		test = function.ParseWord(value.Str(first))
		first = nil
	}
	if name == "state.test" {
		test = true
	}
	if value.Truth(args.Keywords.Get("mock")) || !r.addResult(result, test) {
		return
	}
	r.Function = cmp.Or(r.Function, name)
	r.highstate = r.highstate || byTop && !value.Truth(first)
	if args.Keywords.Get("pillar") != nil {
		r.givenPillar = true
		r.maskable = false // the master does not store a pillar that it has compiled for one run
	}
	if takesStates(name) {
		r.maskable = false
	}
}

// takesStates reports whether a function's states are its arguments, so that an id is what its caller has typed.
func takesStates(name string) bool {
	return name == "state.single" || name == "state.high" || name == "state.low" || name == "state.template_str"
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
