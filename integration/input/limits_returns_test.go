package input

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestPastTheReturnsThatAMinionKeeps(t *testing.T) {
	harness.Slow(t)
	harness.Need(t, "flock")
	for name, c := range map[string]struct{ bytes, fit int }{"count": {1, 10_000}, "size": {30 << 20, 17}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := harness.NewMaster(t, harness.Capped(t), "auto_accept: True").Start()
			minion := harness.NewMinion(t, harness.Capped(t), "away", "return_retry_timer: 1\nreturn_retry_timer_max: 1", m).Start()
			m.AwaitPing("away")
			var jids [3]string
			var finish [3]func()
			for i := range jids {
				path := minion.Path(fmt.Sprint("latch", i))
				finish[i] = latch(t, path)
				jids[i] = m.Run("salt", "away", "cmd.run", fmt.Sprintf("flock -s %s head -c %d /dev/zero | tr '\\0' x", path, c.bytes), "--async").Want(0).JID()
			}
			awaitFiles(t, minion.Path("cache/proc/*"), 3)
			m.Stop()
			stored := func(i int) string {
				pattern := minion.Path("cache/returns/*" + jids[i] + ".return")
				finish[i]()
				harness.Await(t, "a return to wait", func() error {
					if waiting := strings.Count(minion.Log(), "a return waits on disk"); waiting <= i {
						return fmt.Errorf("%d wait", waiting)
					}
					return matchCount(pattern, 1)
				})
				found, _ := filepath.Glob(pattern)
				return found[0]
			}
			oldest, second := stored(0), stored(1)
			for i := range c.fit - 2 { // hard links stand for the returns in between
				harness.Check(t, os.Link(second, fmt.Sprintf("%s%d.return", second, i)))
			}
			stored(2)
			minion.AwaitLog("the oldest return is dropped, since more than 10000 or 512 MiB wait for a master: check the link to it jid=" + jids[0])
			awaitFiles(t, oldest, 0)
			harness.Check(t, matchCount(minion.Path("cache/returns/*"), c.fit))

			m.Start()
			for _, jid := range jids[1:] {
				m.AwaitRun(0, "xxxxxxxx"[:min(c.bytes, 8)], "salt-run", "jobs.lookup_jid", jid, "--out=txt")
			}
			awaitFiles(t, minion.Path("cache/returns/*"), 0)
			if dropped := strings.Count(minion.Log(), "is dropped"); dropped != 1 {
				t.Errorf("%d returns were dropped", dropped)
			}
			t.Log("CPU of the minion and the master:", minion.CPU(), m.CPU())
		})
	}
}
