// Package pillar compiles a minion's pillar from top files, SLS files and
// external sources, as salt/pillar/__init__.py does.
//
// A [Compiler] is safe for concurrent use, and no compilation shares a value with
// another. Whatever fails leaves a line in the pillar's _errors. That line holds
// no file content unless pillar_safe_render_error is off; the cause goes to the log.
package pillar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/value"
)

// Timeout bounds one compilation.
const Timeout = 5 * time.Minute

var errLate = fmt.Errorf("the compilation passed its time limit of %v", Timeout)

// Options configure a [Compiler].
type Options struct {
	// Opts is the config of the master, or of a masterless minion, with its paths
	// resolved. It supplies pillar_roots, ext_pillar and the other settings, and
	// templates see a copy as opts. It must not change afterwards.
	Opts *value.Dict
	// Functions returns the salt[...] functions for one compilation. They are to
	// work on job.Opts, job.Grains and job.Pillar, and to read files through job.Scope.
	Functions func(job *Job) render.Functions
	// Sources adds kinds of ext_pillar to the built-in ones.
	Sources map[string]SourceFactory
	// Python runs the sources that are not built in. It may be nil.
	Python *pyhost.Host
	// Masterless orders an override after the files, where a master puts it before them too.
	// It wins either way: only the order of keys and of merged lists differs.
	Masterless bool
	Log        hclog.Logger
}

// Request says whose pillar to compile. Only ID is needed. Nothing in it is changed.
type Request struct {
	ID                 string
	Grains             *value.Dict
	Saltenv, Pillarenv string
	Override           *value.Dict // pillar= on the command line
	Ext                *value.Dict // an ext_pillar on demand, as from pillar.ext
	ExtraMinionData    *value.Dict
	CleanCache         bool // compile even if pillar_cache holds an answer
	// Failed, if it is set, hears the cause behind a line of _errors. The cause may hold a secret.
	Failed func(line string, cause error)
}

// Compiler compiles pillars under one config.
type Compiler struct {
	Options
	roots       *fileserver.Roots
	sources     []namedSource
	strategy    value.Strategy
	mergeLists  bool
	cache       cache
	pythonSlots chan struct{}
}

// New checks the settings. An ext_pillar that cannot be set up does not fail
// here: it is logged, and stands in the _errors of every pillar.
func New(opts Options) (*Compiler, error) {
	if opts.Log == nil {
		opts.Log = hclog.NewNullLogger()
	}
	c := &Compiler{Options: opts, strategy: value.Strategy(opts.Opts.Text("pillar_source_merging_strategy"))}
	if !c.strategy.Known() {
		return nil, fmt.Errorf("pillar_source_merging_strategy: %s is unknown; use smart, recurse, aggregate, overwrite or none", c.strategy)
	}
	c.pythonSlots = make(chan struct{}, MaxInPython)
	c.mergeLists = c.enabled("pillar_merge_lists")
	envs, err := fileserver.ParseRoots(opts.Opts.Dict("pillar_roots"))
	if err != nil {
		return nil, fmt.Errorf("pillar_roots: %w", err)
	}
	c.roots, err = fileserver.NewRoots(fileserver.RootsOptions{
		Envs: envs, IgnoreGlob: texts(opts.Opts.Get("file_ignore_glob")), IgnoreRegex: texts(opts.Opts.Get("file_ignore_regex")),
	})
	if err != nil {
		return nil, err
	}
	c.sources = c.configuredSources()
	return c, nil
}

// Roots returns the files of pillar_roots.
func (c *Compiler) Roots() *fileserver.Roots { return c.roots }

func (c *Compiler) enabled(option string) bool { return value.Truth(c.Opts.Get(option)) }

// texts reads an option that is one text or a list of them.
func texts(option any) []string {
	items, ok := value.Items(option)
	if !ok && value.Truth(option) {
		items = []any{option}
	}
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = value.Str(item)
	}
	return out
}

