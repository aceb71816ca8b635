package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// Peers, sites and consumers all get a log's records in one way: the receiver says which ids it has, the sender reads
// what it lacks, and the receiver takes that. The sender remembers nothing. After any error they begin again.
//
// JetStream's mirrors are not used, because they silently miss records when their origin comes back from an older copy.

// Query asks for the records that a receiver lacks.
type Query struct {
	// Have must be all that it has, unless there is a Hint.
	Have Position `msgpack:"have"`
	Hint Hint     `msgpack:"hint"`
}

// Hint spares the sender a search: the receiver has taken all of its stream up to Seq. It is never stored.
type Hint struct {
	Boot rpc.BootID `msgpack:"boot"` // the sender's
	Seq  uint64     `msgpack:"seq"`
}

// Batch answers a Query.
type Batch struct {
	Records []Record `msgpack:"records"`
	// Hint holds once the records have been taken.
	Hint Hint `msgpack:"hint"`
	// Behind counts the records that the sender has yet to look at.
	Behind uint64 `msgpack:"behind"`
	// State is how far another master must have copied the sender's STATE before it stores the records.
	State uint64 `msgpack:"state,omitempty"`
	// Gone has the ids that the receiver lacks, and that have expired at the sender.
	Gone Position `msgpack:"gone,omitempty"`
}

// ErrAskAgain means that a hint no longer holds.
var ErrAskAgain = errors.New("the log has moved on, and is asked anew")

// Next answers a query. If the receiver lacks nothing, it waits for a record.
func (l *Log) Next(ctx context.Context, q Query, wait time.Duration) (b Batch, err error) {
	end := l.End()
	b.Hint = q.Hint
	switch q.Hint.Boot {
	case l.owner.options.Boot:
	case "":
		first, gone := l.contents.start(q.Have)
		b.Hint, b.Gone = Hint{Boot: l.owner.options.Boot, Seq: first - 1}, gone
		wait = 0
	default:
		return b, ErrAskAgain
	}
	records, err := l.Await(ctx, Everything, b.Hint.Seq, wait)
	if err != nil {
		return b, err
	}
	if l.index != nil && (l.Expired(b.Hint.Seq, records) > 0 || len(records) == 0 && b.Hint.Seq < end) {
		return b, cmp.Or(l.followPurges(ctx), ErrAskAgain)
	}
	if len(records) > 0 {
		b.Hint.Seq = records[len(records)-1].Seq
	} else if l.index == nil { // the last ones have been replaced
		b.Hint.Seq = max(b.Hint.Seq, end)
	}
	b.Behind = max(l.End(), b.Hint.Seq) - b.Hint.Seq
	b.Records = l.Export(slices.DeleteFunc(records, q.Have.Holds))
	return b, nil
}

// Export sets the ages of records that are to leave the store.
func (l *Log) Export(records []Record) []Record {
	now := l.clock.Age()
	for i := range records {
		records[i].Age = now.minus(records[i].Born).bounded()
	}
	return records
}

// Import stores those of the records that the log lacks, under their own ids, however old they are.
func (l *Log) Import(ctx context.Context, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	l.NoteHeld(PositionOf(records))
	now := l.clock.Age()
	for i, r := range records {
		records[i].Born = now.minus(r.Age.bounded())
		if l.config.Latest {
			l.clock.Observe(r.Tick)
		}
	}
	return l.Append(ctx, records...)
}

// Missed returns how many records the ids of Batch.Gone stand for, at most.
func (l *Log) Missed(gone Position) uint64 { return min(gone.Count(), l.Start()-1) }

// Loop moves records from a sender to a receiver. B is what travels between them.
type Loop[B any] struct {
	// Where asks the receiver for its position.
	Where func(ctx context.Context) (Position, error)
	// Read asks the sender, and returns the hint for after its answer.
	Read func(ctx context.Context, q Query) (B, Hint, error)
	// Take gives the answer to the receiver.
	Take func(ctx context.Context, batch B) error

	query Query
}

// Step moves one batch.
func (l *Loop[B]) Step(ctx context.Context) (err error) {
	q := l.query
	l.Forget()
	if q.Hint.Boot == "" {
		if q.Have, err = l.Where(ctx); err != nil {
			return err
		}
	}
	batch, hint, err := l.Read(ctx, q)
	if err == nil {
		err = l.Take(ctx, batch)
	}
	if err == nil {
		l.query = Query{Have: q.Have, Hint: hint}
	}
	return err
}

// Forget has the next step ask the receiver where it is.
func (l *Loop[B]) Forget() { l.query = Query{} }
