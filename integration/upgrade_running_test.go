package integration

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

var releaseBinary = flag.String("release", "", "the natron binary of the last release, from which to upgrade a running estate")

// It goes by the steps of CHANGELOG.md.
func TestARunningPairAndSiteAreUpgraded(t *testing.T) {
	if *releaseBinary == "" {
		t.Skip("run it with -release FILE")
	}
	old := harness.Programs{Name: "natron", Dir: t.TempDir()}
	for _, name := range []string{"natron", "salt", "salt-key", "salt-run", "salt-master", "salt-minion", "salt-syndic"} {
		harness.Check(t, os.Symlink(*releaseBinary, filepath.Join(old.Dir, name)))
	}
	pair := harness.NewCluster(t, 2, "auto_accept: True\norder_masters: True", "")
	ams := harness.NewCluster(t, 1, "auto_accept: True", "")[0]
	syndic := harness.NewSyndic(ams, "ams", harness.NewWAN(pair...).Address)
	minions := []*harness.Node{harness.NewMinion(t, old, "web", "", pair...), harness.NewMinion(t, old, "db", "", ams)}
	daemons := slices.Concat(pair, []*harness.Node{ams, syndic})
	for _, n := range slices.Concat(daemons, minions) {
		n.Programs = old
		n.Start()
	}
	pair[0].AwaitPing("db", "web")
	jid := pair[0].Run("salt", "*", "test.echo", "before", "--show-jid").Want(0).JID()
	var marks []string
	markAll := func() {
		for _, m := range daemons[:3] {
			marks = append(marks, fmt.Sprint("m", len(marks)))
			mark(m, marks[len(marks)-1])
		}
	}
	for _, n := range daemons {
		markAll()
		n.Stop()
		n.Programs = harness.Natron(t)
		n.Start()
	}
	harness.AwaitCluster(pair...)
	markAll()
	for _, m := range pair {
		awaitSite(m, "ams")
		m.AwaitPing("db", "web")
		for _, name := range marks {
			m.AwaitRun(0, "mark/"+name, "natron", "events", "--all", "mark/"+name)
		}
		awaitMarks(t, m, marks...)
		equal(t, "returns from before", strings.Count(m.Run("salt-run", "jobs.lookup_jid", jid).Want(0).Out, "before"), 2)
		m.AwaitRun(0, "ams", "natron", "status")
	}
}
