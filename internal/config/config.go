// Package config reads a daemon's configuration as Salt does: the main file,
// then default_include, then include, then the command line.
//
// An option is declared once, as a tagged field of a struct that embeds Common:
//
//	Port    int           `opt:"ret_port" default:"4506" doc:"Port for requests."`
//	Timeout time.Duration `opt:"timeout" default:"5" doc:"Seconds to wait."`
//	Bus     Bus           `opt:"bus"`
//
// The opt tag holds the name, then any of:
//
//	path     root_dir is prepended
//	ms, minutes, hours   the unit of a time.Duration, which is otherwise seconds
//	exact    of a bool: only a real True is true
//
// A field is a string, bool, int, float64, time.Duration, any, *value.Dict, a
// slice of those (one item stands for a list of one), a pointer to one (nil when
// unset), a struct of further options, or an Unmarshaler. A default is YAML, in
// which {role} stands for "master" or "minion". The tag oneof:"a b" limits a
// string. None leaves the default in place, except that it clears a bool.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// Role names a daemon, and so its main file.
type Role string

// The roles.
const (
	RoleMaster Role = "master"
	RoleMinion Role = "minion"
)

// DefaultDir is where the configuration lives unless a command is told otherwise.
const DefaultDir = "/etc/salt"

// Source says where a configuration comes from.
type Source struct {
	Dir       string      // the folder of the main file; "" reads no file
	Overrides *value.Dict // options that beat every file, such as flags
	// SkipForbidden leaves out the included files that this user may not read, and the sdb:// values that
	// cannot be had. It is for commands, which need few options, and none of those that are kept from their user.
	SkipForbidden bool
	// AskPython has such a command start Python for the sdb:// values that need it, which takes about a second.
	AskPython bool

	draft *Draft // stands in for the files
}

// Config is a struct of options that embeds Common.
type Config interface{ common() *Common }

// Unmarshaler is an option type that reads itself. Its error completes the
// sentence "option x ...".
type Unmarshaler interface{ UnmarshalValue(v any) error }

// Refusal names an option that is not served and must not be ignored, because
// it bears on security or results.
type Refusal struct {
	Option string
	Unless []any  // values that are harmless, besides false and empty ones
	Reason string // what is not served, and what to do
}

// Load fills dst. A missing main file is not an error, as in Salt.
func Load(dst Config, role Role, src Source, refusals ...Refusal) error {
	c := dst.common()
	c.Role, c.origins = role, map[string]origin{}
	given := value.NewDict()
	if draft := src.draft; draft != nil || src.Dir != "" {
		if draft == nil {
			draft = ReadDraft(role, src.Dir)
			for _, fault := range draft.Faults {
				file, ok := errors.AsType[*fs.PathError](fault)
				if !src.SkipForbidden || !ok || !errors.Is(fault, fs.ErrPermission) || file.Path == draft.file {
					return fault
				}
				c.Unread = append(c.Unread, file.Path)
			}
		}
		c.Dir, c.File, c.Warnings, given = draft.dir, draft.file, slices.Clone(draft.warnings), draft.Given.Clone()
		maps.Copy(c.origins, draft.origins)
		if err := c.resolveAddresses(given, src); err != nil {
			return err
		}
	}
	for key, v := range src.Overrides.All() {
		given.Set(key, v)
		c.origins[value.Str(key)] = origin{file: "the command line"}
	}
	c.Given = given
	for _, r := range refusals {
		v := given.Get(r.Option)
		if value.Truth(v) && !slices.ContainsFunc(r.Unless, func(ok any) bool { return value.Equal(ok, v) }) {
			problem := "is not supported: " + r.Reason
			return &OptionError{Where: c.Where(r.Option), Option: r.Option, Problem: problem, Unsupported: true}
		}
	}

	c.Opts = given.Copy()
	c.applyLogDir()
	c.RootDir = "/"
	if root := given.Text("root_dir"); root != "" {
		var err error
		if c.RootDir, err = filepath.Abs(root); err != nil {
			return c.Errorf("root_dir", "cannot be resolved: %v", err)
		}
	}
	c.Opts.Set("root_dir", c.RootDir)
	declared, err := c.fill(reflect.ValueOf(dst).Elem(), c.Opts, "")
	if err != nil {
		return err
	}
	c.review(declared)
	c.HashType = strings.ToLower(c.HashType)
	c.Opts.Update(value.NewDict("conf_file", c.File, "config_dir", c.Dir, "__role", string(role), "hash_type", c.HashType))
	return nil
}

