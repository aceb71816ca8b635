package reactors

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// crew is simulated minions whose jobs wait until the test lets them end. A run goes by "FUNCTION ID".
// The function quick ends at once, and fails fails at once on the ids that are its arguments.
type crew struct {
	t       testing.TB
	mu      sync.Mutex
	runs    []string
	waiting map[string]chan struct{}
}

func newCrew(m master, ids ...string) *crew {
	c := &crew{t: m.t, waiting: map[string]chan struct{}{}}
	c.join(m, ids...)
	m.AwaitPing(ids...)
	return c
}

// join keeps more minions connected to a master, also across its restarts.
func (c *crew) join(m master, ids ...string) {
	for _, id := range ids {
		minion := simulated.New(id, m.Address+":"+harness.RetPort)
		minion.Run = func(job *value.Dict) any { return c.run(id, job) }
		harness.Await(c.t, "a sign-in", func() error { return minion.SignIn(c.t.Context()) })
		go func() {
			for c.t.Context().Err() == nil {
				if closed, err := minion.Subscribe(c.t.Context(), m.Address+":"+harness.PublishPort); err == nil {
					<-closed
				}
				time.Sleep(20 * time.Millisecond)
			}
		}()
	}
}

func (c *crew) run(id string, job *value.Dict) any {
	fun, end := job.Text("fun"), make(chan struct{})
	if fun == "saltutil.running" {
		return value.NewList()
	}
	args, _ := value.Items(job.Get("arg"))
	c.mu.Lock()
	c.runs = append(c.runs, fun+" "+id)
	waits := strings.HasPrefix(fun, "slow")
	if waits {
		c.waiting[fun+" "+id] = end
	}
	c.mu.Unlock()
	if waits {
		select {
		case <-end:
		case <-c.t.Context().Done():
		}
	}
	if fun == "fails" && slices.Contains(args, any(id)) {
		return errors.New("no")
	}
	return id + " did " + fun
}

// awaitRunning waits until exactly these runs are under way.
func (c *crew) awaitRunning(runs ...string) {
	c.t.Helper()
	harness.Await(c.t, "the runs under way", func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		return same(fmt.Sprint(slices.Sorted(maps.Keys(c.waiting))), fmt.Sprint(runs))
	})
}

// finish waits until exactly these runs are under way, and ends them.
func (c *crew) finish(runs ...string) {
	c.t.Helper()
	c.awaitRunning(runs...)
	c.end(runs...)
}

func (c *crew) end(runs ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, run := range runs {
		close(c.waiting[run])
		delete(c.waiting, run)
	}
}

// ran checks all runs since it was last called, in any order.
func (c *crew) ran(runs ...string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	equal(c.t, "the runs", fmt.Sprint(slices.Sorted(slices.Values(c.runs))), fmt.Sprint(slices.Sorted(slices.Values(runs))))
	c.runs = nil
}

// background is a command that is under way.
type background struct {
	*exec.Cmd
	t   testing.TB
	out bytes.Buffer
}

func (m master) begin(program string, args ...string) *background {
	b := &background{Cmd: m.Command(m.t.Context(), program, args...), t: m.t}
	b.Stdout, b.Stderr = &b.out, &b.out
	harness.Check(m.t, b.Start())
	return b
}

func (b *background) ends(status int, parts ...string) string {
	b.t.Helper()
	_ = b.Wait()
	holds(b.t, b.out.String(), parts...)
	equal(b.t, "the status after "+b.out.String(), b.ProcessState.ExitCode(), status)
	return b.out.String()
}

