package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

// damage changes one byte in the first block of a stream, at the last place that holds text.
func damage(t *testing.T, m *harness.Node, stream, text string) {
	t.Helper()
	path := m.Path("cache/natron/jetstream/$G/streams/" + stream + "/msgs/1.blk")
	at := bytes.LastIndex([]byte(harness.Read(t, path)), []byte(text))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	harness.Check(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte("?"), int64(at))
	harness.Check(t, err)
}

func echo(m *harness.Node, text string) (jid string) {
	return m.Run("salt", "web", "test.echo", text, "--show-jid").Want(0).JID()
}

func TestALoneMasterServesOnADamagedStore(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	web := fleetOf(t, m, simulate(m, "web"))[0]
	before, _, after := echo(m, "before"), echo(m, "unlucky"), echo(m, "after")
	m.Kill()
	damage(t, m, "LOG", "unlucky")
	damage(t, m, "STATE", "BEGIN PUBLIC KEY")
	m.Configure("accept", "auto_accept: False")
	m.Start().AwaitLog("the store is damaged", "stream=LOG", "stream=STATE")
	subscribe(t, m, web)
	m.AwaitPing("web")
	for _, jid := range []string{before, after} {
		m.AwaitRun(0, "web:", "salt-run", "jobs.lookup_jid", jid)
	}
	m.AwaitRun(1, "has been refilled", "natron", "status")
}

func TestDamageUnderARunningMasterIsRefilledFromItsPeer(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0], masters[1]
	fleetOf(t, a, simulate(a, "web"))
	jids := []string{echo(a, "before"), echo(a, "unlucky"), echo(a, "after")}
	b.AwaitRun(0, "web:", "salt-run", "jobs.lookup_jid", jids[2])
	damage(t, b, "LOG", "unlucky")
	b.AwaitLog("the store is damaged", "recovered the intact records")
	for _, jid := range jids {
		b.AwaitRun(0, a.Run("salt-run", "jobs.list_job", jid).Out, "salt-run", "jobs.list_job", jid)
	}
	b.AwaitPing("web")
}

func TestPastTheDamagedStreamsThatAreKept(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Capped(t), "").Start()
	var first string
	for i := range 6 {
		m.Run("salt-run", "test.arg", fmt.Sprint("unlucky", i)).Want(0)
		m.Kill()
		damage(t, m, "LOG", "unlucky")
		m.Start()
		harness.Await(t, "the salvage", func() error {
			if count := strings.Count(m.Log(), "recovered the intact records"); count != i+1 {
				return fmt.Errorf("%d have ended", count)
			}
			return nil
		})
		kept, err := filepath.Glob(m.Path("cache/natron/damaged/*"))
		harness.Check(t, err)
		first = cmp.Or(first, strings.TrimSuffix(kept[0], ".new"))
		equal(t, "streams kept", len(kept), min(i+1, 4))
		equal(t, "the first is kept", strings.HasPrefix(kept[0], first), i < 4)
	}
}

func TestAHoleIsFilledWheneverAPeerComesBack(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "")
	m := masters[0]
	fleetOf(t, m, simulate(m, "web"))
	before, unlucky, after := echo(m, "before"), echo(m, "unlucky"), echo(m, "after")
	masters[1].AwaitRun(0, "web:", "salt-run", "jobs.lookup_jid", after)
	masters[1].Kill()
	m.Kill()
	damage(t, m, "LOG", "unlucky")
	m.Start().AwaitLog("recovered the intact records")
	for _, jid := range []string{before, after} {
		m.Run("salt-run", "jobs.lookup_jid", jid).Want(0, "web:")
	}
	masters[1].Start()
	harness.Await(t, "the hole to be filled", func() error {
		// A master that was killed may fire the job's done event again, so the peer is read each time.
		whole := masters[1].Run("natron", "events", "--all", "salt/job/"+unlucky+"/*").Want(0, "/new", "/ret/web").Out
		if got := m.Run("natron", "events", "--all", "salt/job/"+unlucky+"/*").Out; strings.Count(got, "\n") != strings.Count(whole, "\n") {
			return fmt.Errorf("the events are %s", got)
		}
		return nil
	})
}

func TestSIGTERMKeepsWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	var mu sync.Mutex
	var senders sync.WaitGroup
	var acknowledged []string
	for _, minion := range fleet(t, m, 4) {
		senders.Go(func() {
			for i := 0; ; i++ {
				tag := fmt.Sprintf("kept/%s/%d/", minion.ID, i)
				if _, err := minion.Send(t.Context(), "_minion_event", "tag", tag, "data", value.NewDict()); err != nil {
					return
				}
				mu.Lock()
				acknowledged = append(acknowledged, tag)
				mu.Unlock()
			}
		})
	}
	harness.Await(t, "events", func() error {
		mu.Lock()
		defer mu.Unlock()
		if len(acknowledged) < 40 {
			return fmt.Errorf("only %d", len(acknowledged))
		}
		return nil
	})
	equal(t, "the exit status", m.Stop(), 0)
	senders.Wait()
	m.Start().Run("natron", "events", "--all").Want(0, acknowledged...)
}
