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

	mu      sync.Mutex
	changed map[subject.MinionID]bool
}

// New must come after the inventory has taken in Salt's cache.
func New(cfg *config.Master, deps Deps, log hclog.Logger) *Service {
	s := &Service{Deps: deps, log: log, due: make(chan struct{}, 1), changed: map[subject.MinionID]bool{}}
	if cfg.MinionDataCache && pyhost.CacheOption(cfg.Given) == "" {
		s.cache = saltcache.NewWriter(cfg.Cachedir, deps.Keys.Accepted)
	}
	if s.cache == nil {
		return s
	}
	deps.Grains.Watch(s.note)
	deps.Pillars.Watch(s.note)
	deps.Mines.Watch(s.note)
	for id := range deps.Keys.Names() {
		// A key's data may also have been deleted while the master was stopped.
		if deps.Keys.Accepted(id) || deps.Grains.Written(id) != 0 {
			s.note(id)
		}
	}
	return s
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
			if ctx.Err() == nil && wire.ValidID(id) {
				s.write(id)
			}
		}
	}
}

func (s *Service) write(id subject.MinionID) {
	// Each time is read before its data, so that no file is dated later than what it holds.
	grains := saltcache.Stored{At: s.Grains.WrittenAt(id)}
	pillar := saltcache.Stored{At: s.Pillars.WrittenAt(id)}
	mine := saltcache.Stored{At: s.Mines.WrittenAt(id)}
	if stored, ok := s.Grains.Get(id); ok {
		grains.Data = stored.Raw()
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
