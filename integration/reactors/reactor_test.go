package reactors

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

// appendTo returns a reactor file that adds a line to a file of the master.
func appendTo(name, line string) string {
	return fmt.Sprintf("note:\n  caller.file.append:\n    - args: [@DIR@/%s, \"%s\"]\n", name, line)
}

func TestRulesChangeWithoutARestart(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "reactor: @DIR@/map.yaml", map[string]string{
		"map.yaml": "- a/*: [salt://a.sls]", "states/a.sls": appendTo("out", "old {{ data.n }}"), "b.sls": appendTo("out", "b {{ data.n }}"), "out": "",
	}).start()
	m.fire("b/x", "n", 0) // the past, for the rule that comes below
	m.fire("a/x", "n", 1)
	m.awaitFile("out", "old 1\n")
	m.write(map[string]string{"states/a.sls": appendTo("out", "new {{ data.n }}"), "map.yaml": "- a/*: [salt://a.sls]\n- b/*: @DIR@/b.sls"})
	m.AwaitRun(0, "b/*", "salt-run", "reactor.list")
	m.fire("a/x", "n", 2)
	m.awaitFile("out", "old 1\nnew 2\n")
	m.write(map[string]string{"map.yaml": "- a/*: [salt://a.sls]\n  b/*: oops"})
	m.await("natron/reactor/error", "not one tag with its files", "the rules stay as they were")
	m.fire("b/x", "n", 3)
	m.awaitFile("out", "old 1\nnew 2\nb 3\n")

	m.Run("salt-run", "reactor.add", "c/*", m.Path("b.sls")).Prints(0, "comment:\n    Reactor added.\nstatus:\n    True\n")
	m.Run("salt-run", "reactor.add", "c/*", m.Path("b.sls")).Want(1, "Reactor already exists.")
	m.Run("salt-run", "reactor.delete", "b/*").Want(0, "Reactor deleted.")
	m.Run("salt-run", "reactor.delete", "b/*").Want(1, "Reactor does not exists.")
	m.Run("salt-run", "reactor.list", "--out=json", "--out-indent=-1").Prints(0, fmt.Sprintf(`[{"a/*": ["salt://a.sls"]}, {"c/*": [%q]}]`+"\n", m.Path("b.sls")))
	m.fire("b/x", "n", 4)
	m.Run("salt-run", "reactor.set_leader", "False").Prints(0, "False\n")
	m.Run("salt-run", "reactor.is_leader").Prints(0, "False\n")
	m.fire("c/x", "n", 5)
	m.Run("salt-run", "reactor.set_leader").Prints(0, "True\n")
	m.fire("c/x", "n", 6)
	m.awaitFile("out", "old 1\nnew 2\nb 3\nb 6\n")
}

func TestFaultyOptionsStopTheStart(t *testing.T) {
	t.Parallel()
	for options, want := range map[string]string{
		"reactor: {a: b}":                                 "must be a list",
		"reactor: /no/such/map":                           "cannot be read",
		"reactor: [a: [{script: /x, timeuot: 3}]]":        "timeuot",
		"reactor: [a: [{script: /x, concurrency: 0}]]":    "a concurrency of 1 to 256",
		"reactor_max_depth: 0":                            "use 1 to",
		"event_return: mysql":                             "(there are mongo, pgjsonb, rawfile_json",
		"master_job_cache: rawfile_json":                  "(there are mongo, pgjsonb,",
		"master_job_cache: mongo":                         "set mongo.db, or mongo.uri",
		"schedule: {x: {function: a.b, cron: often}}":     "has the job x, which cannot run",
		"reactor: [{a: [/x], when: 'data.'}]":             "when cannot be read",
		"reactor: [{a: [/x], when: '{{ data.x }}'}]":      "without braces",
		"reactor: [{a: [/x], rate: 3}]":                   "as in 3/hour",
		"reactor: [{a: [/x], rate: {each: 3/h}}]":         "takes only minion and all",
		"event_return: webhook":                           "webhook.url",
		"event_return: webhook\nwebhook: {url: 'chat/x'}": "must begin with https:",
		"event_return: syslog\nsyslog.level: INFO":        "syslog.level has INFO",
		"engines: [script]":                               "cmd",
		"engines: [webhook: {ssl_key: /k}]":               "would serve without TLS",
		"engines: [script: {cmd: x, output: xml}]":        "use json or yaml",
	} {
		option, _, _ := strings.Cut(options, ":")
		newMaster(t, options, nil).Run("salt-master").Want(1, "test.conf:1: option "+option, want)
	}
}

