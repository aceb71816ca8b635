// Package saltmirror keeps the grains, pillar and mine in salt-master's cache equal to those in the store, for scripts
// that import Salt, and for the way back. A master on which Salt has left no cache gets none, since pillar is in the
// clear there.
//
// The files follow the store within moments, and never hold it up: changes of one minion that wait become one.
package saltmirror

import (
	"context"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store.
type Deps struct {
	Keys    cluster.Keys
	Grains  *store.Table[wire.Compact]
	Pillars *store.Table[[]byte]
	Mines   *store.Table[subject.Mine]
	Secret  func() keyring.Secret
}

// Service is the mirror.
type Service struct {
	Deps
	cache    *saltcache.Writer // nil if there is none to keep
	log      hclog.Logger
	warnings loglimit.Log
	due      chan struct{}
	grains   wire.Raw // those that are being written

	mu      sync.Mutex
	changed map[subject.MinionID]bool
}

// New must come after the inventory has taken in Salt's cache, which left lists.
func New(cfg *config.Master, deps Deps, left *saltcache.Cache, log hclog.Logger) *Service {
	s := &Service{Deps: deps, log: log, due: make(chan struct{}, 1), changed: map[subject.MinionID]bool{}}
	if cfg.MinionDataCache && pyhost.CacheOption(cfg.Given) == "" {
		s.cache = saltcache.NewWriter(left, deps.Keys.Accepted)
	}
	if s.cache == nil {
		return s
	}
	deps.Grains.Watch(s.note)
	deps.Pillars.Watch(s.note)
	deps.Mines.Watch(s.note)
	return s
}

// sweep mends what has changed, on either side, while the master was stopped.
func (s *Service) sweep(ctx context.Context) {
	defer s.cache.EndSweep()
	for id, key := range s.Keys.All() {
		// A key's data may also have been deleted.
		if key.State == subject.KeyAccepted || s.Grains.Written(id) != 0 {
			s.write(ctx, id)
		}
	}
}

func (s *Service) note(id subject.MinionID) {
	s.mu.Lock()
	s.changed[id] = true
	s.mu.Unlock()
	select {
	case s.due <- struct{}{}:
	default:
	}
}

// Run writes the changes until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	if s.cache != nil {
		s.sweep(ctx)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.due:
		}
		s.mu.Lock()
		changed := s.changed
		s.changed = map[subject.MinionID]bool{}
		s.mu.Unlock()
		for id := range changed {
			s.write(ctx, id)
		}
	}
}

func (s *Service) write(ctx context.Context, id subject.MinionID) {
	if ctx.Err() != nil || !wire.ValidID(id) {
		return
	}
	// Each time is read before its data, so that no file is dated later than what it holds.
	grains := saltcache.Stored{At: s.Grains.WrittenAt(id)}
	pillar := saltcache.Stored{At: s.Pillars.WrittenAt(id)}
	mine := saltcache.Stored{At: s.Mines.WrittenAt(id)}
	if stored, ok := s.Grains.Get(id); ok {
		s.grains = stored.AppendRaw(s.grains[:0])
		grains.Data = s.grains
	}
	if sealed, ok := s.Pillars.Get(id); ok {
		pillar.Data, _ = s.Secret().Open(id, sealed) // one of an earlier bus key is unknown
	}
	if stored, _ := s.Mines.Get(id); !stored.Empty() {
		mine.Data = stored.Fields().Marshal()
	}
	if err := s.cache.Write(id, grains, pillar, mine); err != nil {
		s.warnings.Warn(s.log, "write", "cannot update Salt's cache, so scripts that import Salt read old data",
			"minion", id, "error", err)
	}
}
