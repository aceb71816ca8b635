package modules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type keyArgs struct {
	Key string `arg:"key,required"`
}

type filterArgs struct {
	Merge   any `arg:"merge" doc:"A dict to merge over the choice."`
	Default any `arg:"default" default:"default" doc:"The key to choose if none matches."`
	Base    any `arg:"base" doc:"A key whose dict lies below the choice."`
}

type grainSetArgs struct {
	Key         string `arg:"key,required"`
	Val         any    `arg:"val" default:""`
	Force       bool   `arg:"force" doc:"Also replace a list or dict, or put one in place of a plain value."`
	Destructive bool   `arg:"destructive" doc:"With a val of None, remove the key."`
	Delimiter   string `arg:"delimiter" default:":"`
}

type grainListArgs struct {
	Key       string `arg:"key,required"`
	Val       any    `arg:"val,required"`
	Convert   bool   `arg:"convert,keyword" doc:"Make a list of a plain value first."`
	Delimiter string `arg:"delimiter,keyword" default:":"`
}

type saveArgs struct {
	Destructive   bool `arg:"destructive" doc:"Remove keys whose value is None."`
	RefreshPillar bool `arg:"refresh_pillar" default:"true"`
}

func grainsFunctions() []*env.Func {
	return []*env.Func{
		function.Define("grains.get", "Return a grain; colons lead into dicts and lists.", func(_ context.Context, e *Env, a struct {
			Key       string `arg:"key,required"`
			Default   any    `arg:"default" default:""`
			Delimiter string `arg:"delimiter" default:":"`
			Ordered   bool   `arg:"ordered" default:"true"`
		}) (any, error) {
			return lookup(e.Grains(), a.Key, a.Delimiter, a.Default), nil
		}).Alias("grains.fetch"),
		function.Define("grains.items", "Return all grains.", func(_ context.Context, e *Env, a struct {
			Sanitize bool `arg:"sanitize" doc:"Hide names and serial numbers."`
		}) (*value.Dict, error) {
			return sanitized(e.Grains().Clone(), a.Sanitize), nil
		}),
		function.Define("grains.item", "Return the named grains.", func(_ context.Context, e *Env, a struct {
			Keys      []string `arg:"*args"`
			Default   any      `arg:"default" default:""`
			Delimiter string   `arg:"delimiter" default:":"`
			Sanitize  bool     `arg:"sanitize"`
		}) (*value.Dict, error) {
			found := value.NewDict()
			for _, key := range a.Keys {
				found.Set(key, lookup(e.Grains(), key, a.Delimiter, a.Default))
			}
			return sanitized(found, a.Sanitize), nil
		}),
		function.Define("grains.ls", "Return the names of all grains.", func(_ context.Context, e *Env, _ none) ([]any, error) {
			return slices.SortedFunc(slices.Values(e.Grains().Keys()), func(a, b any) int { return strings.Compare(value.Str(a), value.Str(b)) }), nil
		}),
		function.Define("grains.has_value", "Tell whether a grain exists.", func(_ context.Context, e *Env, a keyArgs) (bool, error) {
			_, ok := value.Traverse(e.Grains(), a.Key, "")
			return ok, nil
		}),
		function.Define("grains.equals", "Tell whether a grain, as text, equals a value.", func(_ context.Context, e *Env, a struct {
			keyArgs
			Value any `arg:"value,required"`
		}) (bool, error) {
			return value.Str(lookup(e.Grains(), a.Key, "", "")) == value.Str(a.Value), nil
		}),
		function.Define("grains.filter_by", "Choose from a dict by a grain; its keys are globs.", func(_ context.Context, e *Env, a struct {
			Choices *value.Dict `arg:"lookup_dict,required"`
			Grain   string      `arg:"grain" default:"os_family"`
			filterArgs
		}) (any, error) {
			return a.choose(a.Choices, lookup(e.Grains(), a.Grain, "", value.NewList()))
		}),
		function.Define("grains.setvals", "Store grains in the grains file.", func(ctx context.Context, e *Env, a struct {
			Grains *value.Dict `arg:"grains,required"`
			saveArgs
		}) (*value.Dict, error) {
			return a.Grains, a.save(ctx, e, a.Grains)
		}),
		function.Define("grains.setval", "Store one top-level grain in the grains file.", func(ctx context.Context, e *Env, a struct {
			keyArgs
			Val any `arg:"val,required"`
			saveArgs
		}) (*value.Dict, error) {
			grains := value.NewDict(a.Key, a.Val)
			return grains, a.save(ctx, e, grains)
		}),
		function.Define("grains.set", "Store a grain that may be nested, and return result, comment and changes.", grainsSet),
		function.Define("grains.delval", "Set a grain to None.", func(ctx context.Context, e *Env, a struct {
			keyArgs
			Destructive bool `arg:"destructive" doc:"Remove the key too."`
			Force       bool `arg:"force"`
		}) (*value.Dict, error) {
			return grainsSet(ctx, e, grainSetArgs{a.Key, nil, a.Force, a.Destructive, ":"})
		}),
		function.Define("grains.delkey", "Remove a grain.", func(ctx context.Context, e *Env, a struct {
			keyArgs
			Force bool `arg:"force" doc:"Also remove a list or dict."`
		}) (*value.Dict, error) {
			return grainsSet(ctx, e, grainSetArgs{a.Key, nil, a.Force, true, ":"})
		}),
		function.Define("grains.append", "Add a value to a list grain.", grainsAppend),
		function.Define("grains.remove", "Take a value out of a list grain.", grainsRemove),
	}
}

