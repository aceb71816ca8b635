package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// pythonOutputTimeout bounds one call of an outputter in Python.
const pythonOutputTimeout = 5 * time.Minute

// inPython reports whether an outputter is the operator's own, or one that only the installed Salt has.
func (p *Printer) inPython(name string) bool {
	if p.lastName != name {
		builtIn := name == "grains" || slices.Contains(output.Names(), name)
		described, _ := p.python.Resolve(pyhost.Output, name+".output", builtIn) // Go then names the unknown outputter
		p.lastName, p.lastInPython = name, described != nil
	}
	return p.lastInPython
}

// formatInPython keeps one process for all of a command's results.
func (p *Printer) formatInPython(name string, data any) (string, error) {
	if p.pythonUnit == nil {
		p.pythonUnit, p.endPythonUnit = pyhost.Begin(context.Background(), pyhost.Limits{CallTimeout: pythonOutputTimeout})
	}
	opts := value.NewDict("color", p.Options.Color, "output", name)
	if p.Options.Indent != nil {
		opts.Set("output_indent", *p.Options.Indent)
	}
	result, err := p.python.Invoke(p.pythonUnit, pyhost.Invocation{
		Kind: pyhost.Output, Name: name + ".output", Args: function.Args{Positional: []any{data}},
		View: pyhost.View{Opts: opts}, Stdout: p.Out,
	})
	text, _ := value.Text(result.Value)
	return strings.TrimRightFunc(text, pytext.IsSpace), err
}
