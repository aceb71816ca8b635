package modules

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
)

type syncArgs struct {
	Saltenv    []string `arg:"saltenv,comma" doc:"Environments to take them from; by default the minion's, or else all."`
	Refresh    bool     `arg:"refresh" default:"true" doc:"Also refresh grains and pillar."`
	CleanCache bool     `arg:"clean_pillar_cache,keyword"`
}

var (
	// executableKinds are the kinds of extension that may also be programs.
	executableKinds = []string{"grains", "modules", "states"}
	// pythonKinds exist only as Python, and are fetched only where there is a Python host.
	pythonKinds = strings.Fields("utils beacons clouds engines executors log_handlers matchers output pillar proxymodules " +
		"renderers resources returners sdb serializers thorium tops wrapper")
)

func (a syncArgs) environments(ctx context.Context, e *Env) ([]string, error) {
	if len(a.Saltenv) > 0 {
		return a.Saltenv, nil
	} else if e.Saltenv != "" {
		return []string{e.Saltenv}, nil
	}
	return e.Files.Source.Envs(ctx)
}

func syncFunctions() []*env.Func {
	kinds := slices.Concat(executableKinds, pythonKinds)
	functions := []*env.Func{
		function.Define("saltutil.sync_all", "Fetch the extensions of every kind, and return what changed.",
			func(ctx context.Context, e *Env, a syncArgs) (map[string][]string, error) {
				return a.sync(ctx, e, kinds...)
			},
		).Lacks("extmod_whitelist", "extmod_blacklist"),
	}
	for _, kind := range kinds {
		functions = append(functions, function.Define("saltutil.sync_"+kind, "Fetch _"+kind+", and return what changed.",
			func(ctx context.Context, e *Env, a syncArgs) ([]string, error) {
				changed, err := a.sync(ctx, e, kind)
				return changed[kind], err
			}).Lacks("extmod_whitelist", "extmod_blacklist"))
	}
	return functions
}

// servedFile is an extension on the file server.
type servedFile struct{ saltenv, name string }

// served lists the extensions by kind, and by their path in its folder. The first environment that has a file wins.
func (a syncArgs) served(ctx context.Context, e *Env) (map[string]map[string]servedFile, error) {
	saltenvs, err := a.environments(ctx, e)
	if err != nil {
		return nil, err
	}
	all := map[string]map[string]servedFile{}
	for _, saltenv := range slices.Backward(saltenvs) {
		names, err := e.Files.Source.List(ctx, files.ListFiles, saltenv, "_")
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			kind, rel, _ := strings.Cut(strings.TrimPrefix(name, "_"), "/")
			if !strings.HasPrefix(name, "_") || !filepath.IsLocal(rel) || strings.HasSuffix(rel, ".pyc") {
				continue
			}
			if all[kind] == nil {
				all[kind] = map[string]servedFile{}
			}
			all[kind][rel] = servedFile{saltenv, name}
		}
	}
	return all, nil
}

func (a syncArgs) sync(ctx context.Context, e *Env, kinds ...string) (map[string][]string, error) {
	served, err := a.served(ctx, e)
	if err != nil {
		return nil, err
	}
	_, noPython := e.Python.Interpreter()
	changed, touched := map[string][]string{}, map[string]bool{}
	for _, kind := range kinds {
		changed[kind] = nil
		if noPython != nil {
			warnOfPython(e, served[kind], noPython)
		}
		// On a master the runners of these names sync, by its own rules.
		if slices.Contains(pythonKinds, kind) && (noPython != nil || e.Host != nil) {
			continue
		}
		isTouched := false
		if changed[kind], isTouched, err = syncKind(ctx, e, kind, served[kind]); err != nil {
			return nil, fmt.Errorf("syncing _%s: %w", kind, err)
		}
		if isTouched {
			touched[kind] = true
		}
	}
	if len(touched) > 0 {
		e.ReloadExtensions()
		if err := tellDaemon(ctx, e, "saltutil.refresh_modules", nil); err != nil {
			return nil, err
		}
	}
	if touched["grains"] || touched["utils"] && len(served["grains"]) > 0 {
		e.DetectGrains()
		e.RenewGrains()
	}
	if a.Refresh && slices.Contains(kinds, "grains") {
		return changed, grainsChanged(ctx, e, true)
	}
	return changed, nil
}

func warnOfPython(e *Env, served map[string]servedFile, reason error) {
	for rel, file := range served {
		if path.Ext(rel) == ".py" {
			e.Log.Warn("a Python extension is unavailable on natron-minion", "file", "salt://"+file.name, "reason", reason)
		}
	}
}

// syncKind makes one folder of extension_modules equal to the file server's.
func syncKind(ctx context.Context, e *Env, kind string, served map[string]servedFile) (changed []string, touched bool, err error) {
	dir := filepath.Join(e.Config.ExtensionModules, kind)
	for rel, file := range served {
		dest := filepath.Join(dir, rel)
		text, _, err := e.Files.Text(ctx, "salt://|"+file.name, file.saltenv)
		if err != nil {
			return nil, false, err
		}
		if old, err := os.ReadFile(dest); err == nil && string(old) == text {
			continue
		}
		mode := fs.FileMode(0o600)
		if pyhost.IsSource(rel) {
			pyhost.RemoveCompiled(dest)
		} else if strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "\x7fELF") {
			mode = 0o700
		}
		if err := cmp.Or(os.MkdirAll(filepath.Dir(dest), 0o700), atomicfile.Write(dest, []byte(text), mode)); err != nil {
			return nil, false, err
		}
		changed = append(changed, kind+"."+strings.ReplaceAll(strings.TrimSuffix(rel, path.Ext(rel)), "/", "."))
	}
	slices.Sort(changed)
	touched = len(changed) > 0
	if e.Config.CleanModules {
		err = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
			_, isServed := served[strings.TrimPrefix(name, dir+"/")]
			if entry != nil && entry.Name() == "__pycache__" {
				return fs.SkipDir
			} else if entry == nil || entry.IsDir() || isServed {
				return nil
			}
			touched = true
			pyhost.RemoveCompiled(name)
			return os.Remove(name)
		})
	}
	return changed, touched, err
}
