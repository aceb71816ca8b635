package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// checkRosters looks at the hosts of salt-ssh. Natron runs the native minion on them, with no choice of Salt's,
// so what would only hold a minion back is a blocker here.
func (e *exam) checkRosters(ctx context.Context, checks hostChecks, minions []string) (judged []Minion) {
	hasMinions := len(minions) > 0
	hosts := e.rosterHosts(ctx, checks.pillars)
	if len(hosts) == 0 {
		return nil
	}
	for name, x := range e.masterModules("wrapper", "wrapper_dirs") {
		if x.python {
			e.add(Finding{Level: Blocker, Area: areaSSH, Where: x.where, Remedy: sshRemedy,
				Problem: "the wrapper module " + name + " is Python, which Natron's salt-ssh does not run"})
		}
	}
	assigned, allHaveSalt := map[place]bool{}, true
	for _, host := range hosts {
		if ctx.Err() != nil {
			return judged
		}
		if host.Fault != nil {
			e.add(Finding{Level: Blocker, Area: areaSSH, Problem: host.Fault.Error()}, host.ID)
			continue
		}
		c := e.checkSSHHost(ctx, checks, host)
		hasSalt := slices.Contains(minions, host.ID) || value.Truth(host.MinionOptions.Get("python_host"))
		allHaveSalt = allHaveSalt && hasSalt
		for _, h := range c.holds {
			e.add(findingOverSSH(h, hasSalt), host.ID)
		}
		m := Minion{ID: host.ID, Pillar: NoData}
		c.judge(&m)
		judged = append(judged, m)
		for _, file := range c.rendered {
			assigned[file] = assigned[file] || !e.isTop(file.name)
		}
	}
	// The other files can be applied by name. With no minions and no highstate, that is all that they are there for.
	if !hasMinions && !slices.Contains(slices.Collect(maps.Values(assigned)), true) {
		e.checkOtherStates(ctx, checks.natives, assigned, Blocker, allHaveSalt)
	} else if !hasMinions {
		e.checkOtherStates(ctx, checks.natives, assigned, Warning, allHaveSalt)
	} else {
		e.add(Finding{Level: Note, Area: areaSSH, Problem: "of the roster's hosts only the highstate was checked",
			Remedy: "try the states that you apply by name with Natron's `salt-ssh HOST state.apply NAME test=True`"})
	}
	return judged
}

const sshRemedy = "Natron's salt-ssh runs the native minion: do without that, add it as an executable " +
	"(docs/reference/extensions.md), or keep Salt's salt-ssh for these hosts"

func (e *exam) isTop(name string) bool {
	return name == strings.TrimPrefix(cmp.Or(e.cfg.Opts.Text("state_top"), "top.sls"), "salt://")
}

// rosterHosts reads the roster file, and those that the option rosters offers.
// The hosts of the cache roster are the minions, whose own check says what they need.
func (e *exam) rosterHosts(ctx context.Context, pillars *pillarCheck) (hosts []bridge.SSHHost) {
	cfg := *e.cfg
	kinds := strings.Split(strings.ReplaceAll(cfg.Roster, " ", ""), ",")
	cfg.Roster = strings.Join(slices.DeleteFunc(kinds, func(kind string) bool { return kind == "cache" }), ",")
	roster := bridge.Roster{Config: &cfg, Render: e.master.RenderRoster, Python: e.master.Pillar.Python}
	if cfg.Roster == "" || roster.Check() != nil { // there is no other, or checkSettings has reported it
		return nil
	}
	files := []string{roster.File()}
	for _, dir := range cfg.Rosters {
		offered, _ := filepath.Glob(filepath.Join(dir, "*")) // a folder's name that is no pattern offers nothing
		files = append(files, offered...)
	}
	for _, file := range files {
		info, err := os.Stat(file)
		if cfg.Roster != "sshconfig" && (errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir()) {
			continue
		}
		cfg.RosterFile = file
		found, err := roster.Hosts(pillars.guarded(ctx, &compiled{}), subject.TargetOf("*", "glob"))
		if err != nil {
			e.add(Finding{Level: Unchecked, Area: areaSSH, Where: file,
				Problem: "its hosts were not checked: " + err.Error(),
				Remedy:  "fix it; --run-commands runs the calls that may change something"})
		}
		hosts = append(hosts, found...)
	}
	return hosts
}

// checkSSHHost examines the host's highstate. Salt caches no grains of an SSH host, so the master's own
// stand in, under those of the roster.
func (e *exam) checkSSHHost(ctx context.Context, checks hostChecks, host bridge.SSHHost) *candidate {
	grains := e.master.Grains()
	grains.Update(host.Grains)
	pillar := checks.pillars.compile(ctx, host.ID, grains, "")
	for _, line := range pillar.errors {
		f := Finding{Level: Unchecked, Area: areaSSH, Problem: "its pillar fails with guessed grains: " + head(line),
			Remedy: "try Natron's `salt-ssh HOST pillar.items`, or give the grains in the roster"}
		if cause := pillar.causes[line]; cause != nil {
			if c := explain(cause, ""); c.need.name != "" || c.withheld != "" {
				f = checks.pillars.failure(head(line), cause)
			}
		}
		e.add(f, host.ID)
	}
	if slices.Contains(host.Unknown, "mine_functions") {
		e.add(Finding{Level: Blocker, Area: areaSSH,
			Problem: "the roster gives it mine_functions, and under Natron an SSH host has no mine",
			Remedy:  "put that data in pillar, or make the host a minion; remove the field if nothing reads it"}, host.ID)
	}
	c := &candidate{nativeCheck: checks.natives, id: host.ID, grains: grains, pillar: pillar.data, overSSH: true}
	c.checkGrainModules()
	c.checkHighstate(ctx)
	return c
}

// findingOverSSH says what a hold means for an SSH host, on which Salt may be known to be installed.
func findingOverSSH(h Hold, hasSalt bool) Finding {
	f := Finding{Level: Blocker, Area: areaSSH, Where: h.Where, Problem: h.What, Remedy: sshRemedy}
	switch {
	case h.Python && hasSalt:
		f.Level, f.Remedy = Note, "it runs in Python, so keep Salt installed on the host"
	case !h.Certain:
		f.Level = Unchecked
		f.Remedy = "only the host can tell whether that branch is taken: try Natron's `salt-ssh HOST state.apply test=True`"
	case h.Python:
		f.Remedy = "install Salt on the host, and say so with python_host in its minion_opts (docs/reference/python.md). Or else: " + sshRemedy
	}
	return f
}

var reaction = lazyregexp.New(`(?m)^\s+(local|runner|wheel|caller)\.\w+\.\w+`)

// checkOtherStates reads the SLS files that are in no host's highstate, and that are not the master's own.
func (e *exam) checkOtherStates(ctx context.Context, natives *nativeCheck, assigned map[place]bool, level Level, haveSalt bool) {
	e.eachSLS(areaSSH, e.master.Files, e.mainEnvs(), func(saltenv, name string) {
		text, _, _ := natives.read(ctx, saltenv, name) // the scan for orchestrations has reported an error
		_, seen := assigned[place{saltenv, name}]
		if seen || orchestrating().MatchString(text) || reaction().MatchString(text) {
			return
		}
		for _, h := range natives.mentions(ctx, place{saltenv, name}, true) {
			h.Certain = true
			f := findingOverSSH(h, haveSalt)
			if f.Level == Blocker {
				f.Level = level
			}
			e.add(f)
		}
	})
}
