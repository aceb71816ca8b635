package python

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestMain(m *testing.M) {
	harness.Patience = 30 * time.Second
	harness.Main(m)
}

// withEachSalt runs a test with the option that names each release's interpreter.
func withEachSalt(t *testing.T, test func(t *testing.T, python string)) {
	for _, salt := range harness.Salts(t) {
		t.Run(salt.Name, func(t *testing.T) { test(t, filepath.Join(salt.Dir, "python")) })
	}
}

func layOut(t testing.TB, node *harness.Node, folder string) {
	harness.Check(t, os.CopyFS(node.Dir, os.DirFS("testdata/"+folder)))
}

func awaitText(t *testing.T, path string, parts ...string) {
	t.Helper()
	harness.Await(t, path, func() error {
		text, _ := os.ReadFile(path)
		return harness.Holds(string(text), parts...)
	})
}

const masterOptions = `
auto_accept: True
id: boss
grains: {role: web}
python_host_max_memory: 300
ext_pillar: [{racks: {prefix: a-}}, {moody: {}}]
master_tops: {roles: True}
cellar: {driver: shelf, prefix: old-}
fileserver_backend: [roots, memory]
runner_dirs: [@DIR@/runners]
auth_dirs: [@DIR@/auth]
external_auth: {badge: {^word: sesame, 'staff%': [test.ping]}}
journal: @DIR@/journal
event_return: journal
event_return_whitelist: [test/*]
master_job_cache: journal
engines: [{ticker: {tag: test/tock}}]
reactor: [{test/ask: ['salt://react.sls']}]
`

func TestMaster(t *testing.T) {
	withEachSalt(t, func(t *testing.T, python string) {
		m := harness.NewMaster(t, harness.Natron(t), masterOptions+"python_host: "+python)
		layOut(t, m, "master")
		m.Start()
		m.Run("salt-run", "saltutil.sync_all").Want(0, "pillar.racks", "utils.racks", "modules.ports_impl", "fileserver.memory")
		for id, role := range map[string]string{"web1": "web", "db1": "db"} {
			harness.NewMinion(t, harness.Natron(t), id, "mine_functions: {test.ping: []}\ngrains: {role: "+role+"}", m).Start()
		}
		m.AwaitPing("web1", "db1")
		m.Run("salt", "*", "saltutil.refresh_pillar", "wait=True").Want(0)
		for name, test := range map[string]func(*testing.T, *harness.Node){
			"pillar": testPillar, "faults": testFaults, "runners": testRunners, "others": testOthers, "events": testEvents,
		} {
			t.Run(name, func(t *testing.T) {
				own := *m
				own.T = t
				test(t, &own)
			})
		}

		harness.Write(t, m.Dir, map[string]string{"script.py": "import sys, salt.config, salt.utils.minions\n" +
			"checker = salt.utils.minions.CkMinions(salt.config.master_config(sys.argv[1]))\n" +
			"print(checker.check_minions('role:db', 'grain', greedy=False)['minions'])\n"})
		out, err := exec.Command(python, m.Path("cache/natron-python"), m.Path("script.py"), m.Path("master")).CombinedOutput()
		if err != nil || !strings.HasSuffix(string(out), "['db1']\n") {
			t.Errorf("a script outside the host: %v: %s", err, out)
		}

		harness.Check(t, os.Remove(m.Path("states/_wheel/dice.py")))
		m.Run("salt-run", "saltutil.sync_wheel").Want(0)
		m.Run("salt-run", "salt.cmd", "saltutil.wheel", "dice.roll").Want(1, "'dice.roll' is not available")
	})
}

func testPillar(t *testing.T, m *harness.Node) {
	for range 2 { // neither a module's globals nor __context__ outlive a compilation
		m.Run("salt-run", "pillar.show_pillar", "web1", "--out=json", "--out-indent=-1").Prints(0,
			`{"port": 8080, "filled": "(1, 2)", "each": ["web"], "shouted": "WEB!!", "digest": "the operator's own eA==", `+
				`"secret": "old-wine", "made": {"id": "web1", "sls": "made", "port": 8080, "edited": true}, "names": ["web1"], `+
				`"rack": "a-r-web", "seen": ["web1", "web1"], "master_id": "boss", "big": true, "mood": "fine"}`+"\n")
	}
}

func testFaults(t *testing.T, m *harness.Node) {
	for mood, logged := range map[string]string{
		"raises": `raise RuntimeError("the password is hunter2")`, "exits": "SystemExit", "dies": "ended without an answer",
		"grows": "more than 300 MiB", "object": "class object cannot leave Python",
	} {
		shown := m.Run("salt-run", "pillar.show_pillar", "web1", "mood="+mood).Want(0, "a-r-web",
			"Failed to load ext_pillar moody: Please see master log for details.")
		if strings.Contains(shown.Out, "hunter2") {
			t.Errorf("%s: the pillar holds a secret:\n%s", mood, shown.Out)
		}
		m.AwaitLog(logged)
	}
}

