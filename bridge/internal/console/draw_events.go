package console

import (
	"cmp"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"
)

func (v *visit) drawTagSearch() g.Node {
	return searchForm(v.kept("errors"), v.searchField("tag", "Tags", "Tags, such as salt/minion/*/start"))
}

func (v *visit) drawEvents(list eventList, refreshes bool) g.Node {
	none := "No such event among the latest records."
	if refreshes {
		none += " New ones appear here as they are fired."
	}
	gap := h.P(h.Class("gap muted"),
		g.Text("Events came faster than this page shows them. "), link(list.Skipped, "Show those in between"))
	return g.Group{
		h.H1(g.Text("Events "), muted("in UTC")),
		v.drawTagSearch(),
		card(
			h.Div(h.ID("events"), h.Data("newer", list.Newer), g.Map(list.Events, drawEvent), g.If(list.Skipped != "", gap)),
			nothing(none),
			drawOlder(list.Foot),
		),
	}
}

func drawEvent(e event) g.Node {
	clock := g.If(!e.Time.IsZero(), h.Time(h.Title(stamp(e.Time)), g.Text(e.Time.Format("15:04:05"))))
	return h.Details(h.Class("item"), h.ID("event-"+e.ID),
		h.Summary(spaced(
			h.Span(h.Class("muted fit"), clock),
			isolated(h.Class("strong tag"), g.Text(clip(300, e.Tag))),
			h.Span(h.Class("muted preview"), g.Text(e.Line)),
		)),
		h.Dl(fact("Sender", g.Text(cmp.Or(e.Sender, "the master"))), fact("Data", h.Pre(g.Text(e.Text)))),
	)
}

func (v *visit) drawReactions(list reactionList) g.Node {
	return g.Group{
		h.H1(g.Text("Reactions")),
		v.drawTagSearch(),
		card(live("reactions"),
			h.Header(drawTabs(v.tabs("errors", "", "All", "1", "Failed or skipped"))),
			table([]string{"Event", "Rule", "Result", "What it did", "When"}, list.Reactions, v.drawReaction),
			g.If(len(list.Reactions) == 0, emptyList("No reactions to show", h.P(prose(
				"A rule under `reactor:` in the master's configuration reacts to events, and what it does appears here.")))),
			drawPager(list.Pager),
		),
	}
}

func (v *visit) drawReaction(r reaction) g.Node {
	result := resultBadge("ok")
	if len(r.Errors) > 0 {
		result = resultBadge("failed")
	} else if r.Skipped != "" {
		result = badge("silent", "skipped")
	}
	first, more := some(20, r.Reactions)
	return h.Tr(
		cell("lead", strong(clip(300, r.Tag))),
		h.Td(g.Text(clip(300, r.Rule))),
		h.Td(result),
		cell("wide",
			g.Map(first, v.drawAction),
			g.If(more > 0, h.Div(h.Class("muted"), g.Text("and more"))),
			g.Map(r.Errors, func(text string) g.Node { return comment(clip(1000, text)) }),
			g.If(r.Skipped != "", comment(clip(1000, r.Skipped))),
		),
		cell("muted fit", age(r.When())),
	)
}

func (v *visit) drawAction(a action) g.Node {
	name, remark := a.Type+"."+clip(100, a.Function), clip(300, a.Note)
	if a.Target != "" {
		remark = "on " + clip(100, a.Target) + space + remark
	}
	return h.Div(spaced(either(a.JID != "", link(v.address("jobs", a.JID), name), g.Text(name)), muted(remark)))
}
