package api

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// process returns a process's resident memory in MiB, and the seconds of CPU that it has used.
func process(b *testing.B, pid int) (memory, cpu float64) {
	stat := harness.Read(b, fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	var user, system, pages float64
	_, err := fmt.Sscan(fields[11]+" "+fields[12]+" "+fields[21], &user, &system, &pages)
	harness.Check(b, err)
	return pages * float64(os.Getpagesize()) / (1 << 20), (user + system) / 100
}

// countReturns reads a stream to its end, and counts the returns in it.
func countReturns(response *http.Response, count *atomic.Int64) {
	defer response.Body.Close()
	mark := []byte("/ret/web1\ndata: ")
	buffer, kept := make([]byte, 64<<10), 0
	for {
		n, err := response.Body.Read(buffer[kept:])
		text := buffer[:kept+n]
		count.Add(int64(bytes.Count(text, mark)))
		kept = copy(buffer, text[max(0, len(text)-len(mark)+1):])
		if err != nil {
			return
		}
	}
}

// BenchmarkStreamsAndCalls keeps 500 streams open over TLS, each with a token of its own, and one more
// that never reads, while it starts 200 local calls a second on a timetable. It fails if a call
// fails or a stream lacks a return. Run it with -benchtime 1x; NATRON_BENCH_TIME is each case's length,
// and NATRON_BENCH_RATE another number of calls.
func BenchmarkStreamsAndCalls(b *testing.B) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("NATRON_BENCH_TIME"), "60s"))
	harness.Check(b, err)
	rate, err := strconv.Atoi(cmp.Or(os.Getenv("NATRON_BENCH_RATE"), "200"))
	harness.Check(b, err)
	b.Run("all-see-all", func(b *testing.B) { streamsAndCalls(b, length, rate, true) })
	b.Run("each-sees-its-own", func(b *testing.B) { streamsAndCalls(b, length, rate, false) })
}

func streamsAndCalls(b *testing.B, length time.Duration, rate int, admins bool) {
	const streams = 500
	s := startSite(b, users+"    '*': [{'web*': [test.ping]}]\n", "")
	s.minion("web1")
	s.AwaitPing("web1")
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	tokens, counts := make([]string, streams), make([]atomic.Int64, streams)
	for i := range tokens {
		tokens[i] = s.login(map[bool]string{true: "admin", false: fmt.Sprint("user", i)}[admins])
		response, err := s.open(ctx, "GET", "/events", "", tokenHeader, tokens[i]) //nolint:bodyclose // countReturns does
		harness.Check(b, err)
		go countReturns(response, &counts[i])
	}
	stalled, err := s.open(ctx, "GET", "/events", "", tokenHeader, s.login("admin"))
	harness.Check(b, err)
	defer stalled.Body.Close()

	total := int(length.Seconds()) * rate / streams * streams
	took := make([]time.Duration, total)
	var calls sync.WaitGroup
	var failed atomic.Int64
	var peaks [3][3]float64 // of each process, in each third of the run
	pids := [3]int{s.api.Process.Pid, s.Pid(), os.Getpid()}
	var before [3]float64
	for p, pid := range pids {
		_, before[p] = process(b, pid)
	}
	b.ResetTimer()
	start := time.Now()
	for i := range total {
		due := start.Add(time.Duration(i) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		calls.Go(func() {
			if err := s.post(tokens[i%streams], "/", local("web1", "test.ping", "")).is(200, `"web1": true`); err != nil && failed.Add(1) == 1 {
				b.Error(err)
			}
			took[i] = time.Since(due)
		})
		for p := 0; p < len(pids) && i%rate == 0; p++ {
			memory, _ := process(b, pids[p])
			peaks[p][3*i/total] = max(peaks[p][3*i/total], memory)
		}
	}
	calls.Wait()
	elapsed := time.Since(start)
	if failed.Load() > 0 {
		var cores [3]float64
		for p, pid := range pids {
			_, cpu := process(b, pid)
			cores[p] = (cpu - before[p]) / elapsed.Seconds()
		}
		b.Fatalf("%d of %d calls failed in %s, while the API, the master and the clients used %.2f cores", failed.Load(), total, elapsed.Round(time.Second), cores)
	}
	want := int64(map[bool]int{true: total, false: total / streams}[admins])
	harness.Await(b, "every stream to have its returns", func() error {
		for i := range counts {
			if got := counts[i].Load(); got != want {
				return fmt.Errorf("stream %d has %d of %d", i, got, want)
			}
		}
		return nil
	})
	b.StopTimer()
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(total)/elapsed.Seconds(), "calls/s")
	b.ReportMetric(took[total/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[total*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric((time.Since(start)-elapsed).Seconds()*1000, "stream-lag-ms")
	for p, name := range []string{"api", "master", "clients"} {
		_, cpu := process(b, pids[p])
		b.ReportMetric((cpu-before[p])/elapsed.Seconds(), name+"-cores")
		for third := 0; third < 3 && pids[p] != os.Getpid(); third++ {
			b.ReportMetric(peaks[p][third], fmt.Sprintf("%s-MiB-%d/3", name, third+1))
		}
	}
}
