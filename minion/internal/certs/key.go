package certs

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"

	"github.com/youmark/pkcs8"

	"github.com/natron-salt/natron/internal/lang/function"
)

// The ways in which a passphrase can be wrong, in Salt's words.
var (
	ErrWrongPassphrase   = errors.New("Bad decrypt - is the password correct?")
	ErrMissingPassphrase = errors.New("Private key is encrypted. Please provide a password.")
)

// Key is a private key as it was found.
type Key struct {
	crypto.Signer
	Encoding  Encoding
	Encrypted bool
}

// LoadKey reads a private key. One that is not encrypted needs no passphrase, and ignores it.
func LoadKey(source, passphrase string) (Key, error) {
	blocks, encoding, err := load(source, "PRIVATE KEY")
	if err != nil {
		return Key{}, err
	}
	var wrapped struct { // PKCS #8's encrypted form
		Algorithm pkix.AlgorithmIdentifier
		Data      []byte
	}
	raw := blocks[0].Bytes
	_, notWrapped := asn1.Unmarshal(raw, &wrapped)
	legacy := blocks[0].Headers != nil
	key := Key{Encoding: encoding, Encrypted: legacy || notWrapped == nil}
	var parsed any
	switch {
	case key.Encrypted && passphrase == "":
		return key, ErrMissingPassphrase
	case legacy:
		if raw, err = x509.DecryptPEMBlock(blocks[0], []byte(passphrase)); err == nil { //nolint:staticcheck // Salt's older module wrote these
			parsed, err = parsePlainKey(raw)
		}
	case key.Encrypted:
		parsed, err = pkcs8.ParsePKCS8PrivateKey(raw, []byte(passphrase))
	default:
		parsed, err = parsePlainKey(raw)
	}
	key.Signer, _ = parsed.(crypto.Signer)
	if err != nil && key.Encrypted {
		return Key{}, ErrWrongPassphrase
	} else if err != nil || key.Signer == nil {
		return Key{}, &UnreadableError{
			"private key", errors.New("it is not an RSA, EC or Ed25519 key in PEM or DER form"),
		}
	}
	return key, nil
}

func parsePlainKey(raw []byte) (any, error) {
	if key, err := x509.ParsePKCS8PrivateKey(raw); err == nil {
		return key, nil
	} else if key, err := x509.ParsePKCS1PrivateKey(raw); err == nil {
		return key, nil
	}
	return x509.ParseECPrivateKey(raw)
}

// KeySpec is a private key to make.
type KeySpec struct {
	Algorithm  string   `arg:"algo" default:"rsa" doc:"rsa, ec or ed25519."`
	Size       int      `arg:"keysize,alias=bits" doc:"By default 2048 for rsa, and 256 for ec."`
	Passphrase string   `arg:"passphrase"`
	Encoding   Encoding `arg:"encoding" default:"pem" doc:"pem or der."`
}

// Bits returns the size that the key is to have, after checking the algorithm and the size.
func (s KeySpec) Bits() (int, error) {
	switch size := s.Size; {
	case s.Algorithm == "rsa":
		return cmp.Or(size, 2048), nil
	case s.Algorithm == "ec":
		return cmp.Or(size, 256), nil
	case s.Algorithm == "ed25519" && size != 0:
		return 0, function.Invalid("keysize is an invalid parameter for ed25519")
	case s.Algorithm == "ed25519":
		return 0, nil
	}
	return 0, function.Invalid("Invalid algorithm specified for generating private key: %s. Valid: rsa, ec, ed25519",
		s.Algorithm)
}

// Generate makes a new key.
func (s KeySpec) Generate() (crypto.Signer, error) {
	bits, err := s.Bits()
	curve := map[int]elliptic.Curve{256: elliptic.P256(), 384: elliptic.P384(), 521: elliptic.P521()}[bits]
	switch {
	case err != nil:
		return nil, err
	case s.Algorithm == "ed25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	case s.Algorithm == "ec" && curve == nil:
		return nil, function.Invalid("EC key size must be either 256, 384, 521 bits.")
	case s.Algorithm == "ec":
		return ecdsa.GenerateKey(curve, rand.Reader)
	case bits != 2048 && bits != 3072 && bits != 4096:
		return nil, function.Invalid("RSA key size must be either 2048, 3072 or 4096 bits.")
	}
	return rsa.GenerateKey(rand.Reader, bits)
}

