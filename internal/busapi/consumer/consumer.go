// Package consumer gives a named consumer each record of the store once per
// cluster, in the order stored, and keeps its progress in the STATE log.
//
// A master takes the records that it wrote itself. Those of a master that has
// died or lacks the consumer, and those of a site, go to the first master that
// adopts them, after it has asked all the others. It asks again whenever a master
// has come into reach, so that after a partition one adopter is left.
//
// A record that was taken and not finished is taken again after a restart or by
// the adopter. So is one that was finished within saveInterval of a crash, or on
// the far side of a partition.
//
// Each consumer reads at its own pace, and what it has yet to take stays in the
// store, so a slow one costs no memory and delays no other. One that falls
// behind the store's retention, or has lost its place, is reported under subject.MissedTag.
package consumer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// saveInterval lies between two savings of progress, and lazyInterval where a repeat does no harm.
	saveInterval = 100 * time.Millisecond
	lazyInterval = 10 * time.Second
	// forgetInterval lies between two looks for progress that is no longer needed.
	forgetInterval = time.Hour
	// grace is how long a master that is stopping waits for the items that have been taken.
	grace = 5 * time.Second
)

// Consumer is something that acts on records.
type Consumer struct {
	// Name is the same on every master, and across restarts. A new name starts at the present.
	Name string
	// Wants selects records. The tag is "" for one that is no event.
	Wants func(r store.Record, tag string) bool
	// Take is given each in turn, and blocks to hold back the next. It must see that
	// the item's Done or Release is called. ctx ends when no more is to be started.
	// Under job_cache: False returns come from a second log, by a second goroutine.
	Take func(ctx context.Context, item *Item)
	// Idempotent says that a repeat does no harm, so that progress is saved less often.
	Idempotent bool
	// Quiet says that nobody needs to hear of what it skips after a restore.
	Quiet bool
	// Trouble, if set, says what holds the consumer up.
	Trouble func() string
	// Queued, if set, returns the items that Take holds for others, who have yet to begin on them.
	Queued func() []*Item
}

// Item is a record that a consumer has taken.
type Item struct {
	store.Record
	Tag string
	// Inherited says that the record is from before this master's start, or from another, so that part of its work may
	// be done.
	Inherited bool

	cursor *cursor
}

// Event reads the item's event, as Events.Decode does.
func (i *Item) Event(ctx context.Context) (subject.Event, error) {
	return i.cursor.hub.Events.Decode(ctx, i.cursor.log, i.Record)
}

// AgeNow returns how long ago the record was written.
func (i *Item) AgeNow() time.Duration { return i.cursor.log.AgeOf(i.Record).Total() }

// Transient reports whether the record is in the log of job_cache: False.
func (i *Item) Transient() bool { return i.cursor.log != i.cursor.hub.Events.Log }

// Done finishes the item.
func (i *Item) Done() { i.cursor.end(i, true) }

// Release leaves the item to the next start, or to another master. It is for when Take's context has ended.
func (i *Item) Release() { i.cursor.end(i, false) }

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	// ID, Boot and Name are this master's.
	ID        string
	Boot      rpc.BootID
	Name      string
	Peers     Peers
	Events    *cluster.Events
	State     *store.State
	Clock     *store.Clock
	Consumers *store.Table[subject.Consumers]
	Done      *store.Table[subject.Done]
	// Keep is the age to which the store holds records; 0 is any.
	Keep time.Duration
}

// Hub runs the consumers of one master.
type Hub struct {
	Deps
	log      hclog.Logger
	warnings loglimit.Log
	others   atomic.Pointer[[]subject.Consumers] // of the other masters
	changed  chan struct{}
	started  chan struct{}
	// lost says that the log had records when the master started, and that no master's consumers were known.
	lost bool

	reading, work           context.Context
	stopReading, cancelWork context.CancelFunc
	goroutines              sync.WaitGroup
	busy                    atomic.Int64 // readers, and items that are taken

	saving sync.Mutex
	saved  map[string]subject.Standing

	mu      sync.Mutex
	earlier map[string]subject.Standing // what the last boot left, until the first Save
	cursors map[string]*cursor
}

