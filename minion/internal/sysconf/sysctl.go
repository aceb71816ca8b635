package sysconf

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/service"
)

// Sysctl is a kernel setting as it should be.
type Sysctl struct {
	Name   string `arg:"name,required"`
	Value  string `arg:"value,required"`
	Config string `arg:"config" doc:"The file to keep it in: /etc/sysctl.d/99-salt.conf under systemd, and else /etc/sysctl.conf."`
}

// swapSeparators turns a name into a path and back: a slash in a name is a dot in an interface's name.
func swapSeparators(text string) string { return strings.NewReplacer(".", "/", "/", ".").Replace(text) }

func (s Sysctl) path() string {
	if i := strings.IndexAny(s.Name, "./"); i >= 0 && s.Name[i] == '.' {
		s.Name = swapSeparators(s.Name)
	}
	return filepath.Join("/proc/sys", filepath.Join("/", s.Name))
}

func (s Sysctl) file(e *env.Env) string {
	if s.Config == "" && service.Booted(e) {
		return "/etc/sysctl.d/99-salt.conf"
	}
	return cmp.Or(s.Config, "/etc/sysctl.conf")
}

func (s Sysctl) is(text string) bool {
	return slices.Equal(strings.Fields(text), strings.Fields(s.Value))
}

// Get returns the kernel's current value.
func (s Sysctl) Get() (string, error) {
	text, err := os.ReadFile(s.path())
	return strings.TrimSpace(string(text)), err
}

func (s Sysctl) assign() error {
	if _, err := os.Stat(s.path()); err != nil {
		return fmt.Errorf("sysctl %s does not exist", s.Name)
	} else if strings.Contains(s.Value, "\n") {
		return fmt.Errorf("the value of %s holds a newline", s.Name)
	}
	return os.WriteFile(s.path(), []byte(s.Value+"\n"), 0)
}

// Check tells whether the kernel and the file have the value, and returns the file as it should be.
func (s Sysctl) Check(e *env.Env) (live, saved bool, content string, err error) {
	current, getErr := s.Get()
	old, err := fsedit.ReadOr(s.file(e), "#\n# Kernel sysctl configuration\n#\n")
	var b strings.Builder
	listed, wanted := false, s.Name+" = "+s.Value+"\n"
	saved = true
	for line := range strings.Lines(old) {
		if name, text, ok := strings.Cut(line, "="); ok && strings.TrimSpace(name) == s.Name {
			if listed = true; !s.is(text) {
				line, saved = wanted, false
			}
		}
		b.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	if !listed {
		b.WriteString(wanted)
	}
	return getErr == nil && s.is(current), saved && listed, b.String(), err
}

// Persist sets the value in the kernel and then, once it is known to be taken, in the file.
func (s Sysctl) Persist(e *env.Env) (changed bool, err error) {
	live, saved, content, err := s.Check(e)
	if err == nil && !live {
		err = s.assign()
	}
	if err == nil && !saved {
		err = fsedit.WriteConfig(s.file(e), content)
	}
	return !live || !saved, err
}

func sysctlFunctions() []*env.Func {
	return []*env.Func{
		function.Define("sysctl.get", "Return a kernel setting.", func(_ context.Context, _ *env.Env, a nameArgs) (string, error) { return Sysctl{Name: a.Name}.Get() }),
		function.Define("sysctl.assign", "Set a kernel setting until the next boot.", func(_ context.Context, _ *env.Env, s Sysctl) (map[string]string, error) {
			return map[string]string{s.Name: s.Value}, s.assign()
		}),
		function.Define("sysctl.persist", "Set a kernel setting, and keep it in a file.", func(_ context.Context, e *env.Env, s Sysctl) (string, error) {
			if changed, err := s.Persist(e); changed || err != nil {
				return "Updated", err
			}
			return "Already set", nil
		}),
		function.Define("sysctl.show", "Return every kernel setting that can be read.", func(context.Context, *env.Env, function.None) (map[string]string, error) {
			all := map[string]string{}
			return all, fs.WalkDir(os.DirFS("/proc/sys"), ".", func(path string, _ fs.DirEntry, _ error) error {
				if text, err := os.ReadFile("/proc/sys/" + path); err == nil {
					all[swapSeparators(path)] = strings.TrimSpace(string(text))
				}
				return nil
			})
		}).Lacks("config_file"),
	}
}
