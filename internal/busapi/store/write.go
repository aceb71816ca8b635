package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// queueLength bounds the appends that wait for the writer; further ones block.
	queueLength = 16384
	// A batch ends at JetStream's limit on records, or past batchBytes.
	batchRecords = 1000
	batchBytes   = 4 << 20
	// No further write joins a batch past gatherRecords, or past gatherBytes, so that JetStream stages it in a buffer
	// of 1 MiB and not of 4.
	gatherRecords = 750
	gatherBytes   = 896 << 10
	// A wave of writes is waited for until it stops for gatherPause, and at most gatherPauses times.
	gatherPause  = 2 * time.Millisecond
	gatherPauses = 10
	// A wave that nobody waits for is gathered for up to gatherOffers, however it pauses.
	gatherOffers = 100 * time.Millisecond
	// An atomic batch costs four syncs and a plain message one, so up to plainLimit go one by one.
	plainLimit = 4
	// An outside cluster refuses a record that it has taken lately. Older ones a master has to have read.
	staleView = 10 * time.Second
	// A write that another master has got ahead of is made again at once, up to quickTries times.
	quickTries = 50
	// SharedTimeout covers the election of a new stream leader, which takes 4 to 8 s.
	SharedTimeout = 20 * time.Second
)

type write struct {
	records []Record
	done    chan error // nil if nobody waits
}

type storeFault struct {
	since time.Time
	err   error
}

// Append stores new records in order. When it returns nil they are on disk and the
// watchers have seen them. After an error some may be stored all the same.
func (l *Log) Append(ctx context.Context, records ...Record) error {
	return l.Enqueue(ctx, records...)()
}