// New reads this master's progress.
func New(deps Deps, log hclog.Logger) *Hub {
	h := &Hub{
		Deps: deps, log: log, cursors: map[string]*cursor{}, changed: make(chan struct{}, 1),
		started: make(chan struct{}),
	}
	h.reading, h.stopReading = context.WithCancel(context.Background())
	h.work, h.cancelWork = context.WithCancel(context.Background())
	h.Consumers.Watch(func(string) { h.readOthers() })
	h.readOthers()
	h.load()
	return h
}

// nameIn returns the name of a consumer's cursor in a log.
func (h *Hub) nameIn(l *store.Log, consumer string) string {
	if l != h.Events.Log {
		return consumer + " (returns)"
	}
	return consumer
}

// Add starts a consumer, once the hub runs. Its start is durable after the next Save.
func (h *Hub) Add(consumer Consumer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reading.Err() != nil {
		return
	}
	for _, c := range h.open(consumer) {
		h.busy.Add(1)
		h.Go(func(context.Context) {
			defer h.busy.Add(-1)
			c.run()
		})
	}
}

// AddStepped is Add for a hub that never runs. Each call of step does what the consumer would do next, without waiting.
func (h *Hub) AddStepped(consumer Consumer) (step func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	cursors := h.open(consumer)
	return func() (err error) {
		for _, c := range cursors {
			err = errors.Join(err, c.step(0))
		}
		return err
	}
}

// open makes a consumer's cursors. The caller holds h.mu.
func (h *Hub) open(consumer Consumer) (cursors []*cursor) {
	for _, l := range h.Events.Logs() {
		c := newCursor(h, l, consumer)
		h.cursors[c.name] = c
		cursors = append(cursors, c)
	}
	return cursors
}

// Remove stops a consumer on this master. What it has yet to finish is left to the other masters that have it.
func (h *Hub) Remove(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.Events.Logs() {
		if c := h.cursors[h.nameIn(l, name)]; c != nil {
			c.remove()
		}
	}
}

// Go runs f once the hub runs. Its context ends when the hub has stopped and
// every item is finished, or grace has passed. It is for Take and for setting up.
func (h *Hub) Go(f func(ctx context.Context)) {
	h.goroutines.Go(func() {
		select {
		case <-h.started:
		default:
			select {
			case <-h.started:
			case <-h.work.Done():
				return
			}
		}
		f(h.work)
	})
}

// Stopping closes when no more work is to be started.
func (h *Hub) Stopping() <-chan struct{} { return h.reading.Done() }

// Stopped closes when the context of Go ends.
func (h *Hub) Stopped() <-chan struct{} { return h.work.Done() }

// Close frees a hub that has not run.
func (h *Hub) Close() {
	h.stopReading()
	h.cancelWork()
}

// Run runs the consumers and saves their progress until ctx ends.
func (h *Hub) Run(ctx context.Context) error {
	close(h.started)
	defer context.AfterFunc(ctx, h.stopReading)()
	lazy, forget := time.NewTicker(lazyInterval), time.NewTicker(forgetInterval)
	defer lazy.Stop()
	defer forget.Stop()
	for ctx.Err() == nil {
		select {
		case <-h.changed:
		case <-lazy.C:
		case <-forget.C:
			if err := h.Forget(ctx); err != nil {
				h.log.Debug("cannot forget old progress", "error", err)
			}
		case <-ctx.Done():
		}
		if sleep.For(ctx, saveInterval) {
			h.saveOrWarn(ctx)
		}
	}
	h.mu.Lock() // so that no Add is under way
	h.stopReading()
	h.mu.Unlock()
	for start := time.Now(); h.busy.Load() > 0 && time.Since(start) < grace; {
		time.Sleep(5 * time.Millisecond)
	}
	h.cancelWork()
	h.goroutines.Wait()
	last, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	h.saveOrWarn(last)
	h.State.AwaitCopy(last)
	return nil
}

func (h *Hub) saveOrWarn(ctx context.Context) {
	if err := h.Save(ctx); err != nil && !errors.Is(err, context.Canceled) {
		h.warnings.Warn(h.log, "save", "cannot save the progress of reactors and sinks, "+
			"so a restart would repeat their latest work", "error", err)
	}
}

// Settled reports whether this master has had the time to hear its peers.
func (h *Hub) Settled() bool { return h.Peers.Settled() }

func (h *Hub) snapshot() []*cursor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.SortedFunc(maps.Values(h.cursors), func(a, b *cursor) int { return strings.Compare(a.name, b.name) })
}
