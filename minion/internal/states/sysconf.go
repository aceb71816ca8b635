package states

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/sysconf"
)

func sysconfStates() []*Func {
	return []*Func{
		function.Define("sysctl.present", "Keep a kernel setting, now and after a boot.", sysctlPresent),
		function.Define("timezone.system", "Keep the host in a time zone.", timezoneSystem),
		function.Define("alternatives.install", "Keep a path registered under a generic name.", alternativeInstall),
		function.Define("alternatives.remove", "Keep a path unregistered.", alternativeRemove),
		function.Define("alternatives.set", "Keep a path chosen.", alternativeSet),
		function.Define("alternatives.auto", "Let the highest priority decide.", alternativeAuto),
		function.Define("debconf.set", "Keep answers to a package's questions.", debconfSet),
		function.Define("debconf.set_file", "Give debconf the answers in a file.", debconfSetFile),
	}
}

func sysctlPresent(_ context.Context, e *Env, s sysconf.Sysctl) (state.Result, error) {
	live, saved, _, err := s.Check(e.Env)
	switch {
	case err != nil || live && saved:
		return state.OK("Sysctl value %s = %s is already set", s.Name, s.Value), err
	case e.Test && live:
		return state.Would("Sysctl value is currently set on the running system but not in a config file. "+
			"Sysctl option %s set to be changed to %s in config file.", s.Name, s.Value), nil
	case e.Test:
		return state.Would("Sysctl option %s set to be changed to %s", s.Name, s.Value), nil
	}
	if _, err := s.Persist(e.Env); err != nil {
		return state.Fail("Failed to set %s to %s: %v", s.Name, s.Value, err), nil
	}
	return state.OK("Updated sysctl value %s = %s", s.Name, s.Value).With(s.Name, e.Step.Low.Get("value")), nil
}

func timezoneSystem(ctx context.Context, e *Env, a struct {
	named
	UTC bool `arg:"utc" default:"true" doc:"Also keep the hardware clock in UTC."`
}) (state.Result, error) {
	inZone, err := sysconf.ZoneIs(a.Name)
	if err != nil {
		return state.Fail("Unable to compare desired timezone '%s' to system timezone: %v", a.Name, err), nil
	}
	setClock := a.UTC && !sysconf.ClockIsUTC()
	if inZone && !setClock {
		return state.OK("Timezone %s already set%s", a.Name, either(a.UTC, ", UTC already set to "+a.Name, "")), nil
	}
	var comments []string
	changes := value.NewDict()
	if !inZone {
		comments = append(comments, fmt.Sprintf(either(e.Test, "Timezone %s needs to be set", "Set timezone %s"), a.Name))
		changes.Set("timezone", a.Name)
	}
	if setClock {
		comments = append(comments, either(e.Test, "UTC needs to be set to True", "Set UTC to True"))
		changes.Set("utc", true)
	}
	if e.Test {
		return state.Would("%s", strings.Join(comments, ", ")), nil
	}
	if !inZone {
		err = sysconf.SetZone(ctx, e.Env, a.Name)
	}
	if setClock && err == nil {
		err = sysconf.SetClock(ctx, e.Env, true)
	}
	return state.OK("%s", strings.Join(comments, ", ")).WithChanges(changes), err
}

func alternativeInstall(ctx context.Context, e *Env, r sysconf.Registration) (state.Result, error) {
	if priority, ok := sysconf.AlternativeNamed(ctx, e.Env, r.Name).Priorities[r.Path]; ok && priority == r.Priority {
		return state.OK("Alternative %s for %s is already registered", r.Path, r.Name), nil
	} else if e.Test {
		return state.Would("Alternative will be set for %s to %s with priority %d", r.Name, r.Path, r.Priority), nil
	} else if _, err := r.Install(ctx, e.Env); err != nil {
		return state.Fail("Alternative for %s not installed: %v", r.Name, err), nil
	}
	result := state.OK("Alternative %s for %s registered with priority %d and not set to default", r.Path, r.Name, r.Priority)
	if sysconf.AlternativeNamed(ctx, e.Env, r.Name).Current == r.Path {
		result = state.OK("Alternative for %s set to path %s with priority %d", r.Name, r.Path, r.Priority)
	}
	return result.With("name", r.Name, "link", r.Link, "path", r.Path, "priority", r.Priority), nil
}