// Encode returns a key as the content of its file, in PKCS #8.
func (s KeySpec) Encode(key crypto.Signer) (string, error) {
	kind, passphrase := "PRIVATE KEY", []byte(nil)
	if s.Passphrase != "" {
		kind, passphrase = "ENCRYPTED PRIVATE KEY", []byte(s.Passphrase)
	}
	raw, err := pkcs8.MarshalPrivateKey(key, passphrase, nil)
	if err != nil {
		return "", err
	}
	return s.Encoding.encode(kind, raw)
}

// Describe returns the algorithm of a public key, and its size, which is 0 for ed25519.
func Describe(key crypto.PublicKey) (algorithm string, bits int) {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return "rsa", key.N.BitLen()
	case *ecdsa.PublicKey:
		return "ec", key.Params().BitSize
	case ed25519.PublicKey:
		return "ed25519", 0
	}
	return "", 0
}

// publicKeyIn returns the public key of a certificate, a request, a private key or a public key.
func publicKeyIn(source, passphrase string) (crypto.PublicKey, error) {
	if blocks, _, err := load(source, "PUBLIC KEY"); err == nil {
		if key, err := x509.ParsePKIXPublicKey(blocks[0].Bytes); err == nil {
			return key, nil
		} else if key, err := x509.ParsePKCS1PublicKey(blocks[0].Bytes); err == nil {
			return key, nil
		}
	}
	if chain, _, err := LoadChain(source); err == nil {
		return chain[0].PublicKey, nil
	} else if request, _, err := LoadRequest(source); err == nil {
		return request.PublicKey, nil
	}
	key, err := LoadKey(source, passphrase)
	if _, unreadable := errors.AsType[*UnreadableError](err); unreadable {
		return nil, errors.New("Could not load key as certificate, public key, private key or CSR")
	} else if err != nil {
		return nil, err
	}
	return key.Public(), nil
}

func publicDER(key crypto.PublicKey) []byte {
	raw, _ := x509.MarshalPKIXPublicKey(key) // every key that was parsed can be written
	return raw
}

func publicPEM(key crypto.PublicKey) string {
	text, _ := PEM.encode("PUBLIC KEY", publicDER(key))
	return text
}

func sameKey(a, b crypto.PublicKey) bool { return bytes.Equal(publicDER(a), publicDER(b)) }

// keyID is the first method of RFC 5280, 4.2.1.2.
func keyID(key crypto.PublicKey) []byte {
	var info struct {
		Algorithm pkix.AlgorithmIdentifier
		Key       asn1.BitString
	}
	_, _ = asn1.Unmarshal(publicDER(key), &info)
	sum := sha1.Sum(info.Key.Bytes)
	return sum[:]
}

// signatureAlgorithm returns how a key signs under a digest.
func signatureAlgorithm(signer crypto.PublicKey, digest string) (x509.SignatureAlgorithm, error) {
	algorithm, _ := Describe(signer)
	choices, known := map[string][2]x509.SignatureAlgorithm{
		"sha256": {x509.SHA256WithRSA, x509.ECDSAWithSHA256},
		"sha384": {x509.SHA384WithRSA, x509.ECDSAWithSHA384},
		"sha512": {x509.SHA512WithRSA, x509.ECDSAWithSHA512},
	}[digest]
	switch {
	case !known:
		return 0, function.Invalid("Invalid value '%s' for digest. Valid: sha256, sha384, sha512", digest)
	case algorithm == "rsa":
		return choices[0], nil
	case algorithm == "ec":
		return choices[1], nil
	}
	return x509.PureEd25519, nil
}
