package consumer

import (
	"context"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"slices"
	"time"
)

const (
	// A span holds spanRecords records, until a boot has maxSpans of them; then the last one grows.
	spanRecords = 256
	maxSpans    = 1024
	askTimeout  = time.Second
)

// span is a stretch of one boot's records that wait for another master.
type span struct {
	seq         uint64 // of the first
	first, last store.Tick
	records     int
}

// claim is where this master stands with another boot's records.
type claim int

const (
	unclaimed claim = iota
	asking
	outbid // while it was asking, a master that ranks before it asked too
	adopted
)

func (s *source) wait(e entry) {
	n := len(s.waiting)
	switch {
	case n > 0 && e.ID.Tick <= s.waiting[n-1].last:
	case n > 0 && (s.waiting[n-1].records < spanRecords || n == maxSpans):
		s.waiting[n-1].last = e.ID.Tick
		s.waiting[n-1].records++
	default:
		s.waiting = append(s.waiting, span{e.Seq, e.ID.Tick, e.ID.Tick, 1})
	}
}

// attended reports whether a boot is a master in reach that has had this consumer since before a record.
func (c *cursor) attended(boot rpc.BootID, tick store.Tick) bool {
	return slices.ContainsFunc(*c.hub.others.Load(), func(p progress) bool {
		s, has := p.Consumers[c.name]
		return p.Run == boot && has && !s.Stopped && s.Since <= tick && c.hub.Members.Alive(boot)
	})
}

// owns reports whether a record is this master's to take. The caller holds c.mu.
func (c *cursor) owns(boot rpc.BootID, tick store.Tick) bool {
	if boot == c.hub.Members.Boot || !c.hub.Members.Clustered() {
		return true
	}
	// An adopted boot is attended again when a partition has healed, or when that master has gained the consumer.
	return c.source(boot).claim == adopted && !c.attended(boot, tick)
}

// settleWaiting drops what other masters have finished, adopts what none attends to, and reports whether anything still
// waits.
func (c *cursor) settleWaiting() (waiting bool) {
	var orphans []subject.Adoption
	c.mu.Lock()
	for boot, s := range c.sources {
		for len(s.waiting) > 0 && c.finished(boot, s.waiting[0].first, s.waiting[0].last) {
			s.pass(s.waiting[0].first, s.waiting[0].last)
			s.waiting = s.waiting[1:]
		}
		if len(s.waiting) == 0 {
			continue
		}
		waiting = true
		if time.Since(s.asked) >= retryInterval && !c.attended(boot, s.waiting[0].first) && c.hub.Settled() {
			s.claim = asking
			s.asked = time.Now()
			orphans = append(orphans, subject.Adoption{
				Consumer: c.name, Boot: boot, Oldest: s.waiting[0].first, Asker: c.hub.Members.Boot,
			})
		}
	}
	c.mu.Unlock()
	for _, adoption := range orphans {
		c.adopt(adoption)
	}
	return waiting
}

// poll is what the masters in reach have said to an adoption.
type poll struct {
	meetings      uint64
	marks         []subject.Mark
	taken, silent bool // by one of them at least
}

func (c *cursor) ask(adoption subject.Adoption) poll {
	ctx, cancel := context.WithTimeout(c.ctx, askTimeout)
	defer cancel()
	p := poll{meetings: c.hub.Members.Meetings()} // before Peers, so that it counts no master that is not asked
	for _, peer := range c.hub.Members.Peers() {
		verdict, err := subject.Adopt.CallNode(ctx, c.hub.conn, peer.Boot, adoption)
		p.marks = append(p.marks, verdict.Mark)
		p.taken = p.taken || verdict.Taken
		p.silent = p.silent || err != nil
	}
	return p
}

// adopt takes over a boot's records if every other master in reach agrees.
func (c *cursor) adopt(adoption subject.Adoption) {
	p := c.ask(adoption)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.source(adoption.Boot)
	s.heard = p.marks
	s.asked = time.Now()
	s.elsewhere = p.taken
	if p.taken || p.silent || s.claim != asking {
		s.claim = unclaimed
		return
	}
	c.hub.log.Debug("adopted the records of another run", "consumer", c.name, "run", adoption.Boot)
	c.head = min(c.head, s.waiting[0].seq-1)
	s.claim = adopted
	s.agreed = p.meetings
	s.waiting = nil
}

// confirm gives up an adopted boot if a master that has since come into reach has adopted it too, as both sides of a
// partition do. Until one says so the run stays here, or a master that starts would have work in hand taken over.
func (c *cursor) confirm(id store.RecordID) {
	c.mu.Lock()
	s := c.source(id.Boot)
	due := s.claim == adopted && s.agreed != c.hub.Members.Meetings() && time.Since(s.unanswered) >= retryInterval &&
		c.owns(id.Boot, id.Tick)
	c.mu.Unlock()
	if !due {
		return
	}
	p := c.ask(subject.Adoption{
		Consumer: c.name, Boot: id.Boot, Oldest: id.Tick, Asker: c.hub.Members.Boot, Held: true,
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	s = c.source(id.Boot)
	s.heard, s.elsewhere = p.marks, p.taken
	switch {
	case p.taken:
		s.claim = unclaimed
	case p.silent:
		s.unanswered = time.Now()
	default:
		s.agreed = p.meetings
	}
}

func (h *Hub) judgeAdoption(_ context.Context, adoption subject.Adoption) (verdict subject.AdoptionVerdict, _ error) {
	h.mu.Lock()
	c, starting := h.cursors[adoption.Consumer], h.earlier != nil
	h.mu.Unlock()
	if c == nil {
		// Until then, consumers are still being added.
		return subject.AdoptionVerdict{Taken: starting && !adoption.Held}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.source(adoption.Boot)
	verdict.Mark = c.mark(s)
	switch {
	case adoption.Held:
		// Of two holders, one that is sure of its claim may just have taken the same record, and so goes first.
		verdict.Taken = s.claim == adopted && c.removed.IsZero() &&
			(s.agreed == h.Members.Meetings() || h.Members.Boot < adoption.Asker)
		if s.claim == adopted && !verdict.Taken {
			s.claim = unclaimed
		}
	case !c.removed.IsZero():
		verdict.Taken = c.taken > 0
	case adoption.Boot == h.Members.Boot && adoption.Oldest >= c.since,
		s.claim == asking && h.Members.Boot < adoption.Asker:
		verdict.Taken = true
	case s.claim == asking:
		s.claim = outbid
	case s.claim == adopted && (adoption.Oldest >= c.since || c.taken > 0):
		verdict.Taken = true
	case s.claim == adopted: // the asker has had the consumer for longer, and wants records that are the past here
		s.claim = unclaimed
	}
	return verdict, nil
}
