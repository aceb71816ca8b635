package integration

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
)

// rewritten returns a backup with one change in its archive, and a sound gzip around it.
func rewritten(t *testing.T, backup, old, changed string) string {
	in, err := gzip.NewReader(strings.NewReader(backup))
	harness.Check(t, err)
	archive, err := io.ReadAll(in)
	harness.Check(t, err)
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	_, err = packer.Write(bytes.Replace(archive, []byte(old), []byte(changed), 1))
	harness.Check(t, err)
	harness.Check(t, packer.Close())
	return out.String()
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	minions := fleetOf(t, m, simulate(m, "web", "role", "front"), simulate(m, "away"))
	web, away, file := minions[0], minions[1], m.Path("backup.tgz")
	away.Disconnect()
	m.AwaitConnected(1)
	queued := m.Run("salt", "away", "test.ping", "--async", "--queue-for", "1h").Want(0).JID()
	kept := echo(m, "kept")
	m.Run("natron", "backup", file).Want(0, "2 accepted keys")
	later := echo(m, "later")
	m.Run("natron", "restore", "--check", file).Want(0, "is whole")
	m.Run("natron", "restore", file).Want(1, "a master is running")
	m.Stop()

	whole := harness.Read(t, file)
	listing := func() string {
		out, err := exec.Command("find", m.Path("pki"), m.Path("cache"), "-printf", "%p %s %T@\n").Output()
		harness.Check(t, err)
		return string(out)
	}
	before := listing()
	for bad, want := range map[string]string{
		"": "cut short", whole[:len(whole)/2]: "cut short", whole[:len(whole)-3]: "cut short", "a text of some length": "not a backup",
		rewritten(t, whole, "kept", "kelp"): "does not match its hash", rewritten(t, whole, `{"format":1`, `{"format":2`): "newer Natron",
	} {
		harness.Write(t, m.Dir, map[string]string{"bad.tgz": bad})
		m.Run("natron", "restore", m.Path("bad.tgz")).Want(1, want, "nothing was changed")
	}
	equal(t, "the folders after the refusals", listing(), before)

	m.Run("natron", "backup", m.Path("stopped.tgz")).Want(0, "2 accepted keys")
	harness.Check(t, os.RemoveAll(m.Path("pki")))
	m.Run("natron", "restore", file).Want(0, "Left out 1 queued job", "cache/natron/before-restore-")
	m.Configure("accept", "auto_accept: False")
	subscribe(t, m.Start(), web)
	subscribe(t, m, away)
	m.AwaitPing("web", "away")
	m.Run("salt-run", "jobs.list_job", kept).Want(0, "kept", "web:")
	m.Run("salt-run", "jobs.lookup_jid", later).Want(0, "there is no job")
	m.Run("salt", "-G", "role:front", "--preview-target").Prints(0, "- web\n")
	equal(t, "runs of the queued job", away.Runs(queued), 0)
	m.Stop()
	harness.Check(t, simulated.NewPair().Write(m.Path("pki/master"), ""))
	m.Run("natron", "restore", m.Path("stopped.tgz")).Want(0, "pki/before-restore-", "another master key")
	m.Start().Run("salt-run", "jobs.list_job", later).Want(0, "later", "web:")
}

var keepStore = flag.Bool("keep-store", false, "write the stores of this version under testdata, which every later version must open")

const keptOptions = "keep_jobs_seconds: 0\nbus: {name: kept}\n"

func writeKeptStore(t *testing.T, dir string) {
	m := startMaster(t, keptOptions)
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {web.example.com: [tier]}", "pillar/tier.sls": "tier: gold"})
	web := fleetOf(t, m, simulate(m, "web.example.com", "role", "front"), simulate(m, "retired"))[0]
	send(t, web, "_mine", "data", value.NewDict("address", "192.0.2.7"))
	send(t, web, "_minion_event", "tag", "deploy/done", "data", value.NewDict("build", 42))
	m.Run("salt", "web*", "test.echo", "héllo").Want(0)
	m.Run("salt-key", "-y", "-d", "retired").Want(0)
	harness.Check(t, os.MkdirAll(dir, 0o755))
	m.Run("natron", "backup", filepath.Join(dir, "backup.tgz")).Want(0)
	m.Stop()
	harness.Check(t, exec.Command("tar", "-czf", filepath.Join(dir, "store.tgz"), "-C", m.Dir, "pki", "cache/natron").Run())
}

// TestEveryKeptStoreOpens reads what each released version has written. Those files never change.
func TestEveryKeptStoreOpens(t *testing.T) {
	t.Parallel()
	if *keepStore {
		writeKeptStore(t, "testdata/stores/"+version.Natron)
	}
	files, _ := filepath.Glob("testdata/stores/*/*.tgz")
	equal(t, "there is a store and a backup", len(files) >= 2, true)
	for _, file := range files {
		m := harness.NewMaster(t, harness.Natron(t), keptOptions)
		harness.Check(t, os.RemoveAll(m.Path("pki")))
		if filepath.Base(file) == "backup.tgz" {
			m.Run("natron", "restore", file).Want(0)
		} else {
			harness.Check(t, exec.Command("tar", "-xzf", file, "--no-same-owner", "-C", m.Dir).Run())
		}
		harness.Write(t, m.Dir, map[string]string{"pki/minions/retired": harness.Read(t, m.Path("pki/minions/web.example.com"))})
		harness.Check(t, os.RemoveAll(m.Path("pki/natron"))) // so that only the store can know of the deletion
		awaitKeys(m.Start(), "Accepted: web.example.com Denied: Unaccepted: Rejected:")
		m.Run("natron", "status").Want(0)
		m.Run("salt", "-C", "G@role:front and I@tier:gold", "--preview-target").Prints(0, "- web.example.com\n")
		m.Run("salt-run", "cache.mine", "tgt=*").Want(0, "192.0.2.7")
		jid := m.Run("salt-run", "jobs.list_jobs", "search_function=test.echo").Want(0).JID()
		m.Run("salt-run", "jobs.list_job", jid).Want(0, "héllo", "web.example.com:")
		m.Run("natron", "events", "--all").Want(0, "deploy/done", "42")
		m.Stop()
	}
}
