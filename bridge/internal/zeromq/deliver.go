package zeromq

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// claimTimeout leaves a master the time to store a delivery, and to wait for another master's copy.
	claimTimeout = 8 * time.Second
	// orderTimeout is how long a job waits for those that its master offered before it, while none is written.
	orderTimeout = time.Second
	// After a claim that took longer than slowClaim, the fleet key is asked for again.
	slowClaim = 100 * time.Millisecond
)

// offered handles the job of a master in another process. A bridge inside that master has had first pick.
// Claims run side by side, and the jobs are written in the order of their offers.
func (b *Bridge) offered(offer subject.Offer) {
	if offer.Origin == b.conn.Node() {
		return
	}
	written := make(chan struct{})
	last, _ := b.offers.Swap(offer.Origin, written)
	earlier, _ := last.(chan struct{})
	b.conn.Go(func(ctx context.Context) {
		err := b.deliver(ctx, offer, earlier)
		if err != nil {
			b.warnings.Warn(b.log, "offer", "did not write a master's job to the minions held here",
				"jid", offer.JID, "error", err, "dropped", loglimit.DroppedJob)
		}
		b.awaitTurn(earlier, claimTimeout) // also if this one was for nobody here
		b.turns.Add(1)
		close(written)
		b.offers.CompareAndDelete(offer.Origin, written)
	})
}

// awaitTurn waits for the job before this one, up to a limit, as long as the queue moves.
func (b *Bridge) awaitTurn(earlier <-chan struct{}, limit time.Duration) {
	for end := time.Now().Add(limit); earlier != nil && time.Now().Before(end); {
		turns := b.turns.Load()
		select {
		case <-earlier:
			return
		case <-time.After(min(orderTimeout, time.Until(end))):
		}
		if b.turns.Load() == turns {
			return
		}
	}
}

// deliver writes a job to the minions that its master grants, and to no other connection.
// If earlier is not nil, it closes when the job before this one is written.
func (b *Bridge) deliver(ctx context.Context, offer subject.Offer, earlier <-chan struct{}) error {
	if !b.subscribers.holdsAny(offer) {
		return nil
	}
	load, err := wire.Split(offer.Load)
	if err != nil {
		return fmt.Errorf("the job is malformed: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	if err := b.sync(ctx, true); err != nil { // it also drops the connections of keys that have gone
		return err
	}
	claim := subject.Claim{JID: offer.JID, Minions: b.subscribers.held(offer), Again: offer.Again}
	asked := time.Now()
	grant, err := subject.ClaimDelivery.CallNode(ctx, b.conn, offer.Origin, claim)
	if err != nil || len(grant.Minions) == 0 {
		return err
	}
	deadline := asked.Add(grant.Within)
	b.awaitTurn(earlier, min(claimTimeout/2, time.Until(deadline)/2))
	if time.Since(asked) > slowClaim {
		_ = b.sync(ctx, true) // the job is granted, so the last known key is better than none
	}

	b.publishing.Lock()
	defer b.publishing.Unlock()
	fleet := b.fleet.Load()
	load.Set("serial", fleet.nextSerial())
	single, shared := b.recipients(grant, asked.Add(-grant.Age))
	for to, ids := range shared {
		if err := b.write(fleet, narrowed(load, ids).Marshal(), []recipient{to}, deadline); err != nil {
			return err
		}
	}
	return b.write(fleet, load.Marshal(), single, deadline)
}

// narrowed returns a job that only the given minions of a shared connection take for theirs.
func narrowed(load wire.Fields, ids []subject.MinionID) wire.Fields {
	load = slices.Clone(load)
	tgt, kind := target.Narrow(load.Get("tgt").Value(), load.Text("tgt_type"), load.Text("delimiter"), ids)
	load.Set("tgt", tgt)
	load.Set("tgt_type", kind)
	return load
}

// write seals a job and queues it for some connections, which drop it after the deadline, if there is one.
func (b *Bridge) write(fleet *fleetKey, load wire.Raw, recipients []recipient, deadline time.Time) (err error) {
	sealed := fleet.Seal("", load)
	// Nearly always all subscribers take the same form, and it is signed and framed once.
	envelopes, frames := map[*keyring.Key][]byte{}, map[form][]byte{}
	for _, r := range recipients {
		if envelopes[r.master] == nil {
			if envelopes[r.master], err = b.envelope(sealed, r.master); err != nil {
				return err
			}
		}
		if frames[r.form] == nil {
			frames[r.form] = frame(r.topic, r.filtered, envelopes[r.master])
		}
		r.to.send(outgoing{frames[r.form], deadline})
	}
	return nil
}

func (b *Bridge) envelope(sealed []byte, master *keyring.Key) ([]byte, error) {
	envelope := value.NewDict("enc", "aes", "load", sealed)
	if b.rules.SignPubMessages {
		signature, err := master.Sign(b.rules.PublishSigning, sealed)
		if err != nil {
			return nil, err
		}
		envelope.Update(value.NewDict("sig", signature, "sig_algo", string(b.rules.PublishSigning)))
	}
	return wire.Marshal(envelope), nil
}

type form struct {
	master   *keyring.Key
	topic    string
	filtered bool
}

type recipient struct {
	form
	to *subscriber
}

// recipient returns how to write to it, under a key of the master. The caller holds subscribers.mu.
func (s *subscriber) recipient(master *keyring.Key) recipient {
	topic, filtered := s.topic()
	return recipient{form{master, topic, filtered}, s}
}

// holdsAny reports whether this bridge holds a minion of an offer.
func (a *subscribers) holdsAny(offer subject.Offer) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return offer.Everyone && len(a.byMinion) > 0 ||
		slices.ContainsFunc(offer.To, func(id subject.MinionID) bool { return a.byMinion[id] != nil })
}

// held returns the minions of an offer that this bridge holds.
func (a *subscribers) held(offer subject.Offer) (ids []subject.MinionID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if offer.Everyone {
		return slices.Collect(maps.Keys(a.byMinion))
	}
	for _, id := range offer.To {
		if a.byMinion[id] != nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// recipients returns the connections that a job is granted to: those that hold one minion, and the shared ones with
// their minions. No bridge has written the job before the time offered.
func (b *Bridge) recipients(
	grant subject.Grant, offered time.Time,
) (single []recipient, shared map[recipient][]subject.MinionID) {
	a := &b.subscribers
	a.mu.Lock()
	defer a.mu.Unlock()
	single = make([]recipient, 0, len(grant.Minions))
	shared = map[recipient][]subject.MinionID{}
	for _, id := range grant.Minions {
		_, relay := subject.SyndicOf(id)
		for _, s := range a.byMinion[id] {
			if s.opened.After(offered) && slices.Contains(grant.Cloned, id) {
				continue
			}
			s.wake = false // the job does that
			if to := s.recipient(b.pinnedKey(s.minion())); s.shared && !relay {
				shared[to] = append(shared[to], id)
			} else {
				single = append(single, to)
			}
		}
	}
	return single, shared
}
