package render

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

// Plugins is what a scope's [Functions] also offer where templates may use Python renderers and filters.
type Plugins interface {
	// PythonHost may return nil.
	PythonHost() *pyhost.Host
	// PythonView returns what a plug-in is to see.
	PythonView() pyhost.View
}

// PythonHost returns the scope's Python host, or nil.
func (s *Scope) PythonHost() *pyhost.Host {
	if plugins, ok := s.Functions.(Plugins); ok {
		return plugins.PythonHost()
	}
	return nil
}

// PythonView returns what a plug-in sees that is called for this scope.
func (s *Scope) PythonView() (view pyhost.View) {
	if plugins, ok := s.Functions.(Plugins); ok {
		view = plugins.PythonView()
	}
	view.Opts, view.Grains, view.Pillar = s.Opts, s.Grains, s.Pillar
	return view
}

// NoRendererError names a renderer that neither Natron nor its Python host has.
type NoRendererError struct{ Name, File, Reason string }

func (e *NoRendererError) Error() string {
	return fmt.Sprintf("the renderer %q is not available; Natron has jinja, yaml, json and gpg, and %s", e.Name, e.Reason)
}

// CheckPythonRenderer returns why a host cannot run a renderer that is not built in, as far as its name tells.
func CheckPythonRenderer(host *pyhost.Host, name, file string) error {
	if name == "pydsl" {
		return &NoRendererError{name, file, "this one needs Salt's own state compiler; write the file with py"}
	}
	if _, err := host.Interpreter(); err != nil {
		return &NoRendererError{name, file, err.Error()}
	}
	return nil
}

// isPython says who runs a renderer.
func (s *Scope) isPython(name, file string) (bool, error) {
	switch host := s.PythonHost(); name {
	case "jinja", "yaml", "json", "gpg":
		own, err := host.Resolve(pyhost.Renderers, name+".render", true)
		return own != nil, err
	default:
		return true, CheckPythonRenderer(host, name, file)
	}
}

func pythonSource(src *Source) *value.Dict {
	return value.NewDict("path", src.Path, "text", src.Text, "saltenv", src.saltenv(), "sls", src.SLS)
}

func (s *Scope) pythonStep(ctx context.Context, name, argument string, data any, src *Source) (any, error) {
	source := pythonSource(src)
	strategy := s.Opts.Text("pillar_source_merging_strategy")
	source.Set("merges_aggregates",
		strategy == "aggregate" || strategy == "smart" && strings.HasSuffix(s.Opts.Text("renderer"), "yamlex"))
	result, err := s.PythonHost().Call(ctx, pyhost.Call{
		Name: "the " + name + " renderer", Op: "render", View: s.PythonView(),
		Args: value.NewDict("name", name, "argline", argument, "data", data, "source", source, "keywords", src.Vars),
	})
	return result, pythonFault(err, name, src)
}

func (s *Scope) pythonTemplate(ctx context.Context, engine string, src *Source) (string, error) {
	if _, err := s.PythonHost().Interpreter(); err != nil {
		return "", fmt.Errorf("%s: the template engine %q is not available; Natron has jinja, and %w", src.name(), engine, err)
	}
	result, err := s.PythonHost().Call(ctx, pyhost.Call{
		Name: "the " + engine + " template", Op: "template", View: s.PythonView(),
		Args: value.NewDict("engine", engine, "source", pythonSource(src), "variables", src.Vars),
	})
	text, _ := value.Text(result)
	return text, pythonFault(err, engine, src)
}

func pythonFault(err error, renderer string, src *Source) error {
	if missing, ok := errors.AsType[*function.UnavailableError](err); ok {
		err = &NoRendererError{renderer, src.name(), strings.TrimSuffix("Salt cannot load it: "+missing.Reason, ": ")}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", src.name(), err)
	}
	return nil
}

// pythonFilter returns a Jinja filter of the operator's or of the installed Salt, or nil.
func (s *Scope) pythonFilter(name string) jinja.OutsideFilter {
	if !s.PythonHost().HasFilter(name) {
		return nil
	}
	return func(ctx context.Context, args []any, kwargs *value.Dict) (any, error) {
		return s.PythonHost().ApplyFilter(ctx, s.PythonView(), name, args, kwargs)
	}
}
