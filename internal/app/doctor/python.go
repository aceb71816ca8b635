package doctor

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver/pyfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors"
)

// pythonUse collects what will run in Python on the master. It is safe for concurrent use.
type pythonUse struct {
	mu    sync.Mutex
	names map[string]bool
}

func (u *pythonUse) add(names ...string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.names == nil {
		u.names = map[string]bool{}
	}
	for _, name := range names {
		u.names[name] = true
	}
}

func (e *exam) python() *pyhost.Host { return e.master.Pillar.Python }

// linkPython gives the rehearsal the Python that the master has synced, in place of the tree's, which may be newer.
func (e *exam) linkPython() (err error) {
	kinds, _ := os.ReadDir(e.cfg.ExtensionModules) // there may be none
	for _, kind := range kinds {
		from, to := filepath.Join(e.cfg.ExtensionModules, kind.Name()), filepath.Join(e.stage.extensions(), kind.Name())
		entries, _ := os.ReadDir(from) // it may be a file
		for _, entry := range entries {
			source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
			isProgram := !entry.IsDir() && !pyhost.IsSource(source) && (kind.Name() == "modules" || kind.Name() == "runners")
			if !isProgram && entry.Name() != "__pycache__" {
				err = errors.Join(err, os.MkdirAll(to, 0o700), os.RemoveAll(target), os.Symlink(source, target))
			}
		}
	}
	return err
}

// seeEstate has the plug-ins of the first rehearsal read the minions' data from the one that holds them.
func (e *exam) seeEstate(r *runners) {
	for question := range e.python().Answers {
		if strings.HasPrefix(question, "data.") {
			e.python().Answers[question] = r.answer(question)
		}
	}
}

// loaderOf returns where Salt looks for a need, and under which name.
func loaderOf(n need) (pyhost.Kind, string) {
	if n.kind == kindRenderer {
		return pyhost.Renderers, n.name + ".render"
	}
	kinds := map[kind]pyhost.Kind{
		kindFunction: pyhost.Modules, kindRunner: pyhost.Runners, kindWheel: pyhost.Wheel, kindState: pyhost.States,
	}
	return kinds[n.kind], n.name
}

// inPython reports whether the master's Python host serves a need, and takes note if so.
func (e *exam) inPython(n need, inGo bool) bool {
	found := false
	switch kind, name := loaderOf(n); {
	case n.kind == kindFilter:
		found = e.python().HasFilter(n.name)
	case n.kind == kindRenderer && render.CheckPythonRenderer(e.python(), n.name, "") != nil:
	case kind != "":
		described, _ := e.python().Resolve(kind, name, inGo)
		found = described != nil
	}
	if found {
		e.inUse.add(fmt.Sprintf("the %s %s", n.kind, n.name))
	}
	return found
}

// lacks returns the finding for a need that the master cannot serve. What the installed Salt lacks too blocks nothing.
func (e *exam) lacks(level Level, area Area, where string, n need) Finding {
	f := lacks(level, area, where, n)
	kind, name := loaderOf(n)
	if !e.python().Available() {
		f.Remedy = "install Salt for the Python host (docs/reference/python.md); or " + f.Remedy
		return f
	}
	moduleName, _, _ := strings.Cut(name, ".")
	reason := ""
	if kind != "" {
		module, err := e.python().Describe(kind, moduleName)
		if err != nil || module.Functions[name] != nil {
			return f
		}
		reason = module.Reason
	} else if n.kind != kindFilter {
		return f
	}
	f.Level, f.Remedy = Warning, "it fails under salt-master too, if python_host is the interpreter that salt-master uses"
	f.Problem = strings.TrimSuffix(fmt.Sprintf("neither Natron nor the installed Salt has the %s %s: %s", n.kind, n.name, reason), ": ")
	return f
}

