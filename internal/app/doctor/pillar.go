package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion"
)

// pillarCheck compiles pillars and compares them with Salt's.
type pillarCheck struct {
	*exam
	runners *runners
	broken  map[string]Finding // by the head of their line in _errors
	envs    []string           // what a minion's pillarenv may be
	ignored []string
}

// maxEnvs bounds the environments that are tried for one minion.
const maxEnvs = 8

func (e *exam) newPillarCheck(r *runners) *pillarCheck {
	p := &pillarCheck{exam: e, runners: r, broken: map[string]Finding{}, ignored: []string{"_errors"}}
	for name, err := range e.master.Pillar.Broken() {
		p.broken[sourceFailed+name] = e.brokenSource(name, err)
	}
	if e.cfg.PillarOpts {
		p.ignored = append(p.ignored, "master")
		e.add(Finding{Level: Note, Area: areaPillar, Problem: "the key master, which pillar_opts fills, was not compared: Natron has other options than Salt"})
	}
	trees, _ := e.master.Pillar.Trees() // the scan has reported the error
	p.envs, _ = fileserver.New(trees...).Envs()
	dynamic := slices.Contains(p.envs, fileserver.AnyEnv)
	for _, remote := range e.master.Pillar.GitRemotes() {
		dynamic = dynamic || remote.Branch == fileserver.AnyEnv
	}
	if dynamic {
		served, _ := e.master.Files.Envs() // with none, fewer are tried
		p.envs = append(p.envs, served...)
	}
	slices.Sort(p.envs)
	if p.envs = slices.DeleteFunc(slices.Compact(p.envs), func(env string) bool { return env == fileserver.AnyEnv }); len(p.envs) == 1 {
		p.envs = nil
	}
	p.envs = p.envs[:min(len(p.envs), maxEnvs)]
	return p
}

// compiled is one of Natron's pillars, as a minion would receive it.
type compiled struct {
	data   *value.Dict
	errors []string
	causes map[string]error // by their line in errors
	// guessed is a call whose answer may be another on a master with minions.
	guessed  string
	inPython time.Duration // of CPU
}

// guarded returns a context under which a master's templates change nothing, unless RunCommands lets them.
func (p *pillarCheck) guarded(ctx context.Context, c *compiled) context.Context {
	ctx = minion.WithInterceptor(ctx, func(name string, args function.Args, run func() (function.Result, error)) (function.Result, error) {
		switch {
		case name == "saltutil.runner", name == "saltutil.wheel":
			return p.runner(c, name, args)
		case p.RunCommands, isPortable(name, args), readers.has(name), p.isOwnPython(pyhost.Modules, name):
			return run()
		}
		return function.Result{}, &withheldError{name}
	})
	if !p.RunCommands {
		ctx = jinja.WithGate(ctx, func(filter string) error {
			if filter == "http_query" {
				return &withheldError{"the filter http_query"}
			}
			return nil
		})
	}
	return ctx
}

func (p *pillarCheck) compile(ctx context.Context, id string, grains *value.Dict, pillarenv string) *compiled {
	c := &compiled{causes: map[string]error{}}
	ctx, meter := pyhost.WithMeter(p.guarded(ctx, c))
	grains.Set("id", id)
	data := p.master.Pillar.Compile(ctx, pillar.Request{ID: id, Grains: grains, Pillarenv: pillarenv, Failed: func(line string, cause error) { c.causes[line] = cause }})
	c.data, _ = wire.Marshal(data).Value().(*value.Dict)
	c.errors = errorsOf(data)
	c.inPython = meter.Read()
	return c
}

func (p *pillarCheck) runner(c *compiled, through string, args function.Args) (function.Result, error) {
	name := firstArgument(args, "name")
	switch {
	case through == "saltutil.runner" && !p.hasRunner(name):
		return function.Result{}, &missingError{need{kindRunner, name}}
	case storedRunners.has(name) && !p.isProgram(name):
	case p.isOwnPython(pyhost.Runners, name):
	case presenceRunners.has(name) && len(args.Positional)+args.Keywords.Len() == 1:
		c.guessed = name
		return function.Result{Value: value.StringList(p.runners.ids)}, nil
	case !p.RunCommands:
		return function.Result{}, &withheldError{through + " " + name}
	case !p.isProgram(name) && !strings.HasPrefix(name, "pillar."):
		c.guessed = name
	}
	return p.runners.call(through, args)
}

// isOwnPython reports whether a function is the operator's Python. That is run, as their ext_pillars are.
func (p *pillarCheck) isOwnPython(kind pyhost.Kind, name string) bool {
	own, _ := p.python().Resolve(kind, name, true)
	return own != nil
}

func errorsOf(pillar *value.Dict) (lines []string) {
	_ = function.Convert(pillar.Get("_errors"), &lines) // a pillar without any
	return lines
}

const sourceFailed = "Failed to load ext_pillar "

// head returns what a line of _errors is about, without the cause that may follow.
func head(line string) string {
	if rest, ok := strings.CutPrefix(line, sourceFailed); ok {
		name, _, _ := strings.Cut(rest, ":")
		return sourceFailed + name
	}
	what, _, _ := strings.Cut(line, " failed")
	what, _, _ = strings.Cut(what, ": Please see")
	return what
}

