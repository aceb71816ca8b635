package runners

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// Keys, grains, pillar and the mine stay in a minion's own site. So a runner that reads them asks each site
// about its minions, and says which could not be asked.

// reachesBelow reports whether the call has to do that.
func (e *Env) reachesBelow() bool { return !e.local && e.Sites != nil && e.Sites.Any() }

// homeOf returns a minion's bare id, and its site if the call has to ask that.
func (e *Env) homeOf(name subject.MinionID) (id subject.MinionID, site string) {
	if !e.reachesBelow() {
		return name, ""
	}
	if id, site = e.Sites.Find(name); site == e.Sites.Own() {
		return id, ""
	}
	return id, site
}

// askSite has a site run this runner on its own data, and returns the result as this runner's.
func (e *Env) askSite(ctx context.Context, site string, args function.Args) (any, error) {
	result, err := e.atSite(ctx, subject.SiteCall{Site: site, Function: e.function, Local: true}, args)
	return e.adopt(ctx, result), err
}

// sitePart is one site's part of a runner's result.
type sitePart struct {
	site   string
	names  map[subject.MinionID]subject.MinionID // from the bare id to the name that is shown
	result any
	err    error
}

func (p *sitePart) ids() []subject.MinionID { return slices.Sorted(maps.Keys(p.names)) }

// bySite splits minions by their sites. This master's own is "".
func (e *Env) bySite(names []subject.MinionID) []*sitePart {
	parts := map[string]*sitePart{}
	for _, name := range names {
		id, site := e.homeOf(name)
		if parts[site] == nil {
			parts[site] = &sitePart{site: site, names: map[subject.MinionID]subject.MinionID{}}
		}
		parts[site].names[id] = name
	}
	return slices.SortedFunc(maps.Values(parts), func(a, b *sitePart) int { return strings.Compare(a.site, b.site) })
}

// spread is a runner that works on the data of a target's minions.
type spread struct {
	selection subject.Selection
	// here does the work on this master's own data.
	here func(subject.Target) (any, error)
	// there returns the arguments with which a site runs the runner on some of its minions.
	there func(ids []subject.MinionID) function.Args
	// depth is how deep in the result the ids are keys.
	depth int
}

// listed returns the arguments for a runner that starts with tgt, and takes tgt_type.
func listed(further ...any) func([]subject.MinionID) function.Args {
	return func(ids []subject.MinionID) function.Args {
		return function.Args{
			Positional: append([]any{value.StringList(ids)}, further...), Keywords: value.NewDict("tgt_type", "list"),
		}
	}
}

// everywhere joins the results of all sites that have some of the minions. It fails only if none of them answers.
func (e *Env) everywhere(ctx context.Context, s spread) (any, error) {
	if !e.reachesBelow() {
		return s.here(s.selection.Target)
	}
	answered, err := e.eachSite(ctx, s.selection, func(part *sitePart) (err error) {
		if part.site == "" {
			part.result, err = s.here(subject.ListTarget(part.ids()))
			return err
		}
		result, err := e.ownDataOf(ctx, part.site, s.there(part.ids()))
		part.result = result.Value()
		return err
	})
	if len(answered) == 0 && err == nil {
		return s.here(subject.ListTarget([]subject.MinionID{}))
	}
	var joined any
	for _, part := range answered {
		joined = join(joined, part.result, part.names, s.depth)
	}
	return joined, err
}

// sitesAtOnce bounds the sites that one runner asks at a time, and so the answers that it holds.
const sitesAtOnce = 32

// eachSite asks the sites that have some of the minions, and returns those that have answered.
// It fails if this master's own part does, or all do.
func (e *Env) eachSite(
	ctx context.Context, selection subject.Selection, ask func(*sitePart) error,
) (answered []*sitePart, _ error) {
	selection.NamesOnly, selection.Returned = true, true
	found, err := subject.Resolve.Call(ctx, e.Conn, selection)
	if err != nil {
		return nil, err
	}
	e.noteUnjudged(found)
	parts := e.bySite(found.Matched)
	var asking errgroup.Group
	asking.SetLimit(sitesAtOnce)
	for _, part := range parts {
		asking.Go(func() error {
			part.err = ask(part)
			return nil
		})
	}
	_ = asking.Wait() // each part has its own error
	if len(parts) > 0 && !slices.ContainsFunc(parts, func(part *sitePart) bool { return part.err == nil }) {
		for _, part := range parts[1:] {
			parts[0].err = fmt.Errorf("%w; %w", parts[0].err, part.err)
		}
		return nil, parts[0].err
	}
	for _, part := range parts {
		switch {
		case part.err == nil:
			answered = append(answered, part)
		case part.site == "":
			return nil, part.err
		default:
			e.note("this leaves out %s: %v", pytext.Count(len(part.names), "minion"), part.err)
		}
	}
	return answered, nil
}

// noteUnjudged tells of the sites whose minions a target could not be judged on.
func (e *Env) noteUnjudged(found subject.Resolution) {
	for _, away := range found.Away {
		if strings.HasPrefix(away.Minion, "*") {
			e.note("%s", away.Reason)
		}
	}
	for _, head := range e.Sites.All() {
		if head.Stock && !found.ByID {
			e.note("this leaves out the site %s, since its syndic speaks only Salt's protocol", head.Site)
		}
	}
}

// ownDataOf has a site run this runner on its own data, and returns only the value.
func (e *Env) ownDataOf(ctx context.Context, site string, args function.Args) (wire.Raw, error) {
	result, err := e.atSite(ctx, subject.SiteCall{Site: site, Function: e.function, Local: true}, args)
	return result.Value, err
}

// join adds one site's result to the others', under the names of its minions. It can speak of no other minion.
func join(joined, result any, names map[subject.MinionID]subject.MinionID, depth int) any {
	entries, isMap := result.(*value.Dict)
	all, started := joined.(*value.Dict)
	switch {
	case !isMap && joined != nil:
		return joined
	case !isMap:
		return result
	case !started:
		all = value.NewDict()
	}
	for key, item := range entries.All() {
		if name, asked := names[value.Str(key)]; depth > 0 {
			all.Set(key, join(all.Get(key), item, names, depth-1))
		} else if asked {
			all.Set(name, item)
		}
	}
	return all
}
