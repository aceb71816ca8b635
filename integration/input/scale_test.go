package input

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// A workload lays out n units on a master, and returns a call that works through them and what that prints.
type workload func(n int, files map[string]string) (want string, call []string)

func pillarFiles(n int, files map[string]string) (string, []string) {
	files["pillar/top.sls"] = "base:\n  '*':\n"
	for i := range n {
		files["pillar/top.sls"] += fmt.Sprintf("    - p%d\n", i)
		files[fmt.Sprintf("pillar/p%d.sls", i)] = fmt.Sprintf("users:\n{%% for j in range(20) %%}\n  u%d-{{ j }}: {uid: {{ j }}, host: {{ grains.id }}, groups: [a, b], shell: /bin/sh}\n{%% endfor %%}", i)
	}
	return fmt.Sprintf("u%d-19", n-1), []string{"pillar.keys", "users"}
}

// states gives each SLS file ten, each of which requires the one before, and every tenth a whole file.
func states(n int, files map[string]string) (string, []string) {
	files["states/top.sls"] = "base: {'*': ['s*']}"
	for i := range n / 10 {
		text := fmt.Sprintf("{%% for j in range(10) %%}\nf%d-{{ j }}:\n  file.managed:\n    - name: {{ opts.root_dir }}/f%[1]d-{{ j }}\n    - contents: x\n"+
			"{%% if j %%}\n    - require: [file: f%[1]d-{{ j - 1 }}]\n", i)
		if i > 0 {
			text += fmt.Sprintf("{%% else %%}\n    - watch: [sls: s%d]\n", i-1)
		}
		files[fmt.Sprintf("states/s%d.sls", i)] = text + "{% endif %}\n{% endfor %}"
	}
	return fmt.Sprintf("Succeeded: %d", n), []string{"state.apply"}
}

func servedFiles(n int, files map[string]string) (string, []string) {
	files["states/a.sls"] = "{{ opts.root_dir }}/copy:\n  file.recurse:\n    - source: salt://tree"
	for i := range n {
		files[fmt.Sprintf("states/tree/d%d/f%d", i/20, i)] = strings.Repeat("x", 2000)
	}
	return "Succeeded: 1", []string{"state.apply", "a"}
}

// BenchmarkTenfold reports the CPU time of a master and a salt-call together, at the usual size and at ten times that, each less that of a ping.
// Growth is their ratio, so 10 is in step with the work. A first run, which is not counted, brings the host into its state.
func BenchmarkTenfold(b *testing.B) {
	for _, c := range []struct {
		name  string
		usual int
		work  workload
	}{{"pillar", 100, pillarFiles}, {"states", 500, states}, {"files", 500, servedFiles}} {
		b.Run(c.name, func(b *testing.B) {
			usual, tenfold := cost(b, c.usual, c.work), cost(b, 10*c.usual, c.work)
			b.ReportMetric(usual.Seconds()*1000, "usual-ms")
			b.ReportMetric(tenfold.Seconds()*1000, "tenfold-ms")
			b.ReportMetric(float64(tenfold)/float64(usual), "growth")
		})
	}
}

func cost(b *testing.B, n int, work workload) time.Duration {
	m := harness.NewMaster(b, harness.Natron(b), "auto_accept: True").Start()
	defer m.Kill()
	minion := harness.NewMinion(b, harness.Natron(b), "web1", "", m)
	measure := func(want string, call ...string) (total time.Duration) {
		minion.Run("salt-call", call...).Want(0, want)
		before := m.CPU()
		for range b.N {
			total += minion.Run("salt-call", call...).Want(0, want).CPU
		}
		return (total + m.CPU() - before) / time.Duration(b.N)
	}
	ping, files := measure("True", "test.ping"), map[string]string{}
	want, call := work(n, files)
	harness.Write(b, m.Dir, files)
	return measure(want, call...) - ping
}
