package saltcache

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Writer changes a cache in the layouts that Salt has left in it. It is not safe for concurrent use.
type Writer struct {
	dir              string
	byMinion, byKind bool                // the layouts of up to 3007, and of 3008
	envs             map[string][]string // by id, those for which Salt has left a pillar
	isMinion         func(id string) bool
	left             *Cache       // the files as they are, until EndSweep
	old              bytes.Buffer // for a file while it is compared
}

// NewWriter returns nil if Salt has cached no minion. Until EndSweep, each minion may be written only once.
// isMinion tells the pillar of an id that has a colon from that of another id's pillarenv.
func NewWriter(left *Cache, isMinion func(id string) bool) *Writer {
	w := &Writer{
		dir: left.dir, byMinion: len(left.files[dataFile]) > 0, byKind: exists(filepath.Join(left.dir, "grains")),
		envs: maps.Clone(left.envs), isMinion: isMinion,
	}
	if !left.partial {
		w.left = left
	}
	if !w.byMinion && !w.byKind {
		return nil
	}
	return w
}

// EndSweep stops going by the listing that the Writer began with.
func (w *Writer) EndSweep() { w.left = nil }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Stored is one kind of data, and when it was stored. Its file gets that time, so that Read does not take it for
// newer. No data removes the file.
type Stored struct {
	Data wire.Raw
	At   time.Time
	// mixed is set if a part of Data is newer than At.
	mixed bool
}

// Write replaces all that the cache holds of a minion.
func (w *Writer) Write(id string, grains, pillar, mine Stored) (err error) {
	if w.byKind {
		err = errors.Join(w.put(grains, grainsFile, id), w.putPillar(id, pillar), w.put(mine, mineFile, id))
	}
	if w.byMinion {
		err = errors.Join(err, w.put(joined(grains, pillar), dataFile, id), w.put(mine, oldMineFile, id))
		if grains.Data == nil {
			_ = os.Remove(filepath.Join(w.dir, "minions", id)) // only if it is empty
		}
	}
	return err
}

// putPillar gives no plain pillar to a minion that has only those of a pillarenv.
// Salt would never renew that file, and would judge targets by it.
func (w *Writer) putPillar(id string, pillar Stored) (err error) {
	envs := slices.DeleteFunc(slices.Clone(w.envs[id]), func(env string) bool { return w.isMinion(id + ":" + env) })
	if pillar.Data == nil {
		delete(w.envs, id)
		for _, env := range envs {
			err = errors.Join(err, w.put(pillar, pillarFile, id+":"+env))
		}
	} else if len(envs) > 0 && !exists(pillarFile.path(w.dir, id)) {
		return nil
	}
	return errors.Join(err, w.put(pillar, pillarFile, id))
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
	both.mixed = !grains.At.Equal(pillar.At) && !grains.At.IsZero() && !pillar.At.IsZero()
	if fields != nil {
		both.Data = fields.Marshal()
	}
	return both
}

// inPlace reports whether the listing shows that a file holds an item: by its size, and by the time that put gave it.
func (w *Writer) inPlace(item Stored, k kind, name string) bool {
	if w.left == nil {
		return false
	}
	listed, exists := w.left.files[k][name]
	if item.Data == nil {
		return !exists
	}
	// The store keeps microseconds of the time of a file that it has taken in.
	return !item.mixed && listed.size == int64(len(item.Data)) && listed.modified/1000 == item.At.UnixMicro()
}

// holds reads a file to compare it.
func (w *Writer) holds(path string, data []byte) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	w.old.Reset()
	_, err = w.old.ReadFrom(io.LimitReader(file, int64(len(data))+1))
	return err == nil && bytes.Equal(w.old.Bytes(), data)
}

// put does not sync: the file is a copy, and is checked again at the next start.
func (w *Writer) put(item Stored, k kind, name string) error {
	if w.inPlace(item, k, name) {
		return nil
	}
	path := k.path(w.dir, name)
	switch {
	case item.Data == nil:
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	case !w.holds(path, item.Data):
		return w.replace(path, item)
	case item.mixed:
		return nil
	}
	return os.Chtimes(path, item.At, item.At)
}

func (w *Writer) replace(path string, item Stored) error {
	staged := filepath.Join(w.dir, ".natron-salt-cache")
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(staged, item.Data, 0o600))
	if err == nil {
		err = os.Chtimes(staged, item.At, item.At)
	}
	if err != nil {
		return err
	}
	return os.Rename(staged, path)
}
