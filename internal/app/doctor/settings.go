package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
)

// settle starts the rehearsal again and again, each time without what it has refused, until it stands.
func (e *exam) settle(ctx context.Context) {
	for _, fault := range e.draft.Faults {
		e.add(Finding{Level: Blocker, Area: areaOption, Problem: fault.Error(), Remedy: "fix it: the master does not start until then, and this check went on without it"})
	}
	if _, err := os.Stat(e.Dir + "/master"); err != nil && e.draft.Given.Len() == 0 && e.draft.Faults == nil {
		e.add(Finding{Level: Unchecked, Area: areaOption, Where: e.Dir, Problem: "there is no master configuration here, so Salt's defaults were checked",
			Remedy: "name the folder with -c; if the defaults are right, make an empty file called master there"})
	}
	given := e.draft.Given.Clone()
	if user := given.Text("user"); user != "" && e.BecomeUser != nil {
		if err := e.BecomeUser(user, e.stage.dir); err != nil {
			e.add(Finding{Level: Unchecked, Area: areaOption, Problem: err.Error(), Remedy: "the check ran as your user, whose file permissions may differ from the master's"})
		}
	}
	for ctx.Err() == nil {
		cfg, err := config.LoadMasterDaemon(e.draft.With(given))
		if err == nil {
			if e.master, err = e.stage.rehearse(ctx, cfg, false); err == nil {
				e.cfg = cfg
				return
			}
		}
		option := culprit(err, given)
		if option == "" {
			e.add(Finding{Level: Blocker, Area: areaOption, Problem: "the master would not start: " + err.Error(), Remedy: "fix it and check again, since no minion was checked"})
			return
		}
		e.refused[option] = true
		if !e.sift(ctx, given, option) {
			e.refuse(err, option, "")
			given.Delete(option)
		}
	}
}

// culprit returns the given option that an error is about, or "". An error that is no OptionError may come from any
// part or library, so there the first option that its text names is the best guess.
func culprit(err error, given *value.Dict) string {
	if err == nil {
		return ""
	}
	words := regexp.MustCompile(`[\w.]+`).FindAllString(err.Error(), -1)
	if fault, ok := errors.AsType[*config.OptionError](err); ok {
		top, _, _ := strings.Cut(fault.Option, ":")
		words = append([]string{top}, words...)
		if strings.HasPrefix(top, "auth.") && !given.Has(top) { // a login lacks a setting
			words[0] = "external_auth"
		}
	}
	if i := slices.IndexFunc(words, func(word string) bool { return given.Has(word) }); i >= 0 {
		return words[i]
	}
	return ""
}

// itemized are the options whose items stand alone.
var itemized = []string{"engines", "event_return", "external_auth", "fileserver_backend", "master_tops", "reactor", "schedule"}

// sift tries each item of an option alone, reports those that are refused, and keeps the others. It returns whether any was.
func (e *exam) sift(ctx context.Context, given *value.Dict, option string) (refused bool) {
	if !slices.Contains(itemized, option) {
		return false
	}
	passes := func(alone, item any) bool {
		trial := given.Clone()
		trial.Set(option, alone)
		cfg, err := config.LoadMasterDaemon(e.draft.With(trial))
		if err == nil {
			master, fault := e.stage.rehearse(ctx, cfg, false)
			if err = fault; err == nil {
				master.Close()
			}
		}
		if culprit(err, trial) != option {
			return true
		}
		if d, ok := item.(*value.Dict); ok && d.Len() > 0 {
			item, _ = d.At(0)
		}
		e.refuse(err, option, value.Str(item))
		refused = true
		return false
	}
	switch all := given.Get(option).(type) {
	case *value.List:
		given.Set(option, value.NewList(slices.DeleteFunc(slices.Clone(all.Items), func(item any) bool { return !passes(value.NewList(item), item) })...))
	case *value.Dict:
		kept := value.NewDict()
		for name, item := range all.All() {
			if passes(value.NewDict(name, item), name) {
				kept.Set(name, item)
			}
		}
		given.Set(option, kept)
	}
	return refused
}

