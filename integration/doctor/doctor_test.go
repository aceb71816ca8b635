package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/app/doctor"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestEveryLayoutOfTheCacheIsRead(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), "pillar_roots: {base: [@DIR@/pillar], dev: [@DIR@/dev]}", map[string]string{
		"pillar/top.sls": "base: {'*': [a]}", "pillar/a.sls": "me: {{ grains.id }}\nenv: base",
		"dev/top.sls": "dev: {'*dev': [a]}", "dev/a.sls": "env: dev",
	})
	e.add("new", "", "{me: new, env: base}")
	for id, pillar := range map[string]string{"old": "{me: old, env: base}", "old-dev": "{env: dev}", "upgraded": "{stale: 1}"} {
		e.accept(id)
		e.store("minions/"+id+"/data.p", value.NewDict("grains", linux(t, id, ""), "pillar", dict(t, pillar)))
	}
	harness.Check(t, os.Chtimes(e.Path("cache/minions/upgraded/data.p"), time.Time{}, time.Now().Add(-time.Hour)))
	e.add("upgraded", "", "{me: upgraded, env: base}")
	e.add("new-dev", "", "{env: dev}")
	harness.Check(t, os.Rename(e.Path("cache/pillar/new-dev.p"), e.Path("cache/pillar/new-dev:dev.p")))
	e.examine().has(0)
	e.run().Want(0, "Pillars of 5 minions: 5 equal to Salt's.", "equal under pillarenv dev", "5 could move", "\nSafe to switch.\n", "checked 5 of 5 minions")
}

func TestEveryRefusedOptionIsNamed(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), `
transport: tcp
engines: [{sqs_events: {}}, {reactor: {}}]
fileserver_backend: [s3fs, roots, hgfs]
event_return: [mysql, rawfile_json, redis]
master_job_cache: redis
external_auth: {django: {ann: [.*]}, auto: {bob: [.*]}}
master_tops: {reclass: {}}
pillar_source_merging_strategy: cleverly
timeout: soon
rest_tornado: {port: 8000}
roster: cloud
schedule: {nightly: {function: cloud.profile, days: 1}}
gitfs_password: sdb://vault/git
ext_pillar: [{vault: {}}]
runner_dirs: [@DIR@/runners, @DIR@/bin]
bus: {peers: ['salt2:4222']}
worker_threads: 9
file_rots: {}`, map[string]string{
		"master.d/broken.conf": "a: [\n", "master.d/folder.conf/x": "",
		"runners/deploy.py": "", "runners/ported.py": "", "bin/ported": "#!/bin/sh\n", "states/_runners/acme.py": "",
		"pillar/top.sls": "base: {'*': [a]}", "pillar/a.sls": "a: 1",
		"states/top.sls": "base: {'*': [s]}", "states/s.sls": "x: rabbitmq_user.present",
	})
	e.add("web1", "", "{a: 1, from_vault: x}")
	r := e.examine().has(1,
		"blocker ... broken.conf: ... not valid YAML", "blocker ... folder.conf ... is a directory",
		"blocker ... test.conf:2: transport is not supported", "blocker ... engine sqs_events ... natron events",
		"blocker ... names s3fs", "blocker ... names hgfs", "blocker ... event_return names mysql", "blocker ... event_return names redis",
		"blocker ... master_job_cache names redis", "blocker ... names django ... rest login", "blocker ... reclass", "blocker ... cleverly",
		"blocker ... timeout is 'soon'", "blocker ... rest_tornado", `blocker ... no roster "cloud"`, "blocker ... no runner cloud.profile",
		"blocker ... gitfs_password holds an sdb://", "blocker ... no ext_pillar vault ... exec source ... [web1] [from_vault]",
		"blocker ... module deploy is Python", "blocker ... salt://_runners/acme.py", "blocker ... bus.listen is not", "warning ... did you mean file_roots",
	)
	harness.Check(t, harness.Holds(strings.Join(r.lines(), "\n"), "no effect under Natron: ", "worker_threads"))
	if m := r.minion("web1"); m.Pillar != doctor.Fails || m.Native != doctor.WithPython { // so roots was kept
		t.Errorf("the minion was not checked: %+v", m)
	}
}

