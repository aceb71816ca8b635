package integration

import (
	"cmp"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// order gives a site's master a test.ping for some minions, as the level above does.
func order(t *testing.T, m *harness.Node, request subject.JobRequest, ids ...subject.MinionID) error {
	request.Above = true
	return publishPing(t, m, request, ids...)
}

func publishPing(t *testing.T, m *harness.Node, request subject.JobRequest, ids ...subject.MinionID) error {
	conn, err := rpc.Dial(m.Path("run"))
	if err != nil {
		return err
	}
	defer conn.Close()
	request.Timeout = cmp.Or(request.Timeout, time.Minute)
	request.Target, request.Function = subject.ListTarget(ids), wire.Marshal("test.ping")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	_, err = subject.Publish.CallNode(ctx, conn, conn.Home(), request)
	return err
}

// pairWithSharedMinion starts two masters whose routes can be cut, and the minion web, which is connected to both.
func pairWithSharedMinion(t *testing.T) ([]*harness.Node, harness.Routes, *simulated.Minion) {
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	routes := harness.NewRoutes(masters...)
	startAll(masters)
	harness.AwaitCluster(masters...)
	web := join(t, masters[0], simulate(masters[0], "web"))
	subscribe(t, masters[1], web)
	masters[1].AwaitRun(0, "; and ", "natron", "why", "web")
	return masters, routes, web
}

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
	harness.Check(t, order(t, masters[0], subject.JobRequest{JID: jid, Wave: true, Timeout: time.Millisecond}, "given"))
	subscribe(t, masters[1], given)
	masters[1].AwaitPing("given", "fresh")
	harness.Await(t, "the repeated wave", func() error { // it is held back while its master has just started
		harness.Check(t, order(t, masters[1], subject.JobRequest{JID: jid, Wave: true, Resend: true}, "given", "fresh"))
		return masters[1].Run("salt-run", "jobs.lookup_jid", jid).Is(0, "fresh")
	})
	masters[1].AwaitPing("given", "fresh")
	equal(t, "runs on the minion of the first wave", given.Runs(jid), 0)
	equal(t, "runs on the other", fresh.Runs(jid), 1)
}

// A master can take over a batch with its whole journal, and yet lack the driver's record of whom it has written to.
func TestAMasterThatMayLackDeliveriesRepeatsNoWave(t *testing.T) {
	t.Parallel()
	masters, routes, web := pairWithSharedMinion(t)
	const jid = "20270102030405060708"
	masters[1].Stop()
	harness.Check(t, publishPing(t, masters[0], subject.JobRequest{JID: jid, Wave: true}, "web"))
	masters[0].AwaitRun(0, "web", "salt-run", "jobs.lookup_jid", jid)
	routes.Of(masters[0], (*harness.Proxy).Cut)
	masters[0].Kill()
	heir := masters[1].Start()
	again, next := join(t, heir, web.Twin(heir.Address+":"+harness.RetPort)), join(t, heir, simulate(heir, "next"))

	harness.Check(t, publishPing(t, heir, subject.JobRequest{JID: jid, Wave: true, Resend: true}, "web"))
	harness.Check(t, publishPing(t, heir, subject.JobRequest{JID: jid, Wave: true}, "next"))
	heir.AwaitRun(0, "next", "salt-run", "jobs.lookup_jid", jid)
	heir.AwaitPing("next", "web")
	equal(t, "runs of the repeated wave", again.Runs(jid), 0)
	equal(t, "runs of the next wave", next.Runs(jid), 1)
}

// A batch can outlive its job's record. A wave's then takes its place.
func TestALaterWaveBringsReturnsFromAnySite(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	join(t, top.Node, simulate(top.Node, "here"))
	join(t, ams.Node, simulate(ams.Node, "there"))
	top.AwaitPing("here", "there")
	const jid = "20270102030405060708"
	for _, id := range []string{"here", "there"} {
		harness.Check(t, publishPing(t, top.Node, subject.JobRequest{JID: jid, Wave: true}, id))
		top.AwaitRun(0, `"`+id+`": true`, "salt-run", "jobs.lookup_jid", jid, "--out=json")
	}
}

func TestASiteTakesARepeatedOrderOnlyIfNoMasterHasHadIt(t *testing.T) {
	t.Parallel()
	masters, routes, web := pairWithSharedMinion(t)
	const sent, unsent = "20270102030405060708", "20270102030405060709"
	routes.Of(masters[0], (*harness.Proxy).Cut)
	harness.Check(t, order(t, masters[0], subject.JobRequest{JID: sent}, "web"))
	masters[0].AwaitRun(0, "web", "salt-run", "jobs.lookup_jid", sent)
	equal(t, "a repeat beyond a partition", rpc.CodeOf(order(t, masters[1], subject.JobRequest{JID: sent, Resend: true}, "web")), rpc.UnknownOutcome)

	routes.Of(masters[0], (*harness.Proxy).Heal)
	for _, jid := range []string{sent, unsent} {
		harness.Await(t, "the repeat to be taken", func() error { return order(t, masters[1], subject.JobRequest{JID: jid, Resend: true}, "web") })
		masters[1].AwaitRun(0, "web", "salt-run", "jobs.lookup_jid", jid)
	}
	masters[1].AwaitPing("web")
	equal(t, "runs of the job that was sent", web.Runs(sent), 1)
	equal(t, "runs of the other", web.Runs(unsent), 1)
}

func TestASiteSendsNoRepeatedWaveWhileAnotherMastersRecordsAreHeldUp(t *testing.T) {
	t.Parallel()
	masters, routes, web := pairWithSharedMinion(t)
	const jid = "20270102030405060708"
	routes.Of(masters[0], (*harness.Proxy).Stall)
	var both sync.WaitGroup
	for i, m := range masters {
		both.Go(func() {
			if err := order(t, m, subject.JobRequest{JID: jid, Wave: true, Resend: i == 1}, "web"); err != nil {
				t.Error(err)
			}
		})
	}
	both.Wait()
	routes.Of(masters[0], (*harness.Proxy).Heal)
	masters[1].AwaitRun(0, "web", "salt-run", "jobs.lookup_jid", jid)
	masters[1].AwaitPing("web")
	equal(t, "runs", web.Runs(jid), 1)
}
