package integration

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// pinged returns the minions that answer a ping, in order.
func pinged(m *harness.Node, target ...string) (string, harness.Result) {
	m.T.Helper()
	r := m.Run("salt", append(target, "test.ping", "--out=txt")...).Want(0)
	ids := strings.Fields(strings.ReplaceAll(r.Out, ": True", ""))
	slices.Sort(ids)
	return strings.Join(ids, " "), r
}

// A key without data matches nothing that needs data, and a live minion is never skipped for that.
func TestTargets(t *testing.T) {
	t.Parallel()
	for _, setup := range []string{"cached", "wiped", "uncached"} {
		t.Run(setup, func(t *testing.T) {
			t.Parallel()
			m := startMaster(t, fmt.Sprintf("minion_data_cache: %t\nnodegroups: {front: 'G@role:web and not web2', both: [web1, db1]}", setup != "uncached"))
			harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'*': [p]}", "pillar/p.sls": "app: {tier: {{ grains.role }}-tier}"})
			live := fleetOf(t, m,
				simulate(m, "web1", "role", "web", "ipv4", value.NewList("10.0.0.1")),
				simulate(m, "web2", "role", "web", "ipv4", value.NewList("10.0.1.2")),
				simulate(m, "db1", "role", "db", "ipv4", value.NewList("10.0.0.3")))
			harness.Check(t, simulate(m, "phantom").SignIn(t.Context()))
			if setup == "wiped" {
				m.Kill()
				harness.Check(t, os.RemoveAll(m.Path("cache")))
				m.Start()
				for _, minion := range live {
					subscribe(t, m, minion)
				}
			}
			for _, c := range [][]string{
				{"web1 web2", "-G", "role:web"},
				{"web1 web2", "-P", "role:w.*"},
				{"db1", "-I", "app:tier:db*"},
				{"db1", "-J", "app:tier:d.-"},
				{"db1", "-I", "--delimiter=|", "app|tier|db-tier"},
				{"web1", "-S", "10.0.0.1"},
				{"db1 web1", "-S", "10.0.0.0/24"},
				{"db1", "-C", "not G@role:web"},
				{"db1 web2", "-C", "( G@role:web and S@10.0.1.0/24 ) or I@app:tier:db-tier"},
			} {
				ids, r := pinged(m, c[1:]...)
				equal(t, r.Command, ids, c[0])
				r.Want(0, "1 accepted key could not be judged")
			}
			for _, c := range [][]string{
				{"web1 web2", "web*"}, {"db1 web1", "-E", "(web|db)1"}, {"db1 web2", "-L", "db1,web2"}, {"db1 web1", "-N", "both"}, {"web1", "-N", "front"},
			} {
				ids, r := pinged(m, c[1:]...)
				equal(t, r.Command, ids, c[0])
			}
			m.Run("salt", "-G", "role:none", "test.ping").Want(2, "No minions matched")
			m.Run("salt", "-C", "web1 and", "test.ping").Want(1, "and")
			m.Run("salt", "-N", "absent", "test.ping").Want(1, "absent")
		})
	}
}

func TestAReturnThatWasNotPredictedIsShown(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	changed, slow := simulate(m, "changed", "role", "db"), simulate(m, "slow", "role", "web")
	returned := make(chan struct{})
	changed.OnAcknowledged(func(string) { close(returned) })
	slow.Run = func(*value.Dict) any { <-returned; return true }
	fleetOf(t, m, changed, slow)
	changed.SetGrain("role", "web")
	m.Run("salt", "-G", "role:web", "test.true", "--out=txt").Prints(0, "changed: True\nslow: True\n")
}