func (c *Common) applyLogDir() {
	dir, file := c.Opts.Text("log_dir"), c.Opts.Text("log_file")
	if dir != "" && file == "" {
		file = string(c.Role)
	}
	if dir != "" && !filepath.IsAbs(file) {
		c.Opts.Set("log_file", filepath.Join(dir, file))
	}
}

// Rooted returns path below root_dir, unless it is there already or is a URL.
func (c *Common) Rooted(path string) string {
	if path == "" || strings.Contains(path, "://") || path == c.RootDir || strings.HasPrefix(path, c.RootDir+"/") {
		return path
	}
	return filepath.Join(c.RootDir, path)
}

type origin struct {
	file string
	line int
}

// Where returns the file and line that set a top-level option.
func (c *Common) Where(option string) string {
	top, _, _ := strings.Cut(option, ":")
	switch o, ok := c.origins[top]; {
	case !ok:
		return "defaults"
	case o.line == 0:
		return o.file
	default:
		return fmt.Sprintf("%s:%d", o.file, o.line)
	}
}

// Errorf returns an error about an option, led by where it was set. Parts of a
// nested option are joined by colons.
func (c *Common) Errorf(option, format string, args ...any) error {
	return &OptionError{Where: c.Where(option), Option: option, Problem: fmt.Sprintf(format, args...)}
}

// OptionError is a fault in one option.
type OptionError struct {
	Where, Option, Problem string
	// Unsupported says that the fault is a Refusal, and no mistake in the value.
	Unsupported bool
}

func (e *OptionError) Error() string {
	return fmt.Sprintf("%s: option %s %s", e.Where, e.Option, e.Problem)
}

// Warnf adds a warning about an option, worded as Errorf words an error.
func (c *Common) Warnf(option, format string, args ...any) {
	c.Warnings = append(c.Warnings, c.Errorf(option, format, args...).Error())
}

// review sorts the options that no field took into Salt's, which are ignored,
// and the operator's own, which config.get serves and which may be misspelt.
func (c *Common) review(declared []string) {
	var known []string
	for key := range c.Given.All() {
		name := value.Str(key)
		if slices.Contains(declared, name) || c.PythonHost != false && slices.Contains(pythonNames, name) {
			continue
		}
		if known == nil {
			known = append(KnownOptions(c.Role), declared...)
		}
		if slices.Contains(known, name) {
			c.Ignored = append(c.Ignored, name)
		} else if near := Nearest(name, known); near != "" {
			c.Warnf(name, "is unknown; did you mean %s?", near)
		}
	}
	slices.Sort(c.Ignored)
}

// KnownOptions returns the names of Salt's options for a role.
func KnownOptions(role Role) []string {
	if role == RoleMinion {
		return strings.Fields(sharedNames + minionNames)
	}
	return strings.Fields(sharedNames + masterNames)
}

// Nearest returns the candidate that name is most likely a slip for, or "".
func Nearest(name string, candidates []string) string {
	best, limit := "", min(2, len(name)/5)+1
	for _, candidate := range candidates {
		if gap := len(name) - len(candidate); gap < limit && -gap < limit {
			if d := distance(strings.ToLower(name), candidate, limit); d < limit {
				best, limit = candidate, d
			}
		}
	}
	return best
}

// distance counts insertions, deletions, changes and swaps of neighbours.
// It gives up at limit.
func distance(a, b string, limit int) int {
	rows := append(make([]int, 0, 128), make([]int, 3*len(b)+3)...)
	before, last, row := rows[:len(b)+1], rows[len(b)+1:2*len(b)+2], rows[2*len(b)+2:]
	for j := range last {
		last[j] = j
	}
	for i := range len(a) {
		row[0] = i + 1
		for j := range len(b) {
			change := last[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
		if slices.Min(row) >= limit {
			return limit
		}
		before, last, row = last, row, before
	}
	return last[len(b)]
}
