package pillar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
)

// topEnv is one environment of the merged top files.
type topEnv struct {
	name    string
	entries []topEntry
}

type topEntry struct {
	target  any
	matcher string
	order   int
	states  []string
}

// top renders and merges the top files of all environments that count.
func (t *tree) top(ctx context.Context) []topEnv {
	envs := t.envs
	if t.Pillarenv != "" {
		envs = []string{t.Pillarenv}
	} else if t.compiler.strategy == value.NoMerge {
		envs = []string{cmp.Or(t.Saltenv, "base")}
	}
	name := strings.TrimLeft(strings.TrimPrefix(cmp.Or(t.Opts.Text("state_top"), "top.sls"), "salt://"), "/")
	var merged []topEnv
	for _, env := range envs {
		text, path, err := t.read(ctx, env, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var includes []string
		if err == nil {
			includes, err = t.mergeTop(ctx, &merged, render.Source{Text: text, Path: path, Saltenv: env})
		}
		if err != nil {
			t.reportFailure("Rendering Primary Top file", err)
		}
		for i, sls := range includes {
			if slices.Index(includes, sls) < i {
				continue
			}
			src, err := t.find(ctx, env, sls)
			if err == nil {
				src.SLS = ""
				_, err = t.mergeTop(ctx, &merged, src)
			}
			if err != nil {
				t.reportFailure("Rendering Top file "+sls, err)
			}
		}
	}
	for _, env := range merged {
		slices.SortStableFunc(env.entries, func(a, b topEntry) int { return cmp.Compare(a.order, b.order) })
	}
	return merged
}

// mergeTop adds one top file, in which a target replaces an earlier one of the
// same text. It returns the file's includes.
func (t *tree) mergeTop(ctx context.Context, merged *[]topEnv, src render.Source) ([]string, error) {
	data, err := t.Scope.Render(ctx, src)
	if err != nil {
		return nil, err
	}
	file, ok := data.(*value.Dict)
	if !ok {
		return nil, fmt.Errorf("%s must be a dictionary of environments, not a %s", src.Path, value.TypeName(data))
	}
	for key, body := range file.All() {
		if key == "include" {
			continue
		}
		name := value.Str(key)
		targets, ok := body.(*value.Dict)
		if !ok {
			return nil, fmt.Errorf("%s: environment %s must be a dictionary of targets, not a %s", src.Path, name, value.TypeName(body))
		}
		for tgt, items := range targets.All() {
			entry, err := t.topEntry(name, tgt, items)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", src.Path, err)
			}
			i := slices.IndexFunc(*merged, func(e topEnv) bool { return e.name == name })
			if i < 0 {
				i, *merged = len(*merged), append(*merged, topEnv{name: name})
			}
			env := &(*merged)[i]
			if at, seen := t.targetIndex[[2]string{name, value.Str(tgt)}]; seen {
				env.entries[at] = entry
			} else {
				t.targetIndex[[2]string{name, value.Str(tgt)}] = len(env.entries)
				env.entries = append(env.entries, entry)
			}
		}
	}
	return texts(file.Get("include")), nil
}

func (t *tree) topEntry(env string, tgt, body any) (topEntry, error) {
	entry := topEntry{target: tgt}
	items, ok := value.Items(body)
	if !ok {
		return entry, fmt.Errorf("target %s must have a list of SLS names, not a %s", value.Repr(tgt), value.TypeName(body))
	}
	optional := false
	for _, item := range items {
		switch item := item.(type) {
		case string:
			if !slices.Contains(entry.states, item) {
				entry.states = append(entry.states, item)
			}
		case *value.Dict:
			entry.matcher = cmp.Or(item.Text("match"), entry.matcher)
			if order, ok := item.Lookup("order"); ok {
				entry.order, _ = strconv.Atoi(value.Str(order)) // as in Salt, anything else is 0
			}
			optional = optional || value.Truth(item.Get("ignore_missing"))
		default:
			t.Log.Warn("a pillar top file lists something that is no SLS name; quote it", "target", tgt, "item", value.Repr(item))
		}
	}
	if optional {
		for _, sls := range entry.states {
			t.optional[[2]string{env, sls}] = true
		}
	}
	return entry, nil
}

type envStates struct {
	name   string
	states []string
}

// matches picks the minion's SLS names out of the top.
func (t *tree) matches(top []topEnv) []envStates {
	minion := target.Known(t.ID, t.Grains, t.Pillar)
	opts := target.Options{Nodegroups: t.Opts.Dict("nodegroups")}
	var out []envStates
	for _, env := range top {
		if t.Pillarenv != "" && env.name != t.Pillarenv {
			continue
		}
		found, matched := envStates{name: env.name}, false
		for _, entry := range env.entries {
			if !t.applies(entry, minion, opts) {
				continue
			}
			matched = true
			for _, sls := range entry.states {
				if !slices.Contains(found.states, sls) {
					found.states = append(found.states, sls)
				}
			}
		}
		if matched {
			out = append(out, found)
		}
	}
	return out
}

func (t *tree) applies(entry topEntry, minion target.Minion, opts target.Options) bool {
	matcher, err := target.Compile(entry.target, cmp.Or(entry.matcher, "compound"), opts)
	switch {
	case errors.Is(err, target.ErrUnsupported):
		t.report("The top file's target %s needs a matcher that Natron does not have", value.Repr(entry.target))
		return false
	case err != nil: // it matches nobody under Salt either
		t.Log.Warn("a target in the pillar top file is malformed, so it matches no minion", "error", err)
		return false
	}
	verdict := matcher.Judge(minion)
	if verdict == target.Unknown {
		t.report("The top file's target %s took too long to judge", value.Repr(entry.target))
	}
	return verdict == target.Match
}
