package consumer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// retryInterval lies between two looks at records that wait for another master.
	retryInterval = 250 * time.Millisecond
	idleInterval  = time.Minute
	// lagLimit is the age of a record at which taking it earns a warning.
	lagLimit = time.Minute
)

// cursor is one consumer's way through one log.
type cursor struct {
	Consumer
	hub    *Hub
	log    *store.Log
	name   string
	ctx    context.Context
	cancel context.CancelFunc

	// Only the reader uses these. back, unless 0, is a number that it has to go back to.
	loop store.Loop[store.Batch]
	wait time.Duration
	back uint64
	// A consumer that began in this boot was not there for older records, whenever they arrive.
	isNew bool
	began time.Duration // the store's measured age then
	// One that has lost its place, as after a restore, begins anew too, since a second reaction can do harm.
	// It counts what it thus skips, up to the number countedTo, and tells of that.
	lost               bool
	skipped, countedTo uint64

	mu sync.Mutex
	// done has what this boot has finished or heard of, past what it leaves to others, and open what it has taken.
	done, past store.Position
	open       map[store.RecordID]bool
	unsaved    map[rpc.BootID]bool // the boots whose part of done has grown
	sources    map[rpc.BootID]*source
	removed    bool
	removedAt  time.Duration
}

// newCursor is called with h.mu held.
func newCursor(h *Hub, l *store.Log, consumer Consumer) *cursor {
	c := &cursor{
		Consumer: consumer, hub: h, log: l, name: h.nameIn(l, consumer.Name),
		done: store.Position{}, open: map[store.RecordID]bool{}, unsaved: map[rpc.BootID]bool{},
		sources: map[rpc.BootID]*source{},
	}
	c.ctx, c.cancel = context.WithCancel(h.reading)
	c.loop = store.Loop[store.Batch]{Where: c.where, Read: c.read, Take: c.take}
	standing, known := h.earlier[c.name]
	c.past = store.Union(standing.Past)
	if !known || standing.Stopped {
		c.isNew, c.began, c.past = true, h.Clock.Age().Measured, l.Position()
		c.lost = h.lost && h.earlier != nil && !consumer.Quiet
	}
	return c
}

func (c *cursor) run() {
	for c.ctx.Err() == nil {
		err := c.step(idleInterval)
		if err != nil && !errors.Is(err, store.ErrAskAgain) && sleep.For(c.ctx, retryInterval) {
			c.hub.warnings.Warn(c.hub.log, "read", "cannot read the store, so reactors and sinks wait", "error", err)
		}
	}
}

// step deals with one batch. It waits for one, unless other things may come due.
func (c *cursor) step(wait time.Duration) error {
	c.wait = wait
	if c.adoptWaiting() || c.skipped > 0 {
		c.wait = min(wait, retryInterval)
	}
	return c.loop.Step(c.ctx)
}

// finished returns those of a boot's records that any master is known to have finished. The caller holds c.mu.
func (c *cursor) finished(boot rpc.BootID) store.Spans {
	row, _ := c.hub.Done.Get(string(boot))
	return c.done[boot].Union(row[c.name])
}

// where returns the records that need nothing more from this master.
func (c *cursor) where(context.Context) (store.Position, error) {
	held := c.log.Position()
	c.mu.Lock()
	defer c.mu.Unlock()
	have := store.Position{}
	for boot := range held {
		have.Set(boot, c.finished(boot))
	}
	if !c.lost {
		have.Join(c.past)
	}
	return have, nil
}

func (c *cursor) read(ctx context.Context, q store.Query) (store.Batch, store.Hint, error) {
	if c.back > 0 {
		q.Hint.Seq, c.back = min(q.Hint.Seq, c.back-1), 0
	}
	batch, err := c.log.Next(ctx, q, c.wait)
	return batch, batch.Hint, err
}

func (c *cursor) take(ctx context.Context, batch store.Batch) error {
	if err := c.takeGone(ctx, batch.Gone); err != nil {
		return err
	}
	for _, r := range batch.Records {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if item := c.visit(r); item != nil {
			c.warnOfLag(item)
			c.Take(ctx, item)
		}
	}
	if c.skipped > 0 && batch.Behind == 0 && c.hub.Settled() {
		c.tellOfSkipped()
	}
	return nil
}

