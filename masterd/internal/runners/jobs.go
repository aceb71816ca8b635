package runners

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

func jobRunners() []runner {
	return []runner{
		function.Define("jobs.lookup_jid", "Return each minion's result of a job.", lookupJID).Lacks("ext_source"),
		function.Define("jobs.list_job", "Return a job with its results.", listJob).Lacks("ext_source"),
		function.Define("jobs.print_job", "Return a job with its results, under its id.", printJob).Lacks("ext_source"),
		function.Define("jobs.list_jobs", "List the stored jobs.", listJobs).Lacks("ext_source"),
		function.Define("jobs.list_jobs_filter", "List the latest jobs.", listLatestJobs).Lacks("ext_source"),
		function.Define("jobs.last_run", "Return the latest job that matches, with its results.", lastRun).
			Lacks("ext_source"),
		function.Define("jobs.exit_success", "Say for each minion whether a job succeeded there.", exitSuccess).
			Lacks("ext_source"),
		function.Define("jobs.active", "List the rollouts, the queued jobs, and those that connected minions are running.",
			activeJobs),
	}
}

type jidArgs struct {
	JID string `arg:"jid,required" doc:"The job's id."`
}

type progressArgs struct {
	DisplayProgress bool `arg:"display_progress,keyword" doc:"Has no effect."`
}

// describe returns a job in the form of Salt's listings.
func describe(job subject.Job) *value.Dict {
	d := value.NewDict("Function", job.Function, "Arguments", job.Args, "Target", job.Target.Expression,
		"Target-type", cmp.Or(job.Target.Type, "glob"), "User", cmp.Or(job.Caller.User, "root"))
	if job.Args.IsNil() {
		d.Set("Arguments", value.NewList())
	}
	if metadata := metadataOf(job); metadata != nil {
		d.Set("Metadata", metadata)
	}
	if job.Caller.Parent != "" {
		d.Set("Parent", job.Caller.Parent)
	}
	d.Set("StartTime", "")
	if started, ok := wire.JIDTime(job.JID); ok {
		d.Set("StartTime", started.Format("2006, Jan 02 15:04:05.000000"))
	}
	return d
}

func metadataOf(job subject.Job) wire.Raw {
	for _, holder := range append([]wire.Raw{job.Extra}, job.Args.Items()...) {
		if fields, _ := wire.Split(holder); fields.Has("metadata") &&
			(len(holder) == len(job.Extra) || fields.Has("__kwarg__")) {
			return fields.Get("metadata")
		}
	}
	return nil
}

// eachResult gives take the returns of a job, and returns its record, which may be nil.
// take must keep no part of a load.
func (e *Env) eachResult(
	ctx context.Context, jid subject.JID, take func(id subject.MinionID, load wire.Fields) error,
) (*subject.Job, error) {
	job, err := subject.GetJob.Call(ctx, e.Conn, jid)
	if err != nil {
		return nil, err
	}
	returned := false
	for outcome, err := range jobclient.BorrowReturns(ctx, e.Conn, jid, true) {
		if err != nil {
			return nil, err
		}
		returned = true
		if outcome.Return == nil {
			e.note("%s: %s", outcome.Minion, outcome.Reason)
		} else if err := take(outcome.Minion, outcome.Return); err != nil {
			return nil, err
		}
		for i, other := range outcome.Others {
			if err := take(jobclient.HostName(outcome.Minion, i), other); err != nil {
				return nil, err
			}
		}
	}
	switch {
	case job == nil && !returned:
		e.note("there is no job %s: it may be older than keep_jobs_seconds, or bus.max_size may have pushed it out",
			jid)
	case !e.Config.JobCache:
		e.note("job_cache is off, so returns are not stored")
	case job != nil && len(job.Minions) == 0:
		event, err := e.runnerEnd(ctx, jid)
		if err != nil || event == nil {
			return job, err
		}
		return job, take(value.Str(job.Target.Expression.Value()), wire.Fields{{Key: "return", Value: event}})
	}
	return job, nil
}

// runnerEnd returns the data of the event that holds the result of a runner or wheel function, or nil.
func (e *Env) runnerEnd(ctx context.Context, jid subject.JID) (wire.Raw, error) {
	for _, kind := range []string{"run", "wheel"} {
		record, found, err := e.Events.Log.Last(ctx, subject.TagSubject("salt/"+kind+"/"+jid+"/ret"))
		if err != nil {
			return nil, err
		}
		if found {
			event, err := e.Events.Decode(ctx, e.Events.Log, record)
			return event.Data, err
		}
	}
	return nil, nil
}

