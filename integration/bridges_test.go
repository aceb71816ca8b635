package integration

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// startBridge starts a bridge, and waits until it has bound its ports once more.
func startBridge(bridge *harness.Node) *harness.Node {
	const ready = "the bridge process is ready"
	before := strings.Count(bridge.Log(), ready)
	bridge.Start()
	harness.Await(bridge.T, "the bridge", func() error {
		return harness.Holds(fmt.Sprint(strings.Count(bridge.Log(), ready) > before), "true")
	})
	return bridge
}

func TestABridgeBesideItsMaster(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\nmaster_sign_pubkey: True\nbus: {separate: [bridge]}")
		harness.Write(t, m.Dir, map[string]string{
			"pillar/top.sls": "base: {'*': [p]}", "pillar/p.sls": "word: sesame", "states/large": harness.Noise(3 << 20),
		})
		m.Start().Run("natron", "status").Want(1, "bus.separate has bridge, and no such process is connected")
		bridge := harness.PartBeside(m, "bridge", "bridge").Start()
		minions, ids := layOut(t, kinds, "web-", "sign_pub_messages: True\nverify_master_pubkey_sign: True\nalways_verify_signature: True", m)
		for _, minion := range minions {
			harness.Write(t, minion.Dir, map[string]string{"pki/master_sign.pub": harness.Read(t, m.Path("pki/master_sign.pub"))})
		}
		startAll(minions)
		m.AwaitPing(ids...)
		matches := m.Run("salt", "*", "match.pillar", "word:sesame").Want(0).Out
		equal(t, "minions with their pillar", strings.Count(matches, "True"), len(ids))
		var cached map[string]string
		m.Run("salt", "*", "cp.cache_file", "salt://large", "--out=json", "--static").Want(0).JSON(&cached)
		for _, id := range ids {
			equal(t, "the file of "+id, harness.Read(t, cached[id]) == harness.Read(t, m.Path("states/large")), true)
		}
		m.Run("natron", "why", ids[0]).Want(0, "through the bridge")

		m.Run("natron", "rotate-key").Want(0)
		m.AwaitRun(0, "Finish with", "natron", "rotate-key", "--status")
		m.Run("natron", "rotate-key", "--retire").Want(0, "The old key is retired")
		m.AwaitPing(ids...)
		m.Run("salt", "*", "saltutil.refresh_pillar", "wait=True").Want(0)

		m.Stop()
		m.Start().AwaitPing(ids...)
		equal(t, "the exit status", bridge.Stop(), 0)
	})
}

func TestAMasterWithNoPortRefusesASecondBridge(t *testing.T) {
	t.Parallel()
	startMaster(t, "").Run("natron", "bridge").Want(1, "runs its own bridge: add bridge to bus.separate")
}

func TestBridgesOnOtherHosts(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True\nmax_request_size: 1", "separate: [bridge]")
	a, b := masters[0], masters[1]
	one, two := harness.NewPart("bridge", "one", "log_level: info", a, b), harness.NewPart("bridge", "two", "log_level: info", a, b)
	b.AwaitRun(0, "two", "natron", "part", "list")
	startBridge(one)
	startBridge(two)
	web, db := join(t, one, simulate(one, "web")), join(t, two, simulate(two, "db"))
	for _, m := range masters {
		m.AwaitPing("web", "db")
	}
	harness.Await(t, "both to be listed", func() error { return b.Run("natron", "status").Is(0, "bridge  one", "bridge  two") })
	if _, err := web.Send(t.Context(), "_minion_event", "tag", "large", "data", harness.Noise(2<<20)); err == nil {
		t.Error("the bridge does not hold to the master's max_request_size")
	}

	// One minion at two bridges gets a job once, and its event is stored once.
	both := web.Twin(two.Address + ":" + harness.RetPort)
	for _, host := range []*simulated.Minion{web, both} {
		send(t, host, "_minion_event", "tag", "my/event", "data", value.NewDict())
	}
	b.AwaitRun(0, "my/event", "natron", "events", "--all", "my/event")
	equal(t, "events", strings.Count(b.Run("natron", "events", "--all", "my/event").Want(0).Out, "\n"), 1)

	// The minions keep their connections while the bridges change masters.
	signIns := web.SignIns()
	for _, pair := range [][2]*harness.Node{{a, b}, {b, a}} {
		pair[0].Kill()
		pair[1].AwaitPing("web", "db")
		harness.AwaitCluster(pair[0].Start(), pair[1])
	}
	a.AwaitPing("web", "db")
	equal(t, "sign-ins for the moves", web.SignIns(), signIns)

	// A frozen bridge delays no other. When it wakes, it writes no job that was called undelivered.
	one.Signal(syscall.SIGSTOP)
	refused := a.Run("salt", "*", "test.ping", "-t", "1", "--show-jid").Want(1, "db:\n    True", "the job was not delivered").JID()
	queued := a.Run("salt", "web", "test.ping", "--queue-for", "1h", "--async").Want(0).JID()
	one.Signal(syscall.SIGCONT)
	awaitStates(b, queued, "web: returned")
	awaitStates(a, refused, "web: never sent")
	equal(t, "runs of the refused and the queued job", [2]int{web.Runs(refused), web.Runs(queued)}, [2]int{0, 1})

	// A job that a killed bridge has written is not written again by another.
	web.Run = never(t)
	cut := a.Run("salt", "web", "test.true", "--queue-for", "1h", "--async").Want(0).JID()
	harness.Await(t, "the job to start", func() error { return harness.Holds(fmt.Sprint(web.Runs(cut)), "1") })
	one.Kill()
	web.Disconnect()
	web.MoveTo(two.Address + ":" + harness.RetPort)
	subscribe(t, two, web)
	a.AwaitPing("web", "db")
	equal(t, "jobs that came twice", len(web.Repeats())+len(db.Repeats()), 0)

	harness.Check(t, filepath.WalkDir(two.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(harness.Read(t, path), "PRIVATE KEY") {
			t.Errorf("the bridge has stored %s", path)
		}
		return err
	}))
	a.Run("natron", "part", "remove", "two").Want(0)
	two.AwaitLog("two.nk is refused")
}

