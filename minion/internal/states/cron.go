package states

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/crontab"
	"github.com/natron-salt/natron/minion/internal/source"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

type cronArgs struct {
	named
	User string `arg:"user" default:"root"`
}

type cronJobArgs struct {
	cronArgs
	crontab.Times
	Comment    function.Opt[string] `arg:"comment"`
	Commented  bool                 `arg:"commented" doc:"Keep the entry, disabled."`
	Identifier any                  `arg:"identifier" default:"false" doc:"What the entry is known by when its command changes; the command by default."`
	Special    string               `arg:"special" doc:"Such as @reboot, in place of the time fields."`
}

func (a cronJobArgs) job() crontab.Job {
	job := crontab.Job{When: a.When(), Command: strings.TrimSpace(a.Name), Comment: a.Comment, Disabled: a.Commented}
	if a.Special != "" {
		job.When = []string{a.Special}
	}
	if a.Identifier != nil {
		job.Identifier = either(a.Identifier == false, job.Command, value.Str(a.Identifier))
	}
	return job
}

func cronStates() []*Func {
	return []*Func{
		function.Define("cron.present", "Keep an entry in a user's crontab.", func(ctx context.Context, e *Env, a cronJobArgs) (state.Result, error) {
			return a.edit(ctx, e, "Cron", func(t *crontab.Tab) (crontab.Outcome, error) { return t.SetJob(a.job()) })
		}),
		function.Define("cron.absent", "Keep an entry out of a user's crontab.", func(ctx context.Context, e *Env, a cronJobArgs) (state.Result, error) {
			return a.edit(ctx, e, "Cron", func(t *crontab.Tab) (crontab.Outcome, error) { return t.RemoveJob(a.job().Command, a.job().Identifier) })
		}),
		function.Define("cron.file", "Keep a user's whole crontab equal to a file, which name gives.", cronFile).Lacks("backup"),
		function.Define("cron.env_present", "Keep a variable in a user's crontab.", func(ctx context.Context, e *Env, a struct {
			cronArgs
			Value string `arg:"value"`
		}) (state.Result, error) {
			return a.edit(ctx, e, "Cron env", func(t *crontab.Tab) (crontab.Outcome, error) {
				return t.SetVariable(crontab.Variable{Name: a.Name, Value: a.Value})
			})
		}),
		function.Define("cron.env_absent", "Keep a variable out of a user's crontab.", func(ctx context.Context, e *Env, a cronArgs) (state.Result, error) {
			return a.edit(ctx, e, "Cron env", func(t *crontab.Tab) (crontab.Outcome, error) { return t.RemoveVariable(a.Name) })
		}),
	}
}

func (a cronArgs) edit(ctx context.Context, e *Env, noun string, change func(*crontab.Tab) (crontab.Outcome, error)) (state.Result, error) {
	name := strings.TrimSpace(a.Name)
	outcome, err := crontab.Edit(ctx, e.Env, a.User, e.Test, change)
	verb := map[crontab.Outcome]string{crontab.New: "added", crontab.Updated: "updated", crontab.Removed: "removed"}[outcome]
	switch {
	case err != nil:
		return state.Fail("%s %s for user %s failed to commit with error \n%v", noun, name, a.User, err), nil
	case verb == "":
		return state.OK("%s %s %s %s", noun, name, either(e.Test && outcome == crontab.Absent, "is", "already"), outcome), nil
	case e.Test:
		return state.Would("%s %s is set to be %s", noun, name, verb), nil
	case outcome != crontab.Updated:
		verb += either(outcome == crontab.New, " to ", " from ") + a.User + "'s crontab"
	}
	return state.OK("%s %s %s", noun, name, verb).With(a.User, name), nil
}

func cronFile(ctx context.Context, e *Env, a struct {
	cronArgs
	source.Options
	Template string `arg:"template"`
	templateArgs
	Replace bool `arg:"replace" default:"true" doc:"False leaves an existing crontab alone."`
}) (state.Result, error) {
	owner, exists := account.UserNamed(a.User)
	if !exists {
		return state.Fail("Could not identify group for user %s", a.User), nil
	}
	have, err := crontab.Read(ctx, e.Env, a.User)
	if err != nil || have != "" && !a.Replace {
		return state.OK("User %s already has a crontab. No changes made", a.User), err
	}
	from, err := source.Choose(ctx, e.Files, e.Saltenv, a.Name, "", a.Options)
	if err != nil {
		return state.Result{}, err
	}
	want, err := renderSource(ctx, e, from, a.Template, a.variables(value.NewDict("source", a.Name, "user", a.User)))
	if want = strings.TrimSuffix(want, "\n") + "\n"; err != nil || want == have {
		return state.OK("Crontab for user %s is in the correct state", a.User), err
	}
	diff := textedit.Diff(have, want)
	if e.Test {
		return state.Would("The following values are set to be changed:\ndiff: %s\n", diff), nil
	} else if err := crontab.Write(ctx, e.Env, a.User, want); err != nil {
		return state.Fail("Unable to update user %s crontab. Error: %v", a.User, err), nil
	}
	result := state.OK("Crontab for user %s was updated", a.User).With("diff", diff)
	if group, _ := account.GroupWithID(owner.GID); owner.UID != 0 {
		result = result.With("user", a.User, "group", group.Name)
	}
	return result, nil
}
