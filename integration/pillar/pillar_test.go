package pillar

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func toJSON(v any) string { return must(pyjson.Dumps(v, pyjson.Options{})) }

func saltProgram(t testing.TB, name string) string {
	bins := filepath.SplitList(os.Getenv("SALT_BINS"))
	if len(bins) == 0 {
		t.Skip("SALT_BINS names no Salt")
	}
	return filepath.Join(bins[0], name)
}

func run(t testing.TB, program string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1", "CGO_ENABLED=0"), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func fleet(n int) *value.List {
	minions := value.NewList()
	for i := range n {
		minions.Append(value.NewDict("id", fmt.Sprintf("node%d.example.test", i), "os_family", []string{"Debian", "RedHat"}[i%2],
			"os", []string{"Debian", "Rocky"}[i%2], "kernel", "Linux", "oscodename", "bookworm", "num_cpus", 2+i%7, "mem_total", 4096+i,
			"roles", value.NewList([]string{"web", "db"}[i%3%2], "app"), "site", value.NewDict("dc", fmt.Sprint("dc", i%5))))
	}
	return minions
}

// BenchmarkPillar compiles testdata/tree for 250 different minions. With SALT_BINS
// it does the same in Salt, compares every pillar, and reports the ratio of CPU times.
func BenchmarkPillar(b *testing.B) {
	const size = 250
	dir, minions := b.TempDir(), fleet(size)
	opts := value.NewDict("root_dir", dir, "pillar_roots", value.NewDict("base", value.NewList(must(filepath.Abs("testdata/tree")))),
		"runner_dirs", value.NewList(must(filepath.Abs("testdata/modules"))), "enable_fqdns_grains", false, "interface", "127.0.0.1")
	embedded := must(minion.Embed(fileserver.New(), dir, nil, hclog.NewNullLogger()))
	compiler := must(pillar.New(pillar.Options{Opts: opts, Functions: func(job *pillar.Job) render.Functions {
		return embedded.For(job.Opts, job.Grains, job.Pillar)
	}}))
	pillars, start := make([]string, size), cpuTime()
	for i, item := range minions.Items {
		grains := item.(*value.Dict)
		pillars[i] = toJSON(compiler.Compile(b.Context(), pillar.Request{ID: grains.Text("id"), Grains: grains, Saltenv: "base"}))
	}
	own := (cpuTime() - start).Seconds()
	b.StopTimer()
	b.ReportMetric(own*1000/size, "cpu-ms/pillar")
	b.ReportMetric(float64(len(pillars[0]))/1000, "kB/pillar")
	if os.Getenv("SALT_BINS") == "" {
		return
	}
	must(0, os.MkdirAll(dir+"/var/cache/salt/master/proc", 0o755)) // a running master makes it
	must(0, os.WriteFile(dir+"/master", []byte(toJSON(opts)), 0o644))
	must(0, os.WriteFile(dir+"/requests", []byte(toJSON(minions)), 0o644))
	run(b, saltProgram(b, "salt-run"), "-c", dir, "pillars.compile_all", dir+"/requests", dir+"/answer")
	answer := must(pyjson.Loads(string(must(os.ReadFile(dir + "/answer"))))).(*value.Dict)
	for i, want := range answer.Get("pillars").(*value.List).Items {
		if toJSON(want) != pillars[i] || want.(*value.Dict).Has("_errors") {
			b.Fatalf("minion %d:\nNatron %s\n  Salt %s", i, pillars[i], toJSON(want))
		}
	}
	salt := answer.Get("seconds").(float64)
	b.ReportMetric(salt*1000/size, "salt-cpu-ms/pillar")
	b.ReportMetric(salt/own, "salt/natron")
}

func TestGitSourcesAnswerAsSalts(t *testing.T) {
	salt, natron := saltProgram(t, "salt-call"), filepath.Join(t.TempDir(), "salt-call")
	// Salt's own gitcli provider mixes up the settings of several remotes, so it is no judge.
	if strings.Contains(run(t, salt, "--versions-report"), "gitpython: Not Installed") {
		t.Skip("Salt lacks GitPython; PYTHONPATH can supply it")
	}
	run(t, "go", "build", "-o", natron, "github.com/natron-salt/natron/cmd/natron-minion")
	main, library := gittest.New(t), gittest.New(t)
	main.Commit("master", map[string]string{
		"s/a/init.sls": "a", "s/link": "->a/init.sls", "other/b": "b",
		"p/top.sls":      "{{ saltenv }}: {'*': [app, lib.l]}",
		"p/app/init.sls": "app: {{ saltenv }} {{ tpldir }} {{ pillar.get('first') }} {{ salt['pillar.get']('first') }}",
	})
	main.Git("tag", "v1")
	main.Commit("develop", map[string]string{"s/dev": "d", "p/app/init.sls": "dev: {{ saltenv }}"})
	library.Commit("master", map[string]string{"l.sls": "l: 1"})
	config := fmt.Sprintf(`
id: web1
master: 127.0.0.1
file_client: local
enable_fqdns_grains: False
pillar_roots: {}
fileserver_backend: [gitfs]
gitfs_remotes:
  - file://%[1]s: [root: s, saltenv: [qa: [ref: develop, root: other]]]
  - file://%[2]s: [mountpoint: 'salt://lib/x', all_saltenvs: master]
ext_pillar:
  - cmd_yaml: "echo 'first: 1'"
  - git:
    - master file://%[1]s: [root: p]
    - master file://%[2]s: [mountpoint: lib]
`, main.Dir, library.Dir)
	var dirs [2]string
	for i := range dirs {
		dirs[i] = t.TempDir()
		must(0, os.WriteFile(dirs[i]+"/minion", []byte(config+"root_dir: "+dirs[i]), 0o644))
	}
	for _, call := range [][]string{
		{"pillar.raw"}, {"cp.list_master"}, {"cp.list_master", "v1"}, {"cp.list_master", "qa"}, {"cp.list_master", "develop"}, {"cp.list_master", "master"},
		{"cp.list_master_dirs"}, {"cp.list_master_symlinks"}, {"cp.get_file_str", "salt://link"},
	} {
		var answers [2]string
		for i, program := range []string{natron, salt} {
			answers[i] = run(t, program, append([]string{"-c", dirs[i], "--out=json", "--out-indent=-1"}, call...)...)
		}
		if answers[0] != answers[1] {
			t.Errorf("%v:\nNatron %s  Salt %s", call, answers[0], answers[1])
		}
	}
}
