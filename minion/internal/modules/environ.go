package modules

import (
	"context"
	"os"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

func environFunctions() []*env.Func {
	return []*env.Func{
		function.Define("environ.get", "Return an environment variable.", environGet),
		function.Define("environ.item", "Return some environment variables.", environItem),
		function.Define("environ.items", "Return every environment variable.", environItems),
		function.Define("environ.has_value", "Tell whether an environment variable is set, or has a value.",
			environHas),
		function.Define("environ.setval", "Set an environment variable for the rest of the job.", environSetval),
		function.Define("environ.setenv", "Set environment variables for the rest of the job.", environSetenv),
	}
}

func environGet(_ context.Context, e *Env, a struct {
	Key     string `arg:"key,required"`
	Default any    `arg:"default" default:""`
}) (any, error) {
	if text, set := e.LookupEnv(a.Key); set {
		return text, nil
	}
	return a.Default, nil
}

func environItem(_ context.Context, e *Env, a struct {
	Keys    []string `arg:"keys,required"`
	Default any      `arg:"default" default:""`
}) (*value.Dict, error) {
	found := value.NewDict()
	for _, key := range a.Keys {
		found.Set(key, a.Default)
		if text, set := e.LookupEnv(key); set {
			found.Set(key, text)
		}
	}
	return found, nil
}

func environItems(_ context.Context, e *Env, _ none) (*value.Dict, error) { return environment(e), nil }

func environment(e *Env) *value.Dict {
	all := value.NewDict()
	for _, entry := range e.Environ() {
		name, text, _ := strings.Cut(entry, "=")
		all.Set(name, text)
	}
	return all
}

func environHas(_ context.Context, e *Env, a struct {
	Key   string               `arg:"key,required"`
	Value function.Opt[string] `arg:"value"`
}) (bool, error) {
	text, set := e.LookupEnv(a.Key)
	return set && a.Value.Or(text) == text, nil
}

func environSetval(ctx context.Context, e *Env, a struct {
	Key         string `arg:"key,required"`
	Value       any    `arg:"val,required" doc:"A text, or False."`
	FalseUnsets bool   `arg:"false_unsets" doc:"False unsets the variable, in place of emptying it."`
	Permanent   any    `arg:"permanent" doc:"Accepted; it is for Windows."`
}) (any, error) {
	set, err := environSetenv(ctx, e, setenvArgs{Wanted: value.NewDict(a.Key, a.Value), FalseUnsets: a.FalseUnsets})
	return set.Get(a.Key), err
}

type setenvArgs struct {
	Wanted       *value.Dict `arg:"environ,required" doc:"For each name a text, or False."`
	FalseUnsets  bool        `arg:"false_unsets" doc:"False unsets a variable, in place of emptying it."`
	ClearAll     bool        `arg:"clear_all" doc:"Take every other variable for False."`
	UpdateMinion bool        `arg:"update_minion" doc:"Also set them for later jobs, until the minion restarts."`
	Permanent    any         `arg:"permanent" doc:"Accepted; it is for Windows."`
}

func environSetenv(_ context.Context, e *Env, a setenvArgs) (*value.Dict, error) {
	wanted := value.NewDict()
	if a.ClearAll {
		for name := range environment(e).All() {
			wanted.Set(name, false)
		}
	}
	for key, v := range a.Wanted.All() {
		name := value.Str(key)
		text, isText := v.(string)
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return nil, function.Invalid("'%s' is not the name of an environment variable", name)
		} else if !isText && v != false || strings.Contains(text, "\x00") {
			return nil, function.Invalid("the value of %s must be a text or False; put quotes around a number", name)
		}
		wanted.Set(name, v)
	}
	for key, v := range wanted.All() {
		name := key.(string)
		text, _ := v.(string)
		if v == false && a.FalseUnsets {
			wanted.Set(name, nil)
			e.Setenv(name, nil)
		} else {
			wanted.Set(name, text)
			e.Setenv(name, &text)
		}
		if a.UpdateMinion && wanted.Get(name) == nil {
			_ = os.Unsetenv(name) // names and values were checked above
		} else if a.UpdateMinion {
			_ = os.Setenv(name, text)
		}
	}
	return wanted, nil
}
