package zeromq

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

// An unanswered probe is repeated after probeRetry, then twice as late each time, up to probeRetryMax.
const (
	probeRetry    = 10 * time.Second
	probeRetryMax = 10 * time.Minute
	// An id that has signed in and has no connection after joinTime may have joined one that has a name.
	// Those from its address are probed again: the shared ones, and the others if there are at most maxNeighbours.
	joinTime      = 3 * time.Second
	maxNeighbours = 16
)

// probe asks one connection alone which minions it holds. Each answers with its metaproxy option,
// so the first answer already shows a deltaproxy.
func (b *Bridge) probe(ctx context.Context, s *subscriber) {
	b.subscribers.mu.Lock()
	// Under sign_pub_messages a minion takes only its pinned key, so during a rotation both are tried.
	keys := b.master.ring()
	to := s.recipient(keys[s.probes%len(keys)])
	s.probes++
	s.lastProbe = time.Now()
	b.subscribers.mu.Unlock()
	jid := subject.QuietJID(subject.QuietProbe, b.conn.Node(), s.token)
	fleet, err := b.currentFleetKey(ctx)
	if err == nil {
		err = b.withRSA(ctx, s.peer, func() error {
			return b.write(fleet, quietLoad(jid, wire.ProbeFunction, wire.ProbeArgument), []recipient{to}, time.Time{})
		})
	}
	if err != nil {
		b.log.Debug("cannot probe a subscriber", "address", s.address, "error", err)
	}
	b.subscribers.mu.Lock()
	defer b.subscribers.mu.Unlock()
	s.lastProbe = time.Now() // it may have waited long for its signature
}

// quietLoad returns a job of the bridge's own. It has no serial, so it can
// be signed outside the order that jobs must keep; replaying it gains nothing.
func quietLoad(jid subject.JID, function, argument string) wire.Raw {
	return wire.Marshal(value.NewDict(
		"fun", function, "arg", value.NewList(argument), "tgt", "*", "tgt_type", "glob", "ret", "", "user", "natron",
		"jid", jid,
	))
}

// callRoll writes a roll call. A connection's label is its bridge and its place among the minion's.
func (b *Bridge) callRoll(roll subject.Roll) {
	byLabel := map[string][]recipient{}
	called := map[*subscriber]bool{}
	a := &b.subscribers
	a.mu.Lock()
	for _, id := range roll.Minions {
		for i, s := range a.byMinion[id] {
			if label := fmt.Sprintf("%s/%d", b.conn.Node(), i); !called[s] {
				called[s] = true
				byLabel[label] = append(byLabel[label], s.recipient(b.pinnedKey(id)))
			}
		}
	}
	a.mu.Unlock()
	if len(byLabel) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), claimTimeout)
	defer cancel()
	fleet, err := b.currentFleetKey(ctx)
	for label, recipients := range byLabel {
		if err == nil {
			err = b.write(fleet, quietLoad(roll.JID, "test.echo", label), recipients, time.Time{})
		}
	}
	if err != nil {
		b.log.Debug("cannot write a roll call", "error", err)
	}
}

// probed names the connection that a probe went to.
func (b *Bridge) probed(answer subject.Answer) {
	_, _, token := subject.ParseQuietJID(answer.JID)
	key := b.master.minion(answer.Minion)
	if key.State != subject.KeyAccepted { // the answer came through a master that has had the key sooner
		b.subscribers.probeAgain(token)
		return
	}
	n := name{id: answer.Minion, pem: key.PEM}
	if answer.Relayed {
		n.id = subject.Relay(n.id)
	}
	if s := b.subscribers.name(token, n, string(answer.Value.Bytes()) == "deltaproxy"); s != nil {
		b.connections.trust(s.peer)
		b.keyChanged(answer.Minion) // in case its key went in the meantime
	}
}

// maintain runs every second. It sends a share of the heartbeats, repeats probes and forgets what has expired.
func (b *Bridge) maintain(ctx context.Context, round int) {
	const shares = uint64(heartbeat / time.Second)
	now := time.Now()
	ping := outgoing{framed: zmtp.PingFrame(0)}
	a := &b.subscribers
	a.mu.Lock()
	defer a.mu.Unlock()
	a.markNeighbours()
	for _, s := range a.byToken {
		if s.number%shares == uint64(round)%shares {
			s.send(ping)
		}
		retry := min(probeRetry<<min(max(s.probes-1, 0), 10), probeRetryMax)
		if a.signIns[s.address].After(s.lastProbe) || len(b.master.ring()) > 1 && s.probes == 1 {
			retry = probeRetry / 2 // it may just have been accepted
		}
		if s.wake || s.joined || len(s.names) == 0 && s.probes > 0 && now.Sub(s.lastProbe) > retry {
			s.wake, s.joined, s.lastProbe = false, false, now
			go b.probe(ctx, s)
		}
	}
	maps.DeleteFunc(a.signIns, func(_ string, at time.Time) bool { return now.Sub(at) > probeRetry })
}

// markNeighbours has the connections probed again that an id which has signed in may have joined.
// The caller holds a.mu.
func (a *subscribers) markNeighbours() {
	neighbours := map[string][]*subscriber{}
	for id, from := range a.awaited {
		if time.Since(from.at) > joinTime {
			neighbours[from.address] = nil
			delete(a.awaited, id)
		}
	}
	if len(neighbours) == 0 {
		return
	}
	for _, s := range a.byToken {
		if near, wanted := neighbours[s.address]; wanted && len(s.names) > 0 {
			neighbours[s.address] = append(near, s)
		}
	}
	for _, near := range neighbours {
		for _, s := range near {
			s.joined = s.joined || s.shared || len(near) <= maxNeighbours
		}
	}
}

// probeSyndic has a stock syndic probed again. The answer gives one that has just been admitted its site.
func (a *subscribers) probeSyndic(id subject.MinionID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byMinion[subject.Relay(id)] {
		s.joined = true
	}
}

// probeAgain has a connection probed in the next round.
func (a *subscribers) probeAgain(token string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.byToken[token]; s != nil {
		s.joined = true
	}
}
