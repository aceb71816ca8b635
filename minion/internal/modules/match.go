package modules

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type matchArgs struct {
	Target    any
	ID        string
	Delimiter string
}

type lookupArgs struct {
	Lookup *value.Dict `arg:"lookup,required"`
	Type   string      `arg:"tgt_type" default:"compound"`
	ID     string      `arg:"minion_id"`
}

func matchFunctions() []*env.Func {
	var functions []*env.Func
	for _, kind := range []string{"compound", "glob", "list", "pcre", "ipcidr"} {
		functions = append(functions, function.Define("match."+kind, "Tell whether the minion matches a "+kind+" target.", func(_ context.Context, e *Env, a struct {
			Target any    `arg:"tgt,required"`
			ID     string `arg:"minion_id" doc:"Judge as if the minion had this id."`
		}) (bool, error) {
			return matches(e, matchArgs{Target: a.Target, ID: a.ID}, kind)
		}))
	}
	for _, kind := range []string{"grain", "grain_pcre", "pillar", "pillar_pcre"} {
		functions = append(functions, function.Define("match."+kind, "Tell whether the minion matches a "+kind+" target.", func(_ context.Context, e *Env, a struct {
			Target    any    `arg:"tgt,required"`
			Delimiter string `arg:"delimiter" default:":"`
		}) (bool, error) {
			return matches(e, matchArgs{Target: a.Target, Delimiter: a.Delimiter}, kind)
		}))
	}
	return append(functions,
		function.Define("match.filter_by", "Return the value of the first key that the minion matches as a target.", matchFilterBy),
		function.Define("match.search_by", "Return the keys under which a target is listed that the minion matches.", matchSearchBy))
}

func matches(e *Env, a matchArgs, kind string) (bool, error) {
	if _, isList := value.Items(a.Target); !isList {
		a.Target = value.Str(a.Target)
	}
	matcher, err := target.Compile(a.Target, kind, target.Options{Delimiter: a.Delimiter, Nodegroups: e.Opts.Dict("nodegroups")})
	if err != nil {
		return false, function.Invalid("%v", err)
	}
	minion := e.Target()
	if a.ID != "" {
		minion.ID = a.ID
	}
	return matcher.Matches(minion), nil
}

func matchFilterBy(_ context.Context, e *Env, a struct {
	lookupArgs
	Merge      any    `arg:"merge"`
	MergeLists bool   `arg:"merge_lists"`
	Default    string `arg:"default" default:"default"`
}) (any, error) {
	for key, v := range a.Lookup.All() {
		if matched, err := matches(e, matchArgs{Target: key, ID: a.ID}, a.Type); err != nil {
			return nil, err
		} else if matched {
			return mergeOver(v, a.Merge, a.MergeLists)
		}
	}
	return a.Lookup.Get(a.Default), nil
}

func matchSearchBy(_ context.Context, e *Env, a lookupArgs) (any, error) {
	var keys []any
	for key, v := range a.Lookup.All() {
		targets, _ := value.Items(v)
		for _, each := range targets {
			if matched, err := matches(e, matchArgs{Target: each, ID: a.ID}, a.Type); err != nil {
				return nil, err
			} else if matched {
				keys = append(keys, key)
			}
		}
	}
	if keys == nil {
		return nil, nil
	}
	return keys, nil
}
