package modules

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/extension"
	"github.com/natron-salt/natron/minion/internal/files"
)

type syncArgs struct {
	Saltenv    []string `arg:"saltenv,comma" doc:"Environments to take them from; by default the minion's, or else all."`
	Refresh    bool     `arg:"refresh" default:"true" doc:"Also refresh grains and pillar."`
	CleanCache bool     `arg:"clean_pillar_cache,keyword"`
}

// pythonKinds are the kinds of extension that exist only as Python.
var pythonKinds = strings.Fields("utils beacons clouds engines executors log_handlers matchers output pillar proxymodules renderers " +
	"resources returners sdb serializers thorium tops wrapper")

func (a syncArgs) environments(ctx context.Context, e *Env) ([]string, error) {
	if len(a.Saltenv) > 0 {
		return a.Saltenv, nil
	} else if e.Saltenv != "" {
		return []string{e.Saltenv}, nil
	}
	return e.Files.Source.Envs(ctx)
}

func (a syncArgs) warnOfPython(ctx context.Context, e *Env) error {
	saltenvs, err := a.environments(ctx, e)
	for _, saltenv := range saltenvs {
		paths, err := e.Files.Source.List(ctx, files.ListFiles, saltenv, "_")
		if err != nil {
			return err
		}
		for _, name := range paths {
			if folder, _, _ := strings.Cut(name[1:], "/"); path.Ext(name) == ".py" && slices.Contains(pythonKinds, folder) {
				e.Log.Warn("a Python extension is unavailable on natron-minion", "file", "salt://"+name)
			}
		}
	}
	return err
}

func syncFunctions() []*env.Func {
	kinds := []extension.Kind{extension.Grains, extension.Modules, extension.States}
	functions := []*env.Func{
		function.Define("saltutil.sync_all", "Fetch _modules, _states and _grains, and return what changed.",
			func(ctx context.Context, e *Env, a syncArgs) (map[extension.Kind][]string, error) {
				changed, err := a.sync(ctx, e, kinds...)
				if err != nil {
					return nil, err
				}
				for _, kind := range pythonKinds {
					changed[extension.Kind(kind)] = nil
				}
				return changed, a.warnOfPython(ctx, e)
			},
		).Lacks("extmod_whitelist", "extmod_blacklist"),
	}
	var others []string
	for _, kind := range pythonKinds[1:] {
		others = append(others, "saltutil.sync_"+kind)
	}
	functions = append(functions, function.Define("saltutil.sync_"+pythonKinds[0], "Fetch nothing, and log each Python extension in the tree that cannot run here.",
		func(ctx context.Context, e *Env, a syncArgs) ([]string, error) { return nil, a.warnOfPython(ctx, e) }).Alias(others...))
	for _, kind := range kinds {
		functions = append(functions, function.Define("saltutil.sync_"+string(kind), "Fetch _"+string(kind)+", and return what changed.",
			func(ctx context.Context, e *Env, a syncArgs) ([]string, error) {
				changed, err := a.sync(ctx, e, kind)
				return changed[kind], err
			}).Lacks("extmod_whitelist", "extmod_blacklist"))
	}
	return functions
}

func (a syncArgs) sync(ctx context.Context, e *Env, kinds ...extension.Kind) (map[extension.Kind][]string, error) {
	saltenvs, err := a.environments(ctx, e)
	if err != nil {
		return nil, err
	}
	changed, touched := map[extension.Kind][]string{}, map[extension.Kind]bool{}
	for _, kind := range kinds {
		var err error
		if changed[kind], touched[kind], err = syncKind(ctx, e, kind, saltenvs); err != nil {
			return nil, fmt.Errorf("syncing _%s: %w", kind, err)
		}
	}
	if slices.Contains(slices.Collect(maps.Values(touched)), true) {
		e.ReloadExtensions()
		if err := tellDaemon(ctx, e, "saltutil.refresh_modules", nil); err != nil {
			return nil, err
		}
	}
	if touched[extension.Grains] {
		e.DetectGrains()
		e.RenewGrains()
	}
	if a.Refresh && slices.Contains(kinds, extension.Grains) {
		return changed, grainsChanged(ctx, e, true)
	}
	return changed, nil
}

// syncKind makes one folder of extension_modules equal to the file server's. The first environment that has a file wins.
func syncKind(ctx context.Context, e *Env, kind extension.Kind, saltenvs []string) (changed []string, touched bool, err error) {
	dir, prefix := filepath.Join(e.Config.ExtensionModules, string(kind)), "_"+string(kind)+"/"
	wanted := map[string]bool{}
	for _, saltenv := range saltenvs {
		paths, err := e.Files.Source.List(ctx, files.ListFiles, saltenv, prefix)
		if err != nil {
			return nil, false, err
		}
		for _, name := range paths {
			rel := strings.TrimPrefix(name, prefix)
			dest := filepath.Join(dir, rel)
			if wanted[dest] || !filepath.IsLocal(rel) || strings.HasSuffix(rel, ".pyc") {
				continue
			}
			wanted[dest] = true
			text, _, err := e.Files.Text(ctx, "salt://|"+name, saltenv)
			if err != nil {
				return nil, false, err
			}
			if old, err := os.ReadFile(dest); err == nil && string(old) == text {
				continue
			}
			mode := fs.FileMode(0o600)
			if strings.HasSuffix(rel, ".py") {
				e.Log.Warn("a Python extension is unavailable on natron-minion", "file", "salt://"+name)
			} else if strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "\x7fELF") {
				mode = 0o700
			}
			if err := cmp.Or(os.MkdirAll(filepath.Dir(dest), 0o700), atomicfile.Write(dest, []byte(text), mode)); err != nil {
				return nil, false, err
			}
			changed = append(changed, string(kind)+"."+strings.ReplaceAll(strings.TrimSuffix(rel, path.Ext(rel)), "/", "."))
		}
	}
	touched = len(changed) > 0
	if e.Config.CleanModules {
		err = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
			if entry == nil || entry.IsDir() || wanted[name] {
				return nil
			}
			touched = true
			return os.Remove(name)
		})
	}
	return changed, touched, err
}
