package reactors

import (
	"crypto"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestJobDoneSaysWhoSucceededFailedAndStayedSilent(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "timeout: 1\ngather_job_timeout: 1", map[string]string{"pki/minions/gone": harness.SharedKey().Public.PEM}).start()
	minions := m.native("good", "bad")
	harness.Write(t, minions[0].Dir, map[string]string{"here": ""})
	jid := m.Run("salt", "--async", "*", "cmd.run", "sleep 4; test -e {{ opts.root_dir }}/here", "template=jinja").Want(0).JID()
	var done struct {
		Fun, Tgt          string
		Success           bool
		Succeeded, Failed []string
		Silent            map[string]string
	}
	harness.Check(t, json.Unmarshal(m.await("salt/job/"+jid+"/done").Data, &done))
	equal(t, "the event", fmt.Sprintln(done.Fun, done.Tgt, done.Success, done.Succeeded, done.Failed, len(done.Silent)), "cmd.run * false [good] [bad] 1\n")
	holds(t, done.Silent["gone"], "not delivered")

	// A job that outlives its master gets its event from the next one, and the others get no second.
	jid = m.Run("salt", "--async", "good", "cmd.run", "until [ -e "+m.Path("go")+" ]; do sleep 0.1; done; touch "+m.Path("ended")).Want(0).JID()
	m.AwaitRun(0, jid, "salt-run", "jobs.active")
	m.Kill()
	m.Configure("test", "")
	m.start().write(map[string]string{"go": ""})
	m.await("salt/job/"+jid+"/done", `"success":true`, `"succeeded":["good"]`)
	m.awaitIdle("job ends")
	equal(t, "done events", len(m.stored("salt/job/*/done")), len(m.stored("salt/job/*/new")))
}

func TestALongJobIsAskedAfterLessAndLessOften(t *testing.T) {
	t.Parallel()
	m, end := newMaster(t, "timeout: 1", nil).start(), make(chan struct{})
	minion := m.simulate("web", func(*value.Dict) any { <-end; return true })
	m.AwaitConnected(1)
	start := time.Now()
	jid := m.Run("salt", "--async", "web", "my.job").Want(0).JID()
	harness.AwaitLimit(t, "the third question", start, (2+4+8)*time.Second, func() error { return same(minion.Questions.Load() >= 3, true) })
	close(end)
	m.await("salt/job/"+jid+"/done", `"succeeded":["web"]`)
}

func TestOrchestrationWaitsBatchesAndStops(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", map[string]string{
		"states/wait.sls": "up/*: {salt.wait_for_event: [id_list: [m0, m1]]}\ntold: {event.send: [data: {a: 1}]}",
		"states/roll.sls": "my.step: {salt.function: [tgt: 'm*', batch: 2, timeout: 60]}",
		"states/some.sls": "test.ping: {salt.function: [tgt: 'm*', subset: 2]}",
		"states/loop.sls": "again: {salt.runner: [name: state.orch, mods: loop]}",
		"states/key.sls":  "key.gen_accept: {salt.wheel: [id_: fresh, fire_event: True]}",
		"states/both.sls": "both: {salt.parallel_runners: [runners: {a: [name: test.arg, kwarg: {x: 1}], b: [name: no.such]}]}",
	}).start()
	var mu sync.Mutex
	running, most := 0, 0
	pair := make(chan struct{})
	for n := range 6 {
		minion := m.simulate(fmt.Sprint("m", n), func(*value.Dict) any {
			mu.Lock()
			running++
			most = max(most, running)
			mu.Unlock()
			select { // two are at work together
			case pair <- struct{}{}:
			case <-pair:
			}
			mu.Lock()
			defer mu.Unlock()
			running--
			return true
		})
		if n < 2 {
			go func() {
				for t.Context().Err() == nil && len(m.read("waited")) == 0 {
					_, _ = minion.Send(t.Context(), "_minion_event", "tag", "up/now", "data", value.NewDict())
				}
			}()
		}
	}
	m.AwaitConnected(6)
	m.Run("salt-run", "state.orch", "wait").Want(0, "All events seen in", "- m0", "- m1")
	m.write(map[string]string{"waited": "yes"})
	m.await("told", `"data":{"a":1}`)
	m.Run("salt-run", "state.orch", "roll").Want(0, "ran on m0, m1, m2, m3, m4, m5.")
	equal(t, "most minions at work", most, 2)
	equal(t, "minions in the subset", strings.Count(m.Run("salt-run", "state.orch", "some").Want(0).Out, "True")-1, 2)
	m.Run("salt-run", "state.orch", "loop").Want(1, "more than 16 deep")
	m.Run("salt-run", "state.orch", "both").Want(1, "Runner b failed.", "x:")
	m.Run("salt-run", "state.orch", "key").Want(0, "PRIVATE KEY")
	if stored := m.Run("natron", "events", "--all").Want(0).Out; strings.Contains(stored, "PRIVATE KEY") {
		t.Error("a private key reached the store")
	}
}

