package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion"
)

const (
	benchMinions = 5000
	saltPillars  = 250
)

// stateTree gives each minion 61 states from 11 files.
func stateTree() map[string]string {
	files := map[string]string{
		"states/top.sls":   "base:\n  '*': [users, 'app.*']",
		"states/users.sls": "{{ grains.id }}-admin:\n  user.present:\n    - shell: /bin/bash",
		"states/map.jinja": "{% set os = salt['grains.filter_by']({'Debian': {'dir': '/etc'}, 'RedHat': {'dir': '/opt'}}, merge=salt['pillar.get']('lookup')) %}",
		"states/app.conf":  "cpus = {{ grains.num_cpus }}",
	}
	for i := range 10 {
		files[fmt.Sprintf("states/app/a%d.sls", i)] = strings.ReplaceAll(`{% from 'map.jinja' import os %}
{% for part in ['server', 'agent'] %}
appN-{{ part }}:
  pkg.installed: []
  file.managed:
    - name: {{ os.dir }}/appN/{{ part }}.conf
    - source: salt://app.conf
    - template: jinja
    - context: {memory: {{ grains.mem_total }}}
  service.running:
    - watch:
      - file: appN-{{ part }}
{% endfor %}`, "appN", fmt.Sprint("app", i))
	}
	return files
}

// BenchmarkDoctor checks 5,000 minions, each with a pillar of 20 kB and a highstate. With SALT_BINS, Salt
// compiles 250 of those pillars for the cache, in one process. Natron compiles the others.
func BenchmarkDoctor(b *testing.B) {
	data, err := filepath.Abs("../pillar/testdata")
	harness.Check(b, err)
	e := newEstate(b, harness.Natron(b), "pillar_roots: {base: ["+data+"/tree]}", stateTree())
	embedded, err := minion.Embed(fileserver.New(), b.TempDir(), nil, hclog.NewNullLogger())
	harness.Check(b, err)
	compiler, err := pillar.New(pillar.Options{Opts: dict(b, "pillar_roots: {base: ["+data+"/tree]}"), Functions: func(job *pillar.Job) render.Functions {
		return embedded.For(job.Opts, job.Grains, job.Pillar)
	}})
	harness.Check(b, err)
	fleet := value.NewList()
	for i := range benchMinions {
		id := fmt.Sprintf("node%d.example.test", i)
		grains := linux(b, id, fmt.Sprintf("{os_family: %s, os: %s, oscodename: bookworm, num_cpus: %d, mem_total: %d, roles: [%s, app], site: {dc: dc%d}}",
			[]string{"Debian", "RedHat"}[i%2], []string{"Debian", "Rocky"}[i%2], 2+i%7, 4096+i, []string{"web", "db"}[i%3%2], i%5))
		fleet.Append(grains)
		e.accept(id)
		e.store("grains/"+id+".p", grains)
		e.store("pillar/"+id+".p", compiler.Compile(context.Background(), pillar.Request{ID: id, Grains: grains}))
	}
	var salt, saltWall float64
	if harness.HaveSalt() {
		requests, err := pyjson.Dumps(value.NewList(fleet.Items[:saltPillars]...), pyjson.Options{})
		harness.Check(b, err)
		judge := newEstate(b, harness.Newest(b), "pillar_roots: {base: ["+data+"/tree]}\nrunner_dirs: ["+data+"/modules]", map[string]string{"requests": requests})
		harness.Check(b, os.MkdirAll(judge.Path("cache/proc"), 0o755)) // a running master makes it
		judge.Env = []string{"PYTHONDONTWRITEBYTECODE=1"}
		harness.Patience = 15 * time.Minute
		saltWall = judge.Run("salt-run", "pillars.compile_all", judge.Path("requests"), judge.Path("answer")).Want(0).Wall.Seconds()
		answer, err := pyjson.Loads(harness.Read(b, judge.Path("answer")))
		harness.Check(b, err)
		salt = answer.(*value.Dict).Get("seconds").(float64)
		for i, compiled := range answer.(*value.Dict).Get("pillars").(*value.List).Items {
			e.store(fmt.Sprintf("pillar/node%d.example.test.p", i), compiled.(*value.Dict))
		}
	}
	for b.Loop() {
		r := e.run().Want(0, "5000 equal to Salt's", "5000 could move", "checked 5000 of 5000")
		b.ReportMetric(r.Wall.Seconds(), "wall-s")
		b.ReportMetric(r.CPU.Seconds(), "cpu-s")
	}
	if salt > 0 {
		b.ReportMetric(salt, "salt-cpu-s")
		b.ReportMetric(saltWall, "salt-wall-s")
	}
}