func TestABatchIsOneJobThatWidensPausesAndStops(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", nil).start()
	c := newCrew(m, "a", "b", "c", "d", "e", "f", "g")
	jid := m.Run("salt", "-b", "1,2,30%", "--async", "*", "slow").Want(0, "Executed batch command with job ID: ").JID()
	c.finish("slow a")
	c.awaitRunning("slow b", "slow c")
	c.end("slow b")
	m.AwaitRun(0, `"completed": 2,`, "salt-run", "batch.status", jid, "--out=json")
	m.Run("salt-run", "batch.list_active", "--out=json").Want(0, jid, `"active": 1,`, `"pending": 4,`, `"driver": "master"`)
	m.Run("salt-run", "jobs.active", "--out=json").Want(0, `"kind": "batch"`, `"c": "running"`, `"d": "queued"`)
	c.finish("slow c") // the stage ends, and the last one is a window
	c.awaitRunning("slow d", "slow e")
	m.Run("salt-run", "batch.pause", jid).Want(0)
	c.end("slow d")
	m.AwaitRun(0, `"completed": 4,`, "salt-run", "batch.status", jid, "--out=json")
	c.awaitRunning("slow e")
	m.Run("salt", "--retry", jid).Want(1, "still going on")
	m.Run("salt-run", "batch.resume", jid).Want(0)
	c.awaitRunning("slow e", "slow f")
	m.Run("salt-run", "batch.stop", jid).Prints(0, "True\n")
	m.Run("salt-run", "batch.stop", jid).Prints(0, "False\n")
	m.await("salt/batch/"+jid+"/halted", `"reason":"stop"`, `"abandoned_active":["e","f"]`, `"abandoned_pending":["g"]`)
	c.finish("slow e", "slow f")
	m.await("salt/job/"+jid+"/done", `"success":false`, "not started, since root has stopped the batch")
	m.await("natron/audit/control", jid, `"action":"stop"`)
	m.AwaitRun(1, "`salt --retry "+jid+"` does the rest", "salt-run", "batch.resume", jid)
	m.Run("salt-run", "jobs.lookup_jid", jid).Want(0, "a did slow", "f did slow")
	m.AwaitRun(0, `"g": "never sent"`, "salt-run", "jobs.list_job", jid, "--out=json")
	c.ran("slow a", "slow b", "slow c", "slow d", "slow e", "slow f")

	retry := m.begin("salt", "--retry", jid)
	c.finish("slow g")
	retry.ends(0, "in batches of 1,2,30%", "g did slow")
	c.ran("slow g")
	m.Run("salt-run", "batch.status", "1").Prints(0, "None\n")
}

func TestABatchHaltsAtItsLimitsAndAtCtrlC(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "timeout: 2\ngather_job_timeout: 1", map[string]string{
		"pki/minions/gone": harness.SharedKey().Public.PEM,
		"states/limit.sls": "fails: {salt.function: [tgt: '?', arg: [a, b], batch: [1], max_failures: 1, fail_minions: a]}",
		"states/all.sls":   "quick: {salt.function: [tgt: '*', require_all: True]}",
	}).start()
	c := newCrew(m, "a", "b", "c", "d")
	r := m.Run("salt", "-b", "1", "--max-failures", "50%", "--show-jid", "?", "fails", "a", "c")
	r.Want(1, "not started on d, since 2 failed")
	c.ran("fails a", "fails b", "fails c")
	m.Run("salt", "--retry", r.JID(), "-b", "3").Want(1, "retrying on 3 minions")
	c.ran("fails a", "fails c", "fails d")
	m.Run("salt-run", "state.orch", "limit").Want(1, "Not started on c, d, since 1 failed")
	c.ran("fails a", "fails b")

	r = m.Run("salt", "--require-all", "*", "quick").Want(1, "no answer from gone")
	m.Run("salt", "--retry", r.JID()).Want(1, "all minions are required")
	m.Run("salt", "--require-all", "-b", "1", "--async", "-L", "a,typo", "quick").Want(1, "no answer from typo")
	m.Run("salt-run", "state.orch", "all").Want(1, "no answer from gone")
	c.ran()
	m.Run("salt", "--require-all", "a", "quick").Prints(0, "a:\n    a did quick\n")
	c.ran("quick a")

	batch := m.begin("salt", "-b", "2", "?", "slow")
	c.awaitRunning("slow a", "slow b")
	harness.Check(t, batch.Process.Signal(os.Interrupt))
	batch.ends(1, "not started on c, d", "still running on a, b")
	c.finish("slow a", "slow b")
	m.AwaitRun(0, "{}", "salt-run", "jobs.active", "--out=json")
	c.ran("slow a", "slow b")

	for flags, want := range map[string]string{
		"-b 1,,2": "Invalid batch data", "-b 0%": "Invalid batch data", "-b 1 --max-failures some": "no limit on failures",
		"--max-failures 1": "needs a batch size", "--batch-by rack": "only choice is site", "--include-unknown": "needs --retry",
		"--retry 1": "give neither",
	} {
		m.Run("salt", append(strings.Fields(flags), "a", "quick")...).Want(64, want)
	}
	m.Run("salt", "--retry", "1").Want(1, "there is no job 1")
}

