package formulas

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/internal/value"
)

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
}
`
)

// BenchmarkUnchangedFiles times a whole salt-call that finds 200 templated files in order.
func BenchmarkUnchangedFiles(b *testing.B) {
	programs := [][2]string{{"natron", buildNatron(b)}}
	if folders := filepath.SplitList(os.Getenv("SALT_BINS")); len(folders) > 0 {
		programs = append(programs, [2]string{"salt", filepath.Join(folders[0], "salt-call")})
	}
	for _, program := range programs {
		b.Run(program[0], func(b *testing.B) {
			root := b.TempDir()
			layOut(b, root, "minion", minionConfig(root, root+"/states"), "states/sites.sls", manyFiles, "states/site.conf.j2", siteTemplate,
				"pillar/top.sls", "base: {'*': [web]}", "pillar/web.sls", "locations: {api: 'http://10.0.0.1', app: 'http://10.0.0.2'}")
			apply := func(wantChanges bool) {
				report, err := answer(b, program[1], "-c", root, "--out=json", "state.apply", "sites")
				byTag, _ := report.(*value.Dict)
				if byTag.Len() != 200 {
					b.Fatalf("%v: %s", err, value.Repr(report))
				}
				for tag := range byTag.All() {
					if ret := byTag.Dict(tag); ret.Get("result") != true || value.Truth(ret.Get("changes")) != wantChanges {
						b.Fatal(value.Repr(ret))
					}
				}
			}
			apply(true)
			for b.Loop() {
				apply(false)
			}
		})
	}
}
