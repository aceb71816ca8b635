package api

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestGrantForALocalMinionDoesNotReachASite(t *testing.T) {
	t.Parallel()
	const grants = "    here: [{'web*': ['.*']}]\n    there: [{'web*@ams': ['.*']}]\n    both: [{'*@*': [test.ping]}]\n    nottop: [{'not web1@top': [test.ping]}]\n"
	top := serve(harness.NewCluster(t, 1, allClients+"order_masters: True\n"+users+grants, "")[0], "")
	ams := &site{Node: harness.NewCluster(t, 1, "auto_accept: True", "")[0]}
	syndic := harness.NewSyndic(ams.Node, "ams", top.Address)
	top.Admit("ams")
	ams.Start()
	syndic.Start()
	top.minion("web1")
	twin := ams.minion("web1")
	ams.minion("web2")
	top.AwaitPing("web1@top", "web1@ams", "web2")
	here, there := top.login("here"), top.login("there")
	streams := map[string]*stream{here: top.listen(here), there: top.listen(there)}
	jid := top.run("web*", "cmd.run")

	for _, target := range []string{"web1", "web2", "web1@ams", "web*"} {
		top.post(here, "/", local(target, "cmd.run", "")).want(401)
	}
	top.post(there, "/", local("web1@top", "cmd.run", "")).want(401)
	top.post(top.login("nottop"), "/", local("web1@top", "test.ping", "")).want(401)
	top.post(top.login("both"), "/", local("web*", "test.ping", "")).want(200, `"web1@top": true`, `"web1@ams": true`, `"web2": true`)
	own := jidPattern.FindString(top.post(here, "/minions", `{"tgt": "web1@top", "fun": "cmd.run"}`).want(202, "web1@top").body)
	last := jidPattern.FindString(top.post(there, "/", `{"client": "local", "tgt": "web*@ams", "fun": "cmd.run", "full_return": true}`).want(200, "web1@ams", "web2").lacks("@top").body)
	if twin.Runs(own) > 0 {
		t.Error("the site's web1 ran the job of a user who holds the local one")
	}

	streams[here].await(own + "/ret/web1")
	streams[there].await(last+"/ret/web2", jid+"/ret/web2")
	lacks(t, "the stream of the local user", streams[here].String(), "web2", "@ams", last)
	for token, st := range streams {
		if n := strings.Count(st.String(), "tag: salt/job/"+jid+"/ret/web1\n"); n != 1 {
			t.Errorf("one stream (local: %v) has %d returns of web1, want that of its own site", token == here, n)
		}
	}
}

func TestCallsAtASiteNeedTheirOwnGrant(t *testing.T) {
	t.Parallel()
	const grants = "    keys: [{'@wheel': [key.*]}]\n" +
		"    there: [{'web*@ams': [state.apply]}, {'@runner': [report.*]}, {'@wheel': [{site.wheel: {args: [ams$, key.list]}}]}]\n"
	top := serve(harness.NewCluster(t, 1, allClients+"order_masters: True\n"+users+grants, "")[0], "")
	ams := &site{Node: harness.NewCluster(t, 1, "auto_accept: True\nsyndic_allow: ['key.*', test.arg]", "")[0]}
	syndic := harness.NewSyndic(ams.Node, "ams", top.Address)
	top.Admit("ams")
	ams.Start()
	syndic.Start()
	top.minion("web1")
	ams.minion("web2")
	top.AwaitPing("web1", "web2")
	there := top.login("there")
	const list = `{"client": "wheel", "fun": "site.wheel", "arg": ["ams", "key.list_all"]}`
	top.post(there, "/", list).want(200, "web2").lacks("web1")
	top.post(top.login("keys"), "/", list).want(401)
	top.post(there, "/", `{"client": "wheel", "fun": "site.wheel", "arg": ["ams", "key.delete", "web2"]}`).want(401)
	top.post(top.login("admin"), "/", `{"client": "runner", "fun": "site.runner", "site": "ams", "runner": "test.arg", "a": 1}`).
		want(200, `"kwargs": {"a": 1}`)
	top.post(there, "/", `{"client": "runner", "fun": "report.fleet"}`).want(200, `"id": "web2"`).lacks("web1")
}
