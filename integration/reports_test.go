package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// reported returns some fields of a report's rows, as lines.
func reported(m *harness.Node, fields string, args ...string) string {
	m.T.Helper()
	var rows []map[string]any
	m.Run("natron", append([]string{"report", "--out=json"}, args...)...).Want(0).JSON(&rows)
	var lines strings.Builder
	for _, row := range rows {
		var cells []string
		for field := range strings.FieldsSeq(fields) {
			if state, isState := row[field].(map[string]any); isState {
				row[field] = state["id"]
			}
			cells = append(cells, fmt.Sprint(row[field]))
		}
		fmt.Fprintln(&lines, strings.Join(cells, " "))
	}
	return lines.String()
}

func awaitReport(m *harness.Node, want, fields string, args ...string) {
	m.T.Helper()
	harness.Await(m.T, "the report "+args[0], func() error {
		if got := reported(m, fields, args...); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

// applies has a simulated minion change one state at each run, and fail another.
func applies(minion *simulated.Minion, changed, failed string) *simulated.Minion {
	minion.Run = func(*value.Dict) any {
		return value.NewDict(
			"file_|-"+changed+"_|-a_|-managed", value.NewDict("result", true, "changes", value.NewDict("diff", "new")),
			"cmd_|-"+failed+"_|-a_|-run", value.NewDict("result", false, "comment", "no \x1b[2J room"))
	}
	return minion
}

func TestReportsSeeEveryWayToRunStates(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\nreactor: [{go: [salt://react.sls]}]")
		files := map[string]string{
			"pillar/top.sls": "base: {'*': [db]}", "pillar/db.sls": "db: {password: hunter2}",
			"states/top.sls":   "base: {'*': [site]}",
			"states/site.sls":  "login -p{{ pillar.db.password }}: test.succeed_with_changes",
			"states/react.sls": "a: {local.state.apply: [{tgt: '*'}, {arg: [reacted]}]}",
			"states/orch.sls":  "a: {salt.state: [{tgt: '*'}, {sls: [orchestrated]}]}",
		}
		for _, name := range []string{"reacted", "orchestrated", "batched", "called", "scheduled"} {
			files["states/"+name+".sls"] = name + ": test.succeed_with_changes"
		}
		harness.Write(t, m.Dir, files)
		minions, ids := layOut(t, kinds, "v", "", m.Start())
		startAll(minions)
		m.AwaitPing(ids...)
		all := func(line string) string { return strings.Repeat(line+"\n", len(ids)) }
		equal(t, "before any run", reported(m, "state present", "fleet"), all("never true"))

		m.Run("salt", "*", "state.apply", "test=True").Want(0)
		equal(t, "after a dry run", reported(m, "state test", "fleet"), all("drift true"))
		equal(t, "its changes", reported(m, "state", "changes"), "")
		m.Run("salt", "*", "state.highstate").Want(0)
		equal(t, "after a highstate", reported(m, "state test", "fleet"), all("ok false"))
		equal(t, "its changes", reported(m, "state", "changes"), all("login -p<pillar:db:password>"))

		m.Run("salt", "*", "-b", "1", "state.apply", "batched").Want(0)
		m.Run("salt-run", "state.orchestrate", "orch").Want(0)
		m.Run("salt-run", "event.send", "go", "{}").Want(0)
		awaitReport(m, all("reactor"), "user", "changes", "--match", "reacted")
		for _, minion := range minions {
			minion.Run("salt-call", "state.apply", "called").Want(0)
		}
		for _, name := range []string{"batched", "orchestrated", "called"} {
			equal(t, name, reported(m, "state", "changes", "--match", name), all(name))
		}

		harness.Write(t, m.Dir, map[string]string{
			"states/site.sls": "disk: test.fail_without_changes\napp: {test.nop: [require: [test: disk]]}",
		})
		m.Run("salt", "*", "schedule.add", "often", "function=state.apply", "seconds=1", "job_kwargs={test: False}").Want(0)
		awaitReport(m, all("failed 1"), "state blocked", "fleet")
		m.Run("salt", "*", "schedule.delete", "often").Want(0)
		equal(t, "the failures", reported(m, "state count comment", "failures"), fmt.Sprintf("disk %d Failure!\n", len(ids)))
		m.Run("natron", "report", "minion", ids[0]).Want(0, "schedule", "failed   disk: test.fail_without_changes (site)")

		harness.Write(t, m.Dir, map[string]string{"states/site.sls": "{{ pillar.db.password.nothing() }}"})
		m.Run("salt", "*", "state.apply", "queue=True").Want(1)
		m.Run("natron", "report", "failures").Want(0, "the SLS does not render (site)")
	})
}

func TestReportsOutliveAMasterAndComeBackFromABackup(t *testing.T) {
	t.Parallel()
	address := harness.Address() + ":19450"
	masters := harness.NewCluster(t, 2, "auto_accept: True\nkeep_jobs_seconds: 2\nreports: {stale_after: 1}", "")
	a, b := masters[0], masters[1]
	b.Configure("watch", "metrics_listen: "+address)
	harness.AwaitCluster(a.Start(), b.Start())
	fleetOf(t, a, applies(simulate(a, "web"), "motd", "\x1b[31mdisk\nforged"), applies(simulate(a, "old"), "motd", "x"))
	jid := a.Run("salt", "*", "state.apply").JID()
	for _, m := range masters { // the deletion takes away the pillar by which ids are masked
		awaitReport(m, "motd 2\n", "state changes", "changes", "--by", "state")
	}
	a.Run("salt-key", "-y", "-d", "old").Want(0)
	check := func(m *harness.Node) {
		t.Helper()
		awaitReport(m, "web failed\n", "id state", "fleet")
		awaitReport(m, "motd 2\n", "state changes", "changes", "--by", "state")
		awaitReport(m, "delete old\n", "what", "audit", "--kind", "key")
		awaitReport(m, "state.apply on * (2 matched)\n", "what", "audit", "web")
	}
	check(a)
	check(b)
	for _, name := range []string{"fleet", "failures"} {
		if out := b.Run("natron", "report", name).Want(0, `\x1b[31mdisk\nforged`).Out; strings.Contains(out, "\x1b") {
			t.Errorf("a minion steers the terminal: %q", out)
		}
	}
	harness.Await(t, "the metrics", func() error {
		return fetch(address, "/metrics", 200, `natron_highstate_minions{site="top",state="failed"} 1`,
			`natron_highstate_minions{site="top",state="drift"} 0`, `natron_highstate_stale_minions{site="top"} 1`)
	})
	harness.Await(t, "the events to expire", func() error {
		if out := b.Run("natron", "events", "--all", "salt/job/*", "natron/audit/*").Out; out != "" {
			return fmt.Errorf("the job %s is still there: %s", jid, out)
		}
		return nil
	})
	a.Kill()
	harness.Check(t, os.RemoveAll(a.Path("cache")))
	check(b)
	check(a.Start()) // refilled by its peer
	a.Run("natron", "backup", a.Path("backup.tgz")).Want(0)
	b.Kill()
	a.Stop()
	harness.Check(t, os.RemoveAll(a.Path("cache")))
	a.Run("natron", "restore", a.Path("backup.tgz")).Want(0)
	check(a.Start())
}

func TestReportsRefuseBadArgumentsByName(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	m.Run("natron", "report", "fleet").Prints(0, "No accepted minion matches.\n")
	m.Run("salt-run", "report.changes", "--out=json").Prints(0, "[]\n")
	m.Run("natron", "report", "flete").Want(64, "fleet, failures, changes")
	m.Run("natron", "report", "fleet", "--since", "1d").Want(64, "--since is not for this report")
	for words, want := range map[string]string{
		"fleet --state broken": `state cannot be "broken": use one of ok,`, "changes --since soon": `since "soon" is no time`,
		"changes --by host": "use one of minion, state", "audit --since 1h --until 2h": "swap them",
		"fleet --limit -1": "give each from 0", "overview --step 1s": "use a longer one", "minion web": `no accepted minion "web"`,
	} {
		m.Run("natron", append([]string{"report"}, strings.Fields(words)...)...).Want(1, want)
	}
}

func TestEventsUntil(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	m.Run("salt-run", "event.send", "mark/before", "{}").Want(0)
	between := time.Now().Format(time.RFC3339Nano)
	m.Run("salt-run", "event.send", "mark/after", "{}").Want(0)
	for _, start := range [][]string{nil, {"--since", "1h"}} {
		out := m.Run("natron", append([]string{"events", "mark/*", "--until", between}, start...)...).Want(0, "mark/before").Out
		equal(t, "the events", strings.Count(out, "mark/"), 1)
	}
	m.Run("natron", "events", "--until", "1h", "--since", "1m").Want(64, "swap them")
}

func TestDamagedReportsAreMadeAgain(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	fleetOf(t, m, applies(simulate(m, "web"), "motd", "disk"))
	jid := m.Run("salt", "web", "state.apply", "--show-jid").JID()
	m.Run("salt", "web", "state.apply")
	awaitReport(m, "motd\nmotd\n", "state", "changes")
	m.Kill()
	damage(t, m, "CHANGES", jid)
	damage(t, m, "AUDIT", jid)
	m.Start().AwaitLog("the store is damaged", "stream=CHANGES", "stream=AUDIT")
	awaitReport(m, "motd\nmotd\n", "state", "changes")
	awaitReport(m, "job\njob\n", "kind", "audit", "--fun", "state.*")
}

func TestReportsOnAnOutsideStore(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "store_url: '"+harness.NewNATS(t).URL()+"'")
	fleetOf(t, masters[0], applies(simulate(masters[0], "web"), "motd", "disk"))
	for range 3 {
		masters[0].Run("salt", "web", "state.apply")
	}
	for _, m := range masters {
		awaitReport(m, "web failed\n", "id state", "fleet")
		awaitReport(m, "motd 3\n", "state changes", "changes", "--by", "state")
		awaitReport(m, "job\njob\njob\n", "kind", "audit", "--fun", "state.*")
		if log := m.Log(); strings.Contains(log, "cannot") {
			t.Errorf("a master complains: %s", log)
		}
	}
}
