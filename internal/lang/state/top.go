package state

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// Match is the SLS names, possibly globs, that apply from one environment.
type Match struct {
	Env string
	SLS []string
}

// Matches is what a top file assigns to one minion, in order.
type Matches []Match

// Add appends names to an environment, which it creates if need be.
func (m *Matches) Add(env string, names ...string) {
	i := slices.IndexFunc(*m, func(match Match) bool { return match.Env == env })
	if i < 0 {
		i, *m = len(*m), append(*m, Match{Env: env})
	}
	(*m)[i].SLS = append((*m)[i].SLS, names...)
}

// Of returns the names of one environment, and whether it is there.
func (m Matches) Of(env string) ([]string, bool) {
	for _, match := range m {
		if match.Env == env {
			return match.SLS, true
		}
	}
	return nil, false
}

// Value returns the matches as state.show_top shows them.
func (m Matches) Value() *value.Dict {
	d := value.NewDict()
	for _, match := range m {
		d.Set(match.Env, value.StringList(match.SLS))
	}
	return d
}

// Merge returns m followed by the names of other that it lacks.
func (m Matches) Merge(other Matches) Matches {
	var all Matches
	for _, match := range m {
		all.Add(match.Env, match.SLS...)
	}
	for _, match := range other {
		have, _ := m.Of(match.Env)
		all.Add(match.Env, slices.DeleteFunc(slices.Clone(match.SLS), func(s string) bool { return slices.Contains(have, s) })...)
	}
	return all
}

// TopOptions say which top files count. The zero value is Salt's defaults.
type TopOptions struct {
	File       string   // state_top
	Env        string   // saltenv: read only this environment's top file, and only its section
	FileEnv    string   // state_top_saltenv: read only this environment's top file
	Strategy   string   // top_file_merging_strategy: merge, same or merge_all
	DefaultTop string   // default_top
	EnvOrder   []string // env_order
	// Match judges one target of the given type, such as compound or nodegroup.
	Match func(target, kind string) (bool, error)
}

// TopError says that a top file cannot be rendered.
type TopError struct{ Err error }

func (e *TopError) Error() string { return "Unable to render top file: " + e.Err.Error() }
func (e *TopError) Unwrap() error { return e.Err }

// envTops is the top file of one environment, and the files it includes.
type envTops struct {
	env   string
	files []*value.Dict
}

// Top reads and merges the top files, and returns what they assign to the minion.
func (c *Compiler) Top(ctx context.Context, opts TopOptions) (Matches, error) {
	tops, err := c.readTops(ctx, opts)
	if err != nil {
		return nil, &TopError{err}
	}
	top, err := mergeTops(tops, opts)
	if err != nil {
		return nil, &TopError{err}
	}
	var matches Matches
	var problems Errors
	var judge func(env string, target, entries any)
	judge = func(env string, target, entries any) {
		items, ok := value.Items(entries)
		if !ok {
			problems.add("Malformed topfile: state declarations for matcher %s in saltenv '%s' are not formed as a list (got %s)",
				value.Repr(target), env, value.TypeName(entries))
			return
		}
		matched, err := opts.Match(value.Str(target), cmp.Or(matcherOf(items).Text("match"), "compound"))
		if err != nil {
			problems.add("The top file target %s in saltenv '%s' is invalid: %v", value.Repr(target), env, err)
		}
		if !matched {
			return
		}
		matches.Add(env)
		for _, item := range items {
			entry, isDict := item.(*value.Dict)
			if item == nil || item == "" {
				problems.add("Environment %s contains an empty sls index", env)
			} else if !isDict {
				matches.Add(env, value.Str(item))
			}
			for key, v := range entry.All() {
				switch {
				case !value.Truth(v):
					problems.add("Improperly formatted top file matcher in saltenv %s: %s file", value.Repr(entry), value.Str(v))
				case key == "subfilter":
					for target, entries := range entry.Dict(key).All() {
						judge(env, target, entries)
					}
				case key != "match" && c.hasEnv(ctx, value.Str(key)):
					matches.Add(value.Str(key), value.Str(v))
				}
			}
		}
	}
	for env, targets := range top.All() {
		if opts.Env == "" || opts.Env == env {
			for target, entries := range targets.(*value.Dict).All() {
				judge(env.(string), target, entries)
			}
		}
	}
	return matches, problems.orNil()
}

// matcherOf returns the entry that names the kind of target, or nil.
func matcherOf(entries []any) (matcher *value.Dict) {
	for _, entry := range entries {
		if d, _ := entry.(*value.Dict); d.Has("match") {
			matcher = d
		}
	}
	return matcher
}

