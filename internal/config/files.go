package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/yaml"
)

// readAll merges as Salt does: included files merge with each other key by key
// and list by list, and the outcome replaces whole options of the main file.
func (c *Common) readAll() (*value.Dict, error) {
	opts, err := c.readFile(c.File)
	if errors.Is(err, fs.ErrNotExist) {
		opts, err = value.NewDict(), nil
	}
	if err != nil {
		return nil, err
	}
	standard, ok := opts.Lookup("default_include")
	if !ok {
		standard = string(c.Role) + ".d/*.conf"
	}
	for i, patterns := range []any{standard, opts.Get("include")} {
		included, err := c.include(patterns, []string{c.File}, i == 1)
		if err != nil {
			return nil, err
		}
		opts.Update(included)
	}
	return opts, nil
}

// include reads the files that the last of chain names.
func (c *Common) include(patterns any, chain []string, warn bool) (*value.Dict, error) {
	merged := value.NewDict()
	if !value.Truth(patterns) {
		return merged, nil
	}
	from := chain[len(chain)-1]
	items, isList := value.Items(patterns)
	if !isList {
		items = []any{patterns}
	}
	for _, item := range items {
		pattern := value.Str(item)
		if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
			home, _ := os.UserHomeDir()
			pattern = filepath.Join(home, rest)
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(filepath.Dir(from), pattern)
		}
		files, err := expand(pattern)
		if err != nil {
			return nil, fmt.Errorf("%s: include %s: %w", from, pattern, err)
		}
		if len(files) == 0 && warn {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: include %s matches no files", from, pattern))
		}
		for _, file := range files {
			if slices.Contains(chain, file) {
				return nil, fmt.Errorf("%s: includes %s, which is already being read; remove the cycle", from, file)
			}
			opts, err := c.readFile(file)
			if err != nil && strings.HasSuffix(file, "_schedule.conf") {
				// The minion writes this file itself, so it must not block a start.
				c.Warnings = append(c.Warnings, err.Error()+"; the saved schedule is left out")
				continue
			} else if err != nil {
				return nil, err
			}
			nested, err := c.include(opts.Get("include"), append(slices.Clip(chain), file), warn)
			if err != nil {
				return nil, err
			}
			opts.Update(nested)
			merge(merged, opts)
		}
	}
	return merged, nil
}

// expand globs as Python does, where a wildcard does not match a leading dot.
func expand(pattern string) ([]string, error) {
	files, err := filepath.Glob(pattern)
	if !strings.HasPrefix(filepath.Base(pattern), ".") {
		files = slices.DeleteFunc(files, func(file string) bool { return strings.HasPrefix(filepath.Base(file), ".") })
	}
	return files, err
}

func (c *Common) readFile(path string) (*value.Dict, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	lines := map[string]int{}
	doc, err := yaml.LoadWith(string(text), yaml.LoadOptions{KeyLines: lines})
	if fault, ok := errors.AsType[*yaml.Error](err); ok {
		return nil, fmt.Errorf("%s:%d: not valid YAML: %s", path, max(fault.Line, 1), fault.Problem)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	opts, ok := doc.(*value.Dict)
	if !ok && value.Truth(doc) {
		return nil, fmt.Errorf("%s:1: holds a %s; write options as lines of the form 'name: value'", path, value.TypeName(doc))
	}
	for name, line := range lines {
		c.origins[name] = origin{path, line}
	}
	return opts.Clone(), nil
}

func merge(dst, src *value.Dict) {
	for key, v := range src.All() {
		switch old := dst.Get(key).(type) {
		case *value.Dict:
			if d, ok := v.(*value.Dict); ok {
				merge(old, d)
				continue
			}
		case *value.List:
			if l, ok := v.(*value.List); ok {
				for _, item := range l.Items {
					if !slices.ContainsFunc(old.Items, func(have any) bool { return value.Equal(have, item) }) {
						old.Append(item)
					}
				}
				continue
			}
		}
		dst.Set(key, v)
	}
}
