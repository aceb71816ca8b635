package states

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/sysconf"
)

func kmodStates() []*Func {
	return []*Func{
		function.Define("kmod.present", "Keep kernel modules loaded.", kmodPresent),
		function.Define("kmod.absent", "Keep kernel modules unloaded.", kmodAbsent),
	}
}

type kmodArgs struct {
	named
	Persist bool     `arg:"persist" doc:"Also at boot."`
	Mods    []string `arg:"mods" doc:"Several modules in place of name."`
}

// split parts the declared modules by a test, which is told whether a module is loaded now, and at boot.
func (a kmodArgs) split(
	ctx context.Context, e *Env, test func(name string, now, atBoot bool) bool,
) (yes, no []string, err error) {
	loaded, err := sysconf.LoadedModules(ctx, e.Env)
	listed, listErr := sysconf.BootModules(e.Env)
	for _, module := range either(a.Mods == nil, []string{a.Name}, a.Mods) {
		name := sysconf.ModuleName(module)
		if test(name, slices.Contains(loaded, name), slices.Contains(listed, name)) {
			yes = append(yes, module)
		} else {
			no = append(no, module)
		}
	}
	return yes, no, cmp.Or(err, listErr)
}

// kmodReport collects the lines of a comment.
type kmodReport []string

// add adds a line about some modules, if there are any. In the format, "module %s is" takes their plural.
func (r *kmodReport) add(format string, modules []string) {
	if len(modules) > 1 {
		format = strings.NewReplacer("module %s is", "modules %s are", "module %s", "modules %s").Replace(format)
	}
	if len(modules) > 0 {
		*r = append(*r, fmt.Sprintf(format, strings.Join(modules, ", ")))
	}
}

func (r *kmodReport) String() string { return strings.Join(*r, "\n") }

// set loads or removes modules, and completes the report.
func (a kmodArgs) set(ctx context.Context, e *Env, report kmodReport, due []string, load, comment bool) state.Result {
	result := state.OK("")
	var done, unavailable, failures []string
	for _, module := range due {
		changed, err := sysconf.Module{Name: module, Persist: a.Persist, Comment: comment}.Set(ctx, e.Env, load)
		for _, name := range changed {
			result = result.With(name, either(load, "loaded", "removed"))
		}
		switch {
		case err == nil:
			done = append(done, module)
		case load && !slices.Contains(sysconf.AvailableModules(), sysconf.ModuleName(module)):
			unavailable = append(unavailable, module)
		default:
			failures = append(failures,
				fmt.Sprintf("Failed to %s kernel module %s: %v", either(load, "load", "remove"), module, err))
		}
	}
	report.add("Kernel module %s is unavailable", unavailable)
	report.add(either(load, "Loaded", "Removed")+" kernel module %s", done)
	report = append(report, failures...)
	return either(len(done) == len(due), state.OK, state.Fail)("%s", &report).WithChanges(result.Changes)
}

func kmodPresent(ctx context.Context, e *Env, a kmodArgs) (state.Result, error) {
	present, due, err := a.split(ctx, e, func(name string, now, atBoot bool) bool {
		return (atBoot || !a.Persist) && (now || slices.Contains(sysconf.BuiltInModules(), name))
	})
	var report kmodReport
	report.add("Kernel module %s is already present", present)
	if err != nil || len(due) == 0 {
		return state.OK("%s", &report), err
	} else if e.Test {
		report.add("Kernel module %s is set to be loaded", due)
		return state.Would("%s", &report), nil
	}
	return a.set(ctx, e, report, due, true, false), nil
}

func kmodAbsent(ctx context.Context, e *Env, a struct {
	kmodArgs
	Comment bool `arg:"comment" default:"true" doc:"Comment its line out in place of deleting it."`
}) (state.Result, error) {
	due, absent, err := a.split(ctx, e, func(_ string, now, atBoot bool) bool { return now || atBoot && a.Persist })
	var report kmodReport
	if err != nil || len(due) == 0 {
		report.add("Kernel module %s is already removed", absent)
		return state.OK("%s", &report), err
	} else if e.Test {
		report.add("Kernel module %s is set to be removed", due)
		return state.Would("%s", &report), nil
	}
	return a.set(ctx, e, report, due, false, a.Comment), nil
}