func lookupJID(ctx context.Context, e *Env, a struct {
	jidArgs
	Returned bool `arg:"returned,keyword" default:"true" doc:"Show the minions that returned."`
	Missing  bool `arg:"missing,keyword" doc:"Show those that did not."`
	progressArgs
},
) (*value.Dict, error) {
	shown := newSpool(e.Config.Cachedir)
	returned := map[subject.MinionID]bool{}
	var first subject.MinionID
	var outputter string // that of the first minion by id
	job, err := e.eachResult(ctx, a.JID, func(id subject.MinionID, load wire.Fields) error {
		if first == "" || id < first {
			first = id
			outputter = load.Text("out")
		}
		returned[id] = true
		if !a.Returned {
			return nil
		}
		return shown.add(id, load.Get("return"))
	})
	if a.Missing && job != nil {
		for _, id := range job.Minions {
			if err == nil && !returned[id] {
				err = shown.add(id, wire.Marshal("Minion did not return"))
			}
		}
	}
	if err != nil {
		shown.close()
		return nil, err
	}
	if outputter != "" {
		function.SetOutputter(ctx, outputter)
	}
	return e.list(ctx, shown.listing())
}

// addJob puts a job and its results into a map that lies at a path of the runner's result, and returns who has returned.
func (e *Env) addJob(
	ctx context.Context, jid subject.JID, into *value.Dict, path ...string,
) ([]subject.MinionID, error) {
	results := newSpool(e.Config.Cachedir)
	job, err := e.eachResult(ctx, jid, func(id subject.MinionID, load wire.Fields) error {
		var result wire.Fields
		for _, key := range []string{"return", "retcode", "success", "out"} {
			if load.Has(key) {
				result = append(result, wire.Field{Key: key, Value: load.Get(key)})
			}
		}
		return results.add(id, result.Marshal())
	})
	if err != nil {
		results.close()
		return nil, err
	}
	if job == nil {
		into.Update(describe(subject.Job{
			JID: jid, Function: wire.Marshal("unknown-function"),
			Target: subject.Target{Expression: wire.Marshal("unknown-target"), Type: "list"},
		}))
		into.Set("Error", "Cannot contact returner or no job with this jid")
	} else {
		into.Update(describe(*job))
		into.Set("Minions", value.StringList(job.Minions))
	}
	shown, err := e.listAt(ctx, results, append(path, "Result")...)
	into.Set("Result", shown)
	return results.keys(), err
}

func listJob(ctx context.Context, e *Env, a struct {
	jidArgs
	progressArgs
},
) (*value.Dict, error) {
	listed := value.NewDict("jid", a.JID)
	returned, err := e.addJob(ctx, a.JID, listed)
	if err != nil {
		return nil, err
	}
	if !e.Config.JobCache {
		return listed, nil // it cannot tell who has returned
	}
	return listed, e.addStages(ctx, a.JID, listed, returned)
}

func printJob(ctx context.Context, e *Env, a jidArgs) (*value.Dict, error) {
	job := value.NewDict()
	_, err := e.addJob(ctx, a.JID, job, a.JID)
	return value.NewDict(a.JID, job), err
}

type outputterArgs struct {
	Outputter string `arg:"outputter,keyword" doc:"Outputter for the result."`
	progressArgs
}

type searchArgs struct {
	Metadata *value.Dict `arg:"search_metadata,keyword" doc:"Only jobs with one of these entries in their metadata."`
	Function []string    `arg:"search_function,keyword,comma" doc:"Globs of functions."`
	Target   []string    `arg:"search_target,keyword,comma" doc:"Globs of targets."`
	Start    string      `arg:"start_time,keyword" doc:"Only jobs from this time on, in UTC."`
	End      string      `arg:"end_time,keyword" doc:"Only jobs up to this time."`
	outputterArgs
}

func parseTime(name, text string, unset time.Time) (time.Time, error) {
	if text == "" {
		return unset, nil
	}
	for _, day := range []string{
		"2006-01-02", "2006, Jan 2", "2006/01/02", "Jan 2 2006", "Jan 2, 2006", "2 Jan 2006", "January 2 2006",
		"January 2, 2006",
	} {
		for _, hour := range []string{
			"", " 15:04", " 15:04:05", "T15:04", "T15:04:05", "T15:04:05Z07:00", " 15:04:05Z07:00", " 15:04:05 -0700",
		} {
			if t, err := time.Parse(day+hour, text); err == nil {
				return t, nil
			}
		}
	}
	return unset, function.Invalid("%s %q is no time: write it as 2026-12-25 14:30:00", name, text)
}

