package estate

import (
	"fmt"
	"path/filepath"
	"strings"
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

// The site tells one master of a minion, and the other, which has not heard of that, of nothing. Then the first one's row arrives.
func TestARosterIsSetRightWhenAnOutdatedRowArrivesLate(t *testing.T) {
	e := &estate{t: t, history: newHistory()}
	top, ams := e.addSite("top", 2, "", nil), e.addSite("ams", 1, "", nil)
	a, b, below := top.masters[0].Start(), top.masters[1].Start(), ams.masters[0].Start()
	harness.AwaitCluster(a, b)
	awaitMinions := func(want string, masters ...*harness.Node) {
		for _, m := range masters {
			harness.Await(t, "the minions "+want, func() error {
				if got := strings.Join(strings.Fields(m.Run("salt", "sim*", "--preview-target").Out), " "); got != want {
					return fmt.Errorf("%s has %s", m.Address, got)
				}
				return nil
			})
		}
	}
	e.simulate(t.Context(), ams, "sim0", "web")
	syndic := harness.NewSyndic(below, "ams", a.Address).Start()
	awaitMinions("- sim0", a, b)

	top.routes.Of(a, (*harness.Proxy).Cut)
	harness.Check(t, e.newMinion(ams, "sim1", "web").join(t.Context()))
	awaitMinions("- sim0 - sim1", a)
	syndic.Stop()
	below.Run("salt-key", "-y", "-d", "sim1").Want(0)
	harness.NewSyndic(below, "ams", b.Address).Start()
	b.AwaitPing("sim0")

	top.routes.Of(a, (*harness.Proxy).Heal)
	awaitMinions("- sim0", a, b)
}
