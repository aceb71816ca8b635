package wire

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	_ "crypto/sha1" // registers Salt's default hash
	"errors"
	"fmt"
	"math/big"
)

// EncAlgo names an RSA padding for encryption. The minion chooses and the master follows.
type EncAlgo string

// SigAlgo names an RSA signature scheme.
type SigAlgo string

// The algorithms that Salt knows.
const (
	OAEPSHA1       EncAlgo = "OAEP-SHA1"
	OAEPSHA224     EncAlgo = "OAEP-SHA224"
	PKCS1v15SHA1   SigAlgo = "PKCS1v15-SHA1"
	PKCS1v15SHA224 SigAlgo = "PKCS1v15-SHA224"
)

// TokenText is what a minion signs with X9.31 to make the `tok` of its requests.
const TokenText = "salt"

// Hash returns the algorithm's hash, or an error for an unknown name. The empty name is the default.
func (a EncAlgo) Hash() (crypto.Hash, error) {
	switch a {
	case OAEPSHA1, "":
		return crypto.SHA1, nil
	case OAEPSHA224:
		return crypto.SHA224, nil
	}
	return 0, fmt.Errorf("unknown encryption algorithm %.40q: use %s or %s", string(a), OAEPSHA1, OAEPSHA224)
}

// Hash returns the algorithm's hash, or an error for an unknown name. The empty name is the default.
func (a SigAlgo) Hash() (crypto.Hash, error) {
	switch a {
	case PKCS1v15SHA1, "":
		return crypto.SHA1, nil
	case PKCS1v15SHA224:
		return crypto.SHA224, nil
	}
	return 0, fmt.Errorf("unknown signing algorithm %.40q: use %s or %s", string(a), PKCS1v15SHA1, PKCS1v15SHA224)
}

func digest(hash crypto.Hash, message []byte) []byte {
	h := hash.New()
	h.Write(message)
	return h.Sum(nil)
}

// Encrypt encrypts a short message to the key's owner.
func (k *PublicKey) Encrypt(algo EncAlgo, message []byte) ([]byte, error) {
	hash, err := algo.Hash()
	if err != nil {
		return nil, err
	}
	return rsa.EncryptOAEP(hash.New(), rand.Reader, k.RSA, message, nil)
}

// Decrypt undoes Encrypt.
func (k *PrivateKey) Decrypt(algo EncAlgo, ciphertext []byte) ([]byte, error) {
	hash, err := algo.Hash()
	if err != nil {
		return nil, err
	}
	return rsa.DecryptOAEP(hash.New(), nil, k.RSA, ciphertext, nil)
}

// Sign signs message.
func (k *PrivateKey) Sign(algo SigAlgo, message []byte) ([]byte, error) {
	hash, err := algo.Hash()
	if err != nil {
		return nil, err
	}
	return rsa.SignPKCS1v15(nil, k.RSA, hash, digest(hash, message))
}

// Verify checks what Sign made.
func (k *PublicKey) Verify(algo SigAlgo, message, signature []byte) error {
	hash, err := algo.Hash()
	if err != nil {
		return err
	}
	return rsa.VerifyPKCS1v15(k.RSA, hash, digest(hash, message), signature)
}

// x931Block pads message as ANSI X9.31 does, with no hash and no hash id.
func x931Block(size int, message []byte) ([]byte, error) {
	fill := size - len(message) - 3
	if fill < 0 {
		return nil, errors.New("the message is too long for the RSA key")
	}
	return bytes.Join([][]byte{{0x6B}, bytes.Repeat([]byte{0xBB}, fill), {0xBA}, message, {0xCC}}, nil), nil
}

// SignX931 is Salt's "private_encrypt". Go has no X9.31, and math/big is not
// constant-time: call it only on a value of one's own, and keep the result.
func (k *PrivateKey) SignX931(message []byte) ([]byte, error) {
	block, err := x931Block(k.RSA.Size(), message)
	if err != nil {
		return nil, err
	}
	s := k.raise(new(big.Int).SetBytes(block))
	if other := new(big.Int).Sub(k.RSA.N, s); other.Cmp(s) < 0 {
		s = other
	}
	signature := s.FillBytes(block)
	if !k.Public.VerifyX931(message, signature) { // a wrong one would give away the primes
		return nil, errors.New("the RSA key made a wrong signature: check the key file and this host's memory")
	}
	return signature, nil
}

// raise returns m to the private exponent. It goes by the Chinese remainder theorem, which takes a third of the time.
func (k *PrivateKey) raise(m *big.Int) *big.Int {
	result, modulus := new(big.Int), big.NewInt(1)
	for _, prime := range k.RSA.Primes {
		exponent := new(big.Int).Mod(k.RSA.D, new(big.Int).Sub(prime, big.NewInt(1)))
		step := new(big.Int).Exp(m, exponent, prime)
		step.Sub(step, result)
		step.Mul(step, new(big.Int).ModInverse(modulus, prime))
		step.Mod(step, prime)
		result.Add(result, step.Mul(step, modulus))
		modulus.Mul(modulus, prime)
	}
	return result
}

// VerifyX931 reports whether signature is the key owner's SignX931 of message.
func (k *PublicKey) VerifyX931(message, signature []byte) bool {
	block, err := x931Block(k.RSA.Size(), message)
	if err != nil || len(signature) != len(block) {
		return false
	}
	v := new(big.Int).SetBytes(signature)
	v.Exp(v, big.NewInt(int64(k.RSA.E)), k.RSA.N)
	if new(big.Int).And(v, big.NewInt(15)).Int64() != 12 {
		v.Sub(k.RSA.N, v)
	}
	return v.Cmp(new(big.Int).SetBytes(block)) == 0
}
