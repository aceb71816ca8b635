package reactor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// Runners returns the reactor.* runners that need the rules.
func Runners() *function.Table[*Reactor] {
	return function.NewTable([]*function.Func[*Reactor]{
		function.Define("reactor.list", "List this master's rules.", listRules),
		function.Define("reactor.add", "Add a rule to this master, until it restarts.", addRule).
			Example("salt-run reactor.add 'salt/minion/*/start' /srv/reactor/start.sls"),
		function.Define("reactor.delete", "Take a rule from this master, until it restarts.", deleteRule),
		function.Define("reactor.is_leader", "Say whether this master reacts.", isLeader),
		function.Define("reactor.set_leader",
			"With False, leave this master's events to the other masters' rules, until it restarts.", setLeader),
		function.Define("reactor.replay", "Run rules again for a stored event, or for those that failed.", replay).
			Example("salt-run reactor.replay failed=True"),
		function.Define("reactor.test", "Show what a typed or stored event would do, and do nothing.", dryRun).
			Example("salt-run reactor.test salt/minion/web1/start '{id: web1}' sender=web1"),
	})
}

// unused are arguments that Salt takes and ignores.
type unused struct {
	Saltenv string `arg:"saltenv" doc:"Has no effect, as in Salt."`
	Test    bool   `arg:"test" doc:"Has no effect, as in Salt."`
}

func listRules(_ context.Context, r *Reactor, _ unused) (*value.List, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := value.NewList()
	for _, e := range r.entries() {
		list.Append(value.NewDict(e.glob, e.written))
	}
	return list, nil
}

func verdict(ctx context.Context, done bool, yes, no string) *value.Dict {
	if !done {
		function.SetRetcode(ctx, 1)
		yes = no
	}
	return value.NewDict("status", done, "comment", yes)
}

func (r *Reactor) has(tag string) bool {
	return slices.ContainsFunc(r.entries(), func(e entry) bool { return e.glob == tag })
}

func addRule(ctx context.Context, r *Reactor, a struct {
	Tag   string `arg:"event,required" doc:"A glob of tags."`
	Files []any  `arg:"reactors,required" doc:"A file, or a list of them."`
	unused
},
) (*value.Dict, error) {
	e, err := parseEntry(a.Tag, value.NewList(a.Files...), r.env.Config.ReactorScripts)
	if err != nil {
		return nil, fmt.Errorf("the rule %w", err)
	}
	var fresh bool
	err = r.change(ctx, func() {
		fresh = !r.has(a.Tag)
		if fresh {
			r.added = append(r.added, e)
		}
	})
	return verdict(ctx, fresh, "Reactor added.", "Reactor already exists."), err
}

func deleteRule(ctx context.Context, r *Reactor, a struct {
	Tag string `arg:"event,required" doc:"The glob, as reactor.list shows it."`
	unused
},
) (*value.Dict, error) {
	var known bool
	err := r.change(ctx, func() {
		known = r.has(a.Tag)
		if known {
			r.deleted[a.Tag] = true
			r.added = slices.DeleteFunc(r.added, func(e entry) bool { return e.glob == a.Tag })
		}
	})
	return verdict(ctx, known, "Reactor deleted.", "Reactor does not exists."), err
}

func isLeader(_ context.Context, r *Reactor, _ function.None) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.follower, nil
}

func setLeader(ctx context.Context, r *Reactor, a struct {
	Value bool `arg:"value" default:"true" doc:"Whether to react."`
},
) (bool, error) {
	return a.Value, r.change(ctx, func() { r.follower = !a.Value })
}

// readOnly are the functions that a template may call under reactor.test.
var readOnly = strings.Fields(`
	config.get config.option grains.get grains.item grains.items grains.has_value grains.filter_by
	pillar.get pillar.item pillar.filter_by match.* log.* defaults.merge hashutil.* environ.get
	slsutil.update slsutil.merge slsutil.merge_all slsutil.serialize slsutil.deserialize
	file.file_exists file.directory_exists file.read file.basename file.dirname file.join
	test.echo test.ping test.true test.false`)

