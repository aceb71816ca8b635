package integration

import (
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