func TestAFrozenBridgeServesNoKeyThatWasDeletedMeanwhile(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "bus: {separate: [bridge]}\nlog_level: info")
	bridge := startBridge(harness.PartBeside(m, "bridge", "bridge"))
	minions := fleet(t, m, 8)
	for _, minion := range minions {
		minion.KeepsConnection = true
		send(t, minion, "_file_envs")
	}
	bridge.Signal(syscall.SIGSTOP)
	m.Run("salt-key", "-y", "-D").Want(0)
	var asking sync.WaitGroup
	for _, minion := range minions {
		asking.Go(func() {
			if _, err := minion.Pillar(t.Context()); err == nil {
				t.Errorf("%s got its pillar", minion.ID)
			}
		})
	}
	m.Run("salt-key", "-L").Want(0) // meanwhile the requests reach the bridge's sockets
	bridge.Signal(syscall.SIGCONT)
	asking.Wait()
	m.AwaitConnected(0)
}

func TestJobsKeepTheirOrderThroughABridge(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "bus: {separate: [bridge]}\nlog_level: info\nreactor: [go: [@DIR@/go.sls]]")
	harness.Write(t, m.Dir, map[string]string{"go.sls": "go: {local.my.job: [tgt: m0000, arg: [{{ data.n }}]]}"})
	startBridge(harness.PartBeside(m, "bridge", "bridge"))
	web := fleet(t, m, 1)[0]
	const jobs = 100
	serials := make(chan [2]int, jobs)
	web.Run = func(job *value.Dict) any {
		args, _ := value.Items(job.Get("arg"))
		serials <- [2]int{args[0].(int), job.Get("serial").(int)}
		return true
	}
	events := value.NewList()
	for n := range jobs {
		events.Append(value.NewDict("tag", "go", "data", value.NewDict("n", n)))
	}
	send(t, web, "_minion_event", "events", events)
	harness.Await(t, "all jobs", func() error { return harness.Holds(fmt.Sprint(len(serials) == jobs), "true") })
	var written [jobs]int
	for range jobs {
		job := <-serials
		written[job[0]] = job[1]
	}
	for n := 1; n < jobs; n++ {
		equal(t, fmt.Sprint("job ", n, " was written after the one before"), written[n] > written[n-1], true)
	}
}

func TestABridgeLeavesAMasterThatCannotStore(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True\nlog_level: info", "separate: [bridge]")
	a, b := masters[0], masters[1]
	startBridge(harness.PartBeside(a, "bridge", "bridge")) // it begins with the master on its host
	web := simulate(a, "web")
	harness.Check(t, web.SignIn(t.Context()))
	closed, err := web.Subscribe(t.Context(), a.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	b.AwaitPing("web")
	harness.Check(t, unix.Prlimit(a.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1, Max: unix.RLIM_INFINITY}, nil))
	a.Run("salt-run", "event.send", "my/event").Want(1)
	harness.Await(t, "the bridge to move", func() error {
		return b.Run("natron", "why", "web").IsAnyStatus("to " + b.Address + ":" + harness.RetPort + " through the bridge")
	})
	b.AwaitPing("web")
	select {
	case <-closed:
		t.Error("the minion has lost its connection")
	default:
	}
}
