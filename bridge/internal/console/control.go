package console

import (
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func stopCall(jid subject.JID, kill bool) call {
	return runner("jobs.cancel", "jid", jid, "kill", kill)
}

func askToStop(v *visit) error {
	found, err := v.browseJob(subject.JobQuery{})
	if err != nil {
		return err
	}
	return v.show(page{Name: "stop", Title: stopTitle, Body: v.drawStop(found.Job)})
}

func stop(v *visit) error {
	jid := v.part(1)
	result, err := v.run(stopCall(jid, v.r.PostForm.Has("kill")))
	if err != nil {
		return err
	}
	if len(result.Notes) == 0 {
		return v.redirect(v.address("jobs", jid))
	}
	said := message{Text: sentence(strings.Join(result.Notes, "; ")), Back: v.address("jobs", jid)}
	const title = "Asked to stop"
	return v.show(page{Name: "message", Title: title, Body: v.drawMessage(title, said)})
}

// retryPlan is the data of the page that asks whether to retry.
type retryPlan struct {
	subject.Retry
	JID subject.JID
}

// Digest stands for the minions that the page has named, so that no others are run on.
func (p retryPlan) Digest() string {
	return subject.Digest(subject.Digest(p.Minions(false)...), subject.Digest(p.Unknown...))
}

func (v *visit) planRetry() (retryPlan, error) {
	plan, err := subject.PlanRetry.Call(v.ctx, v.conn, subject.RolloutQuery{Caller: v.admission.Caller, JID: v.part(1)})
	return retryPlan{plan, v.part(1)}, err
}

func askToRetry(v *visit) error {
	plan, err := v.planRetry()
	if err != nil {
		return err
	}
	return v.show(page{Name: "retry", Title: retryTitle, Body: v.drawRetry(plan)})
}

func retry(v *visit) error {
	plan, err := v.planRetry()
	if err != nil {
		return err
	}
	ids := plan.Minions(v.r.PostForm.Has("include_unknown"))
	if v.r.PostForm.Get("minions") != plan.Digest() {
		v.note("nothing was started, since the minions that are left have changed: look at them again")
		return v.show(page{Name: "retry", Title: retryTitle, Body: v.drawRetry(plan)})
	}
	if len(ids) == 0 {
		return invalid("There is no minion on which to retry the job.")
	}
	request := plan.Job
	request.Caller, request.Target = v.admission.Caller, subject.ListTarget(ids)
	jid, err := v.start(request, plan.Options)
	if err != nil {
		return err
	}
	if jid == "" {
		return invalid("Nothing was started, since none of those minions has an accepted key now.")
	}
	return v.redirect(v.address("jobs", jid))
}

// start starts a job or a batch, and does not wait for it.
func (v *visit) start(request subject.JobRequest, options subject.BatchOptions) (subject.JID, error) {
	if !options.Wanted() {
		if err := v.needClient("local_async"); err != nil {
			return "", err
		}
		published, err := jobclient.PublishFor(v.ctx, v.conn, request)
		return published.JID, err
	}
	if err := v.needClient("local_batch"); err != nil {
		return "", err
	}
	options.Attended = false
	batch, err := jobclient.PrepareBatch(v.ctx, v.conn, subject.BatchRequest{Job: request, Options: options})
	if err == nil && batch.JID != "" {
		_, err = subject.StartBatch.Call(v.ctx, v.conn, batch)
	}
	return batch.JID, err
}