func sanitized(grains *value.Dict, sanitize bool) *value.Dict {
	serial := grains.Text("serialnumber")
	kept := len(serial) * 3 / 4
	for key, text := range map[string]string{
		"serialnumber": serial[:kept] + strings.Repeat("X", len(serial)-kept), "domain": "DOMAINNAME", "fqdn": "MINION.DOMAINNAME",
		"id": "MINION.DOMAINNAME", "host": "MINION", "localhost": "MINION", "nodename": "MINION",
	} {
		if sanitize && grains.Has(key) {
			grains.Set(key, text)
		}
	}
	return grains
}

func (f filterArgs) choose(choices *value.Dict, by any) (any, error) {
	candidates, isList := value.Items(by)
	if !isList {
		candidates = []any{by}
	}
	var choice any
	for i := 0; i < len(candidates) && choice == nil; i++ {
		for pattern, v := range choices.All() {
			if fnmatch.Match(value.Str(pattern), value.Str(candidates[i])) {
				choice = v
				break
			}
		}
	}
	if choice == nil && value.Hashable(f.Default) {
		choice = choices.Get(f.Default)
	}
	if value.Truth(f.Base) && value.Hashable(f.Base) {
		if base := choices.Dict(f.Base); choice == nil {
			choice = choices.Get(f.Base)
		} else if chosen, ok := choice.(*value.Dict); base != nil && ok {
			choice = value.Merge(base, chosen, value.Recurse, false)
		} else if base != nil {
			return nil, errors.New("filter_by default and look-up values must both be dictionaries.")
		}
	}
	return mergeOver(choice, f.Merge, false)
}

func mergeOver(choice, merge any, mergeLists bool) (any, error) {
	over, isDict := merge.(*value.Dict)
	chosen, choiceIsDict := choice.(*value.Dict)
	switch {
	case !value.Truth(merge):
		return choice, nil
	case !isDict:
		return nil, errors.New("filter_by merge argument must be a dictionary.")
	case choice == nil:
		return over, nil
	case !choiceIsDict:
		return nil, errNotDicts
	}
	value.MergeInto(chosen, over.Copy(), value.Recurse, mergeLists)
	return chosen, nil
}

func (s saveArgs) save(ctx context.Context, e *Env, grains *value.Dict) error {
	err := e.EditGrainsFile(func(stored *value.Dict) {
		for key, v := range grains.All() {
			if stored.Set(key, v); v == nil && s.Destructive {
				stored.Delete(key)
			}
		}
	})
	if err != nil {
		return err
	}
	for key := range grains.All() {
		if e.Config.Grains.Has(key) {
			e.Log.Warn("a grain that was just set is overridden by the option grains; remove it from the minion's configuration",
				"grain", key, "where", e.Config.Where("grains"))
		}
	}
	e.RenewGrains()
	return grainsChanged(ctx, e, s.RefreshPillar)
}

