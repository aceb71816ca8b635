package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

// Read returns the next records under filter that lie after a number, and none at the end.
func (l *Log) Read(ctx context.Context, filter string, after uint64) ([]Record, error) {
	if l.index == nil { // a record of STATE can be replaced at any time
		return l.readStream(ctx, filter, after)
	}
	if rest := l.readAhead.rest(filter, after); rest != nil && rest[0].Seq >= l.Start() {
		return rest, nil
	}
	records, err := l.readStream(ctx, filter, after)
	l.readAhead.keep(filter, records)
	return records, err
}

func (l *Log) readStream(ctx context.Context, filter string, after uint64) ([]Record, error) {
	end := l.End()
	records, err := l.stream.Read(ctx, filter, after)
	if err != nil {
		return nil, fmt.Errorf("reading the stream %s: %w", l.config.Name, err)
	}
	if l.owner.options.Shared || l.index == nil {
		return records, nil
	}
	// The stream may hold a write that has not been applied. Waiting for a copy would not cover it.
	records = slices.DeleteFunc(records, func(r Record) bool { return r.Seq > end })
	if filter == Everything {
		return l.unbroken(records, after, end)
	}
	return records, nil
}

// ErrHole means that a stream no longer gives a record that it has taken. That is all JetStream shows of damage.
var ErrHole = errors.New("the store is damaged")

// unbroken returns the records up to the first that is missing, and an error if that is the very first.
func (l *Log) unbroken(records []Record, after, end uint64) ([]Record, error) {
	next := max(after+1, l.Start())
	for i, r := range records {
		if r.Seq > next {
			records = records[:i]
			break
		}
		next = max(next, r.Seq+1)
	}
	if len(records) > 0 || next > end {
		return records, nil
	}
	err := fmt.Errorf("%w: the record %d of the stream %s cannot be read", ErrHole, next, l.config.Name)
	if !l.config.Transient {
		l.owner.options.Health.Suspect(Hole{Log: l, Seq: next})
	}
	return nil, err
}

// Last returns the newest record of a subject, and whether there is one.
func (l *Log) Last(ctx context.Context, subject string) (Record, bool, error) {
	return l.stream.Last(ctx, subject)
}

// At returns the first record at or after a number, and whether there is one.
func (l *Log) At(ctx context.Context, seq uint64) (Record, bool, error) {
	return l.stream.Next(ctx, max(seq, 1))
}

// Scan yields every record under filter that lies after a number.
func (l *Log) Scan(ctx context.Context, filter string, after uint64) iter.Seq2[Record, error] {
	return Scan(after, func(after uint64) ([]Record, error) { return l.Read(ctx, filter, after) })
}

// Scan yields what one read after another brings, until one brings nothing.
func Scan(after uint64, read func(after uint64) ([]Record, error)) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for {
			records, err := read(after)
			if err != nil {
				yield(Record{}, err)
			}
			if len(records) == 0 {
				return
			}
			for _, r := range records {
				after = r.Seq
				if !yield(r, nil) {
					return
				}
			}
		}
	}
}

// Await is Read, but waits for a record to arrive. subject is literal, or Everything.
func (l *Log) Await(ctx context.Context, subject string, after uint64, wait time.Duration) ([]Record, error) {
	var timeout <-chan time.Time
	for {
		changed, release := l.changes(subject)
		records, err := l.readApplied(ctx, subject, after)
		done := err != nil || len(records) > 0 || wait <= 0
		if !done {
			if timeout == nil {
				timeout = time.After(wait)
			}
			select {
			case <-changed:
			case <-timeout:
				done = true
			case <-ctx.Done():
				done = true
				err = ctx.Err()
			}
		}
		release()
		if done {
			return records, err
		}
	}
}

// readApplied spares the stream where it can. It may leave out records that the watchers have yet to see.
func (l *Log) readApplied(ctx context.Context, subject string, after uint64) ([]Record, error) {
	if l.index != nil {
		after = max(after, l.Start()-1)
	}
	if records, complete := l.recent.read(subject, after); complete || after >= l.End() {
		return records, nil
	}
	return l.Read(ctx, subject, after)
}

// changes returns a channel that closes at the next record of subject.
func (l *Log) changes(subject string) (changed <-chan struct{}, release func()) {
	l.waiting.Lock()
	defer l.waiting.Unlock()
	w := l.waiters[subject]
	if w == nil {
		w = &waiter{changed: make(chan struct{})}
		l.waiters[subject] = w
	}
	w.users++
	return w.changed, func() {
		l.waiting.Lock()
		defer l.waiting.Unlock()
		w.users--
		if w.users == 0 && l.waiters[subject] == w {
			delete(l.waiters, subject)
		}
	}
}

// Expired counts the records that left the log unread, given what a Read of Everything after a number brought.
func (l *Log) Expired(after uint64, read []Record) uint64 {
	if len(read) > 0 {
		return read[0].Seq - after - 1
	}
	return max(l.Start(), after+1) - after - 1
}