func TestBothOfSaltsCacheLayoutsAreAdopted(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "")
	packed := func(pairs ...any) string { return string(wire.Marshal(value.NewDict(pairs...))) }
	pem := simulate(m, "any").Key.Public.PEM
	harness.Write(t, m.Dir, map[string]string{
		"pki/minions/old": pem, "pki/minions/new": pem, "pki/minions/damaged": pem,
		"cache/minions/old/data.p": packed("grains", value.NewDict("os", "Debian"), "pillar", value.NewDict("tier", 1)),
		"cache/minions/old/mine.p": packed("ip", "10.0.0.1"),
		"cache/grains/new.p":       packed("os", "Debian"), "cache/pillar/new.p": packed("tier", 1), "cache/mine/new.p": packed("ip", "10.0.0.2"),
		"cache/grains/retired.p": packed("os", "Debian"), "cache/grains/damaged.p": "\xc1",
	})
	m.Start().Run("salt", "-C", "G@os:Debian and I@tier:1", "--preview-target").Prints(0, "- new\n- old\n")
	m.Run("salt-run", "mine.get", "*", "ip", "--out=txt").Prints(0, "new: 10.0.0.2\nold: 10.0.0.1\n")
	m.AwaitLog("damaged.p")
}

func TestSaltsCacheIsKeptCurrentOnlyWhereThereIsOne(t *testing.T) {
	t.Parallel()
	const current = "web {'tier': 2} {'ip': '10.0.0.1'}"
	for left, want := range map[string]string{
		"minions/gone/data.p": current, "grains/gone.p": current, "minions/web/files/pushed": "",
	} {
		m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True")
		harness.Write(t, m.Dir, map[string]string{
			"cache/" + left: "\x80", "pillar/top.sls": "base: {'*': [a]}", "pillar/a.sls": "tier: 2",
		})
		awaitCached := func(want string) {
			harness.Await(t, "the cache with "+left, func() error {
				cache, _ := saltcache.Open(m.Path("cache"))
				got := ""
				if web, _ := cache.Read("web", saltcache.Since{}); web.Grains.Data != nil || web.Mine.Data != nil {
					got = web.Grains.Data.Text("role") + " " + value.Repr(web.Pillar.Data) + " " + value.Repr(web.Mine.Data)
				}
				if got != want {
					return fmt.Errorf("it holds %q, want %q", got, want)
				}
				return nil
			})
		}
		web := join(t, m.Start(), simulate(m, "web"))
		send(t, web, "_pillar", "grains", value.NewDict("role", "web"))
		send(t, web, "_mine", "data", value.NewDict("ip", "10.0.0.1"))
		awaitCached(want)
		m.Stop()
		if log := m.Start().Log(); strings.Contains(log, "took in Salt's cache") {
			t.Errorf("the master took its own copy for news: %s", log)
		}
		whileStopped := left == "grains/gone.p"
		if whileStopped {
			m.Stop()
		}
		m.Run("salt-key", "-y", "-d", "web").Want(0)
		if whileStopped {
			m.Start()
		}
		awaitCached("")
		m.Stop()
	}
}

func TestRunnersTakeAJobIDAndASocketFolder(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	fleetOf(t, m, simulate(m, "web"))
	m.Run("salt-run", "salt.execute", "web", "test.ping", "jid=deploy-7", "--out=txt").Prints(0, "web: True\n")
	m.Run("salt-run", "jobs.lookup_jid", "deploy-7", "--out=txt").Prints(0, "web: True\n")
	m.Run("salt-run", "salt.execute", "web", "test.ping", "jid=deploy-7").Want(1, "the job id is taken")

	m.Run("salt-run", "state.event", "sock_dir=/elsewhere").Want(1, "give its configuration with -c")
	m.Configure("tick", "schedule: {tick: {function: test.arg, seconds: 1}}")
	m.Stop()
	m.Start().Run("salt-run", "state.event", "count=1", "sock_dir="+m.Path("run")+"/").Want(0, "_stamp")
}

