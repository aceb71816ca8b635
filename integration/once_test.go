package integration

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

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

func TestOneStartIsOneEventHoweverLateItReachesAMaster(t *testing.T) {
	t.Parallel()
	masters := startCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0], masters[1]
	minions := fleet(t, a, 6)
	b.AwaitPing(minions[len(minions)-1].ID)
	events := listen(t, a)
	start := func(minion *simulated.Minion, second int) {
		send(t, minion, "_minion_event", "tag", "salt/minion/"+minion.ID+"/start", "data", fmt.Sprint("started at ", second))
	}
	count := func(want int) {
		t.Helper()
		end := fmt.Sprint("end", want)
		send(t, minions[0].Twin(b.Address+":"+harness.RetPort), "_minion_event", "tag", end, "data", 1)
		events.await(end + " <")
		equal(t, "starts", strings.Count(events.String(), "/start <"), want*len(minions))
	}
	for _, minion := range minions {
		start(minion, 1)
		start(minion.Twin(b.Address+":"+harness.RetPort), 2)
	}
	count(1)
	for _, minion := range minions {
		start(minion, 3)
		minion.Disconnect()
	}
	count(2)
	a.AwaitConnected(0)
	b.AwaitConnected(0)
	for _, minion := range minions { // it has restarted again, and this time holds only the other master
		start(minion.Twin(b.Address+":"+harness.RetPort), 4)
	}
	count(3)
}
