package harness

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// JoinMute joins a minion that stays connected, but whose answers get nowhere.
// Each job whose target depends on that minion's pillar waits for it, until the job's timeout.
func JoinMute(m *Node) {
	m.T.Helper()
	address := Address() + ":" + RetPort
	way, mute := NewProxy(m.T, address, m.Address+":"+RetPort), simulated.New("mute", address)
	Check(m.T, mute.SignIn(m.T.Context()))
	_, err := mute.Subscribe(m.T.Context(), m.Address+":"+PublishPort)
	Check(m.T, err)
	m.AwaitPing(mute.ID)
	way.Cut()
}

// PublishInTurns publishes twice limit jobs and one more, all at once, and checks that only limit of them were worked on at a time.
// publish returns a job's id, and the master must take at least hold over each.
func PublishInTurns(t testing.TB, limit int, hold time.Duration, publish func() (jid string, err error)) {
	t.Helper()
	start, took := time.Now(), make([]time.Duration, 2*limit+1)
	var callers sync.WaitGroup
	for i := range took {
		callers.Go(func() {
			jid, err := publish()
			took[i] = time.Since(start)
			if _, valid := wire.JIDTime(jid); !valid {
				t.Errorf("a job that had to wait has the id %q: %v", jid, err)
			}
		})
	}
	if callers.Wait(); t.Failed() {
		t.FailNow()
	}
	slices.Sort(took)
	for i, after := range took {
		if after < time.Duration(1+i/limit)*hold {
			t.Fatalf("job %d is published after %v, before its turn", i+1, after)
		}
	}
}
