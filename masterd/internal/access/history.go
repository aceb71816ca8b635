package access

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// runFor runs a runner for a user. The results of the jobs runners hold other people's
// jobs, so they are narrowed here, and again whenever someone reads the stored result.
func (s *Service) runFor(ctx context.Context, request subject.RunnerCall) (subject.RunnerResult, error) {
	// The arguments of the auth runners are secrets.
	request.Unrecorded = !request.Wheel && strings.HasPrefix(request.Function, "auth.") ||
		request.Unrecorded && onlyReads(request)
	j := &job{form: formOf(request.Wheel), calls: []call{newCall(request.Function, request.Args)}}
	if request.Async || !readsJobs(j) || s.records(ctx).visibility(request.Caller).all {
		return subject.RunRunner.Call(ctx, s.conn, request)
	}
	result, err := subject.RunRunner.Call(ctx, s.conn, request)
	if err != nil || result.Failed {
		return result, err
	}
	v := s.records(ctx).visibility(request.Caller)
	returned := result.Value.Value()
	if first, _ := returned.(*value.Dict); result.More.Token != "" {
		result.More = v.narrowedPages(j.calls[0], first, result.More)
	}
	result.Value = wire.Marshal(v.history(j.calls[0], returned, 0))
	if v.partial {
		result.Notes = []string{"this shows your own jobs, and of others what your grants cover"}
	}
	if v.err != nil {
		return subject.RunnerResult{}, v.err
	}
	return result, nil
}

// narrowedPages says how the viewer reads the rest of a jobs runner's result. It is zero if they may see none of that.
func (v *visibility) narrowedPages(c call, result *value.Dict, more subject.MoreResult) subject.MoreResult {
	more.Narrowing = &subject.Narrowing{Caller: v.caller, Wrapped: len(more.Path) > 0}
	switch c.name {
	case "jobs.list_jobs":
		v.partial = true // as far as is known before the last page
		return more
	case "jobs.lookup_jid":
		more.Narrowing.JID = jidOf(c.readings()[0])
	case "jobs.list_job":
		more.Narrowing.JID = value.Str(result.Get("jid"))
	case "jobs.print_job", "jobs.last_run":
		more.Narrowing.JID = more.Path[0]
	}
	if more.Narrowing.JID == "" {
		return subject.MoreResult{}
	}
	_, whole, visible := v.minionsOf(v.job(more.Narrowing.JID))
	v.partial = v.partial || !whole
	if !visible && more.Narrowing.Wrapped { // the result will be that of an unknown job
		return subject.MoreResult{}
	}
	return more
}

// readResultFor narrows one page, as history would narrow the whole result.
func (s *Service) readResultFor(ctx context.Context, asked subject.NarrowedQuery) (subject.NarrowedPage, error) {
	page, err := subject.ReadResult.CallNode(ctx, s.conn, s.Members.Boot, asked.Query)
	if err != nil || !page.Truth() {
		return subject.NarrowedPage{End: true}, err
	}
	entries, _ := page.Value().(*value.Dict)
	v := s.records(ctx).visibility(asked.Narrowing.Caller)
	var shown any
	switch jid := asked.Narrowing.JID; {
	case jid == "":
		shown = v.history(newCall("jobs.list_jobs", nil), entries, 0)
	case asked.Narrowing.Wrapped:
		shown = v.wrappedResults(v.job(jid), entries, 0)
	default:
		shown = v.byMinion(v.job(jid), entries, 0)
	}
	if v.err != nil {
		return subject.NarrowedPage{}, v.err
	}
	return subject.NarrowedPage{Entries: wire.Marshal(shown)}, nil
}

// onlyReads reports whether an edge may run a function without a job, as the console does each time it draws a page.
func onlyReads(call subject.RunnerCall) bool {
	if call.Wheel {
		return call.Function == "key.list" || call.Function == "key.finger"
	}
	return subject.IsReport(call.Function) || call.Function == "reactor.history"
}

// readsJobs reports whether a job's result is made of other jobs.
func readsJobs(j *job) bool {
	// These go by the caller's grants themselves.
	judged := slices.Contains([]string{"jobs.cancel", "jobs.takeover", "jobs.master"}, j.calls[0].name)
	return j.form == formRunner && strings.HasPrefix(j.calls[0].name, "jobs.") && !judged
}

// maxLookups bounds the lookups of a lookup's result that are shown.
const maxLookups = 8

// withheld stands for a result of which it is unknown what it holds.
const withheld = "VALUE_TRIMMED"

