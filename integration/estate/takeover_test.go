package estate

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// Each master of the top takes over the sites' events while the other is frozen. Neither restarts, so both remember having done so.
func TestMastersThatMeetAgainReactOnceToASitesEvents(t *testing.T) {
	e := layOut(t, false, "")
	e.start()
	go e.follow(t.Context(), e.addReader())
	for i, m := range e.top.masters {
		thaw := freeze(e.top.masters[1-i])
		name := e.awaitTick(e.ams, false)
		harness.Await(t, "the other master to react", func() error {
			if notes, _ := filepath.Glob(m.Path("reactions/" + name + " *")); len(notes) == 0 {
				return fmt.Errorf("%s has no note of %s", m.Address, name)
			}
			return nil
		})
		thaw()
		harness.AwaitCluster(e.top.masters...)
	}
	e.awaitHealth()
	e.awaitCalm()
}
