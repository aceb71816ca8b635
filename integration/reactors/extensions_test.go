package reactors

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func module(answer string) string {
	return `#!/bin/sh
case $(cat) in *describe*) echo '{"functions": {"name": ""}}';; *) echo '{"return": "` + answer + `"}';; esac`
}

func TestSyncAllFetchesExecutablesOnEveryMaster(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "", map[string]string{
		"states/_modules/acme": module("first"), "states/_modules/barred.sh": module("x"), "states/_modules/README": "text",
		"states/_runners/fleet": "#!/bin/sh\necho '{\"return\": 42}'", "states/_runners/old.py": "#!/usr/bin/python\n",
		"cache/extmods/modules/salts.py": "#!/usr/bin/python\n",
		"pillar/top.sls":                 "base: {web1: [a]}", "pillar/a.sls": "a: {{ salt.acme.name() }}",
		"states/orch.sls": "{{ salt['acme.name']() }}: test.nop",
	})
	startAll(a, b)
	answers := func(status int, want string) {
		t.Helper()
		for _, m := range []master{a, b} {
			m.Run("salt-run", "salt.cmd", "acme.name").Want(status, want)
			m.Run("salt-run", "state.orch", "orch").Want(status, want)
		}
	}
	answers(1, "acme.name")
	a.Run("salt-run", "saltutil.sync_all", "extmod_blacklist={modules: [barred]}", "--out=json", "--out-indent=-1").
		Want(0, `"modules": ["modules.acme"]`, `"runners": ["runners.fleet"]`, "_runners/old.py is Python")
	answers(0, "first")
	b.Run("salt-run", "pillar.show_pillar", "web1").Want(0, "first")
	b.Run("salt-run", "fleet.count").Prints(0, "42\n")
	a.Run("salt-run", "saltutil.sync_modules", "--out=json", "--out-indent=-1").Prints(0, `["modules.barred"]`+"\n")

	harness.Check(t, errors.Join(os.Remove(a.Path("states/_modules/acme")), os.Remove(b.Path("states/_modules/acme"))))
	b.Run("salt-run", "saltutil.sync_modules").Want(0)
	answers(1, "acme.name")
	holds(t, a.read("cache/extmods/modules/salts.py"), "python")
}

func TestSDBRunners(t *testing.T) {
	t.Setenv("SDB_WORD", "of-the-master")
	m := newMaster(t, "osenv: {driver: env}\nfiles: {driver: yaml, files: [@DIR@/secrets]}", map[string]string{
		"secrets":        "db: {password: hunter2}",
		"pillar/top.sls": "base: {'*': [a]}", "pillar/a.sls": "a: {{ salt.sdb.get('sdb://files/db:password') }}",
	}).start()
	t.Setenv("SDB_WORD", "of-the-shell")
	m.Run("salt-run", "sdb.get", "sdb://osenv/SDB_WORD").Prints(0, "of-the-shell\n")
	m.Run("salt-run", "sdb.get", "sdb://files/db:password").Prints(0, "hunter2\n")
	m.Run("salt-run", "sdb.get", "sdb://nothing/x").Want(0, "sdb://nothing/x", "names no profile")
	m.Run("salt-run", "sdb.delete", "sdb://osenv/SDB_WORD").Want(1, "cannot be deleted")
	m.Run("salt-run", "pillar.show_pillar").Want(0, "hunter2")
	inMaster := func(name string, kwargs map[string]any) (text string) {
		m.runner(&text, name, kwargs)
		return text
	}
	equal(t, "sdb.get", inMaster("sdb.get", map[string]any{"uri": "sdb://osenv/SDB_WORD"}), "of-the-master")
	equal(t, "sdb.set", inMaster("sdb.set", map[string]any{"uri": "sdb://osenv/SDB_NEW", "value": "x"}), "x")
	equal(t, "a new hash", len(inMaster("sdb.get_or_set_hash", map[string]any{"uri": "sdb://osenv/SDB_NEW", "length": 12})), 12)
	if stored := m.Run("natron", "events", "--since", "7d").Want(0, "sdb.get").Out; strings.Contains(stored, "of-the-master") {
		t.Error("a secret reached the store")
	}
}
