package pyhost

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// copyCacheTimeout bounds the reading of Salt's whole cache.
const copyCacheTimeout = 5 * time.Minute

// CacheOption returns the option that gives salt-master another cache driver than localfs, or "".
func CacheOption(opts *value.Dict) string {
	for _, option := range []string{"cache", "pillar.cache_driver"} {
		if driver := opts.Text(option); driver != "" && driver != "localfs" {
			return option
		}
	}
	return ""
}

// CopyCache writes the grains, pillar and mine that such a driver holds to a folder, as localfs would have.
func (h *Host) CopyCache(ctx context.Context, dir string) error {
	ctx, end := Begin(ctx, Limits{CallTimeout: copyCacheTimeout})
	defer end()
	_, err := h.Call(ctx, Call{Name: "Salt's cache driver", Op: "copy_cache", Args: value.NewDict("folder", dir)})
	return err
}
