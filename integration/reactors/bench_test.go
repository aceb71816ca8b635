package reactors

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// cpu returns the processor time of a daemon's process group so far.
func cpu(n *harness.Node) (total time.Duration) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, _ := os.ReadFile(file)
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 14 && fields[2] == strconv.Itoa(n.Pid()) {
			for _, field := range fields[11:15] { // its own and its children's, in user and in system mode
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * 10 * time.Millisecond
			}
		}
	}
	return total
}

const benchReaction = `{% if data.n is divisibleby EVERY %}
restart:
  local.my.job:
    - tgt: {{ tag.split('/')[2] }}
    - args:
      - n: {{ data.n }}
      - pillar: {reason: {{ tag | json }}}
{% endif %}
`

// BenchmarkReactor measures the same reactor files under Natron and under the newest Salt in SALT_BINS, with
// ten simulated minions that send the events and return the jobs. Run it with -benchtime 1x.
//
//	latency     from sending one event to the arrival of its job
//	jobs        a burst of events that each render to a job for their sender
//	one-target  the same from one minion, whose jobs go out one after the other
//	filtered    a burst of which each is rendered, and one in a hundred becomes a job
//	memory      Natron's after each of five more such bursts
func BenchmarkReactor(b *testing.B) {
	// Natron's bursts are ten times as large, so that both last about as long.
	both := []*contender{newContender(b, "salt", harness.Newest(b), 1), newContender(b, "natron", harness.Natron(b), 10)}
	b.Run("latency", func(b *testing.B) {
		times := make([][]time.Duration, len(both))
		for range 100 {
			for i, c := range both { // in turns, so that both meet the same load
				start := time.Now()
				sendEvents(b, c.minions[0], numbered("bench/jobs/web0", 0, 1))
				times[i] = append(times[i], c.next(b).Sub(start))
				time.Sleep(100 * time.Millisecond)
			}
		}
		for i, c := range both {
			slices.Sort(times[i])
			b.ReportMetric(times[i][50].Seconds()*1000, c.name+"-p50-ms")
			b.ReportMetric(times[i][95].Seconds()*1000, c.name+"-p95-ms")
		}
		b.ReportMetric(0, "ns/op")
	})
	for _, kind := range []struct {
		name, rule            string
		events, jobs, senders int
	}{{"jobs", "jobs", 500, 500, 10}, {"one-target", "jobs", 200, 200, 1}, {"filtered", "filtered", 2000, 20, 10}} {
		b.Run(kind.name, func(b *testing.B) {
			for _, c := range both {
				rate, cost := c.burst(b, kind.rule, kind.events, kind.jobs, kind.senders)
				b.ReportMetric(rate, c.name+"-events/s")
				b.ReportMetric(float64(cost.Microseconds()), c.name+"-cpu-µs/event")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
	b.Run("memory", func(b *testing.B) {
		for round := range 5 {
			both[1].burst(b, "filtered", 2000, 20, 10)
			b.ReportMetric(float64(both[1].Memory()>>20), fmt.Sprintf("natron-MiB-%d", round+1))
		}
		b.ReportMetric(float64(both[0].Memory()>>20), "salt-MiB")
		b.ReportMetric(0, "ns/op")
	})
}

type contender struct {
	master
	name    string
	scale   int
	minions []*simulated.Minion
	arrived chan time.Time
}

func newContender(b *testing.B, name string, programs harness.Programs, scale int) *contender {
	m := adopt(b, harness.NewMaster(b, programs, "reactor:\n- 'bench/jobs/*': [@DIR@/jobs.sls]\n- 'bench/filtered/*': [@DIR@/filtered.sls]"), map[string]string{
		"jobs.sls": strings.Replace(benchReaction, "EVERY", "1", 1), "filtered.sls": strings.Replace(benchReaction, "EVERY", "100", 1),
	}).start()
	c := &contender{master: m, name: name, scale: scale, arrived: make(chan time.Time, 100_000)}
	for n := range 10 {
		c.minions = append(c.minions, m.simulate(fmt.Sprint("web", n), func(*value.Dict) any { c.arrived <- time.Now(); return true }))
	}
	harness.Await(b, "the first reaction", func() error {
		sendEvents(b, c.minions[0], numbered("bench/jobs/web0", 0, 1))
		time.Sleep(2 * time.Second)
		return same(len(c.arrived) > 0, true)
	})
	c.settle()
	return c
}

func (c *contender) next(b *testing.B) (at time.Time) {
	select {
	case at = <-c.arrived:
	case <-time.After(time.Minute):
		b.Fatal("a job has not come")
	}
	return at
}

func (c *contender) settle() {
	time.Sleep(3 * time.Second)
	for len(c.arrived) > 0 {
		<-c.arrived
	}
}

// burst ends when the last job has arrived. Its processor time runs three seconds longer, to cover the returns.
func (c *contender) burst(b *testing.B, rule string, events, jobs, senders int) (perSecond float64, cpuPerEvent time.Duration) {
	const perRequest = 50
	events, jobs = events*c.scale, jobs*c.scale
	before, start := cpu(c.Node), time.Now()
	for n := 1; n <= events; n += perRequest {
		from := c.minions[n/perRequest%senders]
		sendEvents(b, from, numbered("bench/"+rule+"/"+from.ID, n, n+perRequest))
	}
	var last time.Time
	for range jobs {
		last = c.next(b)
	}
	c.settle()
	return float64(events) / last.Sub(start).Seconds(), (cpu(c.Node) - before) / time.Duration(events)
}
