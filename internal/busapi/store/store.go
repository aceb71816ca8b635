// Package store holds a master's durable logs, and the tables in memory through which one of them is read.
//
// A record is acknowledged only once it is on disk, and a log's watchers see every record once, in the log's order.
// STATE keeps the newest record of each subject. EVENTS keeps jobs, returns and events within an age and a size.
// A digest keeps something of some of those for longer, under the same ids and within bounds of its own.
// Append blocks until the disk has the record; nothing else here waits for a slow party.
//
// docs/design/log.md gives the invariants. The disk and the clocks are interfaces, so that the simulation runs this code.
package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Options describe a Store.
type Options struct {
	Boot rpc.BootID
	Disk Disk
	Host Host
	// Shared says that other masters write to the same streams.
	Shared bool
	// Alone, if set, reports whether no other master is connected. That shows a death sooner than silence does.
	Alone func() bool
	// MaxAge and MaxBytes bound the EVENTS log. Zero is no bound.
	MaxAge   time.Duration
	MaxBytes int64
	// TransientReturns keeps returns in memory only, for long enough to reach who waits for them.
	TransientReturns bool
	// Digests are further logs, by the name of their stream.
	Digests map[string]Bounds
	// Stepped starts no goroutine: an Append commits by itself, and the caller calls Log.Maintain.
	Stepped bool
	// Tables, if set, opens tables before STATE is read, so that their rows are not held twice.
	Tables func(*State)
	Health *Health
	Log    hclog.Logger
}

// Bounds limit a digest. Zero is no bound.
type Bounds struct {
	Age   time.Duration
	Bytes int64
}

// The bounds of the log that holds returns under Options.TransientReturns.
const (
	TransientAge   = 5 * time.Minute
	transientBytes = 256 << 20
)

// faultGrace is how long writes may fail before the master counts as unable to serve.
const faultGrace = 3 * time.Second

// drainTimeout is how long Close waits for queued records to be stored.
const drainTimeout = 10 * time.Second

// Store is the logs of one master.
type Store struct {
	// ID tells this master from all others, under any host name. It is the first boot on this data.
	ID    string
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
	saving   sync.Mutex
	nextID   string // the ID that is saved
}

// file returns the name of a file of the store. What holds for a master's own streams does not for shared ones.
func (o Options) file(name string) string {
	if o.Shared {
		return name + "-shared"
	}
	return name
}

// selfFile holds a self.
const selfFile = "self"

// self is what a master keeps of its own, beside the streams. It is stored.
type self struct {
	ID     string     `json:"id"`
	Boot   rpc.BootID `json:"boot"`
	Anchor anchor     `json:"clock"`
}

// Open makes or opens the streams, loads the tables, and starts the writers.
func Open(ctx context.Context, options Options) (*Store, error) {
	var kept self
	if text, err := options.Disk.ReadFile(options.file(selfFile)); err != nil || json.Unmarshal(text, &kept) != nil {
		kept = self{} // it counts as a new master, which is safe
	}
	s := &Store{
		ID:      cmp.Or(kept.ID, string(options.Boot)),
		Clock:   newClock(options.Host, options.Boot, kept.Anchor, options.Shared),
		options: options, stop: make(chan struct{}),
	}
	s.nextID = s.ID
	if err := s.openLogs(ctx); err != nil {
		return nil, err
	}
	// In shared streams the time that this master was away counts only if no other has gone on without it.
	if options.Shared && s.Events.index.Check.WrittenBy(kept.Boot) {
		s.Clock.resumeAge(kept.Anchor)
	}
	ctx, s.cancel = context.WithCancel(context.Background())
	if options.Stepped {
		return s, nil
	}
	s.work.Go(s.saveEras)
	for _, l := range s.logs {
		s.work.Go(func() { l.writeLoop(ctx, s.stop) })
		if options.Shared {
			go l.tail(ctx)
		}
	}
	return s, nil
}

func (s *Store) openLogs(ctx context.Context) (err error) {
	if s.State, err = s.openState(ctx); err != nil {
		return err
	}
	s.Events, err = s.openHistory(ctx, StreamConfig{Name: LogStream}, s.options.MaxAge, s.options.MaxBytes)
	s.Returns = s.Events
	if err == nil && s.options.TransientReturns {
		s.Returns, err = s.openHistory(ctx, StreamConfig{Name: ReturnsStream, Transient: true}, TransientAge,
			transientBytes)
	}
	for _, name := range slices.Sorted(maps.Keys(s.options.Digests)) {
		if bounds := s.options.Digests[name]; err == nil {
			_, err = s.openHistory(ctx, StreamConfig{Name: name, Digest: true}, bounds.Age, bounds.Bytes)
		}
	}
	return err
}

// SaveSelf keeps the master's id, and where its clock stands. A master begins an era here, if it has not joined one.
func (s *Store) SaveSelf() {
	s.saving.Lock()
	defer s.saving.Unlock()
	// Plain values always encode.
	text, _ := json.Marshal(self{ID: s.nextID, Boot: s.options.Boot, Anchor: s.Clock.anchor()})
	s.saveFile(selfFile, text)
}

// GiveUpID has the store open under a new ID from the next time on.
func (s *Store) GiveUpID() {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.nextID = string(rpc.NewBootID())
}

// saveEras lets a restart go on in the era that the minions know.
func (s *Store) saveEras() {
	for {
		select {
		case <-s.Clock.newEra:
			s.SaveSelf()
		case <-s.stop:
			return
		}
	}
}

// saveFile only warns of a failure, since each of the files can be done without.
func (s *Store) saveFile(name string, data []byte) {
	if err := s.options.Disk.WriteFile(s.options.file(name), data); err != nil {
		s.warnings.Warn(s.options.Log, "file", "cannot write a file of the store: check the disk under cachedir",
			"error", err)
	}
}

// Close stores what is queued, and stops the writers.
func (s *Store) Close() {
	close(s.stop)
	defer time.AfterFunc(drainTimeout, s.cancel).Stop()
	s.work.Wait()
	s.cancel()
	for _, l := range s.Histories() {
		l.saveIndex()
	}
	s.SaveSelf()
}

// Logs returns every log, STATE first.
func (s *Store) Logs() []*Log { return s.logs }

// Histories returns the logs on disk whose records expire: EVENTS, and then the digests.
func (s *Store) Histories() []*Log {
	return slices.DeleteFunc(slices.Clone(s.logs), func(l *Log) bool { return l.index == nil || l.config.Transient })
}

// Named returns the log of a name.
func (s *Store) Named(name string) (*Log, error) {
	if i := slices.IndexFunc(s.logs, func(l *Log) bool { return l.Name() == name }); i >= 0 {
		return s.logs[i], nil
	}
	return nil, fmt.Errorf("there is no log %q", name)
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
