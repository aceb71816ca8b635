package doctor

import (
	"fmt"

	"github.com/natron-salt/natron/internal/protocol/saltcache"
)

func (e *exam) openCache() *saltcache.Cache {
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
	cache, err := saltcache.Open(e.cfg.Cachedir)
	if err != nil {
		e.add(Finding{Level: Unchecked, Area: areaCache, Where: e.cfg.Cachedir, Problem: err.Error(), Remedy: "run this as root or as the master's user"})
	}
	return cache
}
