package input

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// tally counts what a test waits for.
type tally struct{ atomic.Int64 }

func (c *tally) is(want int64) error {
	if got := c.Load(); got != want {
		return fmt.Errorf("%d, want %d", got, want)
	}
	return nil
}

func (c *tally) await(t *testing.T, what string, want int64) {
	t.Helper()
	harness.Await(t, what, func() error { return c.is(want) })
}

// tallyEvents counts the events, stored or to come, whose tag matches and whose data holds part.
func tallyEvents(t *testing.T, m *harness.Node, pattern, part string) *tally {
	count, events := &tally{}, masterClient(t, m).Events(t.Context(), client.Filter{Tags: []string{pattern}, Since: time.Unix(1, 0)})
	go func() {
		for e, err := range events {
			if err == nil && e.ID != "" && strings.Contains(string(e.Data), part) {
				count.Add(1)
			}
		}
	}()
	return count
}

// gate counts the jobs of a simulated minion, and holds them until it is opened.
type gate struct {
	tally
	open chan struct{}
}

func newGate(t *testing.T, m *harness.Node, id string) *gate {
	g := &gate{open: make(chan struct{})}
	minionThat(t, m, id, func(*value.Dict) any {
		g.Add(1)
		select {
		case <-g.open:
		case <-t.Context().Done():
		}
		return true
	})
	return g
}

func TestPastTheTimeOfAPeersJob(t *testing.T) {
	harness.Slow(t)
	m, web := cappedMaster(t, "peer: {web: [test.sleep]}", nil)
	newGate(t, m, "stuck")
	minionThat(t, m, "quick", nil)
	web.Patience = 5*time.Minute + harness.Patience
	start := time.Now()
	returns, err := web.Send(t.Context(), "minion_publish", "tgt", "*k", "fun", "test.sleep", "arg", value.NewList(), "tmo", 100_000)
	harness.Check(t, err)
	if took := time.Since(start); took < 5*time.Minute || value.Repr(returns) != "{'quick': True}" {
		t.Errorf("%s after %v", value.Repr(returns), took)
	}
}

func TestPastTheJobsThatAwaitTheirEnd(t *testing.T) {
	harness.Heavy(t)
	m, _ := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{CPUSeconds: 30}), unhurried, nil) // 2,048 jobs at 5 ms
	stuck, c := newGate(t, m, "stuck"), masterClient(t, m)
	for range 2048 {
		_, err := c.Start(t.Context(), client.Job{Target: "stuck", Function: "test.sleep"})
		harness.Check(t, err)
	}
	stuck.await(t, "the jobs", 2048)
	ended := tallyEvents(t, m, "salt/job/*/done", `"succeeded":["stuck"]`)
	late := tallyEvents(t, m, "salt/job/"+m.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()+"/done", `"succeeded":["web"]`)
	m.AwaitRun(0, `"under_way": 2049`, "salt-run", "reactor.status", "--out=json")
	harness.Check(t, late.is(0))
	close(stuck.open)
	ended.await(t, "the end of each job", 1+2048) // with the gate's ping
	late.await(t, "the end of the last job", 1)
}

func TestPastTheEventsThatARuleHasUnderWay(t *testing.T) {
	t.Parallel()
	m, web := cappedMaster(t, "reactor: [flood: [@DIR@/wait.sls]]", map[string]string{
		"wait.sls": "wait: {runner.salt.execute: [args: [tgt: stuck, fun: test.sleep]]}",
	})
	stuck, events := newGate(t, m, "stuck"), value.NewList()
	for i := range 300 {
		events.Append(value.NewDict("tag", "flood", "data", value.NewDict("n", i)))
	}
	_, err := web.Send(t.Context(), "_minion_event", "events", events)
	harness.Check(t, err)
	harness.Await(t, "the backlog", func() error {
		return m.Run("salt-run", "reactor.status", "--out=json").Is(0, `"under_way": 257`, `"waiting": 43`)
	})
	close(stuck.open)
	stuck.await(t, "each reaction", 300)
}

