package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func (c cost) String() string {
	if c.failure != nil {
		return "FAILED: " + c.failure.Error()
	}
	return fmt.Sprintf("CPU %s, wall %s", c.cpu.Round(100*time.Microsecond), c.wall.Round(time.Millisecond))
}

// connect brings a workload's minions in, a few at a time, and waits until the master is quiet.
func (w *workload) connect() {
	var group errgroup.Group
	group.SetLimit(32)
	for _, minion := range w.minions {
		group.Go(func() error { return joined(w.b.Context(), w.m, minion) })
	}
	harness.Check(w.b, group.Wait())
	w.m.AwaitConnected(len(w.minions))
	time.Sleep(4 * time.Second) // until each has been asked for its mine
}

var mostMinions = flag.Int("most", 8000, "minions in the larger fleet of BenchmarkScale")

// BenchmarkScale shows how the cost of a job grows with the fleet.
func BenchmarkScale(b *testing.B) {
	for _, size := range []int{800, *mostMinions} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), "").Start(), size)
			w.m.Quiet = time.Duration(size) * 4 * time.Microsecond // the heartbeats
			w.m.AwaitRun(0, w.minions[size-1].ID, "salt-key", "-l", "accepted")
			w.connect()
			all, one := w.median(3, w.ping), w.median(5, w.pingOne)
			before := w.m.CPU()
			time.Sleep(10 * time.Second)
			fmt.Printf("\n%d minions: ping all: %s (%s a minion); ping one: %s; idle: %s of CPU a second; %.0f MiB\n",
				size, all, (all.cpu / time.Duration(size)).Round(time.Microsecond), one, ((w.m.CPU() - before) / 10).Round(100*time.Microsecond), mib(w.m.Memory()))
			harness.Check(b, errors.Join(all.failure, one.failure))

			if size > 8000 {
				fmt.Println("no keys are deleted at this size: the sign-ins would use up the load generator's own open files")
				return
			}
			// Jobs keep flowing while keys are deleted one by one.
			signIns := func() (sum int) {
				for _, minion := range w.minions[:size-100] {
					sum += minion.SignIns()
				}
				return sum
			}
			earlier := signIns()
			deletions := w.measure(func(c *cost) (err error) {
				for _, minion := range w.minions[size-100:] {
					_, failed := w.command(c, "deleted.", 1, "salt-key", "-y", "-d", minion.ID)
					err = errors.Join(err, failed, w.pingOne(c))
				}
				for start := time.Now(); signIns()-earlier < size-100 && time.Since(start) < time.Minute; {
					time.Sleep(100 * time.Millisecond)
				}
				return err
			})
			fmt.Printf("100 deletions, each followed by a ping: %s; sign-ins for each other minion: %.2f\n", deletions, float64(signIns()-earlier)/float64(size-100))
			_, silent := w.command(&cost{}, "true", size-100, "salt", "*", "test.ping", "--out=json")
			harness.Check(b, errors.Join(deletions.failure, silent))
		})
	}
}

// BenchmarkStorm has 5,000 minions sign in and ask for pillar at once, while an operator pings another.
func BenchmarkStorm(b *testing.B) {
	w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), "auto_accept: True"), 5000)
	harness.NewMinion(b, harness.Natron(b), "web1", "", w.m.Start()).Start()
	w.m.AwaitPing("web1")
	calm, pings := make(chan struct{}), make(chan []time.Duration)
	go func() {
		for took := []time.Duration(nil); ; {
			r := w.m.Run("salt", "web1", "test.ping")
			if err := r.Is(0, "True"); err != nil {
				b.Error(err)
			}
			select {
			case <-time.After(500 * time.Millisecond):
				took = append(took, r.Wall.Round(time.Millisecond))
			case <-calm:
				pings <- append(took, r.Wall.Round(time.Millisecond))
				return
			}
		}
	}()
	storm := w.measure(func(c *cost) error {
		defer close(calm)
		return w.each(c, len(w.minions), phasePatience, func(ctx context.Context, minion *simulated.Minion) error {
			for ; ctx.Err() == nil; w.retries.Add(1) {
				try, cancel := context.WithTimeout(ctx, 5*time.Second)
				err := signIn(try, minion)
				if cancel(); err == nil {
					break
				}
			}
			for err := fetchPillar(ctx, minion); ; err = fetchPillar(ctx, minion) {
				if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
					return err
				}
				w.retries.Add(1)
			}
		})
	})
	took := slices.Sorted(slices.Values(<-pings))
	fmt.Printf("\n5,000 at once: %s, %d retries, %.0f MiB; a ping meanwhile: median %s, worst %s\n", storm, w.retries.Load(), mib(w.m.Memory()), took[len(took)/2], took[len(took)-1])
	harness.Check(b, storm.failure)
}

