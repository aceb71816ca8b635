package modules

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// NameArgs select functions by name, module or glob.
type NameArgs struct {
	Patterns []string `arg:"*args" doc:"Names, modules or globs; all if left out."`
}

// Select returns the names that the arguments ask for.
func (a NameArgs) Select(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return len(a.Patterns) > 0 && !slices.ContainsFunc(a.Patterns, func(pattern string) bool {
			return fnmatch.Match(pattern, name) || strings.HasPrefix(name, strings.TrimSuffix(pattern, ".")+".")
		})
	})
}

func modulesOf(names []string) []string {
	modules := make([]string, len(names))
	for i, name := range names {
		modules[i], _, _ = strings.Cut(name, ".")
	}
	slices.Sort(modules)
	return slices.Compact(modules)
}

func sysFunctions() []*env.Func {
	describe := func(what func(*env.Func) any) func(context.Context, *Env, NameArgs) (*value.Dict, error) {
		return func(_ context.Context, e *Env, a NameArgs) (*value.Dict, error) {
			found := value.NewDict()
			for _, name := range a.Select(e.Names()) {
				if f, err := e.Lookup(name); err == nil {
					found.Set(name, what(f))
				}
			}
			return found, nil
		}
	}
	return []*env.Func{
		function.Define("sys.doc", "Return the help of execution functions.", describe(func(f *env.Func) any { return f.Help() })),
		function.Define("sys.argspec", "Return the parameters of execution functions.", describe(func(f *env.Func) any { return f.Argspec() })),
		function.Define("sys.list_functions", "Return the names of execution functions.", func(_ context.Context, e *Env, a NameArgs) ([]string, error) {
			return a.Select(e.Names()), nil
		}),
		function.Define("sys.list_modules", "Return the names of execution modules.", func(_ context.Context, e *Env, a NameArgs) ([]string, error) {
			return a.Select(modulesOf(e.Names())), nil
		}),
	}
}
