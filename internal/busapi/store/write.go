package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// queueLength bounds the appends that wait for the writer; further ones block.
	queueLength = 16384
	// A batch ends at JetStream's limit on records, or past batchBytes.
	batchRecords = 1000
	batchBytes   = 4 << 20
	// No further write joins a batch past gatherBytes, so that JetStream stages it in a buffer of 1 MiB and not of 4.
	gatherBytes = 896 << 10
	// A wave of writes is waited for until it stops for gatherPause, and at most gatherPauses times.
	gatherPause  = 2 * time.Millisecond
	gatherPauses = 10
	// copyRecords copied records and their marks always fit into the batch that they join.
	copyRecords = 250
	// An atomic batch costs four syncs and a plain message one, so up to plainLimit go one by one.
	plainLimit = 4
	// sharedTimeout covers the election of a new stream leader, which takes 4 to 8 s.
	sharedTimeout = 20 * time.Second
	// codeDuplicateInBatch is how JetStream says that it has stored this very batch before.
	codeDuplicateInBatch = 10201
)

type write struct {
	records []Record
	done    chan error // nil if nobody waits
}

type storeFault struct {
	since time.Time
	err   error
}

// Append stores records in order. When it returns nil they are on disk and the
// watchers have seen them. After an error some may be stored all the same.
func (l *Log) Append(ctx context.Context, records ...Record) error {
	for _, r := range records {
		if limit := min(MaxRecord, int(l.store.MaxPayload())-2*MaxSubject); len(r.Data) > limit {
			return fmt.Errorf("the record %s has %d bytes, over the store's limit of %d", r.Subject, len(r.Data), limit)
		}
	}
	w := &write{records, make(chan error, 1)}
	select {
	case l.queue <- w:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Offer is Append for a caller that cannot wait. If the queue is full, the records are dropped and that is logged.
func (l *Log) Offer(records ...Record) {
	select {
	case l.queue <- &write{records: records}:
	default:
		l.owner.warnings.Warn(l.log, "full "+l.name,
			"the store cannot keep up, so records that nobody waits for are dropped", "subject", records[0].Subject,
			"dropped", loglimit.DroppedRecord)
	}
}

// writeLoop commits until stop closes and the queue is empty.
func (l *Log) writeLoop(ctx context.Context, stop <-chan struct{}) {
	for {
		var retry <-chan time.Time
		if l.failing.Load() != nil {
			retry = time.After(time.Second)
		}
		select {
		case w := <-l.queue:
			l.commitQueued(ctx, w)
		case <-retry: // find out when the store works again, even if nobody asks
			l.commitQueued(ctx, &write{records: []Record{{Subject: probeSubject}}})
		case <-stop:
			for len(l.queue) > 0 {
				l.commitQueued(ctx, <-l.queue)
			}
			return
		}
	}
}

// gather takes what is queued. In a wave of writes it waits for more while they keep coming,
// since a batch costs as much CPU as a hundred small records in it.
func (l *Log) gather(first *write) (writes []*write, records []Record) {
	size := 0
	for w, pauses := first, 0; ; w = <-l.queue {
		writes = append(writes, w)
		records = append(records, w.records...)
		for _, r := range w.records {
			size += len(r.Data)
		}
		if len(records) >= batchRecords-copyRecords-1 || size >= gatherBytes {
			return writes, records
		}
		if len(l.queue) == 0 && len(writes) > plainLimit && pauses < gatherPauses {
			pauses++
			time.Sleep(gatherPause)
		}
		if len(l.queue) == 0 {
			return writes, records
		}
	}
}

func (l *Log) commitQueued(ctx context.Context, first *write) {
	writes, records := l.gather(first)
	for i := range records {
		if r := &records[i]; r.ID.Boot == "" {
			r.ID = RecordID{l.owner.options.Boot, l.owner.Clock.Now()}
			if r.Attachment != nil {
				r.Attachment.Identified(*r)
			}
		}
	}
	var err error
	for len(records) > 0 && err == nil {
		n := batchLength(records)
		err = l.commit(ctx, records[:n])
		records = records[n:]
	}
	if err != nil {
		err = fmt.Errorf("the store did not take a write to %s: %w", l.name, err)
		if l.failing.CompareAndSwap(nil, &storeFault{time.Now(), err}) {
			l.log.Error("cannot write to the store: check the disk under cachedir, or the servers of bus.store_url",
				"error", err)
		}
	} else if l.failing.Swap(nil) != nil {
		l.log.Warn("the store takes writes again")
	}
	for _, w := range writes {
		if w.done != nil {
			w.done <- err
		}
	}
}

func batchLength(records []Record) int {
	if len(records) <= plainLimit {
		return 1
	}
	size := 0
	for i, r := range records {
		size += len(r.Data)
		if i+1 == batchRecords || size >= batchBytes {
			return i + 1
		}
	}
	return len(records)
}

// commit stores records as one unit, and applies them.
func (l *Log) commit(ctx context.Context, records []Record) error {
	last, err := l.send(ctx, records)
	if err != nil {
		return err
	}
	first := last - uint64(len(records)) + 1
	l.applying.Lock()
	next := last > 0 && first == l.End()+1
	if next {
		for i := range records {
			records[i].Seq = first + uint64(i)
		}
		l.apply(records)
	}
	l.applying.Unlock()
	// Otherwise another master wrote in between, or an earlier write that seemed to fail did not.
	for start := time.Now(); !next; next = l.End() >= last {
		if err := l.catchUp(ctx); err != nil {
			return err
		}
		if l.End() < last && (time.Since(start) > sharedTimeout || !sleep.For(ctx, time.Millisecond)) {
			return errors.New("the records were acknowledged but cannot be read back")
		}
	}
	for _, r := range records {
		if r.Attachment != nil {
			r.Attachment.Committed(r)
		}
	}
	return nil
}

// send returns the position of the last record, or 0 if the batch proves to have been stored by an earlier try.
func (l *Log) send(ctx context.Context, records []Record) (uint64, error) {
	if broken := l.owner.options.Health.Err(); broken != nil {
		return 0, broken
	}
	if !l.shared {
		return l.sendOnce(ctx, records, "", 5*time.Minute)
	}
	// A commit can time out and still be stored, so every try carries the same message ids.
	dedupe := rpc.RandomHex(8)
	for start := time.Now(); ; {
		last, err := l.sendOnce(ctx, records, dedupe, 2*time.Second)
		var refusal *jetstream.APIError
		if errors.As(err, &refusal) && refusal.ErrorCode == codeDuplicateInBatch {
			return 0, nil
		}
		if err == nil || time.Since(start) > sharedTimeout || !sleep.For(ctx, 100*time.Millisecond) {
			return last, err
		}
	}
}

func (l *Log) sendOnce(ctx context.Context, records []Record, dedupe string, timeout time.Duration) (uint64, error) {
	batch := rpc.RandomHex(8)
	var msg *nats.Msg
	for i, r := range records {
		if msg != nil {
			if err := l.store.PublishMsg(msg); err != nil {
				return 0, err
			}
		}
		msg = &nats.Msg{Subject: l.ingest(r.Subject), Data: r.Data, Header: nats.Header{headerID: {r.ID.String()}}}
		if r.Sender != "" {
			msg.Header.Set(headerSender, rpc.Token(r.Sender))
		}
		if dedupe != "" {
			msg.Header.Set(jetstream.MsgIDHeader, dedupe+strconv.Itoa(i))
		}
		if len(records) > 1 {
			msg.Header.Set("Nats-Batch-Id", batch)
			msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
	}
	if len(records) > 1 {
		msg.Header.Set("Nats-Batch-Commit", "1")
	}
	ctx, cancel := l.owner.options.Health.while(ctx, timeout)
	defer cancel()
	reply, err := l.store.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return 0, cmp.Or(l.owner.options.Health.Err(), err)
	}
	var ack struct {
		Seq   uint64              `json:"seq"`
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return 0, fmt.Errorf("unreadable acknowledgement: %w", err)
	}
	if ack.Error != nil {
		return 0, ack.Error
	}
	return ack.Seq, nil
}