func TestFaultsAreRecordedAndTheOtherRulesGoOn(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"out":       "",
		"good.sls":  appendTo("out", "{{ tag }}"),
		"jinja.sls": "{{ data.no.such }}", "type.sls": "x: {remote.test.ping: []}", "tgt.sls": "x: {local.test.ping: []}", "list.sls": "[a]",
		"args.sls": "x: {local.cmd.run: [tgt: a, args: [ls]]}", "runner.sls": "x: {runner.no.such: []}", "target.sls": "x: {local.test.ping: [tgt: a, tgt_type: odd]}",
		"crash": "#!/bin/sh\necho it broke >&2\nexit 3", "slow": "#!/bin/sh\nsleep 600", "loud": "#!/bin/sh\nyes", "chatty": "#!/bin/sh\necho hello",
		"odd": "#!/bin/sh\necho '[{\"client\": \"local\", \"tgt\": \"a\", \"fun\": \"a.b\", \"name\": 1}]'", "plain": "#!/bin/sh\n",
	}
	wants := map[string]string{
		"jinja.sls": "has no attribute 'no'", "type.sls": "begin it with local, runner, wheel or caller", "tgt.sls": "has no tgt", "list.sls": "does not render to a dictionary",
		"args.sls": "not a list of keywords", "runner.sls": "'no.such' is not available", "target.sls": "odd", "absent.sls": "there is no file",
		"crash": "exit status 3: it broke", "slow": "time limit of 1s", "loud": "max_output of 1048576 bytes", "chatty": "not a JSON list of reactions",
		"odd": "has name, which means nothing", "plain": "chmod +x",
	}
	var rules strings.Builder
	for name := range wants {
		if name == "slow" {
			rules.WriteString("- bad/slow: [{script: @DIR@/slow, timeout: 1}]\n")
		} else {
			fmt.Fprintf(&rules, "- bad/%s: [@DIR@/%[1]s]\n", name)
		}
	}
	m := newMaster(t, "reactor:\n- 'bad/*': [@DIR@/good.sls]\n- 'natron/reactor/*': [@DIR@/list.sls]\n"+rules.String(), files)
	harness.Check(t, os.Chmod(m.Path("plain"), 0o644))
	m.start()
	for name := range wants {
		m.fire("bad/" + name)
	}
	for name, want := range wants {
		m.await("natron/reactor/error", `"tag":"bad/`+name+`"`, want)
		entries := m.awaitHistory("bad/"+name, 2)
		holds(t, strings.Join(append(entries[0].Errors, entries[1].Errors...), ""), want)
		holds(t, m.read("out"), "bad/"+name+"\n")
	}
	// The rule on the errors is broken too. That is recorded, and fires nothing more.
	m.awaitHistory("natron/reactor/error", len(wants))
	equal(t, "error events", len(m.stored("natron/reactor/error")), len(wants))
}

func TestScripts(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "reactor:\n- 'echo/*': [salt://echo]\n- flaky: [{script: @DIR@/flaky, retries: 3, backoff: 0.01}]\n- busy: [{script: @DIR@/busy, concurrency: 2}]", map[string]string{
		"states/echo": "#!/bin/sh\ncat >@DIR@/stdin\nenv >@DIR@/env\necho \"$#\" >>@DIR@/env\n" +
			`echo '[{"client": "local", "tgt": "web1", "fun": "test.arg", "arg": [1], "kwarg": {"k": "v"}}, {"client": "runner", "fun": "test.arg", "k": "r"}]'`,
		"flaky": "#!/bin/sh\n[ $NATRON_ATTEMPT = 3 ]",
		"busy":  "#!/bin/sh\necho >>@DIR@/started\nuntil [ -e @DIR@/go ]; do sleep 0.05; done",
	}).start()
	jobs := make(chan string, 1)
	minion := m.simulate("web1", func(job *value.Dict) any { jobs <- value.Repr(job.Get("arg")); return true })
	for range 5 {
		m.fire("busy")
	}
	m.awaitFile("started", "\n\n")

	const hostile = "$(touch pwned)`id`;\n"
	sendEvents(t, minion, value.NewList(value.NewDict("tag", "echo/"+hostile, "data", value.NewDict("text", hostile))))
	equal(t, "the job's arguments", <-jobs, "[1, {'__kwarg__': True, 'k': 'v'}]")
	m.await("salt/run/*/ret", `"kwargs":{"k":"r"}`, `"user":"Reactor"`)
	var given map[string]any
	harness.Check(t, json.Unmarshal([]byte(m.read("stdin")), &given))
	equal(t, "the event", fmt.Sprint(given["id"], given["tag"], given["site"], given["sender"], given["data"].(map[string]any)["text"]),
		fmt.Sprint(m.stored("echo/*")[0].ID, "echo/"+hostile, "top", "web1", hostile))
	if env := m.read("env"); strings.Contains(env, "$(touch") || !strings.HasSuffix(env, "\n0\n") {
		t.Errorf("the event reached the script's arguments or variables:\n%s", env)
	}

	m.fire("flaky")
	flaky := m.awaitHistory("flaky", 1)[0]
	equal(t, "attempts and errors", [2]int{flaky.Attempts, len(flaky.Errors)}, [2]int{3, 0})

	equal(t, "scripts started under a limit of two", m.read("started"), "\n\n")
	equal(t, "the backlog", m.backlog("reactor busy "+m.Path("busy")), backlog{Waiting: 2, UnderWay: 3})
	m.write(map[string]string{"go": ""})
	m.awaitHistory("busy", 5)
}

