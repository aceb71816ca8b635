package reactors

import (
	"fmt"
	"os"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestARetryLeavesOutWhatAnEarlierOneHasDone(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "", nil).start()
	minions := m.native("a", "b")
	deploy := "cd {{ opts.root_dir }}; echo run >> runs; while [ -e hold ]; do sleep 0.05; done; test -e mended"
	first := m.Run("salt", "--show-jid", "*", "cmd.run", deploy, "template=jinja").Want(1).JID()

	harness.Write(t, minions[0].Dir, map[string]string{"mended": ""})
	second := m.Run("salt", "--show-jid", "-b", "1", "--retry", first).Want(1, "retrying on 2 minions").JID()

	harness.Write(t, minions[1].Dir, map[string]string{"mended": "", "hold": ""})
	third := m.Run("salt", "--async", "--retry", first).
		Want(0, "the retry "+second+" has succeeded there: a", "retrying on 1 minion: b").JID()
	harness.Await(t, "the third run", func() error { return same(harness.Read(t, minions[1].Path("runs")), "run\nrun\nrun\n") })
	m.AwaitRun(0, "the retry "+third+" is running or queued there: b", "salt", "--retry", first)

	harness.Check(t, os.Remove(minions[1].Path("hold")))
	for _, jid := range []string{first, second} {
		m.AwaitRun(0, "the retry "+third+" has succeeded there: b", "salt", "--retry", jid)
	}
	equal(t, "the runs on a", harness.Read(t, minions[0].Path("runs")), "run\nrun\n")
	equal(t, "the runs on b", harness.Read(t, minions[1].Path("runs")), "run\nrun\nrun\n")
}

func TestRetriesThatStartAtOnceRunOnce(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "", nil)
	startAll(a, b)
	c := newCrew(a, "x")
	b.AwaitPing("x")
	conn, err := rpc.Dial(b.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	ctx, root := t.Context(), subject.Caller{User: "root"}
	for _, size := range []string{"--batch-size=1", "--timeout=60"} {
		failed := a.Run("salt", "--show-jid", "x", "fails", "x").Want(1).JID()
		c.ran("fails x")
		b.AwaitRun(0, "x:", "salt-run", "jobs.lookup_jid", failed)
		plan, err := subject.PlanRetry.Call(ctx, conn, subject.RolloutQuery{Caller: root, JID: failed})
		harness.Check(t, err)
		plan.Job.Caller, plan.Job.Target = root, subject.ListTarget(plan.Failed)
		batch, err := subject.PrepareBatch.Call(ctx, conn, subject.BatchRequest{Job: plan.Job, Options: subject.BatchOptions{Size: "1"}})
		harness.Check(t, err)

		a.Run("salt", "--retry", failed, size).Want(1, "retrying on 1 minion")
		_, asJob := subject.Publish.Call(ctx, conn, plan.Job)
		_, asBatch := subject.StartBatch.Call(ctx, conn, batch)
		for _, err := range []error{asJob, asBatch} {
			harness.Check(t, harness.Holds(fmt.Sprint(err), "another retry of the job "+failed))
		}
		c.ran("fails x")
	}

	// Neither of these has a record yet, so only the claims keep them apart.
	onA, err := rpc.Dial(a.Path("run"))
	harness.Check(t, err)
	defer onA.Close()
	_, err = subject.ClaimRetry.Call(ctx, onA, subject.RetryClaim{JID: "2", First: "1"})
	harness.Check(t, err)
	_, err = subject.ClaimRetry.Call(ctx, conn, subject.RetryClaim{JID: "3", First: "1"})
	harness.Check(t, harness.Holds(fmt.Sprint(err), "another retry of the job 1"))
}
