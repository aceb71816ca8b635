package console

import (
	"cmp"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// jobList is the data of a list of jobs.
type jobList struct {
	Jobs []subject.JobSummary
	Foot older
}

func showJobs(v *visit) error {
	query := subject.JobsQuery{
		Caller: v.admission.Caller, Before: v.query.Get("before"), Limit: pageSize, Rollouts: v.below == "rollouts",
		Function: v.query.Get("fun"), User: v.query.Get("user"), Parent: v.query.Get("parent"),
	}
	found, err := subject.BrowseJobs.Call(v.ctx, v.conn, query)
	if err != nil {
		return err
	}
	list := jobList{found.Jobs, v.olderThan(found.Next)}
	if query.Rollouts {
		return v.show(page{Name: "rollouts", Title: "Rollouts", Refresh: 2, Body: v.drawRollouts(list)})
	}
	return v.show(page{Name: "jobs", Title: "Jobs", Refresh: 2, Body: v.drawJobs(list)})
}

// progress says in a word how far a job is. Class selects its colour.
type progress struct{ Class, Label string }

func progressOf(job subject.JobSummary) progress {
	rollout := job.Rollout
	switch {
	case rollout != nil && rollout.Waiting != "":
		return progress{"silent", "waits for a master"}
	case rollout != nil && rollout.Halted != "" && !rollout.Ended:
		return progress{"silent", "halting"}
	case rollout != nil && rollout.Halted == string(subject.HaltStop):
		return progress{"silent", "stopped"}
	case rollout != nil && rollout.Halted != "":
		return progress{"failed", "halted"}
	case rollout != nil && rollout.Paused:
		return progress{"silent", "paused"}
	case rollout != nil && !rollout.Ended:
		return progress{"running", "running"}
	case !job.Ended:
		return progress{"running", "open"}
	case job.Counts[subject.ResultFailed] > 0:
		return progress{"failed", "failed"}
	case job.Counts[subject.ResultSilent] > 0:
		return progress{"silent", "incomplete"}
	case job.Counts[subject.ResultUnknown] > 0:
		return progress{"unknown", "unknown"}
	case job.Counts[subject.ResultDrift] > 0:
		return progress{"drift", "drift"}
	case job.Counts[subject.ResultOK] > 0:
		return progress{"ok", "succeeded"}
	}
	return progress{"never", "ended"}
}

// jobView is the data of one job's page.
type jobView struct {
	*subject.JobPage
	Pager pager
	Tabs  []tab
	// Result is that of a runner, once it has one.
	Result *returnView
	// Children are the latest jobs that a runner has started.
	Children          subject.JobsPage
	MayStop, MayRetry bool
}

func (v *visit) browseJob(query subject.JobQuery) (*subject.JobPage, error) {
	query.Caller, query.JID = v.admission.Caller, v.part(1)
	found, err := subject.BrowseJob.Call(v.ctx, v.conn, query)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, notFound("There is no job %.150s that you may see. Jobs are kept for keep_jobs_seconds.", query.JID)
	}
	if found.Job.Partial {
		v.note("this shows only the minions that your grants cover")
	}
	return found, nil
}

func showJob(v *visit) error {
	found, err := v.browseJob(subject.JobQuery{
		Match: v.query.Get("match"), Result: subject.Result(v.query.Get("result")), Offset: v.offset(), Limit: pageSize,
	})
	if err != nil {
		return err
	}
	job := found.Job
	data := jobView{JobPage: found, Pager: v.pagerOf(found.Total), Tabs: v.resultTabs(job.Counts)}
	if job.Rollout != nil && job.Rollout.Batch != nil {
		for i, row := range found.Minions {
			if row.Result == subject.ResultWaiting && slices.Contains(job.Rollout.Batch.Active, row.Minion) {
				found.Minions[i].Remark = cmp.Or(row.Remark, "at work")
			}
		}
	}
	if job.Runner {
		query := subject.JobsQuery{Caller: v.admission.Caller, Parent: job.JID, Limit: pageSize}
		if data.Children, err = subject.BrowseJobs.Call(v.ctx, v.conn, query); err != nil {
			return err
		}
		v.note(found.Minions[0].Remark)
		if len(found.Minions[0].Returns) > 0 {
			data.Result = v.viewOf(found.Minions[0].Returns[0])
		}
	}
	unknown := job.Counts[subject.ResultUnknown]
	unanswered := job.Counts[subject.ResultSilent] + unknown
	mayBeRunning := !job.Ended || unknown > 0 && job.Rollout == nil
	stoppable := mayBeRunning && !job.Partial && (!job.Runner || job.Rollout != nil)
	data.MayStop = stoppable && v.may(stopCall(job.JID, false))
	undone := job.Counts[subject.ResultFailed]+unanswered > 0
	data.MayRetry = job.Own && undone && !job.Runner && (job.Ended || job.Rollout == nil)
	p := page{Name: "job", Title: "Job " + job.JID, Body: v.drawJob(data)}
	switch {
	case !job.Ended:
		p.Refresh = 1
	case unanswered > 0: // a return can still come
		p.Refresh = 10
	}
	return v.show(p)
}

func (v *visit) resultTabs(counts map[subject.Result]int) []tab {
	chosen := subject.Result(v.query.Get("result"))
	var tabs []tab
	total := 0
	for _, result := range subject.Results() {
		total += counts[result]
		if counts[result] > 0 || result == chosen {
			label := number(counts[result]) + " " + string(result)
			tabs = append(tabs, tab{label, v.with("result", string(result)), result == chosen})
		}
	}
	return slices.Insert(tabs, 0, tab{"All " + number(total), v.with("result", ""), chosen == ""})
}

// minionReturn is the data of the page of one minion's return.
type minionReturn struct {
	Job subject.JobSummary
	subject.MinionResult
	Views []*returnView
}

func showReturn(v *visit) error {
	id := v.part(3)
	found, err := v.browseJob(subject.JobQuery{Minion: id, Limit: 1})
	if err != nil {
		return err
	}
	if len(found.Minions) == 0 {
		return notFound("The job has no minion %s that you may see.", id)
	}
	data := minionReturn{Job: found.Job, MinionResult: found.Minions[0]}
	for _, raw := range data.Returns {
		data.Views = append(data.Views, v.viewOf(raw))
	}
	p := page{Name: "return", Title: id + " in job " + found.Job.JID, Body: v.drawReturn(data)}
	if data.Result == subject.ResultWaiting {
		p.Refresh = 1
	}
	return v.show(p)
}
