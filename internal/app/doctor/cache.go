package doctor

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
)

func (e *exam) openCache(ctx context.Context) *saltcache.Cache {
	if e.switched {
		return new(saltcache.Cache)
	}
	dir := e.cfg.Cachedir
	if option := pyhost.CacheOption(e.cfg.Given); option != "" {
		dir = filepath.Join(e.stage.dir, "salt-cache")
		if err := e.python().CopyCache(ctx, dir); err != nil {
			f := Finding{
				Level: Unchecked, Area: areaCache, Where: e.cfg.Where(option),
				Problem: fmt.Sprintf("Salt keeps its minions' data in %s, which could not be read", e.cfg.Given.Text(option)),
				Remedy:  "reading it needs Salt installed, and the cache driver's server running; " + seeDetails,
			}
			if e.Details {
				f.Problem += ": " + err.Error()
			}
			e.add(f)
		}
	}
	if !e.cfg.MinionDataCache {
		e.add(Finding{Level: Unchecked, Area: areaCache, Where: e.cfg.Where("minion_data_cache"), Problem: "minion_data_cache is off, so Salt keeps no grains or pillar to compare with",
			Remedy: "turn it on until the minions have refreshed their pillars"})
	}
	cache, err := saltcache.Open(dir)
	if err != nil {
		e.add(Finding{Level: Unchecked, Area: areaCache, Where: e.cfg.Cachedir, Problem: err.Error(), Remedy: "run this as root or as the master's user"})
	}
	return cache
}
