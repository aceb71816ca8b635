package console

import (
	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"
)

func hiddenField(name, text string) g.Node {
	return h.Input(h.Type("hidden"), h.Name(name), h.Value(text))
}

// formTokenField goes into each form that acts.
func (v *visit) formTokenField() g.Node { return hiddenField("form_token", v.formToken) }

func checkbox(name string, label g.Node, attributes ...g.Node) g.Node {
	return h.Label(h.Class("check"), spaced(h.Input(h.Type("checkbox"), h.Name(name), g.Group(attributes)), label))
}

func options(choices []string, chosen string) g.Node {
	return g.Map(choices, func(choice string) g.Node {
		return h.Option(g.If(choice == chosen, h.Selected()), g.Text(choice))
	})
}

func searchForm(fields ...g.Node) g.Node {
	return h.Form(h.Class("search"), h.Role("search"), spaced(append(fields, h.Button(g.Text("Search")))...))
}

func (v *visit) searchField(name, label, example string, attributes ...g.Node) g.Node {
	return h.Input(h.Type("search"), h.Name(name), h.Value(v.query.Get(name)), h.Aria("label", label),
		h.Placeholder(example), g.Attr("autocapitalize", "none"), g.Group(attributes))
}

// kept carries a parameter of this page's address over into a search.
func (v *visit) kept(name string) g.Node {
	return g.If(v.query.Get(name) != "", hiddenField(name, v.query.Get(name)))
}

func (v *visit) drawLogin(form loginForm) g.Node {
	title := g.Group{h.Class("card narrow"), h.H1(g.Text("Log in")), alert(form.Problem)}
	if len(form.Kinds) == 0 {
		return h.Section(title,
			h.P(prose("Nobody can log in yet. Name a user in the master's configuration, "+
				"then restart the master and `natron api`:")),
			h.Pre(g.Text("external_auth:\n  pam:\n    ann: ['.*', '@runner', '@wheel']")),
		)
	}
	return h.Section(title, h.Form(h.Class("stacked"), h.Method("post"), h.Action(v.address("login")), spaced(
		hiddenField("next", form.Next),
		h.Label(g.Text("Name "), h.Input(h.Name("username"), h.Value(form.User), h.AutoComplete("username"),
			g.Attr("autocapitalize", "none"), h.Required(), h.AutoFocus())),
		h.Label(g.Text("Password "),
			h.Input(h.Name("password"), h.Type("password"), h.AutoComplete("current-password"), h.Required())),
		either(len(form.Kinds) == 1,
			hiddenField("eauth", form.Kinds[0]),
			h.Label(g.Text("Checked by "), h.Select(h.Name("eauth"), options(form.Kinds, form.Kind)))),
		h.Button(h.Class("primary"), g.Text("Log in")),
	)))
}

func (v *visit) drawMessage(title string, m message) g.Node {
	return h.Section(h.Class("card medium"),
		h.H1(g.Text(title)),
		h.P(g.Text(m.Text)),
		g.If(m.Remedy != "", h.P(g.Text(m.Remedy))),
		actions(either(m.Back != "", button(m.Back, "Back to the job"), button(v.base, "Go to the overview"))),
	)
}

func drawDown(p page, m message) g.Node {
	return h.Section(h.Class("card medium"),
		h.H1(g.Text(p.Title)),
		h.P(h.Class("muted"), g.Text(m.Text)),
		g.If(m.Remedy != "", h.P(h.Class("notice failed"), g.Text(m.Remedy))),
		h.P(prose("On the master's host, run `natron status`. If no master is running, start `natron master`, "+
			"and read its log if it stops again.")),
		h.P(g.Text("In a cluster, the console of any other master shows the same estate.")),
		g.If(p.Refresh > 0, h.P(g.Text("This page comes back by itself, and you stay logged in."))),
	)
}