// Job is one compilation, as sources and functions see it. Its dicts are its own.
type Job struct {
	Request
	// Opts is the config, with this minion's id, grains and environments. Only its top level is the job's own.
	Opts *value.Dict
	// Pillar is the pillar so far, which templates see. SLS files join it only once all are rendered.
	Pillar *value.Dict
	// Scope renders with this minion's data, and imports from the tree being compiled.
	Scope *render.Scope
	Log   hclog.Logger

	compiler *Compiler
	errors   []string
}

func (c *Compiler) newJob(req Request) *Job {
	if req.Pillarenv == "" && c.enabled("pillarenv_from_saltenv") {
		req.Pillarenv = req.Saltenv
	}
	req.Saltenv = cmp.Or(req.Saltenv, c.Opts.Text("saltenv"))
	req.Pillarenv = cmp.Or(req.Pillarenv, c.Opts.Text("pillarenv"))
	req.Grains = req.Grains.Copy()
	j := &Job{Request: req, Opts: c.Opts.Clone(), Pillar: &value.Dict{}, Log: c.Log.With("minion", req.ID), compiler: c}
	orNone := func(s string) any {
		if s == "" {
			return nil
		}
		return s
	}
	j.Opts.Delete("pillar")
	j.Opts.Update(value.NewDict("id", req.ID, "minion_id", req.ID, "grains", req.Grains, "file_client", "local",
		"saltenv", orNone(req.Saltenv), "pillarenv", orNone(req.Pillarenv)))
	j.Scope = &render.Scope{Opts: j.Opts, Grains: j.Grains, Pillar: j.Pillar, Owned: true, Log: j.Log}
	if c.Functions != nil {
		j.Scope.Functions = c.Functions(j)
	}
	return j
}

// Merge merges src into dest by the configured strategy. Dest takes over src's parts.
func (j *Job) Merge(dest, src *value.Dict) {
	value.MergeInto(dest, src, j.compiler.strategy, j.compiler.mergeLists)
}

// report adds a line that is safe to show to the minion.
func (j *Job) report(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	j.Log.Error("pillar error: " + message)
	j.errors = append(j.errors, message)
}

// reportFailure adds "WHAT failed", and the cause only where that is allowed.
func (j *Job) reportFailure(what string, cause error) {
	j.Log.Error(fmt.Sprintf("%s failed, render error:\n%s", what, loggable(cause)))
	if j.safeErrors() {
		j.fail(what+" failed. Please see master log for details.", cause)
	} else {
		j.fail(fmt.Sprintf("%s failed, render error:\n%s", what, cause), cause)
	}
}

func (j *Job) fail(line string, cause error) {
	if j.errors = append(j.errors, line); j.Failed != nil {
		j.Failed(line, cause)
	}
}

func (j *Job) safeErrors() bool { return j.Opts.Get("pillar_safe_render_error") != false }

// loggable leaves out rendered text, which may hold a secret.
func loggable(err error) string {
	if fault, ok := errors.AsType[*render.DataError](err); ok {
		return strings.Replace(err.Error(), fault.Error(), fault.Brief(), 1)
	}
	return err.Error()
}

// Compile returns the minion's pillar, which the caller may keep and change.
func (c *Compiler) Compile(ctx context.Context, req Request) *value.Dict {
	if c.enabled("pillar_cache") && req.Ext.Len() == 0 {
		return c.cached(ctx, req)
	}
	return c.compile(ctx, req)
}

