package integration

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

var fleetSize = flag.Int("minions", 300, "minions in BenchmarkFleet and BenchmarkHistory")

// phasePatience is how long a phase may take before it counts as failed.
const phasePatience = 6 * time.Minute

var benchPillar = map[string]string{
	"pillar/top.sls": "base:\n  '*': [common, users]\n  'role:web':\n    - match: grain\n    - web\n  'G@role:db and m*':\n    - match: compound\n    - db\n  'm*0': [extra]\n",
	"pillar/common.sls": "id: {{ grains.id }}\nos: {{ grains.os | lower }}\nntp:\n  servers:\n{% for i in range(3) %}\n    - ntp{{ i }}.{{ grains.dc }}.example\n{% endfor %}\n" +
		"threads: {{ grains.num_cpus * 2 }}\n",
	"pillar/users.sls": "users:\n{% for i in range(20) %}\n  user{{ i }}:\n    uid: {{ 2000 + i }}\n    home: /home/user{{ i }}\n" +
		"    groups: [staff, {{ grains.role }}]\n    key: ssh-ed25519 AAAAC3Nza{{ i }} user{{ i }}@{{ grains.id }}\n{% endfor %}\n",
	"pillar/web.sls":   "nginx:\n  workers: {{ grains.num_cpus }}\n  name: {{ grains.fqdn }}\n  listen: {{ grains.ipv4[0] }}\n  tls: {{ grains.dc == 'ams' }}\n",
	"pillar/db.sls":    "postgres:\n  buffers: {{ (grains.mem_total / 4) | int }}MB\n  listen: {{ grains.ipv4[0] }}\n  version: {{ 15 if grains.os == 'Debian' else 14 }}\n  port: 5432\n",
	"pillar/extra.sls": "extra:\n  canary: true\n  host: {{ grains.id | upper }}\n  kernel: {{ grains.kernelrelease }}\n  dc: {{ salt['grains.get']('dc') }}\n",
}

// benchGrains returns about 2.7 kB of grains.
func benchGrains(id string, i int) *value.Dict {
	grains := value.NewDict("id", id, "os", "Debian", "os_family", "Debian", "role", []string{"web", "db"}[i%2], "dc", []string{"ams", "lon", "nyc"}[i%3],
		"num_cpus", 8, "mem_total", 16384, "fqdn", id+".example", "kernelrelease", "6.1.0-18-amd64", "saltversion", "3008.2",
		"ipv4", value.NewList(fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255), "127.0.0.1"))
	flags := value.NewList()
	for n := range 120 {
		flags.Append(fmt.Sprint("flag_", n))
	}
	grains.Set("cpu_flags", flags)
	for n := range 50 {
		grains.Set(fmt.Sprint("fact_", n), fmt.Sprintf("%x", sha256.Sum224(fmt.Append(nil, i, n)))[:20])
	}
	return grains
}

// stateRun returns the 98 results, 30 kB in all, of a state run.
var stateRun = sync.OnceValue(func() wire.Raw {
	states := value.NewDict()
	for i := range 98 {
		path := fmt.Sprintf("/etc/app/conf.d/part-%03d.conf", i)
		states.Set(fmt.Sprintf("file_|-app-config-%d_|-%s_|-managed", i, path), value.NewDict("changes", value.NewDict(), "comment", "File "+path+" is in the correct state",
			"name", path, "result", true, "__sls__", "app.config", "__run_num__", i, "start_time", "03:45:29.024722", "duration", 7.25, "__id__", fmt.Sprint("app-config-", i)))
	}
	return wire.Marshal(states)
})

var benchKeys = sync.OnceValue(func() (pairs [16]*simulated.Pair) {
	for i := range pairs {
		pairs[i] = simulated.NewPair()
	}
	return pairs
})

// cost is what one phase took.
type cost struct {
	cpu, wall, p50, p99 time.Duration
	failure             error
}

// workload drives one master with simulated minions, which all act at the same moment.
type workload struct {
	b       *testing.B
	m       *harness.Node
	bridge  *harness.Node // nil unless it is a process of its own
	minions []*simulated.Minion
	file    []byte
	retries atomic.Int64
}

