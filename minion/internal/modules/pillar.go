package modules

import (
	"context"
	"fmt"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// given is an argument for which None differs from leaving it out.
type given struct {
	value any
	set   bool
}

func (g *given) UnmarshalNone()             { *g = given{nil, true} }
func (g *given) UnmarshalValue(v any) error { *g = given{v, true}; return nil }

type pillarChoice struct {
	Pillarenv string             `arg:"pillarenv" doc:"Compile a fresh pillar from this environment."`
	Saltenv   string             `arg:"saltenv"`
	Unmask    function.Opt[bool] `arg:"unmask" doc:"Show texts. They are masked in a job, and not in a template."`
}

type pillarGetArgs struct {
	Key        string             `arg:"key,required"`
	Default    given              `arg:"default" doc:"'' if left out."`
	Merge      bool               `arg:"merge" doc:"Merge the value over the default."`
	MergeLists function.Opt[bool] `arg:"merge_nested_lists"`
	Delimiter  string             `arg:"delimiter" default:":"`
	pillarChoice
}

type pillarItemsArgs struct {
	Keys     []string    `arg:"*args"`
	Override *value.Dict `arg:"pillar" doc:"Data to merge over the result."`
	pillarChoice
}

type pillarItemArgs struct {
	Keys      []string `arg:"*args"`
	Default   any      `arg:"default" default:""`
	Delimiter string   `arg:"delimiter" default:":"`
	pillarChoice
}

func pillarFunctions() []*env.Func {
	return []*env.Func{
		function.Define("pillar.get", "Return a value from the pillar in memory; colons lead into dicts and lists.", pillarGet).Alias("pillar.fetch"),
		function.Define("pillar.items", "Compile a fresh pillar and return it.", pillarItems).Alias("pillar.data").Lacks("pillar_enc"),
		function.Define("pillar.item", "Return the named values from the pillar in memory.", pillarItem),
		function.Define("pillar.ls", "Return the top-level keys of a fresh pillar.", func(ctx context.Context, e *Env, a pillarItemsArgs) ([]any, error) {
			pillar, err := pillarItems(ctx, e, a)
			return pillar.Keys(), err
		}),
		function.Define("pillar.obfuscate", "Return a fresh pillar with types in place of values.", func(ctx context.Context, e *Env, a pillarItemsArgs) (any, error) {
			pillar, err := pillarItems(ctx, e, a)
			return mapLeaves(pillar, func(v any) any { return "<" + value.TypeName(v) + ">" }), err
		}),
		function.Define("pillar.raw", "Return the pillar in memory, unmasked.", func(_ context.Context, e *Env, a struct {
			Key    string `arg:"key"`
			Unmask bool   `arg:"unmask" default:"true"`
		}) (any, error) {
			v, ok := e.Pillar().Lookup(a.Key)
			if a.Key == "" {
				v = e.Pillar()
			} else if !ok {
				v = value.NewDict()
			}
			return pillarChoice{Unmask: function.Some(a.Unmask)}.shown(e, v), nil
		}),
		function.Define("pillar.keys", "Return the keys of a dict in the pillar.", func(_ context.Context, e *Env, a struct {
			keyArgs
			Delimiter string `arg:"delimiter" default:":"`
		}) ([]any, error) {
			v, ok := value.Traverse(e.Pillar(), a.Key, a.Delimiter)
			if !ok {
				return nil, fmt.Errorf("Pillar key not found: %s", a.Key)
			} else if d, ok := v.(*value.Dict); ok {
				return d.Keys(), nil
			}
			return nil, fmt.Errorf("Pillar value in key %s is not a dict", a.Key)
		}),
		function.Define("pillar.filter_by", "Choose from a dict by a pillar value; its keys are globs.", func(_ context.Context, e *Env, a struct {
			Choices *value.Dict `arg:"lookup_dict,required"`
			Pillar  string      `arg:"pillar,required"`
			filterArgs
		}) (any, error) {
			return a.choose(a.Choices, lookup(e.Pillar(), a.Pillar, "", value.NewList()))
		}),
		function.Define("pillar.ext", "Compile the pillar with an external source that the master allows on demand.", pillarExt),
	}
}

func mapLeaves(v any, change func(any) any) any {
	if d, ok := v.(*value.Dict); ok {
		mapped := value.SizedDict(d.Len())
		for key, item := range d.All() {
			mapped.Set(key, mapLeaves(item, change))
		}
		return mapped
	}
	if items, ok := value.Items(v); ok {
		mapped := value.NewList()
		for _, item := range items {
			mapped.Append(mapLeaves(item, change))
		}
		return mapped
	}
	return change(v)
}

// shown masks texts as Salt 3008 does, so that they stay out of the job cache.
func (c pillarChoice) shown(e *Env, v any) any {
	if c.Unmask.Or(!e.Direct) {
		return v
	}
	return mapLeaves(v, func(leaf any) any {
		if text, _ := value.Text(leaf); text != "" {
			return "**********"
		}
		return leaf
	})
}

func (c pillarChoice) pillar(ctx context.Context, e *Env) (*value.Dict, error) {
	if c.Pillarenv == "" && c.Saltenv == "" {
		return e.Pillar(), nil
	}
	return c.compile(ctx, e, nil)
}

func (c pillarChoice) compile(ctx context.Context, e *Env, override *value.Dict) (*value.Dict, error) {
	request := env.PillarRequest{Pillarenv: c.Pillarenv, Override: override}
	if c.Pillarenv == "" && e.Config.PillarenvFromSaltenv {
		request.Pillarenv = c.Saltenv
	}
	return e.CompilePillar(ctx, request)
}

func pillarGet(ctx context.Context, e *Env, a pillarGetArgs) (any, error) {
	pillar, err := a.pillar(ctx, e)
	if err != nil {
		return nil, err
	}
	v, found := value.Traverse(pillar, a.Key, a.Delimiter)
	switch {
	case !found && a.Default.set:
		v = a.Default.value
	case !found && value.Truth(e.Opts.Get("pillar_raise_on_missing")):
		return nil, fmt.Errorf("Pillar key not found: %s", a.Key)
	case !found:
		v = ""
	case a.Merge:
		switch base := value.Copy(a.Default.value).(type) {
		case *value.Dict:
			if over, ok := v.(*value.Dict); ok {
				v = value.Merge(base, over, value.Recurse, a.MergeLists.Or(value.Truth(e.Opts.Get("pillar_merge_lists"))))
			}
		case *value.List:
			if more, ok := v.(*value.List); ok {
				had := base.Items
				for _, item := range more.Items {
					if !contains(had, item) {
						base.Append(item)
					}
				}
				v = base
			}
		}
	}
	return a.shown(e, v), nil
}

func pillarItem(ctx context.Context, e *Env, a pillarItemArgs) (*value.Dict, error) {
	pillar, err := a.pillar(ctx, e)
	found := value.NewDict()
	for _, key := range a.Keys {
		found.Set(key, a.shown(e, lookup(pillar, key, a.Delimiter, a.Default)))
	}
	return found, err
}

func pillarItems(ctx context.Context, e *Env, a pillarItemsArgs) (*value.Dict, error) {
	if len(a.Keys) > 0 {
		return pillarItem(ctx, e, pillarItemArgs{a.Keys, "", ":", a.pillarChoice})
	}
	pillar, err := a.compile(ctx, e, a.Override)
	if err != nil {
		return nil, err
	}
	shown := a.shown(e, pillar).(*value.Dict)
	if problems, ok := pillar.Lookup("_errors"); ok {
		shown.Set("_errors", problems) // Salt masks these too, which hides why a pillar failed
	}
	return shown, nil
}

func pillarExt(ctx context.Context, e *Env, a struct {
	External any                `arg:"external,required"`
	Override *value.Dict        `arg:"pillar"`
	Unmask   function.Opt[bool] `arg:"unmask"`
}) (any, error) {
	if text, ok := a.External.(string); ok {
		a.External, _ = yaml.Load(text)
	}
	external, ok := a.External.(*value.Dict)
	if !ok {
		return nil, function.Invalid("external must be a dict such as {libvirt: _}")
	}
	pillar, err := e.CompilePillar(ctx, env.PillarRequest{Saltenv: e.Config.Saltenv, Override: a.Override, Ext: external})
	return pillarChoice{Unmask: a.Unmask}.shown(e, pillar), err
}
