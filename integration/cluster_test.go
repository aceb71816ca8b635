package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// overBothLogs runs a test on masters that copy their own stores, and on masters that share a three-node NATS cluster.
func overBothLogs(t *testing.T, test func(t *testing.T, bus string)) {
	t.Parallel()
	t.Run("own stores", func(t *testing.T) { t.Parallel(); test(t, "") })
	t.Run("store_url", func(t *testing.T) { t.Parallel(); test(t, "store_url: '"+harness.NewNATS(t).URL()+"'") })
}

func startCluster(t testing.TB, size int, options, bus string) []*harness.Node {
	t.Helper()
	masters := harness.NewCluster(t, size, options, bus)
	for _, m := range masters {
		m.Start()
	}
	harness.AwaitCluster(masters...)
	return masters
}

// move takes a simulated minion to another master.
func move(t testing.TB, minion *simulated.Minion, to *harness.Node) {
	t.Helper()
	minion.Disconnect()
	minion.MoveTo(to.Address + ":" + harness.RetPort)
	subscribe(t, to, minion)
}

func TestAnyMasterReachesEveryMinion(t *testing.T) {
	overBothLogs(t, func(t *testing.T, bus string) {
		masters := startCluster(t, 3, "auto_accept: True", bus)
		a, b, c := masters[0], masters[1], masters[2]
		events := listen(t, c)
		web, db, both := join(t, a, simulate(a, "web", "role", "web")), join(t, b, simulate(b, "db", "role", "db")), join(t, a, simulate(a, "both", "role", "web"))
		subscribe(t, b, both)
		b.AwaitRun(0, "; and ", "natron", "why", "both")
		for _, minion := range []*simulated.Minion{web, db} {
			send(t, minion, "_mine", "data", value.NewDict("name", minion.ID))
		}
		for _, m := range masters {
			m.AwaitConnected(3)
			awaitKeys(m, "Accepted: both db web Denied: Unaccepted: Rejected:")
			m.AwaitRun(0, "db: db\nweb: web\n", "salt-run", "mine.get", "*", "name", "--out=txt")
			ids, _ := pinged(m, "-G", "role:web")
			equal(t, "by grain", ids, "both web")
			jid := m.Run("salt", "*", "test.ping", "--show-jid").Want(0).JID()
			for _, other := range masters {
				other.AwaitRun(0, "both: True\ndb: True\nweb: True\n", "salt-run", "jobs.lookup_jid", jid, "--out=txt")
			}
			events.await("salt/job/" + jid + "/ret/both")
			equal(t, "runs on a minion that two masters hold", both.Runs(jid), 1)
			equal(t, "events of its return", strings.Count(events.String(), "salt/job/"+jid+"/ret/both"), 1)
		}
		c.Run("natron", "status").Want(0, a.Address, b.Address, "3 of 3 accepted minions connected")
		c.Run("salt-key", "-y", "-d", "db").Want(0)
		awaitKeys(b, "Accepted: both web Denied: Unaccepted: Rejected:")
		equal(t, "a deleted minion's request", send(t, db, "_file_envs"), badLoad)
	})
}

func TestAJobOutlivesItsMaster(t *testing.T) {
	overBothLogs(t, func(t *testing.T, bus string) {
		masters := startCluster(t, 2, "auto_accept: True", bus)
		a, b := masters[0], masters[1]
		busy, away, late := simulate(a, "busy"), simulate(a, "away"), simulate(a, "late")
		started, finish := make(chan struct{}), make(chan struct{})
		busy.Run = func(*value.Dict) any { close(started); <-finish; return "finished" }
		fleetOf(t, a, busy, away, late)
		away.Disconnect()
		late.Disconnect()
		a.AwaitConnected(1)
		running := a.Run("salt", "busy", "test.sleep", "--async").Want(0).JID()
		queued := a.Run("salt", "away", "test.ping", "--async", "--queue-for", "1h").Want(0).JID()
		expired := a.Run("salt", "late", "test.ping", "-t", "1").Want(1, "not delivered").JID()
		<-started
		a.Kill()
		for _, minion := range []*simulated.Minion{busy, away, late} {
			move(t, minion, b)
		}
		close(finish)
		b.AwaitRun(0, "finished", "salt-run", "jobs.lookup_jid", running)
		b.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", queued)

		b.Kill()
		b.Start() // alone
		move(t, late, b)
		b.AwaitPing("late")
		b.Run("natron", "status").Want(1, "1 of the masters in bus.peers cannot be reached")
		harness.AwaitCluster(a.Start(), b)
		a.AwaitRun(0, "finished", "salt-run", "jobs.lookup_jid", running)
		move(t, away, a)
		a.AwaitPing("away", "late")
		equal(t, "runs of the queued job", away.Runs(queued), 1)
		equal(t, "runs of the job that was not queued", late.Runs(expired), 0)
		equal(t, "sign-ins", late.SignIns(), 1)
	})
}

