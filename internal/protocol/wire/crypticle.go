package wire

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"

	"github.com/natron-salt/natron/internal/sys/bufpool"
)

// KeySize is the size of a symmetric key: 24 bytes for AES-192, then 32 for HMAC-SHA256.
const KeySize = 56

const (
	aesKeySize = 24
	// plainPrefix opens every plaintext, although nothing is pickled.
	plainPrefix = "pickle::"
)

// ErrWrongKey means that a message was not sealed with this key, or was changed.
var ErrWrongKey = errors.New("message authentication failed")

// Key is a symmetric key, which Salt calls a Crypticle. It is safe for concurrent use.
type Key struct {
	secret [KeySize]byte
	block  cipher.Block
}

// NewKey returns a random key.
func NewKey() *Key {
	var secret [KeySize]byte
	_, _ = rand.Read(secret[:]) // never fails
	return KeyOf(secret)
}

// KeyOf returns the key with the given bytes.
func KeyOf(secret [KeySize]byte) *Key {
	block, _ := aes.NewCipher(secret[:aesKeySize]) // the size is valid
	return &Key{secret, block}
}

// ParseKey reads a key string, as Text writes it.
func ParseKey(text []byte) (*Key, error) {
	secret, err := base64.StdEncoding.DecodeString(string(text))
	if err != nil || len(secret) != KeySize {
		return nil, fmt.Errorf("a key string must be the base64 of %d bytes", KeySize)
	}
	return KeyOf([KeySize]byte(secret)), nil
}

// Text returns the key string. This, and not the bytes, is what Salt encrypts with RSA.
func (k *Key) Text() []byte { return base64.StdEncoding.AppendEncode(nil, k.secret[:]) }

// Digest returns the hex SHA-256 of the key string, which a master signs at sign-in.
func (k *Key) Digest() []byte {
	sum := sha256.Sum256(k.Text())
	return hex.AppendEncode(nil, sum[:])
}

// Seal encrypts body as IV, AES-CBC ciphertext and HMAC. Only the reply to a
// request carries a nonce; everything else passes "".
func (k *Key) Seal(nonce string, body []byte) []byte {
	return k.appendSealed(make([]byte, 0, sealedSize(nonce, body)), nonce, body)
}

// SealRaw returns what Seal does, as a msgpack string, in a buffer that may be recycled.
func (k *Key) SealRaw(nonce string, body []byte) Raw {
	n := sealedSize(nonce, body)
	return k.appendSealed(new(encoder).textHeader(bufpool.Get(n+5), n), nonce, body)
}

func sealedSize(nonce string, body []byte) int {
	n := len(plainPrefix) + len(nonce) + len(body)
	return aes.BlockSize + n + aes.BlockSize - n%aes.BlockSize + sha256.Size
}

func (k *Key) appendSealed(b []byte, nonce string, body []byte) []byte {
	start := len(b)
	b = append(b, make([]byte, aes.BlockSize)...)
	_, _ = rand.Read(b[start:]) // never fails
	b = append(append(append(b, plainPrefix...), nonce...), body...)
	pad := aes.BlockSize - (len(b)-start)%aes.BlockSize
	for range pad {
		b = append(b, byte(pad))
	}
	iv, text := b[start:start+aes.BlockSize], b[start+aes.BlockSize:]
	cbc, mac := cipher.NewCBCEncrypter(k.block, iv), k.newMAC()
	// In both CBC and SHA-256, each step waits for the one before. Taken in turns and on different pieces, they
	// overlap in the processor, which saves a fifth of the time.
	encrypted := iv
	for piece := range slices.Chunk(text, 2*sha256.BlockSize) {
		cbc.CryptBlocks(piece, piece)
		mac.Write(encrypted)
		encrypted = piece
	}
	mac.Write(encrypted)
	return mac.Sum(b)
}

func (k *Key) newMAC() hash.Hash { return hmac.New(sha256.New, k.secret[aesKeySize:]) }

func (k *Key) macOf(data []byte) []byte {
	mac := k.newMAC()
	mac.Write(data)
	return mac.Sum(nil)
}

// Open checks and decrypts what Seal made with the same nonce. It decrypts in
// place: sealed stays whole only if the error is ErrWrongKey.
func (k *Key) Open(nonce string, sealed []byte) (Raw, error) {
	end := len(sealed) - sha256.Size
	if end < 2*aes.BlockSize || end%aes.BlockSize != 0 || !hmac.Equal(k.macOf(sealed[:end]), sealed[end:]) {
		return nil, ErrWrongKey
	}
	text := sealed[aes.BlockSize:end]
	cipher.NewCBCDecrypter(k.block, sealed[:aes.BlockSize]).CryptBlocks(text, text)
	pad := int(text[len(text)-1])
	if pad == 0 || pad > aes.BlockSize {
		return nil, errors.New("the message has bad padding")
	}
	body, ok := bytes.CutPrefix(text[:len(text)-pad], []byte(plainPrefix+nonce))
	if !ok {
		return nil, errors.New("the message does not answer this request: nonce verification failed")
	}
	return body, nil
}

// NewNonce returns the 32 hex characters that tie a reply to its request.
func NewNonce() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	return hex.EncodeToString(b[:])
}
