package input

import (
	"fmt"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

// At their real sizes these results would take many times the cap, so each limit is made smaller.
func TestPastTheSizeOfAResult(t *testing.T) {
	harness.Heavy(t)
	for _, c := range []struct{ file, name, size, out, want string }{
		{"internal/busapi/rpc/parts.go", "MaxMessage", "2<<30 - 1", "nested", "ask for less at once"},
		{"internal/lang/yaml/dump.go", "MaxDumpBytes", "256 << 20", "yaml", "16 MiB"},
	} {
		t.Run(c.name, func(t *testing.T) {
			smaller := harness.Hastened(t, c.file, "const "+c.name+" = "+c.size, "const "+c.name+" = 16 << 20")
			m, _ := masterOf(t, smaller.Limited(t, harness.Caps{}), "", nil)
			for i := range 5 {
				minionThat(t, m, fmt.Sprint("large", i), func(*value.Dict) any { return mib(6) })
			}
			m.Run("salt-run", "salt.execute", "large*", "test.echo", "--out="+c.out).Refusal(1, c.want) // it does not stream
		})
	}
}

func TestPastWhatSaltCallPassesToItsDaemon(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, "", nil)
	minion := harness.NewMinion(t, harness.Capped(t), "native", "", m).Start()
	m.AwaitPing("native")
	harness.Write(t, m.Dir, map[string]string{"states/large.sls": "{% do salt.schedule.add('large', function='test.echo', job_args=['x' * 17 * 2 ** 20], hours=1) %}"})
	minion.Run("salt-call", "--skip-grains", "state.apply", "large").Refusal(1, "schedule.add passes over 16 MiB")
	minion.Run("salt-call", "--skip-grains", "schedule.list").Want(0)
}
