package reactors

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// hasFields wants an event that has exactly the fields of want, a JSON object in which "*" stands for any value.
func (m master) hasFields(tag, part, want string) {
	m.t.Helper()
	var got, wanted map[string]any
	harness.Check(m.t, errors.Join(json.Unmarshal(m.await(tag, part).Data, &got), json.Unmarshal([]byte(want), &wanted)))
	delete(got, "_stamp")
	for name, v := range wanted {
		if _, there := got[name]; there && v == "*" {
			got[name] = v
		}
	}
	if !reflect.DeepEqual(got, wanted) {
		m.t.Errorf("%s:\n got %v\nwant %v", tag, got, wanted)
	}
}

// The fields are those that a master of Salt 3008.2 gave for the same commands, but for docs/reference/differences.md.
func TestEventsHaveSaltsFields(t *testing.T) {
	t.Parallel()
	m := newMaster(t, `id: master
fileserver_events: True
schedule: {ms: {function: test.arg, args: [sched], kwargs: {k: 1}, seconds: 1}}`, map[string]string{
		"states/orch.sls": "f: {salt.function: [name: test.echo, tgt: web1, arg: [hi], failhard: True]}\n" +
			"w: {salt.wheel: [name: key.list, match: acc]}",
		"states/old.sls": "",
	}).start()
	m.native("web1")
	const who = `"jid": "*", "user": "*"`

	m.Run("salt", "-C", "L@web1,nope", "test.arg", "1", "a=2").Want(1)
	m.hasFields("salt/job/*/new", "nope", `{`+who+`, "fun": "test.arg", "arg": [1, {"__kwarg__": true, "a": 2}],
		"tgt": "L@web1,nope", "tgt_type": "compound", "minions": ["web1"], "missing": ["nope"]}`)

	m.Run("salt-run", "test.arg", "1", "mail=yes").Want(0)
	const call = who + `, "fun": "runner.test.arg", "fun_args": [1, {"mail": true}]`
	m.hasFields("salt/run/*/new", "mail", `{`+call+`}`)
	m.hasFields("salt/run/*/ret", "mail", `{`+call+`, "success": true, "return": {"args": [1], "kwargs": {"mail": true}}}`)
	m.Run("salt-run", "git_pillar.update").Want(1)
	m.hasFields("salt/run/*/ret", "git_pillar", `{`+who+`, "fun": "runner.git_pillar.update", "fun_args": [], "success": false,
		"retcode": 1, "return": "Exception occurred in runner git_pillar.update: No git_pillar remotes are configured"}`)
	m.hasFields("__schedule_return", "", `{"cmd": "_return", "fun": "test.arg", "fun_args": ["sched", {"k": 1}], "id": "master",
		"jid": "req", "pid": "*", "retcode": 0, "return": {"args": ["sched"], "kwargs": {"k": 1}}, "schedule": "ms", "success": true}`)

	jid := m.Run("salt-run", "state.orch", "orch", "--show-jid").Want(0).JID()
	m.hasFields("salt/run/"+jid+"/new", "", `{`+who+`, "fun": "runner.state.orch", "fun_args": ["orch", {"orchestration_jid": "`+jid+`"}]}`)
	m.hasFields("salt/run/"+jid+"/args", "test.echo", `{"type": "function", "name": "test.echo", "tgt": "web1", "args": {
		"_cmd_meta": true, "arg": ["hi"], "expect_minions": false, "kwarg": {}, "ret": "", "ssh": false, "tgt_type": "glob",
		"timeout": null, "failhard": true}}`)
	m.hasFields("salt/wheel/*/ret", "acc", `{`+who+`, "fun": "wheel.key.list", "fun_args": [{"match": "acc"}], "success": true,
		"return": {"minions": ["web1"]}, "parent": "`+jid+`"}`)
	m.Run("salt-run", "state.orchestrate_single", "test.nop", "x").Want(0)
	m.hasFields("salt/run/*/progress", "", `{"data": "*", "outputter": "highstate"}`)

	m.Run("salt-run", "fileserver.update").Want(0)
	harness.Check(t, errors.Join(os.Rename(m.Path("states/old.sls"), m.Path("states/new.sls")),
		os.Chtimes(m.Path("states/orch.sls"), time.Time{}, time.Unix(1, 0))))
	m.Run("salt-run", "fileserver.update").Want(0)
	m.hasFields("salt/fileserver/roots/update", "new.sls", fmt.Sprintf(`{"backend": "roots", "changed": true,
		"files": {"added": ["%s/new.sls"], "changed": ["%[1]s/orch.sls"], "removed": ["%[1]s/old.sls"]}}`, m.Path("states")))
	m.Run("salt-run", "fileserver.update").Want(0)
	m.hasFields("salt/fileserver/roots/update", `"changed":false`, `{"backend": "roots", "changed": false,
		"files": {"added": [], "changed": [], "removed": []}}`)
}

