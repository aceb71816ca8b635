package pillar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// stackSource is PillarStack: templates of YAML, each of which sees those before it.
type stackSource struct{ config any }

func newStack(config any, _ Options) (Source, error) {
	selectors, _ := config.(*value.Dict)
	for key := range selectors.All() {
		from, _, _ := strings.Cut(value.Str(key), ":")
		if !slices.Contains([]string{"pillar", "grains", "opts"}, from) || selectors.Dict(key) == nil {
			return nil, fmt.Errorf("%s must begin with pillar:, grains: or opts:, and map values to config files", value.Repr(key))
		}
	}
	return stackSource{config}, nil
}

func (s stackSource) configFiles(job *Job) []string {
	selectors, ok := s.config.(*value.Dict)
	if !ok {
		return texts(s.config)
	}
	env := cmp.Or(job.Pillarenv, job.Saltenv, "base")
	var files []string
	for key := range selectors.All() {
		choices := selectors.Dict(key)
		selected, _ := value.Traverse(value.NewDict("pillar", job.Pillar, "grains", job.Grains, "opts", job.Opts), value.Str(key), "")
		if selected == env && choices.Has(fileserver.AnyEnv) {
			selected = fileserver.AnyEnv
		}
		for _, file := range texts(choices.Get(selected)) {
			if !strings.Contains(file, fileserver.AnyEnv) || fileserver.SafeEnv(env) {
				files = append(files, strings.ReplaceAll(file, fileserver.AnyEnv, env))
			}
		}
	}
	return files
}

func (s stackSource) Pillar(ctx context.Context, job *Job) (*value.Dict, error) {
	stack := &value.Dict{}
	for _, config := range s.configFiles(job) {
		if _, err := os.Stat(config); errors.Is(err, fs.ErrNotExist) && value.TypeName(s.config) == "dict" {
			continue // a choice may name an environment that has no stack
		}
		var err error
		if stack, err = stackUp(ctx, job, config, stack); err != nil {
			return nil, err
		}
	}
	return stack, nil
}

// stackEnv is plain Jinja, in which an undefined value is empty.
func stackEnv(job *Job, config string) *jinja.Env {
	dir := filepath.Dir(config)
	return &jinja.Env{
		AllowUndefined: true,
		Globals: map[string]any{
			"__opts__": jinja.Lazy(sync.OnceValue(func() any { return job.Opts.Copy() })),
			"__salt__": job.Scope.Salt(), "__grains__": job.Grains,
			"__stack__": value.NewDict("traverse", jinja.Filter("traverse"), "cfg_path", config),
			"minion_id": job.ID, "pillar": job.Pillar, "pillarenv": job.Opts.Get("pillarenv"),
		},
		Load: func(_ context.Context, name string) (string, string, error) {
			if name = strings.TrimLeft(name, "/"); !filepath.IsLocal(name) {
				return "", "", fmt.Errorf("%s lies outside %s", name, dir)
			}
			text, err := textfile.Read(filepath.Join(dir, name))
			return text, filepath.Join(dir, name), err
		},
	}
}

func stackUp(ctx context.Context, job *Job, config string, stack *value.Dict) (*value.Dict, error) {
	env, dir := stackEnv(job, config), filepath.Dir(config)
	render := func(path string) (string, error) {
		name, _ := filepath.Rel(dir, path)
		text, _, err := env.Load(ctx, name)
		if err != nil {
			return "", err
		}
		env.Globals["stack"] = stack
		return env.Render(ctx, path, text)
	}
	listing, err := render(config)
	if err != nil {
		return nil, err
	}
	patterns := strings.Split(listing, "\n")
	if list, _ := yaml.Load(listing); value.TypeName(list) == "list" { // anything else is one path a line
		patterns = texts(list)
	}
	for _, pattern := range patterns {
		if strings.TrimSpace(pattern) == "" {
			continue
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		for _, path := range fileserver.Glob(pattern) {
			env.Globals["ymlpath"] = path
			text, err := render(path)
			if err != nil {
				return nil, err
			}
			layer, err := loadDict(yaml.Load, text)
			if err == nil {
				stack, err = stackDicts(stack, layer)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return stack, nil
}

// takeStrategy removes and returns the "__" entry of a dict, or of a list's first item.
func takeStrategy(v any) any {
	var strategy any
	switch v := v.(type) {
	case *value.Dict:
		strategy, _ = v.Delete("__")
	case *value.List:
		if v.Len() > 0 {
			if first, ok := v.Items[0].(*value.Dict); ok && first.Has("__") {
				strategy, v.Items = first.Get("__"), v.Items[1:]
			}
		}
	}
	if strategy == nil {
		return "merge-last"
	}
	return strategy
}

func withoutStrategies(v any, depth int) any {
	takeStrategy(v)
	if d, ok := v.(*value.Dict); ok && depth < value.MaxDepth {
		for _, item := range d.All() {
			withoutStrategies(item, depth+1)
		}
	}
	return v
}

func unknownStrategy(strategy any) error {
	return fmt.Errorf("Unknown strategy %s, should be one of overwrite, merge-first, merge-last or remove", value.Repr(strategy))
}

func stackDicts(stack, layer *value.Dict) (*value.Dict, error) {
	switch strategy := takeStrategy(layer); strategy {
	case "overwrite":
		return withoutStrategies(layer, 0).(*value.Dict), nil
	case "remove":
		for key := range layer.All() {
			stack.Delete(key)
		}
	case "merge-first", "merge-last":
		for key, upper := range layer.All() {
			lower, found := stack.Lookup(key)
			if found && strategy == "merge-first" {
				lower, upper = withoutStrategies(upper, 0), lower
			}
			merged, err := stackValues(lower, upper)
			if err != nil {
				return nil, err
			}
			stack.Set(key, merged)
		}
	default:
		return nil, unknownStrategy(strategy)
	}
	return stack, nil
}

func stackValues(lower, upper any) (any, error) {
	if value.TypeName(lower) != value.TypeName(upper) {
		return withoutStrategies(upper, 0), nil
	}
	if d, ok := upper.(*value.Dict); ok {
		return stackDicts(lower.(*value.Dict), d)
	}
	list, ok := upper.(*value.List)
	if !ok {
		return upper, nil
	}
	switch below, strategy := lower.(*value.List).Items, takeStrategy(list); strategy {
	case "overwrite":
		return list, nil
	case "remove":
		return value.NewList(slices.DeleteFunc(slices.Clone(below), func(item any) bool {
			return slices.ContainsFunc(list.Items, func(unwanted any) bool { return value.Equal(item, unwanted) })
		})...), nil
	case "merge-first":
		return value.NewList(slices.Concat(list.Items, below)...), nil
	case "merge-last":
		return value.NewList(slices.Concat(below, list.Items)...), nil
	default:
		return nil, unknownStrategy(strategy)
	}
}
