package saltcache

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Writer changes a cache in the layouts that Salt has left in it. It is not safe for concurrent use.
type Writer struct {
	dir              string
	byMinion, byKind bool                // the layouts of up to 3007, and of 3008
	envs             map[string][]string // by id, those for which Salt has left a pillar
	isMinion         func(id string) bool
}

// NewWriter returns nil if Salt has cached no minion in a cachedir.
// isMinion tells the pillar of an id that has a colon from that of another id's pillarenv.
func NewWriter(cachedir string, isMinion func(id string) bool) *Writer {
	left, _ := Open(cachedir) // Write fails on a folder that cannot be read
	w := &Writer{dir: cachedir, byKind: exists(filepath.Join(cachedir, "grains")), envs: left.envs, isMinion: isMinion}
	for entry := range left.listed {
		// A minion's folder may hold only pushed files.
		w.byMinion = w.byMinion || strings.HasPrefix(entry, "minions/") && exists(filepath.Join(cachedir, entry, "data.p"))
	}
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
		err = errors.Join(w.put(grains, "grains", id+".p"), w.putPillar(id, pillar), w.put(mine, "mine", id+".p"))
	}
	if w.byMinion {
		err = errors.Join(err, w.put(joined(grains, pillar), "minions", id, "data.p"), w.put(mine, "minions", id, "mine.p"))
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
			err = errors.Join(err, w.put(pillar, "pillar", id+":"+env+".p"))
		}
	} else if len(envs) > 0 && !exists(filepath.Join(w.dir, "pillar", id+".p")) {
		return nil
	}
	return errors.Join(err, w.put(pillar, "pillar", id+".p"))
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
