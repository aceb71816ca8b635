package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/minion"
	"github.com/natron-salt/natron/reactors"
)

// scanner reads templates without running them, together with the files that they import by a written name.
type scanner struct {
	opts  *value.Dict
	files *fileserver.Server
	// byPath names files by their place on disk, and otherwise by salt://.
	byPath bool
	// use hears of each function, renderer and missing filter, with a call's first argument.
	use func(where string, n need, argument string)
	// fault hears of a file that cannot be read or parsed.
	fault func(c cause, err error)
	seen  map[string]bool
}

func (s *scanner) scanFile(ctx context.Context, saltenv, name string, isSLS bool) (where, text string) {
	text, where, err := s.files.Text(saltenv, name)
	if where = cmp.Or(where, name); !s.byPath {
		where = "salt://" + name
	}
	if key := saltenv + "\x00" + name; s.seen[key] || os.IsNotExist(err) { // an import may be optional, or in a branch that is never taken
		return where, ""
	} else if s.seen[key] = true; err != nil {
		s.fault(explain(err, where), err)
		return where, ""
	}
	src := render.Source{Text: text, Name: where, Saltenv: saltenv}
	if isSLS {
		src.SLS = name
	}
	s.scan(ctx, src, path.Dir(name), isSLS)
	return where, text
}

func (s *scanner) scan(ctx context.Context, src render.Source, dir string, isSLS bool) {
	scope := &render.Scope{Opts: s.opts}
	inspect := scope.InspectTemplate
	if isSLS {
		inspect = scope.Inspect
	}
	uses, err := inspect(ctx, src)
	if err != nil {
		if c := explain(err, src.Name); c.need.name != "" {
			s.use(c.where, c.need, "")
		} else {
			s.fault(c, err)
		}
	}
	for _, call := range uses.Calls {
		s.use(fmt.Sprintf("%s:%d", src.Name, call.Line), need{kindFunction, call.Name}, call.Argument)
	}
	for _, filter := range uses.Filters {
		s.use(fmt.Sprintf("%s:%d", src.Name, filter.Line), need{kindFilter, filter.Name}, "")
	}
	for _, name := range uses.Files {
		if strings.HasPrefix(name, ".") {
			name = path.Join(dir, name)
		}
		s.scanFile(ctx, cmp.Or(src.Saltenv, "base"), name, false)
	}
}

// masterScanner reports what the templates of an area ask for, and a master lacks.
func (e *exam) masterScanner(level Level, area Area, files *fileserver.Server) *scanner {
	functions := e.master.Functions
	if area != areaPillar {
		functions = functions.With(nil, reactors.Host{}.Functions())
	}
	table := functions.For(e.cfg.Opts, nil, nil)
	return &scanner{
		opts: e.cfg.Opts, files: files, byPath: area == areaPillar, seen: map[string]bool{},
		use: func(where string, n need, argument string) {
			if n.kind == kindFunction {
				n = needOfCall(n.name, argument)
			}
			if !e.serves(n, table) {
				e.add(e.lacks(level, area, where, n))
			}
		},
		fault: func(c cause, err error) {
			f := Finding{Level: level, Area: area, Where: c.where, Problem: e.worded(c, err)}
			if !e.Details {
				f.Remedy = seeDetails
			}
			e.add(f)
		},
	}
}

func (e *exam) serves(n need, functions render.Functions) bool {
	inGo := false
	switch n.kind {
	case kindFunction:
		if !functions.Has(n.name) {
			return false
		}
		e.inPython(n, minion.HasFunction(n.name) || minion.IsDaemonFunction(n.name))
		return true
	case kindRunner:
		return e.hasRunner(n.name)
	case kindWheel:
		_, inGo = masterd.WheelFunctions().Lookup(n.name)
	case kindState:
		_, inGo = minion.State(n.name)
		inGo = inGo || reactors.HasState(n.name)
	}
	return e.inPython(n, inGo) || inGo
}

// scanMaster reads all that a master renders itself.
func (e *exam) scanMaster(ctx context.Context) {
	e.scanPillar(ctx)
	e.scanReactors(ctx)
	e.scanOrchestrations(ctx)
}