func TestRetryLeavesOutUnknownOutcomesAndCancelWithdrawsAQueuedJob(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "timeout: 1\ngather_job_timeout: 1", nil).start()
	var runs sync.Map
	lost := m.simulate("lost", func(job *value.Dict) any {
		if _, again := runs.LoadOrStore(job.Text("fun"), true); !again && job.Text("fun") == "hangs" {
			<-t.Context().Done()
		}
		return "again"
	})
	m.AwaitPing("lost")
	jid := m.Run("salt", "--async", "lost", "hangs").Want(0).JID()
	m.AwaitRun(0, `"lost": "running"`, "salt-run", "jobs.list_job", jid, "--out=json")
	m.Run("salt", "--retry", jid).Want(0, "running or queued there: lost")
	m.Run("salt-run", "jobs.cancel", jid).Want(0, "False", "kill=True")
	lost.Disconnect()
	m.AwaitRun(1, "unknown whether the job ran there: lost", "salt", "--retry", jid)

	retry := m.Run("salt", "--retry", jid, "--include-unknown", "--async", "--queue-for", "1h").Want(0).JID()
	queued := m.Run("salt", "--async", "--queue-for", "1h", "lost", "withdrawn").Want(0).JID()
	m.Run("salt", "--async", "--queue-for", "1h", "lost", "kept").Want(0)
	m.Run("salt-run", "jobs.active", "--out=json").Want(0, queued, `"lost": "queued"`)
	m.Run("salt-run", "jobs.cancel", queued).Prints(0, "True\n")
	m.Stop()
	m.start()
	_, err := lost.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	m.await("salt/job/*/ret/lost", `"fun":"kept"`)
	m.Run("salt-run", "jobs.list_job", queued, "--out=json").Want(0, `"lost": "never sent"`)
	equal(t, "runs of the withdrawn job", lost.Runs(queued), 0)
	m.await("salt/job/"+retry+"/ret/lost", `"fun":"hangs"`, "again")
	m.Run("salt-run", "jobs.cancel", "1").Want(1, "there is no job 1")
}

const deploy = `
drain: {salt.function: [name: quick, tgt: a, fire_event: True]}
roll: {salt.function: [name: slow, tgt: '*', batch: 1, require: [salt: drain]]}
check: {salt.function: [name: slowcheck, tgt: a, unless: test -e @DIR@/checked]}
undrain: {salt.function: [name: '{{ pillar.last }}', tgt: a, onchanges: [salt: drain]]}
`

func TestAnOrchestrationGoesOnAfterEachRestart(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", map[string]string{
		"states/deploy.sls": deploy,
		"states/outer.sls": "inner: {salt.runner: [name: state.orch, mods: deploy, pillar: {last: undrain}]}\n" +
			"wait: {salt.wait_for_event: [name: up, id_list: [a]]}\n" +
			"local: {cmd.run: [name: 'echo x >> @DIR@/local; sleep 60']}\n" +
			"after: {salt.function: [name: after, tgt: a, onfail: [cmd: local]]}",
	}).start()
	c := newCrew(m, "a", "b")
	run := m.begin("salt-run", "state.orch", "outer")
	c.awaitRunning("slow a")
	m.write(map[string]string{"states/deploy.sls": "changed: test.nop"})
	m.Kill()
	m.start()
	c.finish("slow a")
	c.finish("slow b")
	c.awaitRunning("slowcheck a")
	m.write(map[string]string{"checked": ""})
	m.Stop()
	m.start()
	c.finish("slowcheck a")
	m.AwaitRun(0, "inner (salt.runner) succeeded", "salt-run", "jobs.active")
	harness.Await(t, "the event to be taken", func() error {
		m.fire("up", "id", "a")
		return same(m.read("local"), "x\n")
	})
	m.Stop()
	m.start()
	run.ends(1, "natron: inner (salt.runner) succeeded", "a did slowcheck", "is not run again", "a did after")
	c.ran("quick a", "slow a", "slow b", "slowcheck a", "undrain a", "after a")
	equal(t, "the step on the master", m.read("local"), "x\n")
	equal(t, "a state's events", len(m.stored("salt/state_result/*")), 1)
	var parents []string
	for _, e := range m.stored("salt/run/*/ret") {
		if data := string(e.Data); strings.Contains(data, "runner.state.orch\",\"jid") {
			parents = append(parents, strings.Split(e.Tag, "/")[2])
		}
	}
	equal(t, "ret events", len(parents), 2)
	m.await("salt/job/*/new", `"fun":"undrain"`, `"parent":"`+parents[0])
}

