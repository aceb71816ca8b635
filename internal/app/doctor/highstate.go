package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion"
)

// once returns what compute gave for this key the first time.
func once[K comparable, V any](memo *sync.Map, key K, compute func() V) V {
	known, ok := memo.Load(key)
	if !ok {
		known, _ = memo.LoadOrStore(key, sync.OnceValue(compute))
	}
	return known.(func() V)()
}

type place struct{ saltenv, name string }

func (n *nativeCheck) read(_ context.Context, saltenv, name string) (string, string, error) {
	type file struct {
		text, path string
		err        error
	}
	f := once(&n.texts, place{saltenv, name}, func() (f file) {
		f.text, f.path, f.err = n.master.Files.Text(saltenv, name)
		return f
	})
	return f.text, f.path, f.err
}

// mentions returns what the text of a file asks for and the native minion lacks, whichever branch it stands in.
func (n *nativeCheck) mentions(ctx context.Context, at place, isSLS bool) []Hold {
	return once(&n.scans, at, func() (holds []Hold) {
		use := func(where string, needed need, _ string) {
			if why := n.lack(needed); why != "" {
				holds = append(holds, Hold{What: why, Where: where, Python: pythonServes(needed)})
			}
		}
		s := &scanner{opts: n.opts, files: n.master.Files, seen: map[string]bool{}, use: use, fault: func(c cause, _ error) {
			holds = append(holds, Hold{What: c.where + ": " + c.words})
		}}
		if where, text := s.scanFile(ctx, at.saltenv, at.name, isSLS); isSLS && !n.isTop(at.name) {
			for _, d := range outline(text) {
				use(fmt.Sprintf("%s:%d", where, d.line), need{kindState, d.function}, "")
			}
		}
		return holds
	})
}

func (c *candidate) mayNeed(ctx context.Context, at place, isSLS bool) {
	for _, h := range c.mentions(ctx, at, isSLS) {
		c.addHold(h)
	}
}

// highstate renders a host's states on the master. What a template asks of the host gets a stand-in for an answer, and runs nowhere.
type highstate struct {
	*candidate
	render.Functions
	scope   *render.Scope
	current string // the file that is being rendered
	guessed bool   // it has had a stand-in
	failed  bool   // some file has
}

func (c *candidate) checkHighstate(ctx context.Context) {
	opts := c.opts.Clone()
	opts.Update(value.NewDict("id", c.id, "grains", c.grains))
	h := &highstate{candidate: c, Functions: c.master.Functions.For(opts, c.grains, c.pillar)}
	h.scope = &render.Scope{Opts: opts, Grains: c.grains, Pillar: c.pillar, Owned: true, Files: c.read, Functions: h}
	plain := ctx
	ctx = jinja.WithGate(minion.WithInterceptor(ctx, h.intercept), func(filter string) error {
		if hostFilters.has(filter) {
			return &withheldError{"the filter " + filter}
		}
		return nil
	})
	compiler := &state.Compiler{Files: h, NoAutoOrder: true}
	var order []string
	_ = function.Convert(opts.Get("env_order"), &order) // the configuration has checked it
	matches, err := compiler.Top(ctx, state.TopOptions{
		File: opts.Text("state_top"), FileEnv: opts.Text("state_top_saltenv"), Strategy: opts.Text("top_file_merging_strategy"), DefaultTop: opts.Text("default_top"), EnvOrder: order,
		Match: func(expression, kind string) (bool, error) {
			matcher, err := target.Compile(expression, kind, target.Options{Nodegroups: opts.Dict("nodegroups")})
			if err == nil && c.overSSH { // what depends on its grains may match
				pillar := func() *value.Dict { return c.pillar }
				return matcher.Judge(target.Minion{ID: c.id, Pillar: pillar}) != target.NoMatch, nil
			}
			return err == nil && matcher.Matches(target.Known(c.id, c.grains, c.pillar)), err
		},
	})
	assigned, unclassified := c.tops.For(plain, c.id, value.NewDict("grains", c.grains))
	for saltenv, list := range assigned.All() {
		var names []string
		_ = function.Convert(list, &names) // they are whatever the program printed
		matches.Add(value.Str(saltenv), names...)
	}
	if unclassified != nil {
		c.add(Finding{Level: Blocker, Area: areaOption, Where: c.cfg.Where("master_tops"), Problem: "the program of master_tops fails, and so would the highstate"}, c.id)
	}
	high, broken := compiler.Render(ctx, matches)
	if err = errors.Join(err, broken, unclassified); err != nil && !h.failed {
		problem := "its highstate does not compile here; " + seeDetails
		if c.Details {
			problem = err.Error()
		}
		c.hold(false, "", problem)
	}
	h.walk(plain, high.Dict)
	for _, extension := range value.AsList(high.Get("__extend__")) {
		d, _ := extension.(*value.Dict)
		h.walk(plain, d)
	}
}

func (h *highstate) walk(ctx context.Context, high *value.Dict) {
	for id := range high.All() {
		body := high.Dict(id)
		for module, list := range body.All() {
			items, _ := value.Items(list)
			if i := slices.IndexFunc(items, func(item any) bool { _, ok := item.(string); return ok }); i >= 0 && !strings.HasPrefix(value.Str(module), "_") {
				args := value.NewDict("name", id)
				args.Update(minion.Flatten(value.Tuple(slices.Concat(items[:i], items[i+1:]))))
				h.checkState(ctx, "SLS "+body.Text("__sls__"), body.Text("__env__"), value.Str(module)+"."+value.Str(items[i]), args)
			}
		}
	}
}

