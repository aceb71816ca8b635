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

func TestASiteTakesARepeatedOrderOnlyIfNoMasterHasHadIt(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	routes := harness.NewRoutes(masters...)
	startAll(masters)
	harness.AwaitCluster(masters...)
	web := join(t, masters[0], simulate(masters[0], "web"))
	subscribe(t, masters[1], web)
	masters[1].AwaitRun(0, "; and ", "natron", "why", "web")
	order := func(m *harness.Node, jid string, again bool) error {
		conn, err := rpc.Dial(m.Path("run"))
		harness.Check(t, err)
		defer conn.Close()
		_, err = subject.Publish.CallNode(t.Context(), conn, conn.Home(), subject.JobRequest{
			JID: jid, Above: true, Resend: again, Timeout: time.Minute,
			Target: subject.ListTarget([]subject.MinionID{"web"}), Function: wire.Marshal("test.ping"),
		})
		return err
	}
	const sent, unsent = "20270102030405060708", "20270102030405060709"
	routes.Of(masters[0], (*harness.Proxy).Cut)
	harness.Check(t, order(masters[0], sent, false))
	masters[0].AwaitRun(0, "web", "salt-run", "jobs.lookup_jid", sent)
	equal(t, "a repeat beyond a partition", rpc.CodeOf(order(masters[1], sent, true)), rpc.UnknownOutcome)

	routes.Of(masters[0], (*harness.Proxy).Heal)
	for _, jid := range []string{sent, unsent} {
		harness.Await(t, "the repeat to be taken", func() error { return order(masters[1], jid, true) })
		masters[1].AwaitRun(0, "web", "salt-run", "jobs.lookup_jid", jid)
	}
	masters[1].AwaitPing("web")
	equal(t, "runs of the job that was sent", web.Runs(sent), 1)
	equal(t, "runs of the other", web.Runs(unsent), 1)
}
