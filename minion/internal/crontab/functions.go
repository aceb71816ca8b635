package crontab

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type userArgs struct {
	User string `arg:"user,required"`
}

// Times are the five time fields of an entry.
type Times struct {
	Minute   string `arg:"minute" default:"*" doc:"This and the other time fields may be 'random'."`
	Hour     string `arg:"hour" default:"*"`
	DayMonth string `arg:"daymonth" default:"*"`
	Month    string `arg:"month" default:"*"`
	DayWeek  string `arg:"dayweek" default:"*"`
}

// When returns the fields in order.
func (t Times) When() []string { return []string{t.Minute, t.Hour, t.DayMonth, t.Month, t.DayWeek} }

type entryArgs struct {
	Command    string               `arg:"cmd,required"`
	Disabled   bool                 `arg:"commented"`
	Comment    function.Opt[string] `arg:"comment"`
	Identifier string               `arg:"identifier"`
}

func (a entryArgs) set(ctx context.Context, e *env.Env, user string, when ...string) (Outcome, error) {
	return Edit(ctx, e, user, false, func(t *Tab) (Outcome, error) {
		return t.SetJob(Job{when, a.Command, a.Identifier, a.Comment, a.Disabled})
	})
}

// Functions returns the cron execution functions.
func Functions() []*env.Func {
	return []*env.Func{
		function.Define("cron.raw_cron", "Return a user's crontab as text.", func(ctx context.Context, e *env.Env, a userArgs) (string, error) { return Read(ctx, e, a.User) }),
		function.Define("cron.list_tab", "Return a user's crontab as data.", listTab).Alias("cron.ls"),
		function.Define("cron.set_job", "Add or change an entry.", func(ctx context.Context, e *env.Env, a struct {
			userArgs
			Times
			entryArgs
		}) (Outcome, error) {
			return a.set(ctx, e, a.User, a.When()...)
		}),
		function.Define("cron.set_special", "Add or change an entry such as @reboot.", func(ctx context.Context, e *env.Env, a struct {
			userArgs
			Special string `arg:"special,required"`
			entryArgs
		}) (Outcome, error) {
			return a.set(ctx, e, a.User, a.Special)
		}),
		function.Define("cron.rm_job", "Remove an entry.", func(ctx context.Context, e *env.Env, a struct {
			userArgs
			Command    string `arg:"cmd,required"`
			Identifier string `arg:"identifier,keyword"`
		}) (Outcome, error) {
			return Edit(ctx, e, a.User, false, func(t *Tab) (Outcome, error) { return t.RemoveJob(a.Command, a.Identifier) })
		}).Alias("cron.rm", "cron.rm_special").Lacks("minute", "hour", "daymonth", "month", "dayweek"),
		function.Define("cron.set_env", "Add or change a variable.", func(ctx context.Context, e *env.Env, a struct {
			userArgs
			Name  string `arg:"name,required"`
			Value string `arg:"value"`
		}) (Outcome, error) {
			return Edit(ctx, e, a.User, false, func(t *Tab) (Outcome, error) { return t.SetVariable(Variable{a.Name, a.Value}) })
		}),
		function.Define("cron.rm_env", "Remove a variable.", func(ctx context.Context, e *env.Env, a struct {
			userArgs
			Name string `arg:"name,required"`
		}) (Outcome, error) {
			return Edit(ctx, e, a.User, false, func(t *Tab) (Outcome, error) { return t.RemoveVariable(a.Name) })
		}),
	}
}

func listTab(ctx context.Context, e *env.Env, a userArgs) (*value.Dict, error) {
	text, err := Read(ctx, e, a.User)
	tab, timed, special := Parse(text), value.NewList(), value.NewList()
	for _, job := range tab.Jobs {
		entry := value.NewDict("cmd", job.Command, "identifier", env.OrNone(job.Identifier), "comment", env.OrNone(job.Comment.Value), "commented", job.Disabled)
		if job.Identifier != "" { // it stands in a comment line
			entry.Set("comment", job.Comment.Value)
		}
		if len(job.When) == 1 {
			entry.Set("spec", job.When[0])
			special.Append(entry)
			continue
		}
		for i, key := range []string{"minute", "hour", "daymonth", "month", "dayweek"} {
			entry.Set(key, job.When[i])
		}
		timed.Append(entry)
	}
	return value.NewDict("pre", value.StringList(tab.Above), "crons", timed, "special", special, "env", value.Of(tab.Variables)), err
}
