package pillar

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs/gittest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// estate starts a master over some files, with one native minion, web1.
func estate(t *testing.T, p harness.Programs, options string, files map[string]string) (master, minion *harness.Node) {
	master = harness.NewMaster(t, p, "auto_accept: True\n"+options)
	harness.Write(t, master.Dir, files)
	for name := range files {
		if strings.HasPrefix(name, "bin/") {
			harness.Check(t, os.Chmod(master.Path(name), 0o755))
		}
	}
	master.Start()
	minion = harness.NewMinion(t, harness.Natron(t), "web1", "grains: {role: web}\nmine_functions: {test.echo: [from-the-mine]}", master).Start()
	master.AwaitPing("web1")
	return master, minion
}

func oneLine(n *harness.Node, program string, args ...string) harness.Result {
	return n.Run(program, append(args, "--out=json", "--out-indent=-1")...)
}

func TestAProgramAsRunnerGetsOnlyTheTemplatesKeywords(t *testing.T) {
	t.Parallel()
	m, _ := estate(t, harness.Natron(t), "runner_dirs: [@DIR@/bin]", map[string]string{
		"bin/echo":       "#!/bin/sh\nprintf '{\"return\": %s}' \"$(cat)\"",
		"pillar/top.sls": "base: {'*': [a]}",
		"pillar/a.sls":   "got: {{ salt['saltutil.runner']('echo.all', a=1).kwargs|json }}",
	})
	oneLine(m, "salt-run", "pillar.show_pillar", "web1").Prints(0, `{"got": {"a": 1}}`+"\n")
}

// TestMasterAnswersAsSalts holds both masters to the same answers.
func TestMasterAnswersAsSalts(t *testing.T) {
	t.Parallel()
	for name, programs := range map[string]func(testing.TB) harness.Programs{"natron": harness.Natron, "salt": harness.Newest} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, _ := estate(t, programs(t), `
worker_threads: 3
id: boss
grains: {site: ams}
pillar_merge_lists: True
nodegroups: {front: 'G@role:web'}
master_tops: {ext_nodes: '@DIR@/bin/classify'}
ext_pillar:
  - cmd_json: "echo '{\"list\": [2], \"for\": \"%s\"}'"
  - nodegroups: {pillar_name: groups}`, map[string]string{
				"bin/classify":          "#!/bin/sh\necho \"classes: [classified]\"",
				"states/top.sls":        "base: {'*': [listed]}",
				"states/listed.sls":     "listed: test.succeed_without_changes",
				"states/classified.sls": "classified: test.succeed_without_changes",
				"pillar/top.sls":        "base:\n  '*': [all]\n  'role:web': [{match: grain}, web]",
				"pillar/all.sls":        "list: [1]\nrole: {{ salt['grains.get']('role', 'unknown') }}",
				"pillar/web.sls": `peers: {{ salt['saltutil.runner']('mine.get', tgt='*', fun='test.echo')|json }}
direct: {{ salt['mine.get']('*', 'test.echo')|json }}
keys: {{ salt.saltutil.runner('test.arg', arg=[1], kwarg={'a': 2}).kwargs.a }}`,
			})
			m.AwaitRun(0, "from-the-mine", "salt-run", "mine.get", "*", "test.echo")
			const whole = `{"list": [1, 2], "role": "web", "peers": {"web1": "from-the-mine"}, "direct": {}, "keys": 2, "for": "web1", "groups": ["front"]}`
			oneLine(m, "salt", "web1", "pillar.items", "unmask=True", "-t", "60").Prints(0, `{"web1": `+whole+"}\n")
			oneLine(m, "salt-run", "pillar.show_pillar", "web1").Prints(0, whole+"\n")
			oneLine(m, "salt-run", "pillar.show_pillar", "web1", "role=db").Want(0, `"list": [1, 2], "role": "db", "for": "web1"`)
			oneLine(m, "salt-run", "pillar.show_top", "web1").Prints(0, `{"base": {"*": ["all"], "role:web": [{"match": "grain"}, "web"]}}`+"\n")
			oneLine(m, "salt", "web1", "state.show_top", "-t", "60").Prints(0, `{"web1": {"base": ["listed", "classified"]}}`+"\n")
			oneLine(m, "salt-run", "salt.cmd", "grains.item", "site", "kernel").Prints(0, `{"site": "ams", "kernel": "Linux"}`+"\n")
		})
	}
}