func TestPillarsAreComparedAndNoValueIsShown(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	e := newEstate(t, harness.Natron(t), "pillar_safe_render_error: False\next_pillar: [{cmd_json: '@DIR@/bin/source %s'}]", map[string]string{
		"bin/source":         "#!/bin/sh\n[ $1 != source ] || { echo s3cr3t >&2; exit 3; }\necho {}",
		"pillar/top.sls":     "base: {'*': [{{ grains.id }}]}",
		"pillar/differs.sls": "db: {password: s3cr3t-new, port: 1, extra: s3cr3t}\nlist: [1, {a: s3cr3t}]",
		"pillar/order.sls":   "d: {b: 1, a: 2}",
		"pillar/random.sls":  "salt_value: x{{ salt['random.get_str'](30)|md5 }}",
		"pillar/yaml.sls":    "a: [s3cr3t", "pillar/jinja.sls": "a: {{ {'k': 's3cr3t'}.s3cr3t }}", "pillar/raises.sls": "{{ raise('s3cr3t') }}",
		"pillar/reads.sls": "{{ salt['file.read']('/s3cr3t') }}", "pillar/python.sls": "#!py\ns3cr3t", "pillar/both.sls": "{{ s3cr3t }}",
		"pillar/vault.sls": "{% from 'lib.jinja' import x %}", "pillar/lib.jinja": "\n{% set x = salt.vault.read('s3cr3t') %}",
		"pillar/source.sls": "",
		"pillar/unused.sls": "{# salt['in.comment']() #}{% if 'maybe.there' in salt %}{{ salt['maybe.there']() }}{% endif %}\n" +
			"{% if x %}{{ salt['boto_rds.get_endpoint']()|shout }}{{ salt['saltutil.runner']('own.thing') }}{% endif %}",
	})
	e.add("differs", "", "{db: {password: s3cr3t-old, port: true, gone: s3cr3t}, list: [1, {a: other}]}")
	e.add("order", "", "{d: {a: 2, b: 1}}")
	e.add("random", "", "{salt_value: s3cr3t}")
	e.add("both", "", `{_errors: ["Rendering SLS 'both' failed, render error: s3cr3t"]}`)
	for _, id := range []string{"yaml", "jinja", "raises", "reads", "python", "vault", "source", "absent"} {
		e.add(id, "", "{"+id+": s3cr3t}")
	}
	r := e.examine().has(1,
		"blocker ... db:password has another value ... [differs]", "blocker ... db:port has another value", "blocker ... db:gone is missing",
		"blocker ... db:extra is there only under Natron", "blocker ... list:1:a has another value",
		"warning ... another order ... [order] [d]", "warning ... new at each rendering ... [random] [salt_value]", "warning ... fails under Salt too ... [both]",
		"blocker ... yaml.sls: ... not valid at line", "blocker ... jinja.sls:1: ... undefined", "blocker ... raises.sls:1", "blocker ... file.read fails",
		"blocker ... python.sls: Natron has no renderer py ... [python] [python]", "blocker ... lib.jinja:2: Natron has no function vault.read ... [vault]",
		"blocker ... cmd_json: it ends with status 3", "blocker ... 'absent' ... not available",
		"warning ... unused.sls:2: ... function boto_rds.get_endpoint", "warning ... filter shout", "warning ... runner own.thing",
	)
	if text := e.run("--all"); strings.Contains(r.Out+r.Err+text.Out+text.Err, secret) {
		t.Errorf("a secret is shown:\n%s%s", r.Out, text.Out)
	}
	e.run("--details").Want(1, "has no attribute 's3cr3t'", "Not safe to switch: 13 blockers.")
}

