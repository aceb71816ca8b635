package engines

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
)

// Python runs the engines that are not built in.
type Python struct {
	// Host may be nil.
	Host *pyhost.Host
	// Answers returns what an engine may ask for besides the host's own. It may be nil.
	Answers func() pyhost.Answers
}

// serves reports whether an engine is the operator's own, or one that Natron lacks.
func (p Python) serves(module string) bool {
	return builtIn()[module] == nil || p.Host.Available() && p.Host.OwnFile(pyhost.Engines, module) != ""
}

// newEngine does not look for the module yet, since a sync may still bring it.
func (p Python) newEngine(e entry) (engine, error) {
	if _, err := p.Host.Interpreter(); err != nil {
		return nil, fmt.Errorf("Natron has only %s, and %w",
			strings.Join(slices.Sorted(maps.Keys(builtIn())), ", "), err)
	}
	return func(ctx context.Context) error {
		in := pyhost.Invocation{
			Kind: pyhost.Engines, Name: e.module + ".start", Args: function.Args{Keywords: e.settings.Copy()},
		}
		if p.Answers != nil {
			in.View.Answers = p.Answers()
		}
		_, err := p.Host.Invoke(ctx, in)
		return err
	}, nil
}

// PythonModules returns the modules of the engines option that run in Python.
func PythonModules(option any, host *pyhost.Host) (modules []string) {
	entries, _ := parse(option) // New tells
	for _, e := range entries {
		if (Python{Host: host}).serves(e.module) {
			modules = append(modules, e.module)
		}
	}
	return modules
}
