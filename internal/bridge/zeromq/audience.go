package zeromq

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/bus"
)

const (
	// arrivalTime is how long a connection with no name counts as a minion on its way in.
	arrivalTime = 10 * time.Second
	// settlePatience is how long a target by grains or pillar waits for those.
	settlePatience = 3 * time.Second
)

// audience knows which minion each subscriber is. The protocol does not say, and
// the publish port has no authentication: a name comes only from the proved
// return of a probe that was written to that one connection.
type audience struct {
	mu       sync.Mutex
	byToken  map[string]*subscriber
	byMinion map[bus.MinionID][]*subscriber
	nameless map[*subscriber]bool
	opened   uint64
	// orphans holds, by address, the jobs written to connections that closed without a name.
	orphans map[string]map[bus.JID]time.Time
	signIns map[string]time.Time // the last accepted one from each address

	version uint64
	changes []bus.Link
	changed chan struct{}
}

func (a *audience) init() {
	a.byToken, a.byMinion, a.nameless = map[string]*subscriber{}, map[bus.MinionID][]*subscriber{}, map[*subscriber]bool{}
	a.orphans, a.signIns, a.changed = map[string]map[bus.JID]time.Time{}, map[string]time.Time{}, make(chan struct{}, 1)
}

func (a *audience) announce(links ...bus.Link) {
	a.changes = append(a.changes, links...)
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

func (a *audience) subscribe(s *subscriber, topic string) (first, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.topics = append(s.topics, topic); len(s.topics) > 1 {
		return false, len(s.topics) <= maxTopics
	}
	a.opened++
	s.number, s.opened, s.lastProbe = a.opened, time.Now(), time.Now()
	a.byToken[s.token], a.nameless[s] = s, true
	a.announce()
	return true, true
}

// name records whose connection a probe was written to.
func (a *audience) name(token string, id bus.MinionID, pem string) *subscriber {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.byToken[token]
	if s == nil || s.minion != "" {
		return nil
	}
	delete(a.nameless, s)
	s.minion, s.pem = id, pem
	a.byMinion[id] = append(a.byMinion[id], s)
	// A connection from the same address that closed without a name may have been this minion's.
	s.blind = merged(s.blind, a.orphans[s.address])
	a.announce(bus.Link{Minion: id, Address: s.address, Up: true})
	return s
}

func merged(into, from map[bus.JID]time.Time) map[bus.JID]time.Time {
	if into == nil {
		return maps.Clone(from)
	}
	maps.Copy(into, from)
	return into
}

func (a *audience) leave(s *subscriber) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remove(s)
}

func (a *audience) remove(s *subscriber) {
	if a.byToken[s.token] == nil {
		return
	}
	delete(a.byToken, s.token)
	if s.minion == "" {
		if delete(a.nameless, s); len(s.blind) > 0 {
			a.orphans[s.address] = merged(a.orphans[s.address], s.blind)
		}
		a.announce()
		return
	}
	if rest := slices.DeleteFunc(slices.Clone(a.byMinion[s.minion]), func(other *subscriber) bool { return other == s }); len(rest) > 0 {
		a.byMinion[s.minion] = rest
		return
	}
	delete(a.byMinion, s.minion)
	a.announce(bus.Link{Minion: s.minion, Address: s.address})
}

func (a *audience) dropUnless(id bus.MinionID, keep func(*subscriber) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byMinion[id] {
		if !keep(s) {
			a.remove(s)
			s.close()
		}
	}
}

func (a *audience) signedIn(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.signIns[address] = time.Now()
}

func (a *audience) wakeAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byToken {
		s.wake = true
	}
}

// arriving counts the connections that are still expected to give their name. The caller holds a.mu.
func (a *audience) arriving() (n int) {
	for s := range a.nameless {
		if time.Since(s.opened) < arrivalTime {
			n++
		}
	}
	return n
}

// reportPresence tells the bus who comes and goes. It repeats its version every
// second, so that a master which has missed a change notices.
func (b *Bridge) reportPresence(ctx context.Context) {
	const maxLinks = 5000 // in one notice
	a := &b.audience
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-a.changed:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		a.mu.Lock()
		a.version++
		n := min(len(a.changes), maxLinks)
		notice := bus.Presence{Node: b.node.Run, Version: a.version, Links: a.changes[:n:n], Arriving: a.arriving()}
		if a.changes = a.changes[n:]; len(a.changes) > 0 {
			a.announce()
		}
		crowded := len(a.nameless) > 100
		a.mu.Unlock()
		if err := bus.PresenceChanges.Publish(b.conn, notice); err != nil {
			b.log.Debug("cannot reach the bus", "error", err)
		}
		if crowded {
			time.Sleep(20 * time.Millisecond) // counting them for every arrival would be quadratic
		}
	}
}

// holdings may already show changes that a later notice repeats, which does no harm.
func (b *Bridge) holdings(context.Context, bus.None) (bus.Presence, error) {
	a := &b.audience
	a.mu.Lock()
	defer a.mu.Unlock()
	all := bus.Presence{Node: b.node.Run, Version: a.version, Arriving: a.arriving()}
	for id, held := range a.byMinion {
		all.Links = append(all.Links, bus.Link{Minion: id, Address: held[len(held)-1].address, Up: true})
	}
	return all, nil
}

func (b *Bridge) settle(ctx context.Context, _ bus.None) (version uint64, _ error) {
	a := &b.audience
	for start := time.Now(); time.Since(start) < settlePatience && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		a.mu.Lock()
		settled := a.arriving() == 0 && len(a.changes) == 0
		version = a.version
		a.mu.Unlock()
		if settled {
			break
		}
	}
	return version, nil
}
