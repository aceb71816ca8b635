package wire

import (
	"crypto"
	_ "crypto/md5" // registers a hash_type
	"crypto/rand"
	"crypto/rsa"
	_ "crypto/sha512" // registers two more
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// MaxKeyBits bounds the RSA keys that are read, and so the work that a stranger's key can cause.
const MaxKeyBits = 16384

// PublicKey is an RSA public key.
type PublicKey struct {
	RSA *rsa.PublicKey
	// PEM is the key in Salt's "clean" form: trimmed, with LF line ends and no
	// final newline. A 3007 minion fails its later sign-ins on any other form.
	PEM string
}

// PrivateKey is an RSA key pair.
type PrivateKey struct {
	RSA    *rsa.PrivateKey
	Public *PublicKey
}

// CleanPEM returns text in the form in which Salt compares and sends keys.
func CleanPEM(text string) string {
	return strings.TrimSpace(strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"))
}

// ParsePublicKey reads a PEM public key.
func ParsePublicKey(text string) (*PublicKey, error) {
	text = CleanPEM(text)
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("not a PEM public key")
	}
	key, err := x509.ParsePKCS1PublicKey(block.Bytes)
	if err != nil {
		parsed, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("not a public key: %w", err)
		}
		key, _ = parsed.(*rsa.PublicKey)
	}
	if key == nil || key.N.BitLen() < 1024 || key.N.BitLen() > MaxKeyBits {
		return nil, fmt.Errorf("not an RSA key of 1024 to %d bits", MaxKeyBits)
	}
	return &PublicKey{key, text}, nil
}

// ReadPublicKey reads a public key file. For a missing file the error is os.ErrNotExist.
func ReadPublicKey(path string) (*PublicKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ParsePublicKey(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// GenerateKey makes a key pair.
func GenerateKey(bits int) (*PrivateKey, error) {
	key, err := rsa.GenerateKey(rand.Reader, bits)
	if err != nil {
		return nil, fmt.Errorf("making a key of %d bits: %w", bits, err)
	}
	return pairOf(key)
}

func pairOf(key *rsa.PrivateKey) (*PrivateKey, error) {
	der, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
	return &PrivateKey{key, &PublicKey{&key.PublicKey, CleanPEM(string(text))}}, nil
}

// ParsePrivateKey reads a PEM private key. passphrase is "" unless it is encrypted.
func ParsePrivateKey(text []byte, passphrase string) (*PrivateKey, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not a PEM private key")
	}
	der := block.Bytes
	if x509.IsEncryptedPEMBlock(block) { //nolint:staticcheck // the format that Salt writes under key_pass
		var err error
		if der, err = x509.DecryptPEMBlock(block, []byte(passphrase)); err != nil { //nolint:staticcheck // as above
			return nil, errors.New("the key is encrypted, and key_pass or signing_key_pass is missing or wrong")
		}
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return pairOf(key)
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(der)
	if key, ok := parsed.(*rsa.PrivateKey); ok {
		return pairOf(key)
	}
	return nil, errors.New("not an RSA private key in PKCS#1 or plain PKCS#8 form")
}

// ReadPrivateKey reads a private key file. For a missing file the error is os.ErrNotExist.
func ReadPrivateKey(path, passphrase string) (*PrivateKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ParsePrivateKey(text, passphrase)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// PEM returns the private key as Salt stores it, encrypted if passphrase is not "".
func (k *PrivateKey) PEM(passphrase string) ([]byte, error) {
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(k.RSA)}
	if passphrase != "" {
		var err error
		//nolint:staticcheck // the format that Salt reads under key_pass
		if block, err = x509.EncryptPEMBlock(rand.Reader, block.Type, block.Bytes, []byte(passphrase), x509.PEMCipherAES256); err != nil {
			return nil, err
		}
	}
	return pem.EncodeToMemory(block), nil
}

// Write stores the pair as stem.pem and stem.pub, with Salt's modes.
func (k *PrivateKey) Write(stem, passphrase string) error {
	text, err := k.PEM(passphrase)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(stem+".pem", text, 0o400); err != nil {
		return err
	}
	return atomicfile.Write(stem+".pub", []byte(k.Public.PEM+"\n"), 0o644)
}

// HashNamed returns the hash that Salt's hash_type option names.
func HashNamed(name string) (crypto.Hash, error) {
	hash, ok := map[string]crypto.Hash{
		"md5": crypto.MD5, "sha1": crypto.SHA1, "sha224": crypto.SHA224,
		"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512,
	}[name]
	if !ok {
		return 0, fmt.Errorf("unknown hash type %q: use md5, sha1, sha224, sha256, sha384 or sha512", name)
	}
	return hash, nil
}

// Fingerprint returns Salt's fingerprint of a PEM text: the hash of the lines
// between the first and the last, as hex pairs joined by colons.
func Fingerprint(text string, hash crypto.Hash) string {
	var lines []string
	for line := range strings.Lines(strings.ReplaceAll(text, "\r\n", "\n")) {
		if strings.TrimSpace(line) != "" {
			lines = append(lines, line)
		}
	}
	if len(lines) < 2 {
		return ""
	}
	sum := digest(hash, []byte(strings.Join(lines[1:len(lines)-1], "")))
	return strings.ReplaceAll(fmt.Sprintf("% x", sum), " ", ":")
}
