package roster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

// reader returns what reads one kind of roster.
func (r Roster) reader(name string) (func(context.Context, subject.Target) (*value.Dict, error), error) {
	builtIn := r.kinds()[name]
	described, err := r.Python.Resolve(pyhost.Roster, name+".targets", builtIn != nil)
	switch {
	case err != nil:
		return nil, fmt.Errorf("there is no roster %q: use flat, sshconfig, ansible or cache, "+
			"or make the roster file a program that prints the hosts (in Python, %w)", name, err)
	case described == nil:
		return builtIn, nil
	}
	return func(ctx context.Context, t subject.Target) (*value.Dict, error) { return r.askPython(ctx, name, t) }, nil
}

func (r Roster) askPython(ctx context.Context, name string, t subject.Target) (*value.Dict, error) {
	ctx, end := pyhost.Begin(ctx, pyhost.Limits{CallTimeout: programTimeout})
	defer end()
	result, err := r.Python.Invoke(ctx, pyhost.Invocation{
		Kind: pyhost.Roster, Name: name + ".targets", View: pyhost.View{Opts: value.NewDict("roster_file", r.File())},
		Args: function.Args{Positional: []any{t.Expression.Value(), cmp.Or(t.Type, "glob")}},
	})
	hosts, isDict := result.Value.(*value.Dict)
	if !isDict && value.Truth(result.Value) {
		return nil, fmt.Errorf("the roster %s must map ids to hosts, and gives a %s", name, value.TypeName(result.Value))
	}
	return hosts, err
}
