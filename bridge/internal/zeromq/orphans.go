package zeromq

import (
	"context"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// orphanTimeout is how long another bridge has to name its orphans.
const orphanTimeout = time.Second

// spareRestarted keeps a job from minions that may have run it at another master, before they were identified there.
// Such a minion has a connection newer than the job, from the address of one that closed without a name.
// If that master does not answer, all the connections that it wrote to unnamed count as closed.
func (b *Bridge) spareRestarted(
	ctx context.Context, jid subject.JID, grant subject.Grant, published, deadline time.Time,
) {
	a := &b.subscribers
	for bridge, addresses := range grant.Blind {
		newer := a.openedSince(published, grant.Minions, addresses)
		if len(newer) == 0 {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, orphanTimeout)
		if closed, err := subject.Orphans.CallNode(asking, b.conn, bridge, jid); err == nil {
			addresses = closed
		}
		cancel()
		a.mu.Lock()
		for _, s := range newer {
			if slices.Contains(addresses, s.address) {
				s.blind = merged(s.blind, map[subject.JID]time.Time{jid: deadline})
			}
		}
		a.mu.Unlock()
	}
}

// openedSince returns the connections of some minions that were opened after a time, from one of some addresses.
func (a *subscribers) openedSince(since time.Time, ids []subject.MinionID, addresses []string) (newer []*subscriber) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range ids {
		for _, s := range a.byMinion[id] {
			if s.opened.After(since) && slices.Contains(addresses, s.address) {
				newer = append(newer, s)
			}
		}
	}
	return newer
}

func (a *subscribers) orphansOf(_ context.Context, jid subject.JID) (addresses []string, _ error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for address, jobs := range a.orphans {
		if _, got := jobs[jid]; got {
			addresses = append(addresses, address)
		}
	}
	return addresses, nil
}
