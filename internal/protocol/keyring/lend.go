package keyring

import (
	"crypto"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Lent is a Key as a master hands it to a bridge: with its signatures, and without the key that made them.
type Lent struct {
	Private    []byte
	PEM        string
	Signatures map[wire.SigAlgo]string
}

// Lend returns the key for a bridge.
func (k *Key) Lend() (lent Lent, err error) {
	lent = Lent{PEM: k.PEM, Signatures: map[wire.SigAlgo]string{}}
	// A minion that names no algorithm gets the default.
	for _, algo := range []wire.SigAlgo{"", wire.PKCS1v15SHA1, wire.PKCS1v15SHA224} {
		if lent.Signatures[algo], err = k.Signature(algo); err != nil {
			return Lent{}, err
		}
	}
	lent.Private, err = k.PrivateKey.PEM("")
	return lent, err
}

// Key undoes Lend.
func (l Lent) Key() (*Key, error) {
	pair, err := wire.ParsePrivateKey(l.Private, "")
	if err != nil {
		return nil, err
	}
	key := &Key{PrivateKey: pair, PEM: l.PEM, Fingerprint: wire.Fingerprint(pair.Public.PEM, crypto.SHA256)}
	for algo, signature := range l.Signatures {
		key.signatures.Store(algo, signature)
	}
	return key, nil
}
