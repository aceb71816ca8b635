package ssh

import (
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
	d.Run("salt-run", "manage.safe_accept", "web*", "pki_dir="+h.dir).Want(1, "does not match", "Accepted 1 keys")
	d.Run("salt-key", "-l", "acc").Prints(0, "Accepted Keys:\nweb1\n")
}
