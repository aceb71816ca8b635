package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// savedSchedule is a file that the minion writes itself, so it must not block a start.
const savedSchedule = "_schedule.conf"

// Draft is what the files of a configuration hold, before any option is judged.
type Draft struct {
	Given *value.Dict
	// Faults names the files that could not be read, and that Given therefore lacks.
	Faults []error

	dir, file string
	warnings  []string
	origins   map[string]origin
}

// ReadDraft merges as Salt does: included files merge with each other key by key
// and list by list, and the outcome replaces whole options of the main file.
func ReadDraft(role Role, dir string) *Draft {
	d := &Draft{Given: value.NewDict(), origins: map[string]origin{}}
	var err error
	if d.dir, err = filepath.Abs(dir); err != nil {
		d.Faults = []error{fmt.Errorf("config folder %s: %w", dir, err)}
		return d
	}
	d.file = filepath.Join(d.dir, string(role))
	if opts, err := d.readFile(d.file); err == nil {
		d.Given = opts
	} else if !errors.Is(err, fs.ErrNotExist) {
		d.Faults = append(d.Faults, err)
	}
	standard, ok := d.Given.Lookup("default_include")
	if !ok {
		standard = string(role) + ".d/*.conf"
	}
	for i, patterns := range []any{standard, d.Given.Get("include")} {
		d.Given.Update(d.include(patterns, []string{d.file}, i == 1))
	}
	return d
}

// With returns a source that has these options in place of the draft's, and reads no file again.
func (d *Draft) With(given *value.Dict) Source {
	varied := *d
	varied.Given = given
	return Source{draft: &varied}
}

// include reads the files that the last of chain names.
func (d *Draft) include(patterns any, chain []string, warn bool) *value.Dict {
	merged := value.NewDict()
	if !value.Truth(patterns) {
		return merged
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
			d.Faults = append(d.Faults, fmt.Errorf("%s: include %s: %w", from, pattern, err))
		} else if len(files) == 0 && warn {
			d.warnings = append(d.warnings, fmt.Sprintf("%s: include %s matches no files", from, pattern))
		}
		for _, file := range files {
			if slices.Contains(chain, file) {
				d.Faults = append(d.Faults, fmt.Errorf("%s: includes %s, which is already being read; remove the cycle", from, file))
				continue
			}
			switch opts, err := d.readFile(file); {
			case err == nil:
				opts.Update(d.include(opts.Get("include"), append(slices.Clip(chain), file), warn))
				merge(merged, opts)
			case strings.HasSuffix(file, savedSchedule):
				d.warnings = append(d.warnings, err.Error()+"; the saved schedule is left out")
			default:
				d.Faults = append(d.Faults, err)
			}
		}
	}
	return merged
}

// expand globs as Python does, where a wildcard does not match a leading dot.
func expand(pattern string) ([]string, error) {
	files, err := filepath.Glob(pattern)
	if !strings.HasPrefix(filepath.Base(pattern), ".") {
		files = slices.DeleteFunc(files, func(file string) bool { return strings.HasPrefix(filepath.Base(file), ".") })
	}
	return files, err
}

func (d *Draft) readFile(path string) (*value.Dict, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	lines := map[string]int{}
	doc, err := yaml.LoadWith(text, yaml.LoadOptions{KeyLines: lines})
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
		d.origins[name] = origin{path, line}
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
