package zeromq

import (
	"context"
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
)

// probe writes a test.ping to one connection alone. It has no serial, so it can
// be signed outside the order that jobs must keep; replaying it gains nothing.
func (b *Bridge) probe(ctx context.Context, s *subscriber) {
	fleet, _, err := b.currentFleetKey(ctx)
	if err == nil {
		err = b.withRSA(ctx, s.peer, func() error {
			b.subscribers.mu.Lock()
			topic, filtered := s.topic()
			// Under sign_pub_messages a minion takes only its pinned key, so during a rotation both are tried.
			keys := b.ring.Keys()
			master := keys[s.probes%len(keys)]
			s.probes++
			s.lastProbe = time.Now()
			b.subscribers.mu.Unlock()
			envelope, err := b.envelope(fleet.Seal("", wire.Marshal(value.NewDict(
				"fun", "test.ping", "arg", value.NewList(), "tgt", "*", "tgt_type", "glob", "ret", "", "user", "natron",
				"jid", subject.QuietJID(subject.QuietProbe, b.Members.Boot, s.token),
			))), master)
			if err == nil {
				s.send(outgoing{framed: frame(topic, filtered, envelope)})
			}
			return err
		})
	}
	if err != nil {
		b.log.Debug("cannot probe a subscriber", "address", s.address, "error", err)
	}
}

// probed names the connection that a probe went to.
func (b *Bridge) probed(answer subject.Answer) {
	_, _, token := subject.ParseQuietJID(answer.JID)
	key, _ := b.Keys.Get(answer.Minion)
	name := answer.Minion
	if answer.Relayed {
		name = subject.Relay(name)
	}
	if s := b.subscribers.name(token, name, key.PEM(b.Members.Name)); s != nil {
		b.connections.trust(s.peer)
		b.keyChanged(answer.Minion) // in case its key went in the meantime
	}
}

// maintain runs every second. It sends a share of the heartbeats, repeats probes and forgets what has expired.
func (b *Bridge) maintain(ctx context.Context, round int) {
	if b.options.PingOnRotate {
		if _, _, err := b.currentFleetKey(ctx); err != nil {
			b.log.Debug("cannot learn the fleet key", "error", err)
		}
	}
	const shares = uint64(heartbeat / time.Second)
	now := time.Now()
	ping := outgoing{framed: zmtp.PingFrame(0)}
	expired := func(_ subject.JID, deadline time.Time) bool { return now.After(deadline) }
	a := &b.subscribers
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.byToken {
		if s.number%shares == uint64(round)%shares {
			s.send(ping)
		}
		maps.DeleteFunc(s.blind, expired)
		retry := min(probeRetry<<min(max(s.probes-1, 0), 10), probeRetryMax)
		if a.signIns[s.address].After(s.lastProbe) || len(b.ring.Keys()) > 1 && s.probes == 1 {
			retry = probeRetry / 2 // it may just have been accepted
		}
		if s.wake || s.minion == "" && s.probes > 0 && now.Sub(s.lastProbe) > retry {
			s.wake, s.lastProbe = false, now
			go b.probe(ctx, s)
		}
	}
	maps.DeleteFunc(a.signIns, func(_ string, at time.Time) bool { return now.Sub(at) > probeRetry })
	maps.DeleteFunc(a.orphans, func(_ string, jobs map[subject.JID]time.Time) bool {
		maps.DeleteFunc(jobs, expired)
		return len(jobs) == 0
	})
}
