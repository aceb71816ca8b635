package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Log is a durable stream with one writer, which commits whatever has queued as
// one batch. Its watchers see every record once, in stream order.
type Log struct {
	config StreamConfig
	owner  *Store
	stream Stream
	clock  *Clock
	log    hclog.Logger
	// contents is index for a history, and the State for STATE.
	contents contents
	index    *index // nil for STATE
	reopened bool

	writer  atomic.Pointer[writer]
	queue   chan *write
	failing atomic.Pointer[storeFault]
	unsure  bool // a write has failed, and may be in the stream all the same

	applying sync.Mutex // held while records go to the watchers
	watchers []func(Record)
	applied  atomic.Uint64
	caughtUp atomic.Int64 // the uptime at which CatchUp last began and then ended well
	onNews   atomic.Pointer[func(Record)]
	onCut    atomic.Pointer[func(Cut)]
	onReuse  atomic.Pointer[func()]

	waiting sync.Mutex
	waiters map[string]*waiter

	recent     recent
	departures departures
	followers  followers
	peerPlaces peerPlaces
	readAhead  readAhead
}

// contents is what a log knows of the records in its stream.
type contents interface {
	// add is told each record, in order.
	add(r Record)
	// admit returns what has to be stored of some records. With exact, that holds only if no other master writes first.
	admit(records []Record) (fresh []Record, exact bool)
	// position returns the ids that the log has had.
	position() Position
	// start returns a number before which lies nothing that a position lacks, and what it lacks of the expired records.
	start(have Position) (first uint64, gone Position)
}

type waiter struct {
	changed chan struct{}
	users   int
}

func (s *Store) openLog(ctx context.Context, config StreamConfig) (*Log, error) {
	stream, err := s.options.Disk.Open(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("opening the stream %s: %w", config.Name, err)
	}
	l := &Log{
		config: config, owner: s, stream: stream, clock: s.Clock, log: s.options.Log.With("stream", config.Name),
		waiters:    map[string]*waiter{},
		departures: departures{sent: map[rpc.BootID]uint64{}, reused: map[rpc.BootID]bool{}},
	}
	l.renewWriter()
	if !s.options.Stepped {
		l.queue = make(chan *write, queueLength)
	}
	s.logs = append(s.logs, l)
	return l, nil
}

// Name returns what users call the log.
func (l *Log) Name() string {
	if l.config.Name == LogStream {
		return EventsName
	}
	return l.config.Name
}

// Stream returns the name of the log's stream.
func (l *Log) Stream() string { return l.config.Name }

// Size returns how much the stream holds.
func (l *Log) Size(ctx context.Context) (records, bytes uint64, err error) {
	info, err := l.stream.Info(ctx)
	return info.Records, info.Bytes, err
}

// Position returns the ids that the log holds, and those that have expired from it.
func (l *Log) Position() Position { return l.contents.position() }

// AgeOf returns the age of one of its records.
func (l *Log) AgeOf(r Record) Age { return l.clock.AgeOf(r) }

// Watch calls f for each record from now on, in order. f holds up the writer,
// so it must be quick and must not wait for an Append.
func (l *Log) Watch(f func(Record)) {
	l.applying.Lock()
	defer l.applying.Unlock()
	l.watchers = append(l.watchers, f)
}

// OnNews sets what is called, under the rules of Watch, for each record with News that this master has stored.
func (l *Log) OnNews(f func(Record)) { l.onNews.Store(&f) }

// End returns the number of the last record that the watchers have seen.
func (l *Log) End() uint64 { return l.applied.Load() }

// apply hands on the records that are new. The caller holds l.applying.
func (l *Log) apply(records []Record) {
	for _, r := range records {
		if r.Seq <= l.applied.Load() {
			continue
		}
		if w := l.writer.Load(); r.ID.Boot == w.boot {
			w.written.Store(max(w.written.Load(), r.ID.N))
			if r.ID.N > w.given.Load() { // shared streams have outlived a snapshot
				l.noteReuse(w.boot)
			}
		} else {
			l.clock.observeBirth(r.Born)
		}
		l.contents.add(r)
		if l.index != nil {
			l.recent.add(r)
		}
		for _, watch := range l.watchers {
			watch(r)
		}
		l.applied.Store(r.Seq)
	}
	l.waiting.Lock()
	defer l.waiting.Unlock()
	for _, r := range records {
		for _, subject := range [...]string{r.Subject, Everything} {
			if w := l.waiters[subject]; w != nil {
				close(w.changed)
				delete(l.waiters, subject)
			}
		}
	}
}

// CatchUp applies all that the stream held when it was called.
func (l *Log) CatchUp(ctx context.Context) error {
	began, end := l.clock.Uptime(), l.End()
	info, err := l.stream.Info(ctx)
	if err != nil {
		return err
	}
	if info.Last < end {
		return l.wentBack()
	}
	l.applying.Lock()
	defer l.applying.Unlock()
	for l.End() < info.Last {
		records, err := l.stream.Poll(ctx, l.End())
		if len(records) == 0 && err == nil {
			records, err = l.stream.Read(ctx, Everything, l.End())
		}
		if err != nil {
			return err
		}
		if len(records) == 0 { // the last ones have been removed
			l.applied.Store(info.Last)
		}
		l.apply(records)
	}
	l.caughtUp.Store(int64(began))
	return nil
}

// ErrRewound means that a stream has lost its end, as when an outside cluster is restored. It has to be opened anew.
var ErrRewound = errors.New("a stream of the store has lost its newest records")

func (l *Log) wentBack() error {
	err := fmt.Errorf("%w: %s", ErrRewound, l.config.Name)
	l.owner.options.Health.Break(err)
	return err
}

const (
	// tailInterval is how often a master looks for others' records in a shared
	// stream. Polling needs no consumer, which can pause for 15 s when a server dies.
	tailInterval = 20 * time.Millisecond
	// Once in leaderEvery looks it asks the stream's leader, since the replica that answers may have stalled.
	leaderEvery = 25
)

func (l *Log) tail(ctx context.Context) {
	for look := 1; sleep.For(ctx, tailInterval); look++ {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		err := l.poll(attempt)
		if look%leaderEvery == 0 {
			err = l.CatchUp(attempt)
		}
		cancel()
		if err != nil {
			l.log.Debug("cannot read the store", "error", err)
		}
	}
}

func (l *Log) poll(ctx context.Context) error {
	for {
		records, err := l.stream.Poll(ctx, l.End())
		if len(records) == 0 {
			return err
		}
		l.applying.Lock()
		l.apply(records)
		l.applying.Unlock()
	}
}
