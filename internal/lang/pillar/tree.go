package pillar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// maxIncludeDepth bounds a chain of includes.
const maxIncludeDepth = 200

// tree compiles one set of roots for one job.
type tree struct {
	*Job
	files       *fileserver.Server
	rooted      []string           // the environments that have roots
	envs        []string           // those, after base
	optional    map[[2]string]bool // environment and SLS name, under ignore_missing
	targetIndex map[[2]string]int
	states      map[string][]string    // the SLS names of each environment listed so far
	rendered    map[string]*value.Dict // in the current environment, without their includes
}

func (j *Job) rootsTree() *tree {
	envs, _ := j.compiler.roots.Envs()
	if i := slices.Index(envs, fileserver.AnyEnv); i >= 0 {
		envs = slices.Delete(envs, i, i+1)
		if env := cmp.Or(j.Pillarenv, j.Saltenv, "base"); !slices.Contains(envs, env) {
			envs = append(envs, env)
		}
	}
	return j.newTree(fileserver.New(j.compiler.roots), envs)
}

func (j *Job) newTree(files *fileserver.Server, envs []string) *tree {
	t := &tree{
		Job: j, files: files, rooted: envs,
		envs:     append([]string{"base"}, slices.DeleteFunc(slices.Clone(envs), func(e string) bool { return e == "base" })...),
		optional: map[[2]string]bool{}, targetIndex: map[[2]string]int{}, states: map[string][]string{},
	}
	j.Scope.Files = t.read
	return t
}

