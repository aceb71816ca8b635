package console

import (
	"strconv"
	"strings"
	"time"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// This file draws what several pages share. g.Text and all attributes escape their text, and nothing uses g.Raw.
// Every address begins with the console's base.

const space = " "

func (v *visit) drawPage(p page) g.Node {
	return h.Doctype(h.HTML(h.Lang("en"),
		h.Head(
			h.Meta(h.Charset("utf-8")),
			h.Meta(h.Name("viewport"), h.Content("width=device-width, initial-scale=1")),
			h.Meta(h.Name("color-scheme"), h.Content("light dark")),
			h.TitleEl(g.Text(p.Title+" · Natron")),
			h.Link(h.Rel("icon"), h.Href(v.assetAddress("icon.svg"))),
			h.Link(h.Rel("stylesheet"), h.Href(v.assetAddress("console.css"))),
			h.Script(h.Src(v.assetAddress("console.js")), h.Defer()),
		),
		h.Body(h.Data("page", p.Name), g.If(p.Refresh > 0, h.Data("refresh", strconv.Itoa(p.Refresh))),
			h.A(h.Class("skip"), h.Href("#main"), g.Text("Skip to the content")),
			v.drawTopBar(),
			h.Main(h.ID("main"), h.TabIndex("-1"),
				h.P(h.ID("stale"), h.Class("notice failed"), h.Role("status"), g.Attr("hidden")),
				g.Map(v.notes, func(note string) g.Node { return h.P(h.Class("notice"), g.Text(note)) }),
				p.Body,
			),
		),
	))
}

func (v *visit) drawTopBar() g.Node {
	icon := h.Img(h.Src(v.assetAddress("icon.svg")), h.Alt(""), h.Width("22"), h.Height("22"))
	brand := h.A(h.Class("brand"), h.Href(v.base), icon, g.Text("Natron"))
	user := v.admission.Caller.User
	if user == "" {
		return h.Header(h.Class("top"), brand)
	}
	return h.Header(h.Class("top"), brand,
		h.Nav(h.Aria("label", "Sections"), tabLinks(v.sections(), "page")),
		h.Div(h.Class("session"), spaced(
			h.Button(h.ID("pause"), h.Class("quiet"), h.Type("button"),
				h.Title("Pause or resume the updates of this page"), g.Attr("hidden"), g.Text("Live")),
			h.Span(h.Class("user"), g.Text(user)),
			h.Form(h.Method("post"), h.Action(v.address("logout")),
				v.formTokenField(), h.Button(h.Class("quiet"), g.Text("Log out"))),
		)),
	)
}

// spaced puts a space between the nodes that are not nil.
func spaced(nodes ...g.Node) g.Node { return joined(space, nodes) }

func joined(separator string, nodes []g.Node) (all g.Group) {
	for _, node := range nodes {
		if node == nil {
			continue
		}
		if len(all) > 0 {
			all = append(all, g.Text(separator))
		}
		all = append(all, node)
	}
	return all
}

// either returns one of two nodes. Both have been built, as with g.If.
func either(condition bool, yes, no g.Node) g.Node {
	if condition {
		return yes
	}
	return no
}

// prose draws a text of the console's own, in which what stands between backquotes is code.
func prose(text string) (all g.Group) {
	for i, part := range strings.Split(text, "`") {
		all = append(all, either(i%2 == 1, code(part), g.Text(part)))
	}
	return all
}

func code(text string) g.Node          { return h.Code(g.Text(text)) }
func muted(text string) g.Node         { return h.Span(h.Class("muted"), g.Text(text)) }
func comment(text string) g.Node       { return h.Div(h.Class("comment"), g.Text(text)) }
func card(children ...g.Node) g.Node   { return h.Section(h.Class("card"), g.Group(children)) }
func link(address, text string) g.Node { return h.A(h.Href(address), g.Text(text)) }
func nothing(text string) g.Node       { return h.P(h.Class("empty"), g.Text(text)) }

// isolated keeps the direction of a foreign text from reaching its neighbours.
func isolated(children ...g.Node) g.Node { return g.El("bdi", children...) }

func strong(text string) g.Node { return isolated(h.Class("strong"), g.Text(text)) }

func badge(class, label string) g.Node { return h.Span(h.Class("badge "+class), g.Text(label)) }

func resultBadge[T ~string](result T) g.Node { return badge(string(result), string(result)) }

func button(address, text string) g.Node {
	return h.A(h.Class("button"), h.Href(address), g.Text(text))
}

func actions(buttons ...g.Node) g.Node { return h.P(h.Class("actions"), spaced(buttons...)) }

func crumbs(links ...g.Node) g.Node { return h.P(h.Class("crumbs"), joined(" / ", links)) }

// alert is nil without a problem.
func alert(problem string) g.Node {
	return g.If(problem != "", h.P(h.Class("notice failed"), h.Role("alert"), g.Text(problem)))
}

// live marks an element that the script replaces at each refresh.
func live(id string) g.Node { return g.Group{h.ID(id), g.Attr("data-live")} }

// fact is an entry of a description list.
func fact(term string, description ...g.Node) g.Node {
	return g.Group{h.Dt(g.Text(term)), h.Dd(description...)}
}

// emptyList stands for a list without rows, and says how it gets some.
func emptyList(title string, paragraphs ...g.Node) g.Node {
	return h.Div(h.Class("empty"), h.H2(g.Text(title)), g.Group(paragraphs))
}

// table is nil without rows.
func table[T any](headings []string, rows []T, draw func(T) g.Node) g.Node {
	if len(rows) == 0 {
		return nil
	}
	return h.Table(
		h.THead(h.Tr(g.Map(headings, func(heading string) g.Node { return h.Th(g.Text(heading)) }))),
		h.TBody(g.Map(rows, draw)),
	)
}

func cell(class string, children ...g.Node) g.Node { return h.Td(h.Class(class), g.Group(children)) }

// age is nil for the zero time.
func age(t time.Time) g.Node { return g.If(!t.IsZero(), h.Time(h.Title(stamp(t)), g.Text(ago(t)))) }

func (v *visit) jobLink(jid subject.JID) g.Node { return link(v.address("jobs", jid), jid) }

func (v *visit) returnAddress(jid subject.JID, id subject.MinionID) string {
	return v.address("jobs", jid, "minions", id)
}

func (v *visit) minionLink(id subject.MinionID) g.Node {
	return h.A(h.Class("id"), h.Href(v.address("minions", id)), g.Text(id))
}

// minionLinks draws the first ids, and counts the rest.
func (v *visit) minionLinks(limit int, ids []subject.MinionID) g.Node {
	first, more := some(limit, ids)
	return spaced(joined(", ", g.Map(first, v.minionLink)), g.If(more > 0, muted("and "+number(more)+" more")))
}

func stateName(s subject.StateName) g.Node {
	where := clip(100, s.Function)
	if s.SLS != "" {
		where += " in " + clip(200, s.SLS)
	}
	return spaced(strong(clip(200, s.ID)), muted(where))
}

// stateNames draws the first names, and counts the rest.
func stateNames(limit int, names []subject.StateName) g.Node {
	first, more := some(limit, names)
	return g.Group{
		g.Map(first, func(s subject.StateName) g.Node { return h.Div(stateName(s)) }),
		g.If(more > 0, h.Div(h.Class("muted"), g.Text("and "+number(more)+" more"))),
	}
}

func tabLinks(tabs []tab, current string) g.Node {
	return g.Map(tabs, func(t tab) g.Node {
		return h.A(h.Href(t.Address), g.If(t.Current, h.Aria("current", current)), g.Text(t.Label))
	})
}

func drawTabs(tabs []tab) g.Node {
	return h.Nav(h.Class("tabs"), h.Aria("label", "Filter"), tabLinks(tabs, "true"))
}

func drawPager(p pager) g.Node {
	var shown string
	if p.First <= p.Last {
		shown = number(p.First) + " to " + number(p.Last)
		if p.Total > 0 {
			shown += " of " + number(p.Total)
		}
	}
	return g.If(p.Previous != "" || p.Next != "",
		foot(muted(shown), step("previous", "prev", p.Previous, "Previous"), step("next", "next", p.Next, "Next")))
}

func drawOlder(o older) g.Node {
	return g.If(o != older{}, foot(h.Span(), step("latest", "", o.Latest, "Latest"), step("next", "next", o.Older, "Older")))
}

func foot(children ...g.Node) g.Node {
	return h.Nav(h.Class("pager"), h.Aria("label", "Pages"), spaced(children...))
}

// step leads to another page of a list. It is nil without an address.
func step(id, relation, address, label string) g.Node {
	return g.If(address != "",
		h.A(h.Class("button"), h.ID(id), g.If(relation != "", h.Rel(relation)), h.Href(address), g.Text(label)))
}
