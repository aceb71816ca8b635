package integration

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// TestSwapAndSwapBack is the switch as an operator makes it, with minions that are never touched.
func TestSwapAndSwapBack(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Newest(t), "auto_accept: True\nfile_recv: True\npeer: {'v.*': [test.ping]}\npeer_run: {'v.*': [manage.present]}")
	harness.Check(t, os.RemoveAll(m.Path("pki"))) // so that Salt lays the keys out in its own way
	large := make([]byte, 3<<20)
	_, _ = rand.Read(large)
	harness.Write(t, m.Dir, map[string]string{
		"states/large.bin": string(large),
		"states/top.sls":   "base: {'*': [large]}",
		"states/large.sls": "{{ opts.root_dir }}/large.bin:\n  file.managed:\n    - source: salt://large.bin\n",
		"pillar/top.sls":   "base: {'*': [own]}",
		"pillar/own.sls":   "secret: of-{{ grains.id }}",
	})
	m.Start()
	minions, ids := layOut(t, append(harness.Salts(t), harness.Natron(t)), "v", "grains: {role: web}\nmine_functions: {test.echo: [hello]}", m)
	startAll(minions)
	m.AwaitPing(ids...)
	m.Stop()

	salt := m.Programs
	m.Programs = harness.Natron(t)
	m.Start()
	for _, id := range ids { // from Salt's cache, before any minion is back
		m.Run("salt", "-G", "role:web", "--preview-target").Want(0, id)
	}
	events := listen(t, m)
	m.AwaitPing(ids...)
	jid := m.Run("salt", "*", "state.apply", "--show-jid").Want(0).JID()
	var stored map[string]map[string]struct{ Result bool }
	m.Run("salt-run", "jobs.lookup_jid", jid, "--out=json").Want(0).JSON(&stored)
	for i, id := range ids {
		equal(t, "states stored for "+id, len(stored[id]), 1)
		equal(t, "the large file of "+id+" is whole", harness.Read(t, minions[i].Path("large.bin")) == string(large), true)
		m.Run("salt", id, "saltutil.refresh_pillar", "wait=True").Want(0)
		m.Run("salt", id, "pillar.raw", "secret", "--out=txt").Prints(0, id+": of-"+id+"\n")
		m.Run("salt", "-I", "secret:of-"+id, "test.ping", "--out=txt").Prints(0, id+": True\n")
		m.Run("salt", id, "mine.get", "*", "test.echo", "--out=yaml").Want(0, ids[0]+": hello", ids[len(ids)-1]+": hello")
		m.Run("salt", id, "publish.publish", ids[0], "test.ping", "--out=yaml").Want(0, ids[0]+": true")
		m.Run("salt", id, "publish.runner", "manage.present").Want(0, "- "+ids[0])
		m.Run("salt", id, "event.send", "deploy/"+id, "step=one").Want(0)
		events.await("deploy/" + id + " <" + id + ">")
		m.Run("salt", id, "cp.push", minions[i].Path("large.bin")).Want(0, "True")
		equal(t, "the pushed file of "+id+" is whole", harness.Read(t, m.Path("cache/minions"), id, "files", minions[i].Path("large.bin")) == string(large), true)
		m.Run("salt-cp", "-C", id, m.Path("states/top.sls"), minions[i].Path("copied")).Want(0, "True")
		equal(t, "the copied file", harness.Read(t, minions[i].Path("copied")), "base: {'*': [large]}")
		minions[i].Run("salt-call", "test.echo", "called-on-"+id).Want(0)
		m.Run("salt-run", "jobs.list_jobs", "search_function=test.echo").Want(0, "called-on-"+id)
	}
	m.Run("salt", "*", "test.sleep", "4", "-t", "1").Want(0, "still running")
	// A deletion changes the fleet key, and a restart must cost no job.
	late := harness.NewMinion(t, harness.Natron(t), "late", "", m).Start()
	join(t, m, simulate(m, "doomed"))
	m.AwaitPing("late")
	m.Run("salt-key", "-y", "-d", "doomed").Want(0)
	m.Run("salt", "*", "test.ping").Want(0)
	m.Kill()
	m.Start().Run("salt", "*", "test.ping", "-t", "20").Want(0)
	equal(t, "exit status on SIGTERM", m.Stop(), 0)

	m.Programs = salt
	m.Start().AwaitPing(append(ids, late.ID)...)
	for _, minion := range minions {
		equal(t, minion.ID+" is still the same process", minion.Running(), true)
	}
}

func TestRealMinionsTakeAndReturnLargeMessages(t *testing.T) {
	t.Parallel()
	programs, large := append(harness.Salts(t), harness.Natron(t)), strings.Repeat(rand.Text(), 200_000)
	m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True")
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'*': [large]}", "pillar/large.sls": "large: x" + large})
	m.Start()
	minions, ids := layOut(t, programs, "v", "max_event_size: 10000000", m) // a stock minion trims its return to that
	startAll(minions)
	m.AwaitPing(ids...)
	var returned map[string]string
	m.Run("salt", "*", "pillar.raw", "large", "--out=json", "--static", "-t", "60").Want(0).JSON(&returned)
	for _, id := range ids {
		equal(t, "the 5 MB that "+id+" returns are its pillar's", returned[id] == "x"+large, true)
	}
}

func TestStockMinionsWithUnusualSettings(t *testing.T) {
	t.Parallel()
	harness.Salts(t)
	m := startMaster(t, "require_minion_sign_messages: True\ndrop_messages_signature_fail: True\nmaster_sign_pubkey: True")
	var ids []string
	for _, p := range harness.Salts(t) {
		minion := harness.NewMinion(t, p, "v"+p.Name, "zmq_filtering: True\nminion_sign_messages: True\nsign_pub_messages: True\nverify_master_pubkey_sign: True\n"+
			"always_verify_signature: True\nencryption_algorithm: OAEP-SHA224\nsigning_algorithm: PKCS1v15-SHA224", m)
		harness.Write(t, minion.Dir, map[string]string{"pki/master_sign.pub": harness.Read(t, m.Path("pki/master_sign.pub"))})
		ids = append(ids, minion.Start().ID)
	}
	m.AwaitPing(ids...)
	m.AwaitConnected(len(ids))
}
