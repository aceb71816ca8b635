package python

import (
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestACacheDriverIsReadAtTheSwitch(t *testing.T) {
	withEachSalt(t, func(t *testing.T, python string) {
		m := harness.NewMaster(t, harness.Natron(t), "cache: fixed\nmodule_dirs: [@DIR@/plugins]\npython_host: "+python)
		layOut(t, m, "cache")
		harness.Write(t, m.Dir, map[string]string{"pki/minions/web1": harness.SharedKey().Public.PEM + "\n"})
		m.Run("natron", "doctor").Want(0, "1 equal to Salt's")
		m.Start()
		m.Run("salt-run", "cache.grains", "web1").Want(0, "role")
		m.Run("salt-run", "mine.get", "role:web", "test.echo", "grain").Want(0, "mined")
	})
}
