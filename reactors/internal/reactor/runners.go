package reactor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// Runners returns the reactor.* runners.
func Runners() *function.Table[*Reactor] {
	return function.NewTable([]*function.Func[*Reactor]{
		function.Define("reactor.list", "List this master's rules.", listRules),
		function.Define("reactor.add", "Add a rule to this master, until it restarts.", addRule).
			Example("salt-run reactor.add 'salt/minion/*/start' /srv/reactor/start.sls"),
		function.Define("reactor.delete", "Take a rule from this master, until it restarts.", deleteRule),
		function.Define("reactor.is_leader", "Say whether this master reacts.", isLeader),
		function.Define("reactor.set_leader",
			"With False, leave this master's events to the other masters' rules, until it restarts.", setLeader),
		function.Define("reactor.history", "Show what the rules did for each event, oldest first.", history).
			Example("salt-run reactor.history errors=True"),
		function.Define("reactor.status", "Show the backlog of each rule and sink on each master.", status),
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

const maxHistory = 100_000

func history(ctx context.Context, r *Reactor, a struct {
	Tag    string `arg:"tag" default:"*" doc:"A glob of the events' tags."`
	Rule   string `arg:"rule,keyword" default:"*" doc:"A rule's name, or a glob of them."`
	Event  string `arg:"event,keyword" doc:"The id of one event."`
	JID    string `arg:"jid,keyword" doc:"The id of a job that a reaction started."`
	Errors bool   `arg:"errors,keyword" doc:"Only what failed or was skipped."`
	Count  int    `arg:"count,keyword" default:"50" doc:"How many of the latest, up to 100000."`
},
) (*value.List, error) {
	if a.Count < 1 || a.Count > maxHistory {
		return nil, function.Invalid("count is %d; use 1 to %d", a.Count, maxHistory)
	}
	var latest []record
	for stored, err := range r.env.Events.Log.Scan(ctx, subject.ReactionsSubject, 0) {
		var batch []record
		if err == nil {
			err = stored.Decode(&batch)
		}
		if err != nil {
			return nil, err
		}
		latest = append(latest, slices.DeleteFunc(batch, func(h record) bool {
			return !fnmatch.Match(a.Tag, h.Tag) || a.Rule != h.Rule && !fnmatch.Match(a.Rule, h.Rule) ||
				a.Event != "" && a.Event != h.Event ||
				a.Errors && len(h.Errors) == 0 && h.Skipped == "" ||
				a.JID != "" && !slices.ContainsFunc(h.Reactions, func(o outcome) bool { return o.JID == a.JID })
		})...)
		latest = latest[max(0, len(latest)-a.Count):]
	}
	if len(latest) == 0 {
		host.Note(ctx, "the store holds no such reaction; `salt-run reactor.status` shows what is still waiting")
	}
	list := value.NewList()
	for _, h := range latest {
		d := value.NewDict("time", h.Time.Time().UTC().Format(time.RFC3339Nano))
		d.Update(value.Of(h).(*value.Dict))
		list.Append(d)
	}
	return list, nil
}

func status(ctx context.Context, r *Reactor, _ function.None) (*value.Dict, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	masters := []cluster.Member{r.env.Members.Self()}
	all := value.NewDict()
	for _, peer := range r.env.Members.Peers() {
		masters = append(masters, peer.Member)
	}
	for _, master := range masters {
		backlogs, err := subject.Backlogs.CallNode(ctx, r.conn, master.Boot, rpc.None{})
		consumers := value.NewDict()
		all.Set(master.Name, consumers)
		if err != nil {
			all.Set(master.Name, err.Error())
			function.SetRetcode(ctx, 1)
		}
		for _, b := range backlogs {
			d := value.NewDict("waiting", b.Waiting, "under_way", b.Running)
			if b.Waiting > 0 {
				d.Set("oldest_seconds", int(time.Since(b.Oldest).Seconds()))
			}
			if b.Trouble != "" {
				d.Set("trouble", b.Trouble)
			}
			consumers.Set(b.Consumer, d)
		}
	}
	return all, nil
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
	err := error(nil)
	e.Site = r.env.Sites.Own()
	if a.Event != "" {
		if e, err = r.storedEvent(ctx, a.Event); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	rules := slices.Clone(r.order)
	r.mu.Unlock()
	all := value.NewDict()
	for _, u := range rules {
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
	for _, ref := range def.refsFor(e.Tag) {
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
			} else if printed, err := u.runScript(ctx, f, ref.limits, e, "NATRON_TEST=1"); err != nil {
				faults = append(faults, err.Error())
			} else {
				reactions = append(reactions, printed...)
			}
		}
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

func (r *Reactor) storedEvent(ctx context.Context, id string) (subject.Event, error) {
	stored, log, err := r.env.Events.Find(ctx, id)
	if err != nil {
		return subject.Event{}, err
	}
	if subject.TagOf(stored) == "" {
		return subject.Event{}, errors.New("the store has no event " + clip(id, 100) +
			": `natron events --all --json` shows those that it has")
	}
	return r.env.Events.Decode(ctx, log, stored)
}