// Enqueue gives records their place in line, and returns the wait that completes an Append.
func (l *Log) Enqueue(ctx context.Context, records ...Record) (wait func() error) {
	w := &write{records, make(chan error, 1)}
	limit := l.stream.MaxRecord()
	switch large := slices.IndexFunc(records, func(r Record) bool { return len(r.Data) > limit }); {
	case large >= 0:
		r := records[large]
		w.done <- fmt.Errorf("the record %s has %d bytes, over the store's limit of %d", r.Subject, len(r.Data), limit)
	case l.queue == nil:
		w.done <- l.commitAll(ctx, slices.Clone(records))
	default:
		select {
		case l.queue <- w:
		case <-ctx.Done():
		}
	}
	return func() error {
		select {
		case err := <-w.done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Offer is Append for a caller that cannot wait. If the queue is full, the records are dropped and that is logged.
func (l *Log) Offer(records ...Record) {
	if l.queue == nil {
		_ = l.Append(context.Background(), records...) // it logs a failure
		return
	}
	select {
	case l.queue <- &write{records: records}:
	default:
		l.owner.warnings.Warn(l.log, "full "+l.config.Name,
			"the store cannot keep up, so records that nobody waits for are dropped", "subject", records[0].Subject,
			"dropped", loglimit.DroppedRecord)
	}
}

// writeLoop commits until stop closes and the queue is empty.
func (l *Log) writeLoop(ctx context.Context, stop <-chan struct{}) {
	maintain := time.NewTicker(l.maintenanceInterval())
	defer maintain.Stop()
	for {
		var retry <-chan time.Time
		if l.failing.Load() != nil {
			retry = time.After(time.Second)
		}
		select {
		case w := <-l.queue:
			l.commitQueued(ctx, w)
			if l.index != nil && l.index.overfull() {
				l.Maintain(ctx)
			}
		case <-maintain.C:
			l.Maintain(ctx)
		case <-retry: // find out when the store works again, even if nobody asks
			l.commitQueued(ctx, &write{records: []Record{{Subject: voidSubject}}})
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
	size, pauses, awaited := 0, 0, false
	offersDue := time.After(gatherOffers)
	for w := first; ; {
		writes = append(writes, w)
		records = append(records, w.records...)
		awaited = awaited || w.done != nil
		for _, r := range w.records {
			size += len(r.Data)
		}
		if len(records) >= gatherRecords || size >= gatherBytes {
			return writes, records
		}
		inWave := len(l.queue) == 0 && len(writes) > plainLimit
		if inWave && !awaited {
			select {
			case w = <-l.queue:
				continue
			case <-offersDue:
				return writes, records
			}
		}
		if inWave && pauses < gatherPauses {
			pauses++
			time.Sleep(gatherPause)
		}
		if len(l.queue) == 0 {
			return writes, records
		}
		w = <-l.queue
	}
}

func (l *Log) commitQueued(ctx context.Context, first *write) {
	writes, records := l.gather(first)
	err := l.commitAll(ctx, records)
	for _, w := range writes {
		if w.done != nil {
			w.done <- err
		}
	}
}

func (l *Log) commitAll(ctx context.Context, records []Record) (err error) {
	l.renewWriter()
	for i := range records {
		if records[i].ID.Boot == "" {
			l.stamp(&records[i])
		}
	}
	for len(records) > 0 && err == nil {
		n := BatchLength(records)
		err = l.commit(ctx, records[:n])
		records = records[n:]
	}
	if err == nil {
		if l.failing.Swap(nil) != nil {
			l.log.Warn("the store takes writes again")
		}
		return nil
	}
	err = fmt.Errorf("the store did not take a write to %s: %w", l.Name(), err)
	fault, earlier := &storeFault{time.Now(), err}, l.failing.Load()
	if earlier != nil {
		fault.since = earlier.since
	}
	if l.failing.Store(fault); earlier == nil || earlier.err.Error() != err.Error() {
		l.log.Error("cannot write to the store: check the disk under cachedir, or the servers of bus.store_url",
			"error", err)
	}
	return err
}

// stamp makes a record this master's own. A time or a tick that it has already stays.
func (l *Log) stamp(r *Record) {
	w := l.writer.Load()
	r.ID = RecordID{Boot: w.boot, N: w.given.Add(1)}
	r.Born = l.clock.Age().minus(r.Age)
	if r.Time == 0 {
		r.Time = TickOf(l.clock.Wall())
	}
	if r.Tick == 0 && l.config.Latest {
		r.Tick = l.clock.Now()
	}
}

// Reserve returns an id that Append gives to no record. Masters that share it can each store
// a record under it, with Under. Every log then keeps the first that it gets.
func (l *Log) Reserve() RecordID {
	w := l.writer.Load()
	return RecordID{Boot: w.boot + reservedMark, N: w.reserved.Add(1)}
}

// Under returns a new record with an id from Reserve.
func (l *Log) Under(id RecordID, r Record) Record {
	r.ID, r.Born, r.Time = id, l.clock.Age(), TickOf(l.clock.Wall())
	return r
}

// BatchLength returns how many of the records go into the next Append of a stream.
func BatchLength(records []Record) int {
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

// commit stores those of the records that the log lacks, as one unit, and applies them.
// Whatever goes wrong, it reads what the stream really has and decides anew, so no record is stored twice.
func (l *Log) commit(ctx context.Context, records []Record) error {
	var tried []Record
	for try, deadline := 1, l.clock.Uptime()+SharedTimeout; ; try++ {
		fresh, err := l.attempt(ctx, records)
		if tried == nil {
			tried = fresh
		}
		if err == nil {
			l.announce(tried)
			return nil
		}
		l.unsure = true
		refused := errors.Is(err, ErrMoved) || errors.Is(err, ErrRepeated)
		if !l.owner.options.Shared || l.clock.Uptime() > deadline || ctx.Err() != nil ||
			errors.Is(err, ErrRewound) {
			return err
		}
		if l.queue != nil && (!refused || try > quickTries) {
			sleep.For(ctx, 100*time.Millisecond)
		}
	}
}

func (l *Log) attempt(ctx context.Context, records []Record) (fresh []Record, err error) {
	if err := l.owner.options.Health.Err(); err != nil {
		return nil, err
	}
	if l.unsure || l.owner.options.Shared && l.clock.Uptime()-time.Duration(l.caughtUp.Load()) > staleView {
		if err := l.CatchUp(ctx); err != nil {
			return nil, err
		}
		l.unsure = false
	}
	end := l.End()
	fresh, exact := l.contents.admit(records)
	if len(fresh) == 0 {
		return nil, nil
	}
	l.skipUnwritten(fresh)
	expected := end
	if !exact || !l.owner.options.Shared {
		expected = AnyEnd
	}
	last, err := l.stream.Append(ctx, fresh, expected)
	if errors.Is(err, ErrRepeated) && l.config.Latest {
		// An earlier try has been stored. Its records may have been replaced since, so they cannot be looked for.
		return fresh, l.CatchUp(ctx)
	}
	if err != nil {
		return fresh, err
	}
	if last <= end {
		return fresh, l.wentBack()
	}
	if !l.applyOwn(fresh, last) {
		return fresh, l.CatchUp(ctx) // another master has written in between
	}
	return fresh, nil
}

// skipUnwritten has this master's next record account for the ids of the writes that failed.
func (l *Log) skipUnwritten(records []Record) {
	w := l.writer.Load()
	i := slices.IndexFunc(records, func(r Record) bool { return r.ID.Boot == w.boot })
	if written := w.written.Load(); i >= 0 && l.index != nil && records[i].ID.N > written {
		records[i].Skips = records[i].ID.N - written - 1
	}
}

// applyOwn spares reading back records that directly follow the applied ones, and reports whether these do.
func (l *Log) applyOwn(records []Record, last uint64) bool {
	l.applying.Lock()
	defer l.applying.Unlock()
	first := last - uint64(len(records)) + 1
	if first > l.End()+1 {
		return false
	}
	for i := range records {
		records[i].Seq = first + uint64(i)
	}
	l.apply(records)
	return true
}

func (l *Log) announce(records []Record) {
	if announce := l.onNews.Load(); announce != nil {
		for _, r := range records {
			if r.News {
				(*announce)(r)
			}
		}
	}
}
