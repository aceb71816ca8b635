package bus

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Format is the version of everything in the logs, and of what masters say to one another.
const Format = 1

// MaxRecord bounds one record's data.
const MaxRecord = 8<<20 - 64<<10

const (
	formatKey    = "natron_format"
	headerID     = "Natron-Id"
	headerSender = "Natron-Sender"
)

// RecordID is a record's identity on every master. A position in a stream is
// not one: a damaged stream gives its numbers out again.
type RecordID struct {
	Boot BootID `msgpack:"run"`
	Tick Tick   `msgpack:"tick"`
}

func (id RecordID) String() string { return string(id.append(make([]byte, 0, 32))) }

func (id RecordID) append(b []byte) []byte {
	return hex.AppendEncode(append(append(b, id.Boot...), '-'), binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(id.Tick)))
}

func parseRecordID(text string) RecordID {
	boot, tick, _ := strings.Cut(text, "-")
	n, _ := strconv.ParseUint(tick, 16, 64)
	return RecordID{BootID(boot), Tick(n)}
}

// Record is one entry of a Log.
type Record struct {
	ID      RecordID `msgpack:"id"`
	Subject string   `msgpack:"subject"`
	Sender  MinionID `msgpack:"sender,omitempty"` // the proved author, if that is a minion
	Data    []byte   `msgpack:"data"`
	Seq     uint64   `msgpack:"-"` // its place in this master's stream

	live  string // for a new event, the subject to announce it on
	brief *Event // for a return that was stored here, the same with only its small fields
	whole bool   // it has no others
}

// NewRecord returns a record of one of the stored types of this package.
func NewRecord[T Job | Queued | []MinionID](subject string, v T) Record {
	data, _ := encode(v) // these types always encode
	return Record{Subject: subject, Data: data}
}

// Decode reads what NewRecord wrote.
func (r Record) Decode(into any) error { return decode(r.Data, into) }

// Log is a durable stream with one writer, which commits whatever has queued as
// one batch. Its watchers see every record once, in stream order.
type Log struct {
	name   string
	maxAge time.Duration
	shared bool // other masters write to the same stream
	node   *Node
	store  *nats.Conn
	log    hclog.Logger

	queue   chan *write
	failing atomic.Pointer[storeFault]

	applying sync.Mutex // held while records go to the watchers
	watchers []func(Record)
	applied  atomic.Uint64

	waiting sync.Mutex
	waiters map[string]*waiter

	copies copyState
	// remembers is not set where records replace one another, or others write too.
	remembers bool
	recent    recent
}

type waiter struct {
	changed chan struct{}
	users   int
}

func (n *Node) openLog(ctx context.Context, config jetstream.StreamConfig) (*Log, jetstream.StreamState, error) {
	l := &Log{
		name: config.Name, maxAge: config.MaxAge, shared: n.options.StoreURL != "", node: n, store: n.store,
		log: n.log.With("stream", config.Name), queue: make(chan *write, queueLength), waiters: map[string]*waiter{},
	}
	// Records come in under another subject than they are stored by, so that a
	// live subscriber never sees one that the stream goes on to refuse.
	config.Subjects = []string{l.ingest(">")}
	config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: l.ingest(">"), Destination: ">"}
	config.AllowAtomicPublish, config.AllowDirect = true, true
	config.Metadata = map[string]string{formatKey: strconv.Itoa(Format)}
	if config.MaxAge > 0 {
		config.Duplicates = min(time.Minute, config.MaxAge)
	}
	js, err := jetstream.New(n.store)
	if err != nil {
		return nil, jetstream.StreamState{}, err
	}
	stream, err := js.Stream(ctx, config.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		if l.shared {
			config.Replicas = min(3, max(len(n.store.Servers()), 1))
		}
		stream, err = js.CreateStream(ctx, config)
	case err != nil:
	case stream.CachedInfo().Config.Metadata[formatKey] != strconv.Itoa(Format):
		err = fmt.Errorf("it has format %q and this Natron reads format %d: run the version that wrote it, or a later one",
			stream.CachedInfo().Config.Metadata[formatKey], Format)
	default:
		if old := stream.CachedInfo().Config; old.MaxAge != config.MaxAge || config.MaxBytes > 0 && old.MaxBytes != config.MaxBytes {
			config.Replicas, config.Placement = old.Replicas, old.Placement
			stream, err = js.UpdateStream(ctx, config)
		}
	}
	if err != nil {
		return nil, jetstream.StreamState{}, fmt.Errorf("opening the stream %s: %w", config.Name, err)
	}
	return l, stream.CachedInfo().State, nil
}

func (l *Log) ingest(subject string) string { return "in." + l.name + "." + subject }

// Name returns the stream's.
func (l *Log) Name() string { return l.name }

// Size returns how much the stream holds.
func (l *Log) Size(ctx context.Context) (records, bytes uint64, err error) {
	stream, err := l.stream(ctx)
	if err != nil {
		return 0, 0, err
	}
	return stream.CachedInfo().State.Msgs, stream.CachedInfo().State.Bytes, nil
}

// Since returns when the stream's oldest record was stored. It is zero if there is none.
func (l *Log) Since(ctx context.Context) (time.Time, error) {
	stream, err := l.stream(ctx)
	if err != nil {
		return time.Time{}, err
	}
	return stream.CachedInfo().State.FirstTime, nil
}

func (l *Log) stream(ctx context.Context) (jetstream.Stream, error) {
	js, err := jetstream.New(l.store)
	if err != nil {
		return nil, err
	}
	return js.Stream(ctx, l.name)
}

func (l *Log) purge(ctx context.Context, subject string) error {
	stream, err := l.stream(ctx)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
}

// Watch calls f for each record from now on, in order. f holds up the writer,
// so it must be quick and must not wait for an Append.
func (l *Log) Watch(f func(Record)) {
	l.applying.Lock()
	defer l.applying.Unlock()
	l.watchers = append(l.watchers, f)
}

// End returns the position of the last record that the watchers have seen.
func (l *Log) End() uint64 { return l.applied.Load() }

// apply hands on the records that are new. The caller holds l.folding.
func (l *Log) apply(records []Record) {
	for _, r := range records {
		if r.Seq <= l.applied.Load() {
			continue
		}
		l.node.Clock.observeRecord(r.ID)
		l.copies.note(r)
		if l.remembers {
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

// catchUp folds what the stream holds beyond End.
func (l *Log) catchUp(ctx context.Context) error {
	l.applying.Lock()
	defer l.applying.Unlock()
	for r, err := range l.Scan(ctx, Everything, l.End()) {
		if err != nil {
			return err
		}
		l.apply([]Record{r})
	}
	return nil
}

// tailInterval is how often a master looks for others' records in a shared
// stream. Polling needs no consumer, which can pause for 15 s when a server dies.
const tailInterval = 20 * time.Millisecond

func (l *Log) tail(ctx context.Context) {
	for pause(ctx, tailInterval) {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		if err := l.catchUp(attempt); err != nil {
			l.log.Debug("cannot read the store", "error", err)
		}
		cancel()
	}
}

// pause waits for d, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