func TestLoopsStop(t *testing.T) {
	t.Parallel()
	m := adopt(t, harness.NewMaster(t, harness.Capped(t), "reactor_max_depth: 3\nreactor:\n- 'salt/job/*/ret/*': [@DIR@/again.sls]\n- ping: [@DIR@/pong.sls]\n- pong: [@DIR@/ping.sls]\n"+
		"- natron/reactor/error: [@DIR@/alert.sls]"), map[string]string{
		"again.sls": "again: {local.test.echo: [tgt: {{ sender }}]}", "pong.sls": "x: {runner.event.send: [tag: pong]}", "ping.sls": "x: {caller.event.send: [args: [ping]]}",
		"alert.sls": appendTo("alerts", "{{ data.rule }}"), "alerts": "",
	}).start()
	m.simulate("web1", nil)
	m.AwaitConnected(1)
	m.Run("salt", "web1", "test.ping").Want(0)
	failure := m.await("natron/reactor/error", "more than 3 reactions")
	equal(t, "links shown", strings.Count(string(failure.Data), `/ret/web1 -> rule salt/job/*/ret/*`), 4)
	entries := m.awaitHistory("salt/job/*", 4)
	equal(t, "jobs", len(m.stored("salt/job/*/new")), 4)
	var byJob []historyEntry
	m.runner(&byJob, "reactor.history", map[string]any{"jid": strings.Split(m.stored("salt/job/*/new")[3].Tag, "/")[2]})
	equal(t, "the last job's entry", fmt.Sprint(len(byJob), byJob[0].Depth), "1 3")
	equal(t, "failures", len(slices.DeleteFunc(entries, func(e historyEntry) bool { return e.Errors == nil })), 1)

	m.fire("ping")
	m.await("natron/reactor/error", `ping -> rule ping\n  pong -> rule pong\n  ping -> rule ping\n  pong -> rule pong`)
	m.awaitFile("alerts", "salt/job/*/ret/*\npong\n")
}

func TestReactorTestDoesNothing(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "reactor:\n- 'try/*': [@DIR@/job.sls, @DIR@/script]\n- try/touch: [@DIR@/touch.sls]", map[string]string{
		"job.sls":   "x: {local.state.apply: [tgt: '{{ data.who }}*', args: [mods: by-{{ sender }}]]}",
		"touch.sls": "{% do salt['file.touch']('@DIR@/touched') %}",
		"script":    "#!/bin/sh\necho $NATRON_TEST >>@DIR@/ran\necho '[{\"client\": \"wheel\", \"fun\": \"key.delete\", \"match\": \"none\"}]'",
	}).start()
	m.simulate("web1", nil)
	m.Run("salt-run", "reactor.test", "try/it", "{who: web}", "sender=db1", "--out=json", "--out-indent=-1").Want(0, "is a script, which would run",
		`{"id": "x", "type": "local", "fun": "state.apply", "tgt": "web*", "tgt_type": "glob", "arg": [], "kwarg": {"mods": "by-db1"}, "minions": ["web1"]}`)
	m.Run("salt-run", "reactor.test", "try/touch").Want(1, "has no attribute 'who'", "reactor.test does not call file.touch")
	if made, _ := filepath.Glob(m.Path("[rt][ao][nu]*")); len(made) != 1 || len(m.stored("salt/job/*")) > 0 { // touch.sls
		t.Fatalf("reactor.test did something: %q", made)
	}
	m.Run("salt-run", "reactor.test", "try/it", "{who: web}", "execute=True").Want(0, "key.delete")
	equal(t, "the script's runs", m.read("ran"), "1\n")
	equal(t, "wheel calls", len(m.stored("salt/wheel/*")), 0)

	m.fire("try/stored", "who", "nobody")
	m.Run("salt-run", "reactor.test", "event="+m.stored("try/stored")[0].ID).Want(0, "nobody*")
	m.Run("salt-run", "reactor.test", "other").Want(0, "no rule of this master reacts")
	m.Run("salt-run", "reactor.test", "event=absent").Want(1, "the store has no event absent")
}

