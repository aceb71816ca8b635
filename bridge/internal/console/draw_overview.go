package console

import (
	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func (v *visit) drawOverview(o overview) g.Node {
	return g.Group{
		h.H1(g.Text("Overview")),
		h.Div(live("overview"),
			g.Map(o.Warnings, func(text string) g.Node { return h.P(h.Class("notice silent"), g.Text(sentence(text))) }),
			v.drawFleet(o),
			g.If(len(o.Sites) > 0, card(h.Header(h.H2(g.Text("Masters and sites"))), v.drawSites(o.Sites))),
		),
	}
}

func (v *visit) drawFleet(o overview) g.Node {
	switch {
	case o.Counts == nil:
		return h.Section(h.Class("card empty"),
			h.H2(g.Text("The state of the fleet is closed to you")),
			h.P(prose("It needs the grant `@report` in `external_auth`, and `runner` in `netapi_enable_clients`.")),
			h.P(g.Text("You can still follow your "), link(v.address("jobs"), "jobs"),
				g.Text(" and "), link(v.address("events"), "events"), g.Text(".")),
		)
	case o.Counts.Minions == 0:
		return card(v.drawNoMinions())
	}
	periods := v.tabs("since", "1h", "Hour", "24h", "Day", "", "Week", "30d", "30 days", "90d", "90 days")
	return g.Group{
		v.drawCounts(*o.Counts),
		card(
			h.Header(h.H2(g.Text("Over time "), muted("in UTC")), drawTabs(periods)),
			h.Div(h.Class("columns"), g.Map(o.Plots, drawPlot)),
		),
		h.Div(h.Class("columns"),
			g.Iff(o.Failures != nil, func() g.Node { return v.drawTopFailures(o.Failures.Rows) }),
			g.Iff(o.Changes != nil, func() g.Node { return v.drawTopChanges(o.Changes.Rows) }),
		),
	}
}

func (v *visit) drawNoMinions() g.Node {
	return emptyList("No minions to show yet",
		h.P(prose("On a host, set `master:` in `/etc/salt/minion` to this master's address, and start the minion. Then "),
			link(v.address("keys"), "accept its key"), g.Text(".")),
		h.P(h.Class("muted"), prose("You see the minions on which your grants let you run `state.apply`.")),
	)
}

func (v *visit) drawCounts(c subject.FleetCounts) g.Node {
	figure := func(n int, state, label string) g.Node {
		return h.A(h.Href(addQuery(v.address("minions"), "state", state)), h.B(g.Text(number(n))), badge(state, label))
	}
	return card(
		h.Header(h.H2(g.Text("Last highstate "), muted("of "+count(c.Minions, "minion")+", "+number(c.Present)+" connected"))),
		h.Div(h.Class("figures"), spaced(
			figure(c.OK, "ok", "ok"), figure(c.Drift, "drift", "drift"), figure(c.Failed, "failed", "failed"),
			figure(c.Never, "never", "never run"), figure(c.Stale, "stale", "stale"),
		)),
		drawBar(fleetBar(c)),
	)
}

func (v *visit) drawTopFailures(rows []subject.FailureRow) g.Node {
	items := g.Map(rows, func(row subject.FailureRow) g.Node {
		return h.Li(spaced(h.Span(stateName(row.State)), v.causeLink(row)))
	})
	return topList("Failing now", link(v.address("failures"), "All failures and drift"), items,
		"No minion's last highstate has failed.")
}

func (v *visit) drawTopChanges(rows []subject.ChangeRow) g.Node {
	items := g.Map(rows, func(row subject.ChangeRow) g.Node {
		minion := link(v.returnAddress(row.JID, row.Minion), clip(40, row.Minion))
		return h.Li(spaced(h.Span(stateName(row.State)), h.Span(h.Class("muted"), minion, g.Text(", "), age(row.When.Time()))))
	})
	return topList("Latest changes", link(v.address("changes"), "All changes"), items,
		"No state has changed anything in the last 24 hours.")
}

// topList is the start of a report, with a link to the rest.
func topList(title string, rest g.Node, items g.Group, empty string) g.Node {
	return card(
		h.Header(h.H2(g.Text(title)), rest),
		h.Ul(h.Class("rows"), items, g.If(len(items) == 0, h.Li(h.Class("muted"), g.Text(empty)))),
	)
}

func (v *visit) drawSites(sites []*site) g.Node { return tree(g.Map(sites, v.drawSite)) }

// tree is nil without branches.
func tree(branches g.Group) g.Node { return g.If(len(branches) > 0, h.Ul(h.Class("tree"), branches)) }

func (v *visit) drawSite(s *site) g.Node {
	name := h.A(h.Class("id"), h.Href(addQuery(v.address("minions"), "tgt", "*@"+s.Name)), g.Text(s.Name))
	return h.Li(
		h.Div(h.Class("node"), spaced(
			h.Span(spaced(name, g.If(s.Link != "", either(s.Up, badge("ok", s.Link), badge("failed", s.Link))))),
			muted(number(s.Connected)+" of "+number(s.Minions)+" connected"),
			either(s.Counts.Minions > 0, drawBar(fleetBar(s.Counts)), h.Span()),
		)),
		tree(g.Map(s.Masters, drawMaster)),
		v.drawSites(s.Below),
	)
}

func drawMaster(m subject.MasterStatus) g.Node {
	return h.Li(h.Div(h.Class("node"), spaced(
		h.Span(spaced(muted("master"), g.Text(m.Name), either(m.Fault != "", badge("failed", m.Fault), badge("ok", "up")))),
		muted("holds "+count(m.Minions, "minion")),
		h.Span(h.Class("muted"), g.Text(m.Version), g.If(!m.Started.IsZero(), g.Group{g.Text(", started "), age(m.Started)})),
	)))
}