func grainsSet(ctx context.Context, e *Env, a grainSetArgs) (*value.Dict, error) {
	outcome := func(ok bool, format string, args ...any) (*value.Dict, error) {
		return value.NewDict("comment", fmt.Sprintf(format, args...), "changes", value.NewDict(), "result", ok), nil
	}
	isComplex := func(v any) bool {
		return value.TypeName(v) == "list" || strings.HasSuffix(strings.ToLower(value.TypeName(v)), "dict")
	}
	grains := e.Grains().Copy()
	old, exists := value.Traverse(grains, a.Key, a.Delimiter)
	switch {
	case exists && value.Equal(old, a.Val) && (a.Val != nil || !a.Destructive):
		return outcome(true, "Grain is already set")
	case old != nil && !a.Force && isComplex(old):
		return outcome(false, "The key '%s' exists but is a dict or a list. Use 'force=True' to overwrite.", a.Key)
	case old != nil && !a.Force && isComplex(a.Val):
		return outcome(false, "The key '%s' exists and the given value is a dict or a list. Use 'force=True' to overwrite.", a.Key)
	}
	// Work outwards, putting the value into each parent in turn.
	path, v := strings.Split(a.Key, a.Delimiter), a.Val
	for depth := len(path) - 1; depth > 0; depth-- {
		parentKey, name := strings.Join(path[:depth], a.Delimiter), path[depth]
		switch parent := lookup(grains, parentKey, a.Delimiter, value.NewDict()).(type) {
		case *value.Dict:
			if parent.Set(name, v); v == nil && a.Destructive {
				parent.Delete(name)
			}
			v = parent
		case *value.List:
			i := slices.IndexFunc(parent.Items, func(item any) bool { d, _ := item.(*value.Dict); return item == name || d.Has(name) })
			if i < 0 {
				parent.Append(value.NewDict(name, v))
			} else if d, ok := parent.Items[i].(*value.Dict); ok {
				d.Set(name, v)
			} else {
				parent.Items[i] = value.NewDict(name, v)
			}
			v = parent
		default:
			if !value.Equal(parent, name) && !a.Force {
				return outcome(false, "The key '%s' value is '%s', which is different from the provided key '%s'. Use 'force=True' to overwrite.",
					parentKey, value.Str(parent), name)
			}
			v = value.NewDict(name, v)
		}
	}
	changes := value.NewDict(path[0], v)
	return value.NewDict("comment", "", "changes", changes, "result", true), saveArgs{a.Destructive, true}.save(ctx, e, changes)
}

func (a grainListArgs) store(ctx context.Context, e *Env, items []any) (any, error) {
	outcome, err := grainsSet(ctx, e, grainSetArgs{a.Key, value.NewList(items...), true, false, a.Delimiter})
	return outcome.Get("changes"), err
}

func grainsAppend(ctx context.Context, e *Env, a grainListArgs) (any, error) {
	old := lookup(e.Grains(), a.Key, a.Delimiter, value.NewList())
	items, isList := value.Items(old)
	if !isList && !a.Convert {
		return fmt.Sprintf("The key %s is not a valid list", a.Key), nil
	} else if !isList && old != nil {
		items = []any{old}
	}
	if contains(items, a.Val) {
		return fmt.Sprintf("The val %s was already in the list %s", value.Str(a.Val), a.Key), nil
	}
	more, several := value.Items(a.Val)
	if !several {
		more = []any{a.Val}
	}
	return a.store(ctx, e, slices.Concat(items, more))
}

func grainsRemove(ctx context.Context, e *Env, a grainListArgs) (any, error) {
	items, isList := value.Items(lookup(e.Grains(), a.Key, a.Delimiter, value.NewList()))
	if !isList {
		return fmt.Sprintf("The key %s is not a valid list", a.Key), nil
	}
	i := slices.IndexFunc(items, func(item any) bool { return value.Equal(item, a.Val) })
	if i < 0 {
		return fmt.Sprintf("The val %s was not in the list %s", value.Str(a.Val), a.Key), nil
	}
	return a.store(ctx, e, slices.Concat(items[:i], items[i+1:]))
}
