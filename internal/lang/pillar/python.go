package pillar

import (
	"context"
	"errors"
	"fmt"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

// MaxInPython bounds the compilations that have a Python process at once. Further ones wait.
const MaxInPython = 64

// beginUnit gives a compilation a Python process of its own, should it need one.
func (c *Compiler) beginUnit(ctx context.Context) (context.Context, func()) {
	limits := pyhost.Limits{CallTimeout: SourceTimeout}
	if Nesting(ctx) == 0 { // one that another waits for must not wait for that one's slot
		limits.Slots = c.pythonSlots
	}
	return pyhost.Begin(ctx, limits)
}

// chosen returns the source that serves an entry of ext_pillar now. A sync may change that.
func (c *Compiler) chosen(s namedSource) (Source, error) {
	if errors.Is(s.broken, ErrNoSuchSource) && c.Python.Available() {
		return pythonSource{s.name, s.config}, nil
	}
	own, err := c.Python.Resolve(pyhost.Pillar, s.name+".ext_pillar", true)
	switch {
	case err != nil:
		return nil, err
	case own != nil:
		return pythonSource{s.name, s.config}, nil
	}
	return s.source, s.broken
}

// fault returns why an entry of ext_pillar cannot be served, or nil.
func (c *Compiler) fault(s namedSource) error {
	source, err := c.chosen(s)
	if _, isPython := source.(pythonSource); isPython {
		_, err = c.Python.Resolve(pyhost.Pillar, s.name+".ext_pillar", false)
	}
	return asNoSuchSource(err)
}

// PythonSources returns the names of the entries of ext_pillar that run in Python.
func (c *Compiler) PythonSources() (names []string) {
	for _, s := range c.sources {
		source, _ := c.chosen(s) // Broken tells
		if _, isPython := source.(pythonSource); isPython && c.fault(s) == nil {
			names = append(names, s.name)
		}
	}
	return names
}

func asNoSuchSource(err error) error {
	if errors.As(err, new(*function.UnavailableError)) {
		return fmt.Errorf("%w: %w", ErrNoSuchSource, err)
	}
	return err
}

// pythonSource is an ext_pillar of the operator's, of the installed Salt or of an extension.
type pythonSource struct {
	name   string
	config any
}

func (s pythonSource) Pillar(ctx context.Context, job *Job) (*value.Dict, error) {
	reply, err := job.compiler.Python.Call(ctx, pyhost.Call{
		Name: "ext_pillar " + s.name, Op: "ext_pillar", View: job.Scope.PythonView(),
		Args: value.NewDict("name", s.name, "config", s.config, "minion", job.ID, "extra_minion_data", job.ExtraMinionData),
	})
	if err != nil {
		return nil, asNoSuchSource(err)
	}
	parts := pyhost.Values(value.AsList(reply))
	pyhost.Replace(job.Pillar, parts.At(1))
	if parts.Dict(0) == nil && value.Truth(parts.At(0)) {
		return nil, fmt.Errorf("its answer is a %s, and must be a dictionary", value.TypeName(parts.At(0)))
	}
	return parts.Dict(0), nil
}
