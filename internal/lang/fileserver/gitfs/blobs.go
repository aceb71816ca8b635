package gitfs

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
)

const (
	// maxSums bounds the hashes of blobs that are remembered for one repository.
	maxSums = 200_000
	// keepExtracted is how long a file stays on disk after it was last served.
	keepExtracted = 24 * time.Hour
)

// extract returns a file on disk that holds a blob, and whose path ends in name.
func (r *repo) extract(id, name string) (string, fileserver.Stat, error) {
	r.served.Store(id, nil)
	full := filepath.Join(r.dir, "files", id, name)
	if st, err := fileserver.StatOf(full); err == nil {
		return full, st, nil
	}
	_, err, _ := r.loading.Do(full, func() (any, error) { return nil, r.writeBlob(id, full) })
	if err != nil {
		return "", fileserver.Stat{}, fmt.Errorf("reading a file of %s: %w", r.url, err)
	}
	st, err := fileserver.StatOf(full)
	return full, st, err
}

func (r *repo) writeBlob(id, full string) error {
	if err := os.MkdirAll(filepath.Dir(full), 0o700); err != nil {
		return err
	}
	out, err := os.CreateTemp(filepath.Dir(full), ".part")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if err := r.copyBlob(id, out); err != nil {
		return err
	}
	if err := out.Sync(); err != nil { // a crash must not leave a short file under the blob's name
		return err
	}
	return os.Rename(out.Name(), full)
}

func (r *repo) copyBlob(id string, to io.Writer) error {
	return r.read(id, func(o object) error {
		_, err := io.CopyN(to, o.content, o.size)
		return err
	})
}

// sum returns the SHA-256 of a blob's content in hex, without extracting it.
func (r *repo) sum(id string) (string, error) {
	if sum, known := r.sums.Get(id); known {
		return sum, nil
	}
	hash := sha256.New()
	if err := r.copyBlob(id, hash); err != nil {
		return "", fmt.Errorf("reading a file of %s: %w", r.url, err)
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	r.sums.Add(id, sum, 1)
	return sum, nil
}

// prune removes the extracted files that have not been served for keepExtracted.
// The time of a blob's folder says when that last was.
func (r *repo) prune() {
	dir, now := filepath.Join(r.dir, "files"), time.Now()
	blobs, _ := os.ReadDir(dir)
	for _, blob := range blobs {
		path := filepath.Join(dir, blob.Name())
		if _, served := r.served.LoadAndDelete(blob.Name()); served {
			_ = os.Chtimes(path, now, now) // otherwise it is extracted once more
		} else if info, err := blob.Info(); err == nil && now.Sub(info.ModTime()) > keepExtracted {
			_ = os.RemoveAll(path) // the next fetch tries again
		}
	}
}