// eachSLS lists the SLS files of some environments.
func (e *exam) eachSLS(area Area, files *fileserver.Server, envs []string, visit func(saltenv, name string)) {
	for _, saltenv := range envs {
		all, err := files.Files(saltenv, "")
		if err != nil {
			e.add(Finding{Level: Unchecked, Area: area, Problem: fmt.Sprintf("the environment %s cannot be listed: %v", saltenv, err)})
		}
		for _, name := range all {
			if strings.HasSuffix(name, ".sls") {
				visit(saltenv, name)
			}
		}
	}
}

// scanPillar only warns: what a minion really meets shows when its pillar is compiled.
func (e *exam) scanPillar(ctx context.Context) {
	trees, err := e.master.Pillar.Trees()
	if err != nil {
		e.add(Finding{Level: Blocker, Area: areaGit, Where: e.cfg.Where("ext_pillar"), Problem: "every pillar would fail: " + err.Error()})
	}
	for _, tree := range trees {
		files := fileserver.New(tree)
		envs, _ := files.Envs() // these trees know them without asking
		s := e.masterScanner(Warning, areaPillar, files)
		e.eachSLS(areaPillar, files, envs, func(saltenv, name string) { s.scanFile(ctx, saltenv, name, true) })
	}
}

func (e *exam) scanReactors(ctx context.Context) {
	files, faults := reactors.RuleFiles(e.cfg, e.master.Files)
	for _, fault := range faults {
		e.add(Finding{Level: Warning, Area: areaReactor, Where: e.cfg.Where("reactor"), Problem: fault.Error()})
	}
	s := e.masterScanner(Blocker, areaReactor, e.master.Files)
	for _, f := range files {
		text, err := os.ReadFile(f.Path)
		if err != nil {
			s.fault(explain(err, f.Name), err)
			continue
		}
		s.scan(ctx, render.Source{Text: string(text), Name: f.Name, Saltenv: f.Saltenv}, path.Dir(strings.TrimPrefix(f.Name, "salt://")), true)
		for _, n := range namedInArguments(string(text)) {
			s.use(f.Name, n, "")
		}
		for _, d := range outline(string(text)) {
			client, name, _ := strings.Cut(d.function, ".")
			if k, ok := map[string]kind{"runner": kindRunner, "wheel": kindWheel, "caller": kindFunction}[client]; ok && strings.Contains(name, ".") {
				s.use(fmt.Sprintf("%s:%d", f.Name, d.line), need{k, name}, "")
			}
		}
	}
}

var orchestrating = lazyregexp.New(`(?m)^\s+salt\.(state|function|runner|wheel|parallel_runners|wait_for_event)\b`)

// scanOrchestrations takes for one any file that has a salt.* state.
func (e *exam) scanOrchestrations(ctx context.Context) {
	s := e.masterScanner(Blocker, areaOrchestration, e.master.Files)
	e.eachSLS(areaOrchestration, e.master.Files, e.mainEnvs(), func(saltenv, name string) {
		text, _, err := e.master.Files.Text(saltenv, name)
		if err != nil {
			c := explain(err, "salt://"+name)
			e.add(Finding{Level: Warning, Area: areaOrchestration, Where: c.where, Problem: "it cannot be read: " + err.Error()})
		}
		if !orchestrating().MatchString(text) {
			return
		}
		where, _ := s.scanFile(ctx, saltenv, name, true)
		for _, n := range namedInArguments(text) {
			s.use(where, n, "")
		}
		for _, d := range outline(text) {
			n := need{kindState, d.function}
			if k, ok := map[string]kind{"salt.runner": kindRunner, "salt.wheel": kindWheel, "module.run": kindFunction}[d.function]; ok && isDotted().MatchString(d.name) {
				n = need{k, d.name}
			}
			s.use(fmt.Sprintf("%s:%d", where, d.line), n, "")
		}
	})
}

var isDotted = lazyregexp.New(`^\w+\.\w+$`)

// mainEnvs leaves out the other branches and tags of gitfs, of which there may be thousands.
func (e *exam) mainEnvs() []string {
	envs := []string{"base"}
	for _, root := range e.cfg.FileRoots {
		if !slices.Contains(envs, root.Env) && root.Env != fileserver.AnyEnv {
			envs = append(envs, root.Env)
		}
	}
	return envs
}
