package integration

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

// BenchmarkBatch compares a job in batches with the same job at once.
func BenchmarkBatch(b *testing.B) {
	for _, size := range []int{500, 5000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			w := newWorkload(b, harness.NewMaster(b, harness.Natron(b), "").Start(), size)
			w.m.Quiet = time.Duration(size) * 4 * time.Microsecond // the heartbeats
			w.m.AwaitRun(0, w.minions[size-1].ID, "salt-key", "-l", "accepted")
			w.connect()
			run := func(flags ...string) cost {
				return w.median(3, func(c *cost) error {
					_, err := w.command(c, `": true`, size, append([]string{"salt", "*", "test.ping", "--out=json"}, flags...)...)
					return err
				})
			}
			atOnce, batched := run(), run("-b", "1%")
			fmt.Printf("\n%d minions: at once: %s; -b 1%%: %s; %.2f times the CPU\n", size, atOnce, batched,
				float64(batched.cpu)/float64(atOnce.cpu))
			harness.Check(b, errors.Join(atOnce.failure, batched.failure))
		})
	}
}

// BenchmarkOrchestration times steps that each ping one minion, under Salt too if it is there.
func BenchmarkOrchestration(b *testing.B) {
	const file = "{% for n in range(pillar.steps) %}\ns{{ n }}: {salt.function: [name: test.ping, tgt: m00000]}\n{% endfor %}"
	for _, p := range append(saltIfAny(b), harness.Natron(b)) {
		m := harness.NewMaster(b, p, "")
		w := newWorkload(b, m, 1)
		harness.Write(b, m.Dir, map[string]string{"states/steps.sls": file, "pillar/top.sls": "base: {}"})
		m.Start()
		harness.Await(b, "the minion", func() error { return joined(b.Context(), m, w.minions[0]) })
		m.AwaitPing(w.minions[0].ID)
		for _, steps := range []int{10, 100} {
			c := w.measure(func(c *cost) error {
				_, err := w.command(c, "Result: True", steps, "salt-run", "state.orch", "steps", fmt.Sprintf("pillar={steps: %d}", steps))
				return err
			})
			fmt.Printf("\n%s, %d steps: %s\n", p.Name, steps, c)
			harness.Check(b, c.failure)
		}
		m.Kill()
	}
}

// BenchmarkTakeover times the next minion of a batch after kill -9 of the master that drives it.
func BenchmarkTakeover(b *testing.B) {
	masters := startCluster(b, 2, "auto_accept: True", "")
	var took []time.Duration
	var started atomic.Int64
	release := make(chan struct{})
	for _, minion := range fleet(b, masters[1], 2) {
		minion.Run = func(job *value.Dict) any {
			if job.Text("fun") == "my.step" && started.Add(1)%2 == 1 {
				<-release
			}
			return true
		}
	}
	for round := range int64(5) {
		masters[0].AwaitPing("m0000", "m0001")
		jid := masters[0].Run("salt", "-b", "1", "--async", "*", "my.step").Want(0).JID()
		awaitStarts := func(n int64) {
			for started.Load() < n {
				time.Sleep(time.Millisecond)
			}
		}
		awaitStarts(2*round + 1)
		start := time.Now()
		masters[0].Kill()
		release <- struct{}{}
		awaitStarts(2*round + 2)
		took = append(took, time.Since(start).Round(time.Millisecond))
		masters[1].AwaitRun(0, `"completed": 2`, "salt-run", "batch.status", jid, "--out=json")
		harness.AwaitCluster(masters[0].Start(), masters[1])
	}
	fmt.Printf("\nthe next minion started after %v\n", took)
}
