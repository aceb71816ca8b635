package integration

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func TestFurtherFlagsAndRunners(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	minions, ids := layOut(t, []harness.Programs{harness.Natron(t)}, "a-", "mine_functions: {test.echo: [mined]}", m)
	more, moreIDs := layOut(t, []harness.Programs{harness.Natron(t)}, "b-", "", m)
	startAll(append(minions, more...))
	m.AwaitPing(ids[0], moreIDs[0])

	ids1, _ := pinged(m, "--subset", "1", "*")
	equal(t, "minions in a subset of one", len(strings.Fields(ids1)), 1)
	r := m.Run("salt", "-b", "1", "--batch-wait", "0.1", "--failhard", "*", "cmd.run", "exit 4").Want(4, "not started on b-natron")
	equal(t, "batches after a failure", strings.Count(r.Out, "Executing run"), 1)
	m.Run("salt", ids[0], "test.ping", "--out-file", m.Path("out")).Prints(0, "")
	equal(t, "the file of --out-file", harness.Read(t, m.Path("out")), "a-natron:\n    True\n")

	jid := m.Run("salt", ids[0], "test.sleep", "600", "--async").Want(0).JID()
	m.AwaitRun(0, jid, "salt-run", "jobs.active")
	m.Run("salt", ids[0], "saltutil.kill_job", jid).Want(0)
	m.AwaitRun(0, "a-natron: False", "salt-run", "jobs.exit_success", jid, "--out=txt")

	m.Run("salt-run", "cache.grains", ids[0], "--out=yaml").Want(0, "kernel: Linux")
	m.AwaitRun(0, "mined", "salt-run", "mine.get", "*", "test.echo")
	m.Run("salt-run", "cache.clear_all", "*").Want(0)
	m.Run("salt-run", "mine.get", "*", "test.echo", "--out=json").Prints(0, "{}\n")
	m.Run("salt-run", "mine.update", "*").Want(0)
	m.Run("salt-run", "mine.get", "*", "test.echo").Want(0, "mined")
	m.Run("salt-run", "saltutil.sync_all").Want(0)

	follower := m.Command(t.Context(), "salt-run", "state.event", "app/*", "count=1")
	output := watch(t, follower)
	harness.Await(t, "the event", func() error {
		m.Run("salt-run", "event.send", "app/ready", "{step: 1}").Want(0)
		return harness.Holds(output.String(), "app/ready\t{", `"step": 1`)
	})
	harness.Check(t, follower.Wait())

	var made struct{ Priv string }
	m.Run("salt-run", "salt.cmd", "saltutil.wheel", "key.gen_accept", "made", "--out=json").Want(0).JSON(&made)
	key, err := wire.ParsePrivateKey([]byte(made.Priv), "")
	harness.Check(t, err)
	equal(t, "the accepted key", strings.TrimSpace(harness.Read(t, m.Path("pki/minions/made"))), key.Public.PEM)
	equal(t, "the private key is stored", strings.Contains(m.Run("natron", "events", "--all").Want(0, "salt/key").Out, "PRIVATE KEY"), false)
}

func TestASignatureMadeBySaltKeyIsServed(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\nmaster_sign_pubkey: True\nmaster_use_pubkey_signature: True")
	m.Run("salt-master").Want(1, "salt-key --gen-signature")
	m.Run("salt-key", "--gen-signature", "--auto-create").Want(0)
	minion := harness.NewMinion(t, m.Programs, "web", "verify_master_pubkey_sign: True\nalways_verify_signature: True", m.Start())
	harness.Write(t, minion.Dir, map[string]string{"pki/master_sign.pub": harness.Read(t, m.Path("pki/master_sign.pub"))})
	m.AwaitPing(minion.Start().ID)
}

func TestPresenceEventsAndPingOnRotate(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "presence_events: True\nloop_interval: 1\nping_on_rotate: True")
	events := listen(t, m)
	minions := fleet(t, m, 2)
	events.await("salt/presence/present <> {'present': ['m0000', 'm0001']")
	m.Run("salt-key", "-y", "-d", "m0001").Want(0)
	events.await("salt/presence/change <> {'new': [], 'lost': ['m0001']")
	harness.Await(t, "a sign-in with no job", func() error { return harness.Holds(fmt.Sprint(minions[0].SignIns()), "2") })
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	var ports [2]string
	for i := range ports {
		l, err := net.Listen("tcp", "[::1]:0")
		if err != nil {
			t.Skipf("this host has no IPv6 loopback: %v", err)
		}
		_, ports[i], _ = net.SplitHostPort(l.Addr().String())
		harness.Check(t, l.Close())
	}
	m := startMaster(t, fmt.Sprintf("ipv6: True\ninterface: '::1'\nret_port: %s\npublish_port: %s", ports[0], ports[1]))
	web := simulated.New("web", "[::1]:"+ports[0])
	harness.Check(t, web.SignIn(t.Context()))
	_, err := web.Subscribe(t.Context(), "[::1]:"+ports[1])
	harness.Check(t, err)
	m.AwaitRun(0, "::1", "salt-run", "manage.present", "show_ip=True")
}

func TestTheMasterRunsAsItsUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can change its user")
	}
	m := harness.NewMaster(t, harness.Natron(t), "user: nobody\nauto_accept: True")
	harness.Check(t, os.Chmod(m.Dir, 0o755))
	m.Start()
	harness.Check(t, harness.Holds(harness.Read(t, fmt.Sprintf("/proc/%d/status", m.Pid())), "Uid:\t65534\t65534"))
	m.AwaitPing(fleet(t, m, 1)[0].ID)
}
