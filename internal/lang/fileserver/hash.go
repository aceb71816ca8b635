package fileserver

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/natron-salt/natron/internal/sys/cache"
)

// NewHash returns the hash that Salt's hash_type option calls name.
func NewHash(name string) (hash.Hash, error) {
	switch strings.ToLower(name) {
	case "md5":
		return md5.New(), nil
	case "sha1":
		return sha1.New(), nil
	case "sha224":
		return sha256.New224(), nil
	case "sha256", "":
		return sha256.New(), nil
	case "sha384":
		return sha512.New384(), nil
	case "sha512":
		return sha512.New(), nil
	case "sha3_256":
		return sha3.New256(), nil
	case "sha3_512":
		return sha3.New512(), nil
	}
	return nil, fmt.Errorf("unknown hash type %q; use md5, sha1, sha224, sha256, sha384 or sha512", name)
}

// maxHashes bounds the digests of files that are remembered.
const maxHashes = 100_000

type hashKey struct {
	stamp    Stat
	hashType string
}

type hashCache struct {
	sums    *cache.LRU[hashKey, string]
	reading singleflight.Group // a fleet that asks for a new file at once has it read once
}

// Hash returns the digest of f in hex. The default type is sha256.
func (s *Server) Hash(f *File, hashType string) (string, error) {
	now := time.Now()
	st, err := StatOf(f.Path)
	if err != nil {
		return "", err
	}
	if !st.settled(now) {
		return HashFile(f.Path, hashType)
	}
	c, key := s.hashes, hashKey{st.stamp(), hashType}
	if sum, known := c.sums.Get(key); known {
		return sum, nil
	}
	shared, err, _ := c.reading.Do(fmt.Sprint(key), func() (any, error) { return HashFile(f.Path, hashType) })
	sum := shared.(string)
	if after, _ := StatOf(f.Path); err == nil && after.stamp() == key.stamp {
		c.sums.Add(key, sum, 1)
	}
	return sum, err
}

// HashFile returns the digest of a local file in hex.
func HashFile(path, hashType string) (string, error) {
	h, err := NewHash(hashType)
	if err != nil {
		return "", err
	}
	in, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer in.Close()
	if _, err := io.Copy(h, in); err != nil {
		return "", err
	}
	return hex.EncodeToString(h.Sum(nil)), nil
}
