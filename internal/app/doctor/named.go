package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/minion"
)

// checkNamedFunctions looks at each option that names a function which the master itself is to run.
func (e *exam) checkNamedFunctions() {
	grants, _ := masterd.MasterGrants(e.cfg) // the rehearsal has reported an error
	for _, grant := range grants {
		for _, pattern := range alternatives(grant.Pattern) {
			if !e.servesAny(grant, pattern) {
				f := unservedGrant(e.cfg.Where(grant.Option), grant, pattern)
				if _, err := e.python().Describe(pyhost.Runners, "test"); err == nil {
					f.Level, f.Problem = Warning, f.Problem+", nor has the installed Salt"
				}
				e.add(f)
			}
		}
	}
	functions := e.master.Functions.For(e.cfg.Opts, nil, nil)
	for name := range e.cfg.Schedule.All() {
		job := e.cfg.Schedule.Dict(name)
		if job.Text("function") == "" {
			continue
		}
		args := function.Args{Positional: value.AsList(job.Get("args")), Keywords: job.Dict("kwargs")}
		if n := needOfRunner(job.Text("function"), args); !e.serves(n, functions) {
			e.add(e.lacks(Blocker, areaRunner, e.cfg.Where("schedule"), n))
		}
	}
}

// needOfRunner sees through salt.cmd, which runs whatever its arguments name.
func needOfRunner(name string, args function.Args) need {
	inner := firstArgument(args, "fun")
	if name != "salt.cmd" || !isDotted().MatchString(inner) {
		return need{kindRunner, name}
	}
	args.Positional = args.Positional[min(1, len(args.Positional)):]
	return needOfCall(inner, firstArgument(args, "name"))
}

// needOfCall sees through the execution functions that call a runner or a wheel function.
func needOfCall(name, firstArgument string) need {
	switch {
	case firstArgument != "" && name == "saltutil.runner":
		return need{kindRunner, firstArgument}
	case firstArgument != "" && name == "saltutil.wheel":
		return need{kindWheel, firstArgument}
	}
	return need{kindFunction, name}
}

var choice = lazyregexp.New(`^([^()\[|]*)\((?:\?:)?([^()\[?][^()\[]*)\)([^()\[|*+?{][^()\[|]*)?$`)

// alternatives takes a|b and x(a|b)y apart, so that a part which is served does not hide one that is not.
func alternatives(pattern string) (parts []string) {
	found := choice().FindStringSubmatch(pattern)
	if found == nil && strings.ContainsAny(pattern, "([") {
		return []string{pattern}
	}
	if found == nil {
		return strings.Split(pattern, "|")
	}
	for middle := range strings.SplitSeq(found[2], "|") {
		parts = append(parts, found[1]+middle+found[3])
	}
	return parts
}

var leadingName = lazyregexp.New(`\w+`)

func (e *exam) servesAny(grant masterd.MasterGrant, pattern string) bool {
	var names []string
	if grant.Wheel {
		names = masterd.WheelFunctions().Names()
	}
	if grant.Runner {
		if e.isProgram(leadingName().FindString(pattern)) { // only the program knows its functions
			return true
		}
		names = slices.Concat(names, builtInRunners(), e.runnerPrograms)
	}
	names = append(names, e.pythonNames(grant, leadingName().FindString(pattern))...)
	re, err := pyre.Compile(pattern, 0)
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		match, _ := re.Match(name)
		return match != nil
	})
}

// pythonNames returns the functions of a module in Python that a grant may mean.
func (e *exam) pythonNames(grant masterd.MasterGrant, name string) (names []string) {
	for kind, isMeant := range map[pyhost.Kind]bool{pyhost.Runners: grant.Runner, pyhost.Wheel: grant.Wheel} {
		if !isMeant {
			continue
		}
		if module, err := e.python().Describe(kind, name); err == nil {
			names = slices.AppendSeq(names, maps.Keys(module.Functions))
		}
	}
	return names
}

func unservedGrant(where string, grant masterd.MasterGrant, pattern string) Finding {
	what := "runner or wheel function"
	remedy := "put a program of that module's name in runner_dirs (docs/reference/orchestration.md), " +
		"or remove the grant if nobody uses it"
	if !grant.Wheel {
		what = string(kindRunner)
	} else if !grant.Runner {
		what = string(kindWheel)
		remedy = "remove the grant if nobody uses it, or stay on salt-master"
	}
	name := strings.ReplaceAll(pattern, `\.`, ".")
	problem := fmt.Sprintf("%s grants %s, and Natron has no such %s", grant.Option, name, what)
	return Finding{Level: Blocker, Area: areaRunner, Where: where, Problem: problem, Remedy: remedy}
}

var jinjaExpression = lazyregexp.New(`(?s)\{\{.*?\}\}`)

// namedInArguments returns what the arguments of an orchestration or a reactor file have the master run.
// It finds nothing in a file that is no YAML once its Jinja is taken out.
func namedInArguments(text string) (needs []need) {
	text = jinjaTag().ReplaceAllString(jinjaComment().ReplaceAllString(text, ""), "")
	data, _ := yaml.Load(jinjaExpression().ReplaceAllString(text, "computed"))
	high, _ := data.(*value.Dict)
	for id := range high.All() {
		for key, list := range high.Dict(id).All() {
			needs = append(needs, needsOfStep(value.Str(key), minion.Flatten(list))...)
		}
	}
	return slices.DeleteFunc(needs, func(n need) bool { return !isDotted().MatchString(n.name) || strings.Contains(n.name, "computed") })
}

// needsOfStep leaves out the function and the name argument themselves, which outline finds with their lines.
func needsOfStep(name string, args *value.Dict) (needs []need) {
	throughSaltCmd := func(keywords ...*value.Dict) {
		call := function.Args{Positional: value.AsList(args.Get("arg")), Keywords: args.Clone()}
		for _, more := range keywords {
			call.Keywords.Update(more)
		}
		needs = append(needs, needOfRunner("salt.cmd", call))
	}
	switch {
	case name == "runner.salt.cmd":
		throughSaltCmd(args.Dict("kwarg"), minion.Flatten(args.Get("args")))
	case name == "salt.runner" && args.Text("name") == "salt.cmd":
		throughSaltCmd(args.Dict("kwarg"))
	case name == "salt.parallel_runners":
		runners := minion.Flatten(args.Get("runners"))
		for id, settings := range runners.All() {
			needs = append(needs, need{kindRunner, cmp.Or(minion.Flatten(settings).Text("name"), value.Str(id))})
		}
	case name == "module.run":
		for key := range args.All() {
			needs = append(needs, need{kindFunction, value.Str(key)})
		}
	case name == "salt.function":
		needs = append(needs, need{kindFunction, args.Text("fail_function")})
	}
	return needs
}
