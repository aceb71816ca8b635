package zeromq

import (
	"context"
	"crypto/subtle"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// session is what serves one accepted key. All of it derives from that key and
// the bus key, so any master can serve any minion, and a restart needs no sign-in.
type session struct {
	id     subject.MinionID
	secret keyring.Secret
	public *wire.PublicKey
	key    *wire.Key

	token atomic.Pointer[[]byte] // a tok that has verified; a minion's never changes
	// unproved is set from a sign-in that needs watching until the next proved request.
	unproved atomic.Bool
	// offered is the master key that the last sign-in was answered with.
	offered atomic.Pointer[keyring.Key]
}

// session returns the session of a minion whose key is accepted now.
func (b *Bridge) session(id subject.MinionID) (*session, error) {
	key, _ := b.Keys.Get(id)
	if key.State != subject.KeyAccepted {
		return nil, fmt.Errorf("its key is %s", key.State)
	}
	pem := key.PEM(b.Members.Name)
	secret := b.Secret()
	if cached, ok := b.sessions.Load(id); ok {
		if s := cached.(*session); s.public.PEM == pem && s.secret == secret {
			return s, nil
		}
	}
	public, err := wire.ParsePublicKey(pem)
	if err != nil {
		return nil, fmt.Errorf("its accepted key is damaged: %w", err)
	}
	s := &session{id: id, secret: secret, public: public, key: derive(secret, "session key", id, pem)}
	b.sessions.Store(id, s)
	return s, nil
}

func derive(secret keyring.Secret, purpose string, details ...string) *wire.Key {
	return wire.KeyOf([wire.KeySize]byte(secret.Derive(wire.KeySize, purpose, details...)))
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
	serial     uint64
	era        string
	secret     keyring.Secret
	signatures sync.Map // *keyring.Key to its X9.31 signature of the digest
}

func (b *Bridge) fleetKey(epoch subject.Epoch) *fleetKey {
	secret := b.Secret()
	for {
		old := b.fleet.Load()
		if old != nil && old.serial >= epoch.Serial && old.secret == secret {
			return old
		}
		k := &fleetKey{
			Key: derive(secret, "fleet key", epoch.Label), serial: epoch.Serial, era: epoch.Era, secret: secret,
		}
		if !b.fleet.CompareAndSwap(old, k) {
			continue
		}
		// A minion that first met this key in a job just before the next change
		// would sign in too late for it, and lose that job. So all fetch it now.
		if old != nil {
			b.subscribers.wakeAll()
		}
		return k
	}
}

func (b *Bridge) currentFleetKey(ctx context.Context) (*fleetKey, error) {
	epoch, err := subject.FleetEpoch.Call(ctx, b.conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	return b.fleetKey(epoch), nil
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
	keys := b.ring.Keys()
	id, _ = subject.SyndicOf(id)
	if len(keys) > 1 {
		if pin, _ := b.Pins.Get(id); pin.Fingerprint == keys[1].Fingerprint {
			return keys[1]
		}
	}
	return keys[0]
}

// keyChanged drops the connections of a minion whose key has gone or been replaced.
func (b *Bridge) keyChanged(id subject.MinionID) {
	key, _ := b.Keys.Get(id)
	if key.State != subject.KeyAccepted {
		b.sessions.Delete(id)
	}
	for _, name := range []subject.MinionID{id, subject.Relay(id)} {
		b.subscribers.dropUnless(name, func(pem string) bool {
			return key.State == subject.KeyAccepted && pem == key.PEM(b.Members.Name)
		})
	}
}