var scheme = lazyregexp.New(`^([a-z0-9]+)://`)

// checkSources reads the templates that a state names. They are not rendered, so what they mention only may hold the host.
func (c *candidate) checkSources(ctx context.Context, where, saltenv string, isFolder bool, args *value.Dict) {
	engine := args.Text("template")
	if engine != "" && engine != "jinja" {
		c.need(where, need{kindRenderer, engine})
	}
	for _, source := range value.AsList(args.Get("source")) {
		if d, _ := source.(*value.Dict); d.Len() > 0 {
			source, _ = d.At(0)
		}
		location := value.Str(source)
		if found := scheme().FindStringSubmatch(location); found != nil && !slices.Contains([]string{"salt", "http", "https", "file"}, found[1]) {
			c.hold(true, where, "the native minion fetches nothing from "+found[0])
		}
		saltenv, name, served := minion.ParseSaltURL(location, saltenv)
		if !served || engine != "jinja" {
			continue
		}
		if isFolder {
			for _, name := range c.list(place{saltenv, strings.TrimSuffix(name, "/") + "/"}) {
				c.mayNeed(ctx, place{saltenv, name}, false)
			}
		} else if _, _, err := c.read(ctx, saltenv, name); err == nil {
			c.mayNeed(ctx, place{saltenv, name}, false)
			return
		}
	}
}

// list returns the files whose paths begin with a name. The scan reports an environment that cannot be listed.
func (n *nativeCheck) list(at place) []string {
	return once(&n.listings, at, func() []string {
		all, _ := n.master.Files.Files(at.saltenv, at.name)
		return slices.DeleteFunc(all, func(name string) bool { return !strings.HasPrefix(name, at.name) })
	})
}

func (h *highstate) Envs(context.Context) ([]string, error) {
	return once(&h.listings, "the environments", func() []string {
		served, _ := h.master.Files.Envs() // as in list
		return append(h.mainEnvs(), served...)
	}), nil
}

func (h *highstate) List(_ context.Context, saltenv string) ([]string, error) {
	return h.list(place{saltenv: saltenv}), nil
}

func (h *highstate) Render(ctx context.Context, saltenv, path, sls string) (data any, found bool, err error) {
	text, local, err := h.read(ctx, saltenv, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	if h.current, h.guessed = "salt://"+path, false; err == nil {
		data, err = h.scope.Render(ctx, render.Source{Text: text, Name: h.current, Path: local, Saltenv: saltenv, SLS: sls})
	}
	if err != nil {
		h.failed = true
		switch c := explain(err, h.current); {
		case c.need.name != "":
			h.addHold(Hold{
				What: cmp.Or(h.lack(c.need), c.words), Where: c.where, Certain: !h.guessed, Python: pythonServes(c.need),
			})
		case c.withheld != "":
			h.guess(c.withheld)
		default:
			h.hold(false, "", c.where+" does not render here: "+h.worded(c, err))
		}
	}
	h.rendered = append(h.rendered, place{saltenv, path})
	if err != nil || h.guessed || h.overSSH {
		h.mayNeed(ctx, place{saltenv, path}, true)
	}
	return data, true, err
}

func (h *highstate) guess(call string) {
	h.guessed = true
	if !h.overSSH {
		h.hold(false, h.current, "its states depend on "+call+", which only the host can answer")
	}
}

// Has, Names and Call add the tree's own modules. What only Salt has is known if the master has Python.
func (h *highstate) Has(name string) bool {
	module, _, _ := strings.Cut(name, ".")
	return h.modules[module].where != "" || h.Functions.Has(name)
}

func (h *highstate) Names() []string {
	return once(&h.listings, "the functions", func() []string {
		all := h.Functions.Names()
		for name := range h.modules {
			all = append(all, name+".*")
		}
		return all
	})
}

func (h *highstate) Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error) {
	if needed := (need{kindFunction, name}); h.lack(needed) != "" { // Python for the host, which is not run here
		return nil, &missingError{needed}
	}
	if module, _, _ := strings.Cut(name, "."); h.modules[module].where != "" {
		h.guess(name)
		return "", nil
	}
	return h.Functions.Call(ctx, name, args, kwargs)
}

func (h *highstate) intercept(name string, args function.Args, run func() (function.Result, error)) (function.Result, error) {
	switch {
	case name == "mine.get":
		keywords := args.Keywords.Clone()
		keywords.Delete("exclude_minion")
		return h.runners.call("saltutil.runner", function.Args{Positional: []any{name, value.NewList(args.Positional[:min(len(args.Positional), 3)]...), keywords}})
	case name == "pillar.items" && len(args.Positional) == 0:
		return function.Result{Value: h.pillar}, nil
	case isPortable(name, args):
		return run()
	}
	h.guess(name)
	return function.Result{Value: h.standIn(name)}, nil
}

var (
	questions = newNames(`*_exists *.is_* *.has_* *.access *.contains* *.search *.in_subnet service.* *.path_exists_glob`)
	lookUps   = newNames(`*.info *.stats *.interfaces *.run_all *.list_* *.usage *.item*`)
)

// standIn returns an answer of the right type, so that most templates go on.
func (h *highstate) standIn(name string) any {
	switch {
	case questions.has(name):
		return false
	case lookUps.has(name):
		return value.NewDict()
	case strings.HasSuffix(name, "retcode"), name == "pkg.version_cmp":
		return 1
	case name == "network.ip_addrs":
		return value.NewList(slices.DeleteFunc(slices.Clone(value.AsList(h.grains.Get("ipv4"))), func(ip any) bool { return ip == "127.0.0.1" })...)
	}
	return ""
}
