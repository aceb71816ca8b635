package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// verdict signs a minion in, and names the outcome.
func verdict(t *testing.T, minion *simulated.Minion, extra ...any) string {
	t.Helper()
	err := minion.SignIn(t.Context(), extra...)
	if refusal, ok := errors.AsType[simulated.Refusal](err); ok {
		return map[any]string{true: "pending", false: "refused", "full": "full"}[refusal.Ret]
	}
	harness.Check(t, err)
	return "accepted"
}

// keysOf returns a master's keys on one line.
func keysOf(m *harness.Node) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(m.Run("salt-key", "-L").Out, " Keys", "")), " ")
}

func awaitKeys(m *harness.Node, want string) {
	m.T.Helper()
	harness.Await(m.T, "the keys "+want, func() error {
		if got := keysOf(m); got != want {
			return errors.New(got)
		}
		return nil
	})
}

func TestEveryStateOfAKey(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "").Start()
	events := listen(t, m)
	web, impostor := simulate(m, "web.example"), simulate(m, "web.example")
	impostor.Key = simulated.NewPair()
	equal(t, "a new key", verdict(t, web), "pending")
	m.Run("natron", "why", "web.example").Want(1, "pending", "salt-key -a web.example")
	m.Type("n\n", "salt-key", "-a", "web*").Want(0, "Proceed? [n/Y]")
	equal(t, "after answering no", verdict(t, web), "pending")
	m.Type("\n", "salt-key", "-a", "web*").Want(0, "Key for minion web.example accepted.")
	equal(t, "after accepting", verdict(t, web), "accepted")
	equal(t, "another key under that id", verdict(t, impostor), "refused")
	equal(t, "the keys", keysOf(m), "Accepted: web.example Denied: web.example Unaccepted: Rejected:")
	equal(t, "the accepted file", strings.TrimSpace(harness.Read(t, m.Path("pki/minions/web.example"))), web.Key.Public.PEM)
	equal(t, "the denied file", strings.TrimSpace(harness.Read(t, m.Path("pki/minions_denied/web.example"))), impostor.Key.Public.PEM)

	closed, err := web.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	m.AwaitConnected(1)
	m.Run("salt-key", "-y", "--include-accepted", "-r", "web.example").Want(0)
	<-closed
	equal(t, "after rejecting", verdict(t, web), "refused")
	m.Run("salt-key", "-y", "-D").Want(0)
	equal(t, "after deleting", verdict(t, impostor), "pending")
	events.await("'act': 'pend'", "'act': 'denied'", "salt/key <> {'result': True, 'act': 'accept'", "salt/key <> {'result': True, 'act': 'delete'")
}

func TestEveryWayToAutosign(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "autosign_file: /sign\nautoreject_file: /reject\nautosign_grains_dir: /grains")
	harness.Write(t, m.Dir, map[string]string{
		"sign": "# comment\nexact\nglob-*\nre[0-9]+\n", "reject": "glob-bad\n", "grains/uuid": "1234\n", "pki/minions_autosign/ticket": "",
	})
	m.Start()
	for id, want := range map[string]string{"exact": "accepted", "exactly": "pending", "glob-1": "accepted", "re12": "accepted", "glob-bad": "refused", "ticket": "accepted"} {
		equal(t, id, verdict(t, simulate(m, id)), want)
	}
	equal(t, "a listed grain", verdict(t, simulate(m, "g1"), "autosign_grains", value.NewDict("uuid", 1234)), "accepted")
	equal(t, "another grain", verdict(t, simulate(m, "g2"), "autosign_grains", value.NewDict("uuid", "9")), "pending")
	m.Run("salt-key", "-y", "-d", "ticket").Want(0)
	equal(t, "a used ticket", verdict(t, simulate(m, "ticket")), "pending")
	harness.Check(t, os.Chmod(m.Path("sign"), 0o666))
	equal(t, "a file that anyone may write", verdict(t, simulate(m, "glob-2")), "pending")
	m.AwaitLog("chmod go-w")
}

