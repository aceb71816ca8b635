package zeromq

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// session is what serves one accepted key.
type session struct {
	id      subject.MinionID
	deleted store.Tick
	public  *wire.PublicKey
	key     *wire.Key
	raw     [wire.KeySize]byte

	token atomic.Pointer[[]byte] // a tok that has verified; a minion's never changes
	// unproved is set from a sign-in that needs watching until the next proved request.
	unproved atomic.Bool
	// offered is the master key that the last sign-in was answered with.
	offered atomic.Pointer[keyring.Key]
}

// errNotAccepted is why a minion has no session.
type errNotAccepted subject.KeyState

func (e errNotAccepted) Error() string { return "its key is " + subject.KeyState(e).String() }

// mayBeStale reports whether a refusal may come only of keys that this bridge has yet to learn.
func mayBeStale(refusal error) bool {
	return errors.Is(refusal, wire.ErrWrongKey) || errors.As(refusal, new(errNotAccepted))
}

// session returns the session of a minion whose key is accepted, as far as this bridge knows.
func (b *Bridge) session(id subject.MinionID) (*session, error) {
	key := b.master.minion(id)
	if key.State != subject.KeyAccepted {
		return nil, errNotAccepted(key.State)
	}
	if cached, ok := b.sessions.Load(id); ok {
		if s := cached.(*session); s.raw == key.Session && s.deleted == key.Deleted {
			return s, nil
		}
	}
	public, err := wire.ParsePublicKey(key.PEM)
	if err != nil {
		return nil, fmt.Errorf("its accepted key is damaged: %w", err)
	}
	s := &session{id: id, deleted: key.Deleted, public: public, key: wire.KeyOf(key.Session), raw: key.Session}
	b.sessions.Store(id, s)
	return s, nil
}

// proves reports whether tok was made with the minion's private key.
func (s *session) proves(tok []byte) bool {
	if known := s.token.Load(); known != nil && subtle.ConstantTimeCompare(*known, tok) == 1 {
		return true
	}
	if !s.public.VerifyX931([]byte(wire.TokenText), tok) {
		return false
	}
	kept := append([]byte(nil), tok...)
	s.token.Store(&kept)
	return true
}

// fleetKey protects publications.
type fleetKey struct {
	*wire.Key
	raw        [wire.KeySize]byte
	signatures sync.Map // *keyring.Key to its X9.31 signature of the digest
	// heard is the master's last job serial. last is the last that was written, under Bridge.publishing.
	heard atomic.Pointer[heardSerial]
	last  store.Tick
}

type heardSerial struct {
	n  store.Tick
	at time.Time
}

// nextSerial returns a serial above all earlier ones. Like the master's it counts microseconds, so that a minion
// which comes from another bridge takes it. The caller holds Bridge.publishing.
func (k *fleetKey) nextSerial() int64 {
	heard := k.heard.Load()
	k.last = max(k.last+1, heard.n+store.Tick(time.Since(heard.at).Microseconds()))
	return int64(k.last)
}

func (b *Bridge) takeFleetKey(told subject.FleetKey) {
	heard := &heardSerial{told.Serial.N, time.Now()}
	old := b.fleet.Load()
	if old != nil && old.raw == told.Key {
		old.heard.Store(heard)
		return
	}
	k := &fleetKey{Key: wire.KeyOf(told.Key), raw: told.Key}
	k.heard.Store(heard)
	b.fleet.Store(k)
	// A minion that first met this key in a job just before the next change
	// would sign in too late for it, and lose that job. So all fetch it now.
	if old != nil {
		b.subscribers.wakeAll()
	}
}

// currentFleetKey also brings all other keys up to date.
func (b *Bridge) currentFleetKey(ctx context.Context) (*fleetKey, error) {
	if err := b.sync(ctx, true); err != nil {
		return nil, err
	}
	return b.fleet.Load(), nil
}

func (k *fleetKey) signedBy(master *keyring.Key) ([]byte, error) {
	if known, ok := k.signatures.Load(master); ok {
		return known.([]byte), nil
	}
	signature, err := master.SignX931(k.Digest())
	if err == nil {
		k.signatures.Store(master, signature)
	}
	return signature, err
}

// pinnedKey returns the master key that a minion trusts. There is a choice only during a rotation.
func (b *Bridge) pinnedKey(id subject.MinionID) *keyring.Key {
	keys := b.master.ring()
	id, _ = subject.SyndicOf(id)
	if len(keys) > 1 && b.master.minion(id).Pin == keys[1].Fingerprint {
		return keys[1]
	}
	return keys[0]
}

// keyChanged drops the connections of a minion whose key has gone or been replaced.
func (b *Bridge) keyChanged(id subject.MinionID) {
	key := b.master.minion(id)
	if key.State != subject.KeyAccepted {
		b.sessions.Delete(id)
	}
	for _, name := range []subject.MinionID{id, subject.Relay(id)} {
		b.subscribers.dropUnless(name, func(pem string) bool {
			return key.State == subject.KeyAccepted && pem == key.PEM
		})
	}
}