func TestARolloutIsSealedAndOutlivesItsJobs(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "keep_jobs_seconds: 2", map[string]string{"states/deploy.sls": deploy}).start()
	c := newCrew(m, "a", "b")
	const secret = "Kq7xVw2ZpLm9"
	run := m.begin("salt-run", "state.orch", "deploy", "pillar={last: undrain, password: "+secret+"}")
	expireAndRestart := func(run string) {
		c.awaitRunning(run)
		harness.Await(t, "the jobs to expire", func() error { return same(len(m.stored("salt/job/*/new")), 0) })
		m.Kill()
		m.start()
		c.end(run)
	}
	expireAndRestart("slow a")
	c.finish("slow b")
	expireAndRestart("slowcheck a")
	run.ends(0, "a did undrain")
	c.ran("quick a", "slow a", "slow b", "slowcheck a", "undrain a")
	blocks, _ := filepath.Glob(m.Path("cache/natron/jetstream/*/streams/STATE/msgs/*.blk"))
	var stored strings.Builder
	for _, block := range blocks {
		stored.WriteString(harness.Read(t, block))
	}
	holds(t, stored.String(), "journal.")
	equal(t, "the secret in STATE", strings.Contains(stored.String(), secret), false)
}

func TestAnOrchestrationIsPausedEndedAndCancelled(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", map[string]string{"states/deploy.sls": deploy}).start()
	c := newCrew(m, "a", "b")
	start := func() string {
		jid := m.Run("salt-run", "--async", "state.orch", "deploy", "pillar={last: undrain}").Want(0).JID()
		c.awaitRunning("slow a")
		return jid
	}
	jid := start()
	m.Run("salt-run", "jobs.master").Want(0, jid, "runner.state.orch", "runner.jobs.master")
	m.Run("salt-run", "state.pause", jid, "check").Prints(0, "None\n")
	m.Run("salt-run", "state.soft_kill", jid, "undrain").Want(0)
	c.finish("slow a")
	c.finish("slow b")
	m.AwaitRun(0, "roll (salt.function) succeeded", "salt-run", "jobs.active")
	c.ran("quick a", "slow a", "slow b")
	m.Run("salt-run", "state.resume", jid, "check").Want(0)
	c.finish("slowcheck a")
	m.await("salt/run/"+jid+"/ret", `"success":true`)
	c.ran("slowcheck a")
	m.Run("salt-run", "state.pause", jid).Want(1, "no batch or orchestration is going on")

	jid = start()
	m.Run("salt-run", "jobs.cancel", jid, "kill=True").Prints(0, "True\n")
	m.await("salt/job/*/ret/a", "saltutil.kill_job")
	c.finish("slow a")
	m.await("salt/run/"+jid+"/ret", `"success":false`, "Not started on b", "root has cancelled it")
	c.ran("quick a", "slow a", "saltutil.kill_job a")
}

func TestARolloutBelongsToOneSide(t *testing.T) {
	t.Parallel()
	nodes := harness.NewCluster(t, 2, "", "")
	routes := harness.NewRoutes(nodes...)
	files := map[string]string{"states/deploy.sls": deploy}
	one, other := adopt(t, nodes[0], files).start(), adopt(t, nodes[1], files).start()
	harness.AwaitCluster(nodes...)
	c := newCrew(other, "a", "b")
	one.AwaitPing("a", "b")
	jid := one.Run("salt-run", "--async", "state.orch", "deploy", "pillar={last: undrain}").Want(0).JID()
	c.awaitRunning("slow a")

	routes.Of(one.Node, (*harness.Proxy).Cut)
	other.await("natron/rollout/"+jid+"/waiting", "jobs.takeover")
	other.Run("natron", "status").Want(1, "the rollout "+jid+" waits")
	c.end("slow a")
	other.await("salt/job/*/ret/a", "a did slow")
	c.ran("quick a", "slow a")
	routes.Of(one.Node, (*harness.Proxy).Heal)
	c.awaitRunning("slow b")
	harness.AwaitCluster(nodes...)
	c.end("slow b")
	c.awaitRunning("slowcheck a")

	one.Kill()
	other.await("natron/rollout/" + jid + "/takeover")
	c.end("slowcheck a")
	other.await("salt/run/"+jid+"/ret", `"success":true`)
	c.ran("slow b", "slowcheck a", "undrain a")

	// Neither master can know what the other has done, until an operator says that it is gone.
	one.start()
	harness.AwaitCluster(nodes...)
	one.AwaitPing("a", "b")
	jid = one.Run("salt-run", "--async", "state.orch", "deploy", "pillar={last: undrain}").Want(0).JID()
	c.awaitRunning("slow a")
	other.Run("salt-run", "jobs.takeover", jid).Want(1, "does not wait for a master")
	one.Signal(syscall.SIGSTOP)
	other.Kill()
	one.Kill()
	other.start()
	c.end("slow a")
	other.AwaitRun(0, "True", "salt-run", "jobs.takeover", jid)
	c.finish("slow b") // so the step's batch is taken over too
	c.finish("slowcheck a")
	other.await("salt/run/"+jid+"/ret", `"success":true`)
	c.ran("quick a", "slow a", "slow b", "slowcheck a", "undrain a")
}

