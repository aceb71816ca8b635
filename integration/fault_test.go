package integration

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/wire"
)

var (
	faultSeed  = flag.Uint64("seed", 1, "seed of the fault tests")
	faultCount = flag.Int("faults", 100, "faults in each fault test")
)

// history is what the minions of a fault test were told.
type history struct {
	mu           sync.Mutex
	acknowledged map[bus.JID][]bus.MinionID
	minions      []*simulated.Minion
}

// roam keeps a minion connected to some master until ctx ends, and records its acknowledged returns.
func (h *history) roam(ctx context.Context, minion *simulated.Minion, masters []*harness.Node) {
	h.minions = append(h.minions, minion)
	minion.OnAcknowledged(func(jid string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.acknowledged[jid] = append(h.acknowledged[jid], minion.ID)
	})
	go func() {
		for i := len(minion.ID) + int(minion.ID[len(minion.ID)-1]); ctx.Err() == nil; i++ {
			m := masters[i%len(masters)]
			minion.MoveTo(m.Address + ":" + harness.RetPort)
			if closed, err := minion.Subscribe(ctx, m.Address+":"+harness.PublishPort); err == nil {
				<-closed
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()
}

// publishSteadily sends jobs through a master, whatever state it is in, until ctx ends.
func publishSteadily(ctx context.Context, m *harness.Node, targets ...bus.Target) {
	for i := 0; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		conn, err := bus.Dial(m.Path("run"))
		if err != nil {
			continue
		}
		for ; err == nil; i++ {
			_, err = bus.Publish.Call(ctx, conn, bus.JobRequest{Target: targets[i%len(targets)], Function: wire.Marshal("test.true")})
			time.Sleep(250 * time.Millisecond)
		}
		conn.Close()
	}
}

// storedOn returns who has returned for each job, as one master's store has it.
func storedOn(ctx context.Context, m *harness.Node, jids []bus.JID) (map[bus.JID][]bus.MinionID, error) {
	conn, err := bus.Dial(m.Path("run"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stored := map[bus.JID][]bus.MinionID{}
	for _, jid := range jids {
		for outcome, err := range bus.ReturnsSoFar(ctx, conn, jid, true) {
			if err != nil {
				return nil, err
			}
			stored[jid] = append(stored[jid], outcome.Minion)
		}
		slices.Sort(stored[jid])
	}
	return stored, nil
}

// check waits until every master holds each acknowledged return and all hold the same, and fails if a job ran twice.
func (h *history) check(t *testing.T, masters []*harness.Node) {
	t.Helper()
	h.mu.Lock()
	acknowledged := maps.Clone(h.acknowledged)
	h.mu.Unlock()
	jids, returns := slices.Sorted(maps.Keys(acknowledged)), 0
	harness.Await(t, "every acknowledged return", func() error {
		var first map[bus.JID][]bus.MinionID
		for _, m := range masters {
			stored, err := storedOn(t.Context(), m, jids)
			if returns = 0; err != nil {
				return err
			}
			for jid, ids := range acknowledged {
				for _, id := range ids {
					if returns++; !slices.Contains(stored[jid], id) {
						return fmt.Errorf("%s lacks the return of %s for %s", m.Address, id, jid)
					}
				}
			}
			if first != nil && !maps.EqualFunc(first, stored, slices.Equal) {
				return fmt.Errorf("%s holds other returns than %s", m.Address, masters[0].Address)
			}
			first = stored
		}
		return nil
	})
	for _, minion := range h.minions {
		equal(t, "jobs that reached "+minion.ID+" twice", fmt.Sprint(minion.Repeats()), "[]")
	}
	if t.Logf("%d faults, %d jobs, %d acknowledged returns", *faultCount, len(jids), returns); len(jids) < *faultCount {
		t.Fatal("too few jobs ran to prove anything")
	}
}

// faultTime draws how long a fault lasts. One in ten outlasts the time in which the others notice a silence.
func faultTime(random *rand.Rand) time.Duration {
	if random.IntN(10) == 0 {
		return 3500 * time.Millisecond
	}
	return time.Duration(random.IntN(400)) * time.Millisecond
}

// proxiedCluster lays out masters whose routes all pass through proxies, by the dialling and the dialled master.
func proxiedCluster(t *testing.T, size int, options string) ([]*harness.Node, map[[2]int]*harness.Proxy) {
	masters, links := harness.NewCluster(t, size, options, ""), map[[2]int]*harness.Proxy{}
	for i, m := range masters {
		var peers []string
		for j, other := range masters {
			if address := harness.Address(); i != j {
				links[[2]int{i, j}] = harness.NewProxy(t, address+":"+harness.RoutePort, other.Address+":"+harness.RoutePort)
				peers = append(peers, address+":"+harness.BusPort)
			}
		}
		// Routes are gossiped, so the advertised address must lead nowhere.
		m.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s', peers: ['%s'], advertise: '%[1]s:1'}", m.Address, harness.BusPort, strings.Join(peers, "', '")))
	}
	return masters, links
}

func TestThreeMastersUnderFaults(t *testing.T) {
	t.Parallel()
	masters, links := proxiedCluster(t, 3, "")
	files := map[string]string{}
	var minions []*simulated.Minion
	for i := range 6 {
		minions = append(minions, simulate(masters[0], fmt.Sprint("m", i), "role", "web"))
		files["pki/minions/"+minions[i].ID] = minions[i].Key.Public.PEM
	}
	var doomed []string
	for i := range *faultCount / 5 {
		doomed = append(doomed, fmt.Sprint("doomed", i))
		files["pki/minions/"+doomed[i]] = minions[0].Key.Public.PEM
	}
	for _, m := range masters {
		harness.Write(t, m.Dir, files)
		m.Start()
	}
	harness.AwaitCluster(masters...)
	h := &history{acknowledged: map[bus.JID][]bus.MinionID{}}
	for _, minion := range minions {
		harness.Check(t, minion.SignIn(t.Context()))
		h.roam(t.Context(), minion, masters)
	}
	jobs, stopJobs := context.WithCancel(t.Context())
	defer stopJobs()
	for _, m := range masters {
		go publishSteadily(jobs, m, bus.Target{Expression: wire.Marshal("m*")}, bus.Target{Expression: wire.Marshal("role:web"), Type: "grain"})
	}

	random := rand.New(rand.NewPCG(*faultSeed, 5))
	for fault := range *faultCount {
		i, lasts := random.IntN(3), faultTime(random)
		m, other := masters[i], masters[(i+1)%3]
		deleteKey := func(on *harness.Node) {
			if fault%5 == 0 && fault/5 < len(doomed) {
				on.Run("salt-key", "-y", "-d", doomed[fault/5]).Want(0, "deleted.")
			}
		}
		switch kind := random.IntN(5); kind {
		case 0:
			deleteKey(m)
			m.Kill()
			time.Sleep(lasts)
			m.Start()
		case 1:
			m.Kill()
			other.Kill()
			deleteKey(masters[(i+2)%3])
			time.Sleep(lasts)
			m.Start()
			other.Start()
		case 2:
			m.Signal(syscall.SIGSTOP)
			deleteKey(other)
			time.Sleep(lasts)
			m.Signal(syscall.SIGCONT)
		default:
			for ends, link := range links {
				if (ends[0] == i || ends[1] == i) && kind == 3 {
					link.Cut()
				} else if ends[0] == i || ends[1] == i {
					link.Stall()
				}
			}
			deleteKey(m)
			time.Sleep(lasts)
			for _, link := range links {
				link.Heal()
			}
		}
	}
	stopJobs()
	harness.AwaitCluster(masters...)
	for _, m := range masters {
		awaitKeys(m, "Accepted: m0 m1 m2 m3 m4 m5 Denied: Unaccepted: Rejected:")
		m.AwaitPing("m0", "m1", "m2", "m3", "m4", "m5")
	}
	h.check(t, masters)
}

func TestThreeLevelsUnderFaults(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 2, "", nil)
	eu := startSite(t, "eu", 2, "", top)
	ams := startSite(t, "ams", 1, "", eu)
	levels, h := []*site{top, eu, ams}, &history{acknowledged: map[bus.JID][]bus.MinionID{}}
	var ids []string
	for i := range 6 {
		level := levels[i%3]
		ids = append(ids, fmt.Sprint("m", i))
		minion := simulate(level.Node, ids[i], "role", "web")
		harness.Check(t, minion.SignIn(t.Context()))
		h.roam(t.Context(), minion, level.masters)
	}
	top.AwaitPing(ids...)
	jobs, stopJobs := context.WithCancel(t.Context())
	defer stopJobs()
	for _, m := range []*harness.Node{top.masters[0], top.masters[1], ams.Node} {
		go publishSteadily(jobs, m, bus.Target{Expression: wire.Marshal("m*")}, bus.Target{Expression: wire.Marshal("role:web"), Type: "grain"})
	}

	random := rand.New(rand.NewPCG(*faultSeed, 6))
	for range *faultCount {
		level, lower, lasts := levels[random.IntN(3)], levels[1+random.IntN(2)], faultTime(random)
		victim := level.masters[random.IntN(len(level.masters))]
		switch kind := random.IntN(5); kind {
		case 0, 1:
			lower.wan.Each([]func(*harness.Proxy){(*harness.Proxy).Cut, (*harness.Proxy).Stall}[kind])
			time.Sleep(lasts)
			lower.wan.Each((*harness.Proxy).Heal)
		case 2:
			victim = lower.syndics[random.IntN(len(lower.syndics))]
			fallthrough
		default:
			victim.Kill()
			time.Sleep(lasts)
			victim.Start()
		}
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
	}
	stopJobs()
	harness.AwaitCluster(top.masters...)
	top.AwaitPing(ids...)
	h.check(t, top.masters)
	for _, m := range top.masters {
		conn, err := bus.Dial(m.Path("run"))
		harness.Check(t, err)
		defer conn.Close()
		seen := map[string]bool{}
		for e, err := range (bus.Reading{Since: time.Unix(1, 0), Stored: true}).Events(t.Context(), conn) {
			harness.Check(t, err)
			// A minion of the pair in the middle may hand one return to both its masters. The last level has one master.
			key := e.ID
			if jid, _ := bus.ReturnTag(e.Tag); jid != "" && e.Site == "ams" {
				key = e.Tag
			}
			equal(t, e.Tag+" is stored twice", seen[key], false)
			seen[key] = true
		}
	}
}
