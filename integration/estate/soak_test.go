package estate

import (
	"context"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

var soakTime = flag.Duration("soak", 0, "how long TestSoak runs; it needs 30m to judge")

const (
	// The store's bounds are reached early in the soak, so that the disk can level off.
	soakOptions = "keep_jobs_seconds: 300\n"
	metricsPort = "19100"
	soakSamples = 120
	// A visitor is a minion with a new id, as under autoscaling.
	visitorEvery = 2 * time.Second
	visitorStay  = time.Minute
)

// gauge is something that must level off. The last quarter of the soak may lie above the second by a tenth, and by slack.
type gauge struct {
	name  string
	slack float64
	read  func(*harness.Node) float64
}

func gauges() []gauge {
	return []gauge{
		{"MiB of memory", 4, func(n *harness.Node) float64 { return metric(n, "process_resident_memory_bytes") / (1 << 20) }},
		{"MiB of heap", 2, func(n *harness.Node) float64 { return metric(n, "go_memstats_next_gc_bytes") / 2 / (1 << 20) }},
		{"goroutines", 5, func(n *harness.Node) float64 { return metric(n, "go_goroutines") }},
		{"descriptors", 3, func(n *harness.Node) float64 { return metric(n, "process_open_fds") }},
		{"MiB of disk", 2, func(n *harness.Node) float64 { return diskOf(n) / (1 << 20) }},
	}
}

// metric reads a master's gauge. Of a minion or a syndic it has only what /proc tells.
func metric(n *harness.Node, name string) float64 {
	switch {
	case name == "process_open_fds":
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", n.Pid()))
		return float64(len(open))
	case name == "process_resident_memory_bytes":
		return numberAfter(n, harness.Read(n.T, fmt.Sprintf("/proc/%d/status", n.Pid())), "\nRssAnon:") * 1024
	case n.Role != "master":
		return 0
	}
	reply, err := http.Get("http://" + n.Address + ":" + metricsPort + "/metrics")
	harness.Check(n.T, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	harness.Check(n.T, err)
	return numberAfter(n, string(text), "\n"+name+" ")
}

func numberAfter(n *harness.Node, text, label string) float64 {
	harness.Check(n.T, harness.Holds(text, label))
	_, rest, _ := strings.Cut(text, label)
	number, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	harness.Check(n.T, err)
	return number
}

func diskOf(n *harness.Node) (size float64) {
	folders := []string{"cache", "pki"}
	if n.Role == "syndic" {
		folders = []string{"minion-cache", "minion-pki"}
	}
	for _, folder := range folders {
		_ = filepath.Walk(n.Path(folder), func(_ string, info fs.FileInfo, err error) error {
			if err == nil { // files come and go
				size += float64(info.Size())
			}
			return nil
		})
	}
	return size
}

func TestSoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("run it with -soak 1h -timeout 2h")
	}
	e := layOut(t, true, soakOptions)
	for _, m := range e.masters() {
		m.Configure("metrics", "metrics_listen: "+m.Address+":"+metricsPort)
	}
	e.start()
	go e.follow(t.Context(), e.addReader())
	e.startLoad(2 * time.Second)
	ctx := e.load
	var visitors, commands atomic.Int64
	e.steady.Go(func() {
		for i := 0; pause(ctx, visitorEvery); i++ {
			e.steady.Go(func() {
				if e.visit(ctx, e.sites[i%len(e.sites)], fmt.Sprint("sim-visitor", i)) {
					visitors.Add(1)
				}
			})
		}
	})
	e.steady.Go(func() {
		for i := 0; pause(ctx, 3*time.Second); i++ {
			line := [][]string{
				{"salt", "sim*", "test.ping", "-t", "2"}, {"salt", "native", "state.single", "test.succeed_without_changes", "name=x"}, {"salt-run", "jobs.active"},
				{"salt", "native", "saltutil.refresh_pillar"}, {"natron", "status"}, {"salt-run", "manage.present"}, {"salt", "-b", "2", "native", "test.ping"},
			}[i%7]
			e.top.masters[i%2].Run(line[0], line[1:]...)
			commands.Add(1)
		}
	})

	daemons := map[string]*harness.Node{}
	for _, s := range e.sites {
		daemons[s.name+" master"], daemons[s.name+" minion"] = s.masters[0], s.agents[0]
		if s.above != nil {
			daemons[s.name+" syndic"] = s.syndics[0]
		}
	}
	daemons["top master 2"] = e.top.masters[1]
	samples := map[[2]string][]float64{}
	for i := range soakSamples {
		time.Sleep(*soakTime / soakSamples)
		for name, n := range daemons {
			line := fmt.Sprint("sample ", i, " ", name)
			for _, g := range gauges() {
				key, now := [2]string{name, g.name}, g.read(n)
				samples[key], line = append(samples[key], now), line+fmt.Sprintf(", %.1f %s", now, g.name)
			}
			t.Log(line)
		}
	}
	e.stopLoad()
	e.awaitHealth()

	for name := range daemons {
		for _, g := range gauges() {
			all := samples[[2]string{name, g.name}]
			early, late := mean(all[soakSamples/4:soakSamples/2]), mean(all[soakSamples*3/4:])
			if t.Logf("%s: %.1f %s in the second quarter, %.1f in the last", name, early, g.name, late); late > early*1.1+g.slack {
				t.Errorf("the %s of the %s do not level off", g.name, name)
			}
		}
	}
	e.history.with(func() {
		t.Logf("%d visitors, %d commands, %d jobs, %d acknowledged returns of simulated minions, %d events", visitors.Load(), commands.Load(),
			len(e.history.jobs), len(e.history.acknowledged), len(e.history.ticks))
	})
	if want := int64(*soakTime / visitorEvery / 2); visitors.Load() < want {
		t.Errorf("only %d visitors came and went, want %d", visitors.Load(), want)
	}
}

func mean(samples []float64) (sum float64) {
	for _, s := range samples {
		sum += s / float64(len(samples))
	}
	return sum
}

// visit has a new minion join, work for a while and leave. Its key is then deleted. It reports whether all that worked.
func (e *estate) visit(ctx context.Context, s *site, id string) bool {
	m := e.newMinion(s, id, "web")
	m.Grains.Set("filler", strings.Repeat(id, 200))
	stay, leave := context.WithTimeout(ctx, rand.N(visitorStay)+time.Second)
	defer leave()
	err := m.join(stay)
	if err == nil {
		_, err = m.Send(stay, "_mine", "data", value.NewDict("network.ip_addrs", id))
		m.roam(stay)
	}
	return pick(rand.IntN, s.masters).Run("salt-key", "-y", "-d", id).Status == 0 && err == nil
}
