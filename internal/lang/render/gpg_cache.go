package render

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/filestamp"
)

// maxSecrets bounds the bytes of decrypted messages in memory.
const maxSecrets = 64 << 20

// The decrypted messages of this process, and those under way. Each key is a hash of the keyring's version and the message.
var (
	secrets    = cache.New[string, secret](maxSecrets)
	decrypting singleflight.Group
)

type secret struct {
	text      string
	decrypted time.Time
}

// keyringVersion returns a text that changes with the keys in a GnuPG home, or "" while they are changing.
// The rest of the folder does not count, since each run of gpg writes there.
func keyringVersion(dir string) string {
	const privateKeys = "private-keys-v1.d"
	names := []string{"pubring.kbx", "pubring.gpg", "secring.gpg", "public-keys.d/pubring.db", "gpg.conf", privateKeys}
	keys, _ := os.ReadDir(filepath.Join(dir, privateKeys)) // GnuPG 1 has none
	for _, key := range keys {
		names = append(names, filepath.Join(privateKeys, key.Name()))
	}
	version := sha256.New()
	fmt.Fprintf(version, "%q", dir)
	for _, name := range names {
		stamp, settled := filestamp.Of(filepath.Join(dir, name))
		if !settled {
			return ""
		}
		fmt.Fprint(version, stamp)
	}
	return string(version.Sum(nil))
}

// recallOrRun decrypts a message unless that was done within ttl. Callers that want it at once share one run of gpg.
func recallOrRun(ctx context.Context, keyDir, version, message string, ttl time.Duration) (string, error) {
	sum := sha256.Sum256([]byte(version + message))
	key := string(sum[:])
	recall := func() (string, bool) {
		kept, found := secrets.Get(key)
		return kept.text, found && time.Since(kept.decrypted) < ttl
	}
	for {
		if plain, known := recall(); known {
			return plain, nil
		}
		flight := decrypting.DoChan(key, func() (any, error) {
			if plain, known := recall(); known { // another run has just ended
				return plain, nil
			}
			plain, err := runGPG(ctx, keyDir, message)
			if err == nil {
				secrets.Add(key, secret{plain, time.Now()}, len(plain)+256)
			} else if ctx.Err() != nil {
				return nil, err
			}
			return plain, err
		})
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case result := <-flight:
			// Without a text, the caller that started gpg has given up, which says nothing of the message.
			if plain, finished := result.Val.(string); finished {
				return plain, result.Err
			}
		}
	}
}
