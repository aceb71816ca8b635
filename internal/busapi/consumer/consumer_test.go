package consumer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type master struct {
	node *bustest.Bus
	hub  *Hub
	stop func()
}

func hubOn(b *bustest.Bus, conn *rpc.Conn) *Hub {
	hub := New(Deps{
		ID: b.ID, Boot: b.Members.Boot, Peers: OnBus(b.Members, conn), Events: b.Events, State: b.State, Clock: b.Clock,
		Consumers: b.Consumers, Done: b.Done,
	}, hclog.NewNullLogger())
	return bustest.Must(hub, hub.Serve(conn))
}

func work(boot rpc.BootID, n int) []store.Record {
	return []store.Record{{ID: store.RecordID{Boot: boot, N: uint64(n + 1)}, Subject: "work"}}
}

// startCluster starts masters in this process, each with the consumer that consumer returns for it.
func startCluster(t *testing.T, size int, consumer func(i int) Consumer) (masters []master) {
	for i, node := range bustest.Cluster(t, size) {
		conn := node.Conn()
		hub := hubOn(node, conn)
		hub.Add(consumer(i))
		check(t, hub.Save(t.Context()))
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { _ = hub.Run(ctx) })
		stop := sync.OnceFunc(func() { cancel(); running.Wait(); conn.Close(); node.Close() })
		t.Cleanup(stop)
		masters = append(masters, master{node, hub, stop})
	}
	for _, m := range masters {
		bustest.Await(t, "the masters to meet", func() bool {
			return len(m.node.Members.Peers()) == size-1 && len(*m.hub.others.Load()) == size-1
		})
	}
	return masters
}

// Records of runs that are no master's, as a site's are, reach all masters at about the same time, and all try to adopt
// them.
// Then the masters stop one by one with work in hand, which the rest share out.
func TestEachRecordIsFinishedOnceAmongThreeMasters(t *testing.T) {
	const runs, perRun = 40, 10
	var mu sync.Mutex
	finished, held := map[store.RecordID]int{}, 0
	masters := startCluster(t, 3, func(i int) Consumer {
		return Consumer{
			Name: "test", Wants: func(r store.Record, _ string) bool { return r.Subject == "work" },
			Take: func(ctx context.Context, item *Item) {
				mu.Lock()
				defer mu.Unlock()
				if string(item.Data) == "for the last master" && i < 2 {
					held++
					context.AfterFunc(ctx, item.Release)
					return
				}
				finished[item.ID]++
				item.Done()
			},
		}
	})
	count := func(want int) func() bool {
		return func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(finished)+held >= want
		}
	}
	for n := range perRun {
		for run := range runs {
			node := masters[run%3].node
			check(t, node.Events.Log.Import(t.Context(), work(rpc.BootID(fmt.Sprint("s", run)), n)))
		}
	}
	bustest.Await(t, "the sites' records", count(runs*perRun))
	for _, m := range masters[:2] {
		check(t, m.node.Events.Log.Append(t.Context(), store.Record{Subject: "work"},
			store.Record{Subject: "work", Data: []byte("for the last master")}, store.Record{Subject: "work"}))
	}
	bustest.Await(t, "the masters' own records", count(runs*perRun+6))
	for _, m := range masters[:2] {
		bustest.Await(t, "the copies", func() bool {
			records, _ := masters[2].node.Events.Log.Read(t.Context(), "work", 0)
			return len(records) == runs*perRun+6
		})
		m.stop()
	}
	bustest.Await(t, "the work that was left", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(finished) == runs*perRun+6
	})
	masters[2].stop()
	for id, times := range finished {
		if times != 1 {
			t.Errorf("the record %s was finished %d times", id, times)
		}
	}
}

