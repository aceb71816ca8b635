package integration

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// The tap stands for the minion before its restart, or for a neighbour behind the same address.
func TestAJobThatWentToAnUnnamedConnectionIsNotRepeatedElsewhere(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		then func(*testing.T, *harness.Node, tap)
		runs int
	}{
		"it stays open":   {func(*testing.T, *harness.Node, tap) {}, 1},
		"its master dies": {func(_ *testing.T, m *harness.Node, _ tap) { m.Kill() }, 0},
		"it closes": {func(t *testing.T, m *harness.Node, unnamed tap) {
			harness.Check(t, unnamed.Close())
			conn, err := rpc.Dial(m.Path("run"))
			harness.Check(t, err)
			defer conn.Close()
			harness.Await(t, "the master to see it", func() error {
				if held, err := subject.Holdings.Call(t.Context(), conn, rpc.None{}); err != nil || held.Arriving > 0 {
					return fmt.Errorf("%d connections, error %w", held.Arriving, err)
				}
				return nil
			})
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			masters := startCluster(t, 2, "auto_accept: True", "")
			a, b := masters[0], masters[1]
			web := fleet(t, a, 1)[0]
			web.Disconnect()
			a.AwaitConnected(0)
			key, _ := web.Keys()
			unnamed := newTap(t, b)
			jid := a.Run("salt", web.ID, "test.ping", "--async", "-t", "600").Want(0).JID()
			unnamed.job(key)
			c.then(t, b, unnamed)
			subscribe(t, a, web)
			a.AwaitPing(web.ID)
			if c.runs > 0 {
				a.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", jid)
			}
			a.Run("salt", web.ID, "test.ping").Want(0)
			equal(t, "runs", web.Runs(jid), c.runs)
		})
	}
}

// Each minion's keeper is either master, so twelve minions try both.
func TestAMinionsEventIsStoredOnce(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0], masters[1]
	minions := fleet(t, a, 12)
	b.AwaitPing(minions[len(minions)-1].ID)
	events := listen(t, a)
	send := func(tag string, senders ...*simulated.Minion) {
		var all sync.WaitGroup
		for _, minion := range senders {
			all.Go(func() {
				if _, err := minion.Send(t.Context(), "_minion_event", "tag", tag, "data", value.NewDict("n", 1)); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
	}
	var twins []*simulated.Minion
	for _, minion := range minions {
		twins = append(twins, minion, minion.Twin(b.Address+":"+harness.RetPort))
	}
	send("copied", twins...)
	send("repeated", minions...)
	send("repeated", minions...)
	b.Signal(syscall.SIGSTOP)
	send("unanswered", minions...)
	b.Signal(syscall.SIGCONT)
	harness.AwaitCluster(masters...)
	harness.Await(t, "an event from the thawed master", func() error {
		send("end", twins[1])
		return harness.Holds(events.String(), "end <")
	})
	for tag, each := range map[string]int{"copied": 1, "repeated": 2, "unanswered": 1} {
		equal(t, tag, strings.Count(events.String(), tag+" <"), each*len(minions))
	}
}