func TestFaultsInPillarAndTops(t *testing.T) {
	t.Parallel()
	m, _ := estate(t, harness.Natron(t), "master_tops: {ext_nodes: /bin/false}\next_pillar: [{vault: {}}, {mongo: {}}]", map[string]string{
		"states/top.sls":    "base: {'*': [fine]}",
		"states/fine.sls":   "fine: test.succeed_without_changes",
		"pillar/top.sls":    "base: {'*': [good, runner, itself, nested, leaky, python]}",
		"pillar/good.sls":   "good: 1",
		"pillar/runner.sls": "a: {{ salt['saltutil.runner']('no.such') }}",
		"pillar/itself.sls": "b: {{ salt['saltutil.runner']('pillar.show_pillar', minion=grains.id)|json }}",
		"pillar/nested.sls": "c: {{ salt['pillar.items']()|json }}",
		"pillar/leaky.sls":  "password: hunter2 {{ missing }}",
		"pillar/python.sls": "#!py\ndef run(): return {}",
	})
	r := m.Run("salt", "web1", "pillar.items", "unmask=True", "--out=json").Want(0, `"good": 1`,
		"'runner' failed", "'itself' failed", "'nested' failed", "'leaky' failed", "'python' failed", "ext_pillar vault", "ext_pillar mongo")
	if strings.Contains(r.Out, "hunter2") {
		t.Errorf("_errors shows a secret:\n%s", r.Out)
	}
	m.AwaitLog("'no.such' is not available", "asks for itself", "set mongo.db", "line 1, column 22")
	m.Run("salt", "web1", "state.apply").Want(1, "Pillar failed to render")

	m.Stop()
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'*': [good]}"})
	m.Configure("test", "auto_accept: True\nmaster_tops: {ext_nodes: /bin/false}")
	m.Start().AwaitPing("web1")
	m.Run("salt", "web1", "state.apply").Want(1, "master_tops failed")

	m.Stop()
	for options, complaint := range map[string]string{
		"master_tops: {reclass: {}}":                                                "reclass is not available",
		"fileserver_backend: [s3fs]":                                                "names s3fs",
		"pillar_source_merging_strategy: x":                                         "x is unknown",
		"{fileserver_backend: [gitfs], gitfs_remotes: [{'file:///x': [roots: a]}]}": "no setting 'roots'",
	} {
		m.Configure("test", options)
		m.Run("salt-master").Want(1, complaint)
	}
}

func TestAGitfsRemoteThatWasNeverFetchedFailsStateRunsAndIsNamed(t *testing.T) {
	t.Parallel()
	m, _ := estate(t, harness.Natron(t), "fileserver_backend: [roots, gitfs]\ngitfs_remotes: ['file://@DIR@/dead']",
		map[string]string{"states/top.sls": "base: {'*': [a]}", "states/a.sls": "a: test.nop"})
	m.Run("salt", "web1", "state.apply").Want(1, "see the master's log")
	m.AwaitLog("take it out of gitfs_remotes")
	m.Run("natron", "status").Want(1, "state runs fail", "/dead", "take it out of gitfs_remotes")

	harness.Check(t, os.Rename(gittest.New(t).Dir, m.Path("dead")))
	m.Run("salt-run", "fileserver.update").Want(0)
	m.Run("salt", "web1", "state.apply").Want(0)
	m.Run("natron", "status").Want(0)
}

