package consumer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// retryInterval lies between two looks at records that wait for another master.
	retryInterval = 250 * time.Millisecond
	// lagLimit is the age of a record at which taking it earns a warning.
	lagLimit = time.Minute
)

// cursor is one consumer's place in one log.
type cursor struct {
	Consumer
	hub    *Hub
	tail   *tail
	name   string
	since  store.Tick
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	head    uint64 // the last position visited
	sources map[rpc.BootID]*source
	taken   int
	removed time.Time
}

// source is what a cursor knows of one boot's records.
type source struct {
	through store.Tick
	// open holds the position of each unfinished record, or 0 for one that the last boot left and this one has not met.
	open map[store.Tick]uint64
	// waiting holds the records that have been passed over because they are another master's to finish.
	waiting    []span
	heard      []subject.Mark // from the other masters, at the last attempt to adopt
	claim      claim
	agreed     uint64 // the count of Meetings at which all other masters last left the run to this one
	asked      time.Time
	unanswered time.Time // when a master last failed to answer confirm
	elsewhere  bool      // at that attempt, another master had taken the run on
}

func newCursor(h *Hub, t *tail, name string, consumer Consumer, from standing) *cursor {
	c := &cursor{
		Consumer: consumer, hub: h, tail: t, name: name, since: from.Since, head: from.Floor,
		sources: map[rpc.BootID]*source{},
	}
	c.ctx, c.cancel = context.WithCancel(h.reading)
	for run, mark := range from.Marks {
		s := c.source(run)
		s.through = mark.Through
		for _, tick := range mark.Open {
			s.open[tick] = 0
		}
	}
	return c
}

func (c *cursor) source(run rpc.BootID) *source {
	if c.sources[run] == nil {
		c.sources[run] = &source{open: map[store.Tick]uint64{}}
	}
	return c.sources[run]
}

func (c *cursor) run() {
	for c.ctx.Err() == nil {
		waiting := c.settleWaiting()
		entries, expired, grown, err := c.tail.read(c.ctx, c.head)
		if err != nil && c.ctx.Err() == nil {
			c.hub.warnings.Warn(c.hub.log, "read", "cannot read the store, so reactors and sinks wait", "error", err)
		}
		if expired > 0 {
			c.missed(expired)
		}
		for _, e := range entries {
			if c.ctx.Err() != nil {
				return
			}
			if item := c.visit(e); item != nil {
				c.warnOfLag(e)
				c.Take(c.ctx, item)
			}
		}
		if len(entries) > 0 || expired > 0 {
			continue
		}
		var retry <-chan time.Time
		if waiting || c.head < c.tail.log.End() {
			retry = time.After(retryInterval)
		}
		select {
		case <-grown:
		case <-retry:
		case <-c.ctx.Done():
		}
	}
}

func (c *cursor) missed(records uint64) {
	c.mu.Lock()
	// The log of transient returns is read from whatever start it has.
	restarted := c.head == 0 && c.tail.log != c.hub.Events.Log
	c.head += records
	c.mu.Unlock()
	if restarted {
		return
	}
	c.hub.warnings.Warn(c.hub.log, "missed "+c.name,
		"records left the store before a consumer read them, so it may have missed events: "+
			"speed it up, or raise keep_jobs_seconds and bus.max_size", "consumer", c.name, "records", records,
		"dropped", loglimit.DroppedUnread)
	c.hub.Events.Note(subject.NewEvent(subject.MissedTag,
		value.NewDict("consumer", c.name, "master", c.hub.Members.Name, "records", int(records))))
}

func (c *cursor) warnOfLag(e entry) {
	if lag := time.Since(e.ID.Tick.Time()); lag > lagLimit {
		c.hub.warnings.Warn(c.hub.log, "lag "+c.name,
			"a consumer is behind: `salt-run reactor.status` shows its backlog", "consumer", c.name,
			"by", lag.Round(time.Second))
	}
}

