package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/mastertops"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion"
)

// nativeCheck finds what would keep hosts from running the native minion.
type nativeCheck struct {
	*exam
	runners *runners
	opts    *value.Dict // of a minion with no settings of its own
	tops    mastertops.Tops
	// The extensions of the state tree.
	modules, states, grains map[string]extension

	texts, listings, scans sync.Map // the tree is read once for all minions
}

func (e *exam) newNativeCheck(r *runners) *nativeCheck {
	n := &nativeCheck{exam: e, runners: r, opts: value.NewDict("__cli", "salt-minion"), modules: e.served("_modules"), states: e.served("_states"), grains: e.served("_grains")}
	if defaults, err := config.LoadMinion(config.Source{}); err == nil {
		n.opts.Update(defaults.Opts)
	}
	for option := range strings.FieldsSeq(`renderer state_top state_top_saltenv nodegroups file_roots top_file_merging_strategy env_order default_top
		jinja_env jinja_sls_env jinja_lstrip_blocks jinja_trim_blocks`) {
		n.opts.Set(option, e.cfg.Opts.Get(option))
	}
	n.tops, _ = mastertops.New(e.cfg.MasterTops, e.master.Pillar.Python) // the rehearsal has done the same
	return n
}

// candidate is one host under examination.
type candidate struct {
	*nativeCheck
	id             string
	grains, pillar *value.Dict
	holds          []Hold
	// overSSH says that the host is one of a roster. Its grains are then guessed, so every branch of its files counts.
	overSSH bool
	// rendered holds the SLS files of its highstate.
	rendered []place
}

func (c *candidate) hold(certain bool, where, what string) {
	c.addHold(Hold{What: what, Where: where, Certain: certain})
}

// holdWithoutPython is hold for what the installed Salt would run.
func (c *candidate) holdWithoutPython(where, what string) {
	c.addHold(Hold{What: what, Where: where, Certain: true, Python: true})
}

func (c *candidate) addHold(hold Hold) {
	if i := slices.IndexFunc(c.holds, func(h Hold) bool { return h.What == hold.What }); i < 0 {
		c.holds = append(c.holds, hold)
	} else if hold.Certain && !c.holds[i].Certain {
		c.holds[i] = hold
	}
}

// pythonServes reports whether Salt's Python may stand in for a need. A host has what its states use with Salt today.
func pythonServes(n need) bool {
	switch n.kind {
	case kindFunction:
		return !minion.IsDaemonFunction(n.name)
	case kindArgument:
		argument, function, _ := strings.Cut(n.name, " of ")
		return argument != "provider" && argument != "beacon" && !minion.IsDaemonFunction(function)
	}
	return n != need{kindRenderer, "pydsl"}
}

func (n *nativeCheck) check(ctx context.Context, m *Minion, grains, pillar *value.Dict) {
	c := &candidate{nativeCheck: n, id: m.ID, grains: grains, pillar: pillar}
	if kernel := grains.Text("kernel"); kernel != "Linux" {
		c.hold(true, "", fmt.Sprintf("the kernel is %s, and the native minion needs Linux", cmp.Or(kernel, "unknown")))
	} else {
		c.checkGrainModules()
		c.checkSettings()
		if pillar.Has("_errors") {
			c.hold(false, "", "its pillar has errors, so its real highstate may differ")
		}
		c.checkHighstate(ctx)
	}
	c.judge(m)
}

func (c *candidate) judge(m *Minion) {
	slices.SortFunc(c.holds, func(a, b Hold) int { return cmp.Compare(a.What, b.What) })
	switch m.Holds = c.holds; {
	case slices.ContainsFunc(c.holds, func(h Hold) bool { return h.Certain && !h.Python }):
		m.Native = Held
	case slices.ContainsFunc(c.holds, func(h Hold) bool { return h.Certain }):
		m.Native = WithPython
	case len(c.holds) > 0:
		m.Native = Try
	default:
		m.Native = Ready
	}
}

func (c *candidate) checkGrainModules() {
	for name, x := range c.nativeCheck.grains {
		if x.python {
			c.holdWithoutPython(x.where, "the grains module "+name+" is Python")
		}
	}
}