func testRunners(t *testing.T, m *harness.Node) {
	m.AwaitRun(0, "web1", "salt-run", "mine.get", "web1", "test.ping")
	m.Run("salt-run", "estate.look", "--out=json", "--out-indent=-1").Want(0,
		`{"by_grain": ["web1"], "by_pillar": ["web1"], "present": ["db1", "web1"], "pillar": "a-r-web", "grain": "web", `+
			`"mine": {"web1": true}, "client": ["db1", "web1"], "served": "welcome\n"}`)
	m.Run("salt-run", "estate.ping", "--out=txt").Prints(0, "web1: hello\n")
	jid := m.Run("salt", "-v", "web1", "test.echo", "earlier").Want(0).JID()
	m.Run("salt-run", "estate.returns_of", jid).Prints(0, "earlier\n")
	m.Run("salt-run", "estate.talk", "hi").Prints(3, "said hi\n20\n")
	m.Run("salt-run", "estate.talk").Want(1, "missing a required argument: 'word'")
	m.Run("salt-run", "estate.fail").Want(1, "ValueError: no luck")
	m.Run("salt-run", "estate.nothing").Want(1, "'estate.nothing' is not available")
	m.Run("salt-run", "-d", "estate").Want(0, "estate.talk:", "Say a word.")
	m.Run("salt-run", "test.raw_arg", "1").Want(0, "args") // which only Salt has
	m.Run("salt-run", "module.word").Prints(0, "module word\n")
	m.Run("salt-run", "program.word").Prints(0, "program word\n")
	if runs := harness.Read(t, m.Path("runners/runs")); runs != "x" {
		t.Errorf("a program was called once, and has run %d times", len(runs))
	}
	m.Run("salt-run", "state.orchestrate", "orch").Want(0, "in base", "Succeeded: 2")
	awaitText(t, m.Path("note"), "8080")
}

func testOthers(t *testing.T, m *harness.Node) {
	m.Run("salt", "web1", "state.show_top").Want(0, "for_web_web1")
	m.Run("salt", "web1", "cp.get_file_str", "salt://memo.txt").Want(0, "from memory")
	m.Run("salt-run", "fileserver.file_list").Want(0, "memo.txt", "motd")
	m.Run("salt-run", "sdb.get", "sdb://cellar/port").Prints(0, "old-port\n")
	m.Run("salt-run", "manage.status", "--out=count").Prints(0, "2 keys\n")
	m.Run("salt-ssh", "--roster=fixed", "-H").Want(0, "from-python")
	login := []string{"-a", "badge", "--username=ann", "web1", "test.ping"}
	m.Run("salt", append(login, "--password=sesame")...).Want(0, "True")
	if refused := m.Run("salt", append(login, "--password=guess")...); refused.Status == 0 {
		t.Errorf("a wrong password was taken: %s", refused.Out)
	}
}

func testEvents(t *testing.T, m *harness.Node) {
	journal := m.Path("journal")
	harness.Write(t, m.Dir, map[string]string{"journal.down": ""})
	for _, tag := range []string{"test/during", "test/poison", "test/after"} {
		m.Run("salt-run", "event.send", tag).Want(0)
	}
	m.AwaitLog("the journal is down")
	harness.Check(t, os.Remove(journal+".down"))
	m.Run("salt-run", "event.send", "test/ask", "{word: yes_}").Want(0)
	m.Run("salt-run", "reactor.test", "test/ask", "{word: dry}").Want(1, "runs no Python", "execute=True")
	m.Run("salt-run", "reactor.test", "test/ask", "{word: dry}", "execute=True").Want(0, "test/answered/dry")
	m.Run("salt", "db1", "test.echo", "kept").Want(0)
	awaitText(t, journal, "event test/during", "event test/after", "event test/answered/yes_", "job test.echo ['db1']", `return db1 "kept"`)
	if n := strings.Count(harness.Read(t, journal), "event test/during"); n != 1 {
		t.Errorf("an event was written %d times", n)
	}

	harness.Await(t, "the engine", func() error {
		m.Run("salt-run", "event.send", "test/tick")
		return harness.Holds(harness.Read(t, journal), "event test/tock")
	})
	m.Run("salt-run", "event.send", "test/crash").Want(0)
	m.AwaitRun(1, "the engine ticker keeps stopping", "natron", "status")
	m.AwaitLog("RuntimeError: asked to")
}
