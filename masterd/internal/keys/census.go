package keys

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Each new fleet key costs every minion a sign-in. So after one change the next
// waits mergePerMinion for each accepted key, within these bounds, and covers all deletions since.
const (
	mergePerMinion = 10 * time.Millisecond
	mergeLeast     = 5 * time.Second
	mergeMost      = time.Minute
)

// census keeps running totals over all keys, so that no request has to count.
type census struct {
	mu sync.Mutex
	// keys leaves out those that are plain, as nearly all are.
	keys                map[subject.MinionID]counted
	pending, unaccepted int
	// revocations is a digest of all of them, in any order. Masters that meet
	// after a partition thus agree on a fleet key that no deleted minion has.
	revocations [sha256.Size]byte

	inForce [sha256.Size]byte
	// horizon is the tick up to which revocations are forgotten. The fleet key changes with it, so no old one returns.
	horizon store.Tick
	changed time.Time
	epoch   subject.Epoch
}

type counted struct {
	state    subject.KeyState
	revoked  store.Tick
	conflict bool
}

// plain adds nothing to the totals.
var plain = counted{state: subject.KeyAccepted}

func countedOf(key subject.Key) counted { return counted{key.State, key.Revoked, key.Conflict()} }

func (c *census) add(id subject.MinionID, k counted, n int) {
	if k.state == subject.KeyPending {
		c.pending += n
	}
	if k.state != subject.KeyAccepted {
		c.unaccepted += n
	}
	if k.revoked > c.horizon {
		sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", k.revoked, id))
		subtle.XORBytes(c.revocations[:], c.revocations[:], sum[:])
	}
}

func (c *census) pendingKeys() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending
}

// count runs for each change of a key.
func (s *Service) count(id subject.MinionID) {
	c := &s.census
	c.mu.Lock()
	defer c.mu.Unlock()
	key, _ := s.Keys.Get(id)
	old, listed := c.keys[id]
	if listed {
		c.add(id, old, -1)
		delete(c.keys, id)
	}
	now := countedOf(key)
	if now != plain {
		c.add(id, now, 1)
		c.keys[id] = now
	}
	if !now.conflict || old.conflict {
		return
	}
	hash, _ := wire.HashNamed(s.cfg.HashType)
	offers := value.NewDict()
	for _, offer := range key.Offers {
		offers.Set(offer.Master, wire.Fingerprint(offer.PEM, hash))
	}
	s.log.Error("masters have accepted different keys for one id, and each keeps its own: "+
		"delete the key with salt-key -d, then accept the right one",
		"minion", id, "keys", strings.Trim(value.Repr(offers), "{}"))
	s.Events.Note(subject.NewEvent("natron/key/conflict", value.NewDict("id", id, "keys", offers)))
}

func (s *Service) epoch() subject.Epoch {
	c := &s.census
	c.mu.Lock()
	defer c.mu.Unlock()
	accepted := s.Keys.Len() - c.unaccepted
	merge := min(max(time.Duration(accepted)*mergePerMinion, mergeLeast), mergeMost)
	if c.epoch.Label == "" {
		c.inForce = c.revocations
	} else if c.inForce != c.revocations && time.Since(c.changed) >= merge {
		c.inForce = c.revocations
		c.changed = time.Now()
	}
	serial := s.Clock.Serial()
	var period int64
	if s.cfg.PublishSession > 0 {
		period = serial.N.Time().UnixNano() / int64(s.cfg.PublishSession)
	}
	c.epoch.Era = serial.Era
	if label := fmt.Sprintf("%s %d %d %x", serial.Era, period, c.horizon, c.inForce); label != c.epoch.Label {
		if c.epoch.Label != "" {
			s.log.Info("changed the fleet key")
			s.Events.Note(subject.NewEvent("key", value.NewDict("rotate_aes_key", true)))
		}
		c.epoch.Label = label
	}
	return c.epoch
}

// recount counts all keys anew, under the present horizon.
func (s *Service) recount() {
	for id, key := range s.Keys.All() {
		if countedOf(key) != plain {
			s.count(id)
		}
	}
	c := &s.census
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.horizon
	c.horizon, _ = s.Horizon.Get("")
	c.pending, c.unaccepted, c.revocations = 0, 0, [sha256.Size]byte{}
	for id, k := range c.keys {
		if _, known := s.Keys.Get(id); known {
			c.add(id, k, 1)
		} else {
			delete(c.keys, id)
		}
	}
	if c.horizon != before {
		c.inForce = c.revocations
	}
}