// visit moves the head over an entry, and returns it as an item if it is to be taken here.
func (c *cursor) visit(e entry) *Item {
	wanted := e.ID.Tick >= c.since && c.Wants(e.Record, e.tag)
	if wanted {
		c.confirm(e.ID)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.head = e.Seq
	if !wanted {
		return nil
	}
	run, tick := e.ID.Boot, e.ID.Tick
	switch s := c.source(run); {
	case s.open[tick] > 0: // met before the head was moved back
	case len(s.waiting) == 0 && c.finished(run, tick, tick):
		s.pass(tick, tick)
	case len(s.waiting) > 0 || !c.owns(run, tick):
		s.wait(e)
	default:
		s.through = max(s.through, tick)
		s.open[tick] = e.Seq
		c.taken++
		c.hub.busy.Add(1)
		return &Item{Record: e.Record, Tag: e.tag, Inherited: run != c.hub.Members.Boot, cursor: c}
	}
	return nil
}

func (c *cursor) end(item *Item, done bool) {
	c.mu.Lock()
	c.taken--
	if done {
		delete(c.sources[item.ID.Boot].open, item.ID.Tick)
	}
	c.mu.Unlock()
	c.hub.busy.Add(-1)
	if !c.Idempotent {
		select {
		case c.hub.changed <- struct{}{}:
		default:
		}
	}
}

// finished reports whether one master is known to have finished all of a boot's records between two ticks.
func (c *cursor) finished(run rpc.BootID, first, last store.Tick) bool {
	s := c.source(run)
	if _, open := s.open[first]; first == last && last <= s.through && !open {
		return true
	}
	return slices.ContainsFunc(s.heard, func(m subject.Mark) bool { return covers(m, first, last) }) ||
		slices.ContainsFunc(*c.hub.others.Load(), func(p progress) bool {
			return covers(p.Consumers[c.name].Marks[run], first, last)
		})
}

// pass notes that the records between two ticks, and all before them, need nothing more from this master.
func (s *source) pass(first, last store.Tick) {
	s.through = max(s.through, last)
	if first == last {
		delete(s.open, first)
		return
	}
	maps.DeleteFunc(s.open, func(tick store.Tick, seq uint64) bool { return seq == 0 && first <= tick && tick <= last })
}

func (c *cursor) mark(s *source) subject.Mark {
	return subject.Mark{From: c.since, Through: s.through, Open: slices.Sorted(maps.Keys(s.open))}
}

func (c *cursor) standing() standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := standing{Since: c.since, Floor: c.head, Marks: map[rpc.BootID]subject.Mark{}, Stopped: !c.removed.IsZero()}
	horizon := c.hub.horizon()
	for run, s := range c.sources {
		idle := len(s.waiting) == 0
		if !idle {
			now.Floor = min(now.Floor, s.waiting[0].seq-1)
		}
		for _, seq := range s.open {
			if seq > 0 {
				now.Floor = min(now.Floor, seq-1)
				idle = false
			}
		}
		if idle && s.through < horizon && (s.claim == unclaimed || s.through > 0) {
			delete(c.sources, run)
		} else if s.through > 0 {
			now.Marks[run] = c.mark(s)
		}
	}
	return now
}

func (c *cursor) remove() {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removed = time.Now()
}

// forgettable reports whether the cursor was removed so long ago that the other masters no longer need its marks.
func (c *cursor) forgettable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.removed.IsZero() && c.taken == 0 && time.Since(c.removed) > time.Hour
}

// backlog counts what is left for this master, by reading it. That includes the records of
// runs that are gone, until another master has taken them on. Near its deadline it stops counting.
func (c *cursor) backlog(ctx context.Context) (subject.Backlog, error) {
	c.mu.Lock()
	backlog := subject.Backlog{Consumer: c.name, Master: c.hub.Members.Name, Running: c.taken}
	after := c.head
	for run, s := range c.sources {
		if len(s.waiting) > 0 && c.dueHere(run, s.waiting[0].first) {
			after = min(after, s.waiting[0].seq-1)
		}
	}
	c.mu.Unlock()
	if c.Trouble != nil {
		backlog.Trouble = c.Trouble()
	}
	for end := c.tail.log.End(); after < end; {
		entries, _, _, err := c.tail.read(ctx, after)
		if len(entries) == 0 {
			return backlog, err
		}
		c.mu.Lock()
		for _, e := range entries {
			run, tick := e.ID.Boot, e.ID.Tick
			after = e.Seq
			if tick >= c.since && c.Wants(e.Record, e.tag) && c.dueHere(run, tick) && !c.finished(run, tick, tick) &&
				c.source(run).open[tick] == 0 {
				backlog.Waiting++
				if backlog.Waiting == 1 {
					backlog.Oldest = tick.Time()
				}
			}
		}
		c.mu.Unlock()
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Second {
			break
		}
	}
	return backlog, nil
}

// dueHere reports whether a record is this master's, or will be once it has asked the others.
func (c *cursor) dueHere(run rpc.BootID, tick store.Tick) bool {
	return c.owns(run, tick) || !c.attended(run, tick) && !c.source(run).elsewhere
}
