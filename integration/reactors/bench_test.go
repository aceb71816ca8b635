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
	"github.com/natron-salt/natron/internal/value"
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
//	memory      the master's after each of five more such bursts
func BenchmarkReactor(b *testing.B) {
	b.Run("natron", func(b *testing.B) { benchmarkReactor(b, harness.Natron(b), 10) })
	b.Run("salt", func(b *testing.B) { benchmarkReactor(b, harness.Newest(b), 1) })
}

// scale makes the bursts of the faster master last about as long.
func benchmarkReactor(b *testing.B, programs harness.Programs, scale int) {
	m := adopt(b, harness.NewMaster(b, programs, "reactor:\n- 'bench/jobs/*': [@DIR@/jobs.sls]\n- 'bench/filtered/*': [@DIR@/filtered.sls]"), map[string]string{
		"jobs.sls": strings.Replace(benchReaction, "EVERY", "1", 1), "filtered.sls": strings.Replace(benchReaction, "EVERY", "100", 1),
	}).start()
	arrived := make(chan time.Time, 100_000)
	var minions []*simulated.Minion
	for n := range 10 {
		minions = append(minions, m.simulate(fmt.Sprint("web", n), func(*value.Dict) any { arrived <- time.Now(); return true }))
	}
	minion := minions[1]
	next := func(b *testing.B) (at time.Time) {
		select {
		case at = <-arrived:
		case <-time.After(time.Minute):
			b.Fatal("a job has not come")
		}
		return at
	}
	harness.Await(b, "the first reaction", func() error {
		sendEvents(b, minion, numbered("bench/jobs/web1", 0, 1))
		time.Sleep(2 * time.Second)
		return same(len(arrived) > 0, true)
	})
	settle := func() {
		time.Sleep(3 * time.Second)
		for len(arrived) > 0 {
			<-arrived
		}
	}
	// burst ends when the last job has arrived. Its processor time runs three seconds longer, to cover the returns.
	burst := func(b *testing.B, kind string, events, jobs, senders int) {
		before, start := cpu(m.Node), time.Now()
		for n := 1; n <= events; n += 50 {
			from := minions[n/50%senders]
			sendEvents(b, from, numbered("bench/"+kind+"/"+from.ID, n, n+50))
		}
		var last time.Time
		for range jobs {
			last = next(b)
		}
		settle()
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(events)/last.Sub(start).Seconds(), "events/s")
		b.ReportMetric(float64((cpu(m.Node)-before).Microseconds())/float64(events), "cpu-µs/event")
	}
	b.Run("latency", func(b *testing.B) {
		settle()
		var times []time.Duration
		for range 100 {
			start := time.Now()
			sendEvents(b, minion, numbered("bench/jobs/web1", 0, 1))
			times = append(times, next(b).Sub(start))
			time.Sleep(100 * time.Millisecond)
		}
		slices.Sort(times)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(times[50].Seconds()*1000, "p50-ms")
		b.ReportMetric(times[95].Seconds()*1000, "p95-ms")
	})
	b.Run("jobs", func(b *testing.B) { burst(b, "jobs", 500*scale, 500*scale, 10) })
	b.Run("one-target", func(b *testing.B) { burst(b, "jobs", 200*scale, 200*scale, 1) })
	b.Run("filtered", func(b *testing.B) { burst(b, "filtered", 2000*scale, 20*scale, 10) })
	b.Run("memory", func(b *testing.B) {
		for round := range 5 {
			burst(b, "filtered", 2000*scale, 20*scale, 10)
			b.ReportMetric(float64(m.Memory()>>20), "MiB-after-"+strconv.Itoa(round+1))
		}
	})
}
