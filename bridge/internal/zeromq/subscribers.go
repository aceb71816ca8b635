package zeromq

import (
	"context"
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
	// maxUnnamed bounds the addresses in a notice.
	maxUnnamed = 1000
)

// subscribers knows which minions each subscriber holds. The protocol does not say, and
// the publish port has no authentication: a name comes only from the proved
// return of a probe that was written to that one connection.
type subscribers struct {
	mu           sync.Mutex
	byToken      map[string]*subscriber
	byMinion     map[subject.MinionID][]*subscriber
	unidentified map[*subscriber]bool
	opened       uint64
	signIns      map[string]time.Time // the last accepted one from each address
	// awaited has the ids that have signed in lately and that no connection holds yet.
	awaited map[subject.MinionID]signInFrom

	version uint64
	changes []subject.Connection
	changed chan struct{}
}

type signInFrom struct {
	address string
	at      time.Time
}

func (a *subscribers) init() {
	a.byToken = map[string]*subscriber{}
	a.byMinion = map[subject.MinionID][]*subscriber{}
	a.unidentified = map[*subscriber]bool{}
	a.awaited = map[subject.MinionID]signInFrom{}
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

// name records that a minion has answered the probe of a connection. It returns that, unless this is no news.
func (a *subscribers) name(token string, n name, shared bool) *subscriber {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.byToken[token]
	if s == nil || slices.Contains(a.byMinion[n.id], s) {
		return nil
	}
	delete(a.unidentified, s)
	delete(a.awaited, n.id)
	s.names = append(s.names, n)
	s.shared = s.shared || shared || len(s.names) > 1
	a.byMinion[n.id] = append(a.byMinion[n.id], s)
	a.announce(a.connectionOf(n.id))
	return s
}

// connectionOf describes a minion that is held. The caller holds a.mu.
func (a *subscribers) connectionOf(id subject.MinionID) subject.Connection {
	held := a.byMinion[id]
	return subject.Connection{Minion: id, Address: held[len(held)-1].address, Up: true, Further: len(held) - 1}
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
	delete(a.unidentified, s)
	for _, n := range s.names {
		a.unlist(n.id, s)
	}
	a.announce()
}

// unlist takes a connection from those of a minion.
func (a *subscribers) unlist(id subject.MinionID, s *subscriber) {
	a.byMinion[id] = slices.DeleteFunc(slices.Clone(a.byMinion[id]), func(other *subscriber) bool { return other == s })
	if len(a.byMinion[id]) > 0 {
		a.announce(a.connectionOf(id))
		return
	}
	delete(a.byMinion, id)
	a.announce(subject.Connection{Minion: id, Address: s.address})
}

// dropUnless takes a name from the connections that proved it with a key that is not to be kept.
// One that has no other name is closed.
func (a *subscribers) dropUnless(id subject.MinionID, keep func(pem string) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byMinion[id] {
		i := slices.IndexFunc(s.names, func(n name) bool { return n.id == id })
		switch {
		case keep(s.names[i].pem):
		case len(s.names) > 1:
			s.names = slices.Delete(s.names, i, i+1)
			a.unlist(id, s)
		default:
			a.remove(s)
			s.close()
		}
	}
}

func (a *subscribers) signedIn(id subject.MinionID, address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.signIns[address] = time.Now()
	if a.byMinion[id] == nil {
		a.awaited[id] = signInFrom{address, time.Now()}
	}
}

func (a *subscribers) wakeAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byToken {
		s.wake = true
	}
}

// unnamed counts the connections that are still expected to give their name, and lists where the older ones come from.
// The caller holds a.mu.
func (a *subscribers) unnamed() (arriving int, addresses []string) {
	for s := range a.unidentified {
		if time.Since(s.opened) < arrivalTime {
			arriving++
		} else if len(addresses) < maxUnnamed {
			addresses = append(addresses, s.address)
		}
	}
	return arriving, addresses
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
		notice := subject.Presence{Node: b.conn.Node(), Master: b.conn.Home(), Version: a.version, Connections: a.changes[:n:n]}
		notice.Arriving, notice.Unnamed = a.unnamed()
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
	all := subject.Presence{Node: b.conn.Node(), Master: b.conn.Home(), Version: a.version}
	all.Arriving, all.Unnamed = a.unnamed()
	for id := range a.byMinion {
		all.Connections = append(all.Connections, a.connectionOf(id))
	}
	return all, nil
}

func (b *Bridge) settle(ctx context.Context, _ rpc.None) (version uint64, _ error) {
	a := &b.subscribers
	for start := time.Now(); time.Since(start) < settleTimeout && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		a.mu.Lock()
		arriving, _ := a.unnamed()
		settled := arriving == 0 && len(a.changes) == 0
		version = a.version
		a.mu.Unlock()
		if settled {
			break
		}
	}
	return version, nil
}