func newWorkload(b *testing.B, m *harness.Node, size int) *workload {
	w := &workload{b: b, m: m, file: make([]byte, 256<<10)}
	_, _ = rand.Read(w.file)
	files := map[string]string{"states/random.bin": string(w.file)}
	for i := range size {
		minion := simulate(m, fmt.Sprintf("m%05d", i))
		minion.Key, minion.Grains, minion.KeepsConnection, minion.Retries = benchKeys()[i%16], benchGrains(minion.ID, i), true, 6
		minion.Run = func(*value.Dict) any { return stateRun() }
		w.minions, files["pki/minions/"+minion.ID] = append(w.minions, minion), minion.Key.Public.PEM+"\n"
	}
	harness.Write(b, m.Dir, files)
	harness.Write(b, m.Dir, benchPillar)
	return w
}

// measure counts the master's CPU until it is quiet again, and that of the commands which work reports.
func (w *workload) measure(work func(*cost) error) (c cost) {
	var before time.Duration
	if w.m.Running() {
		before = w.settledCPU()
	}
	start := time.Now()
	c.failure = work(&c)
	c.wall = time.Since(start)
	c.cpu += w.settledCPU() - before
	return c
}

func (w *workload) settledCPU() time.Duration {
	if w.bridge == nil {
		return w.m.SettledCPU()
	}
	return w.m.SettledCPU() + w.bridge.SettledCPU()
}

func (w *workload) median(runs int, work func(*cost) error) cost {
	var all []cost
	for range runs {
		if all = append(all, w.measure(work)); all[len(all)-1].failure != nil {
			return all[len(all)-1]
		}
	}
	slices.SortFunc(all, func(a, b cost) int { return int(a.cpu - b.cpu) })
	return all[runs/2]
}

// each has the first n minions do something at once, again after each timeout, as real ones do.
func (w *workload) each(c *cost, n int, timeout time.Duration, do func(context.Context, *simulated.Minion) error) error {
	ctx, cancel := context.WithTimeout(w.b.Context(), phasePatience)
	defer cancel()
	took, failures := make([]time.Duration, n), make([]error, n)
	var all sync.WaitGroup
	for i, minion := range w.minions[:n] {
		all.Go(func() {
			for start := time.Now(); ; w.retries.Add(1) {
				try, cancel := context.WithTimeout(ctx, timeout)
				failures[i], took[i] = do(try, minion), time.Since(start)
				timedOut := try.Err() != nil
				if cancel(); failures[i] == nil || !timedOut || ctx.Err() != nil {
					return
				}
			}
		})
	}
	all.Wait()
	slices.Sort(took)
	c.p50, c.p99 = took[n/2], took[n*99/100]
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		return fmt.Errorf("%d of %d failed, such as with: %w", len(failures), n, failures[0])
	}
	return nil
}

func (w *workload) start(*cost) error {
	w.m.Launch()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := w.minions[0].SignIn(w.b.Context()); err == nil || time.Since(start) > phasePatience {
			return err
		}
	}
}

func signIn(ctx context.Context, minion *simulated.Minion) error {
	minion.Pin(harness.SharedKey().Public)
	return minion.SignIn(ctx)
}

func fetchPillar(ctx context.Context, minion *simulated.Minion) error {
	pillar, err := minion.Pillar(ctx)
	if err == nil && (pillar.Text("id") != minion.ID || pillar.Dict("users").Len() != 20 || pillar.Has("nginx") == pillar.Has("postgres")) {
		err = fmt.Errorf("a wrong pillar: %.300s", value.Repr(pillar))
	}
	return err
}

func (w *workload) subscribe(c *cost) error {
	return w.each(c, len(w.minions), time.Minute, func(_ context.Context, minion *simulated.Minion) error {
		minion.Disconnect()
		for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
			if _, err := minion.Subscribe(w.b.Context(), w.m.Address+":"+harness.PublishPort); err == nil || time.Since(start) > phasePatience {
				return err
			}
		}
	})
}

