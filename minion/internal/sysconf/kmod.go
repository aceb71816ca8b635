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

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// ModuleName returns the kernel's name for a module that is given as a file, with dashes, or with parameters.
func ModuleName(text string) string {
	name, _, _ := strings.Cut(strings.Join(strings.Fields(text), " "), " ")
	name, _, _ = strings.Cut(filepath.Base("/"+name), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

type loadedModule struct {
	Size     string   `salt:"size"`
	Name     string   `salt:"module"`
	UseCount string   `salt:"depcount"`
	UsedBy   []string `salt:"deps"`
}

func lsmod(ctx context.Context, e *env.Env, _ function.None) (all []loadedModule, _ error) {
	text, err := e.Output(ctx, "lsmod")
	for line := range strings.Lines(text) {
		if f := strings.Fields(strings.ReplaceAll(line, ",", " ")); len(f) > 2 && f[0] != "Module" {
			all = append(all, loadedModule{f[1], f[0], f[2], f[3:]})
		}
	}
	return all, err
}

// LoadedModules returns the names of the loaded modules, sorted.
func LoadedModules(ctx context.Context, e *env.Env) (names []string, _ error) {
	all, err := lsmod(ctx, e, function.None{})
	for _, module := range all {
		names = append(names, module.Name)
	}
	slices.Sort(names)
	return names, err
}

func moduleDir() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad pointer
	return "/lib/modules/" + unix.ByteSliceToString(system.Release[:])
}

// BuiltInModules returns the modules that are part of the kernel, and so need no loading.
func BuiltInModules() (names []string) {
	text, _ := os.ReadFile(moduleDir() + "/modules.builtin")
	for line := range strings.Lines(string(text)) {
		names = append(names, ModuleName(line))
	}
	return names
}

// AvailableModules returns the modules of the running kernel, sorted.
func AvailableModules() []string {
	names := BuiltInModules()
	_ = filepath.WalkDir(moduleDir()+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(entry.Name(), ".ko") {
			names = append(names, ModuleName(entry.Name()))
		}
		return nil
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func bootModulesFile(e *env.Env) string {
	if e.Grains().Has("systemd") {
		return "/etc/modules-load.d/salt_managed.conf"
	}
	return "/etc/modules"
}

// BootModules returns the modules that Salt's file has loaded at boot, sorted.
func BootModules(e *env.Env) (names []string, _ error) {
	text, err := fsedit.ReadOr(bootModulesFile(e), "")
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			names = append(names, ModuleName(line))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Module is a kernel module to load or remove.
type Module struct {
	Name    string `arg:"mod,required"`
	Persist bool   `arg:"persist" doc:"Also change the list of modules that are loaded at boot."`
	Comment bool   `arg:"comment" default:"true" doc:"On removal, comment its line out in place of deleting it."`
}

// setAtBoot puts the module in the list for the boot, or takes it out, and reports whether that was a change.
func (m Module) setAtBoot(e *env.Env, wanted bool) (bool, error) {
	listed, err := BootModules(e)
	name := ModuleName(m.Name)
	if err != nil || slices.Contains(listed, name) == wanted {
		return false, err
	}
	text, err := fsedit.ReadOr(bootModulesFile(e), "")
	if err != nil {
		return false, err
	}
	var edited strings.Builder
	for line := range strings.Lines(text) {
		line = textedit.EndLine(line)
		switch trimmed := strings.TrimSpace(line); {
		case wanted && strings.TrimLeft(trimmed, "# \t") == m.Name:
			line, wanted = m.Name+"\n", false
			name = "" // nothing else is to change
		case !wanted && trimmed != "" && ModuleName(trimmed) == name && m.Comment:
			line = "#" + line
		case !wanted && trimmed != "" && ModuleName(trimmed) == name:
			line = ""
		}
		edited.WriteString(line)
	}
	if wanted {
		edited.WriteString(m.Name + "\n")
	}
	return true, fsedit.WriteConfig(bootModulesFile(e), edited.String())
}

// Set loads or removes the module, and returns the modules that this changed, with those that it depends on.
func (m Module) Set(ctx context.Context, e *env.Env, loaded bool) (changed []string, _ error) {
	words := strings.Fields(m.Name)
	if len(words) == 0 || strings.HasPrefix(m.Name, "-") || strings.Contains(m.Name, "\n") {
		return nil, function.Invalid("'%s' is not the name of a kernel module", m.Name)
	}
	before, err := LoadedModules(ctx, e)
	if err != nil {
		return nil, err
	}
	doing, args := "loading", append([]string{"modprobe", "--"}, words...)
	if !loaded {
		doing, args = "removing", []string{"rmmod", words[0]}
	}
	if loaded || slices.Contains(before, ModuleName(m.Name)) {
		if result, err := e.Exec(ctx, args...); err != nil {
			return nil, err
		} else if result.Retcode != 0 {
			return nil, fmt.Errorf("Error %s module %s: %s", doing, m.Name, result.Stderr)
		}
	}
	after, err := LoadedModules(ctx, e)
	for _, name := range slices.Concat(before, after) {
		if slices.Contains(before, name) != slices.Contains(after, name) {
			changed = append(changed, name)
		}
	}
	if m.Persist {
		edited, editErr := m.setAtBoot(e, loaded)
		if err = cmp.Or(err, editErr); edited {
			changed = append(changed, ModuleName(m.Name))
		}
	}
	slices.Sort(changed)
	return slices.Compact(changed), err
}

type moduleArgs struct {
	Name string `arg:"mod,required"`
}

func kmodFunctions() []*env.Func {
	return []*env.Func{
		function.Define("kmod.lsmod", "Return the loaded kernel modules, with their sizes and users.", lsmod),
		function.Define("kmod.mod_list", "Return the names of the loaded kernel modules.",
			func(ctx context.Context, e *env.Env, a struct {
				AtBoot bool `arg:"only_persist" doc:"Return those that are loaded at boot instead."`
			}) ([]string, error) {
				if a.AtBoot {
					return BootModules(e)
				}
				return LoadedModules(ctx, e)
			}),
		function.Define("kmod.is_loaded", "Tell whether a kernel module is loaded.",
			func(ctx context.Context, e *env.Env, a moduleArgs) (bool, error) {
				loaded, err := LoadedModules(ctx, e)
				return slices.Contains(loaded, ModuleName(a.Name)), err
			}),
		function.Define("kmod.available", "Return the modules of the running kernel.",
			func(context.Context, *env.Env, function.None) ([]string, error) { return AvailableModules(), nil }),
		function.Define("kmod.check_available", "Tell whether the running kernel has a module.",
			func(_ context.Context, _ *env.Env, a moduleArgs) (bool, error) {
				return slices.Contains(AvailableModules(), ModuleName(a.Name)), nil
			}),
		function.Define("kmod.load", "Load a kernel module, and return all that were loaded.",
			func(ctx context.Context, e *env.Env, m Module) ([]string, error) { return m.Set(ctx, e, true) }),
		function.Define("kmod.remove", "Remove a kernel module, and return all that were removed.",
			func(ctx context.Context, e *env.Env, m Module) ([]string, error) { return m.Set(ctx, e, false) }),
	}
}
