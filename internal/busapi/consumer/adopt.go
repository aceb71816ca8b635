package consumer

import (
	"cmp"
	"context"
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

	claim     claim
	agreed    uint64        // the count of Meetings at which all other masters last left the boot to this one
	notBefore time.Duration // the uptime at which they may be asked again
	elsewhere bool          // at the last question, another master had taken the boot on
}

// claim is where this master stands with another boot's records.
type claim int

const (
	unclaimed claim = iota
	asking
	outbid // while it was asking, a master that ranks before it asked too
	adopted
)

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

// attended reports whether a record's writer is a master in reach that has had this consumer since before it.
func (c *cursor) attended(id store.RecordID) bool {
	return slices.ContainsFunc(*c.hub.others.Load(), func(row subject.Consumers) bool {
		s, has := row.Named[c.name]
		return id.WrittenBy(row.Boot) && has && !s.Stopped && !s.Past.Has(id) && c.hub.Peers.Alive(row.Boot)
	})
}

// owns reports whether a record is this master's to take. The caller holds c.mu.
func (c *cursor) owns(id store.RecordID) bool {
	if id.WrittenBy(c.hub.Boot) || !c.hub.Peers.Clustered() {
		return true
	}
	// An adopted boot is attended again when a partition has healed, or when that master has gained the consumer.
	return c.source(id.Boot).claim == adopted && !c.attended(id)
}

// settleWaiting drops what other masters have finished, adopts what none attends to, and reports whether anything still
// waits.
func (c *cursor) settleWaiting() (waiting bool) {
	var orphans []subject.Adoption
	now := c.hub.Clock.Uptime()
	c.mu.Lock()
	for boot, s := range c.sources {
		if len(s.waiting) > 0 {
			s.waiting = s.waiting.Without(c.finished(boot))
		}
		if len(s.waiting) == 0 {
			continue
		}
		waiting = true
		oldest := store.RecordID{Boot: boot, N: s.waiting[0].First}
		if now >= s.notBefore && !c.attended(oldest) && c.hub.Settled() {
			s.claim = asking
			orphans = append(orphans, subject.Adoption{Boot: boot, Waiting: s.waiting})
		}
	}
	c.mu.Unlock()
	slices.SortFunc(orphans, func(a, b subject.Adoption) int { return cmp.Compare(a.Boot, b.Boot) })
	for _, adoption := range orphans {
		c.adopt(adoption)
	}
	return waiting
}

// poll is what the masters in reach have said to an adoption.
type poll struct {
	meetings      uint64
	taken, silent bool // by one of them at least
}

// ask also learns what the others have finished and not yet saved.
func (c *cursor) ask(adoption subject.Adoption) poll {
	adoption.Consumer, adoption.Asker = c.name, c.hub.Boot
	p := poll{meetings: c.hub.Peers.Meetings()} // before Boots, so that it counts no master that is not asked
	for _, peer := range c.hub.Peers.Boots() {
		verdict, err := c.hub.Peers.Ask(c.ctx, peer, adoption)
		p.taken = p.taken || verdict.Taken
		p.silent = p.silent || err != nil
		c.mu.Lock()
		if len(verdict.Done.Without(c.finished(adoption.Boot))) > 0 {
			c.done.Join(store.Position{adoption.Boot: verdict.Done})
			c.unsaved[adoption.Boot] = true
		}
		c.mu.Unlock()
	}
	return p
}

// adopt takes over a boot's records if every other master in reach agrees.
func (c *cursor) adopt(adoption subject.Adoption) {
	p := c.ask(adoption)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.source(adoption.Boot)
	s.elsewhere = p.taken
	if p.taken || p.silent || s.claim != asking {
		s.claim = unclaimed
		s.notBefore = c.hub.Clock.Uptime() + retryInterval
		return
	}
	c.hub.log.Debug("adopted the records of another boot", "consumer", c.name, "boot", adoption.Boot)
	c.back = min(cmp.Or(c.back, s.from), s.from)
	*s = source{claim: adopted, agreed: p.meetings}
}

// confirm gives up an adopted boot if a master that has since come into reach has adopted it too, as both sides of a
// partition do. Until one says so the boot stays here, or a master that starts would have work in hand taken over.
func (c *cursor) confirm(id store.RecordID) {
	c.mu.Lock()
	s := c.source(id.Boot)
	due := s.claim == adopted && s.agreed != c.hub.Peers.Meetings() && c.hub.Clock.Uptime() >= s.notBefore && c.owns(id)
	c.mu.Unlock()
	if !due {
		return
	}
	p := c.ask(subject.Adoption{Boot: id.Boot, Held: true})
	c.mu.Lock()
	defer c.mu.Unlock()
	s = c.source(id.Boot)
	s.elsewhere = p.taken
	switch {
	case p.taken:
		s.claim = unclaimed
	case p.silent:
		s.notBefore = c.hub.Clock.Uptime() + retryInterval
	default:
		s.agreed = p.meetings
	}
}

// Judge answers another master that wants to adopt a boot's records.
func (h *Hub) Judge(_ context.Context, adoption subject.Adoption) (verdict subject.AdoptionVerdict, _ error) {
	h.mu.Lock()
	c, starting := h.cursors[adoption.Consumer], h.earlier != nil
	h.mu.Unlock()
	if c == nil {
		row, _ := h.Done.Get(string(adoption.Boot))
		// Until the first Save, consumers are still being added.
		return subject.AdoptionVerdict{Taken: starting && !adoption.Held, Done: row[adoption.Consumer]}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.source(adoption.Boot)
	verdict.Done = c.finished(adoption.Boot)
	left := adoption.Waiting.Without(verdict.Done)
	// This master sees to none that is the past here, or that it has never had.
	seesToAll := len(left.Shared(c.past[adoption.Boot])) == 0 && len(left.Without(c.log.Spans(adoption.Boot))) == 0
	switch own := (store.RecordID{Boot: adoption.Boot}).WrittenBy(h.Boot); {
	case adoption.Held && own:
		verdict.Taken = !c.removed
	case adoption.Held:
		// Of two holders, one that is sure of its claim may just have taken the same record, and so goes first.
		verdict.Taken = s.claim == adopted && !c.removed && (s.agreed == h.Peers.Meetings() || h.Boot < adoption.Asker)
		if s.claim == adopted && !verdict.Taken {
			s.claim = unclaimed
		}
	case c.removed:
		verdict.Taken = c.taken > 0
	case own && seesToAll, s.claim == asking && h.Boot < adoption.Asker:
		verdict.Taken = true
	case s.claim == asking:
		s.claim = outbid
	case s.claim == adopted && (seesToAll || c.taken > 0):
		verdict.Taken = true
	case s.claim == adopted:
		s.claim = unclaimed
	}
	return verdict, nil
}
