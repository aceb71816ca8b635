package console

import (
	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"
)

func (v *visit) drawKeys(list keyList) g.Node {
	return g.Group{
		drawKeysDone(v.query.Get("done")),
		h.Div(live("keys"),
			countedTitle("Pending keys", list.Pager.Total),
			g.If(len(list.Sites) > 0, drawTabs(list.Sites)),
			either(list.Problem != "",
				alert(list.Problem),
				h.Form(h.Class("card"), h.Method("post"), v.formTokenField(), drawKeyChoice(list.Keys), drawPager(list.Pager))),
		),
	}
}

func drawKeysDone(action string) g.Node {
	switch action {
	case "accept":
		return h.P(h.Class("notice ok"), h.Role("status"), g.Text("Accepted. Each minion connects at its next try."))
	case "reject":
		return h.P(h.Class("notice ok"), h.Role("status"), g.Text("Rejected."))
	case "nothing":
		return h.P(h.Class("notice"), h.Role("status"), g.Text("Choose at least one key first."))
	}
	return nil
}

func drawKeyChoice(keys []pendingKey) g.Node {
	if len(keys) == 0 {
		return emptyList("No key is waiting",
			h.P(prose("Start a minion whose `master:` is a master of this site, and its key will be listed here.")))
	}
	return g.Group{
		h.Header(h.P(h.Class("muted"),
			prose("Accept a key only if `salt-call --local key.finger` on its host prints the same fingerprint."))),
		table([]string{"Minion", "Fingerprint"}, keys, drawKey),
		actions(
			h.Button(h.Class("primary"), h.Name("action"), h.Value("accept"), g.Text("Accept the chosen keys")),
			h.Button(h.Class("danger"), h.Name("action"), h.Value("reject"), g.Text("Reject")),
		),
	}
}

func drawKey(key pendingKey) g.Node {
	return h.Tr(
		cell("lead", checkbox("key", strong(key.ID), h.Value(key.Choice()))),
		cell("wide", code(key.Fingerprint), g.If(key.Denied != "", g.Group{
			h.Div(badge("silent", "Another key was offered under this id")),
			h.Code(h.Class("muted"), g.Text(key.Denied)),
		})),
	)
}