func TestPillarCache(t *testing.T) {
	t.Parallel()
	m, _ := estate(t, harness.Natron(t), "pillar_cache: True", map[string]string{"pillar/top.sls": "base: {'*': [a]}", "pillar/a.sls": "n: 1"})
	holds := func(n int) {
		t.Helper()
		oneLine(m, "salt", "web1", "pillar.items").Prints(0, fmt.Sprintf(`{"web1": {"n": %d}}`+"\n", n))
		harness.Write(t, m.Dir, map[string]string{"pillar/a.sls": fmt.Sprint("n: ", n+1)})
	}
	holds(1)
	holds(1)
	oneLine(m, "salt-run", "pillar.show_pillar_cache").Prints(0, `{"web1": {"n": 1}}`+"\n")
	m.Run("salt-run", "pillar.clear_pillar_cache", "web*").Want(0, "True")
	holds(2)
	m.Run("salt", "web1", "saltutil.refresh_pillar").Want(0)
	holds(3)
}

func TestGitOnAMaster(t *testing.T) {
	t.Parallel()
	timed, manual := gittest.New(t), gittest.New(t)
	timed.Commit("master", map[string]string{"timed.txt": "first"})
	commit := func(text string) {
		manual.Commit("master", map[string]string{"s/manual.txt": text, "p/top.sls": "base: {'*': [app]}", "p/app.sls": "app: " + text})
	}
	commit("first")
	manual.Git("tag", "v1")
	m, _ := estate(t, harness.Natron(t), fmt.Sprintf(`
fileserver_backend: [roots, gitfs]
fileserver_events: True
gitfs_update_interval: 3600
git_pillar_update_interval: 3600
gitfs_remotes:
  - file://%[1]s: [update_interval: 0.2]
  - file://%[2]s: [root: s, name: manual]
ext_pillar:
  - git: [{master file://%[2]s: [root: p]}]`, timed.Dir, manual.Dir), map[string]string{"states/own.txt": "own"})
	serves := func(text string) {
		t.Helper()
		m.Run("salt", "web1", "cp.get_file_str", "salt://manual.txt").Want(0, text)
		m.Run("salt", "web1", "pillar.items", "unmask=True").Want(0, text)
	}
	serves("first")
	oneLine(m, "salt-run", "fileserver.file_list").Prints(0, `["manual.txt", "own.txt", "timed.txt"]`+"\n")
	oneLine(m, "salt-run", "fileserver.envs").Prints(0, `["base", "v1"]`+"\n")

	commit("second")
	timed.Commit("master", map[string]string{"timed.txt": "second"})
	m.AwaitRun(0, "second", "salt", "web1", "cp.get_file_str", "salt://timed.txt")
	m.Run("salt-run", "state.event", "salt/fileserver/gitfs/update", "count=1").Want(0, `"backend": "gitfs"`)
	serves("first")
	m.Run("salt-run", "fileserver.update", "remotes=manual").Want(0, "True")
	m.Run("salt-run", "fileserver.update", "remotes=other").Want(1, "other")
	oneLine(m, "salt-run", "git_pillar.update").Prints(0, `{"master file://`+manual.Dir+`": true}`+"\n")
	oneLine(m, "salt-run", "git_pillar.update", "branch=master").Want(0, ": null")
	m.Run("salt-run", "git_pillar.update", "branch=other").Want(1, "not found in ext_pillar")
	serves("second")
	m.Run("salt", "web1", "cp.get_file_str", "salt://manual.txt?saltenv=v1").Want(0, "first")

	harness.Check(t, os.RemoveAll(manual.Dir))
	m.Kill()
	m.Start().AwaitPing("web1")
	m.Run("salt-run", "fileserver.update").Want(1, "still serving its last fetch")
	m.Run("salt-run", "git_pillar.update").Want(1, "False", "still serving its last fetch")
	serves("second")
}
