// Package subscriber gives reactors and sinks the records of the log, through subjects alone.
//
// A hub holds a session with each master that it serves: its own inside a master, and all of them in a process of its
// own. Within a session it pulls each consumer's records in order, and reports which are finished. After any error it
// gives up all that it has taken from that master, which offers it again, and begins a new session.
// So a record is finished once, unless a process or a link fails between its work and the report.
package subscriber

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// listInterval lies between two looks for masters.
	listInterval = 500 * time.Millisecond
	// grace is how long a hub that is stopping waits for the items that have been taken.
	grace = 5 * time.Second
)

// Consumer is something that acts on records.
type Consumer struct {
	subject.Subscription
	// Take is given each record in turn, and blocks to hold back the next. It must see that the item's Done or Release
	// is called. ctx ends when no more is to be started for that item. Each master's records come by another goroutine.
	Take func(ctx context.Context, item *Item)
	// Trouble, if set, says what holds the consumer up.
	Trouble func() string
}

// Hub runs the consumers of one process.
type Hub struct {
	conn *rpc.Conn
	// process is "" inside a master.
	process  string
	log      hclog.Logger
	warnings loglimit.Log
	masters  atomic.Pointer[subject.Masters]
	started  chan struct{}

	reading, work           context.Context
	stopReading, cancelWork context.CancelFunc
	goroutines              sync.WaitGroup
	taken                   atomic.Int64

	mu        sync.Mutex
	consumers map[string]*running
	version   uint64 // of consumers
	sessions  map[rpc.BootID]*session
}

// running is a consumer, until removed closes.
type running struct {
	Consumer
	removed chan struct{}
}

// New returns a hub with no consumers. process names one that is not a master's.
func New(ctx context.Context, conn *rpc.Conn, process string, log hclog.Logger) (*Hub, error) {
	h := &Hub{
		conn: conn, process: process, log: log, started: make(chan struct{}), version: 1,
		consumers: map[string]*running{}, sessions: map[rpc.BootID]*session{},
	}
	h.reading, h.stopReading = context.WithCancel(context.Background())
	h.work, h.cancelWork = context.WithCancel(context.Background())
	_, err := h.Masters(ctx)
	return h, err
}

// Masters returns those in reach, the connection's own first.
func (h *Hub) Masters(ctx context.Context) (subject.Masters, error) {
	masters, err := subject.ListMasters.Call(ctx, h.conn, rpc.None{})
	if err == nil {
		h.masters.Store(&masters)
	}
	return masters, err
}

// Home returns the master that the hub was last connected to.
func (h *Hub) Home() subject.Master { return h.masters.Load().List[0] }

// Process returns the name of the hub's process, or "" inside a master.
func (h *Hub) Process() string { return h.process }

// Note fires an event, and only logs a failure.
func (h *Hub) Note(e subject.Event) { Note(h.conn, h.log, e) }

// Note fires an event, and only logs a failure.
func Note(conn *rpc.Conn, log hclog.Logger, e subject.Event) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if _, err := subject.NoteEvent.Call(ctx, conn, e); err != nil {
		log.Warn("an event is lost", "tag", e.Tag, "error", err, "dropped", loglimit.DroppedEvent)
	}
}

// Add starts a consumer, or changes its subscription. A new one's start is durable after the next Save.
func (h *Hub) Add(consumer Consumer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.version++
	if known := h.consumers[consumer.Name]; known != nil {
		known.Subscription = consumer.Subscription
		return
	}
	h.consumers[consumer.Name] = &running{consumer, make(chan struct{})}
}

// Remove stops a consumer here, from the next Save on.
func (h *Hub) Remove(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if known := h.consumers[name]; known != nil {
		h.version++
		close(known.removed)
		delete(h.consumers, name)
	}
}

// snapshot returns the consumers, their subscriptions in the same order, and the version of both.
func (h *Hub) snapshot() (consumers []*running, subscriptions []subject.Subscription, version uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	consumers = slices.SortedFunc(maps.Values(h.consumers), func(a, b *running) int {
		return strings.Compare(a.Name, b.Name)
	})
	for _, c := range consumers {
		subscriptions = append(subscriptions, c.Subscription)
	}
	return consumers, subscriptions, h.version
}

// Save tells the masters of the consumers. It fails if the connection's own has not stored them.
func (h *Hub) Save(ctx context.Context) (err error) {
	for i, s := range h.openSessions() {
		if failed := s.report(ctx, false); i == 0 {
			err = failed
		}
	}
	return err
}

// openSessions returns a session for each master that is served, and begins those that are missing.
func (h *Hub) openSessions() (open []*session) {
	masters := h.masters.Load().List
	if h.process == "" {
		masters = masters[:1]
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.sessions, func(_ rpc.BootID, s *session) bool { return s.life.Err() != nil })
	for _, master := range masters {
		s := h.sessions[master.Boot]
		if s == nil {
			s = newSession(h, master)
			h.sessions[master.Boot] = s
			go s.run()
		}
		open = append(open, s)
	}
	return open
}

// Go runs f once the hub runs. Its context ends when the hub has stopped and
// every item is finished, or grace has passed. It is for Take and for setting up.
func (h *Hub) Go(f func(ctx context.Context)) {
	h.goroutines.Go(func() {
		if h.awaitStart() {
			f(h.work)
		}
	})
}

// awaitStart reports false if the hub is closed without having run.
func (h *Hub) awaitStart() bool {
	select {
	case <-h.started:
	case <-h.work.Done():
	}
	select {
	case <-h.started:
		return true
	default:
		return false
	}
}

// Stopping closes when no more work is to be started.
func (h *Hub) Stopping() <-chan struct{} { return h.reading.Done() }

// Stopped closes when the context of Go ends.
func (h *Hub) Stopped() <-chan struct{} { return h.work.Done() }

// Close frees the hub.
func (h *Hub) Close() {
	h.stopReading()
	h.cancelWork()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sessions {
		s.end()
	}
}

// Run runs the consumers until ctx ends.
func (h *Hub) Run(ctx context.Context) error {
	close(h.started)
	defer context.AfterFunc(ctx, h.stopReading)()
	for sleep.For(ctx, listInterval) {
		if h.process != "" {
			asking, cancel := context.WithTimeout(ctx, subject.LeaseTimeout)
			_, _ = h.Masters(asking) // the connection tells of its own trouble
			cancel()
		}
		h.openSessions()
	}
	h.stopReading()
	for start := time.Now(); h.taken.Load() > 0 && time.Since(start) < grace; {
		time.Sleep(5 * time.Millisecond)
	}
	h.cancelWork()
	h.goroutines.Wait()
	h.mu.Lock()
	sessions := slices.Collect(maps.Values(h.sessions))
	h.mu.Unlock()
	last, cancel := context.WithTimeout(context.Background(), subject.LeaseTimeout)
	defer cancel()
	var leaving sync.WaitGroup
	for _, s := range sessions {
		leaving.Go(func() { _ = s.report(last, true) }) // a master also notices the silence
	}
	leaving.Wait()
	return nil
}