func TestNothingIsChanged(t *testing.T) {
	t.Parallel()
	repo := gittest.New(t)
	e := newEstate(t, harness.Natron(t), fmt.Sprintf(`
fileserver_backend: [gitfs, roots]
gitfs_remotes: ['file://%s']
ext_pillar: [{git: ['master file://%[1]s']}]
master_sign_pubkey: True
event_return: rawfile_json
publisher_acl: {nobody: [test.ping]}
schedule: {often: {function: test.arg, seconds: 1, run_on_start: True}}
rest_cherrypy: {port: 8000, disable_ssl: True, log_access_file: '@DIR@/access'}
reactor: [{'*': ['@DIR@/bin/react']}]`, repo.Dir), map[string]string{
		"bin/react":      "#!/bin/sh\ntouch @DIR@/reacted",
		"pillar/top.sls": "base: {'*': [{{ grains.id }}]}",
		"pillar/a.sls":   "ran: {{ salt['cmd.run']('touch @DIR@/ran')|json }}",
		"pillar/b.sls":   "{% do salt['slsutil.renderer'](string=\"{{ salt['file.mkdir']('@DIR@/nested') }}\", default_renderer='jinja') %}",
		"pillar/c.sls":   "{% do salt['saltutil.wheel']('key.delete', 'b') %}",
		"pillar/d.sls":   "ips: {{ salt['saltutil.runner']('mine.get', tgt='*', fun='ip')|json }}\nhere: {{ salt['file.file_exists']('@DIR@/master') }}",
		"pillar/e.sls":   "{% do 'http://127.0.0.1:1/'|http_query %}",
		"pillar/f.sls":   "{% do salt['hashutil.base64_decodefile']('eA==', '@DIR@/decoded') %}",
	})
	repo.Commit("master", map[string]string{"top.sls": "base: {'*': [g, s]}", "g.sls": "git: 1", "s.sls": "{% if 'git' in pillar %}{% do salt['file.touch']('" + e.Dir + "/state') %}{% endif %}"})
	e.add("a", "", "{ran: '', git: 1}")
	for _, id := range []string{"b", "c", "e", "f"} {
		e.add(id, "", "{git: 1}")
	}
	e.add("d", "", "{ips: {a: 10.0.0.1}, here: true, git: 1}")
	e.store("mine/a.p", value.NewDict("ip", "10.0.0.1"))
	temporary := t.TempDir()
	e.Env = []string{"TMPDIR=" + temporary}
	before := snapshot(t, e.Dir)
	r := e.examine().has(2, "unchecked ... calls cmd.run ... --run-commands ... [a] [ran]", "unchecked ... calls file.mkdir", "unchecked ... saltutil.wheel key.delete", "unchecked ... http_query",
		"unchecked ... hashutil.base64_decodefile")
	if diff := cmp.Diff(before, snapshot(t, e.Dir)); diff != "" || r.minion("d").Pillar != doctor.Equal {
		t.Errorf("%+v\n%s", r.minion("d"), diff)
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}

	harness.Check(t, os.Remove(e.Path("pki/minions/e")))
	e.examine("--run-commands").has(0)
	for name, want := range map[string]bool{"ran": true, "nested": true, "pki/minions/b": true, "state": false, "reacted": false} {
		if _, err := os.Stat(e.Path(name)); (err == nil) != want {
			t.Errorf("after --run-commands, %s: %v", name, err)
		}
	}
}

