package access

import (
	"context"
	"slices"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// fleet judges minions against the targets of grants, for the length of one request.
// The first error stays, and ends the request.
type fleet struct {
	ctx   context.Context
	s     *Service
	known map[subject.MinionID]target.Minion
	below map[string][]subject.MinionID // by target
	err   error
}

func (s *Service) fleet(ctx context.Context) *fleet {
	return &fleet{ctx: ctx, s: s, known: map[subject.MinionID]target.Minion{}, below: map[string][]subject.MinionID{}}
}

func (f *fleet) minion(id subject.MinionID) target.Minion {
	m, ok := f.known[id]
	if ok {
		return m
	}
	m.ID = id
	if f.s.cfg.MinionDataCache {
		m.Grains = sync.OnceValue(func() *value.Dict {
			stored, _ := f.s.Grains.Get(id)
			grains, _ := stored.Raw().Value().(*value.Dict)
			return grains
		})
		m.Pillar = sync.OnceValue(func() *value.Dict {
			sealed, _ := f.s.Pillars.Get(id)
			raw, _ := f.s.Secret().Open(id, sealed)
			pillar, _ := wire.Raw(raw).Value().(*value.Dict)
			return pillar
		})
	}
	f.known[id] = m
	return m
}

// covers reports whether a grant's target holds a minion, by the name under which jobs show it. No data, no match.
func (f *fleet) covers(g grant, name subject.MinionID) bool {
	if g.scope != "" || g.target == nil {
		return g.scope == ""
	}
	sites := f.s.Sites
	switch id, site := sites.Find(name); {
	case site != sites.Own() || g.namesSites:
		return f.coversBySite(g, sites.Name(id, site))
	case !f.s.Keys.Accepted(id):
		return false
	case g.target.ByIDAlone():
		return g.target.Matches(target.Minion{ID: id})
	default:
		return g.target.Matches(f.minion(id))
	}
}

// coversBySite asks the inventory, for which a site's minion matches only where the target
// names its site. So a grant for web1 never reaches the web1 of a site below.
func (f *fleet) coversBySite(g grant, name subject.MinionID) bool {
	matched, asked := f.below[g.expression]
	if !asked && f.err == nil {
		var found subject.Resolution
		found, f.err = subject.Resolve.Call(f.ctx, f.s.conn, subject.Selection{
			Target: subject.Target{Expression: wire.Marshal(g.expression), Type: "compound"}, Named: true,
		})
		matched, f.below[g.expression] = found.Matched, found.Matched
	}
	_, found := slices.BinarySearch(matched, name)
	return found
}

// rights are all the grants of one caller.
type rights []grant

func rightsOf(rules []rule) (r rights) {
	for _, rule := range rules {
		r = append(r, rule.grants...)
	}
	return r
}

// forCall returns the grants on minions that allow a call.
func (r rights) forCall(c call) (allowing rights) {
	for _, g := range r {
		if g.scope == "" && g.allows(c) {
			allowing = append(allowing, g)
		}
	}
	return allowing
}

// total returns the grants that allow every function on their minions.
func (r rights) total() rights {
	return slices.DeleteFunc(slices.Clone(r), func(g grant) bool { return g.scope != "" || !g.total() })
}

// everywhere reports whether one of the grants holds for every minion.
func (r rights) everywhere() bool {
	return slices.ContainsFunc(r, func(g grant) bool { return g.scope == "" && g.target == nil })
}

func (r rights) cover(f *fleet, id subject.MinionID) bool {
	return slices.ContainsFunc(r, func(g grant) bool { return f.covers(g, id) })
}

func (r rights) allowOnMaster(form string, c call) bool {
	return slices.ContainsFunc(r, func(g grant) bool { return g.allowsOnMaster(form, c) })
}

// The two forms of function that run on the master.
const (
	formRunner = "runner"
	formWheel  = "wheel"
)

// newCall reads arguments as whoever runs them will. A minion takes a text such as a=1
// for a keyword where Salt's master takes it for a text, and a limit must hold either way.
func newCall(name string, args wire.Raw) call {
	return call{name, sync.OnceValue(func() []function.Args {
		items, _ := value.Items(args.Value())
		literal := function.Args{Positional: items}
		if last := len(items) - 1; last >= 0 {
			if keywords, _ := items[last].(*value.Dict); keywords.Has("__kwarg__") {
				literal = function.Args{Positional: items[:last], Keywords: keywords}
			}
		}
		return []function.Args{function.FromWire(items), literal}
	})}
}

// callsOf returns the calls of a job, which has several if its function is a list.
func callsOf(functions, args wire.Raw) (calls []call) {
	names := functions.Items()
	lists := args.Items()
	if len(names) == 0 {
		return []call{newCall(string(functions.Bytes()), args)}
	}
	for i, name := range names {
		var list wire.Raw
		if i < len(lists) {
			list = lists[i]
		}
		calls = append(calls, newCall(string(name.Bytes()), list))
	}
	return calls
}

// jidOf returns the job that a call of jobs.lookup_jid, saltutil.find_job or their like asks about.
func jidOf(args function.Args) subject.JID {
	if len(args.Positional) > 0 {
		return value.Str(args.Positional[0])
	}
	return value.Str(args.Keywords.Get("jid"))
}
