package runners

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

func pillarRunners() []runner {
	return []runner{
		function.Define("pillar.show_pillar", "Compile a minion's pillar now, from the grains that the master holds.",
			showPillar).
			Example("salt-run pillar.show_pillar web1"),
		function.Define("pillar.show_top", "Return the merged pillar top files, as they render for a minion.", showTop),
		function.Define("pillar.clear_pillar_cache", "Forget what pillar_cache holds for minions.", clearPillarCache),
		function.Define("pillar.show_pillar_cache", "Return what pillar_cache holds for minions.", showPillarCache),
		function.Define("git_pillar.update",
			"Fetch the remotes of the git ext_pillar: True for news, None for none, False for a failure.",
			updateGitPillar),
	}
}

// nestingArgs lets a runner know that a pillar template has called it.
type nestingArgs struct {
	Nesting int `arg:"__nesting,keyword"`
}

func (a nestingArgs) within(ctx context.Context) context.Context {
	return pillar.WithNesting(ctx, max(a.Nesting, 0))
}

// grainsOf returns the stored grains of a minion, or nil.
func (e *Env) grainsOf(ctx context.Context, id string) (*value.Dict, error) {
	all, err := subject.DataOf.Call(ctx, e.Conn, subject.DataQuery{
		Target: subject.TargetOf(value.NewList(id), "list"), Grains: true,
	})
	for _, data := range all {
		if grains, ok := data.Grains.Value().(*value.Dict); ok && data.Minion == id {
			return grains, nil
		}
	}
	if err == nil && id != "*" {
		e.note("the master holds no grains of %s, so its pillar may differ from this one", id)
	}
	return nil, err
}

func showPillar(ctx context.Context, e *Env, a struct {
	Minion    string      `arg:"minion" default:"*" doc:"The minion's id; * gives what every minion gets."`
	Saltenv   string      `arg:"saltenv,keyword" default:"base"`
	Pillarenv string      `arg:"pillarenv,keyword" doc:"Only this environment."`
	Grains    *value.Dict `arg:"**kwargs" doc:"Grains to assume."`
	nestingArgs
},
) (any, error) {
	e.secret = true
	id, site := e.homeOf(a.Minion)
	a.Minion = id
	if site != "" {
		keywords := a.Grains.Clone()
		keywords.Update(value.NewDict("minion", id, "saltenv", a.Saltenv, "pillarenv", a.Pillarenv))
		return e.askSite(ctx, site, function.Args{Keywords: keywords})
	}
	grains, err := e.grainsOf(ctx, a.Minion)
	if err != nil {
		return nil, err
	}
	grains = cmp.Or(grains, value.NewDict())
	grains.Update(a.Grains)
	return e.Pillar.Requested(a.within(ctx), pillar.Request{
		ID: a.Minion, Grains: grains, Saltenv: a.Saltenv, Pillarenv: a.Pillarenv,
	})
}

func showTop(ctx context.Context, e *Env, a struct {
	Minion  string `arg:"minion" doc:"The minion's id; by default the first whose grains the master holds."`
	Saltenv string `arg:"saltenv" default:"base"`
	nestingArgs
},
) (any, error) {
	if a.Nesting >= pillar.MaxNesting {
		return nil, errors.New("the pillar top file asks for itself")
	}
	id, site := e.homeOf(a.Minion)
	if site != "" {
		return e.askSite(ctx, site, function.Args{Keywords: value.NewDict("minion", id, "saltenv", a.Saltenv)})
	}
	request := pillar.Request{ID: id, Saltenv: a.Saltenv}
	var err error
	if a.Minion != "" {
		request.Grains, err = e.grainsOf(ctx, id)
	} else {
		var all []subject.MinionData
		all, err = subject.DataOf.Call(ctx, e.Conn, subject.DataQuery{Target: subject.TargetOf("*", "glob"), Grains: true})
		if i := slices.IndexFunc(all, func(data subject.MinionData) bool { return data.Grains.IsMap() }); i >= 0 {
			request.ID = all[i].Minion
			request.Grains = all[i].Grains.Value().(*value.Dict)
		}
	}
	if err != nil {
		return nil, err
	}
	top, problems := e.Pillar.Top(a.within(ctx), request)
	if len(problems) > 0 {
		function.SetRetcode(ctx, 1)
		return problems, nil
	}
	return top, nil
}

type pillarCacheArgs struct {
	Minion    string `arg:"minion" default:"*" doc:"A glob of ids."`
	Pillarenv string `arg:"pillarenv,keyword"`
	Saltenv   string `arg:"saltenv,keyword" doc:"Has no effect."`
}

// onEach joins what work gives for the minions of each site.
func (a pillarCacheArgs) onEach(ctx context.Context, e *Env, work func([]subject.MinionData) any) (any, error) {
	return e.everywhere(ctx, spread{
		selection: subject.Selection{Target: subject.TargetOf(a.Minion, "glob")},
		here: func(t subject.Target) (any, error) {
			all, err := subject.DataOf.Call(ctx, e.Conn, subject.DataQuery{Target: t})
			return work(all), err
		},
		there: func(ids []subject.MinionID) function.Args {
			glob := a.Minion
			if bare, _ := subject.Split(glob); !fnmatch.Match(glob, ids[0]) { // it names the site
				glob = bare
			}
			return function.Args{Keywords: value.NewDict("minion", glob, "pillarenv", a.Pillarenv)}
		},
	})
}

func clearPillarCache(ctx context.Context, e *Env, a pillarCacheArgs) (any, error) {
	return a.onEach(ctx, e, func(all []subject.MinionData) any {
		for _, data := range all {
			e.Pillar.ClearCache(data.Minion)
		}
		return true
	})
}

func showPillarCache(ctx context.Context, e *Env, a pillarCacheArgs) (any, error) {
	e.secret = true
	return a.onEach(ctx, e, func(all []subject.MinionData) any {
		held := value.NewDict()
		for _, data := range all {
			if cached := e.Pillar.Cached(data.Minion, a.Pillarenv); cached.Len() > 0 {
				held.Set(data.Minion, cached)
			}
		}
		return held
	})
}

func updateGitPillar(ctx context.Context, e *Env, a struct {
	Branch string `arg:"branch" doc:"Only the remotes of this branch."`
	Repo   string `arg:"repo" doc:"Only those with this address or name."`
},
) (*value.Dict, error) {
	remotes := slices.DeleteFunc(e.Pillar.GitRemotes(), func(r *gitfs.Remote) bool {
		return a.Branch != "" && a.Branch != r.Branch || a.Repo != "" && a.Repo != r.URL && a.Repo != r.Name
	})
	if len(remotes) == 0 && (a.Branch != "" || a.Repo != "") {
		return nil, errors.New("Specified git branch/repo not found in ext_pillar config")
	} else if len(remotes) == 0 {
		return nil, errors.New("No git_pillar remotes are configured")
	}
	results := value.NewDict()
	for _, o := range remotes.Fetch(ctx) {
		switch {
		case o.Err != nil:
			results.Set(o.Remote.ID, false)
			e.note("%v", o.Err)
			function.SetRetcode(ctx, 1)
		case o.Changed:
			results.Set(o.Remote.ID, true)
		default:
			results.Set(o.Remote.ID, nil)
		}
	}
	return results, nil
}