func TestEverySilentMinionHasAReason(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "timeout: 3\ngather_job_timeout: 3")
	harness.Check(t, simulate(m, "never").SignIn(t.Context()))
	gone, busy, frozen := simulate(m, "gone"), simulate(m, "busy", "ipv4", value.NewList("192.168.0.9")), simulate(m, "frozen")
	finish := make(chan struct{})
	busy.Run = func(*value.Dict) any { <-finish; return "finished" }
	fleetOf(t, m, gone, busy)
	m.Run("salt-run", "manage.present").Prints(0, "- busy\n- gone\n")
	gone.Disconnect()
	m.AwaitConnected(1)
	r := m.Run("salt", "-L", "never,gone,nokey", "test.ping").Want(1,
		"never: never connected", "gone: disconnected since 20", "the job was not delivered", "nokey: it has no accepted key", "Minion did not return. [No response]")
	m.Run("natron", "why", "gone").Want(1, "accepted", "disconnected since", r.JID()+" test.ping: never sent")

	cmd := m.Command(t.Context(), "salt", "busy", "test.sleep")
	output := watch(t, cmd)
	output.await("still running on busy")
	close(finish)
	harness.Check(t, cmd.Wait())
	output.await("finished")

	address := harness.Address() + ":" + harness.PublishPort
	link := harness.NewProxy(t, address, m.Address+":"+harness.PublishPort)
	harness.Check(t, frozen.SignIn(t.Context()))
	_, err := frozen.Subscribe(t.Context(), address)
	harness.Check(t, err)
	m.AwaitConnected(2)
	link.Stall()
	m.Run("salt", "frozen", "test.ping").Want(1, "unknown whether the job ran")

	// Once a minion has been away for long, salt does not wait for it, however long the timeout.
	harness.Await(t, "gone to count as away", func() error {
		return m.Run("salt", "gone", "test.ping", "--async").Is(0, "gone: disconnected since")
	})
	m.Run("salt", "gone", "test.ping", "-t", "3600").Want(1, "gone: disconnected since")
	subscribe(t, m, gone)
	m.AwaitPing("gone")
	equal(t, "runs of the job that was reported as not delivered", gone.Runs(r.JID()), 0)
}

func TestAMinionThatIsBackInTimeGetsTheJobOnce(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	web := fleet(t, m, 1)[0]
	web.Disconnect()
	m.AwaitConnected(0)
	jid := m.Run("salt", "*", "test.ping", "--async", "-t", "600").Want(0).JID()
	subscribe(t, m, web)
	m.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
	web.Disconnect()
	subscribe(t, m, web)
	m.AwaitPing(web.ID)
	equal(t, "runs", web.Runs(jid), 1)
}

func TestAcknowledgedReturnsSurviveAKill(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	large := rand.Text() + strings.Repeat(rand.Text(), 1<<19)
	minions, killed := fleet(t, m, 60), make(chan struct{})
	var mu sync.Mutex
	var acknowledged []string
	minions[0].Run = func(*value.Dict) any { return large }
	first := m.Run("salt", "m0000", "test.echo", "--show-jid").Want(0, large).JID()
	for _, minion := range minions[1:] {
		minion.OnAcknowledged(func(string) {
			mu.Lock()
			defer mu.Unlock()
			if acknowledged = append(acknowledged, minion.ID); len(acknowledged) == 20 {
				m.Signal(9)
				close(killed)
			}
		})
	}
	m.Run("salt", "-C", "* and not m0000", "test.true", "--async")
	<-killed
	m.Kill()
	mu.Lock()
	want := slices.Clone(acknowledged)
	mu.Unlock()
	m.Start().Run("salt-run", "jobs.last_run", "function=test.true").Want(0, want...)
	m.Run("salt-run", "jobs.lookup_jid", first, "--out=txt").Prints(0, "m0000: "+large+"\n")
	subscribe(t, m, minions[0])
	m.AwaitPing("m0000")
	equal(t, "sign-ins over the restart", minions[0].SignIns(), 1)
}

