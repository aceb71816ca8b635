package state

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// Files is the tree that a Compiler reads.
type Files interface {
	Envs(ctx context.Context) ([]string, error)
	// List returns the paths of all files of an environment.
	List(ctx context.Context, env string) ([]string, error)
	// Render returns the data of the file at path, which holds the SLS of the given name ("" for a top file).
	// The caller may change the data.
	Render(ctx context.Context, env, path, sls string) (data any, found bool, err error)
}

// Compiler reads one tree for one run, from one goroutine.
type Compiler struct {
	Files Files
	// NoAutoOrder is state_auto_order: False.
	NoAutoOrder bool

	envs     []string
	states   map[string][]string
	rendered map[[2]string]bool // by environment and SLS
	numbered int
}

// firstOrder is the order number of the first state that has none of its own.
const firstOrder = 10000

// Envs returns the environments, base first.
func (c *Compiler) Envs(ctx context.Context) ([]string, error) {
	if c.envs == nil {
		envs, err := c.Files.Envs(ctx)
		if err != nil {
			return nil, err
		}
		c.envs = []string{"base"}
		for _, env := range envs {
			if !slices.Contains(c.envs, env) {
				c.envs = append(c.envs, env)
			}
		}
	}
	return c.envs, nil
}

// hasEnv assumes yes when the list cannot be had, so that the fetch which follows reports the real fault.
func (c *Compiler) hasEnv(ctx context.Context, env string) bool {
	if env == "base" {
		return true
	}
	envs, err := c.Envs(ctx)
	return err != nil || slices.Contains(envs, env) || slices.Contains(envs, "__env__")
}

// States returns the sorted SLS names of an environment.
func (c *Compiler) States(ctx context.Context, env string) ([]string, error) {
	if names, ok := c.states[env]; ok {
		return names, nil
	}
	paths, err := c.Files.List(ctx, env)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, path := range paths {
		if name, ok := strings.CutSuffix(path, ".sls"); ok {
			names = append(names, strings.ReplaceAll(strings.TrimSuffix(name, "/init"), "/", "."))
		}
	}
	slices.Sort(names)
	if c.states == nil {
		c.states = map[string][]string{}
	}
	c.states[env] = slices.Compact(names)
	return c.states[env], nil
}

// renderSLS returns an SLS's data and the path it came from, which is empty if there is none.
func (c *Compiler) renderSLS(ctx context.Context, env, name string) (data any, path string, err error) {
	stem := strings.ReplaceAll(name, ".", "/")
	for _, path := range []string{stem + ".sls", stem + "/init.sls"} {
		if data, found, err := c.Files.Render(ctx, env, path, name); found || err != nil {
			return data, path, err
		}
	}
	return nil, "", nil
}

// Render renders the matched SLS files and what they include. Its error is Errors.
func (c *Compiler) Render(ctx context.Context, matches Matches) (High, error) {
	r := c.newRendering(ctx, matches)
	high := value.NewDict()
	for _, match := range matches {
		if !c.hasEnv(ctx, match.Env) {
			r.problems.add("No matching salt environment for environment '%s' found", match.Env)
		}
		for _, pattern := range match.SLS {
			names, err := c.expand(ctx, match.Env, pattern)
			if err != nil {
				r.problems.add("Cannot list the SLS files of env '%s': %v", match.Env, err)
			}
			for _, name := range names {
				if part, found := r.load(sls{env: match.Env, name: name}); found {
					r.merge(high, part)
				} else {
					r.problems.add("No matching sls found for '%s' in env '%s'", name, match.Env)
				}
			}
		}
	}
	splitExtensions(high)
	return High{high}, r.problems.orNil()
}

// Adopt makes high data of an SLS that the caller has rendered, and renders what it includes.
func (c *Compiler) Adopt(ctx context.Context, env, name string, data any) (High, error) {
	r := c.newRendering(ctx, nil)
	high := r.adopt(sls{env: env, name: name}, data)
	splitExtensions(high)
	return High{high}, r.problems.orNil()
}

func (c *Compiler) newRendering(ctx context.Context, matches Matches) *rendering {
	c.rendered = map[[2]string]bool{}
	return &rendering{Compiler: c, ctx: ctx, matches: matches}
}

