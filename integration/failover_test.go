package integration

import (
	"encoding/base64"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
)

// overBothKinds runs a test with the native minion, and with one minion of each release in SALT_BINS.
func overBothKinds(t *testing.T, test func(t *testing.T, kinds []harness.Programs)) {
	t.Parallel()
	t.Run("native", func(t *testing.T) { t.Parallel(); test(t, []harness.Programs{harness.Natron(t)}) })
	t.Run("stock", func(t *testing.T) { t.Parallel(); test(t, harness.Salts(t)) })
}

// layOut prepares a minion of each kind, named after it.
func layOut(t testing.TB, kinds []harness.Programs, prefix, options string, masters ...*harness.Node) (minions []*harness.Node, ids []string) {
	for _, p := range kinds {
		id := prefix + strings.ReplaceAll(p.Name, ".", "-")
		minions, ids = append(minions, harness.NewMinion(t, p, id, options, masters...)), append(ids, id)
	}
	return minions, ids
}

func startAll(nodes []*harness.Node) {
	for _, n := range nodes {
		n.Start()
	}
}

// Two masters with their own keys and one signing key, under master_type: failover.
func TestFailoverBetweenSignedMasters(t *testing.T) {
	const options = "auto_accept: True\nmaster_sign_pubkey: True\nmaster_use_pubkey_signature: True\nmaster_pubkey_signature: my_signature"
	story := func(t *testing.T, kinds []harness.Programs, joined bool) {
		masters := harness.NewCluster(t, 2, options, "")
		a, b := masters[0], masters[1]
		harness.Check(t, simulated.NewPair().Write(b.Path("pki/master"), ""))
		signer := simulated.NewPair()
		for _, m := range masters {
			signature, err := signer.Sign("", []byte(harness.Read(t, m.Path("pki/master.pub"))))
			harness.Check(t, err)
			harness.Write(t, m.Dir, map[string]string{"pki/my_signature": base64.StdEncoding.EncodeToString(signature) + "\n", "pki/master_sign.pub": signer.Public.PEM})
			if !joined {
				m.Configure("bus", "")
			}
		}
		if a.Start(); joined {
			harness.Check(t, os.WriteFile(b.Path("pki/natron-bus.key"), []byte(harness.Read(t, a.Path("pki/natron-bus.key"))), 0o600))
		}
		b.Start()
		minions, ids := layOut(t, kinds, "v", "master_type: failover\nmaster_alive_interval: 3\nverify_master_pubkey_sign: True\n"+
			"retry_dns: 0\nmaster_tries: -1\nauth_tries: 1\nrecon_randomize: Tru", a, b)
		for _, minion := range minions {
			harness.Write(t, minion.Dir, map[string]string{"pki/master_sign.pub": signer.Public.PEM + "\n"})
			if minion.Start(); !minion.Programs.Stock() {
				minion.AwaitLog("recon_randomize")
			}
		}
		a.AwaitPing(ids...)
		if joined {
			b.AwaitPing(ids...)
		}
		for _, pair := range [][2]*harness.Node{{a, b}, {b, a}, {a, b}} {
			pair[0].Kill()
			pair[1].AwaitPing(ids...)
			pair[1].AwaitRun(0, ids[0], "salt", "-G", "kernel:Linux", "test.ping")
			pair[0].Start()
		}
		equal(t, "a minion was reported as stranded", strings.Contains(a.Log()+b.Log(), "cannot be served"), false)
	}
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		t.Run("one bus", func(t *testing.T) { story(t, kinds, true) })
		t.Run("separate masters", func(t *testing.T) { story(t, kinds, false) })
	})
}

// runOnce runs a job on all minions, and checks that each ran it once.
func runOnce(t *testing.T, m *harness.Node, minions []*harness.Node) {
	t.Helper()
	marks := t.TempDir()
	m.Run("salt", "*", "cmd.run", "echo -n x >> "+marks+"/{{ grains.id }}", "template=jinja", "-t", "30").Want(0)
	m.Run("salt", "*", "test.ping", "-t", "30").Want(0)
	for _, minion := range minions {
		equal(t, "runs on "+minion.ID, harness.Read(t, marks, minion.ID), "x")
	}
}

func TestMinionsThatHoldBothMasters(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		masters := startCluster(t, 2, "auto_accept: True", "")
		minions, ids := layOut(t, kinds, "v", "", masters...)
		startAll(minions)
		for _, id := range ids {
			masters[0].AwaitRun(0, "; and ", "natron", "why", id)
		}
		runOnce(t, masters[0], minions)
		masters[0].Kill()
		runOnce(t, masters[1], minions)
	})
}