func TestMaxMinions(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "max_minions: 2")
	minions := fleet(t, m, 2)
	equal(t, "a third", verdict(t, simulate(m, "third")), "full")
	equal(t, "one that is in", verdict(t, minions[0]), "accepted")
}

func TestHandEditsOfTheKeyFolders(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "").Start()
	a, b := simulate(m, "a"), simulate(m, "b")
	verdict(t, a)
	harness.Check(t, os.Rename(m.Path("pki/minions_pre/a"), m.Path("pki/minions/a")))
	harness.Write(t, m.Dir, map[string]string{"pki/minions/b": strings.ReplaceAll(b.Key.Public.PEM+"\n", "\n", "\r\n")})
	equal(t, "a moved file", verdict(t, a), "accepted")
	equal(t, "a copied file", verdict(t, b), "accepted")
	harness.Check(t, os.Remove(m.Path("pki/minions/a")))
	awaitKeys(m, "Accepted: b Denied: Unaccepted: Rejected:")
	equal(t, "a request after the removal", send(t, a, "_file_envs"), badLoad)

	verdict(t, a)
	m.Stop()
	m.Run("salt-key", "-y", "-a", "a").Want(0, "accepted")
	m.Run("salt-key", "-y", "-d", "b").Want(0, "deleted")
	equal(t, "after salt-key with no master", keysOf(m.Start()), "Accepted: a Denied: Unaccepted: Rejected:")

	for _, id := range []string{"c", "d", "e"} {
		verdict(t, simulate(m, id))
	}
	m.Run("salt-key", "-y", "-A").Want(0)
	m.Stop()
	harness.Check(t, os.RemoveAll(m.Path("pki/minions")))
	equal(t, "after the folder was lost", keysOf(m.Start()), "Accepted: Denied: Unaccepted: Rejected:")
	m.AwaitLog("vanished")
	m.Run("natron", "status").Want(1, "4 keys vanished", "natron restore-keys")
	verdict(t, simulate(m, "e"))
	m.Run("salt-key", "-y", "-d", "e").Want(0, "deleted") // which is meant
	m.Run("natron", "restore-keys", "--list").Prints(0, "a\nc\nd\n3 keys would be accepted again.\n")
	m.Run("natron", "restore-keys").Want(0, "3 keys accepted again")
	equal(t, "after they were put back", keysOf(m), "Accepted: a c d Denied: Unaccepted: Rejected:")
	m.Run("natron", "status").Want(0)
	equal(t, "a restored file", strings.TrimSpace(harness.Read(t, m.Path("pki/minions/a"))), a.Key.Public.PEM)

	m.Stop()
	harness.Check(t, errors.Join(os.Remove(m.Path("pki/master.pem")), os.Remove(m.Path("pki/master.pub"))))
	m.Run("salt-master").Want(1, "master.pem")
}

func TestDeletionsShareANewFleetKeyWhileJobsFlow(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "autosign_file: /sign").Start()
	harness.Write(t, m.Dir, map[string]string{"sign": "*"})
	minions := fleet(t, m, 120)
	harness.Write(t, m.Dir, map[string]string{"sign": ""})
	stays := minions[119]
	before, _ := stays.Keys()
	for i := range 100 {
		m.Run("salt-key", "-y", "-d", minions[i].ID).Want(0)
		if i%10 == 0 {
			m.Run("salt", "m011*", "test.ping").Want(0)
		}
	}
	harness.Await(t, "a fleet key that no deleted minion has", func() error {
		m.Run("salt", "*", "test.ping").Want(0)
		now, _ := stays.Keys()
		for _, gone := range minions[:100] {
			if held, _ := gone.Keys(); string(held.Text()) == string(now.Text()) {
				return fmt.Errorf("%s has it", gone.ID)
			}
		}
		return nil
	})
	now, _ := stays.Keys()
	equal(t, "the fleet key is new", string(now.Text()) != string(before.Text()), true)
	if changes := strings.Count(m.Log(), "changed the fleet key"); changes > 25 {
		t.Fatalf("%d changes of the fleet key for 100 deletions", changes)
	}
}
