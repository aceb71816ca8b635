package reactors

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestReactionsAndOrchestrationsCrossSites(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "order_masters: True\nreactor: [deploy: [salt://deploy.sls]]", map[string]string{
		"states/deploy.sls": "x: {runner.state.orch: [mods: orch, pillar: {by: '{{ sender }} in {{ site }}'}]}",
		"states/orch.sls": "all: {salt.function: [name: my.step, tgt: '*', batch: 1, arg: ['{{ pillar.by }}']]}\n" +
			"one: {salt.function: [name: my.step, tgt: web1@ams, arg: [alone], require: [salt: all]]}",
	})
	ams := adopt(t, harness.NewCluster(t, 1, "", "")[0], nil)
	syndic := harness.NewSyndic(ams.Node, "ams", a.Address)
	startAll(a, b)
	startAll(ams)
	a.Admit("ams")
	syndic.Start()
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