func TestOneAddressInFrontOfBothMasters(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		masters := startCluster(t, 2, "auto_accept: True", "")
		front := &harness.Node{Address: harness.Address()}
		for _, port := range []string{":" + harness.RetPort, ":" + harness.PublishPort} {
			harness.NewProxy(t, front.Address+port, masters[0].Address+port, masters[1].Address+port).CloseIdle(14 * time.Second)
		}
		minions, ids := layOut(t, kinds, "v", "", front)
		startAll(minions)
		masters[0].AwaitPing(ids...)
		connected := masters[0].Run("natron", "why", ids[0], "--out=txt").Want(0).Out
		idle, err := net.Dial("tcp", front.Address+":"+harness.RetPort)
		harness.Check(t, err)
		_, _ = io.Copy(io.Discard, idle) // until the balancer has closed what is idle
		since := connected[strings.Index(connected, "connected to"):][:80]
		masters[0].Run("natron", "why", ids[0], "--out=txt").Want(0, since)
		runOnce(t, masters[1], minions)
		masters[1].Kill()
		masters[0].AwaitPing(ids...)
	})
}

func TestAReplacedMasterKeyStrandsNobodyInSilence(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		m := startMaster(t, "")
		minions, ids := layOut(t, kinds, "v", "", m)
		startAll(minions)
		m.AwaitPing(ids...)
		m.Stop()
		harness.Check(t, errors.Join(simulated.NewPair().Write(m.Path("pki/master"), ""), os.Remove(m.Path("pki/natron-bus.key"))))
		events := listen(t, m.Start())
		for i, id := range ids {
			events.await("natron/minion/" + id + "/stranded")
			m.Run("natron", "why", id).Want(1, "it trusts another master key")
			minions[i].AwaitLog("The master key has changed")
		}
		m.Run("salt", ids[0], "test.ping", "-t", "1").Want(1, "it trusts another master key", "delete minion_master.pub")
		for _, minion := range minions {
			harness.Check(t, os.Remove(minion.Path("pki/minion_master.pub")))
		}
		m.AwaitPing(ids...)
		m.AwaitRun(0, "connected", "natron", "why", ids[0])
	})
}

func TestRotatingTheMasterKey(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		masters := startCluster(t, 2, "auto_accept: True", "")
		a, b := masters[0], masters[1]
		online, ids := layOut(t, kinds, "on-", "sign_pub_messages: True", a)
		offline, offlineIDs := layOut(t, kinds[:1], "off-", "", b)
		startAll(append(online, offline...))
		a.AwaitPing(append(ids, offlineIDs...)...)
		offline[0].Kill()
		a.AwaitConnected(len(ids))
		oldKey, oldBusKey := harness.Read(t, a.Path("pki/master.pub")), harness.Read(t, a.Path("pki/natron-bus.key"))

		b.Run("natron", "rotate-key").Want(0, "stranded if it is retired now", offlineIDs[0]+": disconnected since")
		a.Run("natron", "rotate-key", "--retire").Want(1, offlineIDs[0])
		a.AwaitPing(ids...)
		b.Kill()
		harness.AwaitCluster(a, b.Start())
		offline[0].Start()
		a.AwaitRun(0, "Finish with", "natron", "rotate-key", "--status")
		a.Run("natron", "rotate-key", "--retire").Want(0, "The old key is retired")

		newKey := harness.Read(t, a.Path("pki/master.pub"))
		equal(t, "the key is new", newKey != oldKey, true)
		equal(t, "the bus key is new", harness.Read(t, a.Path("pki/natron-bus.key")) != oldBusKey, true)
		for _, file := range []string{"pki/master.pub", "pki/natron-bus.key"} {
			equal(t, file+" of the other master", harness.Read(t, b.Path(file)), harness.Read(t, a.Path(file)))
		}
		for _, minion := range append(online, offline...) {
			equal(t, "the pinned key", strings.TrimSpace(harness.Read(t, minion.Path("pki/minion_master.pub"))), strings.TrimSpace(newKey))
		}
		b.AwaitPing(append(ids, offlineIDs...)...)
		b.Run("salt", "*", "saltutil.refresh_pillar", "wait=True").Want(0)
	})
}

func TestStatusWarnsOfMastersWithKeysOfTheirOwn(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "", "")
	a, b := masters[0], masters[1]
	harness.Check(t, simulated.NewPair().Write(b.Path("pki/master"), ""))
	a.Start()
	harness.Write(t, b.Dir, map[string]string{"pki/natron-bus.key": harness.Read(t, a.Path("pki/natron-bus.key"))})
	b.Start()
	a.AwaitRun(1, "different keys and no common signing key", "natron", "status")

	signer := simulated.NewPair()
	for _, m := range masters {
		m.Stop()
		harness.Check(t, signer.Write(m.Path("pki/master_sign"), ""))
		m.Configure("sign", "master_sign_pubkey: True")
		m.Start()
	}
	a.AwaitRun(0, "MASTER", "natron", "status")
}