func TestSecretsAreDecryptedWithoutTouchingTheKeys(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("gpg"); err != nil {
		t.Skip("gpg is not installed")
	}
	e := newEstate(t, harness.Natron(t), "", map[string]string{"pillar/top.sls": "base: {'*': [a]}"})
	harness.Check(t, os.Mkdir(e.Path("gpgkeys"), 0o700))
	script := exec.CommandContext(t.Context(), "sh", "-ec", `gpg -q --batch --passphrase '' --quick-gen-key salt future-default default never
		printf s3cr3t | gpg -q --armor --encrypt -r salt; gpgconf --kill all`)
	script.Env = append(os.Environ(), "GNUPGHOME="+e.Path("gpgkeys"))
	message, err := script.Output()
	harness.Check(t, err)
	harness.Await(t, "gpg's agent to end", func() error {
		if sockets, _ := filepath.Glob(e.Path("gpgkeys/S.*")); sockets != nil {
			return fmt.Errorf("%v are still there", sockets)
		}
		return nil
	})
	harness.Write(t, e.Dir, map[string]string{"pillar/a.sls": fmt.Sprintf("#!yaml|gpg\npassword: %q", message)})
	e.add("web1", "", "{password: s3cr3t}")
	before := snapshot(t, e.Path("gpgkeys"))
	e.examine().has(0)
	if diff := cmp.Diff(before, snapshot(t, e.Path("gpgkeys"))); diff != "" {
		t.Error(diff)
	}
}

func TestItRunsAsTheMastersUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	e := newEstate(t, harness.Natron(t), "user: nobody\next_pillar: [cmd_yaml: 'echo who: $(id -un)']", map[string]string{
		"pillar/top.sls": "base: {web2: [private]}", "pillar/private.sls": "a: 1",
	})
	e.add("web1", "", "{who: nobody}")
	e.add("web2", "", "{a: 1, who: nobody}")
	harness.Check(t, exec.CommandContext(t.Context(), "sh", "-c", `chmod -R a+rX "$0" && chmod 600 "$0"/pillar/private.sls`, e.Dir).Run())
	before := snapshot(t, e.Dir)
	if r := e.examine().has(1, "blocker ... private.sls: the master's user may not read it ... [web2]"); r.minion("web1").Pillar != doctor.Equal {
		t.Errorf("%+v", r.minion("web1"))
	}
	if diff := cmp.Diff(before, snapshot(t, e.Dir)); diff != "" {
		t.Error(diff)
	}
}

func TestReactorsAndOrchestrationsAreRead(t *testing.T) {
	t.Parallel()
	newEstate(t, harness.Natron(t), "reactor: [{a: ['salt://r/*.sls', '@DIR@/gone.sls']}]", map[string]string{
		"states/r/fine.sls":   "{% do salt['event.send']('x') %}\na:\n  runner.state.orch:\n    - args:\n      - pillar:\n          runner.not.one: 1\nb:\n  local.any.thing:\n    - tgt: x",
		"states/r/python.sls": "#!py\n",
		"states/r/lacks.sls":  "{% if salt['slack.post']() %}\na:\n  runner.thorium.start: []\n{% else %}\nb:\n  wheel.pillar_roots.write:\n    - path: x\n{% endif %}",
		"states/r/syntax.sls": "\n{% if %}",
		"states/orch.sls":     "a:\n  salt.runner:\n    - name: cloud.profile\nmine.update:\n  salt.runner: []\nc:\n  boto_vpc:\n    - present\nd:\n  salt.state:\n    - tgt: x",
		"states/minion.sls":   "a:\n  boto_vpc.present: []",
	}).examine().has(1,
		"blocker [reactor] salt://r/python.sls: ... renderer py ... a script", "blocker ... lacks.sls:1: ... function slack.post", "blocker ... lacks.sls:3: ... runner thorium.start",
		"blocker ... lacks.sls:6: ... wheel function pillar_roots.write", "blocker ... syntax.sls:2: ... not valid", "warning ... there is no file ... gone.sls",
		"blocker [orchestration] salt://orch.sls:2: ... runner cloud.profile", "blocker ... orch.sls:7: ... state boto_vpc.present",
	)
}