func (c *cursor) tellOfSkipped() {
	// Another master that has the consumer knows where it was, and adopts what is left.
	if !slices.ContainsFunc(*c.hub.others.Load(), c.runsOn) {
		c.hub.Events.Missed(c.name, c.hub.Name, c.skipped,
			"it has lost its place, as after a restore, and starts at the present")
	}
	c.skipped = 0
}

// takeGone tells of records that have expired unread, if they were this master's to take.
// They count as finished only once that notice is stored.
func (c *cursor) takeGone(ctx context.Context, gone store.Position) error {
	missed := store.Position{}
	c.mu.Lock()
	for id := range c.open {
		gone.Set(id.Boot, gone[id.Boot].Without(store.Spans{{First: id.N, Last: id.N}}))
	}
	for boot, spans := range gone.Without(c.past) {
		if c.owns(store.RecordID{Boot: boot, N: spans[0].First}) {
			missed[boot] = spans
		} else {
			c.source(boot).wait(spans, 1)
		}
	}
	c.mu.Unlock()
	if len(missed) == 0 {
		return nil
	}
	notice := c.hub.Events.MissedEvent(c.name, c.hub.Name, c.log.Missed(missed),
		"records left the store before it read them; speed it up, or raise keep_jobs_seconds and bus.max_size")
	if err := c.hub.Events.Fire(ctx, notice); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finish(missed)
	return nil
}

func (c *cursor) warnOfLag(item *Item) {
	if lag := item.AgeNow(); lag > lagLimit {
		c.hub.warnings.Warn(c.hub.log, "lag "+c.name,
			"a consumer is behind: `salt-run reactor.status` shows its backlog", "consumer", c.name,
			"by", lag.Round(time.Second))
	}
}

// dealtWith reports whether a record is finished or under way. The caller holds c.mu.
func (c *cursor) dealtWith(r store.Record) bool {
	if c.done.Holds(r) || c.open[r.ID] {
		return true
	}
	row, _ := c.hub.Done.Get(string(r.ID.Boot))
	return !r.Void() && row[c.name].Has(r.ID.N)
}

// visit returns a record as an item if it is to be taken here.
func (c *cursor) visit(r store.Record) *Item {
	tag := subject.TagOf(r)
	wanted := c.Wants(r, tag)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.source(r.ID.Boot)
	if wanted && len(s.waiting) == 0 && s.adopted > 0 && s.adopted != c.hub.round() {
		c.mu.Unlock()
		c.adopt(r.ID.Boot, store.Spans{r.Span()})
		c.mu.Lock()
	}
	switch {
	case c.dealtWith(r):
	case c.past.Holds(r) || c.isNew && r.Born.Measured < c.began && !r.ID.WrittenBy(c.hub.Boot):
		c.past.Add(r)
		if c.lost && wanted && r.Seq > c.countedTo {
			c.skipped++
			c.countedTo = r.Seq
		}
	case len(s.waiting) > 0 || !c.owns(r.ID):
		s.wait(store.Spans{r.Span()}, r.Seq)
	case !wanted:
		c.finishOne(r)
	default:
		c.open[r.ID] = true
		s.taken++
		c.hub.busy.Add(1)
		return &Item{Record: r, Tag: tag, Inherited: !r.ID.WrittenBy(c.hub.Boot), cursor: c}
	}
	return nil
}

// finish and finishOne are called with c.mu held.
func (c *cursor) finish(ids store.Position) {
	for boot, spans := range ids {
		if len(spans) > 0 {
			c.done[boot], c.unsaved[boot] = c.done[boot].Union(spans), true
		}
	}
}

func (c *cursor) finishOne(r store.Record) {
	c.done.Add(r)
	c.unsaved[r.ID.Boot] = true
}

func (c *cursor) end(item *Item, done bool) {
	c.mu.Lock()
	c.source(item.ID.Boot).taken--
	if done {
		delete(c.open, item.ID)
		c.finishOne(item.Record)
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

// taken counts the items that are neither done nor released. The caller holds c.mu.
func (c *cursor) taken() (n int) {
	for _, s := range c.sources {
		n += s.taken
	}
	return n
}

func (c *cursor) remove() {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removed, c.removedAt = true, c.hub.Clock.Uptime()
}