func TestKeyEventsNameWhoActed(t *testing.T) {
	t.Parallel()
	pem := harness.SharedKey().Public.PEM
	m := newMaster(t, "", map[string]string{"pki/minions_pre/new": pem, "pki/minions_pre/moved": pem}).start()
	asAnn := func(program string, args ...string) {
		cmd := m.Command(t.Context(), program, args...)
		cmd.Env = append(cmd.Environ(), "SUDO_USER=ann")
		harness.Check(t, cmd.Run())
	}
	asAnn("salt-key", "-ya", "new")
	m.hasFields("salt/key", `"new"`, `{"result": true, "act": "accept", "id": "new", "pub": "*", "user": "sudo_ann", "from": "*"}`)
	asAnn("salt-run", "manage.down", "removekeys=True", "timeout=0.1", "gather_job_timeout=0.1")
	m.hasFields("salt/key", "delete", `{"result": true, "act": "delete", "id": "new", "user": "sudo_ann", "from": "*"}`)
	m.await("natron/audit/key", `"act":"delete"`, "sudo_ann")
	harness.Check(t, os.Rename(m.Path("pki/minions_pre/moved"), m.Path("pki/minions/moved")))
	m.hasFields("salt/key", "moved", `{"result": true, "act": "accept", "id": "moved", "pub": "*", "user": "", "from": "pki_dir"}`)
}

func TestJobsThatAMinionStartsGetADoneEvent(t *testing.T) {
	t.Parallel()
	all := []harness.Programs{harness.Natron(t)}
	if harness.HaveSalt() {
		all = append(all, harness.Salts(t)...)
	}
	for _, programs := range all {
		t.Run(programs.Name, func(t *testing.T) {
			m := newMaster(t, "reactor: ['salt/job/*/done': [@DIR@/done.sls]]", map[string]string{
				"states/top.sls": "base: {'*': [bad]}", "states/bad.sls": "doomed: test.fail_without_changes",
				"done.sls": "{% if not data.success %}a: {runner.event.send: [tag: alert/{{ data.fun }}]}{% endif %}",
			}).start()
			const schedule = "schedule: {nightly: {function: state.highstate, days: 1, run_on_start: True}}"
			minion := harness.NewMinion(t, programs, "web1", schedule, m.Node).Start()
			const job = `"jid": "*", "user": "*", "tgt": "web1", "tgt_type": "glob", "silent": {}`
			const failure = job + `, "success": false, "succeeded": [], "failed": ["web1"]`
			m.hasFields("salt/job/*/done", "state.highstate", `{`+failure+`, "fun": "state.highstate"}`)
			minion.Run("salt-call", "state.apply")
			m.hasFields("salt/job/*/done", "state.apply", `{`+failure+`, "fun": "state.apply"}`)
			minion.Run("salt-call", "test.true").Want(0)
			m.hasFields("salt/job/*/done", "test.true", `{`+job+`, "fun": "test.true", "success": true, "succeeded": ["web1"], "failed": []}`)
			m.await("alert/state.highstate")
			m.await("alert/state.apply")
			equal(t, "done events", len(m.stored("salt/job/*/done")), len(m.stored("salt/job/*/ret/*")))
		})
	}
}
