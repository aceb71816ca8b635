// Package keyring holds a master's own secrets, as they lie in pki_dir: its RSA
// key pair, the signature over it, the bus key, and during a rotation the keys
// that are to replace them. A Ring is safe for concurrent use.
package keyring

import (
	"crypto"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// BusKeyFile is the bus key's name in pki_dir.
const BusKeyFile = "natron-bus.key"

// Options say where the keys are.
type Options struct {
	Dir        string // pki_dir
	ID         string // the master's id, after which Salt 3008 names the pair
	Bits       int
	Passphrase string
	// Signed turns on master_sign_pubkey. The signature is read from
	// SignatureFile if that is set, and otherwise made with the key SignKeyName.
	Signed         bool
	SignKeyName    string
	SignPassphrase string
	SignatureFile  string
}

// Key is one RSA key pair of the master.
type Key struct {
	*wire.PrivateKey
	// PEM is the public key in the form that the signature covers.
	PEM         string
	Fingerprint string

	signer     *wire.PrivateKey
	stored     string
	signatures sync.Map // wire.SigAlgo to string
}

// Ring holds the keys.
type Ring struct {
	options  Options
	signer   *wire.PrivateKey
	changing sync.Mutex
	state    atomic.Pointer[state]
}

// state holds one key and one secret, or during a rotation the old ones and then the new.
type state struct {
	keys    []*Key
	secrets []Secret
}

// PairStem returns the path of the master's key pair without its ending.
func (o Options) PairStem() string {
	if id := strings.TrimSuffix(o.ID, "_master"); wire.ValidID(id) {
		if _, err := os.Stat(filepath.Join(o.Dir, id+".pem")); err == nil {
			return filepath.Join(o.Dir, id)
		}
	}
	return filepath.Join(o.Dir, "master")
}

// Load reads the keys, and makes those that a new master lacks.
func Load(o Options) (*Ring, error) {
	r := &Ring{options: o}
	pair, err := r.loadPair()
	if err != nil {
		return nil, err
	}
	if o.Signed && o.SignatureFile == "" {
		if r.signer, err = r.loadSigner(); err != nil {
			return nil, err
		}
	}
	key := r.newKey(pair)
	if o.Signed && o.SignatureFile != "" {
		if err := r.loadSignature(key); err != nil {
			return nil, err
		}
	}
	secret, err := r.loadSecret(pair)
	if err != nil {
		return nil, err
	}
	r.state.Store(&state{[]*Key{key}, []Secret{secret}})
	return r, r.loadNext()
}

// Keys returns the key pair, followed during a rotation by the next one.
func (r *Ring) Keys() []*Key { return r.state.Load().keys }

// Secrets returns the bus key, followed during a rotation by the next one.
func (r *Ring) Secrets() []Secret { return r.state.Load().secrets }

// Current returns Keys, and the bus key that was in force with them.
func (r *Ring) Current() ([]*Key, Secret) {
	s := r.state.Load()
	return s.keys, s.secrets[0]
}

func (r *Ring) newKey(pair *wire.PrivateKey) *Key {
	return &Key{PrivateKey: pair, PEM: pair.Public.PEM, Fingerprint: wire.Fingerprint(pair.Public.PEM, crypto.SHA256), signer: r.signer}
}

func (r *Ring) loadPair() (*wire.PrivateKey, error) {
	stem := r.options.PairStem()
	pair, err := wire.ReadPrivateKey(stem+".pem", r.options.Passphrase)
	if err == nil {
		if _, missing := os.Lstat(stem + ".pub"); missing != nil {
			err = atomicfile.Write(stem+".pub", []byte(pair.Public.PEM+"\n"), 0o644)
		}
		return pair, err
	}
	if !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the master's key: %w", err)
	}
	if accepted, _ := os.ReadDir(filepath.Join(r.options.Dir, "minions")); len(accepted) > 0 {
		return nil, fmt.Errorf("%s.pem is missing although %d minion keys are accepted, and a new key pair would strand those minions: "+
			"restore the file, or make a new pair on purpose with `salt-key --gen-keys master --gen-keys-dir %s`", stem, len(accepted), r.options.Dir)
	}
	return r.generate(stem, r.options.Passphrase)
}

func (r *Ring) generate(stem, passphrase string) (*wire.PrivateKey, error) {
	pair, err := wire.GenerateKey(r.options.Bits)
	if err != nil {
		return nil, err
	}
	return pair, pair.Write(stem, passphrase)
}

