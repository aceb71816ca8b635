package store

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Start returns the number of the oldest record of a history that has not expired.
func (l *Log) Start() uint64 {
	l.index.mu.Lock()
	defer l.index.mu.Unlock()
	return l.index.first()
}

// Since returns when the oldest record of a history was written, by this host's clock. It is zero if there is none.
func (l *Log) Since(ctx context.Context) (time.Time, error) {
	r, found, err := l.At(ctx, l.Start())
	if !found {
		return time.Time{}, err
	}
	return l.clock.Wall().Add(-l.AgeOf(r).Total()), nil
}

// Seek returns the number after which lie all records of a history that are no older than an age.
func (l *Log) Seek(ctx context.Context, age time.Duration) (uint64, error) {
	born := l.clock.Age().Total() - min(age, 2*MaxAge)
	end := l.End()
	r, found, err := l.search(ctx, func(s *segment) bool { return s.Youngest >= born },
		func(r Record) bool { return r.Born.Total() >= born })
	if found {
		return r.Seq - 1, nil
	}
	return end, err
}

// Find returns the record of a history that has a public id, and whether there is one.
func (l *Log) Find(ctx context.Context, public string) (Record, bool, error) {
	r, found, err := l.findAny(ctx, idsOf(public, l.Position()))
	if r.Void() {
		return Record{}, false, err
	}
	return r, found, err
}

// FindBefore returns the last record that a history has of the writer of a public id, before that id.
// If it has none, it lacks all of that writer's, or they have expired.
func (l *Log) FindBefore(ctx context.Context, public string) (Record, bool, error) {
	wanted := ParseRecordID(public)
	var ids []RecordID
	for boot, spans := range l.Position() {
		last := RecordID{Boot: boot, N: spans.Highest()}
		shown := ParseRecordID(last.Public())
		// A transient record is counted apart, so any of its master's others may have come before it.
		if shown.Boot == wanted.Boot && shown.N < wanted.N || shown.Boot+transientMark == wanted.Boot {
			ids = append(ids, last)
		}
	}
	return l.findAny(ctx, ids)
}

func (l *Log) findAny(ctx context.Context, ids []RecordID) (Record, bool, error) {
	return l.search(ctx, func(s *segment) bool { return slices.ContainsFunc(ids, s.IDs.Has) },
		func(r Record) bool { return slices.Contains(ids, r.ID) })
}

// idsOf returns the ids of a position that are shown as public.
func idsOf(public string, in Position) (ids []RecordID) {
	n := ParseRecordID(public).N
	for boot := range in {
		for _, id := range [...]RecordID{{boot, n}, {boot, 2 * n}, {boot, 2*n - 1}} {
			if in.Has(id) && id.Public() == public {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// search returns the first wanted record. It reads only the segments that may hold one.
func (l *Log) search(
	ctx context.Context, likely func(*segment) bool, wanted func(Record) bool,
) (_ Record, found bool, _ error) {
	var stretches []Span
	l.index.mu.Lock()
	for _, s := range l.index.Segments {
		if likely(s) {
			stretches = append(stretches, Span{First: s.First, Last: s.Last})
		}
	}
	l.index.mu.Unlock()
	for _, stretch := range stretches {
		for r, err := range l.Scan(ctx, Everything, stretch.First-1) {
			if err != nil || wanted(r) {
				return r, err == nil, err
			}
			if r.Seq >= stretch.Last {
				break
			}
		}
	}
	return Record{}, false, nil
}

// Reopened reports whether a history had taken records before this boot.
func (l *Log) Reopened() bool { return l.reopened }

// PositionAt returns the position of somebody who has had a history up to a number.
func (l *Log) PositionAt(ctx context.Context, seq uint64) (Position, error) {
	x := l.index
	x.mu.Lock()
	have, last := Union(x.Dropped), seq
	for _, s := range x.Segments {
		if s.First > seq {
			break
		}
		have.Join(s.IDs)
		last = s.Last
	}
	x.mu.Unlock()
	later := Position{}
	for seq < last {
		records, err := l.Await(ctx, Everything, seq, 0)
		if err != nil || len(records) == 0 {
			return nil, cmp.Or(err, ErrAskAgain)
		}
		for _, r := range records {
			later.Add(r)
			seq = r.Seq
		}
	}
	return have.Without(later), nil
}

// FirstLacking returns the number of the first record that a position lacks, or that of the next one.
func (l *Log) FirstLacking(ctx context.Context, have Position) (uint64, error) {
	for q := (Query{Have: have}); ; {
		batch, err := l.Next(ctx, q, 0)
		switch {
		case err != nil:
			return 0, err
		case len(batch.Records) > 0:
			return batch.Records[0].Seq, nil
		case batch.Behind == 0:
			return batch.Hint.Seq + 1, nil
		}
		q.Hint = batch.Hint
	}
}
