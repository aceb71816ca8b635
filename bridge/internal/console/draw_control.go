package console

import (
	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	stopTitle  = "Stop this job?"
	retryTitle = "Retry this job?"
)

func (v *visit) drawStop(job subject.JobSummary) g.Node {
	return h.Form(h.Class("card medium"), h.Method("post"),
		v.formTokenField(),
		h.H1(g.Text(stopTitle)),
		h.Dl(fact("Function", g.Text(words(200, job.Function))), v.drawJobFacts(job)),
		h.P(g.Text("Nothing more is started, and the job is withdrawn from minions that it has not reached. "+
			"What is running goes on to its end.")),
		checkbox("kill", g.Text("Also kill what is running, wherever it has got to")),
		actions(h.Button(h.Class("danger"), g.Text("Stop")), button(v.address("jobs", job.JID), "Cancel")),
	)
}

func (v *visit) drawRetry(plan retryPlan) g.Node {
	what := "This starts a new job with the same function and arguments"
	if plan.Options.Size != "" {
		what += ", in batches of " + plan.Options.Size + " as before"
	}
	possible := len(plan.Minions(true)) > 0
	return h.Form(h.Class("card medium"), h.Method("post"),
		v.formTokenField(),
		hiddenField("minions", plan.Digest()),
		h.H1(g.Text(retryTitle)),
		h.P(g.Text(what+".")),
		h.Dl(v.drawRetryFacts(plan)),
		g.Map(plan.Sites, func(site string) g.Node {
			return h.P(g.Textf("The site %s did not get the job, and only its minions that were known then are retried.", site))
		}),
		g.If(len(plan.Unknown) > 0,
			checkbox("include_unknown", g.Text("Also run it where the outcome is unknown. It may run twice there."))),
		g.If(!possible, h.P(g.Text("There is no minion on which to retry it."))),
		actions(g.If(possible, h.Button(h.Class("primary"), g.Text("Retry"))), button(v.address("jobs", plan.JID), "Cancel")),
	)
}

func (v *visit) drawRetryFacts(plan retryPlan) g.Node {
	minions := func(ids []subject.MinionID, term ...g.Node) g.Node {
		return g.If(len(ids) > 0, g.Group{h.Dt(term...), h.Dd(v.minionLinks(20, ids))})
	}
	facts := g.Group{
		fact("Function", code(words(200, plan.Job.Function)+space+words(2000, plan.Job.Args))),
		minions(plan.Failed, g.Text("Failed on")),
		minions(plan.NeverSent, g.Text("Never sent to")),
		minions(plan.Unknown, g.Text("Outcome unknown")),
		minions(plan.Open, g.Text("Left out, still open")),
	}
	for _, retry := range plan.Earlier {
		facts = append(facts,
			minions(retry.Succeeded, g.Text("Left out, succeeded in "), v.jobLink(retry.JID)),
			minions(retry.Open, g.Text("Left out, still open in "), v.jobLink(retry.JID)))
	}
	return facts
}
