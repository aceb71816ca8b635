package integration

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// awaitStates waits until jobs.list_job shows a job's minions as want has them, such as "a: returned b: queued".
func awaitStates(m *harness.Node, jid, want string) {
	m.T.Helper()
	harness.Await(m.T, "the states "+want, func() error {
		_, states, _ := strings.Cut(m.Run("salt-run", "jobs.list_job", jid, "--out=yaml").Out, "States:")
		return harness.Holds(strings.Join(strings.Fields(states), " "), want)
	})
}

// publishAgain asks for a job as a reaction does, which may be a repeat.
func publishAgain(t *testing.T, m *harness.Node, jid, target string) {
	t.Helper()
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	harness.Await(t, "the job to be taken", func() error {
		_, err := subject.Publish.CallNode(t.Context(), conn, conn.Home(), subject.JobRequest{
			Caller: subject.Caller{User: "root"}, JID: jid, Resend: true, Timeout: time.Minute,
			Target: subject.Target{Expression: wire.Marshal(target)}, Function: wire.Marshal("test.true"),
		})
		return err
	})
}

func never(t *testing.T) func(*value.Dict) any {
	return func(*value.Dict) any {
		<-t.Context().Done()
		return nil
	}
}

func TestAJobThatWasCalledUndeliveredNeverRuns(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "auto_accept: True")
	web := fleet(t, m, 1)[0]
	web.Disconnect()
	m.AwaitConnected(0)
	done := web.Busy()
	defer done()
	_, err := web.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	refused := m.Run("salt", web.ID, "test.ping", "-t", "1", "--show-jid").Want(1, "the job was not delivered").JID()
	awaited := m.Run("salt", web.ID, "test.ping", "-t", "600", "--async").Want(0).JID()
	awaitStates(m, awaited, web.ID+": queued")
	done()
	awaitStates(m, awaited, web.ID+": returned")
	awaitStates(m, refused, web.ID+": never sent")
	equal(t, "runs of the job that was not delivered", web.Runs(refused), 0)
}

func TestARepeatedRequestReachesOnlyThoseThatTheLogDoesNotName(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*harness.Node){
		"a restart": func(m *harness.Node) { m.Stop() },
		"a crash":   func(m *harness.Node) { m.Kill() },
	} {
		for _, size := range []int{1, 2} {
			t.Run(fmt.Sprint(name, " of one of ", size), func(t *testing.T) {
				t.Parallel()
				const jid = "20260101000000000001"
				masters := startCluster(t, size, "auto_accept: True", "")
				first, next := masters[0], masters[size-1]
				minions := fleet(t, first, 3)
				early, late, absent := minions[0], minions[1], minions[2]
				early.Run, late.Run = never(t), never(t)
				late.Disconnect()
				absent.Disconnect()
				first.AwaitConnected(1)
				publishAgain(t, first, jid, "*")
				subscribe(t, first, late)
				awaitStates(next, jid, fmt.Sprintf("%s: running %s: running %s: queued", early.ID, late.ID, absent.ID))

				end(first)
				if size == 1 {
					next.Start()
				}
				for _, minion := range minions {
					minion.MoveTo(next.Address + ":" + harness.RetPort)
					subscribe(t, next, minion)
				}
				next.AwaitPing(early.ID, late.ID, absent.ID)
				harness.Await(t, "the job to reach the one that lacks it", func() error {
					publishAgain(t, next, jid, "*")
					return harness.Holds(fmt.Sprint(absent.Runs(jid)), "1")
				})
				next.Run("salt", "*", "test.ping").Want(0)
				equal(t, "runs", fmt.Sprint(early.Runs(jid), late.Runs(jid), absent.Runs(jid)), "1 1 1")
			})
		}
	}
}

func TestAMasterThatWasDownHoldsBackQueuedJobs(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0], masters[1]
	minions := fleet(t, a, 2)
	served, waiting := minions[0], minions[1]
	served.Disconnect()
	waiting.Disconnect()
	a.AwaitConnected(0)
	jid := a.Run("salt", "*", "test.ping", "--queue-for", "1h", "--async").Want(0).JID()
	b.AwaitRun(0, jid, "salt-run", "jobs.active")
	b.Kill()
	subscribe(t, a, served)
	awaitStates(a, jid, served.ID+": returned "+waiting.ID+": queued")
	a.Kill()

	b.Start()
	for _, minion := range minions {
		minion.MoveTo(b.Address + ":" + harness.RetPort)
		subscribe(t, b, minion)
	}
	b.AwaitPing(served.ID, waiting.ID)
	b.AwaitLog("queued jobs are held back")
	b.Run("natron", "status").Want(1, "held back", jid, "bus.peers")
	awaitStates(b, jid, served.ID+": unknown "+waiting.ID+": unknown")
	equal(t, "runs while it is held", fmt.Sprint(served.Runs(jid), waiting.Runs(jid)), "1 0")
	a.Start()
	awaitStates(b, jid, served.ID+": returned "+waiting.ID+": returned")
	equal(t, "runs", fmt.Sprint(served.Runs(jid), waiting.Runs(jid)), "1 1")
}