func TestFailHardStartsNoFurtherBatch(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", map[string]string{"states/roll.sls": "cmd.run: {salt.function: [tgt: '*', arg: ['false'], batch: 1, failhard: True]}"}).start()
	m.native("a", "b")
	m.Run("salt-run", "state.orch", "roll").Want(1, "failed on minions: a Function cmd.run ran on a.", "b: not started, since a failed")
}

func example(t testing.TB, name string) string {
	t.Helper()
	path, err := filepath.Abs("../../examples/" + name)
	harness.Check(t, err)
	return path
}

func TestExecutableRunners(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "runner_dirs: [@DIR@/runners]", map[string]string{
		"runners/echo.sh": "#!/bin/sh\nprintf '{\"retcode\": 4, \"return\": %s}' \"$(cat)\"", "runners/old.py": "def f(): pass",
		"runners/sad": "#!/bin/sh\necho '{\"error\": \"no luck\"}'", "runners/mute": "#!/bin/sh\n",
	}).start()
	m.Run("salt-run", "echo.it", "$(x)", "k=1", "--out=json", "--out-indent=-1").Want(4, `"function": "it", "args": ["$(x)"], "kwargs": {"k": 1}`)
	m.await("salt/run/*/ret", `"fun":"runner.echo.it"`, `"success":false`)
	m.Run("salt-run", "sad.x").Want(1, "no luck")
	m.Run("salt-run", "mute.x").Want(1, "must write one JSON object")
	m.Run("salt-run", "old.f").Want(1, "'old.f' is not available.", "old.py is Python, and there is no Python host")
	m.Run("salt-run", "../runners/sad.x").Want(1, "is not available.")
	m.Run("salt-run", "doc.runner").Want(0, "echo.*", "reactor.history")
	m.Run("salt-run", "-d", "state").Want(0, "state.orchestrate:", "state.event:")
}

func TestExamples(t *testing.T) {
	harness.Need(t, "jq", "python3")
	m := newMaster(t, fmt.Sprintf("runner_dirs: [%s]\nreactor:\n- salt/auth: [%s]\n- 'salt/job/*/ret/*': [%s]\n- 'salt/beacon/*/service/*': [%s]", example(t, "runners"),
		example(t, "reactors/accept-key.py"), example(t, "reactors/report-failed-highstate.sh"), example(t, "reactors/restart-service.sh")), map[string]string{
		"states/top.sls": "base: {'*': [bad]}", "states/bad.sls": "doomed: test.fail_without_changes", "inventory.json": "{}",
	})
	m.Configure("accept", "")
	t.Setenv("REPORT_FILE", m.Path("report"))
	t.Setenv("PATH", m.Programs.Dir+":"+os.Getenv("PATH"))
	m.start()
	web := harness.NewMinion(t, m.Programs, "web1", "", m.Node).Start()
	harness.NewMinion(t, m.Programs, "web2", "", m.Node).Start()
	m.AwaitRun(0, "web1\nweb2", "salt-key", "-l", "un")
	finger := wire.Fingerprint(harness.Read(t, web.Path("pki/minion.pub")), crypto.SHA256)
	m.write(map[string]string{"inventory.json": fmt.Sprintf(`{"web1": %q, "web2": %[1]q}`, finger)})
	m.AwaitPing("web1")
	m.Run("salt-key", "-l", "un").Prints(0, "Unaccepted Keys:\nweb2\n")

	m.Run("salt", "web1", "state.apply").Want(1)
	harness.Await(t, "the report", func() error { return harness.Holds(m.read("report"), "\tweb1\t", "\tdoomed\tFailure!\n") })
	m.Run("salt-run", "fleet.count", "id", "--out=json", "--out-indent=-1").Prints(0, `{"web1": 1}`+"\n")

	// A simulated minion stands in here, so that no service of this host is touched.
	m.write(map[string]string{"pki/minions_autosign/db1": ""})
	jobs := make(chan string, 2)
	db := m.simulate("db1", func(job *value.Dict) any { jobs <- job.Text("fun") + value.Repr(job.Get("arg")); return true })
	for name, running := range map[string]bool{"sshd": true, "postgresql": false} {
		data := value.NewDict("id", "db1", "service_name", name, name, value.NewDict("running", running))
		sendEvents(t, db, value.NewList(value.NewDict("tag", "salt/beacon/db1/service/"+name, "data", data)))
	}
	m.awaitHistory("salt/beacon/*", 2)
	equal(t, "the job", <-jobs, "service.restart[{'__kwarg__': True, 'name': 'postgresql'}]")
	equal(t, "further jobs", len(jobs), 0)
}
