package keyring

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// The next keys wait in pki_dir/natron. The RSA key is written last and removed
// first, so its presence is what says that a rotation is under way.
func (r *Ring) nextPath(name string) string { return filepath.Join(r.options.Dir, "natron", name) }

const (
	nextPair   = "next.pem"
	nextSecret = "next-bus.key"
)

func (r *Ring) loadNext() error {
	pair, err := wire.ReadPrivateKey(r.nextPath(nextPair), r.options.Passphrase)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	text, err := os.ReadFile(r.nextPath(nextSecret))
	if err != nil {
		return err
	}
	secret, err := ParseSecret(string(text))
	if err != nil {
		return fmt.Errorf("%s: %w", r.nextPath(nextSecret), err)
	}
	old := r.state.Load()
	r.state.Store(&state{[]*Key{old.keys[0], r.newKey(pair)}, []Secret{old.secrets[0], secret}})
	if old.keys[0].Public.PEM == pair.Public.PEM {
		return r.Retire() // it was interrupted
	}
	return nil
}

// Next returns the next keys, and whether a rotation is under way.
func (r *Ring) Next() (*Key, Secret, bool) {
	if s := r.state.Load(); len(s.keys) > 1 {
		return s.keys[1], s.secrets[1], true
	}
	return nil, Secret{}, false
}

// Begin starts a rotation with new random keys, unless one is under way.
func (r *Ring) Begin() error {
	if _, _, active := r.Next(); active {
		return nil
	}
	pair, err := wire.GenerateKey(r.options.Bits)
	if err != nil {
		return err
	}
	var secret Secret
	_, _ = rand.Read(secret[:]) // never fails
	return r.Adopt(pair, secret)
}

// Adopt starts a rotation towards the given keys. It does nothing if the ring has them.
func (r *Ring) Adopt(pair *wire.PrivateKey, secret Secret) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	keys := r.Keys()
	for _, key := range keys {
		if key.Public.PEM == pair.Public.PEM {
			return nil
		}
	}
	if len(keys) > 1 {
		return fmt.Errorf("this master is already rotating to another key, %s: finish that rotation, or stop the master and remove %s",
			keys[1].Fingerprint, r.nextPath(nextPair))
	}
	if r.options.Signed && r.signer == nil {
		return errors.New("the new key could not be signed, since master_use_pubkey_signature keeps the signing key off this master: " +
			"minions that verify signatures follow any signed key, so replace the pair and its signature by hand")
	}
	text, err := pair.PEM(r.options.Passphrase)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(r.nextPath(nextSecret), []byte(secret.Text()), 0o400); err != nil {
		return err
	}
	if err := atomicfile.Write(r.nextPath(nextPair), text, 0o400); err != nil {
		return err
	}
	r.state.Store(&state{[]*Key{keys[0], r.newKey(pair)}, []Secret{r.Secrets()[0], secret}})
	return nil
}

// Retire puts the next keys in the place of the old. The old pair is kept in
// pki_dir/natron, as the only way to reach a minion that still trusts it.
func (r *Ring) Retire() error {
	r.changing.Lock()
	defer r.changing.Unlock()
	next, secret, active := r.Next()
	if !active {
		return nil
	}
	stem, pass := r.options.PairStem(), r.options.Passphrase
	if old := r.Keys()[0]; old.Public.PEM != next.Public.PEM {
		if err := old.Write(r.nextPath("retired-"+wire.JID(time.Now())), pass); err != nil {
			return err
		}
	}
	if err := next.Write(stem, pass); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(r.options.Dir, BusKeyFile), []byte(secret.Text()), 0o400); err != nil {
		return err
	}
	r.state.Store(&state{[]*Key{next}, []Secret{secret}})
	return errors.Join(os.Remove(r.nextPath(nextPair)), os.Remove(r.nextPath(nextSecret)))
}
