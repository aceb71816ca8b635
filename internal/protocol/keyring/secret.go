package keyring

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

// Secret is the bus key, which all masters of a cluster share. Every symmetric
// key derives from it, so none is ever stored or copied.
type Secret [32]byte

// SecretFrom derives a bus key from other secret material.
func SecretFrom(material []byte) Secret {
	return Secret(expand(material, "bus key", len(Secret{})))
}

// ParseSecret reads what Text wrote.
func ParseSecret(text string) (Secret, error) {
	b, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(b) != len(Secret{}) {
		return Secret{}, errors.New("a bus key is 64 hex digits")
	}
	return Secret(b), nil
}

// Text returns the content of a bus key file.
func (s Secret) Text() string { return hex.EncodeToString(s[:]) + "\n" }

// Derive returns size secret bytes that depend on the purpose and its details.
func (s Secret) Derive(size int, purpose string, details ...string) []byte {
	return expand(s[:], strings.Join(append([]string{purpose}, details...), "\x00"), size)
}

func expand(material []byte, info string, size int) []byte {
	key, err := hkdf.Key(sha256.New, material, []byte("natron"), info, size)
	if err != nil {
		panic(err) // only for a size over 8 kB
	}
	return key
}

func (s Secret) sealer() cipher.AEAD {
	block, _ := aes.NewCipher(s.Derive(32, "sealed records")) // the size is valid
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// Seal encrypts what is stored about a minion.
func (s Secret) Seal(owner string, plain []byte) []byte {
	return s.sealer().Seal(nil, nil, plain, []byte(owner))
}

// Open undoes Seal. It fails for another minion's data, or under another bus key.
func (s Secret) Open(owner string, sealed []byte) ([]byte, error) {
	return s.sealer().Open(nil, nil, sealed, []byte(owner))
}
