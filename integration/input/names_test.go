package input

import (
	"fmt"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// TestOddNamesWorkEndToEnd has each id also stand in a tag, a served path and a managed file.
func TestOddNamesWorkEndToEnd(t *testing.T) {
	t.Parallel()
	ids := []string{"web.example.com", "two words", "ann@host", "café-日本", "50%~>"}
	m := harness.NewMaster(t, harness.Natron(t), "rotate_aes_key: False\nreactor: [{'my app/*/é.x@y': ['salt://re action.sls']}]")
	harness.Write(t, m.Dir, map[string]string{
		"pillar/top.sls": "base: {'*': [mé]}", "pillar/mé.sls": "me: {{ grains.id|json }}",
		"states/top.sls":       "base: {'*': ['my state']}",
		"states/my state.sls":  "copy: {file.managed: [name: {{ (opts.root_dir ~ '/' ~ pillar.me ~ '.txt')|json }}, source: {{ ('salt://fi les/' ~ pillar.me)|json }}]}",
		"states/re action.sls": "echo: {local.grains.setval: [tgt: {{ [data.id]|json }}, tgt_type: list, arg: [heard, {{ tag|json }}]]}",
	})
	m.Start()
	minions := map[string]*harness.Node{}
	for _, id := range ids {
		harness.Write(t, m.Dir, map[string]string{"states/fi les/" + id: "for " + id})
		minions[id] = harness.NewMinion(t, harness.Natron(t), id, "acceptance_wait_time: 0.2\nmine_functions: {me: [mine_function: pillar.get, me]}", m).Start()
	}
	for id, minion := range minions {
		m.AwaitRun(0, id, "salt-key", "-l", "pre")
		m.Run("salt-key", "-y", "-a", id).Want(0, "Key for minion "+id+" accepted.")
		m.AwaitRun(0, id+": True", "salt", id, "test.ping", "--out=txt")

		applied := m.Run("salt", "--show-jid", id, "state.apply").Want(0, "Summary for "+id, "changed=1")
		if got := harness.Read(t, minion.Dir, id+".txt"); got != "for "+id {
			t.Errorf("%s got the file %q", id, got)
		}
		m.Run("salt-run", "jobs.lookup_jid", applied.JID()).Want(0, "Summary for "+id)
		m.Run("salt", "-I", "me:"+id, "test.ping", "--out=txt").Prints(0, id+": True\n")
		m.AwaitRun(0, id+": "+id, "salt-run", "mine.get", id, "me", "--out=txt")
		tag := fmt.Sprintf("my app/%s/é.x@y", id)
		minion.Run("salt-call", "event.send", tag).Want(0)
		m.AwaitRun(0, tag, "salt", id, "grains.get", "heard")

		minion.Kill()
		m.Run("salt-key", "-y", "-d", id).Want(0, "Key for minion "+id+" deleted.")
	}
}
