// Package store holds a master's durable logs, and the tables in memory through which one of them is read.
//
// A record is acknowledged only once it is on disk, and a log's watchers see every record once, in the log's order.
// STATE keeps the newest record of each subject. EVENTS keeps jobs, returns and events within an age and a size.
// Append blocks until the disk has the record; nothing else here waits for a slow party.
package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Options describe a Store.
type Options struct {
	Boot rpc.BootID
	// NATS is a connection to the JetStream server. Shared says that other masters write to the same streams.
	NATS   *nats.Conn
	Shared bool
	// InMemory keeps the streams off the disk.
	InMemory bool
	// MaxAge and MaxBytes bound the EVENTS log. Zero is no bound.
	MaxAge   time.Duration
	MaxBytes int64
	// TransientReturns keeps returns in memory only, for long enough to reach who waits for them.
	TransientReturns bool
	Health           *Health
	Log              hclog.Logger
}

// The bounds of the log that holds returns under Options.TransientReturns.
const (
	transientAge   = 5 * time.Minute
	transientBytes = 256 << 20
)

// faultGrace is how long writes may fail before the master counts as unable to serve.
const faultGrace = 3 * time.Second

// drainTimeout is how long Close waits for queued records to be stored.
const drainTimeout = 10 * time.Second

// SkewLimit is the difference between two clocks that is warned of.
const SkewLimit = 5 * time.Second

// Store is the logs of one master.
type Store struct {
	Clock *Clock
	State *State
	// Returns is Events, unless returns are transient.
	Events, Returns *Log

	options  Options
	warnings loglimit.Log
	logs     []*Log
	stop     chan struct{}
	cancel   context.CancelFunc
	work     sync.WaitGroup
}

// Open makes or opens the streams, loads the tables, and starts the writers.
func Open(ctx context.Context, options Options) (*Store, error) {
	s := &Store{Clock: new(Clock), options: options, stop: make(chan struct{})}
	// Each read makes a subscription, and by default that takes half a MiB.
	options.NATS.Opts.SubChanLen = readRecords + 8
	for _, config := range s.streams() {
		if err := s.open(ctx, config); err != nil {
			return nil, err
		}
	}
	s.Events = s.logs[1]
	s.Returns = s.logs[len(s.logs)-1]
	if behind := s.Clock.resume(); behind > SkewLimit {
		options.Log.Warn("this host's clock is behind the newest stored record: check its time",
			"by", behind.Round(time.Second))
	}
	ctx, s.cancel = context.WithCancel(context.Background())
	for _, l := range s.logs {
		s.work.Go(func() { l.writeLoop(ctx, s.stop) })
		if l.shared {
			go l.tail(ctx)
		}
	}
	return s, nil
}

func (s *Store) streams() []jetstream.StreamConfig {
	storage := jetstream.FileStorage
	if s.options.InMemory {
		storage = jetstream.MemoryStorage
	}
	configs := []jetstream.StreamConfig{
		{Name: StateStream, Storage: storage, MaxMsgsPerSubject: 1},
		{Name: EventStream, Storage: storage, MaxAge: s.options.MaxAge, MaxBytes: s.options.MaxBytes},
	}
	if s.options.TransientReturns {
		configs = append(configs, jetstream.StreamConfig{
			Name: "RETURNS", Storage: jetstream.MemoryStorage, MaxAge: transientAge, MaxBytes: transientBytes,
		})
	}
	return configs
}

func (s *Store) open(ctx context.Context, config jetstream.StreamConfig) error {
	l, state, err := s.openLog(ctx, config)
	// An outside cluster may be electing a leader, or making this very stream for another master.
	for start := time.Now(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil &&
		time.Since(start) < time.Minute; {
		l, state, err = s.openLog(ctx, config)
	}
	if err != nil {
		return err
	}
	s.logs = append(s.logs, l)
	l.remembers = !l.shared && config.Name != StateStream
	if config.Name == StateStream {
		if s.State, err = loadState(ctx, l); err != nil {
			return err
		}
	}
	l.applied.Store(max(l.End(), state.LastSeq))
	return l.resume(ctx, state.LastSeq)
}

// Close stores what is queued, and stops the writers.
func (s *Store) Close() {
	close(s.stop)
	defer time.AfterFunc(drainTimeout, s.cancel).Stop()
	s.work.Wait()
	s.cancel()
}

// Logs returns every log, STATE first.
func (s *Store) Logs() []*Log { return s.logs }

// Stream returns the log of a name.
func (s *Store) Stream(name string) (*Log, error) {
	if i := slices.IndexFunc(s.logs, func(l *Log) bool { return l.name == name }); i >= 0 {
		return s.logs[i], nil
	}
	return nil, fmt.Errorf("there is no stream %q", name)
}

// Fault returns why the store takes no writes, or nil.
func (s *Store) Fault() error {
	for _, l := range s.logs {
		if f := l.failing.Load(); f != nil && time.Since(f.since) > faultGrace {
			return f.err
		}
	}
	return s.options.Health.Err()
}
