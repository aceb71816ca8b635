package schedule

import (
	"context"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Combined returns the whole schedule: the pillar's jobs, and over them the minion's own.
func Combined(m *env.Minion, pillar *value.Dict) *value.Dict {
	all := pillar.Dict("schedule").Copy()
	all.Update(m.Plan(env.Schedule))
	return all
}

// outcome is what the functions that change the schedule return.
type outcome struct {
	Comment string      `salt:"comment"`
	Result  bool        `salt:"result"`
	Changes *value.Dict `salt:"changes"`
}

func refused(format string, args ...any) (outcome, error) {
	return outcome{Comment: fmt.Sprintf(format, args...)}, nil
}

type changeArgs struct {
	Test    bool `arg:"test,keyword" doc:"Only say what would be done."`
	Persist bool `arg:"persist,keyword" default:"true" doc:"Save the change in minion.d/_schedule.conf."`
	Offline bool `arg:"offline,keyword" doc:"Accepted; without a daemon the file is always changed."`
}

type nameArgs struct {
	Name string `arg:"name,required"`
}

type jobArgs struct {
	nameArgs
	changeArgs
	Settings *value.Dict `arg:"**kwargs" doc:"function, job_args, job_kwargs, and when to run it."`
}

// change applies an edit, or under test only reports it. The comments take the job's name.
func (c changeArgs) change(e *env.Env, name, would, did string, changes any, edit func(*value.Dict)) (outcome, error) {
	if c.Test {
		return outcome{strings.ReplaceAll(would, "%s", name), true, value.NewDict(name, changes)}, nil
	}
	return outcome{strings.ReplaceAll(did, "%s", name), true, value.NewDict(name, changes)}, e.EditPlan(env.Schedule, c.Persist, edit)
}

// own returns a job of the minion's own schedule, or why it cannot be changed.
func own(e *env.Env, name string) (job *value.Dict, problem string) {
	if job = e.Plan(env.Schedule).Dict(name); job != nil {
		return job, ""
	} else if e.Pillar().Dict("schedule").Has(name) {
		return nil, "Job " + name + " comes from the pillar; change it there."
	}
	return nil, "Job " + name + " does not exist."
}

// Functions returns the schedule execution functions.
func Functions() []*env.Func {
	return []*env.Func{
		function.Define("schedule.list", "Return the schedule.", list),
		function.Define("schedule.add", "Add a job.", add).Example("salt '*' schedule.add hourly function=state.apply minutes=60 splay=300"),
		function.Define("schedule.modify", "Replace a job's settings.", modify),
		function.Define("schedule.delete", "Remove a job.", func(_ context.Context, e *env.Env, a jobArgs) (outcome, error) {
			if _, problem := own(e, a.Name); problem != "" {
				return refused("%s", problem)
			}
			return a.change(e, a.Name, "Job: %s would be deleted from schedule.", "Deleted Job %s from schedule.", "removed", func(s *value.Dict) { s.Delete(a.Name) })
		}),
		function.Define("schedule.purge", "Remove all of the minion's own jobs.", func(_ context.Context, e *env.Env, a changeArgs) (outcome, error) {
			return a.change(e, "schedule", "Every job would be deleted from schedule.", "Deleted every job from schedule.", "purged", (*value.Dict).Clear)
		}),
		function.Define("schedule.enable_job", "Let a job run.", switchJob(true)),
		function.Define("schedule.disable_job", "Keep a job from running.", switchJob(false)),
		function.Define("schedule.enable", "Let the schedule run.", switchAll(true)),
		function.Define("schedule.disable", "Keep the whole schedule from running.", switchAll(false)),
		function.Define("schedule.save", "Save the minion's own jobs.", func(_ context.Context, e *env.Env, _ function.None) (outcome, error) {
			return outcome{Comment: "Schedule (non-pillar items) saved.", Result: true}, e.EditPlan(env.Schedule, true, func(*value.Dict) {})
		}),
		function.Define("schedule.is_enabled", "Return a job, or without a name whether the schedule runs.", func(_ context.Context, e *env.Env, a struct {
			Name string `arg:"name"`
		}) (any, error) {
			if all := Combined(e.Minion, e.Pillar()); a.Name == "" {
				return all.Get("enabled") != false, nil
			}
			return shown(Combined(e.Minion, e.Pillar()).Dict(a.Name)), nil
		}),
		function.Define("schedule.run_job", "Start a job now.", runJob),
		function.Define("schedule.show_next_fire_time", "Return when a job is due.", func(_ context.Context, e *env.Env, a nameArgs) (*value.Dict, error) {
			if e.Daemon == nil {
				return nil, env.ErrNoDaemon
			} else if due, ok := e.Daemon.NextRun(a.Name); ok {
				return value.NewDict("result", true, "next_fire_time", due.Format("2006-01-02T15:04:05")), nil
			}
			return value.NewDict("result", true, "comment", "next fire time not available."), nil
		}),
	}
}

// shown returns a job without the bookkeeping that salt-minion saves with it.
func shown(job *value.Dict) *value.Dict {
	clean := value.NewDict()
	for key, v := range job.All() {
		if v != nil && !strings.HasPrefix(value.Str(key), "_") {
			clean.Set(key, v)
		}
	}
	if job != nil && !clean.Has("enabled") {
		clean.Set("enabled", true)
	}
	return clean
}

func list(_ context.Context, e *env.Env, a struct {
	ShowAll      bool   `arg:"show_all"`
	ShowDisabled bool   `arg:"show_disabled" default:"true"`
	Where        string `arg:"where" doc:"opts or pillar, for one of the two."`
	YAML         bool   `arg:"return_yaml" default:"true"`
	Offline      bool   `arg:"offline"`
}) (any, error) {
	all := Combined(e.Minion, e.Pillar())
	switch a.Where {
	case "opts":
		all = e.Plan(env.Schedule)
	case "pillar":
		all = e.Pillar().Dict("schedule").Copy()
	}
	for _, key := range all.Keys() {
		name, job := value.Str(key), shown(all.Dict(key))
		if strings.HasPrefix(name, "__") || IsJob(name) && !a.ShowDisabled && !value.Truth(job.Get("enabled")) {
			all.Delete(key)
		} else if IsJob(name) {
			all.Set(key, job)
		}
	}
	if !a.YAML {
		return all, nil
	}
	return yaml.Dump(value.NewDict("schedule", all), yaml.DumpOptions{NoAnchors: true})
}

// build returns a job in the form in which Salt stores one, checked.
func build(name string, settings *value.Dict) (*value.Dict, error) {
	job := value.NewDict("function", settings.Get("function"), "maxrunning", 1, "name", name, "enabled", true, "jid_include", true)
	for key, v := range settings.All() {
		job.Set(strings.TrimPrefix(value.Str(key), "job_"), v)
	}
	job = shown(job)
	_, err := Parse(name, job)
	if !IsJob(name) {
		err = fmt.Errorf("that name is reserved")
	}
	return job, err
}

func add(_ context.Context, e *env.Env, a jobArgs) (outcome, error) {
	job, err := build(a.Name, a.Settings)
	if Combined(e.Minion, e.Pillar()).Has(a.Name) {
		return refused("Job %s already exists in schedule.", a.Name)
	} else if err != nil {
		return refused("Failed to add job %s to schedule: %v", a.Name, err)
	}
	return a.change(e, a.Name, "Job: %s would be added to schedule.", "Added job: %s to schedule.", "added", func(s *value.Dict) { s.Set(a.Name, job) })
}

func modify(_ context.Context, e *env.Env, a jobArgs) (outcome, error) {
	old, problem := own(e, a.Name)
	if problem != "" {
		return refused("%s", problem)
	} else if !a.Settings.Has("function") {
		a.Settings.Set("function", old.Get("function"))
	}
	job, err := build(a.Name, a.Settings)
	if err != nil {
		return refused("Failed to modify job %s in schedule: %v", a.Name, err)
	} else if value.Equal(shown(old), job) {
		return outcome{Comment: "Job " + a.Name + " in correct state", Result: true}, nil
	}
	return a.change(e, a.Name, "Job: %s would be modified in schedule.", "Modified job: %s in schedule.",
		value.NewDict("old", shown(old), "new", job), func(s *value.Dict) { s.Set(a.Name, job) })
}

func switchWords(on bool) (done, title string) {
	if on {
		return "enabled", "Enabled"
	}
	return "disabled", "Disabled"
}

func switchJob(on bool) func(context.Context, *env.Env, jobArgs) (outcome, error) {
	done, title := switchWords(on)
	return func(_ context.Context, e *env.Env, a jobArgs) (outcome, error) {
		job, problem := own(e, a.Name)
		if problem != "" {
			return refused("%s", problem)
		} else if value.Truth(shown(job).Get("enabled")) == on {
			return outcome{Comment: "Job " + a.Name + " is already " + done + ".", Result: true}, nil
		}
		job.Set("enabled", on)
		return a.change(e, a.Name, "Job: %s would be "+done+" in schedule.", title+" Job %s in schedule.", done, func(s *value.Dict) { s.Set(a.Name, job) })
	}
}

func switchAll(on bool) func(context.Context, *env.Env, changeArgs) (outcome, error) {
	done, title := switchWords(on)
	return func(_ context.Context, e *env.Env, a changeArgs) (outcome, error) {
		return a.change(e, "schedule", "Schedule would be "+done+".", title+" schedule on minion.", done, func(s *value.Dict) { s.Set("enabled", on) })
	}
}

func runJob(_ context.Context, e *env.Env, a struct {
	nameArgs
	Force bool `arg:"force" doc:"Even if it is disabled."`
}) (outcome, error) {
	if e.Daemon == nil {
		return outcome{}, env.ErrNoDaemon
	} else if Combined(e.Minion, e.Pillar()).Dict(a.Name).Get("enabled") == false && !a.Force {
		return refused("Job %s is disabled.", a.Name)
	} else if err := e.Daemon.RunScheduled(a.Name); err != nil {
		return refused("%v", err)
	}
	return outcome{Comment: "Scheduling Job " + a.Name + " on minion.", Result: true}, nil
}
