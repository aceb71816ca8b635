package integration

import (
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// After a takeover above, a wave can come to another master of a site while the first is still sending it.
func TestASiteSendsARepeatedWaveOnlyToMinionsThatNoMasterWasGiven(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	startAll(masters)
	harness.AwaitCluster(masters...)
	given, fresh := simulate(masters[1], "given"), simulate(masters[1], "fresh")
	harness.Check(t, given.SignIn(t.Context()))
	join(t, masters[1], fresh)
	masters[0].AwaitRun(0, "given", "salt-key", "-l", "accepted")
	const jid = "20270102030405060708"
	wave := func(m *harness.Node, again bool, timeout time.Duration, ids ...subject.MinionID) {
		conn, err := rpc.Dial(m.Path("run"))
		harness.Check(t, err)
		defer conn.Close()
		_, err = subject.Publish.CallNode(t.Context(), conn, conn.Home(), subject.JobRequest{
			JID: jid, Wave: true, Above: true, Resend: again, Timeout: timeout,
			Target: subject.ListTarget(ids), Function: wire.Marshal("test.ping"),
		})
		harness.Check(t, err)
	}
	wave(masters[0], false, time.Millisecond, "given")
	masters[0].Run("salt-run", "event.send", "copied", "{}").Want(0)
	harness.Await(t, "the copy", func() error { return masters[1].Run("natron", "events", "--all", "copied").Is(0, "copied") })
	subscribe(t, masters[1], given)
	masters[1].AwaitPing("given", "fresh")
	harness.Await(t, "the repeated wave", func() error { // it is held back while its master has just started
		wave(masters[1], true, time.Minute, "given", "fresh")
		return masters[1].Run("salt-run", "jobs.lookup_jid", jid).Is(0, "fresh")
	})
	masters[1].AwaitPing("given", "fresh")
	equal(t, "runs on the minion of the first wave", given.Runs(jid), 0)
	equal(t, "runs on the other", fresh.Runs(jid), 1)
}
