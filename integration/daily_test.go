package integration

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// TestDailyTools covers what Go serves so that it needs no Python: survey, match, queue, minionfs and the Saltfile.
func TestDailyTools(t *testing.T) {
	t.Parallel()
	m := startMaster(t, `
file_recv: True
fileserver_backend: [roots, minionfs]
minionfs_mountpoint: salt://pushed
minionfs_blacklist: [db*]
runner_queue: {queue: calls}`)
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'web*': [web]}", "pillar/web.sls": "word: sesame"})
	for id, role := range map[string]string{"web1": "web", "web2": "web", "db1": "db"} {
		harness.NewMinion(t, harness.Natron(t), id, "grains: {role: "+role+"}", m).Start()
	}
	m.AwaitPing("db1", "web1", "web2")
	m.Run("salt", "*", "saltutil.refresh_pillar", "wait=True").Want(0)
	gives := func(want string, args ...string) {
		t.Helper()
		m.Run("salt-run", append(args, "--out=json", "--out-indent=-1")...).Prints(0, want+"\n")
	}

	web, db := `{"pool": ["web1", "web2"], "result": "web"}`, `{"pool": ["db1"], "result": "db"}`
	gives("["+web+", "+db+"]", "survey.hash", "*", "grains.get", "role")
	gives("["+db+", "+web+"]", "survey.hash", "*", "grains.get", "role", "survey_sort=up")
	m.Run("salt-run", "survey.diff", "*", "grains.get", "role").Want(0, `differences from "web1" results`, "-web\n+db\n")

	gives(`{"res": "web1"}`, "match.compound_matches", "G@role:web and I@word:sesame", "web1")
	gives(`{"res": false}`, "match.compound_matches", "G@role:web", "db1")
	gives(`{"res": false}`, "match.compound_matches", "I@word:ses*", "web1")

	gives("true", "queue.insert", "hosts", "[a, b, c]")
	gives(`["hosts"]`, "queue.list_queues")
	gives("true", "queue.delete", "hosts", "b")
	gives("2", "queue.list_length", "hosts")
	gives(`["a"]`, "queue.pop", "hosts")
	gives(`{"items": ["c"], "backend": "sqlite", "queue": "hosts"}`, "queue.process_queue", "hosts", "all")
	gives("[]", "queue.list_items", "hosts")
	m.Run("salt-run", "queue.insert", "../out", "a").Want(1, "cannot be the name of a queue")
	m.Run("salt-run", "queue.insert_runner", "event.send", "args=[from/queue]").Want(0)
	m.Run("salt-run", "queue.process_runner").Want(0)
	m.AwaitRun(0, "salt/queue/hosts/process", "natron", "events", "--all")
	m.AwaitRun(0, `from/queue`, "natron", "events", "--all", "from/*")

	harness.Write(t, m.Dir, map[string]string{"note": "pushed text"})
	m.Run("salt", "-L", "web1,db1", "cp.push", m.Path("note"), "upload_path=/note").Want(0)
	m.Run("salt-run", "fileserver.clear_cache").Want(0)
	gives(`["pushed/web1/note"]`, "fileserver.file_list")
	m.Run("salt", "web2", "cp.get_file_str", "salt://pushed/web1/note").Want(0, "pushed text")

	var saltfile strings.Builder
	for _, command := range []string{"salt", "salt-run", "salt-key", "salt-call"} {
		saltfile.WriteString(command + ": {output: json, output_indent: -1}\n")
	}
	harness.Write(t, m.Dir, map[string]string{"Saltfile": saltfile.String()})
	flag := "--saltfile=" + m.Path("Saltfile")
	m.Run("salt", flag, "db1", "test.ping").Prints(0, `{"db1": true}`+"\n")
	m.Run("salt", flag, "--out=txt", "db1", "test.ping").Prints(0, "db1: True\n")
	m.Run("salt-run", flag, "manage.up").Prints(0, `["db1", "web1", "web2"]`+"\n")
	m.Run("salt-key", flag, "-l", "acc").Prints(0, `{"minions": ["db1", "web1", "web2"]}`+"\n")
	harness.NewMinion(t, harness.Natron(t), "lone", "", m).Run("salt-call", flag, "--local", "test.ping").
		Prints(0, `{"local": true}`+"\n")
}