func (t *tree) read(_ context.Context, env, name string) (text, path string, err error) {
	if !slices.Contains(t.rooted, env) {
		return "", "", fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	return t.files.Text(env, name)
}

func slsFiles(sls string) [2]string {
	path := strings.ReplaceAll(sls, ".", "/")
	return [2]string{path + ".sls", path + "/init.sls"}
}

func (t *tree) find(ctx context.Context, env, sls string) (src render.Source, err error) {
	src = render.Source{Saltenv: env, SLS: sls}
	for _, name := range slsFiles(sls) {
		if src.Text, src.Path, err = t.read(ctx, env, name); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return src, err
}

// existing returns the SLS names that match a pattern.
func (t *tree) existing(env, pattern string) []string {
	if !slices.Contains(t.rooted, env) || strings.Contains(pattern, "/") {
		return nil
	}
	if !fnmatch.HasWildcard(pattern) {
		for _, name := range slsFiles(pattern) {
			if f, err := t.files.Find(env, "|"+name); f != nil || err != nil { // reading it reports the error
				return []string{pattern}
			}
		}
		return nil
	}
	states, listed := t.states[env]
	if !listed {
		files, err := t.files.Files(env, "")
		if err != nil {
			t.reportFailure(fmt.Sprintf("Listing environment '%s'", env), err)
		}
		for _, file := range files {
			if name, ok := strings.CutSuffix(file, ".sls"); ok {
				states = append(states, strings.ReplaceAll(strings.TrimSuffix(name, "/init"), "/", "."))
			}
		}
		slices.Sort(states)
		states = slices.Compact(states)
		t.states[env] = states
	}
	return fnmatch.Filter(pattern, states)
}

// render merges the SLS files that top gives the minion into pillar.
func (t *tree) render(ctx context.Context, top []topEnv, pillar *value.Dict) *value.Dict {
	matches := t.matches(top)
	order := texts(t.Opts.Get("env_order"))
	rank := func(e envStates) uint { return uint(slices.Index(order, e.name)) } // unlisted ones go last
	slices.SortStableFunc(matches, func(a, b envStates) int { return cmp.Compare(rank(a), rank(b)) })
	for _, env := range matches {
		t.rendered = map[string]*value.Dict{}
		for _, pattern := range env.states {
			if !slices.Contains(t.envs, env.name) {
				t.report("No matching pillar environment for environment '%s' found", env.name)
			}
			names := []string{pattern}
			if fnmatch.HasWildcard(pattern) {
				if found := t.existing(env.name, pattern); found != nil {
					names = found
				}
			}
			for _, sls := range names {
				t.Merge(pillar, t.renderSLS(ctx, env.name, sls, nil, 0))
			}
		}
	}
	return pillar
}

// renderSLS returns one file merged with its includes, or nil.
func (t *tree) renderSLS(ctx context.Context, env, sls string, defaults *value.Dict, depth int) *value.Dict {
	src, err := t.find(ctx, env, sls)
	if errors.Is(err, fs.ErrNotExist) {
		if !t.optional[[2]string{env, sls}] && slices.Contains(t.rooted, env) {
			t.report("Specified SLS '%s' in environment '%s' is not available on the salt master", sls, env)
		}
		return nil
	}
	t.rendered[sls] = nil
	if depth > maxIncludeDepth {
		err = fmt.Errorf("includes nest deeper than %d", maxIncludeDepth)
	}
	var data any
	if err = cmp.Or(err, context.Cause(ctx)); err == nil {
		src.Vars = defaults
		data, err = t.Scope.Render(ctx, src)
	}
	if err != nil {
		t.reportFailure(fmt.Sprintf("Rendering SLS '%s'", sls), err)
		return nil
	}
	state, ok := data.(*value.Dict)
	if !ok && value.Truth(data) {
		t.report("SLS '%s' does not render to a dictionary", sls)
	}
	includes, ok := state.Get("include").(*value.List)
	if ok {
		state.Delete("include")
	} else if state.Has("include") {
		t.report("Include Declaration in SLS '%s' is not formed as a list", sls)
	}
	t.rendered[sls] = state.Copy()
	if !ok {
		return state
	}
	included := t.include(ctx, src, includes.Items, depth)
	layers := append(slices.Clone(included), state)
	if t.compiler.enabled("pillar_includes_override_sls") {
		layers = append([]*value.Dict{state}, included...)
	}
	for _, layer := range layers[1:] {
		t.Merge(layers[0], layer)
	}
	return layers[0]
}

// include renders what a file includes, in order. As in Salt, one include's
// defaults stay in force for the plain includes after it and below it.
func (t *tree) include(ctx context.Context, from render.Source, includes []any, depth int) []*value.Dict {
	var layers []*value.Dict
	defaults := from.Vars
	for _, item := range includes {
		var options *value.Dict
		if d, ok := item.(*value.Dict); ok && d.Len() > 0 {
			item, _ = d.At(0)
			options = d.Dict(item)
			defaults = options.Dict("defaults")
		}
		pattern, ok := item.(string)
		if !ok {
			t.report("Include Declaration in SLS '%s' holds a %s in place of a name", from.SLS, value.TypeName(item))
			continue
		}
		for _, sls := range t.includedNames(from, pattern) {
			layer, seen := t.rendered[sls]
			if seen {
				layer = layer.Copy()
			} else {
				layer = t.renderSLS(ctx, from.Saltenv, sls, defaults, depth+1)
			}
			if layer.Len() == 0 {
				continue
			}
			if key := options.Get("key"); value.Truth(key) {
				layer = nest(value.Str(key), layer)
			}
			layers = append(layers, layer)
		}
	}
	return layers
}

// nest returns a dict that holds v at a path such as "a:b".
func nest(path string, v any) *value.Dict {
	for _, key := range slices.Backward(strings.Split(path, ":")) {
		v = value.NewDict(key, v)
	}
	return v.(*value.Dict)
}

// includedNames reads a name twice, as Salt does: from the root, and then as
// written. So ".users" also includes a users.sls at the root.
func (t *tree) includedNames(from render.Source, pattern string) []string {
	names := t.existing(from.Saltenv, strings.ReplaceAll(strings.TrimLeft(pattern, "."), "/", "."))
	if relative, ok := strings.CutPrefix(pattern, "."); ok {
		parts := strings.Split(from.SLS, ".")
		if !strings.HasSuffix(from.Path, strings.Join(parts, "/")+"/init.sls") {
			parts = parts[:len(parts)-1]
		}
		pattern = strings.Join(append(parts, relative), ".")
	}
	if names = append(names, t.existing(from.Saltenv, pattern)...); len(names) == 0 {
		return []string{pattern}
	}
	return names
}
