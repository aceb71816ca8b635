package apply

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/extension"
	"github.com/natron-salt/natron/minion/internal/modules"
	"github.com/natron-salt/natron/minion/internal/states"
)

// stateHelp returns the help of every state function by name, those of extensions included.
func stateHelp(e *env.Env) (names []string, help map[string]string) {
	help = map[string]string{}
	for _, name := range states.Table().Names() {
		f, _ := states.Table().Lookup(name)
		names, help[name] = append(names, name), f.Help()
	}
	for _, program := range e.Extensions().All(extension.States) {
		offered, _ := program.Functions() // a state that uses it is told why it has none
		for fun, text := range offered.All() {
			name := program.Name + "." + value.Str(fun)
			names, help[name] = append(names, name), value.Str(text)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), help
}

// Descriptions returns the functions of sys that tell about states.
func Descriptions() []*env.Func {
	return []*env.Func{
		function.Define("sys.list_state_functions", "Return the names of state functions.", func(_ context.Context, e *env.Env, a modules.NameArgs) ([]string, error) {
			names, _ := stateHelp(e)
			return a.Select(names), nil
		}),
		function.Define("sys.list_state_modules", "Return the names of state modules.", func(_ context.Context, e *env.Env, a modules.NameArgs) ([]string, error) {
			names, _ := stateHelp(e)
			for i, name := range names {
				names[i], _, _ = strings.Cut(name, ".")
			}
			return a.Select(slices.Compact(names)), nil
		}),
		function.Define("sys.state_doc", "Return the help of state functions.", func(_ context.Context, e *env.Env, a modules.NameArgs) (*value.Dict, error) {
			names, help := stateHelp(e)
			found := value.NewDict()
			for _, name := range a.Select(names) {
				found.Set(name, help[name])
			}
			return found, nil
		}),
	}
}
