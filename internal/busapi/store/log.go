package store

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

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Format is the version of everything in the logs, and of what masters say to one another.
const Format = 1

// MaxRecord bounds one record's data.
const MaxRecord = rpc.MaxPayload

// MaxSubject is where subjects are cut. NATS closes a connection over a control line of 4,096 bytes.
const MaxSubject = 1000

const (
	// FormatKey names the format in the metadata of a stream.
	FormatKey    = "natron_format"
	headerID     = "Natron-Id"
	headerSender = "Natron-Sender"
)

// RecordID is a record's identity on every master. A position in a stream is
// not one: a damaged stream gives its numbers out again.
type RecordID struct {
	Boot rpc.BootID `msgpack:"run"`
	Tick Tick       `msgpack:"tick"`
}

func (id RecordID) String() string { return string(id.Append(make([]byte, 0, 32))) }

// Append appends the id as text.
func (id RecordID) Append(b []byte) []byte {
	return hex.AppendEncode(append(append(b, id.Boot...), '-'),
		binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(id.Tick)))
}

// ParseRecordID undoes String.
func ParseRecordID(text string) RecordID {
	boot, tick, _ := strings.Cut(text, "-")
	n, _ := strconv.ParseUint(tick, 16, 64)
	return RecordID{rpc.BootID(boot), Tick(n)}
}

// Record is one entry of a Log.
type Record struct {
	ID      RecordID `msgpack:"id"`
	Subject string   `msgpack:"subject"`
	Sender  string   `msgpack:"sender,omitempty"` // the proved author, if that is a minion
	Data    []byte   `msgpack:"data"`
	Seq     uint64   `msgpack:"-"` // its place in this master's stream

	// Attachment stays in memory, with a record that this master has just written.
	Attachment Attachment `msgpack:"-"`
}

// Attachment lets a record's author take part in its commit. The log's writer calls it, so it must be quick.
type Attachment interface {
	// Identified is called when the record has been given its id.
	Identified(Record)
	// Committed is called when the record is on disk.
	Committed(Record)
	// Size returns the memory that the attachment holds.
	Size() int
}

// NewRecord returns a record that holds a struct of plain fields.
func NewRecord(subject string, v any) Record {
	data, _ := rpc.Encode(v) // such a value always encodes
	return Record{Subject: subject, Data: data}
}

// Decode reads what NewRecord wrote.
func (r Record) Decode(into any) error { return rpc.Decode(r.Data, into) }

// Log is a durable stream with one writer, which commits whatever has queued as
// one batch. Its watchers see every record once, in stream order.
type Log struct {
	name   string
	maxAge time.Duration
	shared bool // other masters write to the same stream
	owner  *Store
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

func (s *Store) openLog(ctx context.Context, config jetstream.StreamConfig) (*Log, jetstream.StreamState, error) {
	l := &Log{
		name: config.Name, maxAge: config.MaxAge, shared: s.options.Shared, owner: s, store: s.options.NATS,
		log: s.options.Log.With("stream", config.Name), queue: make(chan *write, queueLength),
		waiters: map[string]*waiter{},
	}
	// Records come in under another subject than they are stored by, so that a
	// live subscriber never sees one that the stream goes on to refuse.
	config.Subjects = []string{l.ingest(">")}
	config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: l.ingest(">"), Destination: ">"}
	config.AllowAtomicPublish, config.AllowDirect = true, true
	config.Metadata = map[string]string{FormatKey: strconv.Itoa(Format)}
	if config.MaxAge > 0 {
		config.Duplicates = min(time.Minute, config.MaxAge)
	}
	js, err := jetstream.New(s.options.NATS)
	if err != nil {
		return nil, jetstream.StreamState{}, err
	}
	stream, err := js.Stream(ctx, config.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		if l.shared {
			config.Replicas = min(3, max(len(s.options.NATS.Servers()), 1))
		}
		stream, err = js.CreateStream(ctx, config)
	case err != nil:
	case stream.CachedInfo().Config.Metadata[FormatKey] != strconv.Itoa(Format):
		err = fmt.Errorf(
			"it has format %q and this Natron reads format %d: run the version that wrote it, or a later one",
			stream.CachedInfo().Config.Metadata[FormatKey], Format)
	default:
		if old := stream.CachedInfo().Config; old.MaxAge != config.MaxAge ||
			config.MaxBytes > 0 && old.MaxBytes != config.MaxBytes {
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

// Purge removes the records of a subject from this master alone.
func (l *Log) Purge(ctx context.Context, subject string) error {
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
		l.owner.Clock.observeRecord(r.ID)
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

// catchUp applies what the stream holds beyond End.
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
	for sleep.For(ctx, tailInterval) {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		if err := l.catchUp(attempt); err != nil {
			l.log.Debug("cannot read the store", "error", err)
		}
		cancel()
	}
}
