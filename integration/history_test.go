package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// copyFolders copies the folders of a master that is stopped, in the place of any that are there.
func copyFolders(t *testing.T, from, to string) {
	for _, folder := range []string{"cache", "pki"} {
		harness.Check(t, os.RemoveAll(filepath.Join(to, folder)))
		harness.Check(t, exec.Command("cp", "-a", filepath.Join(from, folder), to).Run())
	}
}

// awaitReceipt waits until a site knows that the top's rule has finished its marks.
func awaitReceipt(t *testing.T, site *harness.Node, marks uint64) {
	conn, err := rpc.Dial(site.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	read := func(log string) []store.Record {
		page, err := subject.ReadStore.Call(t.Context(), conn, subject.StoreQuery{Stream: log})
		harness.Check(t, err)
		return page.Records
	}
	harness.Await(t, "the receipt", func() error {
		finished := uint64(0)
		for _, row := range read(store.StateStream) {
			var fed subject.Fed
			if !strings.HasPrefix(row.Subject, subject.FedKind+".") || row.Decode(&fed) != nil {
				continue
			}
			for _, r := range read(store.EventsName) {
				for name, spans := range fed.Receipt {
					if strings.HasPrefix(name, "reactor") && r.ID.Boot == fed.Boot && strings.HasPrefix(r.Subject, "ev.mark.") && spans.Has(2*r.ID.N) {
						finished++
					}
				}
			}
		}
		if finished < marks {
			return fmt.Errorf("it covers %d marks", finished)
		}
		return nil
	})
}

func TestATopThatIsPutBackToASnapshotReactsToNothingTwice(t *testing.T) {
	t.Parallel()
	e, snapshot := layOutWorkingEstate(t), t.TempDir()
	startAll([]*harness.Node{e.top, e.site, e.syndic})
	awaitSite(e.top.Admit("ams"), "ams")
	e.top.Stop()
	copyFolders(t, e.top.Dir, snapshot)
	e.top.Start()
	mark(e.site, "since")
	awaitReceipt(t, e.site, 1)
	e.top.Kill()
	mark(e.site, "waiting")
	copyFolders(t, snapshot, e.top.Dir)
	awaitMarks(t, e.top.Start(), "since", "waiting")
	equal(t, "reactions since the snapshot", count(e.top, "echo/mark/waiting", "echo/*"), 1)
}

func TestASinkKeepsItsBacklogUnderANewNameAndSaysWhatARestoreSkips(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "event_return: rawfile_json\nrawfile_json.filename: @DIR@/sink")
	harness.Check(t, os.Mkdir(m.Path("sink"), 0o755)) // so that it cannot write
	mark(m.Start(), "waiting")
	m.Run("natron", "backup", m.Path("backup.tgz")).Want(0)
	m.Kill()
	harness.Check(t, os.Remove(m.Path("sink")))
	m.Configure("name", "bus: {name: another}")
	m.Start().Run("natron", "status").Want(0, "another")
	harness.Await(t, "the sink", func() error {
		text, _ := os.ReadFile(m.Path("sink"))
		return harness.Holds(string(text), "mark/waiting")
	})
	m.Stop()
	m.Run("natron", "restore", m.Path("backup.tgz")).Want(0)
	m.Start().AwaitRun(1, "has lost its place", "natron", "status")
	m.Run("natron", "events", "--all", "natron/missed").Want(0, "rawfile_json")
}

func TestMineFunctionsThatWereSentToDifferentMastersBothSurvive(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0], masters[1]
	web := join(t, a, simulate(a, "web"))
	send(t, web, "_mine", "data", value.NewDict("old", 0))
	b.AwaitRun(0, "old", "salt-run", "cache.mine", "tgt=web")
	b.Kill()
	send(t, web, "_mine", "data", value.NewDict("one", 1))
	send(t, web, "_mine_delete", "fun", "old")
	a.Kill()
	move(t, web, b.Start())
	send(t, web, "_mine", "data", value.NewDict("two", 2))
	for _, m := range []*harness.Node{a.Start(), b} {
		m.AwaitRun(0, `{"web": {"one": 1, "two": 2}}`, "salt-run", "cache.mine", "tgt=web", "--out=json", "--out-indent=-1")
	}
}

// Without its file of clocks a master cannot know which job serials its minions have seen.
func TestARestoredMasterChangesTheFleetKeyAndARestartedOneDoesNot(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	fleetKey := func() string {
		web := simulate(m, "web")
		harness.Check(t, web.SignIn(t.Context()))
		fleet, _ := web.Keys()
		harness.Check(t, os.Remove(m.Path("pki/minions/web")))
		return string(fleet.Text())
	}
	m.Configure("rotate", "rotate_aes_key: False")
	m.Kill()
	m.Start()
	first := fleetKey()
	m.Kill()
	m.Start()
	equal(t, "the key after a restart is the same", fleetKey() == first, true)
	m.Run("natron", "backup", m.Path("backup.tgz")).Want(0)
	m.Stop()
	m.Run("natron", "restore", m.Path("backup.tgz")).Want(0)
	m.Start()
	equal(t, "the key after a restore is the same", fleetKey() == first, false)
}

func TestOneAddressOfAnOutsideClusterGivesThreeReplicas(t *testing.T) {
	t.Parallel()
	address, _, _ := strings.Cut(harness.NewNATS(t).URL(), ",")
	harness.NewCluster(t, 1, "", "store_url: '"+address+"'")[0].Start()
	conn, err := nats.Connect(address)
	harness.Check(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	harness.Check(t, err)
	for _, name := range []string{store.StateStream, store.LogStream, store.EventsName} {
		stream, err := js.Stream(t.Context(), name)
		harness.Check(t, err)
		equal(t, "the replicas of "+name, stream.CachedInfo().Config.Replicas, 3)
	}
}
