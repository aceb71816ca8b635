package console

import (
	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// countedTitle leaves out a count of zero.
func countedTitle(title string, n int) g.Node {
	return h.H1(spaced(g.Text(title), g.If(n > 0, muted(number(n)))))
}

// drawListing draws the search for a target, and below it the rows or what is wrong with the search.
func drawListing[T any](v *visit, list listing[T], tabs, rows, empty g.Node) g.Node {
	// A compound target can also be a glob.
	kinds := []string{
		"compound", "glob", "list", "pcre", "grain", "grain_pcre", "pillar", "pillar_pcre", "ipcidr", "nodegroup",
	}
	return g.Group{
		searchForm(v.kept("state"), v.kept("since"), v.kept("by"),
			v.searchField("tgt", "Target", "Any target, such as web* and G@os:Debian", g.Attr("spellcheck", "false")),
			h.Select(h.Name("type"), h.Aria("label", "Kind of target"), options(kinds, v.query.Get("type"))),
		),
		either(list.Problem != "",
			alert(list.Problem),
			card(h.Header(tabs), either(len(list.Rows) > 0, rows, empty), drawPager(list.Pager))),
	}
}

func (v *visit) drawMinions(list listing[subject.FleetRow]) g.Node {
	tabs := v.tabs("state", "", "All", "failed", "Failed", "drift", "Drift", "ok", "OK", "never", "Never run", "stale", "Stale")
	headings := []string{"Minion", "Last highstate", "When", "Failed or pending", "Site", "Connection", "Version"}
	empty := v.drawNoMinions()
	if v.query.Get("tgt") != "" || v.query.Get("state") != "" || v.query.Get("page") != "" {
		empty = h.P(h.Class("empty"), g.Text("No minion matches. "), link(v.address("minions"), "Show all"))
	}
	return g.Group{
		countedTitle("Minions", list.Pager.Total),
		drawListing(v, list, drawTabs(tabs), table(headings, list.Rows, v.drawFleetRow), empty),
	}
}

func (v *visit) drawFleetRow(m subject.FleetRow) g.Node {
	states := m.Failed
	if len(states) == 0 {
		states = m.Pending
	}
	return h.Tr(
		cell("lead", v.minionLink(m.ID)),
		h.Td(resultBadge(m.State)),
		cell("fit", spaced(
			g.If(m.JID != "", h.A(h.Class("plain"), h.Href(v.returnAddress(m.JID, m.ID)), age(m.When.Time()))),
			g.If(m.Stale, resultBadge("stale")),
		)),
		cell("wide", stateNames(2, states)),
		cell("muted", g.Text(m.Site)),
		cell("fit", either(m.Present, muted("connected"), badge("silent", "away"))),
		cell("muted", g.Text(clip(40, m.Version))),
	)
}

func (v *visit) drawStory(s story) g.Node {
	m := s.Minion
	row := func(run subject.RunRow) g.Node {
		return h.Tr(
			cell("lead fit", link(v.returnAddress(run.JID, m.ID), stamp(run.When.Time()))),
			h.Td(resultBadge(run.State)),
			h.Td(spaced(g.Text(clip(100, run.Function)), g.If(run.Test, muted("dry run")))),
			cell("muted", g.Text(clip(100, run.User))),
			cell("wide", h.Data("label", "Failed"), stateNames(5, run.Failed)),
			cell("wide", h.Data("label", "Changed"), stateNames(5, run.Changed)),
		)
	}
	return g.Group{
		crumbs(link(v.address("minions"), "Minions")),
		h.H1(spaced(isolated(g.Text(m.ID)), resultBadge(m.State))),
		card(v.drawMinionFacts(m, s.Reachability), g.If(s.MayReadGrains, drawGrains(s))),
		card(
			h.Header(h.H2(g.Text("Runs that changed something or failed "), muted("in the last 30 days"))),
			table([]string{"When", "Result", "Function", "User", "Failed", "Changed"}, s.Runs.Rows, row),
			g.If(len(s.Runs.Rows) == 0, nothing("There were none.")),
			drawPager(s.Pager),
		),
	}
}

func (v *visit) drawMinionFacts(m subject.FleetRow, reach subject.Reachability) g.Node {
	last := spaced(
		g.Group{link(v.returnAddress(m.JID, m.ID), stamp(m.When.Time())), g.If(m.Test, g.Text(", a dry run"))},
		g.If(m.Stale, resultBadge("stale")),
	)
	return h.Dl(
		fact("Last highstate", either(m.JID != "", last, g.Text("None is on record."))),
		g.If(len(m.Failed) > 0, fact("Failed", stateNames(20, m.Failed))),
		g.If(m.Blocked > 0, fact("Not run", g.Text(count(m.Blocked, "state")+", since a requisite failed"))),
		g.If(len(m.Pending) > 0, fact("Would change", stateNames(20, m.Pending))),
		fact("Connection", either(m.Present, g.Text("connected"), spaced(badge("silent", "away"), g.Text(reach.Reason)))),
		fact("Site", g.Text(m.Site)),
		g.If(m.Version != "", fact("Version", g.Text(clip(100, m.Version)))),
	)
}

func drawGrains(s story) g.Node {
	return h.Details(h.Class("more"), h.ID("grains"), h.Summary(g.Text("Grains")), either(s.Grains.Truth(),
		h.Pre(g.Text(nested(maxText, s.Grains))),
		h.P(prose("This site holds none for it. The function `grains.items` asks the minion.")),
	))
}

func (v *visit) drawFailures(list listing[subject.FailureRow]) g.Node {
	tabs := drawTabs(v.tabs("state", "", "Failed", "drift", "Would change"))
	rows := table([]string{"State", "Count", "Minions", "Latest"}, list.Rows, func(row subject.FailureRow) g.Node {
		return h.Tr(
			cell("lead", stateName(row.State), g.If(row.Comment != "", comment(clip(500, row.Comment)))),
			cell("fit", v.causeLink(row)),
			cell("wide", v.minionLinks(3, row.Minions)),
			cell("fit", h.A(h.Href(v.returnAddress(row.JID, row.Minion)), age(row.When.Time()))),
		)
	})
	return g.Group{
		crumbs(link(v.base, "Overview")),
		h.H1(g.Text(failuresTitle)),
		drawListing(v, list, tabs, rows, nothing("The last highstates have no such state.")),
	}
}

func (v *visit) causeLink(row subject.FailureRow) g.Node {
	return link(v.causeAddress(row.State), count(row.Count, "minion"))
}

func (v *visit) drawCause(c cause) g.Node {
	verb := "Failed on "
	if v.query.Get("state") == "drift" {
		verb = "Would change "
	}
	return g.Group{
		crumbs(link(v.base, "Overview"), link(v.address("failures"), failuresTitle)),
		h.H1(stateName(c.State)),
		card(h.Dl(
			fact("Latest", link(v.returnAddress(c.JID, c.Minion), stamp(c.When.Time())+" on "+c.Minion)),
			g.If(c.Comment != "", fact("Comment", h.Class("lines"), g.Text(clip(16<<10, c.Comment)))),
		)),
		card(
			h.Header(h.H2(g.Text(verb+count(c.Count, "minion")))),
			h.Ul(h.Class("ids"), g.Map(c.Minions, func(id subject.MinionID) g.Node { return h.Li(v.minionLink(id)) })),
			drawPager(c.Pager),
		),
	}
}

func (v *visit) drawChanges(list listing[subject.ChangeRow]) g.Node {
	tabs := g.Group{
		drawTabs(v.tabs("by", "", "Each change", "state", "By state", "minion", "By minion")),
		drawTabs(v.tabs("since", "", "Day", "7d", "Week", "30d", "30 days", "90d", "90 days")),
	}
	headings, grouped := []string{"State", "Minion", "When", "User"}, v.query.Get("by") != ""
	if grouped {
		headings = append(headings, "Latest of")
	}
	rows := table(headings, list.Rows, func(row subject.ChangeRow) g.Node {
		return h.Tr(
			cell("lead", stateName(row.State)),
			h.Td(v.minionLink(row.Minion)),
			cell("fit", h.A(h.Href(v.returnAddress(row.JID, row.Minion)), age(row.When.Time()))),
			cell("muted", g.Text(clip(100, row.User))),
			g.If(grouped, cell("muted", g.Text(count(row.Changes, "change")+" on "+count(row.Minions, "minion")))),
		)
	})
	return g.Group{
		crumbs(link(v.base, "Overview")),
		h.H1(g.Text("Changes")),
		drawListing(v, list, tabs, rows, nothing("No state has changed anything in this time.")),
	}
}