// history narrows the result of a jobs runner.
func (v *visibility) history(c call, result any, depth int) any {
	byName, isDict := result.(*value.Dict)
	list, isList := result.(*value.List)
	switch {
	case depth > maxLookups:
	case c.name == "jobs.last_run" && result == false:
		return false
	case c.name == "jobs.list_jobs_filter" && isList:
		list.Items = slices.DeleteFunc(list.Items, func(item any) bool {
			entry, _ := item.(*value.Dict)
			return !v.entry(entry.Text("JID"), entry, depth)
		})
		return list
	case !isDict:
	case c.name == "jobs.lookup_jid", c.name == "jobs.exit_success":
		return v.byMinion(v.job(jidOf(c.readings()[0])), byName, depth)
	case c.name == "jobs.list_job":
		if jid := value.Str(byName.Get("jid")); !v.entry(jid, byName, depth) {
			unknown := value.NewDict("jid", jid)
			unknown.Update(unknownJob())
			return unknown
		}
		return byName
	case c.name == "jobs.list_jobs", c.name == "jobs.active", c.name == "jobs.print_job", c.name == "jobs.last_run":
		shown := value.NewDict()
		for jid := range byName.All() {
			if entry := byName.Dict(jid); v.entry(value.Str(jid), entry, depth) {
				shown.Set(jid, entry)
			} else if c.name == "jobs.print_job" {
				shown.Set(jid, unknownJob())
			} else if c.name == "jobs.last_run" {
				return false
			}
		}
		return shown
	}
	v.partial = true
	return withheld
}

// unknownJob is what Salt says of a job that it does not have, and so of one that the viewer may not see.
func unknownJob() *value.Dict {
	return value.NewDict("Function", "unknown-function", "Arguments", value.NewList(), "Target", "unknown-target",
		"Target-type", "list",
		"User", "root", "StartTime", "", "Error", "Cannot contact returner or no job with this jid",
		"Result", value.NewDict())
}

// entry narrows the description of a job in place, and reports whether the viewer sees the job at all.
func (v *visibility) entry(jid subject.JID, entry *value.Dict, depth int) bool {
	j := v.job(jid)
	seen, whole, visible := v.minionsOf(j)
	v.partial = v.partial || !whole
	if !visible || entry == nil {
		return false
	}
	if entry.Has("Result") {
		entry.Set("Result", v.wrappedResults(j, entry.Dict("Result"), depth))
	}
	if whole {
		return true
	}
	entry.Delete("Rollout")
	entry.Update(value.NewDict("Target", value.StringList(seen), "Target-type", "list"))
	if entry.Has("States") {
		entry.Set("States", v.byMinion(j, entry.Dict("States"), -1))
	}
	on, _ := v.of(j)
	for _, field := range []string{"Minions", "Returned", "Running"} {
		if list, ok := entry.Get(field).(*value.List); ok {
			list.Items = slices.DeleteFunc(list.Items, func(item any) bool {
				if id, _, ok := only(item); ok { // a minion and its process id
					item = id
				}
				return !on(value.Str(item))
			})
		}
	}
	return true
}

// wrappedResults is byMinion for results that have their value under "return".
func (v *visibility) wrappedResults(j *job, results *value.Dict, depth int) *value.Dict {
	shown := v.byMinion(j, results, -1)
	for id := range shown.All() {
		if stored := shown.Dict(id); j != nil && readsJobs(j) && stored != nil {
			stored.Set("return", v.runnerEvent(j, stored.Get("return"), depth+1))
		}
	}
	return shown
}

// byMinion keeps the results of the minions on which the viewer sees a job.
// Unless depth is negative, a result that is the event of a jobs runner is narrowed too.
func (v *visibility) byMinion(j *job, results *value.Dict, depth int) *value.Dict {
	on, _ := v.of(j)
	shown := value.NewDict()
	for id, result := range results.All() {
		switch {
		case !on(value.Str(id)):
			v.partial = true
		case j != nil && readsJobs(j) && depth >= 0:
			shown.Set(id, v.runnerEvent(j, result, depth+1))
		default:
			shown.Set(id, result)
		}
	}
	return shown
}

// runnerEvent narrows the result in the event of a jobs runner.
func (v *visibility) runnerEvent(j *job, data any, depth int) any {
	if event, _ := data.(*value.Dict); event.Has("return") {
		if _, isText := event.Get("return").(string); !isText { // an error, or trimmed already
			event.Set("return", v.history(j.calls[0], event.Get("return"), depth))
		}
	}
	return data
}