func (w *workload) fetchFile(ctx context.Context, minion *simulated.Minion) error {
	answer, err := minion.Send(ctx, "_file_hash", "path", "random.bin", "saltenv", "base")
	hash, _ := answer.(*value.Dict)
	got := sha256.New()
	for size, n := 0, 1; n > 0 && err == nil; size += n {
		answer, err = minion.Send(ctx, "_serve_file", "path", "random.bin", "saltenv", "base", "loc", size)
		chunk, _ := answer.(*value.Dict)
		n, _ = got.Write(wire.Marshal(chunk.Get("data")).Bytes())
	}
	if want := sha256.Sum256(w.file); err == nil && (hash.Text("hsum") != hex.EncodeToString(want[:]) || !slices.Equal(got.Sum(nil), want[:])) {
		err = errors.New("a wrong file")
	}
	return err
}

// command runs a command, and checks that it prints text so many times.
func (w *workload) command(c *cost, text string, times int, words ...string) (harness.Result, error) {
	r := w.m.Run(words[0], words[1:]...)
	// When thousands sign in at once, this process may for a moment have no file left to start a command with.
	for start := time.Now(); r.CPU == 0 && strings.Contains(r.Err, "too many open files") && time.Since(start) < time.Minute; {
		time.Sleep(100 * time.Millisecond)
		r = w.m.Run(words[0], words[1:]...)
	}
	if c.cpu += r.CPU; strings.Count(r.Out, text) != times {
		return r, fmt.Errorf("%s: %d of %d: %.300s", r.Command, strings.Count(r.Out, text), times, r.Err)
	}
	return r, nil
}

func (w *workload) ping(c *cost) error {
	_, err := w.command(c, "true", len(w.minions), "salt", "*", "test.ping", "--out=json")
	return err
}

func (w *workload) pingOne(c *cost) error {
	_, err := w.command(c, "true", 1, "salt", "m00001", "test.ping", "--out=json")
	return err
}

// returns starts a state run on all minions, and waits until each return is acknowledged.
func (w *workload) returns(c *cost, jid *string) error {
	acknowledged := make(chan struct{}, 2*len(w.minions))
	for _, minion := range w.minions {
		minion.OnAcknowledged(func(string) { acknowledged <- struct{}{} })
		defer minion.OnAcknowledged(nil)
	}
	r, err := w.command(c, "job ID", 1, "salt", "--async", "*", "state.apply")
	*jid = r.JID()
	for i, timeout := 0, time.After(phasePatience); i < len(w.minions) && err == nil; i++ {
		select {
		case <-acknowledged:
		case <-timeout:
			err = fmt.Errorf("%d returns of %d", i, len(w.minions))
		}
	}
	return err
}

func (w *workload) restart(c *cost) error {
	w.m.Launch()
	time.Sleep(10 * time.Second) // a stock minion waits up to 11 s before it reconnects
	err := w.subscribe(&cost{})
	time.Sleep(time.Second) // until the master has read the subscriptions
	for start := time.Now(); err == nil; {
		if err := w.ping(c); err == nil || time.Since(start) > phasePatience {
			return err
		}
	}
	return err
}

// fleetRun is what one master cost.
type fleetRun struct {
	phases     map[string]cost
	idle, peak int
}

var fleetPhases = []string{"start", "auth", "pillar", "ping", "one", "returns", "lookup", "files", "restart"}

func runFleet(b *testing.B, programs harness.Programs) fleetRun {
	w := newWorkload(b, harness.NewMaster(b, programs, ""), *fleetSize)
	defer w.m.Kill()
	size, phases := len(w.minions), map[string]cost{"start": w.measure(w.start)}
	run := fleetRun{phases: phases, idle: w.m.Memory()}
	var peak atomic.Int64
	sample := func() (stop func()) {
		ctx, cancel := context.WithCancel(b.Context())
		var sampler sync.WaitGroup
		sampler.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				peak.Store(max(peak.Load(), int64(w.m.Memory())))
			}
		})
		return func() { cancel(); sampler.Wait() }
	}
	stop := sample()
	phases["auth"] = w.measure(func(c *cost) error { return w.each(c, size, 5*time.Second, signIn) })
	harness.Check(b, w.subscribe(&cost{}))
	time.Sleep(4 * time.Second) // what a new connection sets off is not part of the next phase
	phases["pillar"] = w.measure(func(c *cost) error { return w.each(c, size, time.Minute, fetchPillar) })
	phases["ping"], phases["one"] = w.median(3, w.ping), w.median(5, w.pingOne)
	var jid string
	phases["returns"] = w.measure(func(c *cost) error { return w.returns(c, &jid) })
	phases["lookup"] = w.measure(func(c *cost) error {
		_, err := w.command(c, `"__run_num__": 97`, size, "salt-run", "jobs.lookup_jid", jid, "--out=json")
		return err
	})
	phases["files"] = w.measure(func(c *cost) error { return w.each(c, min(size, 500), time.Minute, w.fetchFile) })
	stop()
	w.m.Kill()
	phases["restart"] = w.measure(w.restart)
	run.peak = max(int(peak.Load()), w.m.Memory())
	return run
}

