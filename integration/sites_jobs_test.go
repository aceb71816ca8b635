package integration

import (
	"slices"
	"testing"
)

func TestAJobsNamesKeepTheirMeaningWhenAnIDMovesToAnotherSite(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	web := simulate(ams.Node, "web")
	web.Run = never(t)
	join(t, ams.Node, web)
	top.AwaitPing("web")
	jid := top.Run("salt", "web", "my.job", "--async").Want(0).JID()
	awaitStates(top.Node, jid, "web: running")
	join(t, top.Node, simulate(top.Node, "web"))
	top.AwaitRun(0, "web@ams", "salt", "web", "--preview-target")
	awaitStates(top.Node, jid, "web: running")
}

func TestAQueuedJobOutlivesItsMasterAndReachesASiteThatComesBackInPart(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 2, "", top)
	web := join(t, ams.Node, simulate(ams.Node, "web"))
	top.AwaitPing("web")
	for _, n := range slices.Concat(ams.syndics, ams.masters) {
		n.Stop()
	}
	top.AwaitRun(1, "site ams unreachable", "natron", "status")
	jid := top.Run("salt", "web", "test.ping", "--async", "--queue-for", "1h").Want(0).JID()
	top.Stop()
	top.Start()
	ams.Start()
	subscribe(t, ams.Node, web)
	ams.syndics[0].Start()
	top.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
	equal(t, "runs", web.Runs(jid), 1)
}
