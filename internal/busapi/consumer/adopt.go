package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// source is where a cursor stands with one boot's records.
type source struct {
	// waiting has the records that were passed over because they are another master's to finish.
	// None of them lies before the number from.
	waiting store.Spans
	from    uint64
	taken   int // and neither done nor released

	// adopted is 0, or the round in which all other masters last left the boot to this one.
	adopted   uint64
	asking    bool
	notBefore time.Duration // the uptime at which they may be asked again
	elsewhere bool          // at the last question, another master kept the boot
}

// round rises whenever a master comes into reach. That one may have adopted the same boots, across a partition.
func (h *Hub) round() uint64 { return h.Peers.Meetings() + 1 }

func (c *cursor) source(boot rpc.BootID) *source {
	if c.sources[boot] == nil {
		c.sources[boot] = new(source)
	}
	return c.sources[boot]
}

func (s *source) wait(spans store.Spans, seq uint64) {
	if len(s.waiting) == 0 || seq < s.from {
		s.from = seq
	}
	s.waiting = s.waiting.Union(spans)
}

// runsOn reports whether a master is in reach and has this consumer.
func (c *cursor) runsOn(master subject.Consumers) bool {
	standing, has := master.Named[c.name]
	return has && !standing.Stopped && c.hub.Peers.Alive(master.Boot)
}

// attended reports whether a record's writer is a master in reach that has had this consumer since before it.
func (c *cursor) attended(id store.RecordID) bool {
	return slices.ContainsFunc(*c.hub.others.Load(), func(master subject.Consumers) bool {
		return id.WrittenBy(master.Boot) && c.runsOn(master) && !master.Named[c.name].Past.Has(id)
	})
}

// owns reports whether a record is this master's to take. The caller holds c.mu.
func (c *cursor) owns(id store.RecordID) bool {
	// An adopted boot is attended again when a partition has healed, or when that master has gained the consumer.
	return id.WrittenBy(c.hub.Boot) || !c.hub.Peers.Clustered() || c.source(id.Boot).adopted > 0 && !c.attended(id)
}

// adoptWaiting drops what other masters have finished, asks for what none attends to, and reports whether any was left.
func (c *cursor) adoptWaiting() (left bool) {
	waiting := store.Position{}
	c.mu.Lock()
	for boot, s := range c.sources {
		if len(s.waiting) > 0 {
			s.waiting = s.waiting.Without(c.finished(boot))
			waiting.Set(boot, s.waiting)
		}
	}
	c.mu.Unlock()
	for _, boot := range waiting.Boots() {
		c.adopt(boot, waiting[boot])
	}
	return len(waiting) > 0
}

// adopt asks every other master in reach to leave a boot to this one, which has some of its records before it.
func (c *cursor) adopt(boot rpc.BootID, records store.Spans) {
	round := c.hub.round() // before Boots, so that it counts no master that is not asked
	c.mu.Lock()
	s := c.source(boot)
	if c.hub.Clock.Uptime() < s.notBefore || c.attended(store.RecordID{Boot: boot, N: records[0].First}) ||
		!c.hub.Settled() {
		c.mu.Unlock()
		return
	}
	earlier := s.adopted
	s.adopted, s.asking = round, true // Judge takes that back, if it gives way meanwhile
	c.mu.Unlock()

	verdict, silent := c.hub.askAll(c.ctx, subject.Adoption{Consumer: c.name, Boot: boot, Waiting: records})

	c.mu.Lock()
	defer c.mu.Unlock()
	c.finish(store.Position{boot: verdict.Done.Without(c.finished(boot))})
	s.asking, s.elsewhere = false, verdict.Kept
	if verdict.Kept {
		s.adopted = 0
	} else if silent { // what it had it keeps, or a master that is starting would hold up the work
		s.adopted = min(s.adopted, earlier)
	}
	if s.adopted != round {
		s.notBefore = c.hub.Clock.Uptime() + retryInterval
	} else if len(s.waiting) > 0 {
		c.back = min(cmp.Or(c.back, s.from), s.from)
		s.waiting = nil
	}
}

// askAll sums up the verdicts of the other masters, and reports whether one gave none.
func (h *Hub) askAll(ctx context.Context, adoption subject.Adoption) (all subject.AdoptionVerdict, silent bool) {
	adoption.Asker = h.Boot
	for _, peer := range h.Peers.Boots() {
		verdict, err := h.Peers.Ask(ctx, peer, adoption)
		all.Kept = all.Kept || verdict.Kept
		all.Done = all.Done.Union(verdict.Done)
		silent = silent || err != nil
	}
	return all, silent
}

var errStarting = errors.New("this master is still adding its consumers")

// Judge answers another master that wants to adopt a boot. This one keeps the boot or gives it up.
func (h *Hub) Judge(_ context.Context, adoption subject.Adoption) (subject.AdoptionVerdict, error) {
	h.mu.Lock()
	c, starting := h.cursors[adoption.Consumer], h.earlier != nil
	h.mu.Unlock()
	if c == nil && starting {
		return subject.AdoptionVerdict{}, errStarting
	} else if c == nil {
		row, _ := h.Done.Get(string(adoption.Boot))
		return subject.AdoptionVerdict{Done: row[adoption.Consumer]}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s, done := c.source(adoption.Boot), c.finished(adoption.Boot)
	left := adoption.Waiting.Without(done)
	// This master sees to no record that is the past here, or that it has never had.
	able := !c.removed && len(left.Without(c.log.Spans(adoption.Boot).Without(c.past[adoption.Boot]))) == 0
	own := store.RecordID{Boot: adoption.Boot}.WrittenBy(h.Boot)
	var kept bool
	switch {
	case own && !c.removed:
		kept = able
	case s.asking && adoption.Asker < h.Boot && s.taken == 0: // of two that ask at once, the first in rank wins
	default:
		kept = s.taken > 0 || able && s.adopted == h.round()
	}
	if !kept {
		s.adopted = 0
	}
	return subject.AdoptionVerdict{Kept: kept, Done: done}, nil
}
