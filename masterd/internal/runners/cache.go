package runners

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func cacheRunners() []runner {
	return []runner{
		function.Define("cache.grains", "Return the stored grains of minions.",
			cached(subject.DataQuery{Grains: true})),
		function.Define("cache.pillar", "Return the pillar last rendered for minions.",
			cached(subject.DataQuery{Pillar: true})),
		function.Define("cache.mine", "Return the mine of minions.", cached(subject.DataQuery{Mine: true})),
		function.Define("cache.clear_grains", "Forget the grains of minions.",
			clearer(subject.DataQuery{Grains: true})),
		function.Define("cache.clear_pillar", "Forget the pillar last rendered for minions.",
			clearer(subject.DataQuery{Pillar: true})),
		function.Define("cache.clear_mine", "Forget the mine of minions.", clearer(subject.DataQuery{Mine: true})),
		function.Define("cache.clear_all", "Forget the grains, pillar and mine of minions.",
			clearer(subject.DataQuery{Grains: true, Pillar: true, Mine: true})),
		function.Define("mine.get", "Read the mine.", mineGet),
		function.Define("mine.update", "Have minions send their mine now.", mineUpdate),
	}
}

func cached(kind subject.DataQuery) func(context.Context, *Env, targetArgs) (any, error) {
	return func(ctx context.Context, e *Env, a targetArgs) (any, error) {
		e.secret = e.secret || kind.Pillar
		if e.reachesBelow() {
			return e.cachedEverywhere(ctx, kind, a.target())
		}
		return e.cachedHere(ctx, kind, a.target())
	}
}

// siteBatch is how many minions' data a site is asked for at once.
const siteBatch = 512

// cachedEverywhere sorts the answers of all sites in a spool.
func (e *Env) cachedEverywhere(ctx context.Context, kind subject.DataQuery, t subject.Target) (*value.Dict, error) {
	all := newSpool(e.Config.Cachedir)
	all.secret = kind.Pillar
	var adding sync.Mutex
	add := func(part *sitePart, entries wire.Fields) error {
		adding.Lock()
		defer adding.Unlock()
		for _, entry := range entries {
			if name, asked := part.names[entry.Key]; asked { // a site can speak of no other minion
				if err := all.add(name, entry.Value); err != nil {
					return err
				}
				delete(part.names, entry.Key) // what is left is missing, should a later batch fail
			}
		}
		return nil
	}
	_, err := e.eachSite(ctx, subject.Selection{Target: t}, func(part *sitePart) error {
		for ids := range slices.Chunk(part.ids(), siteBatch) {
			entries, err := e.cachedAt(ctx, part.site, kind, ids)
			if err = cmp.Or(err, add(part, entries)); err != nil {
				return err
			}
		}
		return nil
	})
	if err = cmp.Or(all.err, err); err != nil {
		all.close()
		return nil, err
	}
	return e.list(ctx, all.listing())
}

// cachedAt is cachedEntries for a site, or with "" for this master's own.
func (e *Env) cachedAt(ctx context.Context, site string, kind subject.DataQuery, ids []string) (wire.Fields, error) {
	if site == "" {
		return e.cachedEntries(ctx, kind, ids)
	}
	result, err := e.ownDataOf(ctx, site, listed()(ids))
	if err != nil {
		return nil, err
	}
	return wire.Split(result)
}

// dataBatch is how many minions' data is asked for at once.
const dataBatch = 128

func (e *Env) cachedHere(ctx context.Context, kind subject.DataQuery, t subject.Target) (*value.Dict, error) {
	found, err := subject.Resolve.Call(ctx, e.Conn, subject.Selection{Target: t, NamesOnly: true, Local: true})
	if err != nil {
		return nil, err
	}
	if found.Plan.Minions != nil { // above a site, Matched may have them as ID@SITE
		found.Matched = found.Plan.Minions
	}
	load := func(ctx context.Context, ids []string) (wire.Fields, error) { return e.cachedEntries(ctx, kind, ids) }
	return e.list(ctx, &listing{keys: found.Matched, batch: dataBatch, load: load})
}

// cachedEntries returns one kind of data by minion.
func (e *Env) cachedEntries(ctx context.Context, query subject.DataQuery, ids []subject.MinionID) (wire.Fields, error) {
	query.Target = subject.ListTarget(ids)
	all, err := subject.DataOf.Call(ctx, e.Conn, query)
	entries := make(wire.Fields, len(all))
	for i, data := range all {
		entries[i] = wire.Field{Key: data.Minion, Value: wire.Marshal(value.NewDict())}
		if raw := onlyKind(data); !raw.IsNil() {
			entries[i].Value = raw
		}
	}
	return entries, err
}

type chosenTargetArgs struct {
	Target any    `arg:"tgt,required" doc:"The minions."`
	Type   string `arg:"tgt_type,alias=expr_form" default:"glob" doc:"Kind of target."`
}

func clearer(kind subject.DataQuery) func(context.Context, *Env, chosenTargetArgs) (any, error) {
	return func(ctx context.Context, e *Env, a chosenTargetArgs) (any, error) {
		return e.everywhere(ctx, spread{
			selection: subject.Selection{Target: subject.TargetOf(a.Target, a.Type)}, there: listed(),
			here: func(t subject.Target) (any, error) {
				query := kind
				query.Target = t
				_, err := subject.ClearData.Call(ctx, e.Conn, query)
				return true, err
			},
		})
	}
}

func mineGet(ctx context.Context, e *Env, a struct {
	Target   any    `arg:"tgt,required" doc:"The minions."`
	Function any    `arg:"fun,required" doc:"A mine function, or several."`
	Type     string `arg:"tgt_type,alias=expr_form" default:"glob" doc:"Kind of target."`
},
) (any, error) {
	s := spread{
		selection: subject.Selection{Target: subject.TargetOf(a.Target, a.Type), ExactPillar: true},
		there:     listed(a.Function),
		here: func(t subject.Target) (any, error) {
			result, err := subject.ReadMine.Call(ctx, e.Conn, subject.MineQuery{Target: t, Functions: wire.Marshal(a.Function)})
			return result.Value(), err
		},
	}
	if name, isText := a.Function.(string); !isText || strings.Contains(name, ",") {
		s.depth = 1 // the result is by function first
	}
	return e.everywhere(ctx, s)
}

func mineUpdate(ctx context.Context, e *Env, a struct {
	chosenTargetArgs
	Clear     bool        `arg:"clear" doc:"Replace the mine instead of adding to it."`
	Functions *value.Dict `arg:"mine_functions" doc:"Functions to run in place of the configured ones."`
},
) (*value.Dict, error) {
	keywords := value.NewDict("clear", a.Clear)
	if a.Functions != nil {
		keywords.Set("mine_functions", a.Functions)
	}
	return e.returnsOf(ctx, subject.JobRequest{
		Target: subject.TargetOf(a.Target, a.Type), Function: wire.Marshal("mine.update"),
		Args: wire.Marshal(function.Args{Keywords: keywords}.Wire()),
	}, timeoutArgs{})
}