func TestWhatHoldsEachMinion(t *testing.T) {
	t.Parallel()
	cases := map[string]struct {
		sls, grains, pillar string
		want                doctor.NativeState
		holds               []string
	}{
		"plain":    {sls: "a: {pkg.installed: []}\n{% if grains.os == 'Windows' %}b: reg.present{% endif %}\nc: program.present", want: doctor.Ready},
		"windows":  {grains: "kernel: Windows", want: doctor.Held, holds: []string{"needs Linux"}},
		"system":   {sls: "a: pkg.installed", grains: "os_family: Arch", want: doctor.WithPython, holds: []string{"no packages on Arch"}},
		"state":    {sls: "include: [lib]", pillar: "db: rabbitmq", want: doctor.WithPython, holds: []string{"no state rabbitmq_user.present"}},
		"own":      {sls: "{{ salt.acme.name() }}:\n  acme.present: []", want: doctor.WithPython, holds: []string{"acme.name comes from salt://_modules/acme.py", "no state acme.present"}},
		"args":     {sls: "/a: {file.managed: [template: mako, source: 's3://b/c'], cmd.run: [root: /mnt]}", want: doctor.Held, holds: []string{"s3://", "argument root of cmd.run", "renderer mako"}},
		"module":   {sls: "a: {module.run: [{mongodb.find: []}, unless: [fun: redis.ping]]}", want: doctor.WithPython, holds: []string{"mongodb.find", "redis.ping"}},
		"settings": {pillar: "{beacons: {wtmp: []}, mine_functions: {ip: [mine_function: ec2.ip]}, salt: {minion: {sudo_user: x}}}", want: doctor.Held, holds: []string{"beacon wtmp", "ec2.ip", "option sudo_user"}},
		"asks":     {sls: "{% if salt['cmd.run']('id') %}\na:\n  lvm.lv_present: []\n{% endif %}", want: doctor.Try, holds: []string{"depend on cmd.run", "no state lvm.lv_present"}},
		"template": {sls: "/a: {file.managed: [template: jinja, source: 'salt://t.j2']}", want: doctor.Try, holds: []string{"no function consul.get"}},
	}
	e := newEstate(t, harness.Natron(t), "", map[string]string{
		"states/top.sls": "base: {'*': [{{ grains.id }}]}", "states/lib.sls": "a: {{ pillar.db }}_user.present", "states/t.j2": "{{ salt['consul.get']('x') }}",
		"states/_modules/acme.py": "", "states/_states/program.py": "", "states/_states/program": "#!/bin/sh\n",
	})
	for id, c := range cases {
		harness.Write(t, e.Dir, map[string]string{"states/" + id + ".sls": c.sls})
		e.add(id, c.grains, c.pillar)
	}
	r := e.examine()
	for id, c := range cases {
		m := r.minion(id)
		if m.Native != c.want || !slices.EqualFunc(m.Holds, c.holds, func(h doctor.Hold, part string) bool { return strings.Contains(h.What, part) }) {
			t.Errorf("%s: %s %+v, want %s %q", id, m.Native, m.Holds, c.want, c.holds)
		}
	}
	harness.Write(t, e.Dir, map[string]string{"states/_grains/rack.py": ""})
	e.run().Want(1, "3 must stay on salt-minion", "7 could move, with Salt installed", "[needs Python] salt://_grains/rack.py: the grains module rack is Python\n      9 minions: args, asks, module, own, plain and 4 more")
}

