package api

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestBatchesAndSubsets(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"timeout: 2\ngather_job_timeout: 1\n", "")
	for _, id := range []string{"a", "b"} {
		harness.NewMinion(t, harness.Natron(t), id, "", s.Node).Start()
	}
	s.signIn("away")
	s.AwaitPing("a", "b")
	token := s.login("admin")
	const failing = `{"client": "local_batch", "batch": "50%", "fun": "cmd.run", "arg": "echo out; exit 3", `
	all := s.post(token, "/", failing+`"tgt": "*"}`).want(200, `{"return": [{"a": "out"}, {"b": "out"}]}`)
	harness.Check(t, harness.Holds(all.header.Get("Natron-Note"), "away did not respond"))
	first := s.post(token, "/", failing+`"tgt": "?", "failhard": true, "raw": true}`).want(200, `"retcode": 3`, "/ret/a").lacks("/ret/b")
	harness.Check(t, harness.Holds(first.header.Get("Natron-Note"), "not started on b, since a failed"))
	if one := s.post(token, "/", `{"client": "local_subset", "subset": 1, "tgt": "?", "fun": "test.ping"}`).want(200); strings.Count(one.body, "true") != 1 {
		t.Errorf("a subset of one gave %s", one.body)
	}
}

// The grant for a runner covers what the runner does, and its jobs bear the user's name.
func TestOrchestrationRunsForItsUser(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    deployer: [{'@runner': [{state.orchestrate: {args: ['deploy$']}}]}]\n", "")
	harness.Write(t, s.Dir, map[string]string{"states/deploy.sls": "step: {salt.function: [name: test.echo, tgt: web1, arg: [deployed]]}"})
	s.fleet()
	token := s.login("deployer")
	own := s.listen(token)
	s.post(token, "/", `{"client": "runner", "fun": "state.orchestrate", "arg": "other"}`).want(401)
	s.post(token, "/", local("web1", "test.echo", "")).want(401)
	s.post(token, "/", `{"client": "runner", "fun": "state.orchestrate", "arg": "deploy"}`).want(200, `"retcode": 0`, "deployed")
	own.await("/ret/web1\n", `"fun": "runner.state.orchestrate"`)
	awaitEvent(s.Node, "natron/audit/job", `"user":"deployer"`, `"from":"127.0.0.1"`, `"fun":"test.echo"`)
}