func (r *Ring) loadSigner() (*wire.PrivateKey, error) {
	stem := filepath.Join(r.options.Dir, r.options.SignKeyName)
	signer, err := wire.ReadPrivateKey(stem+".pem", r.options.SignPassphrase)
	if !errors.Is(err, os.ErrNotExist) {
		return signer, err
	}
	if _, err := os.Stat(stem + ".pub"); err == nil {
		return nil, fmt.Errorf("%s.pem is missing, and minions trust %[1]s.pub: restore the file, or set master_use_pubkey_signature", stem)
	}
	return r.generate(stem, r.options.SignPassphrase)
}

// loadSignature finds out which form of the public key a stored signature
// covers: Salt 3006 signs it without its final newline, and later releases with it.
func (r *Ring) loadSignature(key *Key) error {
	path := filepath.Join(r.options.Dir, r.options.SignatureFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) && r.options.SignatureFile == "master_pubkey_signature" {
		text, err = os.ReadFile(r.options.PairStem() + "_pubkey_signature") // Salt 3008's name for it
	}
	const remedy = "make it with `salt-key --gen-signature`, or turn master_use_pubkey_signature off"
	if err != nil {
		return fmt.Errorf("cannot read the signature of the master's key: %w; %s", err, remedy)
	}
	key.stored = string(text)
	signature, err := base64.StdEncoding.DecodeString(strings.TrimSpace(key.stored))
	if err != nil {
		return fmt.Errorf("%s is not base64; %s", path, remedy)
	}
	signer, err := wire.ReadPublicKey(filepath.Join(r.options.Dir, r.options.SignKeyName+".pub"))
	if errors.Is(err, os.ErrNotExist) {
		return nil // nothing to check it by, so it is sent as Salt sends it
	}
	if err != nil {
		return err
	}
	for _, form := range []string{key.PEM, key.PEM + "\n"} {
		for _, algo := range []wire.SigAlgo{wire.PKCS1v15SHA1, wire.PKCS1v15SHA224} {
			if signer.Verify(algo, []byte(form), signature) == nil {
				key.PEM = form
				return nil
			}
		}
	}
	return fmt.Errorf("%s is not %s's signature of this master's key, so every minion would refuse it; %s", path, r.options.SignKeyName, remedy)
}

// Signature returns the base64 signature of the public key, or "" for a master that does not sign its key.
func (k *Key) Signature(algo wire.SigAlgo) (string, error) {
	if known, ok := k.signatures.Load(algo); ok {
		return known.(string), nil
	}
	if k.signer == nil {
		return k.stored, nil
	}
	signature, err := k.signer.Sign(algo, []byte(k.PEM))
	if err != nil {
		return "", err
	}
	text := base64.StdEncoding.EncodeToString(signature) + "\n"
	k.signatures.Store(algo, text)
	return text, nil
}

// loadSecret reads the bus key. A master that has none derives it from its RSA
// key, so that masters which share that key need no further secret.
func (r *Ring) loadSecret(pair *wire.PrivateKey) (Secret, error) {
	path := filepath.Join(r.options.Dir, BusKeyFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		secret := SecretFrom(pair.RSA.D.Bytes())
		return secret, atomicfile.Write(path, []byte(secret.Text()), 0o400)
	}
	if err != nil {
		return Secret{}, err
	}
	secret, err := ParseSecret(string(text))
	if err != nil {
		return Secret{}, fmt.Errorf("%s: %w; copy it again from another master", path, err)
	}
	return secret, nil
}

// Identity is what a minion knows a master by.
type Identity struct {
	// Keys has the fingerprint of the key pair, and during a rotation that of the next.
	Keys []string
	// Signed says that master_sign_pubkey is on. Signer is the signing key's fingerprint, if that key is at hand.
	Signed bool
	Signer string
}

// Identity returns this master's.
func (r *Ring) Identity() Identity {
	identity := Identity{Signed: r.options.Signed}
	for _, key := range r.Keys() {
		identity.Keys = append(identity.Keys, key.Fingerprint)
	}
	if r.signer != nil {
		identity.Signer = wire.Fingerprint(r.signer.Public.PEM, crypto.SHA256)
	} else if signer, err := wire.ReadPublicKey(filepath.Join(r.options.Dir, r.options.SignKeyName+".pub")); err == nil {
		identity.Signer = wire.Fingerprint(signer.PEM, crypto.SHA256)
	}
	return identity
}

// SharesTrustWith reports whether one minion can trust both masters: they have a key pair in common, or sign with one
// key. A master that has only a stored signature is taken to have it from the right key.
func (i Identity) SharesTrustWith(other Identity) bool {
	if i.Signed && other.Signed && (i.Signer == other.Signer || i.Signer == "" || other.Signer == "") {
		return true
	}
	return slices.ContainsFunc(i.Keys, func(key string) bool { return slices.Contains(other.Keys, key) })
}