func TestWhatIsKeptOfJobs(t *testing.T) {
	t.Parallel()
	for options, note := range map[string]string{"keep_jobs_seconds: 1": "there is no job", "job_cache: False": "job_cache is off"} {
		m := startMaster(t, options)
		fleet(t, m, 1)
		jid := m.Run("salt", "*", "test.ping", "--show-jid").Want(0, "True").JID()
		m.AwaitRun(0, note, "salt-run", "jobs.lookup_jid", jid)
		m.Run("salt-run", "jobs.lookup_jid", jid, "--out=json").Prints(0, "{}\n")
	}
}

func TestHistoryIsBoundedAndInFewFiles(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "bus: {max_size: 4}")
	for _, minion := range fleet(t, m, 20) {
		minion.Run = func(*value.Dict) any { return harness.Noise(20_000) }
	}
	var jids []string
	for range 60 {
		jids = append(jids, m.Run("salt", "*", "test.echo", "--show-jid").Want(0).JID())
	}
	listing := m.Run("salt-run", "jobs.list_jobs").Want(0, jids[59])
	equal(t, "the oldest job is listed", strings.Contains(listing.Out, jids[0]), false)
	m.AwaitRun(1, "is full, and holds only", "natron", "status")
	m.Run("natron", "events", "--all", "natron/store/full").Want(0, "kept_seconds")
	m.AwaitLog("raise bus.max_size")
	files, size := 0, int64(0)
	harness.Check(t, filepath.WalkDir(m.Path("cache"), func(_ string, entry fs.DirEntry, err error) error {
		if info, failed := entry.Info(); err == nil && failed == nil && !info.IsDir() {
			files, size = files+1, size+info.Size()
		}
		return err
	}))
	if files > 40 || size > 16<<20 {
		t.Fatalf("24 MB of returns under a bound of 4 MiB left %d files of %d bytes", files, size)
	}
}

func TestAListenerThatNeverReadsIsCutOff(t *testing.T) {
	t.Parallel()
	m := startCapped(t, "")
	web := fleet(t, m, 1)[0]
	conn, err := net.Dial("unix", m.Path("run/natron.sock"))
	harness.Check(t, err)
	defer conn.Close()
	_, err = fmt.Fprint(conn, "CONNECT {\"verbose\":false}\r\nSUB ev.> 1\r\n")
	harness.Check(t, err)
	harness.Await(t, "the listener to be cut off", func() error {
		send(t, web, "_minion_event", "tag", "noise", "data", strings.Repeat("x", 300_000))
		return harness.Holds(m.Log(), "cut off a listener")
	})
	m.AwaitPing(web.ID)
}

func TestASlowPillarDelaysNothingElse(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	harness.Write(t, m.Dir, map[string]string{
		"states/a.txt": "text", "pillar/top.sls": "base: {slow*: [slow]}",
		"pillar/slow.sls": fmt.Sprintf("a: {{ salt['cmd.shell']('touch %[1]s/in-' ~ grains.id ~ '; until [ -e %[1]s/go ] || [ ! -e %[1]s ]; do sleep 0.2; done; echo late') }}", m.Dir),
	})
	var slow sync.WaitGroup
	for i := range 8 {
		minion := simulate(m, fmt.Sprint("slow", i))
		harness.Check(t, minion.SignIn(t.Context()))
		slow.Go(func() {
			if pillar, err := minion.Pillar(t.Context()); pillar.Text("a") != "late" {
				t.Errorf("the slow pillar is %s, %v", value.Repr(pillar), err)
			}
		})
		harness.Await(t, "a pillar to be under way", func() error { _, err := os.Stat(m.Path("in-" + minion.ID)); return err })
	}
	web := join(t, m, simulate(m, "web"))
	equal(t, "a file", send(t, web, "_serve_file", "path", "a.txt", "saltenv", "base", "loc", 0), "{'data': 'text', 'dest': 'a.txt'}")
	harness.Write(t, m.Dir, map[string]string{"go": ""})
	slow.Wait()
}
