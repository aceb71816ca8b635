package apply

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/states"
)

// maySupply reports whether some states may bring a state module that is not here yet.
// Only a sync, a reload or a new package makes a run look for modules again.
func (s *session) maySupply(ctx context.Context, earlier []*state.Chunk, module string) bool {
	var synced, placed, placedAndSeen bool
	for _, c := range earlier {
		syncs := isSync(c)
		synced = synced || syncs
		placed = placed || s.mayPlace(c, module)
		reloads := value.Truth(c.Low.Get("reload_modules")) || value.Truth(c.Low.Get("force_reload_modules"))
		if s.mayEnablePython(c, reloads, module) {
			return true
		}
		placedAndSeen = placedAndSeen || placed && (syncs || reloads)
	}
	return placedAndSeen || synced && s.isServed(ctx, module)
}

// installsPackages reports whether a state is one after whose changes Salt looks for modules again unasked.
func installsPackages(c *state.Chunk) bool { return c.Module == "pkg" || c.Module == "pip" }

// mayEnablePython reports whether a state may bring what a Python module needs to load, such as a library.
// With reload_modules it may also bring the extension that has the module.
func (s *session) mayEnablePython(c *state.Chunk, reloads bool, module string) bool {
	if !reloads && !installsPackages(c) || !s.Python.Available() {
		return false
	}
	described, err := s.Python.Describe(pyhost.States, module)
	if err != nil || len(described.Functions) > 0 {
		return false
	}
	return described.Reason != "" || reloads && c.Module != "file" && c.Module != "test"
}

// isSync reports whether a state calls saltutil.sync_all or its like, in either form of module.run.
func isSync(c *state.Chunk) bool {
	return c.Module == "saltutil" ||
		c.Module == "module" && strings.Contains(c.Name+value.Repr(value.NewList(c.Low.Keys()...)), "saltutil.sync_")
}

// mayPlace reports whether a state may put a module where the minion, or a sync, would find it.
func (s *session) mayPlace(c *state.Chunk, module string) bool {
	switch c.Module {
	case "file", "archive", "git":
		target := c.Name
		if c.Module == "git" {
			target = c.Low.Text("target")
		}
		dirs := append(slices.Clone(s.Config.StatesDirs), filepath.Join(s.Config.ExtensionModules, "states"))
		for _, roots := range s.Opts.Dict("file_roots").All() {
			for _, root := range texts(roots) {
				dirs = append(dirs, filepath.Join(root, "_states"))
			}
		}
		return slices.ContainsFunc(dirs, func(dir string) bool {
			return fsedit.Within(target, dir) || fsedit.Within(dir, target) && isFileOf(module, target)
		})
	case "pkg", "pip": // a package has no business in the minion's cache
		return len(s.Config.StatesDirs) > 0
	case "module":
		return !isSync(c)
	}
	_, builtIn := states.Table().Lookup(c.FullName())
	return c.Module == "cmd" || !builtIn
}

func isFileOf(module, path string) bool {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	return name == module
}

// isServed reports whether any environment has the module in _states, or may have it.
func (s *session) isServed(ctx context.Context, module string) bool {
	saltenvs, err := s.Files.Source.Envs(ctx)
	return err != nil || slices.ContainsFunc(saltenvs, func(saltenv string) bool {
		paths, err := s.Files.Source.List(ctx, files.ListFiles, saltenv, "_states/")
		return err != nil || slices.ContainsFunc(paths, func(path string) bool {
			if filepath.Ext(path) == ".py" { // which may load under any name
				text, _, err := s.Files.Text(ctx, "salt://|"+path, saltenv)
				mayBeIt := err != nil || isFileOf(module, path) || isFileOf(module, filepath.Dir(path)) ||
					slices.Contains(pyhost.VirtualNames(text), module)
				return mayBeIt && s.Python.Available()
			}
			return isFileOf(module, path)
		})
	})
}