func TestKeysCacheFailoverAndOpenFiles(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), "", map[string]string{
		"minion":                "{id: here, master: [a, b], master_type: failover, verify_master_pubkey_sign: True}",
		"pillar/top.sls":        "base: {formula: [f]}",
		"pillar/f.sls":          "salt: {minion: {master_alive_interval: 30, master_failback: True}}",
		"pki/minions/garbled":   "no key",
		"cache/grains/torn.p":   "\x85\xa2id",
		"cache/pillar/half.p/x": "",
	})
	e.add("formula", "", "salt: {minion: {master_alive_interval: 30, master_failback: True}}")
	e.add("old", "saltversion: '3007.1'", "{}")
	e.add("older", "saltversion: '3004.2'", "{}")
	e.accept("torn")
	e.accept("gone\x1b[2J")
	e.accept("half")
	e.store("grains/half.p", linux(t, "half", ""))
	harness.Check(t, os.Remove(e.Path("pki/master.pem")))
	e.examine().has(1,
		"blocker ... "+e.Path("pki/master.pem")+" is missing", "blocker ... Salt 3007.1 ... minimum_auth_version ... [old]", "blocker ... Salt 3004.2", "unchecked ... Salt 3004.2",
		"warning ... master_alive_interval is 0 ... [here]", "warning ... master_sign_pubkey is off", "warning ... no bus.peers",
		"warning ... master_failback ... [formula]", "warning ... set publish_port: 14505",
		"warning ... cannot sign in ... [garbled]", "warning ... torn.p is damaged", "warning ... half.p", "warning ... but no pillar ... [half]",
		"warning ... holds no grains ... [garbled gone\x1b[2J torn]",
	)
	out, _ := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 300; exec "$0"/natron doctor -c "$1"`, e.Programs.Dir, e.Dir).Output()
	harness.Check(t, harness.Holds(string(out), "may have 300 files open; a master of 7 minions needs 270", "LimitNOFILE", "gone\uFFFD[2J"))
}

// TestBesideLiveSalt has each release write its own cache.
func TestBesideLiveSalt(t *testing.T) {
	t.Parallel()
	for _, salt := range harness.Salts(t) {
		t.Run(salt.Name, func(t *testing.T) {
			e := newEstate(t, salt, "auto_accept: True\nworker_threads: 3", map[string]string{
				"pillar/top.sls": "base: {'*': [a], broken: [b]}", "pillar/b.sls": "{{ undefined }}",
				"pillar/a.sls": "me: {{ grains.id }}\nkinds: [1, 1.5, true, null, é, !!binary aGk=, {2: x}]\ncache: {{ opts.cachedir }}\n" +
					"ips: {{ salt['saltutil.runner']('mine.get', tgt='web1', fun='ip')|json }}",
			})
			e.Start()
			e.fetch(linux(t, "web1", ""), value.NewDict("ip", "10.0.0.1"))
			e.fetch(linux(t, "broken", ""), nil)
			e.examine().has(0, "warning ... fails under Salt too ... [broken]")
			harness.Write(t, e.Dir, map[string]string{"pillar/top.sls": "base: {broken: [a, b]}"})
			e.run().Want(1, "the key ips is missing under Natron\n      1 minion: web1")
			e.fetch(linux(t, "web1", ""), nil)
			e.run().Want(0, "2 equal to Salt's")
		})
	}
}

func TestAnEmptyCacheIsNoProofOfSafety(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), "", nil)
	e.accept("web1")
	e.examine().has(2, "unchecked ... holds the grains of no minion", "warning ... holds no grains ... [web1]")
}

func TestTheVerdictCountsThePillarsThatWereNotCompared(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), "", nil)
	e.add("web1", "{}", "{}")
	e.accept("web2")
	e.run().Want(0, "Safe to switch, as far as was checked: 1 of 2 pillars could not be compared")
}

func TestAfterTheSwitchSaltsCacheIsNotMissed(t *testing.T) {
	t.Parallel()
	e := newEstate(t, harness.Natron(t), "auto_accept: True\norder_masters: True", nil)
	harness.NewMinion(t, harness.Natron(t), "web1", "", e.Start()).Start()
	e.AwaitRun(0, "1 could move: web1", "natron", "doctor")
	running := e.run()
	e.Stop()
	for _, run := range []harness.Result{running, e.run()} {
		run.Want(0, "has already taken Salt's place", "Found 0 blockers")
		if strings.Contains(run.Out, "[keys]") || strings.Contains(run.Out, "[cache]") {
			t.Error(run.Out)
		}
	}
}