// saltIfAny returns the newest Salt in SALT_BINS, or nothing.
func saltIfAny(b *testing.B) []harness.Programs {
	if !harness.HaveSalt() {
		b.Log("set SALT_BINS to measure Salt in the same run")
		return nil
	}
	return []harness.Programs{harness.Newest(b)}
}

func mib(bytes int) float64 { return float64(bytes) / (1 << 20) }

// BenchmarkFleet takes a master through a fleet's day. docs/design/performance.md describes the phases.
func BenchmarkFleet(b *testing.B) {
	natron, salt := runFleet(b, harness.Natron(b)), fleetRun{}
	for _, programs := range saltIfAny(b) {
		salt = runFleet(b, programs)
	}
	const short = 100 * time.Microsecond
	fmt.Printf("\n%d minions\n| Phase | Natron: CPU | wall | p50 | p99 | Salt: CPU | wall | p50 | p99 | Ratio |\n", *fleetSize)
	for _, phase := range fleetPhases {
		fmt.Printf("| %s |", phase)
		for _, c := range []cost{natron.phases[phase], salt.phases[phase]} {
			fmt.Printf(" %s | %s | %s | %s |", c.cpu.Round(short), c.wall.Round(short), c.p50.Round(short), c.p99.Round(short))
			if c.failure != nil {
				b.Errorf("%s failed: %v", phase, c.failure)
			}
		}
		fmt.Printf(" %.1f |\n", salt.phases[phase].cpu.Seconds()/natron.phases[phase].cpu.Seconds())
	}
	fmt.Printf("| idle memory | %.1f MiB | | | | %.0f MiB | | | | %.1f |\n", mib(natron.idle), mib(salt.idle), mib(salt.idle)/mib(natron.idle))
	fmt.Printf("| peak memory | %.1f MiB | | | | %.0f MiB | | | | %.1f |\n", mib(natron.peak), mib(salt.peak), mib(salt.peak)/mib(natron.peak))
}

// BenchmarkSeparateBridge compares the CPU time of a master with that of a master and a bridge on another host.
func BenchmarkSeparateBridge(b *testing.B) {
	var costs [2]map[string]time.Duration
	for i, bus := range []string{"", "separate: [bridge]"} {
		w := newWorkload(b, harness.NewCluster(b, 1, "", bus)[0], *fleetSize)
		w.m.Start()
		if bus != "" {
			w.bridge = startBridge(harness.NewPart("bridge", "edge", "log_level: info\ninterface: "+w.m.Address, w.m))
		}
		size := len(w.minions)
		phases := map[string]cost{"auth": w.measure(func(c *cost) error { return w.each(c, size, 5*time.Second, signIn) })}
		harness.Check(b, w.subscribe(&cost{}))
		time.Sleep(4 * time.Second) // as in runFleet
		phases["pillar"] = w.measure(func(c *cost) error { return w.each(c, size, time.Minute, fetchPillar) })
		phases["ping"] = w.median(9, w.ping)
		phases["returns"] = w.median(3, func(c *cost) error { return w.returns(c, new(string)) })
		phases["files"] = w.measure(func(c *cost) error { return w.each(c, min(size, 500), time.Minute, w.fetchFile) })
		costs[i] = map[string]time.Duration{}
		for name, c := range phases {
			harness.Check(b, c.failure)
			costs[i][name] = c.cpu.Round(100 * time.Microsecond)
		}
		w.m.Kill()
	}
	fmt.Printf("\n%d minions\n| Phase | One process | Two | Ratio |\n", *fleetSize)
	for _, name := range []string{"auth", "pillar", "ping", "returns", "files"} {
		one, two := costs[0][name], costs[1][name]
		fmt.Printf("| %s | %s | %s | %.2f |\n", name, one, two, two.Seconds()/one.Seconds())
	}
}
