package store

import (
	"context"
	"errors"
	"iter"
	"math"
)

// The streams. The log of jobs, returns and events is called EVENTS wherever users see it. Its stream is LOG, since
// the stream EVENTS is the view of it that outside readers get.
const (
	StateStream   = "STATE"
	LogStream     = "LOG"
	ReturnsStream = "RETURNS"
	EventsName    = "EVENTS"
	// ChangesStream and AuditStream are digests.
	ChangesStream = "CHANGES"
	AuditStream   = "AUDIT"
)

// Disk holds a store.
type Disk interface {
	// Open opens a stream, or makes it.
	Open(ctx context.Context, config StreamConfig) (Stream, error)
	// ReadFile and WriteFile keep the small files that belong to this master alone. WriteFile is atomic and durable.
	ReadFile(name string) ([]byte, error)
	WriteFile(name string, data []byte) error
}

// StreamConfig describes a stream.
type StreamConfig struct {
	Name string
	// Latest keeps only the newest record of each subject.
	Latest bool
	// Transient keeps it in memory.
	Transient bool
	// Digest says that its records are made from those of EVENTS, and have their ids.
	Digest bool
}

// Stream is a numbered sequence of records. It removes none by itself, and knows nothing of time.
type Stream interface {
	// Append stores all of the records or none, and returns the number of the last. After any other error than
	// ErrMoved and ErrRepeated it is unknown which. Unless end is AnyEnd, the stream must end there.
	Append(ctx context.Context, records []Record, end uint64) (uint64, error)
	// Read returns the next records under a filter that lie after a number. It returns none only if there are none.
	Read(ctx context.Context, filter string, after uint64) ([]Record, error)
	// Poll is Read of Everything, but cheaper: it may bring more, and a replica that lags may answer, with none.
	Poll(ctx context.Context, after uint64) ([]Record, error)
	// Load yields the first records, in order and leaving none out, at less cost than Poll. It may end at any point.
	Load(ctx context.Context) iter.Seq2[Record, error]
	// Next returns the first record at or after a number, and Last the newest of a subject.
	Next(ctx context.Context, seq uint64) (Record, bool, error)
	Last(ctx context.Context, subject string) (Record, bool, error)
	Info(ctx context.Context) (StreamInfo, error)
	// Purge removes the records under a filter that lie before a number.
	Purge(ctx context.Context, filter string, before uint64) error
	// MaxRecord bounds a record's data.
	MaxRecord() int
}

// AnyEnd lets an Append go wherever the stream ends.
const AnyEnd = math.MaxUint64

// The refusals of a stream that several masters write to.
var (
	ErrMoved    = errors.New("another master has written in between")
	ErrRepeated = errors.New("one of the records has been stored before")
)

// StreamInfo says how much a stream holds. First is above Last if that is nothing.
type StreamInfo struct{ First, Last, Records, Bytes uint64 }

// Everything is the filter that all subjects match.
const Everything = ">"

// One read brings at most so many records, and stops past so many bytes.
const (
	ReadRecords = 2048
	ReadBytes   = 1 << 20
)
