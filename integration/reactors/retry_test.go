package reactors

import (
	"os"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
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
