package zeromq

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	claimTimeout = 3 * time.Second
	// maxBlind bounds the jobs remembered for a connection with no name.
	// Beyond it only the minion's own memory stops a repeat.
	maxBlind = 1024
)

// offered handles another master's job. Its own bridge has had first pick.
func (b *Bridge) offered(offer subject.Offer) {
	if offer.Origin == b.Members.Boot {
		return
	}
	go func() {
		if err := b.deliver(context.Background(), offer); err != nil {
			b.warnings.Warn(b.log, "offer", "did not write another master's job to the minions held here",
				"jid", offer.JID, "error", err, "dropped", loglimit.DroppedJob)
		}
	}()
}

// deliver writes a job to the minions that its master grants, and to every
// connection with no name, since any of those may be a minion that it targets.
func (b *Bridge) deliver(ctx context.Context, offer subject.Offer) error {
	claim := b.subscribers.claim(offer)
	claim.Bridge = b.Members.Boot
	if len(claim.Minions) == 0 && claim.Blind == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	fleet, stale, err := b.currentFleetKey(ctx)
	if err != nil {
		return err
	}
	if stale {
		claim.Blind = nil
	}
	asked := time.Now()
	grant, err := subject.ClaimDelivery.CallNode(ctx, b.conn, offer.Origin, claim)
	if err != nil || grant.Within <= 0 || len(grant.Minions) == 0 && claim.Blind == nil {
		return err
	}
	load, err := wire.Split(offer.Load)
	if err != nil {
		return fmt.Errorf("the job is malformed: %w", err)
	}
	published := asked.Add(-grant.Age)
	deadline := asked.Add(grant.Within)
	b.spareRestarted(ctx, offer.JID, grant, published, deadline)

	b.publishing.Lock()
	defer b.publishing.Unlock()
	serial := b.Clock.Serial()
	for ; serial.Era != fleet.era; serial = b.Clock.Serial() { // a serial holds only under the key of its era
		if fleet, _, err = b.currentFleetKey(ctx); err != nil {
			return err
		}
	}
	load.Set("serial", int64(serial.N))
	sealed := fleet.Seal("", load.Marshal())
	// Nearly always all subscribers take the same form, and it is signed and framed once.
	envelopes, frames := map[*keyring.Key][]byte{}, map[form][]byte{}
	for _, r := range b.subscribers.recipients(offer.JID, grant.Minions, claim.Blind != nil, published, deadline) {
		r.master = b.pinnedKey(r.minion)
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
	if b.options.SignPubMessages {
		signature, err := master.Sign(b.options.PublishSigning, sealed)
		if err != nil {
			return nil, err
		}
		envelope.Update(value.NewDict("sig", signature, "sig_algo", string(b.options.PublishSigning)))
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
	to     *subscriber
	minion subject.MinionID
}

// claim returns what this bridge could do for an offer.
func (a *subscribers) claim(offer subject.Offer) subject.Claim {
	a.mu.Lock()
	defer a.mu.Unlock()
	claim := subject.Claim{JID: offer.JID}
	if !offer.Again {
		for s := range a.unidentified {
			claim.Blind = append(claim.Blind, s.address)
		}
		slices.Sort(claim.Blind)
		claim.Blind = slices.Compact(claim.Blind)
	}
	if offer.Everyone {
		claim.Minions = slices.Collect(maps.Keys(a.byMinion))
	}
	for _, id := range offer.To {
		if a.byMinion[id] != nil {
			claim.Minions = append(claim.Minions, id)
		}
	}
	return claim
}

func (a *subscribers) recipients(
	jid subject.JID, granted []subject.MinionID, blind bool, published, deadline time.Time,
) []recipient {
	a.mu.Lock()
	defer a.mu.Unlock()
	recipients := make([]recipient, 0, len(granted))
	add := func(s *subscriber) {
		r := recipient{to: s, minion: s.minion}
		s.wake = false // the job does that
		r.topic, r.filtered = s.topic()
		recipients = append(recipients, r)
	}
	for _, id := range granted {
		for _, s := range a.byMinion[id] {
			if _, has := s.blind[jid]; !has {
				add(s)
			}
		}
	}
	for s := range a.unidentified {
		if !blind {
			break
		}
		// A newer connection may be that of a minion which had the job elsewhere, and has restarted.
		// If it is owed the job, it gets it by name.
		if s.opened.After(published) {
			continue
		}
		add(s)
		if len(s.blind) < maxBlind {
			s.blind = merged(s.blind, map[subject.JID]time.Time{jid: deadline})
		}
	}
	return recipients
}
