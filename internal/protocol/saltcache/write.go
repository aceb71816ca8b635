package saltcache

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Writer changes a cache in the layouts that Salt has left in it. It is not safe for concurrent use.
type Writer struct {
	dir              string
	byMinion, byKind bool // the layouts of up to 3007, and of 3008
}

// NewWriter returns nil if Salt has cached no minion in a cachedir.
func NewWriter(cachedir string) *Writer {
	w := &Writer{dir: cachedir, byKind: exists(filepath.Join(cachedir, "grains"))}
	minions, _ := os.ReadDir(filepath.Join(cachedir, "minions")) // it may hold only pushed files
	w.byMinion = slices.ContainsFunc(minions, func(minion fs.DirEntry) bool {
		return exists(filepath.Join(cachedir, "minions", minion.Name(), "data.p"))
	})
	if !w.byMinion && !w.byKind {
		return nil
	}
	return w
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Stored is one kind of data, and when it was stored. Its file gets that time, so that Read does not take it for
// newer. No data removes the file.
type Stored struct {
	Data wire.Raw
	At   time.Time
}

// Write replaces all that the cache holds of a minion.
func (w *Writer) Write(id string, grains, pillar, mine Stored) (err error) {
	if w.byKind {
		err = errors.Join(w.put(grains, "grains", id+".p"), w.put(pillar, "pillar", id+".p"), w.put(mine, "mine", id+".p"))
	}
	if w.byMinion {
		err = errors.Join(err, w.put(joined(grains, pillar), "minions", id, "data.p"), w.put(mine, "minions", id, "mine.p"))
	}
	return err
}

// joined returns a data.p, which is as old as the older of its parts.
func joined(grains, pillar Stored) (both Stored) {
	var fields wire.Fields
	for i, part := range []Stored{grains, pillar} {
		if part.Data == nil {
			continue
		}
		fields.Set([]string{"grains", "pillar"}[i], part.Data)
		if both.At.IsZero() || part.At.Before(both.At) {
			both.At = part.At
		}
	}
	if fields != nil {
		both.Data = fields.Marshal()
	}
	return both
}

// put does not sync: the file is a copy, and is compared again at the next start.
func (w *Writer) put(item Stored, parts ...string) error {
	path := filepath.Join(w.dir, filepath.Join(parts...))
	old, err := os.ReadFile(path)
	switch {
	case item.Data == nil && errors.Is(err, fs.ErrNotExist):
		return nil
	case item.Data == nil:
		return os.Remove(path)
	case bytes.Equal(old, item.Data):
		return nil
	}
	staged := filepath.Join(w.dir, ".natron-salt-cache")
	err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(staged, item.Data, 0o600))
	if err == nil {
		err = os.Chtimes(staged, item.At, item.At)
	}
	if err != nil {
		return err
	}
	return os.Rename(staged, path)
}
