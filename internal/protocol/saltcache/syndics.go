package saltcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Syndics returns the ids that have passed returns to salt-master as syndics, each with when it first did.
func Syndics(cachedir string) (map[string]time.Time, error) {
	entries, err := os.ReadDir(filepath.Join(cachedir, "syndics"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	syndics := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			syndics[entry.Name()] = info.ModTime()
		}
	}
	return syndics, err
}
