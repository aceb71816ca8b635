package beacon

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type listArgs struct {
	YAML bool `arg:"return_yaml" default:"true"`
}

func (a listArgs) show(v any) (any, error) {
	if !a.YAML {
		return v, nil
	}
	return yaml.Dump(value.NewDict("beacons", v), yaml.DumpOptions{NoAnchors: true})
}

type nameArgs struct {
	Name string `arg:"name,required"`
}

type putArgs struct {
	nameArgs
	Data any `arg:"beacon_data,required" doc:"The beacon's settings, as in the beacons option."`
}

func outcome(ok bool, format string, args ...any) *value.Dict {
	return value.NewDict("comment", fmt.Sprintf(format, args...), "result", ok)
}

// edit changes one of the minion's own beacons, in memory.
func edit(e *env.Env, name, done string, change func(all *value.Dict)) (*value.Dict, error) {
	if !e.Plan(env.Beacons).Has(name) {
		return outcome(false, "Beacon %s is not configured, or comes from the pillar and must be changed there.", name), nil
	}
	return outcome(true, done, name), e.EditPlan(env.Beacons, false, change)
}

// Functions returns the beacons execution functions.
func Functions() []*env.Func {
	put := func(_ context.Context, e *env.Env, a putArgs) (*value.Dict, error) {
		if _, err := parse(a.Name, a.Data, e.Python); err != nil {
			return outcome(false, "Beacon %s configuration invalid, not adding.\n%v", a.Name, err), nil
		}
		return outcome(true, "Added beacon: %s.", a.Name), e.EditPlan(env.Beacons, false, func(all *value.Dict) { all.Set(a.Name, a.Data) })
	}
	functions := []*env.Func{
		function.Define("beacons.list", "Return the configured beacons.", func(_ context.Context, e *env.Env, a listArgs) (any, error) {
			return a.show(Combined(e.Minion, e.Pillar()))
		}),
		function.Define("beacons.list_available", "Return the kinds of beacon.", func(_ context.Context, _ *env.Env, a listArgs) (any, error) {
			return a.show(value.StringList(slices.Sorted(maps.Keys(kinds()))))
		}),
		function.Define("beacons.add", "Add or replace a beacon, until the minion stops.", put).Alias("beacons.modify"),
		function.Define("beacons.delete", "Remove a beacon, until the minion stops.", func(_ context.Context, e *env.Env, a nameArgs) (*value.Dict, error) {
			return edit(e, a.Name, "Deleted beacon: %s.", func(all *value.Dict) { all.Delete(a.Name) })
		}),
		function.Define("beacons.save", "Save the minion's own beacons in minion.d/beacons.conf.", func(_ context.Context, e *env.Env, _ function.None) (*value.Dict, error) {
			return outcome(true, "Beacons saved to %s.", e.PlanFile(env.Beacons)), e.EditPlan(env.Beacons, true, func(*value.Dict) {})
		}),
	}
	for verb, done := range map[string]string{"enable": "Enabled", "disable": "Disabled"} {
		on := verb == "enable"
		functions = append(functions,
			function.Define("beacons."+verb, done[:len(done)-1]+" all beacons.", func(_ context.Context, e *env.Env, _ function.None) (*value.Dict, error) {
				return outcome(true, "%s beacons on minion.", done), e.EditPlan(env.Beacons, false, func(all *value.Dict) { all.Set("enabled", on) })
			}),
			function.Define("beacons."+verb+"_beacon", done[:len(done)-1]+" one beacon.", func(_ context.Context, e *env.Env, a nameArgs) (*value.Dict, error) {
				return edit(e, a.Name, done+" beacon %s on minion.", func(all *value.Dict) {
					settings := value.NewList()
					for key, v := range env.Flatten(all.Get(a.Name)).All() {
						if key != "enabled" {
							settings.Append(value.NewDict(key, v))
						}
					}
					settings.Append(value.NewDict("enabled", on))
					all.Set(a.Name, settings)
				})
			}))
	}
	return functions
}
