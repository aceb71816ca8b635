package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// PositionSince returns the position of somebody who has had all events from before a time. Zero is now.
func (ev *Events) PositionSince(ctx context.Context, since time.Time) (store.Position, error) {
	have := store.Position{}
	for _, l := range ev.Logs() {
		seq, err := l.End(), error(nil)
		if !since.IsZero() {
			seq, err = l.Seek(ctx, time.Since(since))
		}
		had, unreadable := l.PositionAt(ctx, seq)
		if err := errors.Join(err, unreadable); err != nil {
			return nil, err
		}
		have.Join(had)
	}
	return have, nil
}

// Follow answers with the next events that a position lacks, and waits for some if there are none.
func (ev *Events) Follow(ctx context.Context, query subject.FollowQuery) (subject.Followed, error) {
	batches, err := ev.nextBatches(ctx, query)
	page := subject.Followed{Passed: store.Position{}}
	for i, batch := range batches {
		l := ev.Logs()[i]
		page.Hints[i] = batch.Hint
		page.Passed.Join(batch.Gone)
		if l == ev.Log {
			page.Missed = l.Missed(batch.Gone)
		}
		size := 0
		for _, r := range batch.Records {
			if size > pageBytes {
				page.Hints[i].Seq = r.Seq - 1
				break
			}
			if e, shown := ev.show(ctx, l, r, query.Tags, query.Scope); shown {
				page.Events = append(page.Events, subject.FollowedEvent{Event: e.Event, Boot: r.ID.Boot, Span: r.Span()})
				size += len(e.Data)
			} else {
				page.Passed.Add(r)
			}
		}
	}
	return page, errors.Join(err, ctx.Err()) // an event that could not be read for want of time must not pass
}

// nextBatches reads each log. The first that answers ends the wait for the other.
func (ev *Events) nextBatches(ctx context.Context, query subject.FollowQuery) ([]store.Batch, error) {
	logs := ev.Logs()
	batches, failures := make([]store.Batch, len(logs)), make([]error, len(logs))
	waiting, answered := context.WithTimeout(ctx, min(query.Timeout, 30*time.Second))
	defer answered()
	var reads sync.WaitGroup
	for i, l := range logs {
		q := store.Query{Have: query.Have, Hint: query.Hints[i]}
		reads.Go(func() {
			defer answered()
			if q.Hint.Boot != "" && q.Hint.Seq >= l.End() {
				_, _ = l.Await(waiting, store.Everything, q.Hint.Seq, time.Minute) // Next reads the same
			}
			batches[i], failures[i] = l.Next(ctx, q, 0)
			if errors.Is(failures[i], store.ErrAskAgain) {
				batches[i], failures[i] = store.Batch{}, nil
			}
		})
	}
	reads.Wait()
	return batches, errors.Join(failures...)
}
