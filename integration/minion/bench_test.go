package minion

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestBinarySize(t *testing.T) {
	if os.Getenv("NATRON_RACE") != "" {
		t.Skip("the race detector adds to it")
	}
	info, err := os.Stat(filepath.Join(native(t).Dir, "natron-minion"))
	if harness.Check(t, err); info.Size() >= 25e6 {
		t.Errorf("the stripped binary has %d bytes, and must stay under 25 MB", info.Size())
	}
	t.Logf("%.1f MB", float64(info.Size())/1e6)
}

// beside runs a benchmark on Natron and then on the newest Salt.
func beside(b *testing.B, run func(*testing.B, harness.Programs)) {
	b.Run("natron", func(b *testing.B) { run(b, native(b)) })
	b.Run("salt", func(b *testing.B) { run(b, harness.Newest(b)) })
}

// measure reports the mean CPU time and wall time of a command.
func measure(b *testing.B, command func() harness.Result) {
	const runs = 10
	var cpu, wall time.Duration
	for range runs {
		r := command()
		cpu, wall = cpu+r.CPU, wall+r.Wall
	}
	b.ReportMetric(cpu.Seconds()*1000/runs, "cpu-ms/op")
	b.ReportMetric(float64(wall)/runs, "ns/op")
}

func BenchmarkLocalPing(b *testing.B) {
	beside(b, func(b *testing.B, p harness.Programs) {
		minion := harness.NewMinion(b, p, "web1", "master: 127.0.0.1")
		ping := func() harness.Result { return minion.Run("salt-call", "--local", "test.ping").Want(0, "True") }
		ping()
		measure(b, ping)
	})
}

const (
	manyFiles = `{% for i in range(200) %}
{{ opts.root_dir }}/out/site{{ i }}.conf:
  file.managed:
    - source: salt://site.conf.j2
    - template: jinja
    - mode: 644
    - makedirs: true
    - context: {number: {{ i }}}
{% endfor %}
`
	siteTemplate = `# {{ grains.id }} on {{ grains.os }}
server {
    listen {{ 8000 + number }};
{%- for name, target in salt['pillar.get']('locations', {})|dictsort %}
    location /{{ name }} { proxy_pass {{ target }}; }
{%- endfor %}
{%- for code in range(500, 516) %}
    error_page {{ code }} /{{ number }}/{{ code }}.html;
{%- endfor %}
}
`
)

// BenchmarkUnchangedFiles times a whole salt-call that finds 200 templated files of 22 lines in order.
func BenchmarkUnchangedFiles(b *testing.B) {
	beside(b, func(b *testing.B, p harness.Programs) {
		minion := harness.NewMinion(b, p, "web1", "master: 127.0.0.1\nfile_roots: {base: [@DIR@/states]}\npillar_roots: {base: [@DIR@/pillar]}")
		harness.Write(b, minion.Dir, map[string]string{
			"states/sites.sls": manyFiles, "states/site.conf.j2": siteTemplate,
			"pillar/top.sls": "base: {'*': [web]}", "pillar/web.sls": "locations: {api: 'http://10.0.0.1', app: 'http://10.0.0.2'}",
		})
		minion.Run("salt-call", "--local", "state.apply", "sites").Want(0, "Succeeded: 200 (changed=200)")
		measure(b, func() harness.Result {
			return minion.Run("salt-call", "--local", "state.apply", "sites").Want(0, "Succeeded: 200\n")
		})
	})
}

// BenchmarkIdleMemory reports the proportional set size of a minion that has signed in, answered a ping, and rested for ten seconds.
func BenchmarkIdleMemory(b *testing.B) {
	beside(b, func(b *testing.B, p harness.Programs) {
		m := newMaster(b, "").Start()
		minion := harness.NewMinion(b, p, "web1", "", m).Start()
		m.AwaitPing("web1")
		for b.Loop() {
			time.Sleep(10 * time.Second)
		}
		b.ReportMetric(float64(minion.Memory())/(1<<20), "MiB")
		b.ReportMetric(0, "ns/op")
	})
}