func TestPastTheTimeToRenderAReaction(t *testing.T) {
	harness.Slow(t)
	m, web := cappedMaster(t, "reactor: [slow: [@DIR@/slow.sls]]", map[string]string{
		"slow.sls": "r: {local.test.echo: [tgt: web, arg: ['{{ salt.cmd.run('sleep ' ~ data.data.seconds) }}']]}",
	})
	start := time.Now()
	for _, seconds := range []int{3600, 0} {
		_, err := web.Send(t.Context(), "_minion_event", "tag", "slow", "data", value.NewDict("seconds", seconds))
		harness.Check(t, err)
	}
	harness.AwaitLimit(t, "the error", start, 5*time.Minute, func() error {
		return m.Run("salt-run", "reactor.history", "slow", "errors=True", "--out=json").Is(0, "slow.sls")
	})
	m.Run("salt-run", "reactor.history", "slow", "errors=True", "--out=json").Want(0, "time limit of 5m0s")
	tallyEvents(t, m, "salt/job/*/new", `"test.echo"`).await(t, "the next event's job", 1)
}

// Each of these orchestrations starts another, which must not wait for the turn of the one that waits for it.
func TestPastTheOrchestrationsAtOnce(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, "", map[string]string{
		"states/outer.sls": "test.sleep: {salt.function: [tgt: stuck, timeout: 600]}\nstate.orchestrate: {salt.runner: [mods: inner]}",
		"states/inner.sls": "done: test.succeed_without_changes",
	})
	stuck, c := newGate(t, m, "stuck"), masterClient(t, m)
	var runs sync.WaitGroup
	for i := range 300 {
		runs.Go(func() {
			if result, err := c.Runner(t.Context(), []string{"state.orch", "state.orchestrate"}[i%2], []any{"outer"}, nil); err != nil {
				t.Errorf("%v: %.500s", err, result)
			}
		})
	}
	tallyEvents(t, m, "salt/run/*/new", `"outer"`).await(t, "the calls", 300)
	stuck.await(t, "the runs", 256)
	m.Run("salt-run", "test.arg", "free").Want(0, "free")
	harness.Check(t, stuck.is(256))
	close(stuck.open)
	tallyEvents(t, m, "salt/run/*/ret", `"runner.state.orch`).await(t, "the end of each run", 2*300)
	runs.Wait()
}

func TestPastTheRunnersUnderWay(t *testing.T) {
	harness.Heavy(t)
	m, _ := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{CPUSeconds: 30}), unhurried, nil)
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	stuck, ended := newGate(t, m, "stuck"), tallyEvents(t, m, "salt/run/*/ret", `"success":true`)
	for i := range jobclient.MaxRunners {
		call := subject.RunnerCall{Function: "test.arg", Async: true}
		if i < 1024 {
			call.Function, call.Args = "salt.execute", wire.Marshal(value.NewList("stuck", "test.sleep", value.NewList(), 600))
		} else if i == 1024 {
			stuck.await(t, "every turn to be taken", 1024)
		}
		_, err := subject.RunRunner.Call(t.Context(), conn, call)
		harness.Check(t, err)
	}
	m.Run("salt-run", "test.arg").Refusal(1, "test.arg was not run, since 10000 runners are under way")
	harness.Check(t, ended.is(0))
	close(stuck.open)
	ended.await(t, "the end of each", jobclient.MaxRunners)
	m.Run("salt-run", "test.arg").Want(0)
}

func TestPastARunnersTime(t *testing.T) {
	harness.Heavy(t)
	hastened := harness.Hastened(t, "internal/busapi/jobclient/runner_slots.go", "RunnerLimit = 24 * time.Hour", "RunnerLimit = 5 * time.Second")
	m, _ := masterOf(t, hastened.Limited(t, harness.Caps{}), "runner_dirs: [@DIR@/runners]", map[string]string{
		"runners/endless":    "#!/bin/sh\necho $$ > \"$SALT_CONFIG_DIR/pid\"; exec sleep 3600",
		"states/endless.sls": "first: test.succeed_with_changes\ntest.sleep: {salt.function: [tgt: stuck]}",
	})
	newGate(t, m, "stuck")
	const stopped = " was stopped at a runner's time limit of 5s"
	m.Run("salt-run", "test.sleep", "3600").Refusal(1, "test.sleep"+stopped)
	m.Run("salt-run", "endless.x").Refusal(1, "endless.x"+stopped)
	if _, err := os.Stat("/proc/" + strings.TrimSpace(harness.Read(t, m.Dir, "pid"))); err == nil {
		t.Error("the program lives on")
	}
	m.Run("salt-run", "state.orchestrate", "endless").Refusal(1, "state.orchestrate"+stopped, "Succeeded: 1 (changed=1)")

	jid := m.Run("salt-run", "--async", "test.sleep", "3600").Want(0).JID()
	tallyEvents(t, m, "salt/run/"+jid+"/ret", stopped).await(t, "the result of a runner that nobody waits for", 1)
}
