package input

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// BenchmarkLongHistory reports the CPU time of a command and its master on a history of jobs with one return of 2 kB each.
// Salt keeps no events to replay.
func BenchmarkLongHistory(b *testing.B) {
	for _, p := range contenders(b) {
		b.Run(p.Name, func(b *testing.B) {
			m := harness.NewMaster(b, p, "auto_accept: True").Start()
			minion := simulated.New("web1", m.Address+":"+harness.RetPort)
			harness.Await(b, "a sign-in", func() error { return minion.SignIn(b.Context()) })
			stored := 0
			for _, jobs := range []int{1000, 10_000} {
				var senders errgroup.Group
				senders.SetLimit(8)
				for ; stored < jobs; stored++ {
					senders.Go(func() error {
						_, err := minion.Send(b.Context(), "_return", "jid", "req", "fun", "my.job", "arg", value.NewList(), "return", lines(100, "line #N of an output\n"))
						return err
					})
				}
				harness.Check(b, senders.Wait())
				measure := func(name, each string, program string, args ...string) {
					before := m.SettledCPU()
					result := m.Run(program, args...).Want(0)
					if found := strings.Count(result.Out, each); found != jobs {
						b.Fatalf("%s shows %d of %d jobs", result.Command, found, jobs)
					}
					b.ReportMetric((result.CPU+m.SettledCPU()-before).Seconds()*1000, fmt.Sprint(name, "-ms-at-", jobs))
				}
				measure("list", "my.job", "salt-run", "jobs.list_jobs")
				if !p.Stock() {
					measure("events", "line 99", "natron", "events", "--all", "--json", "salt/job/*/ret/*")
				}
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