func TestAWipedOrRestoredMasterFillsItself(t *testing.T) {
	overBothLogs(t, func(t *testing.T, bus string) {
		masters := startCluster(t, 2, "auto_accept: True", bus)
		a, b := masters[0], masters[1]
		fleetOf(t, a, simulate(a, "web", "role", "web"), simulate(a, "retired"))
		awaitKeys(b, "Accepted: retired web Denied: Unaccepted: Rejected:")
		b.Stop()
		backup := t.TempDir()
		harness.Check(t, exec.CommandContext(t.Context(), "cp", "-a", b.Dir+"/.", backup).Run())
		harness.AwaitCluster(a, b.Start())
		b.Run("salt-key", "-y", "-d", "retired").Want(0)
		jid := b.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()
		for _, restore := range []bool{true, false} {
			a.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
			b.Stop()
			for _, folder := range []string{"cache", "pki/minions", "pki/natron"} {
				harness.Check(t, os.RemoveAll(b.Path(folder)))
			}
			if restore {
				harness.Check(t, exec.CommandContext(t.Context(), "cp", "-a", backup+"/.", b.Dir).Run())
			}
			harness.AwaitCluster(a, b.Start())
			b.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
			b.AwaitRun(0, "- web", "salt", "-G", "role:web", "--preview-target")
			for _, m := range masters {
				awaitKeys(m, "Accepted: web Denied: Unaccepted: Rejected:")
			}
			harness.Await(t, "the key folder", func() error { _, err := os.Stat(b.Path("pki/minions/web")); return err })
		}
	})
}

func TestAMasterMadeFromACopyOfAnotherTakesItsOwnID(t *testing.T) {
	overBothLogs(t, func(t *testing.T, bus string) {
		masters := harness.NewCluster(t, 2, "auto_accept: True", bus)
		a, b := masters[0].Start(), masters[1]
		fleetOf(t, a, simulate(a, "web"))
		jid := a.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()
		a.Signal(syscall.SIGSTOP)
		harness.Check(t, exec.CommandContext(t.Context(), "cp", "-a", a.Path("cache"), b.Dir).Run())
		a.Signal(syscall.SIGCONT)
		b.Launch().AwaitLog("takes a new id")
		harness.AwaitCluster(a, b)
		b.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
		ids := map[string]bool{}
		for _, m := range masters {
			files, _ := filepath.Glob(m.Path("cache/natron/self*"))
			var self struct{ ID string }
			harness.Check(t, json.Unmarshal([]byte(harness.Read(t, files[0])), &self))
			ids[self.ID] = true
			m.AwaitRun(0, "True", "salt", "-b", "1", "web", "test.ping")
			m.AwaitRun(0, "", "natron", "status")
			if strings.Contains(m.Log(), "snapshot") {
				t.Errorf("it tells of a loss: %s", m.Log())
			}
		}
		equal(t, "the ids", len(ids), 2)
	})
}