// All three masters come out of a partition as the adopters of every run.
// Some have not noticed that the others were away.
func TestOneAdopterIsLeftAfterAPartition(t *testing.T) {
	const runs, perRun = 40, 5
	var mu sync.Mutex
	taken := map[store.RecordID]int{}
	masters := startCluster(t, 3, func(int) Consumer {
		return Consumer{
			Name: "test", Wants: func(r store.Record, _ string) bool { return r.Subject == "work" },
			Take: func(_ context.Context, item *Item) {
				mu.Lock()
				defer mu.Unlock()
				taken[item.ID]++
				item.Done()
			},
		}
	})
	name := func(run int) rpc.BootID { return rpc.BootID(fmt.Sprint("s", run)) }
	for i, m := range masters {
		c := m.hub.snapshot()[0]
		c.mu.Lock()
		for run := range runs {
			s := c.source(name(run))
			if s.adopted = m.hub.round(); run%4 != i {
				s.adopted--
			}
		}
		c.mu.Unlock()
	}
	for n := range perRun {
		for run := range runs {
			node := masters[run%3].node
			check(t, node.Events.Log.Import(t.Context(), work(name(run), n)))
		}
	}
	for _, m := range masters {
		bustest.Await(t, "every master to have passed every record", func() bool {
			c := m.hub.snapshot()[0]
			records, _ := m.node.Events.Log.Read(t.Context(), "work", 0)
			c.mu.Lock()
			defer c.mu.Unlock()
			return len(records) == runs*perRun && !slices.ContainsFunc(records, func(r store.Record) bool {
				return !c.dealtWith(r) || len(c.open) > 0
			})
		})
	}
	mu.Lock()
	defer mu.Unlock()
	for id, times := range taken {
		if times != 1 {
			t.Errorf("the record %s was taken %d times", id, times)
		}
	}
	if len(taken) != runs*perRun {
		t.Errorf("%d records were taken", len(taken))
	}
}

func TestTheBacklogHoldsWhatAnEarlierRunLeftBeforeItIsAdopted(t *testing.T) {
	node := bustest.Cluster(t, 1)[0]
	hub := hubOn(node, node.Conn())
	defer hub.Close()
	hub.Add(Consumer{Name: "test", Wants: func(r store.Record, _ string) bool { return r.Subject == "work" }})
	for n := range 3 {
		check(t, node.Events.Log.Import(t.Context(), work("earlier", n)))
	}
	c := hub.cursors["test"]
	for _, e := range bustest.Must(c.log.Read(t.Context(), "work", 0)) { // the backlog is the same however far the cursor has passed over them
		if backlog, err := c.backlog(t.Context()); err != nil || backlog.Waiting != 3 {
			t.Fatalf("%+v, %v", backlog, err)
		}
		c.visit(e)
	}
}

func TestWhatTwoMastersStoreUnderOneReservedIDIsOneRecord(t *testing.T) {
	var mu sync.Mutex
	var taken []string
	masters := startCluster(t, 2, func(int) Consumer {
		return Consumer{
			Name: "rule", Wants: func(r store.Record, _ string) bool { return r.Subject == "work" },
			Take: func(_ context.Context, item *Item) {
				mu.Lock()
				defer mu.Unlock()
				taken = append(taken, string(item.Data))
				item.Done()
			},
		}
	})
	driver := masters[0].node.Events.Log
	first, second, last := driver.Reserve(), driver.Reserve(), driver.Reserve()
	var both sync.WaitGroup
	for _, m := range masters {
		log := m.node.Events.Log
		both.Go(func() {
			for i, id := range []store.RecordID{second, first, last} {
				if err := log.Append(t.Context(), log.Under(id, store.Record{Subject: "work", Data: fmt.Append(nil, i)})); err != nil {
					t.Error(err)
				}
			}
		})
	}
	both.Wait()
	bustest.Await(t, "each to be taken", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return slices.Contains(taken, "2")
	})
	for _, m := range masters {
		bustest.Await(t, "the copies", m.node.Store.Copied)
		if records := bustest.Must(m.node.Events.Log.Read(t.Context(), "work", 0)); len(records) != 3 {
			t.Errorf("a master has %d records", len(records))
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if got := fmt.Sprint(taken); got != "[0 1 2]" {
		t.Errorf("taken: %s", got)
	}
}