func alternativeRemove(ctx context.Context, e *Env, c sysconf.Choice) (state.Result, error) {
	if have := sysconf.AlternativeNamed(ctx, e.Env, c.Name); have.Current == "" && !have.Has(c.Path) {
		return state.OK("Alternative for %s doesn't exist", c.Name), nil
	} else if !have.Has(c.Path) {
		return state.OK("Alternative for %s is set to it's default path %s", c.Name, have.Current), nil
	} else if e.Test {
		return state.Would("Alternative for %s will be removed", c.Name), nil
	}
	_, err := sysconf.Alternatives(ctx, e.Env, "--remove", c.Name, c.Path)
	current := sysconf.AlternativeNamed(ctx, e.Env, c.Name).Current
	return state.OK("Alternative for %s removed%s", c.Name, either(current != "", ". Falling back to path "+current, "")).With("path", current), err
}

func alternativeSet(ctx context.Context, e *Env, c sysconf.Choice) (state.Result, error) {
	if have := sysconf.AlternativeNamed(ctx, e.Env, c.Name); have.Current == c.Path {
		return state.OK("Alternative for %s already set to %s", c.Name, c.Path), nil
	} else if e.Test {
		return state.Would("Alternative for %s will be set to path %s", c.Name, c.Path), nil
	} else if !have.Has(c.Path) {
		return state.Fail("Alternative %s for %s doesn't exist", c.Path, c.Name), nil
	}
	_, err := sysconf.Alternatives(ctx, e.Env, "--set", c.Name, c.Path)
	return state.OK("Alternative for %s set to path %s", c.Name, c.Path).With("path", c.Path), err
}

func alternativeAuto(ctx context.Context, e *Env, a named) (state.Result, error) {
	if sysconf.AlternativeNamed(ctx, e.Env, a.Name).Auto {
		return state.OK("%s already in auto mode", a.Name), nil
	} else if e.Test {
		return state.Would("%s will be put in auto mode", a.Name), nil
	}
	text, err := sysconf.Alternatives(ctx, e.Env, "--auto", a.Name)
	return state.OK("").With("result", text), err
}

func debconfSet(ctx context.Context, e *Env, a struct {
	named
	Data *value.Dict `arg:"data,required" doc:"For each question, a dict of type and value."`
}) (state.Result, error) {
	result := either(e.Test, state.Would, state.OK)("")
	for question := range a.Data.All() {
		given := a.Data.Dict(question)
		answer := sysconf.Answer{Package: a.Name, Question: value.Str(question), Type: given.Text("type")}
		err := function.Convert(given.Get("value"), &answer.Value)
		if err != nil || !given.Has("value") {
			return state.Fail("The answer to %s must be a dict of a type and one value", answer.Question), nil
		} else if answer.Type == "boolean" {
			answer.Value = fmt.Sprint(value.Truth(given.Get("value")) && answer.Value != "false")
		}
		stored, err := answer.Stored(ctx, e.Env)
		if err == nil && !stored && !e.Test {
			err = answer.Store(ctx, e.Env)
		}
		if err != nil {
			return state.Fail("Some settings failed to be applied: %v", err).WithChanges(result.Changes), nil
		} else if stored {
			result.Comment = cmp.Or(result.Comment, "Unchanged answers: ") + answer.Question + " "
		} else {
			result = result.With(question, either(e.Test, "New value: ", "")+either(answer.Type == "password", "(password hidden)", answer.Value))
		}
	}
	if !result.Changed() {
		return state.OK("All specified answers are already set"), nil
	}
	return result, nil
}

func debconfSetFile(ctx context.Context, e *Env, a struct {
	named
	Source   string      `arg:"source,required"`
	Template string      `arg:"template"`
	Context  *value.Dict `arg:"context"`
	Defaults *value.Dict `arg:"defaults"`
}) (state.Result, error) {
	text, path, err := e.Files.Text(ctx, a.Source, e.Saltenv)
	if err == nil && a.Template != "" {
		vars := value.Merge(a.Defaults, a.Context, value.Overwrite, false)
		text, err = e.Scope().Template(ctx, a.Template, render.Source{Text: text, Name: a.Source, Path: path, Saltenv: e.Saltenv, Vars: vars})
	}
	if err != nil || e.Test {
		return state.Would("Debconf selections would have been set."), err
	}
	return state.OK("Debconf selections were set."), sysconf.SetSelections(ctx, e.Env, text)
}
