package ssh

import (
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
)

func TestRunnersOverSSH(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "known_hosts_file: @DIR@/.ssh/known_hosts\nssh_config_file: @DIR@/none", "web1:\nweb2:")
	own := harness.SharedKey().Public.PEM + "\n"
	harness.Write(t, h.dir, map[string]string{"minion.pub": own})
	harness.Write(t, d.Dir, map[string]string{
		"pki/minions_pre/web1": own, "pki/minions_pre/web2": simulated.NewPair().Public.PEM + "\n",
	})
	d.Start()
	d.Run("salt-run", "ssh.cmd", "web1", "test.echo", "arg=[hello]", "--out=json").Want(0, `"return": "hello"`)
	harness.Write(t, d.Dir, map[string]string{
		"states/top.sls": "base: {'*': [bad, edit]}", "states/edit.sls": "edited: test.succeed_with_changes",
	})
	d.ssh("web2", "state.apply").want(20, "wrong")
	d.Run("natron", "report", "changes").Want(0, "web2", "<hidden:", ">: test.succeed_with_changes (edit)")
	d.Run("natron", "report", "failures").Want(0, ">: test.fail_without_changes (bad)", "web2: Failure!")
	d.Run("salt-run", "manage.safe_accept", "web*", "pki_dir="+h.dir).Want(1, "does not match", "Accepted 1 keys")
	d.Run("salt-key", "-l", "acc").Prints(0, "Accepted Keys:\nweb1\n")
}

func TestPythonOnAHost(t *testing.T) {
	python := filepath.Join(harness.Newest(t).Dir, "python")
	t.Parallel()
	d := newDesk(newHost(t, "", ""), harness.Natron(t), "", "web1: {minion_opts: {python_host: "+python+"}}")
	harness.Write(t, d.Dir, map[string]string{
		"states/_modules/acme.py": "def word():\n    return __pillar__['secret'] + ' in ' + __grains__['rack']\n",
		"states/_grains/rack.py":  "def rack():\n    return {'rack': 'r1'}\n",
		"states/_states/acme.py": "def said(name):\n" +
			"    return {'name': name, 'result': True, 'changes': {}, 'comment': __salt__['acme.word']()}\n",
		"states/own.sls": "#!py\ndef run():\n    return {'a': {'acme.said': []}}\n",
	})
	d.ssh("web1", "acme.word").want(0, "first-s3cret in r1")
	d.ssh("web1", "state.apply", "own").want(0, "first-s3cret in r1")
}
