package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/pillar"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/wire"
)

// saltCache reads what salt-master keeps of its minions. Up to 3007 that is minions/ID/data.p.
// Salt 3008 has grains/ID.p and pillar/ID.p, or pillar/ID:ENV.p for a pillarenv.
type saltCache struct {
	dir  string
	envs map[string][]string // by id
}

// cached is the newest data of one minion. Either dict may be nil.
type cached struct {
	grains, pillar *value.Dict
	// pillarenv is what the pillar was compiled for, if envKnown.
	pillarenv string
	envKnown  bool
}

func (e *exam) openCache() saltCache {
	for _, option := range []string{"cache", "pillar.cache_driver"} {
		if driver := e.cfg.Given.Text(option); driver != "" && driver != "localfs" {
			e.add(Finding{Level: Unchecked, Area: areaCache, Where: e.cfg.Where(option), Problem: fmt.Sprintf("Salt keeps its minions' data in %s, which Natron does not read", driver),
				Remedy: "to have the pillars compared, run salt-master with localfs until the minions have refreshed theirs"})
		}
	}
	if !e.cfg.MinionDataCache {
		e.add(Finding{Level: Unchecked, Area: areaCache, Where: e.cfg.Where("minion_data_cache"), Problem: "minion_data_cache is off, so Salt keeps no grains or pillar to compare with",
			Remedy: "turn it on until the minions have refreshed their pillars"})
	}
	c := saltCache{e.cfg.Cachedir, map[string][]string{}}
	entries, _ := os.ReadDir(filepath.Join(c.dir, "pillar")) // read reports a folder that cannot be used
	for _, entry := range entries {
		name, isData := strings.CutSuffix(entry.Name(), ".p")
		if i := strings.LastIndexByte(name, ':'); isData && i > 0 {
			c.envs[name[:i]] = append(c.envs[name[:i]], name[i+1:])
		}
	}
	return c
}

func (c saltCache) read(id string) (data cached, faults []error) {
	load := func(newerThan *time.Time, path ...string) *value.Dict {
		d, err := readNewer(filepath.Join(c.dir, filepath.Join(path...)), newerThan)
		if err != nil {
			faults = append(faults, err)
		}
		return d
	}
	var grainsAt, pillarAt time.Time
	both := load(&grainsAt, "minions", id, "data.p")
	data.grains, data.pillar, pillarAt = both.Dict("grains"), both.Dict("pillar"), grainsAt
	if grains := load(&grainsAt, "grains", id+".p"); grains != nil {
		data.grains = grains
	}
	// The plain pillar comes first, since one run with pillarenv= leaves its file for ever.
	if plain := load(&pillarAt, "pillar", id+".p"); plain != nil {
		data.pillar, data.envKnown = plain, true
	} else {
		for _, env := range c.envs[id] {
			if d := load(&pillarAt, "pillar", id+":"+env+".p"); d != nil {
				data.pillar, data.pillarenv, data.envKnown = d, env, true
			}
		}
	}
	if data.grains.Len() == 0 {
		data.grains = nil
	}
	return data, faults
}

// readNewer returns nil for a file that is missing, or no newer than *since, which it otherwise moves on.
func readNewer(path string, since *time.Time) (*value.Dict, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.ModTime().Before(*since):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > 2*pillar.MaxSize:
		return nil, fmt.Errorf("%s is no file of at most %d MiB", path, 2*pillar.MaxSize>>20)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	d, err := wire.UnmarshalDict(raw)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if *since = info.ModTime(); d.Len() == 2 && d.Has("_expires") {
		d = d.Dict("data")
	}
	return d, nil
}
