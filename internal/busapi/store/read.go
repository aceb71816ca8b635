package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/sleep"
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
				after = r.Seq
				if !yield(r, nil) {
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

func (l *Log) get(ctx context.Context, request directGet) (records []Record, err error) {
	for try, start := 1, time.Now(); ; try++ {
		timeout := rpc.DefaultTimeout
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
		if !l.shared || !again || !sleep.For(ctx, 100*time.Millisecond) {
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
		r := RecordOf(msg.Header.Get(nats.JSSubject), msg.Header, msg.Data)
		r.Seq = seq
		records = append(records, r)
		if request.Batch == 0 {
			return records, nil
		}
	}
}

// Expired counts the records that left the log unread, given what a Read of Everything after a position brought.
func (l *Log) Expired(ctx context.Context, after uint64, read []Record) (uint64, error) {
	if len(read) > 0 {
		return read[0].Seq - after - 1, nil
	}
	if after >= l.End() || l.shared { // there, a replica that is behind also brings nothing
		return 0, nil
	}
	start, err := l.Start(ctx)
	return max(start, after+1) - after - 1, err
}

// Seek returns the position after which lie the records that this master stored from a moment on.
func (l *Log) Seek(ctx context.Context, since time.Time) (uint64, error) {
	end := l.End()
	// Plain values always encode.
	request, _ := json.Marshal(map[string]any{"start_time": since.UTC(), "next_by_subj": Everything})
	reply, err := l.store.RequestWithContext(ctx, "$JS.API.DIRECT.GET."+l.name, request)
	if err != nil {
		return 0, fmt.Errorf("reading the stream %s: %w", l.name, err)
	}
	if reply.Header.Get("Status") == "404" {
		return end, nil
	}
	seq, err := strconv.ParseUint(reply.Header.Get(nats.JSSequence), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the stream %s has no position for %s: %s", l.name, since, reply.Header.Get("Description"))
	}
	return seq - 1, nil
}

const (
	// copySlack is how far a copied record may lie from those that were written here at its time.
	copySlack = 30 * 1_000_000
	// maxSearch bounds the records that a search for an event reads.
	maxSearch = 100_000
)

// SeekID returns the position before the first event that is later than id, and whether the log holds id itself.
func (l *Log) SeekID(ctx context.Context, id RecordID) (after uint64, found bool, err error) {
	end := l.End()
	low, err := l.Start(ctx)
	for high := end + 1; low < high && err == nil; {
		middle := low + (high-low)/2
		var r Record
		var there bool
		r, there, err = l.one(ctx, directGet{Seq: middle, Next: Everything})
		if there && r.ID.Tick < id.Tick-copySlack {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if err != nil {
		return 0, false, err
	}
	after = low - 1
	passed := false
	read := 0
	for r, err := range l.Scan(ctx, Everything, after) {
		if err != nil {
			return 0, false, err
		}
		found = found || r.ID == id
		passed = passed || r.ID.after(id) && strings.HasPrefix(r.Subject, "ev.")
		read++
		if passed && found || r.Seq > end || r.ID.Tick > id.Tick+copySlack || read > maxSearch {
			break
		}
		if !passed {
			after = r.Seq
		}
	}
	return after, found, nil
}

// RecordOf returns the record in a message of a stream.
func RecordOf(subject string, header nats.Header, data []byte) Record {
	return Record{
		ID: ParseRecordID(header.Get(headerID)), Subject: subject, Sender: rpc.Untoken(header.Get(headerSender)),
		Data: data,
	}
}

// Next returns the first record at or after a position, and whether there is one.
func (l *Log) Next(ctx context.Context, position uint64) (Record, bool, error) {
	return l.one(ctx, directGet{Seq: max(position, 1), Next: Everything})
}
