package pillar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// Source is one entry of ext_pillar. It is called from many goroutines.
type Source interface {
	// Pillar returns what to merge over job.Pillar, which takes it over. It may be nil.
	Pillar(ctx context.Context, job *Job) (*value.Dict, error)
}

// SourceFactory sets up a source from what stands under its name in ext_pillar.
type SourceFactory func(config any, opts Options) (Source, error)

// SourceFunc makes a function a [Source].
type SourceFunc func(ctx context.Context, job *Job) (*value.Dict, error)

// Pillar calls f.
func (f SourceFunc) Pillar(ctx context.Context, job *Job) (*value.Dict, error) { return f(ctx, job) }

type namedSource struct {
	name   string
	config any
	source Source
	broken error
}

// ErrNoSuchSource is the fault of an ext_pillar of an unknown kind.
var ErrNoSuchSource = errors.New("it is not available here")

func (c *Compiler) newSource(name string, config any) namedSource {
	factory := c.Sources[name]
	if factory == nil {
		factory = builtinSource(name)
	}
	if factory == nil {
		missing := ErrNoSuchSource
		if _, err := c.Python.Interpreter(); err != nil {
			missing = fmt.Errorf("%w, and %w", missing, err)
		}
		return namedSource{name: name, config: config, broken: missing}
	}
	source, err := factory(config, c.Options)
	return namedSource{name, config, source, err}
}

func (c *Compiler) configuredSources() []namedSource {
	option := c.Opts.Get("ext_pillar")
	entries, ok := value.Items(option)
	if !ok && value.Truth(option) || slices.ContainsFunc(entries, func(e any) bool { return value.TypeName(e) != "dict" }) {
		c.Log.Error("ext_pillar must be a list, with items of the form 'name: settings'")
		return []namedSource{{}}
	}
	var sources []namedSource
	for _, entry := range entries {
		for name, config := range entry.(*value.Dict).All() {
			if slices.Contains(texts(c.Opts.Get("exclude_ext_pillar")), value.Str(name)) {
				continue
			}
			s := c.newSource(value.Str(name), config)
			mayBePython := errors.Is(s.broken, ErrNoSuchSource) || c.Python.OwnFile(pyhost.Pillar, s.name) != ""
			if s.broken != nil && (!mayBePython || !c.Python.Available()) {
				c.Log.Error("every pillar will carry an error, since an ext_pillar cannot be set up", "name", name, "error", s.broken)
			}
			sources = append(sources, s)
		}
	}
	return sources
}

// Broken yields each ext_pillar that could not be set up, with the reason.
func (c *Compiler) Broken() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, s := range c.sources {
			if err := c.fault(s); err != nil && !yield(s.name, err) {
				return
			}
		}
	}
}

// Close ends the connections that sources hold.
func (c *Compiler) Close() error {
	var errs []error
	for _, s := range c.sources {
		errs = append(errs, s.close())
	}
	return errors.Join(errs...)
}

func (s namedSource) close() error {
	if closer, ok := s.source.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (j *Job) runSources(ctx context.Context) {
	j.Merge(j.Pillar, j.Override.Copy())
	sources := slices.Clip(j.compiler.sources)
	for name, config := range j.Ext.All() {
		if slices.Contains(texts(j.Opts.Get("on_demand_ext_pillar")), value.Str(name)) {
			s := j.compiler.newSource(value.Str(name), config)
			defer func() { _ = s.close() }() // its answer is in by then
			sources = append(sources, s)
		} else {
			j.report("ext_pillar %.100s is not allowed on demand; the master's on_demand_ext_pillar does not list it", value.Repr(name))
		}
	}
	for _, s := range sources {
		if s.name == "" {
			j.report(`The "ext_pillar" option is malformed`)
			continue
		}
		var data *value.Dict
		source, err := j.compiler.chosen(s)
		if err == nil {
			data, err = source.Pillar(ctx, j)
		}
		if err == nil {
			j.Merge(j.Pillar, data)
			continue
		}
		j.Log.Error("ext_pillar failed", "name", s.name, "error", loggable(err))
		shown := err.Error()
		if j.safeErrors() {
			shown = "Please see master log for details."
			if errors.Is(err, ErrNoSuchSource) {
				shown = ErrNoSuchSource.Error() + ". " + shown
			}
		}
		j.fail(fmt.Sprintf("Failed to load ext_pillar %s: %s", s.name, shown), err)
	}
}

// Arguments binds a source's config to its parameters as Salt does: a dict by
// name, a list by position, and anything else to the first.
func Arguments(config any, params ...string) (*value.Dict, error) {
	if named, ok := config.(*value.Dict); ok {
		for key := range named.All() {
			if !slices.Contains(params, value.Str(key)) {
				return nil, fmt.Errorf("there is no setting %s; there are %v", value.Repr(key), params)
			}
		}
		return named, nil
	}
	items, ok := value.Items(config)
	if !ok {
		items = []any{config}
	}
	if len(items) > len(params) {
		return nil, fmt.Errorf("it has %d settings, but takes only %v", len(items), params)
	}
	named := &value.Dict{}
	for i, item := range items {
		named.Set(params[i], item)
	}
	return named, nil
}

func builtinSource(name string) SourceFactory {
	return map[string]SourceFactory{
		"git": newGit, "file_tree": newFileTree, "stack": newStack, "nodegroups": newNodegroups, "gpg": newGPG,
		"cmd_json": newCommand(pyjson.Loads, false), "cmd_yaml": newCommand(yaml.Load, true), "exec": newExec,
		"http_json": newHTTP(pyjson.Loads), "http_yaml": newHTTP(yaml.Load),
		"extra_minion_data_in_pillar": newExtraMinionData,
	}[name]
}
