package minion

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

const failover = "master_type: failover\nrecon_default: 100\nrecon_max: 200\n"

// TestFailover has masters that share nothing but their key, so a ping shows which one the minion holds.
func TestFailover(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "timeout: 1\ngather_job_timeout: 1"), newMaster(t, "timeout: 1\ngather_job_timeout: 1").Start()
	minion := harness.NewMinion(t, native(t), "web1", failover+"master_alive_interval: 2\nrecon_randomize: Tru", a, b).Start()
	b.AwaitPing("web1") // its first master is down
	minion.AwaitLog("recon_randomize is 'Tru', which is neither True nor False")

	a.Start()
	b.Signal(syscall.SIGSTOP) // no socket closes
	a.AwaitPing("web1")
	minion.AwaitLog("has answered no heartbeat for 3s")
	b.Signal(syscall.SIGCONT)

	for _, turn := range [][2]*harness.Node{{a, b}, {b, a}, {a, b}} {
		turn[0].Kill()
		turn[1].AwaitPing("web1")
		turn[0].Start()
	}
}

func TestFailback(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, ""), newMaster(t, "").Start()
	minion := harness.NewMinion(t, native(t), "web1", failover+"master_failback: True\nmaster_failback_interval: 0.2", a, b).Start()
	b.AwaitPing("web1")
	minion.Run("salt-call", "pillar.items").Want(0) // salt-call passes over the first master too
	a.Start().AwaitPing("web1")
	b.AwaitConnected(0)
}

func TestSeveralMastersHaveOneMinion(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "").Start(), newMaster(t, "").Start()
	harness.Write(t, a.Dir, map[string]string{"states/who": "from a"})
	harness.Write(t, b.Dir, map[string]string{"states/who": "from b"})
	minion := harness.NewMinion(t, native(t), "web1", `
mine_functions: {test.echo: [mined]}
schedule: {once: {function: cmd.run, args: ['echo >> @DIR@/scheduled'], days: 1}}`, a, b).Start()
	for master, text := range map[*harness.Node]string{a: "from a", b: "from b"} {
		master.AwaitPing("web1")
		master.Run("salt", "web1", "cp.get_file_str", "salt://who").Want(0, text)
		master.AwaitRun(0, "mined", "salt-run", "mine.get", "*", "test.echo")
	}
	awaitFile(minion, "scheduled", "\n")
	a.Kill()
	b.Run("salt", "web1", "test.ping").Want(0)
	if runs := lines(minion, "scheduled"); runs != 1 {
		t.Errorf("the scheduled job ran %d times", runs)
	}
}

// TestOneRunForEachJob reaches one master by two addresses, as behind two balancers. Salt's master sends each job down both.
func TestOneRunForEachJob(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Newest(t), "auto_accept: True\nworker_threads: 3").Start()
	second := &harness.Node{Address: harness.Address()}
	for _, port := range []string{harness.PublishPort, harness.RetPort} {
		harness.NewProxy(t, second.Address+":"+port, m.Address+":"+port)
	}
	minion := harness.NewMinion(t, native(t), "web1", "log_level: info", m, second).Start()
	minion.AwaitLog("connected to master "+m.Address, "connected to master "+second.Address)
	m.AwaitPing("web1")
	jid := m.Run("salt", "web1", "test.echo", "once", "--show-jid", "-t", "60").Want(0, "once").JID()
	m.AwaitPing("web1")
	if runs := strings.Count(minion.Log(), "running a job jid="+jid); runs != 1 {
		t.Errorf("the job ran %d times", runs)
	}
}

func TestAReturnWaitsOnDisk(t *testing.T) {
	t.Parallel()
	m, minion := pair(t, "recon_default: 100\nrecon_max: 200\nreturn_retry_timer: 1\nreturn_retry_timer_max: 1", nil)
	jid := m.Run("salt", "--async", "web1", "cmd.run", waitFor(minion)).Want(0).JID()
	awaitFile(minion, "started", "\n")
	m.Kill()
	harness.Write(t, minion.Dir, map[string]string{"go": ""})
	minion.AwaitLog("a return waits on disk")
	awaitReturns(minion, 1)
	minion.Kill()
	harness.Write(t, minion.Dir, map[string]string{"cache/returns/0-torn.return": "\x82"})
	minion.Start()
	m.Start().AwaitRun(0, "finished", "salt-run", "jobs.lookup_jid", jid)
	awaitReturns(minion, 0)
	minion.AwaitLog("a stored return is damaged")
	if runs := lines(minion, "started"); runs != 1 {
		t.Errorf("the job ran %d times", runs)
	}
}

func TestAReturnGoesToTheSurvivor(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0].Start(), masters[1].Start()
	minion := harness.NewMinion(t, native(t), "web1", failover, a, b).Start()
	b.AwaitPing("web1")
	jid := b.Run("salt", "--async", "web1", "cmd.run", waitFor(minion)).Want(0).JID()
	awaitFile(minion, "started", "\n")
	a.Kill()
	harness.Write(t, minion.Dir, map[string]string{"go": ""})
	b.AwaitRun(0, "finished", "salt-run", "jobs.lookup_jid", jid)
}