type rendering struct {
	*Compiler
	ctx      context.Context
	matches  Matches
	problems Errors
}

type sls struct {
	env, name, path string
	depth           int
}

// load returns the high data of an SLS and its includes; nil if it was loaded before.
func (r *rendering) load(file sls) (high *value.Dict, found bool) {
	key := [2]string{file.env, file.name}
	if r.rendered[key] {
		return nil, true
	}
	if file.depth > MaxIncludeDepth {
		r.problems.add("SLS '%s:%s' is included more than %d levels deep", file.env, file.name, MaxIncludeDepth)
		return nil, true
	}
	data, path, err := r.renderSLS(r.ctx, file.env, file.name)
	if path == "" {
		return nil, false
	}
	r.rendered[key], file.path = true, path
	if err != nil {
		r.problems.add("Rendering SLS '%s:%s' failed: %v", file.env, file.name, err)
		return nil, true
	}
	return r.adopt(file, data), true
}

func (r *rendering) adopt(file sls, data any) *value.Dict {
	high, ok := data.(*value.Dict)
	if !ok {
		if value.Truth(data) {
			r.problems.add("SLS %s does not render to a dictionary", file.name)
		}
		return value.NewDict()
	}
	list := func(key, label string) []any {
		v, present := high.Delete(key)
		items, ok := value.Items(v)
		if present && !ok {
			r.problems.add("%s Declaration in SLS %s is not formed as a list", label, file.name)
		}
		return items
	}
	includes := list("include", "Include")
	extension, extends := high.Delete("extend")
	excluding := high.Has("exclude")
	excludes := list("exclude", "Exclude")
	for _, id := range high.Keys() {
		if body := r.declaration(file, id, high.Get(id)); body != nil {
			high.Set(id, body)
		} else {
			high.Delete(id)
		}
	}
	own := high.Keys()
	if extends {
		high.Set(extendKey, value.NewList(r.extension(file, extension)))
	}
	if excluding {
		high.Set(excludeKey, value.NewList(excludes...))
	}
	for _, include := range includes {
		r.include(file, high, include)
	}
	for _, id := range own {
		r.number(high.Dict(id))
	}
	return high
}

// declaration returns the body of one ID in long form, marked with its file.
func (r *rendering) declaration(file sls, id, raw any) *value.Dict {
	if text, _ := raw.(string); strings.Contains(text, ".") {
		module, function, _ := strings.Cut(text, ".")
		return value.NewDict("__sls__", file.name, "__env__", file.env, module, value.NewList(function))
	}
	body, ok := raw.(*value.Dict)
	if !ok {
		r.problems.add("ID %s in SLS %s is not a dictionary", value.Str(id), file.name)
		return nil
	}
	return r.longForm(file, id, body)
}

// longForm turns "file.managed: [args]" into "file: [args, managed]". It copies
// what later stages change, since YAML anchors may share it between states.
func (r *rendering) longForm(file sls, id any, body *value.Dict) *value.Dict {
	long := body.Clone()
	seen := map[string]bool{}
	for key, v := range body.All() {
		args, isList := value.Items(v)
		module, function, short := strings.Cut(value.Str(key), ".")
		if !isList || strings.HasPrefix(module, "_") {
			continue
		}
		if seen[module] {
			r.problems.add("ID '%s' in SLS '%s' contains multiple state declarations of the same type", value.Str(id), file.name)
			continue
		}
		seen[module] = true
		list := value.NewList(slices.Clone(args)...)
		if short {
			long.Delete(key)
			list.Append(function)
		}
		long.Set(module, list)
	}
	if !long.Has("__sls__") {
		long.Set("__sls__", file.name)
	}
	if !long.Has("__env__") {
		long.Set("__env__", file.env)
	}
	return long
}

func (r *rendering) extension(file sls, raw any) *value.Dict {
	bodies, ok := raw.(*value.Dict)
	if !ok {
		r.problems.add("Extension value in SLS '%s' is not a dictionary", file.name)
	}
	extension := value.NewDict()
	for id := range bodies.All() {
		body := bodies.Dict(id)
		if body == nil {
			r.problems.add("Extension name '%s' in SLS '%s' is not a dictionary", value.Str(id), file.name)
			continue
		}
		body = body.Clone()
		body.Update(value.NewDict("__sls__", file.name, "__env__", file.env))
		extension.Set(id, r.longForm(file, id, body))
	}
	return extension
}