func dryRun(ctx context.Context, r *Reactor, a struct {
	Tag     string      `arg:"tag" doc:"The tag of a typed event."`
	Data    *value.Dict `arg:"data" doc:"Its data."`
	Sender  string      `arg:"sender,keyword" doc:"The minion that it is to come from."`
	Event   string      `arg:"event,keyword" doc:"Instead, the id of a stored event."`
	Execute bool        `arg:"execute,keyword" doc:"Also run scripts, and any function that a template calls. Their reactions still do not run."`
},
) (*value.Dict, error) {
	if (a.Tag == "") == (a.Event == "") {
		return nil, function.Invalid("give a tag, with its data, or else event= with an id from `natron events --json`")
	}
	e := subject.NewEvent(a.Tag, a.Data.Clone()).From(a.Sender)
	masters, err := r.hub.Masters(ctx)
	e.Site = masters.Site
	e.ID = "test-" + rpc.RandomHex(8) // a new one each time, since a script may drop repeats
	if a.Event != "" && err == nil {
		e, err = r.storedEvent(ctx, a.Event)
	}
	if err != nil {
		return nil, err
	}
	all := value.NewDict()
	for _, u := range r.currentRules() {
		if def := u.current.Load(); fnmatch.Match(def.glob, e.Tag) && !ownEvent(e) && len(def.refsFor(e.Tag)) > 0 {
			all.Set(u.name, u.try(ctx, e, a.Execute))
		}
	}
	if all.Len() == 0 {
		host.Note(ctx, "no rule of this master reacts to that event; `salt-run reactor.list` shows their tags")
	}
	return all, nil
}

// try returns what the rule would do.
func (u *rule) try(ctx context.Context, e subject.Event, execute bool) *value.Dict {
	def := u.current.Load()
	var templates []file
	var names, notes, faults []string
	var reactions []reaction
	refs := def.refsFor(e.Tag)
	if admitted, err := def.gate.admits(ctx, e); err != nil {
		refs, faults = nil, append(faults, err.Error())
	} else if !admitted {
		refs, notes = nil, append(notes, "its condition is false: "+def.gate.when)
	}
	for _, ref := range refs {
		files, err := u.find(ref, def.alone)
		if err != nil {
			faults = append(faults, err.Error())
			files = nil
		}
		for _, f := range files {
			names = append(names, f.name)
			if !f.script {
				templates = append(templates, f)
			} else if !execute {
				notes = append(notes, f.name+
					" is a script, which would run; execute=True runs it now, with NATRON_TEST=1, and shows its reactions")
			} else if printed, _, err := u.runScript(ctx, f, ref.limits, e, "NATRON_TEST=1"); err != nil {
				faults = append(faults, err.Error())
			} else {
				reactions = append(reactions, printed...)
			}
		}
	}
	if !execute {
		ctx = pyhost.Forbid(ctx, "reactor.test runs no Python, which may change something: allow that with execute=True")
	}
	rendered, failed := u.render(ctx, templates, e,
		u.functions(func(ctx context.Context, name string) (context.Context, error) {
			if execute || slices.ContainsFunc(readOnly, func(g string) bool { return fnmatch.Match(g, name) }) {
				return ctx, nil
			}
			return ctx, fmt.Errorf(
				"reactor.test does not call %s, which may change something: allow that with execute=True", name)
		}))
	for _, err := range failed {
		faults = append(faults, err.Error())
	}
	list := value.NewList()
	for _, r := range append(rendered, reactions...) {
		d := r.describe()
		list.Append(d)
		if r.kind != local {
			continue
		}
		target := r.Request(subject.Caller{}).Target
		target.Delimiter = r.delimiter
		if found, err := subject.Resolve.Call(ctx, u.conn, subject.Selection{Target: target}); err != nil {
			faults = append(faults, fmt.Sprintf("the reaction %s: %v", r.id, err))
		} else {
			d.Set("minions", value.StringList(found.Matched))
		}
	}
	result := value.NewDict("files", value.StringList(names), "reactions", list)
	if len(notes) > 0 {
		result.Set("notes", value.StringList(notes))
	}
	if len(faults) > 0 {
		result.Set("errors", value.StringList(faults))
		function.SetRetcode(ctx, 1)
	}
	return result
}
