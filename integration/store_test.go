package integration

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/value"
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
	damage(t, m, "EVENTS", "unlucky")
	damage(t, m, "STATE", "BEGIN PUBLIC KEY")
	m.Configure("accept", "auto_accept: False")
	m.Start().AwaitLog("the store is damaged", "stream=EVENTS", "stream=STATE")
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
	damage(t, b, "EVENTS", "unlucky")
	b.AwaitLog("the store is damaged", "took in what is whole")
	for _, jid := range jids {
		b.AwaitRun(0, a.Run("salt-run", "jobs.list_job", jid).Out, "salt-run", "jobs.list_job", jid)
	}
	b.AwaitPing("web")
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