func (c *Compiler) compile(ctx context.Context, req Request) *value.Dict {
	ctx, end := c.beginUnit(ctx)
	defer end()
	ctx, cancel := context.WithTimeoutCause(WithNesting(ctx, Nesting(ctx)+1), Timeout, errLate)
	defer cancel()
	j := c.newJob(req)
	t := j.rootsTree()
	top := t.top(ctx)
	topErrors := j.errors
	j.errors = nil
	seed := &value.Dict{}
	if !c.Masterless {
		seed = req.Override.Copy()
	}
	if c.enabled("ext_pillar_first") {
		j.runSources(ctx)
		j.Merge(j.Pillar, t.render(ctx, top, seed))
	} else {
		j.Pillar.Update(t.render(ctx, top, seed))
		j.runSources(ctx)
	}
	j.errors = append(j.errors, topErrors...)
	if c.enabled("pillar_opts") {
		j.Pillar.Set("master", j.Opts.Copy())
	}
	j.Merge(j.Pillar, req.Override.Copy())
	if !value.Within(j.Pillar, MaxSize) {
		j.Pillar.Clear()
		j.report("The pillar is larger than %d MiB, or holds itself", MaxSize>>20)
	}
	j.decrypt(ctx)
	if errors.Is(context.Cause(ctx), errLate) { // a function that was cut short may have given a template half an answer
		j.report("The pillar passed its time limit of %v: look for a slow function in its templates, or a slow ext_pillar", Timeout)
	}
	if len(j.errors) > 0 {
		j.Pillar.Set("_errors", value.StringList(j.errors))
	}
	return j.Pillar
}

// MaxSize bounds one pillar, in bytes of keys and values.
const MaxSize = 128 << 20

// Top returns the merged top files as they render for the minion, and the errors met on the way.
func (c *Compiler) Top(ctx context.Context, req Request) (*value.Dict, []string) {
	ctx, end := c.beginUnit(ctx)
	defer end()
	ctx, cancel := context.WithTimeoutCause(WithNesting(ctx, Nesting(ctx)+1), Timeout, errLate)
	defer cancel()
	j, out := c.newJob(req), &value.Dict{}
	for _, env := range j.rootsTree().top(ctx) {
		targets := &value.Dict{}
		for _, entry := range env.entries {
			items := value.StringList(entry.states)
			if entry.matcher != "" {
				items.Items = slices.Insert(items.Items, 0, any(value.NewDict("match", entry.matcher)))
			}
			targets.Set(entry.target, items)
		}
		out.Set(env.name, targets)
	}
	return out, j.errors
}

// decrypt applies decrypt_pillar.
func (j *Job) decrypt(ctx context.Context) {
	option := j.Opts.Get("decrypt_pillar")
	paths, ok := option.(*value.Dict)
	if !ok {
		paths = &value.Dict{}
		items, _ := value.Items(option)
		for _, item := range items {
			if d, ok := item.(*value.Dict); ok {
				paths.Update(d)
			} else {
				paths.Set(value.Str(item), nil)
			}
		}
	}
	if value.Truth(option) && paths.Len() == 0 {
		j.report("decrypt_pillar config option is malformed")
	}
	renderers := []string{"gpg"}
	if listed := texts(j.Opts.Get("decrypt_pillar_renderers")); len(listed) > 0 {
		renderers = listed
	}
	delimiter := cmp.Or(j.Opts.Text("decrypt_pillar_delimiter"), ":")
	for path := range paths.All() {
		keys := strings.Split(value.Str(path), delimiter)
		parent, last := j.Pillar, keys[len(keys)-1]
		for _, key := range keys[:len(keys)-1] {
			parent = parent.Dict(key)
		}
		if parent.Get(last) == nil {
			continue
		}
		name := cmp.Or(paths.Text(path), j.Opts.Text("decrypt_pillar_default"), "gpg")
		if !slices.Contains(renderers, name) {
			j.report("Failed to decrypt pillar key '%s': '%s' is not a valid decryption renderer. Valid choices are: %s",
				path, name, strings.Join(renderers, ", "))
		} else if plain, err := j.Scope.Chain(ctx, name, parent.Get(last), render.Source{Name: "decrypt_pillar"}); err != nil {
			j.Log.Error("cannot decrypt pillar", "key", path, "error", err)
			j.fail(fmt.Sprintf("Failed to decrypt pillar key '%s': Please see master log for details.", path), err)
		} else {
			parent.Set(last, plain)
		}
	}
}