func anyMatches(globs []string, raw wire.Raw) bool {
	return len(globs) == 0 || slices.ContainsFunc(append(raw.Items(), raw), func(item wire.Raw) bool {
		return item.IsText() && slices.ContainsFunc(globs, func(g string) bool {
			return fnmatch.Match(strings.TrimSpace(g), string(item.Bytes()))
		})
	})
}

// search gives take the jobs that match, until it returns false.
func (e *Env) search(ctx context.Context, a searchArgs, from subject.JobCursor, take func(subject.Job) bool) error {
	start, err := parseTime("start_time", a.Start, time.Time{})
	if err != nil {
		return err
	}
	end, err := parseTime("end_time", a.End, time.Unix(1<<40, 0))
	if err != nil {
		return err
	}
	if a.Outputter != "" {
		function.SetOutputter(ctx, a.Outputter)
	}
	for job, err := range jobclient.Jobs(ctx, e.Conn, from) {
		if err != nil {
			return err
		}
		started, _ := wire.JIDTime(job.JID)
		tagged := a.Metadata.Len() == 0
		for key, want := range a.Metadata.All() {
			metadata, _ := metadataOf(job).Value().(*value.Dict)
			tagged = tagged || metadata.Has(key) && value.Equal(metadata.Get(key), want)
		}
		matches := job.JID != e.jid && tagged && !started.Before(start) && !started.After(end) &&
			anyMatches(a.Function, job.Function) && anyMatches(a.Target, job.Target.Expression)
		if matches && !take(job) {
			break
		}
	}
	return nil
}

func listJobs(ctx context.Context, e *Env, a searchArgs) (*value.Dict, error) {
	shown := newSpool(e.Config.Cachedir)
	var unsaved error
	err := e.search(ctx, a, subject.JobCursor{}, func(job subject.Job) bool {
		unsaved = shown.add(job.JID, wire.Marshal(describe(job)))
		return unsaved == nil
	})
	if err := cmp.Or(err, unsaved); err != nil {
		shown.close()
		return nil, err
	}
	return e.list(ctx, shown.listing())
}

func listLatestJobs(ctx context.Context, e *Env, a struct {
	Count         int  `arg:"count,required" doc:"How many."`
	FilterFindJob bool `arg:"filter_find_job" default:"true" doc:"Leave out saltutil.find_job."`
	outputterArgs
},
) (*value.List, error) {
	var latest []any
	search := searchArgs{outputterArgs: a.outputterArgs}
	err := e.search(ctx, search, subject.JobCursor{NewestFirst: true}, func(job subject.Job) bool {
		if len(latest) >= a.Count {
			return false
		}
		if !a.FilterFindJob || string(job.Function.Bytes()) != "saltutil.find_job" {
			d := describe(job)
			d.Set("JID", job.JID)
			latest = append(latest, d)
		}
		return true
	})
	slices.Reverse(latest)
	return value.NewList(latest...), err
}

func lastRun(ctx context.Context, e *Env, a struct {
	Metadata *value.Dict `arg:"metadata,keyword" doc:"Only jobs with one of these entries in their metadata."`
	Function []string    `arg:"function,keyword,comma" doc:"Globs of functions."`
	Target   []string    `arg:"target,keyword,comma" doc:"Globs of targets."`
	outputterArgs
},
) (any, error) {
	var last subject.JID
	search := searchArgs{Metadata: a.Metadata, Function: a.Function, Target: a.Target, outputterArgs: a.outputterArgs}
	err := e.search(ctx, search, subject.JobCursor{NewestFirst: true}, func(job subject.Job) bool {
		last = job.JID
		return false
	})
	if last == "" {
		return false, err
	}
	return printJob(ctx, e, jidArgs{last})
}

// exitSuccess also asks for a zero retcode. Salt takes any non-empty result for success, a failed state run too.
func exitSuccess(ctx context.Context, e *Env, a jidArgs) (map[subject.MinionID]bool, error) {
	succeeded := map[subject.MinionID]bool{}
	job, err := e.eachResult(ctx, a.JID, func(id subject.MinionID, load wire.Fields) error {
		succeeded[id] = load.Get("return").Truth() && jobclient.Outcome{Return: load}.Retcode() == 0
		return nil
	})
	if job != nil {
		for _, id := range job.Minions {
			if _, returned := succeeded[id]; !returned {
				succeeded[id] = false
			}
		}
	}
	return succeeded, err
}