func TestTheStoreClusterLosesNodes(t *testing.T) {
	t.Parallel()
	store := harness.NewNATS(t)
	masters := startCluster(t, 2, "auto_accept: True", "store_url: '"+store.URL()+"'")
	a, b := masters[0], masters[1]
	web := join(t, a, simulate(a, "web"))
	forSaltsLibrary, _ := filepath.Glob(a.Path("cache/[.p]*[yc]")) // with no store there, nothing else makes cachedir
	equal(t, "the root key file and proc", len(forSaltsLibrary), 2)
	first := b.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()
	store.Stop(0)
	b.AwaitPing("web")

	// With no quorum nothing can be stored, so the master lets its minions go.
	closed, err := web.Subscribe(t.Context(), a.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	store.Stop(1)
	a.Run("salt", "web", "test.ping").Want(1, "the job was not sent")
	<-closed
	a.Run("natron", "status").Want(1, "cannot serve")
	store.Start(0)
	store.Start(1)
	a.AwaitLog("opened the minions' ports again")
	move(t, web, a)
	b.AwaitPing("web")
	b.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", first)
}

func TestMastersWithDifferentHistoriesAreJoined(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0], masters[1]
	harness.Check(t, simulated.NewPair().Write(b.Path("pki/master"), ""))
	harness.Write(t, a.Dir, map[string]string{"states/only-here.sls": ""})
	a.Start()
	b.Start()
	twin := simulate(b, "twin")
	twin.Key = simulated.NewPair()
	fleetOf(t, a, simulate(a, "left"), simulate(a, "twin"))
	right := fleetOf(t, b, simulate(b, "right"), twin)[0]
	a.AwaitLog("another bus key", "natron-bus.key")
	b.AwaitRun(1, "natron-bus.key", "natron", "status")
	jid := b.Run("salt", "right", "test.ping", "--show-jid").Want(0).JID()

	b.Stop()
	harness.Check(t, os.WriteFile(b.Path("pki/natron-bus.key"), []byte(harness.Read(t, a.Path("pki/natron-bus.key"))), 0o600))
	move(t, right, b.Start())
	for _, m := range masters {
		awaitKeys(m, "Accepted: left right twin Denied: Unaccepted: Rejected:")
		m.AwaitPing("left", "right")
		m.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
		m.Run("natron", "status").Want(1, "accepted different keys for twin", "serves other files")
		m.AwaitLog("different keys for one id")
	}
	a.Run("salt-key", "-y", "-d", "twin").Want(0)
	awaitKeys(b, "Accepted: left right Denied: Unaccepted: Rejected:")
}

func TestAPeerThatIsNotNatronIsNamed(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	stranger, err := net.Listen("tcp", masters[1].Address+":"+harness.RoutePort)
	harness.Check(t, err)
	defer stranger.Close()
	go func() {
		for conn, err := stranger.Accept(); !errors.Is(err, net.ErrClosed); conn, err = stranger.Accept() {
			fmt.Fprint(conn, "SSH-2.0-other\r\n")
			_ = conn.Close()
		}
	}()
	m := masters[0].Start()
	m.AwaitLog("may not be a Natron master", masters[1].Address)
	m.AwaitPing(fleet(t, m, 1)[0].ID)
}

func TestALateOfferSkipsAMinionThatHasMovedMeanwhile(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	a, b, routes := masters[0], masters[1], harness.NewRoutes(masters...)
	startAll(masters)
	harness.AwaitCluster(masters...)
	web := join(t, a, simulate(a, "web"))
	a.AwaitConnected(1)
	fleet, _ := web.Keys()
	routes.Of(a, (*harness.Proxy).Stall)
	a.Run("salt", "web", "test.echo", "first", "-t", "60").Want(0)
	web.Disconnect()
	moved := newTap(t, b).nameAs(web.Twin(b.Address + ":" + harness.RetPort))
	routes.Of(a, (*harness.Proxy).Heal)
	harness.AwaitCluster(masters...)
	a.AwaitConnected(1)
	a.Run("salt", "web", "test.echo", "second", "--async", "-t", "60").Want(0)
	_, job := moved.job(fleet)
	equal(t, "the first job on the new connection", value.Repr(job.Get("arg").Value()), "['second']")
}
