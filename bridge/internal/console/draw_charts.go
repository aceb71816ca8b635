package console

import (
	"strings"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"
)

func (s segment) label() string { return number(s.Count) + space + s.Class }

func drawBar(segments []segment) g.Node {
	var label strings.Builder
	for _, s := range segments {
		label.WriteString(s.label() + ". ")
	}
	return h.SVG(h.Class("bar"), h.Role("img"), h.Aria("label", label.String()), g.Map(segments, func(s segment) g.Node {
		return g.El("rect", h.Class(s.Class), g.Attr("x", s.X), h.Width(s.Width), h.Height("100%"), h.TitleEl(g.Text(s.label())))
	}))
}

func drawPlot(p plot) g.Node {
	total := number(p.Total) + " in all"
	rule := func(y string, attributes ...g.Node) g.Node {
		return g.El("line", g.Group(attributes), g.Attr("x2", "100%"), g.Attr("y1", y), g.Attr("y2", y))
	}
	drawOne := func(b bar) g.Node {
		return g.El("rect", h.Class(p.Class), g.Attr("x", b.X), g.Attr("y", b.Y), h.Width(b.Width), h.Height(b.Height),
			g.Attr("rx", "1"), h.TitleEl(g.Text(b.Label)))
	}
	return h.Figure(h.Class("plot"),
		h.FigCaption(spaced(g.Text(p.Title), muted(total))),
		h.Div(h.Class("scale"), h.Aria("hidden", "true"), h.Span(g.Text(number(p.Top))), h.Span(g.Text("0"))),
		h.SVG(h.Class("bars"), h.Role("img"), h.Aria("label", p.Title+" over time: "+total),
			rule("0"), rule("50%"), rule("100%", h.Class("axis")), g.Map(p.Bars, drawOne)),
		h.SVG(h.Class("ticks"), h.Aria("hidden", "true"), g.Map(p.Ticks, drawTick)),
	)
}

func drawTick(t tick) g.Node {
	return g.Group{
		g.El("line", g.Attr("x1", t.X), g.Attr("x2", t.X), g.Attr("y2", "4")),
		g.El("text", g.Attr("x", t.X), g.Attr("y", "17"), g.Text(t.Label)),
	}
}