// check fills in m, and returns the best pillar there is: Salt's, or else Natron's.
func (p *pillarCheck) check(ctx context.Context, m *Minion, salt saltcache.Minion) *value.Dict {
	own := p.compile(ctx, m.ID, salt.Grains.Data, salt.Pillarenv)
	m.PythonMilliseconds = milliseconds(own.inPython)
	if salt.Pillar.Data != nil {
		if m.Differences = differences(salt.Pillar.Data, own.data, p.ignored...); matter(m.Differences) {
			own = p.lookCloser(ctx, m, salt, own)
		}
	}
	switch p.reportErrors(m, salt, own); {
	case m.Pillar != NoData:
	case salt.Pillar.Data == nil:
		m.Pillar = Rendered
		p.add(Finding{Level: Warning, Area: areaCache, Problem: "Salt's cache holds grains but no pillar, so Natron's was compared with nothing", Remedy: refresh}, m.ID)
	case own.guessed != "" && matter(m.Differences):
		m.Pillar = NotChecked
		p.add(Finding{Level: Unchecked, Area: areaPillar, Problem: "the pillar differs, but it calls " + own.guessed + ", whose answer depends on who is connected", Paths: paths(m),
			Remedy: "see whether that explains these keys; after the switch, `salt-run pillar.show_pillar` tells"}, m.ID)
	default:
		p.reportDifferences(m)
	}
	return cmp.Or(salt.Pillar.Data, own.data)
}

// lookCloser tries the explanations that are no fault of Natron's.
func (p *pillarCheck) lookCloser(ctx context.Context, m *Minion, salt saltcache.Minion, own *compiled) *compiled {
	for i := 0; i < len(p.envs) && !salt.EnvKnown; i++ {
		other := p.compile(ctx, m.ID, salt.Grains.Data, p.envs[i])
		if found := differences(salt.Pillar.Data, other.data, p.ignored...); !matter(found) && len(other.errors) <= len(errorsOf(salt.Pillar.Data)) {
			p.add(Finding{Level: Note, Area: areaPillar, Problem: fmt.Sprintf("the pillar is equal under pillarenv %s, so the check assumes that the minion sets that; Salt's cache does not record it", p.envs[i])}, m.ID)
			m.Differences = found
			return other
		}
	}
	if len(own.errors) == 0 {
		unsteady := differences(own.data, p.compile(ctx, m.ID, salt.Grains.Data, salt.Pillarenv).data)
		for i, d := range m.Differences {
			if d.Change == Changed && slices.Contains(unsteady, d) {
				m.Differences[i].Change = Unsteady
			}
		}
	}
	return own
}

func paths(m *Minion) (all []string) {
	for _, d := range m.Differences {
		if d.Change != Reordered {
			all = append(all, d.Path)
		}
	}
	return all
}

// reportErrors sets m.Pillar if Natron's pillar has an error that Salt's has not.
func (p *pillarCheck) reportErrors(m *Minion, salt saltcache.Minion, own *compiled) {
	theirs := errorsOf(salt.Pillar.Data)
	for _, line := range own.errors {
		what, err := head(line), own.causes[line]
		f, isBroken := p.broken[what]
		switch {
		case isBroken:
		case slices.ContainsFunc(theirs, func(other string) bool { return head(other) == what }):
			p.add(Finding{Level: Warning, Area: areaPillar, Problem: "this fails under Salt too: " + what, Remedy: "fix it and check again, since its data was not compared"}, m.ID)
			continue
		case err == nil:
			f = Finding{Level: Blocker, Area: areaPillar, Problem: line}
		default:
			f = p.failure(what, err)
		}
		if f.Level == Blocker || m.Pillar != Fails {
			m.Pillar = map[Level]PillarState{Blocker: Fails, Unchecked: NotChecked}[f.Level]
		}
		if len(own.errors) == 1 { // with more, nobody knows which has cost which keys
			f.Paths = paths(m)
		}
		p.add(f, m.ID)
	}
}

func (p *pillarCheck) failure(what string, err error) Finding {
	c, area := explain(err, strings.TrimPrefix(what, "Rendering ")), areaPillar
	if name, isSource := strings.CutPrefix(what, sourceFailed); isSource {
		c, area = explain(err, name), areaExtPillar
	}
	switch {
	case c.withheld != "":
		return Finding{Level: Unchecked, Area: area, Where: c.where, Problem: "it calls " + c.withheld + ", which may change something, and so was not run",
			Remedy: "--run-commands runs such calls, as salt-master does at each refresh of a pillar"}
	case c.need.name != "":
		return lacks(Blocker, areaPillar, c.where, c.need)
	}
	f := Finding{Level: Blocker, Area: area, Where: c.where, Problem: p.worded(c, err)}
	if !p.Details {
		f.Remedy = seeDetails
	}
	return f
}

func (p *pillarCheck) reportDifferences(m *Minion) {
	if m.Pillar = Equal; matter(m.Differences) {
		m.Pillar = Differs
	}
	for _, d := range m.Differences {
		f := Finding{Level: Blocker, Area: areaPillar, Remedy: "Salt's cache may be older than the files: " + refresh + ". If it stays, a template sees something else under Natron (docs/reference/differences.md)"}
		switch d.Change {
		case Reordered:
			f.Level, f.Problem, f.Paths, f.Remedy = Warning, "keys come in another order than under Salt", []string{cmp.Or(d.Path, "(the top)")}, "a managed file whose template loops over these keys will change once after the switch"
		case Unsteady:
			f.Level, f.Problem, f.Paths, f.Remedy = Warning, "values are new at each rendering, so they could not be compared", []string{d.Path}, ""
		default:
			f.Problem = "the key " + d.Path + map[Change]string{Missing: " is missing under Natron", Extra: " is there only under Natron", Changed: " has another value under Natron"}[d.Change]
		}
		p.add(f, m.ID)
	}
}