// gated is a script that waits for the file go before it notes its event's n.
const gated = "#!/bin/sh\nn=$(sed 's/.*\"n\":\\([0-9]*\\).*/\\1/')\necho $n >>@DIR@/started\n" +
	"until [ -e @DIR@/go ] || [ ! -e @DIR@ ] || [ ! -e /proc/$PPID ]; do sleep 0.05; done\n[ -e /proc/$PPID ] && echo $n >>@DIR@/done\n"

func TestARestartMissesNothingAndSkipsTheOld(t *testing.T) {
	t.Parallel()
	const rule = "reactor:\n- work: [{script: @DIR@/gated, concurrency: 1}]\n"
	m := newMaster(t, rule, map[string]string{"gated": gated, "new.sls": appendTo("new", "{{ data.n }}"), "new": ""}).start()
	for n := range 3 {
		m.fire("work", "n", n)
	}
	m.awaitFile("started", "0\n")
	m.Kill()
	m.Configure("test", rule+"- 'wor?': [@DIR@/new.sls]")
	m.start()
	m.awaitFile("started", "0\n0\n")
	m.write(map[string]string{"go": ""})
	m.fire("work", "n", 3)
	m.awaitFile("done", "0\n1\n2\n3\n")
	m.awaitFile("new", "3\n")
	m.awaitHistory("work", 5)

	equal(t, "exit status", m.Stop(), 0)
	harness.Check(t, os.Remove(m.Path("go")))
	m.start().fire("work", "n", 4)
	m.awaitFile("started", "0\n0\n1\n2\n3\n4\n") // an orderly stop repeats nothing
	m.Kill()
	fired := time.Now()
	m.Configure("age", "reactor_max_age: 1")
	harness.Await(t, "the event to grow old", func() error { return same(time.Since(fired) > time.Second, true) })
	m.start().await("natron/reactor/skipped", "over the reactor_max_age of 1s")
	m.Run("salt-run", "reactor.history", "errors=True").Want(0, "over the reactor_max_age")
	equal(t, "scripts started", m.read("started"), "0\n0\n1\n2\n3\n4\n")
}

func TestAConsumerIsToldWhatExpired(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "bus: {max_size: 4}\nreactor: [work: [{script: @DIR@/gated, concurrency: 1}]]", map[string]string{"gated": gated}).start()
	m.fire("work", "n", 0)
	m.fire("work", "n", 1)
	harness.Await(t, "the rule to be held up", func() error { return same(m.backlog("reactor work "+m.Path("gated")).UnderWay, 2) })
	for n := 2; n < 5; n++ { // these fill what waits in memory
		m.fire("work", "n", n, "text", harness.Noise(600_000))
	}
	harness.Await(t, "its queue to be full", func() error { return same(m.backlog("reactor work "+m.Path("gated")).UnderWay, 3) })
	m.fire("work", "n", 5)
	for range 12 {
		m.fire("filler", "text", harness.Noise(500_000))
	}
	m.fire("work", "n", 6)
	m.write(map[string]string{"go": ""})
	m.await("natron/missed", `"consumer":"reactor work`)
	m.awaitFile("done", "0\n1\n2\n3\n4\n6\n")
	m.Run("natron", "status").Want(1, "may have missed")
	m.Run("natron", "events", "--after", "1", "work").Want(0, "records left the store before they were read", `"n":6`)
}

