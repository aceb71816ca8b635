package doctor

import (
	"maps"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestFunctionsThatOptionsNameAreChecked(t *testing.T) {
	t.Parallel()
	r := newEstate(t, harness.Natron(t), `
runner_dirs: [@DIR@/bin]
engines: [{sqs_events: {}}]
worker_threads: 9
peer_run: {'.*': [vault.generate_new_token, 'manage.(up|bootstrap)', 'jobs.*', own.thing, synced.thing, '.*']}
external_auth:
  auto:
    ann: [no.minion_function, '@jobs', '@key', '@cloud', '@runner', {'@runner': [thorium.*]}, {'@wheel': [key.*, file_roots.write]}]
publisher_acl: {bob: [{'@jobs': [list_jobs, nothing]}]}
schedule:
  a: {function: salt.cmd, args: [boto_s3.list], days: 1}
  b: {function: salt.cmd, args: [saltutil.wheel, config.apply], days: 1}
  c: {function: salt.cmd, args: [test.ping], days: 1}
  d: {function: synced.thing, days: 1}`, map[string]string{"bin/own": "#!/bin/sh\n", "states/_runners/synced": "#!/bin/sh\n"}).examine().has(1,
		"blocker ... engine sqs_events", "blocker ... peer_run grants vault.generate_new_token", "blocker ... peer_run grants manage.bootstrap",
		"blocker ... external_auth grants cloud.", "blocker ... grants thorium.* ... no such runner", "blocker ... file_roots.write ... no such wheel",
		"blocker ... publisher_acl grants jobs.nothing", "blocker ... no function boto_s3.list", "blocker ... no wheel function config.apply",
	)
	for _, line := range r.lines() {
		if strings.Contains(line, "no effect") && strings.Contains(line, "engines") {
			t.Errorf("a blocker is said to have no effect: %s", line)
		}
	}
}

func TestFunctionsThatArgumentsNameAreChecked(t *testing.T) {
	t.Parallel()
	newEstate(t, harness.Natron(t), "reactor: [{a: ['salt://r.sls']}]", map[string]string{
		"states/r.sls": "a:\n  runner.salt.cmd:\n    - args:\n      - fun: slack.post\n      - text: {{ data.id }}",
		"states/orch.sls": `
a:
  salt.parallel_runners:
    - runners:
        x: [name: cloud.profile]
        y: [name: manage.up, kwarg: {name: not.one}]
        z: [name: '{{ pillar.module }}.f']
b:
  module.run:
    - vault.read_secret: [path: x]
    - test.ping: []
c:
  salt.runner:
    - name: salt.cmd
    - arg: [boto_s3.list]
d:
  salt.function:
    - name: any.thing
    - fail_function: acme.judge`,
	}).examine().has(1, "blocker [reactor] ... function slack.post", "blocker ... runner cloud.profile",
		"blocker ... function vault.read_secret", "blocker ... function boto_s3.list", "blocker ... function acme.judge")
}

func TestAnExecutableModuleIsNoBlocker(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), "reactor: [{a: ['salt://r.sls']}]", map[string]string{
		"states/_modules/acme.py": "",
		"states/_modules/acme": `#!/bin/sh
case $(cat) in *describe*) echo '{"functions": {"name": ""}}';; *) echo '{"return": 1}';; esac`,
		"states/r.sls":    "{% do salt['acme.name']() %}",
		"states/orch.sls": "a:\n  salt.state:\n    - tgt: {{ salt.acme.name() }}",
		"pillar/top.sls":  "base: {'*': [a]}", "pillar/a.sls": "a: {{ salt.acme.name() }}",
	})
	e.add("web1", "", "{a: 1}")
	before := snapshot(t, e.Dir)
	r := e.examine("--run-commands").has(0)
	harness.Check(t, harness.Holds(strings.Join(r.lines(), "\n"), "salt://_modules/acme", "saltutil.sync_all"))
	e.examine().has(2, "unchecked ... it calls acme.name")
	if !maps.Equal(before, snapshot(t, e.Dir)) {
		t.Error("the master's folders have changed")
	}
}

func TestTheHostsOfARosterAreChecked(t *testing.T) {
	t.Parallel()
	tree := func(roster, top string) map[string]string {
		return map[string]string{
			"roster": roster, "states/top.sls": top,
			"states/fine.sls":   "{% if grains.os_family and salt.cmd.run('id') %}\na:\n  pkg.installed: []\n{% endif %}",
			"states/db.sls":     "a:\n  rabbitmq_user.present: []",
			"states/branch.sls": "{% if grains.os == 'Plan9' %}\nb:\n  boto_vpc.present: []\n{% endif %}",
			"states/react.sls":  "a:\n  local.state.apply:\n    - tgt: x",
		}
	}
	examine := func(files map[string]string) *report { return newEstate(t, harness.Natron(t), "", files).examine() }
	const unused = "warning [ssh] salt://"
	examine(tree("", "base: {'*': [db]}")).has(0)
	examine(tree("web1: 10.0.0.1", "base: {'web*': [fine]}")).has(0, unused+"db.sls", unused+"branch.sls")
	examine(tree("web1: 10.0.0.1", "base: {'web*': [branch]}")).has(2, "unchecked [ssh] ... boto_vpc.present ... [web1]", unused+"db.sls")
	examine(tree("web1: 10.0.0.1", "base:\n  web1:\n    - fine")).has(0, unused+"db.sls", unused+"branch.sls")
	examine(tree("web1: 10.0.0.1", "")).has(1, "blocker [ssh] salt://db.sls:2", "blocker [ssh] salt://branch.sls:3")
	examine(tree("db1: 10.0.0.1\nweb1: 10.0.0.2\nold: {ssh_pre_flight: /x}", "base: {'db* and G@role:db': [db]}")).has(1,
		"blocker [ssh] ... no state rabbitmq_user.present ... [db1]", "blocker ... ssh_pre_flight ... [old]", unused+"branch.sls")
	examine(map[string]string{"roster": "a: {mine_functions: {test.ping: []}}"}).has(1, "blocker [ssh] ... has no mine")
	examine(map[string]string{"roster": "a: {{ salt.cmd.run('id') }}"}).has(2, "unchecked [ssh] ... cmd.run was not run")

	mixed := newEstate(t, harness.Natron(t), "", tree("web2: 10.0.0.1", "base: {web1: [db], web2: [fine]}"))
	mixed.add("web1", "", "{}")
	mixed.examine().has(0)
}