// checkPlugins loads what the options name in Python. A master starts without it, since a sync may still bring it.
func (e *exam) checkPlugins() {
	host := e.python()
	if _, err := host.Interpreter(); err != nil {
		if value.Truth(e.cfg.PythonHost) && e.cfg.PythonHost != true {
			e.add(Finding{Level: Blocker, Area: areaPython, Where: e.cfg.Where("python_host"), Problem: err.Error()})
		}
		return
	}
	check := func(level Level, option string, kind pyhost.Kind, name string, inGo bool) {
		module, _, _ := strings.Cut(name, ".")
		described, err := host.Resolve(kind, name, inGo)
		if missing, ok := errors.AsType[*function.UnavailableError](err); ok {
			e.add(Finding{
				Level: level, Area: areaPython, Where: e.cfg.Where(option),
				Problem: strings.TrimSuffix(fmt.Sprintf("%s names %s, which does not load: %s", option, module, missing.Reason), ": "),
				Remedy:  "install what it needs for the interpreter of python_host, or remove it",
			})
		} else if described != nil {
			e.inUse.add(option + " " + module)
		}
	}
	for _, module := range reactors.PythonEngines(e.cfg, host) {
		check(Warning, "engines", pyhost.Engines, module+".start", false)
	}
	for _, module := range e.cfg.EventReturn {
		check(Blocker, "event_return", pyhost.Returners, module+".event_return", reactors.HasSink(module))
	}
	if module := e.cfg.MasterJobCache; module != "local_cache" && module != "" {
		check(Blocker, "master_job_cache", pyhost.Returners, module+".returner", reactors.HasSink(module))
	}
	for module := range e.cfg.MasterTops.All() {
		check(Blocker, "master_tops", pyhost.Tops, value.Str(module)+".top", module == "ext_nodes")
	}
	for login := range e.cfg.ExternalAuth.All() {
		builtIn := slices.Contains([]any{"pam", "ldap", "file", "sharedsecret", "rest", "auto"}, login)
		check(Blocker, "external_auth", pyhost.Auth, value.Str(login)+".auth", builtIn)
	}
	for _, backend := range e.master.Files.Backends() {
		if _, isPython := backend.(*pyfs.Backend); isPython {
			check(Blocker, "fileserver_backend", pyhost.Fileserver, backend.Name()+".envs", false)
		}
	}
	for _, name := range e.master.Pillar.PythonSources() {
		e.inUse.add("ext_pillar " + name)
	}
	for _, kind := range []pyhost.Kind{pyhost.Runners, pyhost.Wheel, pyhost.Output, pyhost.Roster, pyhost.SDB} {
		for _, file := range host.OwnFiles(kind) {
			e.checkOwnFile(kind, file)
		}
	}
}

// checkOwnFile loads a module that no option or template need mention for it to be in use.
func (e *exam) checkOwnFile(kind pyhost.Kind, file pyhost.File) {
	module, err := e.python().Describe(kind, file.Name)
	switch {
	case err != nil:
		e.add(Finding{Level: Blocker, Area: areaPython, Where: e.cfg.Where("python_host"), Problem: err.Error()})
	case module.Reason != "":
		e.add(Finding{
			Level: Warning, Area: areaPython, Where: fmt.Sprintf("_%s/%s", kind, file.Name),
			Problem: "it does not load, under salt-master either: " + module.Reason,
		})
	default:
		e.inUse.add(fmt.Sprintf("_%s/%s", kind, file.Name))
	}
}

// reportPython says what will run in Python, and what that adds to a pillar.
func (e *exam) reportPython(minions []Minion) {
	interpreter, err := e.python().Interpreter()
	if err != nil {
		return
	}
	e.add(Finding{
		Level: Note, Area: areaPython,
		Problem: "a script that imports Salt and reads past jobs, presence or another cache than localfs finds them only through Natron",
		Remedy:  fmt.Sprintf("run it as `%s %s SCRIPT`", interpreter, pyhost.ScriptsDir(e.cfg.Cachedir)),
	})
	if len(e.inUse.names) > 0 {
		e.add(Finding{Level: Note, Area: areaPython, Where: interpreter,
			Problem: "these will run in Python, so keep Salt installed: " + strings.Join(slices.Sorted(maps.Keys(e.inUse.names)), ", ")})
	}
	var costs []float64
	for _, m := range minions {
		if m.PythonMilliseconds > 0 {
			costs = append(costs, m.PythonMilliseconds)
		}
	}
	if slices.Sort(costs); len(costs) > 0 {
		e.add(Finding{Level: Note, Area: areaPython, Problem: fmt.Sprintf(
			"%d of %d pillars use Python, which adds %.0f ms of CPU to each (the median; at most %.0f ms, with the first imports)",
			len(costs), len(minions), costs[(len(costs)-1)/2], costs[len(costs)-1])})
	}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