// lack returns why the native minion cannot serve a need, or "".
func (n *nativeCheck) lack(needed need) string {
	module, _, _ := strings.Cut(needed.name, ".")
	x, extended, found := extension{}, false, false
	switch needed.kind {
	case kindFunction:
		x, extended = n.modules[module]
		found = minion.HasFunction(needed.name)
	case kindState:
		x, extended = n.states[module]
		_, found = minion.State(needed.name)
	}
	switch {
	case x.python:
		return fmt.Sprintf("the %s %s comes from %s, which is Python", needed.kind, needed.name, x.where)
	case found || extended:
		return ""
	}
	return fmt.Sprintf("the native minion has no %s %s", needed.kind, needed.name)
}

func (c *candidate) need(where string, needed need) {
	if why := c.lack(needed); why != "" {
		c.addHold(Hold{What: why, Where: where, Certain: true, Python: pythonServes(needed)})
	}
}

func (c *candidate) checkSettings() {
	all := c.minionSettings(c.id, c.pillar)
	for _, s := range all {
		for given := s.Clone(); ; {
			_, err := config.LoadMinion(config.Source{Overrides: given})
			fault, ok := errors.AsType[*config.OptionError](err)
			if !ok || !given.Has(fault.Option) {
				break
			}
			c.hold(fault.Unsupported, s.where, "the native minion refuses the option "+fault.Option)
			given.Delete(fault.Option)
		}
	}
	for _, s := range append(all, settings{c.pillar, "pillar"}) {
		if value.Truth(s.Get("engines")) {
			c.hold(true, s.where, "the native minion has no engines")
		}
		for name, definition := range s.Dict("beacons").All() {
			if name != "enabled" && minion.CheckBeacon(value.Str(name), definition) != nil {
				c.holdWithoutPython(s.where, "the native minion cannot run the beacon "+value.Str(name))
			}
		}
		for name, definition := range s.Dict("mine_functions").All() {
			c.need(s.where+", mine_functions", need{kindFunction, cmp.Or(minion.Flatten(definition).Text("mine_function"), value.Str(name))})
		}
		for key := range s.Dict("schedule").All() {
			if name := value.Str(key); !minion.IsScheduledJob(name) {
				continue
			} else if job, err := minion.ParseScheduledJob(name, s.Dict("schedule").Dict(key)); err != nil {
				c.hold(true, s.where, "the native minion cannot run the scheduled job "+name)
			} else if c.need(s.where+", schedule", need{kindFunction, job.Function}); len(job.Returner) > 0 {
				c.holdWithoutPython(s.where+", schedule", "returners are Python")
			}
		}
	}
	if c.cfg.ExtJobCache != "" {
		c.holdWithoutPython("ext_job_cache", "returners are Python")
	}
}

// checkState looks at one declaration of the highstate.
func (c *candidate) checkState(ctx context.Context, where, saltenv, name string, args *value.Dict) {
	module, _, _ := strings.Cut(name, ".")
	c.need(where, need{kindState, name})
	f, builtIn := minion.State(name)
	if _, extended := c.states[module]; extended || !builtIn {
		return
	}
	lacked := f.Lacked(args)
	for _, key := range []string{"provider", "beacon"} {
		if value.Truth(args.Get(key)) && !f.Knows(key) {
			lacked = append(lacked, key)
		}
	}
	for _, key := range lacked {
		c.need(where, need{kindArgument, key + " of " + name})
	}
	if family := c.grains.Text("os_family"); (module == "pkg" || module == "pkgrepo") && !minion.ManagesPackagesOn(family) {
		c.holdWithoutPython(where, "the native minion manages no packages on "+family)
	}
	if module == "module" {
		called := slices.DeleteFunc(args.Keys(), func(key any) bool { return !strings.Contains(value.Str(key), ".") })
		if len(called) == 0 {
			called = []any{args.Get("name")}
		}
		for _, key := range called {
			if function, _, _ := strings.Cut(value.Str(key), ":"); isDotted().MatchString(function) {
				c.need(where, need{kindFunction, function})
			}
		}
	}
	for _, guard := range slices.Concat(value.AsList(args.Get("onlyif")), value.AsList(args.Get("unless"))) {
		if d, _ := guard.(*value.Dict); isDotted().MatchString(d.Text("fun")) {
			c.need(where, need{kindFunction, d.Text("fun")})
		}
	}
	if f.Knows("source") {
		c.checkSources(ctx, where, saltenv, name == "file.recurse", args)
	}
}
