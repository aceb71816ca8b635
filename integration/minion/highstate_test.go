package minion

import (
	"crypto/rand"
	"os"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const site = `
{% from 'site/map.jinja' import site %}
{% set out = opts.root_dir ~ '/out' %}
include: [.tools]
config:
  file.managed: [name: {{ out }}/site.conf, source: 'salt://site/site.conf', template: jinja, makedirs: true, mode: 640, context: {port: {{ site.port }}}]
large:
  file.managed: [name: {{ out }}/large.bin, source: 'salt://site/large.bin', require: [config]]
tree:
  file.recurse: [name: {{ out }}/tree, source: 'salt://site/tree', include_empty: true]
restart:
  cmd.run: [name: 'echo restarted >> {{ out }}/log', onchanges: [file: config]]
announce:
  event.send: [name: site/deployed, onchanges: [restart]]
`

// acme is a module, a state and a source of grains in one.
const acme = `#!/bin/sh
case $(cat) in
*'"describe"'*) echo '{"functions": {"present": "Be there."}}';;
*'"action": "grains"'*) echo '{"grains": {"rack": 7}}';;
*) echo '{"return": {"result": true, "comment": "acme was here", "changes": {}}}';;
esac
`

func TestHighstate(t *testing.T) {
	t.Parallel()
	t.Run("natron", func(t *testing.T) { highstate(t, harness.Natron(t)) })
	t.Run("salt", func(t *testing.T) {
		for _, p := range harness.Salts(t) {
			t.Run(p.Name, func(t *testing.T) { highstate(t, p) })
		}
	})
}

func highstate(t *testing.T, p harness.Programs) {
	m := harness.NewMaster(t, p, "auto_accept: True\nworker_threads: 3\nfile_recv: True\npeer: {web1: [test.echo]}")
	large := make([]byte, 3<<20)
	_, _ = rand.Read(large)
	harness.Write(t, m.Dir, map[string]string{
		"states/top.sls": "base: {'G@role:web and I@site:name:shop': [site], db*: [missing]}", "states/site/init.sls": site,
		"states/site/tools.sls": "tools: acme.present", "states/site/large.bin": string(large), "states/site/tree/a/b": "b",
		"states/site/map.jinja": "{% set site = salt['grains.filter_by']({'web': {'port': 80}}, grain='role', merge=pillar.site) %}",
		"states/site/site.conf": "{{ pillar.site.name }}:{{ port }} of {{ pillar.site.owner }} in rack {{ grains.rack }}\n",
		"states/_states/acme":   acme, "states/_grains/acme": acme, "states/_modules/acme": acme, "states/_modules/snake.py": "def f(): pass",
		"pillar/top.sls": "base: {'*': [site]}", "pillar/site.sls": "site: {name: shop, owner: {{ grains.id }}}",
	})
	minion := harness.NewMinion(t, native(t), "web1", "grains: {role: web}\nmine_functions: {test.echo: [mined]}", m.Start()).Start()
	awaitFile(minion, "pki/minion_master.pub")
	m.AwaitRun(0, "mined", "salt-run", "mine.get", "*", "test.echo")
	m.AwaitPing("web1")

	m.Run("salt", "web1", "state.apply", "test=True").Want(0, "Succeeded: 6 (unchanged=5, changed=5)", "acme was here")
	if _, err := os.Stat(minion.Path("out")); err == nil {
		t.Fatal("a dry run has made a folder")
	}
	jid := m.Run("salt", "-G", "role:web", "state.apply", "--show-jid").Want(0, "Succeeded: 6 (changed=5)").JID()
	m.Run("salt-run", "jobs.lookup_jid", jid).Want(0, "Succeeded: 6 (changed=5)")
	minion.Run("salt-call", "state.apply").Want(0, "Succeeded: 6\n")
	for name, want := range map[string]string{"site.conf": "shop:80 of web1 in rack 7\n", "large.bin": string(large), "tree/a/b": "b", "log": "restarted\n"} {
		if got := harness.Read(t, minion.Path("out"), name); got != want {
			t.Errorf("%s holds %.80q", name, got)
		}
	}
	m.Run("salt", "web1", "acme.present").Want(0, "acme was here")
	m.Run("salt", "web1", "snake.f").Want(1, "snake.py is Python, and there is no Python host")
	minion.Run("salt-call", "publish.publish", "web1", "test.echo", "by-a-peer").Want(0)
	minion.Run("salt-call", "mine.get", "*", "test.echo").Want(0, "mined")
	minion.Run("salt-call", "cp.push", minion.Path("out/large.bin")).Want(0, "True")
	if harness.Read(t, m.Path("cache/minions/web1/files"), minion.Path("out/large.bin")) != string(large) {
		t.Error("the pushed file differs")
	}

	m.Kill() // salt-master comes back with a new fleet key
	m.Start().AwaitPing("web1")
}
