package zeromq

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// arrivalTime is how long a connection with no name counts as a minion on its way in.
	arrivalTime = 10 * time.Second
	// settleTimeout is how long a target by grains or pillar waits for those.
	settleTimeout = 3 * time.Second
)

// subscribers knows which minion each subscriber is. The protocol does not say, and
// the publish port has no authentication: a name comes only from the proved
// return of a probe that was written to that one connection.
type subscribers struct {
	mu           sync.Mutex
	byToken      map[string]*subscriber
	byMinion     map[subject.MinionID][]*subscriber
	unidentified map[*subscriber]bool
	opened       uint64
	// orphans holds, by address, the jobs written to connections that closed without a name.
	orphans map[string]map[subject.JID]time.Time
	signIns map[string]time.Time // the last accepted one from each address

	version uint64
	changes []subject.Connection
	changed chan struct{}
}

func (a *subscribers) init() {
	a.byToken = map[string]*subscriber{}
	a.byMinion = map[subject.MinionID][]*subscriber{}
	a.unidentified = map[*subscriber]bool{}
	a.orphans = map[string]map[subject.JID]time.Time{}
	a.signIns = map[string]time.Time{}
	a.changed = make(chan struct{}, 1)
}

func (a *subscribers) announce(changes ...subject.Connection) {
	a.changes = append(a.changes, changes...)
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

func (a *subscribers) subscribe(s *subscriber, topic string) (first, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s.topics = append(s.topics, topic)
	if len(s.topics) > 1 {
		return false, len(s.topics) <= maxTopics
	}
	a.opened++
	s.number = a.opened
	s.opened = time.Now()
	s.lastProbe = time.Now()
	a.byToken[s.token], a.unidentified[s] = s, true
	a.announce()
	return true, true
}

// name records whose connection a probe was written to.
func (a *subscribers) name(token string, id subject.MinionID, pem string) *subscriber {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.byToken[token]
	if s == nil || s.minion != "" {
		return nil
	}
	delete(a.unidentified, s)
	s.minion, s.pem = id, pem
	a.byMinion[id] = append(a.byMinion[id], s)
	// A connection from the same address that closed without a name may have been this minion's.
	s.blind = merged(s.blind, a.orphans[s.address])
	a.announce(subject.Connection{Minion: id, Address: s.address, Up: true})
	return s
}

func merged(into, from map[subject.JID]time.Time) map[subject.JID]time.Time {
	if into == nil {
		return maps.Clone(from)
	}
	maps.Copy(into, from)
	return into
}

func (a *subscribers) leave(s *subscriber) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remove(s)
}

func (a *subscribers) remove(s *subscriber) {
	if a.byToken[s.token] == nil {
		return
	}
	delete(a.byToken, s.token)
	if s.minion == "" {
		delete(a.unidentified, s)
		if len(s.blind) > 0 {
			a.orphans[s.address] = merged(a.orphans[s.address], s.blind)
		}
		a.announce()
		return
	}
	if rest := slices.DeleteFunc(slices.Clone(a.byMinion[s.minion]), func(other *subscriber) bool {
		return other == s
	}); len(rest) > 0 {
		a.byMinion[s.minion] = rest
		return
	}
	delete(a.byMinion, s.minion)
	a.announce(subject.Connection{Minion: s.minion, Address: s.address})
}

func (a *subscribers) dropUnless(id subject.MinionID, keep func(*subscriber) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byMinion[id] {
		if !keep(s) {
			a.remove(s)
			s.close()
		}
	}
}

func (a *subscribers) signedIn(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.signIns[address] = time.Now()
}

func (a *subscribers) wakeAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byToken {
		s.wake = true
	}
}

// arriving counts the connections that are still expected to give their name. The caller holds a.mu.
func (a *subscribers) arriving() (n int) {
	for s := range a.unidentified {
		if time.Since(s.opened) < arrivalTime {
			n++
		}
	}
	return n
}

// reportPresence tells the bus who comes and goes. It repeats its version every
// second, so that a master which has missed a change notices.
func (b *Bridge) reportPresence(ctx context.Context) {
	const maxChanges = 5000 // in one notice
	a := &b.subscribers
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
		n := min(len(a.changes), maxChanges)
		notice := subject.Presence{
			Node: b.Members.Boot, Version: a.version, Connections: a.changes[:n:n], Arriving: a.arriving(),
		}
		a.changes = a.changes[n:]
		if len(a.changes) > 0 {
			a.announce()
		}
		full := len(a.unidentified) > 100
		a.mu.Unlock()
		if err := subject.PresenceChanges.Publish(b.conn, notice); err != nil {
			b.log.Debug("cannot reach the bus", "error", err)
		}
		if full {
			time.Sleep(20 * time.Millisecond) // counting them for every arrival would be quadratic
		}
	}
}

// holdings may already show changes that a later notice repeats, which does no harm.
func (b *Bridge) holdings(context.Context, rpc.None) (subject.Presence, error) {
	a := &b.subscribers
	a.mu.Lock()
	defer a.mu.Unlock()
	all := subject.Presence{Node: b.Members.Boot, Version: a.version, Arriving: a.arriving()}
	for id, held := range a.byMinion {
		all.Connections = append(all.Connections, subject.Connection{
			Minion: id, Address: held[len(held)-1].address, Up: true,
		})
	}
	return all, nil
}

func (b *Bridge) settle(ctx context.Context, _ rpc.None) (version uint64, _ error) {
	a := &b.subscribers
	for start := time.Now(); time.Since(start) < settleTimeout && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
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