func TestMinionsCannotForgeEvents(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "reactor: ['*': [@DIR@/who.sls]]\npeer_run: {evil: [event.send]}", map[string]string{
		"who.sls": "{% if sender %}\n" + appendTo("out", "{{ sender }} {{ tag }}") + "{% endif %}", "out": "",
	}).start()
	m.simulate("victim", nil)
	events := value.NewList(value.NewDict("tag", "salt/beacon/evil/load/", "data", value.NewDict("id", "victim")))
	for _, tag := range []string{
		"salt/auth", "salt/key", "salt/job/1/ret/victim", "salt/job/1/done", "salt/job/1/new", "salt/run/1/ret", "salt/minion/victim/start",
		"salt/beacon/victim/load/", "salt/state_result/1/victim/x", "natron/reactor/error", "natron/missed", "syndic/victim/x", "salt/beacon/evil/load/",
	} {
		events.Append(value.NewDict("tag", tag, "data", value.NewDict("id", "evil")))
	}
	evil := m.simulate("evil", nil)
	refusal, err := evil.Send(t.Context(), "minion_runner", "fun", "event.send", "arg", value.NewList("salt/auth"))
	harness.Check(t, err)
	holds(t, value.Str(refusal), "a minion may not fire")
	sendEvents(t, evil, events)
	m.awaitFile("out", "evil salt/beacon/evil/load/\n")
	equal(t, "events stored", strings.Count(m.Run("natron", "events", "--all", "--sender", "e*").Want(0).Out, "\n"), 1)
}

// More events than Salt's queue holds meet a reaction that is stuck.
func TestG10ABacklogIsVisibleAndAllOfItRuns(t *testing.T) {
	t.Parallel()
	const events = 20_000
	m := newMaster(t, "reactor_worker_threads: 1\nreactor: [flood: [@DIR@/flood.sls], other: [@DIR@/other.sls]]", map[string]string{
		"flood.sls": "{% if data.n == 0 %}\nx: {caller.cmd.run: [args: ['sh -c \"until [ -e @DIR@/go ] || [ ! -e @DIR@ ]; do sleep 0.1; done\"']]}\n{% endif %}\n" +
			"y: {caller.file.mkdir: [args: [@DIR@/out/{{ data.n }}]]}",
		"other.sls": appendTo("other", "served"), "other": "",
	}).start()
	minion := m.simulate("web1", nil)
	for n := 0; n < events; n += 1000 {
		sendEvents(t, minion, numbered("flood", n, n+1000))
	}
	harness.Await(t, "the backlog", func() error {
		b := m.backlog("reactor flood")
		return same([2]int{b.Waiting + b.UnderWay, min(b.UnderWay, 257)}, [2]int{events, 257})
	})
	m.fire("other")
	m.awaitFile("other", "served\n")
	m.write(map[string]string{"go": ""})
	m.awaitIdle("reactor flood")
	made, err := os.ReadDir(m.Path("out"))
	harness.Check(t, err)
	equal(t, "reactions that ran", len(made), events)
	m.awaitHistory("flood", events)
}

func TestG11OrchestrationsKeepTheirPillarApart(t *testing.T) {
	t.Parallel()
	const events = 50
	m := newMaster(t, "reactor_worker_threads: 50\nreactor: [deploy: [@DIR@/deploy.sls]]", map[string]string{
		"deploy.sls": "x: {runner.state.orchestrate: [args: [mods: orch, pillar: {n: {{ data.n }}, only{{ data.n }}: 1}]]}",
		"states/orch.sls": "a: {salt.function: [name: my.step, tgt: web1, arg: [{{ pillar.n }}]]}\n" +
			"b: {file.managed: [name: @DIR@/out/{{ salt['pillar.get']('n') }}, makedirs: True, source: 'salt://keys', template: jinja, require: [salt: a]]}",
		"states/keys": "{{ pillar | list | sort | join(' ') }}={{ pillar.n }}",
	}).start()
	arrived, all := make(chan struct{}, events), make(chan struct{})
	minion := m.simulate("web1", func(*value.Dict) any {
		arrived <- struct{}{}
		<-all
		return true
	})
	m.AwaitConnected(1)
	sendEvents(t, minion, numbered("deploy", 0, events))
	harness.Await(t, "all to run at once", func() error { return same(len(arrived), events) })
	close(all)
	for _, entry := range m.awaitHistory("deploy", events) {
		equal(t, "errors", strings.Join(entry.Errors, ""), "")
	}
	for n := range events {
		equal(t, "the pillar", m.read(fmt.Sprint("out/", n)), fmt.Sprintf("n only%d=%[1]d", n))
	}
}