func (r *rendering) include(file sls, high *value.Dict, entry any) {
	env, pattern := file.env, value.Str(entry)
	if d, _ := entry.(*value.Dict); d.Len() > 0 {
		key, v := d.At(d.Len() - 1)
		env, pattern = value.Str(key), value.Str(v)
	}
	if !r.hasEnv(r.ctx, env) {
		r.problems.add("Nonexistent saltenv '%s' found in include of '%s' within SLS '%s:%s'", env, pattern, file.env, file.name)
		return
	}
	if rest := strings.TrimLeft(pattern, "."); rest != pattern {
		parts := strings.Split(file.name, ".")
		if strings.HasSuffix(file.path, "/init.sls") && parts[len(parts)-1] != "init" {
			parts = append(parts, "init")
		}
		keep := len(parts) - (len(pattern) - len(rest))
		if keep < 0 {
			r.problems.add("Attempted relative include of '%s' within SLS '%s:%s' goes beyond top level package ", pattern, file.env, file.name)
			return
		}
		pattern = strings.TrimSuffix(strings.Join(append(parts[:keep], rest), "."), ".")
	}
	names, err := r.expand(r.ctx, env, pattern)
	if err != nil {
		r.problems.add("Cannot list the SLS files of env '%s': %v", env, err)
	}
	for _, name := range names {
		part, found := r.load(sls{env: env, name: name, depth: file.depth + 1})
		if _, matched := r.matches.Of(env); !found && matched {
			r.problems.add("Specified SLS %s in saltenv %s is not available on the salt master or through a configured fileserver", name, env)
		} else if !found {
			r.problems.add("Unknown include: Specified SLS %s: %s is not available on the salt master in saltenv(s): %[1]s ", env, name)
		}
		for _, body := range (High{part}).bodies() {
			appendTo(body, "__sls_included_from__", file.name)
		}
		r.merge(high, part)
	}
}

// appendTo adds items to the list under key, as a new list.
func appendTo(d *value.Dict, key any, items ...any) {
	have, _ := value.Items(d.Get(key))
	d.Set(key, value.NewList(slices.Concat(have, items)...))
}

func (r *rendering) merge(high, part *value.Dict) {
	for _, key := range []string{extendKey, excludeKey} {
		if items, ok := value.Items(part.Get(key)); ok {
			appendTo(high, key, items...)
		}
	}
	for id, body := range part.All() {
		if id == extendKey || id == excludeKey {
			continue
		}
		if first, second := high.Dict(id), part.Dict(id); first != nil && !value.Equal(first, second) {
			r.problems.add("Detected conflicting IDs, SLS IDs need to be globally unique.\n"+
				"    The conflicting ID is '%s' and is found in SLS '%s:%s' and SLS '%s:%s'",
				value.Str(id), first.Text("__env__"), first.Text("__sls__"), second.Text("__env__"), second.Text("__sls__"))
		}
		high.Set(id, body)
	}
}

// number gives each state of a body that has no order the next one.
func (r *rendering) number(body *value.Dict) {
	if r.NoAutoOrder {
		return
	}
	for _, args := range modules(body) {
		if findArgument(args, "order") < 0 {
			args.Append(value.NewDict("order", firstOrder+r.numbered))
			r.numbered++
		}
	}
}

// splitExtensions leaves one ID in each entry of __extend__, and drops repeats.
func splitExtensions(high *value.Dict) {
	extensions, ok := value.Items(high.Get(extendKey))
	if !ok {
		return
	}
	split := value.NewList()
	alike := map[[2]string][]any{} // by ID and SLS
	for _, extension := range extensions {
		for id, body := range extension.(*value.Dict).All() {
			sls, _ := value.Traverse(body, "__sls__", "")
			key := [2]string{value.Str(id), value.Str(sls)}
			if entry := value.NewDict(id, body); !contains(alike[key], entry) {
				alike[key] = append(alike[key], entry)
				split.Append(entry)
			}
		}
	}
	high.Set(extendKey, split)
}