func TestAConnectionHoldsManyIdsAndEachRunsOnlyItsOwnJobs(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "auto_accept: True")
	control, device, later := simulate(m, "control"), simulate(m, "device"), simulate(m, "later")
	control.Metaproxy = "deltaproxy"
	for _, minion := range []*simulated.Minion{control, device, later} {
		minion.SetGrain("os", "proxy os")
	}
	harness.Check(t, device.SignIn(t.Context()))
	control.Hold(device)
	join(t, m, control)
	m.AwaitPing("control", "device")

	harness.Check(t, later.SignIn(t.Context()))
	control.Hold(later)
	queued := m.Run("salt", "*", "test.ping", "--queue-for", "1h", "--async").Want(0).JID()
	awaitStates(m, queued, "control: returned device: returned later: returned")
	equal(t, "runs", fmt.Sprint(control.Runs(queued), device.Runs(queued), later.Runs(queued)), "1 1 1")

	m.Run("salt-key", "-y", "-d", "device").Want(0)
	m.AwaitConnected(2)
	for _, target := range [][]string{{"*"}, {"-G", "os:proxy os"}, {"-C", "G@os:proxy* or nobody"}} {
		run := m.Run("salt", append(target, "test.ping", "--show-jid", "--out=txt")...).Want(0, "control: True", "later: True")
		equal(t, "runs of the deleted id", device.Runs(run.JID()), 0)
	}
}

func TestHostsThatShareAnIdAreNamedAndBothCount(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 2} {
		t.Run(fmt.Sprint("at ", size, " masters"), func(t *testing.T) {
			t.Parallel()
			masters := startCluster(t, size, "auto_accept: True", "")
			a, b := masters[0], masters[size-1]
			events := listen(t, a)
			minions := fleet(t, a, 2)
			web, twice := minions[0], minions[1]
			subscribe(t, b, twice) // one process on two connections
			clone := web.Twin(b.Address + ":" + harness.RetPort)
			web.Run = func(*value.Dict) any { return "fine" }
			clone.Run = func(*value.Dict) any {
				time.Sleep(200 * time.Millisecond) // so that the success comes first
				return errors.New("the disk is broken")
			}
			subscribe(t, b, clone)
			events.await("natron/minion/" + web.ID + "/cloned")
			const warning = "2 hosts share the id "
			for _, m := range masters {
				m.AwaitRun(1, warning+web.ID, "natron", "status")
				m.Run("natron", "why", web.ID).Want(0, warning)
			}
			jid := a.Run("salt", web.ID, "disk.check", "--show-jid").Want(1, "fine", "the disk is broken", warning).JID()
			b.AwaitRun(0, "the disk is broken", "salt-run", "jobs.lookup_jid", jid)
			a.Run("salt-run", "jobs.lookup_jid", jid).Want(0, "fine", "the disk is broken")
			a.Run("salt", web.ID, "test.ping").Want(0, warning)
			equal(t, "a minion with two connections is called cloned", strings.Contains(events.String(), twice.ID+"/cloned"), false)

			clone.Disconnect()
			harness.Await(t, "the warning to go", func() error {
				if run := a.Run("natron", "status"); strings.Contains(run.Out+run.Err, warning) {
					return errors.New(run.Out + run.Err)
				}
				return nil
			})
			a.Run("salt", web.ID, "disk.check").Want(0, "fine")
		})
	}
}

func TestRealClonesAreToldFromAMinionOfTwoMasters(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		masters := startCluster(t, 2, "auto_accept: True", "")
		a := masters[0]
		for i, kind := range kinds {
			id := fmt.Sprint("web", i)
			web := harness.NewMinion(t, kind, id, "", masters...).Start()
			a.AwaitRun(0, "; and ", "natron", "why", id)
			a.AwaitPing(id)
			equal(t, "one host is called cloned", strings.Contains(a.Run("natron", "why", id).Out, "hosts share"), false)
			clone := harness.NewMinion(t, kind, id, "grains: {broken: 3}", a)
			harness.Check(t, exec.Command("cp", "-a", web.Path("pki"), clone.Dir).Run())
			clone.Start()
			a.AwaitRun(0, "2 hosts share the id "+id, "natron", "why", id)
			a.Run("salt", id, "cmd.run", "template=jinja", "echo code {{ grains.get('broken', 0) }}; exit {{ grains.get('broken', 0) }}").
				Want(1, "code 0", "code 3")
			web.Stop()
			clone.Stop()
		}
	})
}

func TestAJobThatARestartCutOffReturnsAnErrorAndDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "auto_accept: True")
	web := harness.NewMinion(t, harness.Natron(t), "web", "", m).Start()
	m.AwaitPing("web")
	jid := m.Run("salt", "web", "test.sleep", "600", "--async").Want(0).JID()
	awaitStates(m, jid, "web: running")
	m.Run("natron", "why", "web").Want(0, jid+" test.sleep: running")
	m.Run("salt-run", "jobs.active", "--out=json").Want(0, `"web": "running"`)
	web.Kill()
	awaitStates(m, jid, "web: unknown")
	m.Run("natron", "why", "web").Want(1, jid+" test.sleep: outcome unknown")
	web.Start()
	m.AwaitRun(0, "stopped while the job was under way", "salt-run", "jobs.lookup_jid", jid)
	m.Run("natron", "why", "web").Want(0, jid+" test.sleep: returned 1")
	m.Run("salt", "--retry", jid).Want(1, "unknown whether the job ran there: web", "no minion on which to retry")

	// A master that has lost its history can be made to give the id out again.
	m.Stop()
	harness.Check(t, exec.Command("rm", "-r", m.Path("cache")).Run())
	m.Start().AwaitPing("web")
	publishAgain(t, m, jid, "web")
	m.Run("salt", "web", "test.echo", "later").Want(0)
	awaitStates(m, jid, "web: unknown")
}