// BenchmarkInventory measures a master that knows 100,000 minions and holds a day's 20,000 jobs, each with 10 returns.
func BenchmarkInventory(b *testing.B) {
	const size, jobs = 100_000, 20_000
	w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), ""), 10)
	for i := 10; i < size; i++ {
		id := fmt.Sprintf("web%06d", i)
		harness.Write(b, w.m.Dir, map[string]string{"pki/minions/" + id: benchKeys()[i%16].Public.PEM, "cache/grains/" + id + ".p": string(wire.Marshal(benchGrains(id, i)))})
	}
	w.m.Quiet = 50 * time.Millisecond
	fmt.Printf("\ntaking over Salt's folders: %s\n", w.measure(w.start))
	w.connect()
	conn, err := rpc.Dial(w.m.Path("run"))
	harness.Check(b, err)
	defer conn.Close()
	var ids []subject.MinionID
	for _, minion := range w.minions {
		ids = append(ids, minion.ID)
	}
	var group errgroup.Group
	group.SetLimit(32)
	for range jobs {
		group.Go(func() error {
			published, err := subject.Publish.Call(b.Context(), conn, subject.JobRequest{Target: subject.ListTarget(ids), Function: wire.Marshal("test.ping")})
			for _, failed := range jobclient.Outcomes(b.Context(), conn, published, jobclient.Timeouts{Timeout: time.Minute, Gather: time.Minute}) {
				err = errors.Join(err, failed)
			}
			return err
		})
	}
	harness.Check(b, group.Wait())
	w.m.Stop()
	fmt.Printf("%.0f MiB on disk; start: %s, then %.0f MiB\n", storeSize(b, w.m), w.measure(w.start), mib(w.m.Memory()))
	for _, c := range []struct {
		text  string
		times int
		words string
	}{
		{"\n", size / 2, "salt -G role:web --preview-target"},
		{"\n", size / 2, "salt -G role:db --preview-target"},
		{"\n", 10_000, "salt web01* --preview-target"},
		{"test.ping", jobs, "salt-run jobs.list_jobs --out=json"},
		{"test.ping", jobs, "salt-run jobs.list_jobs --out=json"},
	} {
		took := w.measure(func(cost *cost) error {
			_, err := w.command(cost, c.text, c.times, strings.Fields(c.words)...)
			return err
		})
		fmt.Printf("%s: %s, then %.0f MiB\n", c.words, took, mib(w.m.Memory()))
		harness.Check(b, took.failure)
	}
}

// storeSize returns the MiB that a master's store takes on disk.
func storeSize(b *testing.B, m *harness.Node) float64 {
	size := 0
	harness.Check(b, filepath.WalkDir(m.Path("cache/natron"), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += int(info.Size())
		}
		return err
	}))
	return mib(size)
}

// BenchmarkHistory shows what history costs after 100 pings of all minions, and after 1,000.
func BenchmarkHistory(b *testing.B) {
	w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), ""), *fleetSize)
	w.m.Start()
	done := 0
	for _, jobs := range []int{100, 1000} {
		w.connect()
		for ; done < jobs; done++ {
			harness.Check(b, w.ping(&cost{}))
		}
		ping := w.median(3, w.ping)
		done += 3
		for _, minion := range w.minions {
			minion.Disconnect()
		}
		w.m.Stop()
		fmt.Printf("\n%d jobs of %d returns: %.0f MiB on disk; a ping: %s; start: %s\n", jobs, len(w.minions), storeSize(b, w.m), ping, w.measure(w.start))
		for range 2 {
			listing := w.measure(func(c *cost) error {
				_, err := w.command(c, "test.ping", done, "salt-run", "jobs.list_jobs", "--out=json")
				return err
			})
			fmt.Printf("jobs.list_jobs: %s, then %.0f MiB\n", listing, mib(w.m.Memory()))
			harness.Check(b, errors.Join(ping.failure, listing.failure))
		}
	}
}

// BenchmarkLargeReturns has 100 minions return a state run of the usual size, and of ten and a hundred times that.
func BenchmarkLargeReturns(b *testing.B) {
	w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), ""), 100)
	var runs atomic.Int64
	for _, minion := range w.minions {
		minion.Run = func(*value.Dict) any { return wire.Marshal(slices.Repeat([]any{stateRun()}, int(runs.Load()))) }
	}
	w.m.Start()
	w.connect()
	for _, times := range []int{1, 10, 100} {
		runs.Store(int64(times))
		var jid string
		returns := w.measure(func(c *cost) error { return w.returns(c, &jid) })
		lookup := w.measure(func(c *cost) error {
			_, err := w.command(c, `"__run_num__": 97`, len(w.minions)*times, "salt-run", "jobs.lookup_jid", jid, "--out=json")
			return err
		})
		fmt.Printf("\n%d kB each: returns: %s; lookup: %s; then %.0f MiB", 30*times, returns, lookup, mib(w.m.Memory()))
		harness.Check(b, errors.Join(returns.failure, lookup.failure))
	}
	fmt.Println()
}

// BenchmarkMasters measures what a second and a third master add to a state run on 300 minions.
func BenchmarkMasters(b *testing.B) {
	for size := 1; size <= 3; size++ {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			masters := harness.NewCluster(b, size, "", "")
			w := newWorkload(b, masters[0], 300)
			for _, m := range masters {
				m.Quiet = 15 * time.Millisecond // peers are never quite idle
			}
			startAll(masters)
			harness.AwaitCluster(masters...)
			w.connect()
			others := func() (cpu time.Duration) {
				for _, m := range masters[1:] {
					cpu += m.SettledCPU()
				}
				return cpu
			}
			for name, work := range map[string]func(*cost) error{"ping": w.ping, "state run": func(c *cost) error { return w.returns(c, new(string)) }} {
				before := others()
				took := w.median(3, work)
				fmt.Printf("\n%d masters, %s: the first %s; the others together %s of CPU", size, name, took, ((others() - before) / 3).Round(time.Millisecond))
				harness.Check(b, took.failure)
			}
			fmt.Println()
		})
	}
}
