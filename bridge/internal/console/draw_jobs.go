package console

import (
	"strings"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func (v *visit) drawJobs(list jobList) g.Node {
	parent := v.query.Get("parent")
	startedBy := g.If(parent != "", h.Span(h.Class("muted"), g.Text("started by "), v.jobLink(parent)))
	return v.drawJobList(list, spaced(g.Text("Jobs"), startedBy), emptyList("No jobs to show",
		h.P(prose("Run one, such as `salt '*' test.ping`, and it appears here.")),
		h.P(h.Class("muted"), g.Text("You see your own jobs, and of others what your grants cover.")),
	))
}

func (v *visit) drawRollouts(list jobList) g.Node {
	return v.drawJobList(list, g.Text("Rollouts"), emptyList("No rollouts to show", h.P(prose(
		"Start a batch with `salt -b 10% '*' state.apply`, or an orchestration with `salt-run state.orchestrate NAME`."))))
}

func (v *visit) drawJobList(list jobList, title, empty g.Node) g.Node {
	return g.Group{
		h.H1(title),
		searchForm(v.kept("parent"),
			v.searchField("fun", "Function", "Function, such as state.*"), v.searchField("user", "User", "User")),
		card(live("jobs"), either(len(list.Jobs) > 0, v.drawJobTable(list.Jobs), empty), drawOlder(list.Foot)),
	}
}

func (v *visit) drawJobTable(jobs []subject.JobSummary) g.Node {
	return table([]string{"Function", "Target", "State", "Minions", "User", "Started"}, jobs, v.drawJobRow)
}

func (v *visit) drawJobRow(job subject.JobSummary) g.Node {
	function := h.A(h.Class("id"), h.ID("job-"+job.JID), h.Href(v.address("jobs", job.JID)), g.Text(words(80, job.Function)))
	return h.Tr(
		cell("lead", spaced(function, muted(words(60, job.Args)))),
		h.Td(g.If(!job.Runner, isolated(g.Text(describeTarget(2, job))))),
		h.Td(drawProgress(job)),
		cell("muted fit", drawTally(job)),
		cell("muted", g.Text(clip(60, job.User))),
		cell("muted fit", age(started(job.JID))),
	)
}

func drawProgress(job subject.JobSummary) g.Node {
	p := progressOf(job)
	return badge(p.Class, p.Label)
}

// drawTally says in a few words what has come of a job.
func drawTally(job subject.JobSummary) g.Node {
	switch rollout := job.Rollout; {
	case rollout != nil && rollout.Batch != nil:
		batch := rollout.Batch
		return spaced(drawBar(batchBar(batch)), g.Text(number(batch.Returned)+" of "+number(batch.Total)))
	case rollout != nil:
		return g.If(len(rollout.Steps) > 0, g.Text(count(len(rollout.Steps), "step")+" done"))
	case job.Runner:
		return nil
	}
	var counts []string
	for _, s := range resultsBar(job.Counts) {
		counts = append(counts, s.label())
	}
	return g.Text(strings.Join(counts, ", "))
}

func (v *visit) drawJobFacts(job subject.JobSummary) g.Node {
	args, at := words(2000, job.Args), started(job.JID)
	facts := g.Group{
		fact("Job", g.Text(job.JID)),
		g.If(!job.Runner, fact("Target", code(describeTarget(30, job)))),
		g.If(args != "", fact("Arguments", code(args))),
		fact("Started",
			spaced(g.If(!at.IsZero(), g.Text(stamp(at))), g.Text("by "+clip(100, job.User))),
			g.If(job.Parent != "", g.Group{g.Text(", as a step of "), v.jobLink(job.Parent)})),
	}
	for _, cause := range subject.ParseChain(job.Cause) {
		facts = append(facts, fact("Reaction", spaced(g.Text(cause.Rule), muted("to"), code(clip(300, cause.Tag)))))
	}
	return facts
}

func (v *visit) drawJob(view jobView) g.Node {
	job := view.Job
	list := either(job.Rollout != nil, link(v.address("rollouts"), "Rollouts"), link(v.address("jobs"), "Jobs"))
	control := func(class, id, label string) g.Node {
		return h.A(h.Class(class), h.ID(id), h.Href(v.address("jobs", job.JID, id)), g.Text(label))
	}
	return g.Group{
		h.Div(live("job"),
			crumbs(list),
			h.Div(h.Class("heading"), spaced(
				h.H1(spaced(isolated(g.Text(words(200, job.Function))), drawProgress(job))),
				g.If(view.MayRetry, control("button", "retry", "Retry…")),
				g.If(view.MayStop, control("button danger", "stop", "Stop…")),
			)),
			card(h.Dl(v.drawJobFacts(job), drawRolloutFacts(job.Rollout, view.Result != nil)), drawJobBar(job)),
			v.drawReturnView(view.Result),
			g.If(len(view.Children.Jobs) > 0, v.drawChildren(job.JID, view.Children)),
		),
		g.Iff(!job.Runner, func() g.Node { return v.drawJobMinions(view) }),
	}
}

func drawRolloutFacts(rollout *subject.RolloutStatus, hasResult bool) g.Node {
	if rollout == nil {
		return nil
	}
	facts := g.Group{
		fact("Driven by", g.Text(string(rollout.Master))),
		g.If(rollout.Waiting != "", fact("Waiting", g.Text(sentence(rollout.Waiting)))),
		g.If(rollout.Halted != "", fact("Halted by", g.Text(rollout.Halted))),
	}
	if b := rollout.Batch; b != nil {
		facts = append(facts, fact("Batch", g.Textf("%s at a time: %s of %s returned, %s at work, %s not started",
			b.Options.Size, number(b.Returned), number(b.Total), number(len(b.Active)), number(b.Pending))))
	}
	if len(rollout.Steps) > 0 && !hasResult {
		steps := g.Map(rollout.Steps, func(step string) g.Node { return h.Li(g.Text(step)) })
		facts = append(facts, fact("Steps so far", h.Ol(steps)))
	}
	return facts
}

func drawJobBar(job subject.JobSummary) g.Node {
	if job.Rollout != nil && job.Rollout.Batch != nil && !job.Ended {
		return drawBar(batchBar(job.Rollout.Batch))
	}
	return g.If(len(job.Counts) > 0 && !job.Runner, drawBar(resultsBar(job.Counts)))
}

func (v *visit) drawChildren(parent subject.JID, children subject.JobsPage) g.Node {
	all := link(addQuery(v.address("jobs"), "parent", parent), "All of them")
	return card(
		h.Header(h.H2(g.Text("Jobs that it has started")), g.If(children.Next != "", all)),
		v.drawJobTable(children.Jobs),
	)
}

func (v *visit) drawJobMinions(view jobView) g.Node {
	row := func(m subject.MinionResult) g.Node {
		return h.Tr(
			cell("lead", h.A(h.Class("id"), h.Href(v.returnAddress(view.Job.JID, m.Minion)), g.Text(m.Minion))),
			h.Td(resultBadge(m.Result)),
			cell("wide grow",
				g.Map(m.Returns, func(raw wire.Raw) g.Node { return h.Div(g.Text(summarizeReturn(raw))) }),
				g.If(m.Remark != "", muted(m.Remark))),
		)
	}
	return g.Group{
		searchForm(v.kept("result"), v.searchField("match", "Minion ids", "Minion ids, such as web*")),
		card(live("minions"),
			h.Header(drawTabs(view.Tabs)),
			table([]string{"Minion", "Result", "Return"}, view.Minions, row),
			g.If(len(view.Minions) == 0, nothing("No minion matches.")),
			drawPager(view.Pager),
		),
	}
}
