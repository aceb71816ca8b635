package modules

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type omitArgs struct {
	Opts   bool `arg:"omit_opts,keyword"`
	Grains bool `arg:"omit_grains,keyword"`
	Pillar bool `arg:"omit_pillar,keyword"`
	Master bool `arg:"omit_master,keyword"`
}

type configGetArgs struct {
	Key       string `arg:"key,required"`
	Default   any    `arg:"default" default:""`
	Delimiter string `arg:"delimiter" default:":"`
	Merge     string `arg:"merge" doc:"recurse or overwrite merges all sources instead of taking the first."`
	omitArgs
}

type configOptionArgs struct {
	Name    string `arg:"value,required"`
	Default any    `arg:"default"`
	omitArgs
	OmitAll  bool `arg:"omit_all,keyword"`
	Wildcard bool `arg:"wildcard,keyword"`
}

func configFunctions() []*env.Func {
	functions := []*env.Func{
		function.Define("config.get", "Return a setting from the options, the grains or the pillar, whichever has it first.", configGet),
		function.Define("config.option", "As config.get, for a top-level name.", configOption),
		function.Define("config.merge", "Return a top-level setting, with lists and dicts from the options and the pillar joined.", configMerge),
		function.Define("config.items", "Return the minion's options.", configItems),
	}
	levels := map[string]hclog.Level{"trace": hclog.Trace, "debug": hclog.Debug, "info": hclog.Info, "warning": hclog.Warn,
		"error": hclog.Error, "critical": hclog.Error, "exception": hclog.Error}
	for name, level := range levels {
		functions = append(functions, function.Define("log."+name, "Write a message to the minion's log.", func(_ context.Context, e *Env, a struct {
			Message any `arg:"message,required"`
		}) (bool, error) {
			if level >= e.Log.GetLevel() {
				e.Log.Log(level, value.Str(a.Message))
			}
			return true, nil
		}))
	}
	return functions
}

func configItems(_ context.Context, e *Env, _ none) (*value.Dict, error) { return e.Opts.Copy(), nil }

// sources yields where settings come from, strongest first. Grains and pillar are loaded only when reached.
func (o omitArgs) sources(e *Env) func(yield func(*value.Dict) bool) {
	return func(yield func(*value.Dict) bool) {
		_ = (o.Opts || yield(e.Opts)) && (o.Grains || yield(e.Grains())) && (o.Pillar || yield(e.Pillar())) &&
			(o.Master || yield(e.Pillar().Dict("master").Clone())) &&
			yield(value.NewDict("test.foo", "unconfigured", "hosts.file", "/etc/hosts", "aliases.file", "/etc/aliases", "ca.cert_base_path", "/etc/pki"))
	}
}

// configValue is config.get for Go callers.
func configValue(e *Env, key string, fallback any) any {
	for source := range (omitArgs{}).sources(e) {
		if v, ok := value.Traverse(source, key, ""); ok {
			return v
		}
	}
	return fallback
}

func configGet(ctx context.Context, e *Env, a configGetArgs) (any, error) {
	sources := a.sources(e)
	if a.Merge != "" {
		strategy, merged := value.Recurse, value.NewDict()
		if a.Merge == "overwrite" {
			strategy = value.Overwrite
		}
		top, _, _ := strings.Cut(a.Key, a.Delimiter)
		for _, source := range slices.Backward(slices.Collect(sources)) {
			if v, ok := source.Lookup(top); ok {
				value.MergeInto(merged, value.NewDict(top, value.Copy(v)), strategy, false)
			}
		}
		sources = slices.Values([]*value.Dict{merged})
	}
	for source := range sources {
		if v, ok := value.Traverse(source, a.Key, a.Delimiter); ok {
			return sdbResolver(e).Lookup(ctx, value.Copy(v))
		}
	}
	return a.Default, nil
}

func configOption(_ context.Context, e *Env, a configOptionArgs) (any, error) {
	if a.OmitAll {
		a.omitArgs = omitArgs{true, true, true, true}
	}
	found := value.NewDict()
	for source := range a.sources(e) {
		if v, ok := source.Lookup(a.Name); ok && !a.Wildcard {
			return value.Copy(v), nil
		}
		for key, v := range source.All() {
			if a.Wildcard && !found.Has(key) && fnmatch.Match(a.Name, value.Str(key)) {
				found.Set(key, value.Copy(v))
			}
		}
	}
	switch {
	case found.Len() > 0, a.Wildcard && a.Default == nil:
		return found, nil
	case a.Default == nil:
		return "", nil
	}
	return a.Default, nil
}

func configMerge(_ context.Context, e *Env, a struct {
	Name    string `arg:"value,required"`
	Default any    `arg:"default" default:""`
	omitArgs
}) (any, error) {
	var merged any
	a.Grains = true
	for source := range a.sources(e) {
		next := value.Copy(source.Get(a.Name))
		switch have := merged.(type) {
		case nil:
			merged = next
		case *value.Dict:
			if weaker, ok := next.(*value.Dict); ok {
				weaker.Update(have)
				merged = weaker
			}
		case *value.List:
			more, _ := value.Items(next)
			have.Append(more...)
		}
	}
	if merged == nil {
		return a.Default, nil
	}
	return merged, nil
}
