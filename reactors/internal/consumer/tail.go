package consumer

import (
	"context"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"sync"
)

// The newest records stay in memory, so that many consumers which keep up cost the store nothing.
const (
	tailRecords = 4096
	tailBytes   = 2 << 20
)

type entry struct {
	store.Record
	tag string
}

type tail struct {
	log    *store.Log
	suffix string // of the names of its cursors

	mu      sync.Mutex
	entries []entry // never changed in place
	bytes   int
	end     place
	grown   chan struct{} // nil while nobody waits
}

// place is a record and its position. A stream that no longer has the one at the other has been replaced or cut.
type place struct {
	Seq uint64         `msgpack:"seq"`
	ID  store.RecordID `msgpack:"id"`
}

func newTail(log *store.Log, suffix string) *tail {
	t := &tail{log: log, suffix: suffix}
	log.Watch(t.add)
	return t
}

func (t *tail) add(r store.Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Seq != t.end.Seq+1 {
		t.entries, t.bytes = nil, 0
	}
	t.entries = append(t.entries, entry{r, subject.TagOf(r)})
	t.bytes += len(r.Data)
	t.end = place{r.Seq, r.ID}
	for len(t.entries) > tailRecords || t.bytes > tailBytes {
		t.bytes -= len(t.entries[0].Data)
		t.entries = t.entries[1:]
	}
	if t.grown != nil {
		close(t.grown)
		t.grown = nil
	}
}

// read returns the next entries after a position, and how many before them have expired.
// If there are none, grown closes at the next.
func (t *tail) read(
	ctx context.Context, after uint64,
) (entries []entry, expired uint64, grown <-chan struct{}, err error) {
	t.mu.Lock()
	if t.grown == nil {
		t.grown = make(chan struct{})
	}
	held := t.entries
	end := max(t.end.Seq, t.log.End())
	grown = t.grown
	t.mu.Unlock()
	if after >= end {
		return nil, 0, grown, nil
	}
	if len(held) > 0 && after+1 >= held[0].Seq {
		return held[min(after+1-held[0].Seq, uint64(len(held))):], 0, grown, nil
	}
	records, err := t.log.Read(ctx, store.Everything, after)
	if err != nil {
		return nil, 0, nil, err
	}
	for _, r := range records {
		entries = append(entries, entry{r, subject.TagOf(r)})
	}
	expired, err = t.log.Expired(ctx, after, records)
	return entries, expired, grown, err
}

func (t *tail) last() place {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.end
}
