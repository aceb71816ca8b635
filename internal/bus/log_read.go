package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// Everything is the filter that all subjects match.
const Everything = ">"

// One read brings at most so many records, and stops past so many bytes.
const (
	readRecords = 2048
	readBytes   = 1 << 20
)

// readTimeout is how long a read waits for a replica, which may have just died, before it asks again.
const readTimeout = time.Second

type directGet struct {
	Seq      uint64 `json:"seq,omitempty"`
	Next     string `json:"next_by_subj,omitempty"`
	Last     string `json:"last_by_subj,omitempty"`
	Batch    int    `json:"batch,omitempty"`
	MaxBytes int    `json:"max_bytes,omitempty"`
}

// Read returns the next records under filter that lie after a position, and none at the end.
func (l *Log) Read(ctx context.Context, filter string, after uint64) ([]Record, error) {
	return l.get(ctx, directGet{Seq: after + 1, Next: filter, Batch: readRecords, MaxBytes: readBytes})
}

// Start returns the position of the oldest record that has not expired.
func (l *Log) Start(ctx context.Context) (uint64, error) {
	end := l.End()
	r, found, err := l.one(ctx, directGet{Seq: 1, Next: Everything})
	if !found && err == nil {
		return end + 1, nil
	}
	return r.Seq, err
}

// Last returns the newest record of a subject, and whether there is one.
func (l *Log) Last(ctx context.Context, subject string) (Record, bool, error) {
	return l.one(ctx, directGet{Last: subject})
}

func (l *Log) one(ctx context.Context, request directGet) (Record, bool, error) {
	records, err := l.get(ctx, request)
	if len(records) == 0 {
		return Record{}, false, err
	}
	return records[0], true, nil
}

// Scan yields every record under filter that lies after a position.
func (l *Log) Scan(ctx context.Context, filter string, after uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for {
			records, err := l.Read(ctx, filter, after)
			if err != nil {
				yield(Record{}, err)
			}
			if len(records) == 0 {
				return
			}
			for _, r := range records {
				if after = r.Seq; !yield(r, nil) {
					return
				}
			}
		}
	}
}

// Await is Read, but waits up to timeout for a record to arrive. subject is
// literal, or Everything.
func (l *Log) Await(ctx context.Context, subject string, after uint64, wait time.Duration) ([]Record, error) {
	timeout := time.After(wait)
	for {
		var lagging <-chan time.Time
		if l.shared {
			lagging = time.After(5 * tailInterval) // the replica that answers may be behind
		}
		changed, release := l.changes(subject)
		records, complete := l.recent.read(subject, after)
		var err error
		if !complete {
			records, err = l.Read(ctx, subject, after)
		}
		done := err != nil || len(records) > 0
		if !done {
			select {
			case <-changed:
			case <-lagging:
			case <-timeout:
				done = true
			case <-ctx.Done():
				done, err = true, ctx.Err()
			}
		}
		if release(); done {
			return records, err
		}
	}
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
		if w.users--; w.users == 0 && l.waiters[subject] == w {
			delete(l.waiters, subject)
		}
	}
}

func (l *Log) get(ctx context.Context, request directGet) (records []Record, err error) {
	for try, start := 1, time.Now(); ; try++ {
		timeout := DefaultTimeout
		if l.shared {
			timeout = readTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		records, err = l.getOnce(attempt, request)
		cancel()
		if err == nil || len(records) > 0 {
			return records, nil
		}
		// Nobody answers for a stream that another master has only just made.
		again := try < 5 || errors.Is(err, nats.ErrNoResponders) && time.Since(start) < sharedTimeout
		if !l.shared || !again || !pause(ctx, 100*time.Millisecond) {
			break
		}
	}
	return nil, fmt.Errorf("reading the stream %s: %w", l.name, err)
}

func (l *Log) getOnce(ctx context.Context, request directGet) (records []Record, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	sub, err := l.store.SubscribeSync(l.store.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := l.store.PublishRequest("$JS.API.DIRECT.GET."+l.name, sub.Subject, body); err != nil {
		return nil, err
	}
	for {
		msg, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return records, err
		}
		switch status := msg.Header.Get("Status"); status {
		case "":
		case "204", "404": // the end of the batch, or nothing found
			return records, nil
		default:
			return records, fmt.Errorf("status %s %s", status, msg.Header.Get("Description"))
		}
		seq, err := strconv.ParseUint(msg.Header.Get(nats.JSSequence), 10, 64)
		if err != nil {
			return records, fmt.Errorf("a record has no position: %w", err)
		}
		records = append(records, Record{
			ID: parseRecordID(msg.Header.Get(headerID)), Subject: msg.Header.Get(nats.JSSubject),
			Sender: untoken(msg.Header.Get(headerSender)), Data: msg.Data, Seq: seq,
		})
		if request.Batch == 0 {
			return records, nil
		}
	}
}
