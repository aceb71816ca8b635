package doctor

import (
	"cmp"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/reactors"
)

var builtInRunners = sync.OnceValue(func() []string {
	all := append(masterd.Runners().Names(), masterd.LoginRunners().Names()...)
	for name := range reactors.RunnerHelp() {
		all = append(all, name)
	}
	return all
})

func (e *exam) hasRunner(name string) bool {
	inGo := slices.Contains(builtInRunners(), name)
	return e.isProgram(name) || e.inPython(need{kindRunner, name}, inGo) || inGo
}

// isProgram reports whether an executable serves a runner or its module.
func (e *exam) isProgram(name string) bool {
	module, _, _ := strings.Cut(name, ".")
	return slices.Contains(e.runnerPrograms, module)
}

// syncExecutables gives the rehearsal the programs and plug-ins that a master has, and those that saltutil.sync_all would fetch.
func (e *exam) syncExecutables() {
	staged := *e.cfg
	staged.ExtensionModules = e.stage.extensions()
	_, err := masterd.SyncExtensions(&staged, e.master.Files, e.mainEnvs(), e.python().Available())
	err = errors.Join(err, os.RemoveAll(filepath.Join(staged.ExtensionModules, "grains"))) // the tree's are for minions
	for _, kind := range []string{"modules", "runners", "pillar"} {
		realDir := filepath.Join(e.cfg.ExtensionModules, kind)
		stagedDir := filepath.Join(staged.ExtensionModules, kind)
		fresh, _ := os.ReadDir(stagedDir) // there may be none
		for _, entry := range fresh {
			if _, missing := os.Stat(filepath.Join(realDir, entry.Name())); missing != nil {
				e.add(Finding{Level: Note, Area: areaRunner, Where: "salt://_" + kind + "/" + entry.Name(),
					Problem: "this check assumes that it is synced to the master, but it is not yet",
					Remedy:  "if the master is to call it, run `salt-run saltutil.sync_all` right after the switch"})
			}
		}
		err = errors.Join(err, linkOthers(realDir, stagedDir))
	}
	if e.python().Available() {
		err = errors.Join(err, e.linkPython())
	}
	if err != nil {
		e.add(Finding{Level: Unchecked, Area: areaRunner, Problem: "the extensions in _modules, _runners and their like: " + err.Error()})
	}
	e.master.Functions.ReloadExtensions()
	e.runnerPrograms = masterd.ExecutableRunners(&staged)
}

// extension is a file in a folder such as _modules.
type extension struct {
	where  string
	python bool
}

func moduleName(file string) (name string, python bool) {
	name, _, _ = strings.Cut(strings.TrimSuffix(file, "/__init__.py"), ".")
	if strings.HasPrefix(name, "_") || strings.Contains(name, "/") {
		return "", false
	}
	return name, strings.HasSuffix(file, ".py")
}

// served returns the extensions in a folder of the state tree, by name. A program beats its Python twin.
func (e *exam) served(folder string) map[string]extension {
	all := map[string]extension{}
	for _, saltenv := range e.mainEnvs() {
		files, _ := e.master.Files.Files(saltenv, folder) // the scan reports an environment that cannot be listed
		for _, file := range files {
			rest, inside := strings.CutPrefix(file, folder+"/")
			name, python := moduleName(rest)
			if old, known := all[name]; !inside || name == "" || known && !old.python {
				continue
			}
			if !python {
				if text, _, _ := e.master.Files.Text(saltenv, file); !strings.HasPrefix(text, "#!") && !strings.HasPrefix(text, "\x7fELF") {
					continue
				}
			}
			all[name] = extension{"salt://" + file, python}
			if text, _, _ := e.master.Files.Text(saltenv, file); python {
				for _, virtual := range pyhost.VirtualNames(text) {
					all[virtual] = cmp.Or(all[virtual], all[name])
				}
			}
		}
	}
	return all
}

// masterModules returns the Python modules of one kind that salt-master would load, by name.
func (e *exam) masterModules(folder, option string) map[string]extension {
	all := e.served("_" + folder)
	var dirs, moduleDirs []string
	_ = function.Convert(e.cfg.Given.Get(option), &dirs) // Salt takes only lists
	_ = function.Convert(e.cfg.Given.Get("module_dirs"), &moduleDirs)
	for _, dir := range append(moduleDirs, e.cfg.ExtensionModules) {
		dirs = append(dirs, path.Join(dir, folder), path.Join(dir, "_"+folder))
	}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // most are not there
		for _, entry := range entries {
			if name, python := moduleName(entry.Name()); python && name != "" && all[name].where == "" {
				all[name] = extension{filepath.Join(dir, entry.Name()), true}
			}
		}
	}
	return all
}

// checkPythonWithoutHost names the master's own modules that no option or template need mention for them to be in use.
func (e *exam) checkPythonWithoutHost() {
	_, noHost := e.python().Interpreter()
	if noHost == nil {
		return
	}
	for name, x := range e.masterModules("runners", "runner_dirs") {
		if x.python && !e.isProgram(name) {
			e.add(Finding{Level: Blocker, Area: areaRunner, Where: x.where, Problem: "the runner module " + name + " is Python, and " + noHost.Error(),
				Remedy: "put a program of that name in runner_dirs (docs/reference/orchestration.md), or remove it if nobody uses it"})
		}
	}
	for folder, option := range map[string]string{"wheel": "wheel_dirs", "output": "outputter_dirs", "roster": "roster_dirs", "thorium": "thorium_dirs"} {
		for name, x := range e.masterModules(folder, option) {
			if x.python {
				e.add(Finding{Level: Warning, Area: areaPython, Where: x.where, Problem: "the " + folder + " module " + name + " is Python, and " + noHost.Error(),
					Remedy: "find out whether a script or a person uses it"})
			}
		}
	}
}
