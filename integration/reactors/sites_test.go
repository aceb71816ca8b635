package reactors

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

// startWithSite starts some masters, and the site ams below the first.
func startWithSite(above ...master) (ams master, syndic *harness.Node) {
	top := above[0]
	ams = adopt(top.t, harness.NewCluster(top.t, 1, "", "")[0], nil)
	syndic = harness.NewSyndic(ams.Node, "ams", top.Address)
	startAll(above...)
	startAll(ams)
	top.Admit("ams")
	return ams, syndic.Start()
}

func TestReactionsAndOrchestrationsCrossSites(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "order_masters: True\nreactor: [deploy: [salt://deploy.sls]]", map[string]string{
		"states/deploy.sls": "x: {runner.state.orch: [mods: orch, pillar: {by: '{{ sender }} in {{ site }}'}]}",
		"states/orch.sls": "all: {salt.function: [name: my.step, tgt: '*', batch: 1, arg: ['{{ pillar.by }}']]}\n" +
			"one: {salt.function: [name: my.step, tgt: web1@ams, arg: [alone], require: [salt: all]]}",
	})
	ams, _ := startWithSite(a, b)
	answer := func(site string) func(*value.Dict) any {
		return func(job *value.Dict) any { return site + " " + value.Str(job.Get("arg")) }
	}
	a.simulate("web1", answer("top"))
	below := ams.simulate("web1", answer("ams"))
	for _, m := range []master{a, b} {
		m.AwaitRun(0, "web1@ams", "salt", "*", "test.ping")
	}
	sendEvents(t, below, numbered("deploy", 0, 1))
	holds(t, string(a.await("salt/run/*/ret", "runner.state.orch").Data), `"success":true`,
		`"web1@ams":"ams ['web1@ams in ams']"`, `"top ['web1@ams in ams']"`, `{"web1@ams":"ams ['alone']"}`)
	a.await("salt/job/*/done", `"tgt":"web1@ams"`, `"succeeded":["web1@ams"]`)
	a.awaitHistory("deploy", 1)
	started := 0
	for _, e := range a.stored("salt/run/*/new") {
		started += strings.Count(string(e.Data), "runner.state.orch")
	}
	equal(t, "orchestrations", started, 1)
}

func TestABatchGoesSiteBySiteAndIsRetriedThere(t *testing.T) {
	t.Parallel()
	top := adopt(t, harness.NewCluster(t, 1, "order_masters: True", "")[0], nil)
	ams, syndic := startWithSite(top)
	c := newCrew(top, "x", "y")
	c.join(ams, "a", "b", "c")
	top.AwaitPing("a", "b", "c")
	jid := top.Run("salt", "--async", "-b", "2", "--batch-by", "site", "?", "slow").Want(0).JID()
	c.awaitRunning("slow x", "slow y")
	c.end("slow x")
	top.AwaitRun(0, `"completed": 1,`, "salt-run", "batch.status", jid, "--out=json")
	c.finish("slow y")
	c.awaitRunning("slow a", "slow b")
	top.Run("salt-run", "jobs.list_job", jid, "--out=json").Want(0, `"a": "running"`, `"c": "queued"`)
	c.end("slow a")
	c.finish("slow b", "slow c")
	top.await("salt/job/"+jid+"/done", `"success":true`)
	c.ran("slow a", "slow b", "slow c", "slow x", "slow y")

	jid = top.Run("salt", "--show-jid", "-b", "1", "--failhard", "*@ams", "fails", "b").Want(1, "not started on c").JID()
	top.Run("salt", "--retry", jid, "-b", "2").Want(1, "c did fails")
	c.ran("fails a", "fails b", "fails b", "fails c")

	harness.Write(t, ams.Dir, map[string]string{"pki/minions/late": harness.SharedKey().Public.PEM})
	top.AwaitRun(0, "late", "salt", "late", "--preview-target")
	jid = top.Run("salt", "--async", "--queue-for", "1h", "late", "quick").Want(0).JID()
	ams.AwaitRun(0, `"late": "queued"`, "salt-run", "jobs.active", "--out=json")
	top.Run("salt-run", "jobs.cancel", jid).Prints(0, "True\n")
	ams.Run("salt-run", "jobs.list_job", jid, "--out=json").Want(0, `"late": "never sent"`)

	syndic.Stop()
	top.Run("salt", "--require-all", "-t", "1", "?", "quick").Want(1, "all minions are required")
	c.ran()
}

func TestAMinionKeepsItsPlaceInABatchWhileItsSiteIsOutOfReach(t *testing.T) {
	t.Parallel()
	top := adopt(t, harness.NewCluster(t, 1, "order_masters: True\ngather_job_timeout: 2", "")[0], nil)
	ams, syndic := startWithSite(top)
	c := newCrew(top, "x")
	c.join(ams, "a")
	top.AwaitPing("a")
	jid := top.Run("salt", "--async", "-t", "3", "-b", "1", "?", "slow").Want(0).JID()
	c.awaitRunning("slow a")
	syndic.Stop()
	top.await("natron/rollout/"+jid+"/waiting", "out of reach and may be at work")
	top.Run("natron", "status").Want(1, "the batch "+jid+" waits")
	c.ran("slow a")
	syndic.Start()
	top.AwaitPing("a")
	c.end("slow a")
	c.finish("slow x")
	top.await("salt/job/"+jid+"/done", `"success":true`)

	jid = top.Run("salt", "--async", "-t", "3", "-b", "1", "?", "slow").Want(0).JID()
	c.awaitRunning("slow a")
	syndic.Stop()
	top.await("natron/rollout/" + jid + "/waiting")
	top.Run("salt-run", "jobs.cancel", jid).Want(0)
	top.await("salt/job/"+jid+"/done", `"success":false`)
	c.ran("slow x", "slow a")
}
