// Package saltcache reads what salt-master has cached of its minions ([Cache]), and keeps it current ([Writer]).
//
// Up to 3007 that is minions/ID/data.p, with grains and pillar, and minions/ID/mine.p.
// Salt 3008 has grains/ID.p, mine/ID.p and pillar/ID.p, or pillar/ID:ENV.p for a
// pillarenv. Where an upgrade has left both layouts, the newer file counts.
package saltcache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// maxFile bounds a file that is read.
const maxFile = 256 << 20

// Item is one kind of data, and when Salt wrote it. Data is nil if there is none.
type Item struct {
	Data *value.Dict
	At   time.Time
}

// Minion is the newest data of one minion.
type Minion struct {
	Grains, Pillar, Mine Item
	// Pillarenv is what the pillar was compiled for, if EnvKnown.
	Pillarenv string
	EnvKnown  bool
}

// Since leaves out each kind of data unless it is newer.
type Since struct{ Grains, Pillar, Mine time.Time }

// Read returns a minion's data, and what is wrong with the files that it had to pass over.
func (c *Cache) Read(id string, since Since) (m Minion, faults []error) {
	m.Grains.At, m.Pillar.At, m.Mine.At = since.Grains, since.Pillar, since.Mine
	take := func(into *Item, k kind, name string) bool {
		listed, exists := c.files[k][name]
		if !exists || listed.before(into.At) {
			return false
		}
		found, err := read(k.path(c.dir, name), into.At, into.Data != nil)
		if err != nil {
			faults = append(faults, err)
		} else if found.Data != nil {
			*into = found
		}
		return found.Data != nil
	}
	both := Item{At: since.Grains}
	if since.Pillar.Before(both.At) {
		both.At = since.Pillar
	}
	take(&both, dataFile, id)
	takePart := func(into *Item, key string) {
		if data := both.Data.Dict(key); data != nil && both.At.After(into.At) {
			*into = Item{data, both.At}
		}
	}
	takePart(&m.Grains, "grains")
	takePart(&m.Pillar, "pillar")
	take(&m.Mine, oldMineFile, id)
	take(&m.Mine, mineFile, id)
	take(&m.Grains, grainsFile, id)
	// The plain pillar comes first, since one run with pillarenv= leaves its file for ever.
	if _, plain := c.files[pillarFile][id]; plain {
		m.EnvKnown = take(&m.Pillar, pillarFile, id)
	} else {
		for _, env := range c.envs[id] {
			if take(&m.Pillar, pillarFile, id+":"+env) {
				m.Pillarenv, m.EnvKnown = env, true
			}
		}
	}
	if m.Grains.Data.Len() == 0 {
		m.Grains.Data = nil
	}
	return m, faults
}

// read returns no data for a file that is missing or older than since, nor for one of that very time unless orEqual.
func read(path string, since time.Time, orEqual bool) (Item, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Item{}, nil
	case err != nil:
		return Item{}, err
	case info.ModTime().Before(since), info.ModTime().Equal(since) && !orEqual:
		return Item{}, nil
	case !info.Mode().IsRegular() || info.Size() > maxFile:
		return Item{}, fmt.Errorf("%s is no file of at most %d MiB", path, maxFile>>20)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return Item{}, err
	}
	d, err := wire.UnmarshalDict(raw)
	if err != nil {
		return Item{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if d.Len() == 2 && d.Has("_expires") {
		d = d.Dict("data")
	}
	return Item{d, info.ModTime()}, nil
}