// rekey gives a stopped master another key pair.
func rekey(m *harness.Node, key *wire.PrivateKey) {
	harness.Check(m.T, os.RemoveAll(m.Path("pki")))
	harness.Check(m.T, os.RemoveAll(m.Path("cache")))
	harness.Check(m.T, os.Mkdir(m.Path("pki"), 0o700))
	harness.Check(m.T, key.Write(m.Path("pki/master"), ""))
}

func newKey(t *testing.T) *wire.PrivateKey {
	key, err := wire.GenerateKey(2048)
	harness.Check(t, err)
	return key
}

func finger(m *harness.Node) string {
	var all map[string]map[string]string
	m.Run("salt-key", "-F", "master", "--out=json").Want(0).JSON(&all)
	return all["local"]["master.pub"]
}

func TestAChangedMasterKey(t *testing.T) {
	t.Parallel()
	m, minion := pair(t, "recon_default: 100\nrecon_max: 200\nacceptance_wait_time: 0.2", nil)
	old, pinned, other := finger(m), harness.Read(t, minion.Path("pki/minion_master.pub")), newKey(t)
	restart := func(key *wire.PrivateKey) {
		m.Kill()
		rekey(m, key)
		m.Start()
	}
	const sentence = "The master key has changed, the salt master could have been subverted"
	restart(other)
	told := []string{sentence, old, finger(m), minion.Path("pki/minion_master.pub"), "delete that file"}
	minion.AwaitLog(told...)
	minion.Run("salt-call", "test.ping").Want(1, told...)
	if harness.Read(t, minion.Path("pki/minion_master.pub")) != pinned {
		t.Fatal("the minion has trusted an unsigned key")
	}

	restart(harness.SharedKey())
	m.AwaitPing("web1")

	restart(other)
	harness.Await(t, "a second refusal", func() error { return harness.Holds(strings.Replace(minion.Log(), sentence, "", 1), sentence) })
	harness.Check(t, os.Remove(minion.Path("pki/minion_master.pub")))
	m.AwaitPing("web1")
}

func TestWhichMasterKeysAreTrusted(t *testing.T) {
	t.Parallel()
	signing, plain := newMaster(t, "master_sign_pubkey: True").Start(), newMaster(t, "").Start()
	second := newMaster(t, "master_sign_pubkey: True")
	rekey(second, newKey(t))
	for _, name := range []string{"pki/master_sign.pem", "pki/master_sign.pub"} {
		harness.Write(t, second.Dir, map[string]string{name: harness.Read(t, signing.Path(name))})
	}
	second.Start()
	minion := harness.NewMinion(t, native(t), "web1", "", signing)
	call := func(m *harness.Node, options string) harness.Result {
		minion.Configure("test", options)
		return minion.Run("salt-call", "--master", m.Address, "test.ping")
	}
	const verify = "verify_master_pubkey_sign: True\n"
	call(signing, "master_finger: '"+finger(second)+"'").Want(42, "Does not match the authenticating master's key", finger(signing))
	call(signing, verify).Want(1, "the signing key cannot be read")
	harness.Write(t, minion.Dir, map[string]string{"pki/master_sign.pub": newKey(t).Public.PEM})
	call(signing, verify).Want(1, "is not signed by")
	harness.Write(t, minion.Dir, map[string]string{"pki/master_sign.pub": harness.Read(t, signing.Path("pki/master_sign.pub"))})
	call(plain, verify).Want(1, "the master sends no signature")
	call(signing, verify+"master_finger: '"+finger(signing)+"'").Want(0)
	call(plain, verify).Want(0) // its key is now the pinned one
	call(plain, verify+"always_verify_signature: True").Want(1, "the master sends no signature")
	call(second, "").Want(1, "The master key has changed")
	call(second, verify).Want(0)
}

func TestAcceptanceAndRejection(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "").Start()
	const quick = "acceptance_wait_time: 0.2\n"
	patient := harness.NewMinion(t, native(t), "patient", quick+"rejected_retry: True", m).Start()
	quitter := harness.NewMinion(t, native(t), "quitter", quick, m).Start()
	for _, minion := range []*harness.Node{patient, quitter} {
		minion.AwaitLog("The Salt Master has cached the public key for this node")
		minion.Run("salt-call", "test.ping").Want(1, "salt-key -a "+minion.ID)
		m.Run("salt-key", "-y", "-r", minion.ID).Want(0)
		minion.AwaitLog("The Salt Master has rejected this minion's public key")
	}
	quitter.Run("salt-call", "test.ping").Want(77)
	harness.Await(t, "the rejected minion to exit", func() error {
		if quitter.Running() {
			return os.ErrExist
		}
		return nil
	})
	m.Run("salt-key", "-y", "-a", "patient", "--include-rejected").Want(0)
	m.AwaitPing("patient")
}

func TestSaltCallGivesUpAfterItsTries(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "").Start()
	silent := &harness.Node{Address: harness.Address()}
	proxy := harness.NewProxy(t, silent.Address+":"+harness.RetPort, m.Address+":"+harness.RetPort)
	proxy.Stall()
	minion := harness.NewMinion(t, native(t), "web1", "auth_timeout: 0.2\nauth_tries: 2\nmaster_tries: 3\nacceptance_wait_time: 0.1", silent)
	minion.Run("salt-call", "test.ping").Want(1, silent.Address, "did not answer the sign-in")
	if tries := proxy.Accepted(); tries != 6 {
		t.Errorf("%d sign-ins, want 6", tries)
	}
}
