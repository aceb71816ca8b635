package console

import (
	"fmt"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"
)

func (v *visit) drawReturn(r minionReturn) g.Node {
	job := r.Job
	return h.Div(live("return"),
		crumbs(link(v.address("jobs"), "Jobs"), link(v.address("jobs", job.JID), words(80, job.Function)+space+job.JID)),
		h.Div(h.Class("heading"),
			h.H1(spaced(
				isolated(g.Text(r.Minion)), resultBadge(r.Result), g.If(r.Retcode != 0, muted(fmt.Sprint("status ", r.Retcode))),
			)),
			g.If(!job.Runner, button(v.address("minions", r.Minion), "This minion's story")),
		),
		g.If(r.Remark != "", h.P(h.Class("notice"), g.Text(sentence(r.Remark)))),
		g.Map(r.Views, v.drawReturnView),
		g.If(len(r.Views) == 0, card(nothing("There is no return to show."))),
	)
}

func (v *visit) drawReturnView(view *returnView) g.Node {
	switch {
	case view == nil:
		return nil
	case len(view.Tabs) == 0:
		return card(h.Header(h.H2(g.Text("Return"))), h.Pre(g.Text(view.Text)))
	}
	return card(
		h.Header(h.H2(g.Text("States "), muted("in the order in which they ran")), drawTabs(view.Tabs)),
		g.Map(view.States, v.drawState),
		drawPager(view.Pager),
	)
}

func (v *visit) drawState(s stateResult) g.Node {
	return h.Details(h.Class("item"), h.ID(fmt.Sprint("state-", s.Place())), g.If(s.Outcome() != stateOK, g.Attr("open")),
		h.Summary(spaced(
			resultBadge(s.Outcome()),
			h.Span(h.Class("grow"), spaced(strong(clip(300, s.ID())), muted(clip(100, s.Function())))),
			h.Span(h.Class("muted fit"), g.Text(s.Duration())),
		)),
		h.Dl(v.drawStateFacts(s)),
	)
}

func (v *visit) drawStateFacts(s stateResult) (facts g.Group) {
	if name := s.Name(); name != "" {
		facts = append(facts, fact("Name", g.Text(clip(2000, name))))
	}
	if sls := s.Field("__sls__"); sls != nil {
		facts = append(facts, fact("SLS", g.Text(oneLine(300, sls))))
	}
	if said := s.Field("comment"); said != nil {
		facts = append(facts, fact("Comment", h.Class("lines"), g.Text(nested(16<<10, said))))
	}
	if warnings := s.Field("warnings"); warnings != nil {
		facts = append(facts, fact("Warnings", h.Class("lines"), g.Text(nested(4<<10, warnings))))
	}
	if jid := s.Field("__jid__"); jid != nil {
		facts = append(facts, fact("Job", v.jobLink(oneLine(128, jid))))
	}
	if changes := s.Field("changes"); changes != nil {
		facts = append(facts, fact("Changes", h.Pre(g.Text(nested(maxText, changes)))))
	}
	return facts
}