func TestAUsersRetryIsNotRepeated(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "sharedsecret: s\nexternal_auth: {sharedsecret: {ann: [mend]}}", nil).start()
	var runs atomic.Int64
	m.simulate("web", func(*value.Dict) any {
		if runs.Add(1) == 1 {
			return errors.New("not yet")
		}
		return true
	})
	m.AwaitPing("web")
	salt := func(args ...string) harness.Result {
		return m.Run("salt", append([]string{"-a", "sharedsecret", "--username", "ann", "--password", "s"}, args...)...)
	}
	jid := salt("--show-jid", "web", "mend", "now").Want(1).JID()
	salt("--retry", jid).Want(0, "True")
	salt("--retry", jid).Want(0, "succeeded")
	equal(t, "runs", runs.Load(), 2)
}

func TestARolloutGoesByItsCallersGrants(t *testing.T) {
	t.Parallel()
	const logins = "sharedsecret: s\nexternal_auth: {sharedsecret: {ann: [%s], bob: ['@runner': [batch.*, jobs.*]], " +
		"cy: ['@runner': [state.orch, jobs.master]]}}"
	m := newMaster(t, "", map[string]string{"states/deploy.sls": deploy})
	m.Configure("logins", fmt.Sprintf(logins, "slowbatch, '@runner'"))
	c := newCrew(m.start(), "a", "b")
	as := func(user string, args ...string) []string {
		return append([]string{"-a", "sharedsecret", "--username", user, "--password", "s"}, args...)
	}
	jid := m.Run("salt-run", as("ann", "--async", "state.orch", "deploy", "pillar={last: undrain}")...).Want(0).JID()
	batch := m.begin("salt", as("ann", "-b", "1", "*", "slowbatch")...)
	c.awaitRunning("slow a", "slowbatch a")
	m.Run("salt-run", as("bob", "jobs.cancel", jid)...).Want(1, "another user's")
	m.Run("salt-run", as("bob", "batch.list_active", "--out=json")...).Prints(0, "[]\n")
	m.Run("salt-run", as("ann", "batch.list_active")...).Want(0, "slowbatch")
	m.Run("salt-run", as("ann", "jobs.master")...).Want(0, jid, "undrain")
	listed := m.Run("salt-run", as("cy", "jobs.master")...).Want(0, "runner.jobs.master").Out
	equal(t, "another's pillar in "+listed, strings.Contains(listed, "undrain"), false)

	m.Configure("logins", fmt.Sprintf(logins, "test.ping"))
	m.Stop()
	m.start()
	c.end("slow a", "slowbatch a")
	batch.ends(1, "a did slowbatch", "not started on b, since Authorization error")
	m.await("salt/run/"+jid+"/ret", `"success":false`, "grant has been withdrawn")
	c.ran("quick a", "slow a", "slowbatch a")
}

func TestSeparateReactorsStartRolloutsThatOutliveThem(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "bus: {separate: [reactors]}\nreactor: [my/deploy: [salt://r.sls], my/batch: [salt://b.sls]]", map[string]string{
		"states/deploy.sls": deploy,
		"states/r.sls":      "go: {runner.state.orchestrate: [args: [mods: deploy, pillar: {last: undrain}]]}",
		"states/b.sls":      "{% do salt['saltutil.cmd']('*', 'slow', batch='1') %}",
	})
	part := harness.PartBeside(m.Node, "reactors", "reactors").Start()
	m.start().AwaitRun(0, "reactors", "natron", "status")
	c := newCrew(m, "a", "b")
	m.fire("my/batch")
	c.finish("slow a")
	c.finish("slow b")
	m.awaitHistory("my/batch", 1)
	c.ran("slow a", "slow b")

	m.fire("my/deploy")
	c.awaitRunning("slow a")
	part.Kill()
	c.finish("slow a")
	c.awaitRunning("slow b")
	m.Stop()
	m.start()
	part.Start()
	c.finish("slow b")
	c.finish("slowcheck a")
	m.awaitHistory("my/deploy", 1)
	c.ran("quick a", "slow a", "slow b", "slowcheck a", "undrain a")
}