// waysRound adds to what the master's own message says.
var waysRound = map[string]string{
	"engines":          "run it as a service of its own, which reads `natron events` or the bus and fires events back; a reactor script may do instead (docs/reference/events.md)",
	"event_return":     "docs/reference/events.md shows how to feed any database",
	"master_job_cache": "docs/reference/events.md shows how to feed any database",
	"external_auth":    "the rest login can hand the decision to a service of your own (docs/reference/access.md)",
	"cluster_id":       "docs/reference/cluster.md shows how; the masters then need no shared folder",
}

func (e *exam) refuse(err error, option, item string) {
	f := Finding{Level: Blocker, Area: areaOption, Problem: err.Error(), Remedy: cmp.Or(waysRound[option+" "+item], waysRound[option])}
	if fault, ok := errors.AsType[*config.OptionError](err); ok {
		f.Where, f.Problem = fault.Where, fault.Option+" "+fault.Problem
	}
	if option == "engines" && item != "" {
		f.Problem = fmt.Sprintf("the engine %s would not run, so the master would not start", item)
	}
	e.add(f)
}

// checkSettings looks at what a master starts with, and yet cannot serve.
func (e *exam) checkSettings() {
	cfg := e.cfg
	warnings := cfg.Warnings
	if ofAccess, err := masterd.AccessWarnings(cfg); err == nil { // the rehearsal has reported an error
		warnings = append(warnings, ofAccess...)
	}
	for _, warning := range warnings {
		e.add(Finding{Level: Warning, Area: areaOption, Problem: warning})
	}
	ignored := slices.DeleteFunc(slices.Clone(cfg.Ignored), func(option string) bool { return e.refused[option] })
	if len(ignored) > 0 {
		e.add(Finding{Level: Note, Area: areaOption, Problem: "these options have no effect under Natron: " + strings.Join(ignored, ", ")})
	}
	if slices.ContainsFunc([]string{"rest_cherrypy", "rest_tornado", "rest_wsgi"}, func(option string) bool { return cfg.Given.Has(option) }) {
		if err := bridge.CheckAPI(cfg, quiet); err != nil {
			e.refuse(err, "", "")
		}
	}
	if err := (bridge.Roster{Config: cfg, Python: e.master.Pillar.Python}).Check(); err != nil {
		e.refuse(cfg.Errorf("roster", "cannot be served: %v", err), "", "")
	}
	e.checkNamedFunctions()
	for name, err := range e.master.Pillar.Broken() {
		e.add(e.brokenSource(name, err))
	}
	e.checkCluster()
}

func (e *exam) mirrorGPG() {
	if err := e.stage.mirrorGPG(e.cfg); err != nil {
		e.add(Finding{Level: Warning, Area: areaKeys, Where: "gpg_keydir", Problem: err.Error(), Remedy: "let the master's user read it"})
	}
}

func (e *exam) brokenSource(name string, err error) Finding {
	f := Finding{Level: Blocker, Area: areaExtPillar, Where: e.cfg.Where("ext_pillar"), Problem: fmt.Sprintf("%s cannot be set up, so every pillar would fail: %v", name, err)}
	if errors.Is(err, pillar.ErrNoSuchSource) {
		f.Problem = fmt.Sprintf("Natron has no ext_pillar %s, so every pillar would fail", name)
		if missing, ok := errors.AsType[*function.UnavailableError](err); ok {
			f.Problem = strings.TrimSuffix(f.Problem+", and it does not load in Python: "+missing.Reason, ": ")
			f.Remedy = "salt-master silently skips it: install what it needs, or remove it"
			return f
		}
		f.Remedy = "install Salt for the Python host (docs/reference/python.md); or give its work to a program under the exec source, which Salt can run too through cmd_json (docs/reference/pillar.md)"
	}
	return f
}
