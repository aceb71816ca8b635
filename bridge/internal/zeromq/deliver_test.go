package zeromq

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

func TestAClonedHostThatMayHaveComeFromAnotherBridgeIsLeftOut(t *testing.T) {
	b, offered := &Bridge{}, time.Now()
	b.master.keys.Store(&[]*keyring.Key{{}})
	settled := &subscriber{topics: []string{""}, opened: offered.Add(-time.Second)}
	arrived := &subscriber{topics: []string{""}, opened: offered.Add(time.Second)}
	b.subscribers.init()
	b.subscribers.byMinion["web"] = []*subscriber{settled, arrived}
	web := []subject.MinionID{"web"}
	if to, _ := b.recipients(subject.Grant{Minions: web, Cloned: web}, offered); len(to) != 1 || to[0].to != settled {
		t.Errorf("the job of a cloned id goes to %v", to)
	}
	if to, _ := b.recipients(subject.Grant{Minions: web}, offered); len(to) != 2 {
		t.Errorf("a job that one bridge alone is granted goes to %v", to)
	}
}

func TestAJobKeepsItsPlaceWhileTheQueueMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := &Bridge{}, time.Now()
		go func() {
			for range 5 {
				time.Sleep(orderTimeout * 9 / 20)
				b.turns.Add(1)
			}
		}()
		b.awaitTurn(make(chan struct{}), time.Minute)
		if waited := time.Since(start); waited != 4*orderTimeout {
			t.Errorf("it has waited for %v", waited)
		}
	})
}