func (c *Compiler) readTops(ctx context.Context, opts TopOptions) ([]envTops, error) {
	envs := []string{cmp.Or(opts.Env, opts.FileEnv)}
	if envs[0] == "" {
		var err error
		if envs, err = c.Envs(ctx); err != nil {
			return nil, err
		}
		if len(opts.EnvOrder) > 0 {
			known := envs
			envs = slices.DeleteFunc(slices.Clone(opts.EnvOrder), func(env string) bool { return !slices.Contains(known, env) })
		}
	}
	path := strings.TrimLeft(strings.TrimPrefix(cmp.Or(opts.File, "top.sls"), "salt://"), "/")
	var all []envTops
	for _, env := range envs {
		tops := envTops{env: env}
		keep := func(name string, data any) error {
			d, ok := data.(*value.Dict)
			if !ok && value.Truth(data) {
				return fmt.Errorf("'%s:%s' does not render to a dictionary", env, name)
			}
			if d.Len() > 0 {
				tops.files = append(tops.files, d)
			}
			return nil
		}
		data, _, err := c.Files.Render(ctx, env, path, "")
		if err = cmp.Or(err, keep(path, data)); err != nil {
			return nil, err
		}
		main, _ := data.(*value.Dict)
		includes, _ := value.Items(main.Get("include"))
		for _, pattern := range includes {
			names, err := c.expand(ctx, env, value.Str(pattern))
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				data, _, err := c.renderSLS(ctx, env, name)
				if err = cmp.Or(err, keep(name, data)); err != nil {
					return nil, err
				}
			}
		}
		all = append(all, tops)
	}
	return all, nil
}

// mergeTops returns the targets of each environment, as a dict of dicts.
func mergeTops(all []envTops, opts TopOptions) (*value.Dict, error) {
	filesOf := func(env string) []*value.Dict {
		if i := slices.IndexFunc(all, func(t envTops) bool { return t.env == env }); i >= 0 {
			return all[i].files
		}
		return nil
	}
	top := value.NewDict()
	var problem error
	take := func(files []*value.Dict, only string) {
		for _, file := range files {
			for key, section := range file.All() {
				env := value.Str(key)
				if env == "include" || only != "" && env != only {
					continue
				}
				targets, ok := section.(*value.Dict)
				if !ok {
					problem = fmt.Errorf("No targets found for saltenv '%s'; its section must be a dictionary", env)
				}
				if !top.Has(env) {
					top.Set(env, value.NewDict())
				}
				for target, entries := range targets.All() {
					if earlier, ok := top.Dict(env).Lookup(target); ok && opts.Strategy == "merge_all" {
						entries = joinEntries(earlier, entries)
					}
					top.Dict(env).Set(target, entries)
				}
			}
		}
	}
	switch opts.Strategy {
	case "merge_all":
		for _, tops := range all {
			take(tops.files, "")
		}
	case "same":
		for _, tops := range all {
			if tops.files == nil {
				tops.files = filesOf(cmp.Or(opts.DefaultTop, "base"))
			}
			take(tops.files, tops.env)
		}
	case "merge", "":
		take(filesOf("base"), "")
		for _, tops := range all {
			if !top.Has(tops.env) {
				take(tops.files, tops.env)
			}
		}
	default:
		problem = fmt.Errorf("top_file_merging_strategy is %q; use merge, same or merge_all", opts.Strategy)
	}
	return top, problem
}

// joinEntries merges the lists of one target from two top files. The later matcher wins.
func joinEntries(earlier, later any) *value.List {
	first, _ := value.Items(earlier)
	second, _ := value.Items(later)
	joined := value.NewList()
	if matcher := cmp.Or(matcherOf(second), matcherOf(first)); matcher != nil {
		joined.Append(matcher)
	}
	for _, entry := range slices.Concat(first, second) {
		if name, ok := entry.(string); ok && !contains(joined.Items, name) {
			joined.Append(name)
		}
	}
	return joined
}

func contains(items []any, v any) bool {
	return slices.ContainsFunc(items, func(item any) bool { return value.Equal(item, v) })
}

// expand returns the SLS names that a glob matches. A plain name stands for itself, and costs no listing.
func (c *Compiler) expand(ctx context.Context, env, pattern string) ([]string, error) {
	if !fnmatch.HasWildcard(pattern) {
		return []string{pattern}, nil
	}
	names, err := c.States(ctx, env)
	if found := fnmatch.Filter(pattern, names); len(found) > 0 || err != nil {
		return found, err
	}
	return []string{pattern}, nil
}
