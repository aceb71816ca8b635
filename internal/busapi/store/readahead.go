package store

import (
	"slices"
	"sync"
)

const (
	readAheadBatches = 4
	// readAheadBytes is the size from which a batch is kept. A smaller one is cheap to read again.
	readAheadBytes = 32 << 10
)

// readAhead keeps the latest large reads of a history. A reader that unpacks records fills its page with a fraction
// of one read, and then asks for what follows that fraction.
type readAhead struct {
	mu      sync.Mutex
	batches []readBatch
}

type readBatch struct {
	filter  string
	records []Record
}

func (a *readAhead) keep(filter string, records []Record) {
	size := 0
	for _, r := range records {
		size += len(r.Data)
	}
	if size < readAheadBytes || len(records) < 2 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.batches = append(a.batches, readBatch{filter: filter, records: slices.Clone(records)})
	a.batches = slices.Delete(a.batches, 0, max(len(a.batches)-readAheadBatches, 0))
}

// rest returns what follows a number in a kept batch, or nil. It forgets a batch that has been read to its end.
func (a *readAhead) rest(filter string, after uint64) []Record {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.batches = slices.DeleteFunc(a.batches, func(b readBatch) bool {
		return b.filter == filter && b.records[len(b.records)-1].Seq == after
	})
	for _, b := range a.batches {
		if b.filter != filter {
			continue
		}
		if i := slices.IndexFunc(b.records, func(r Record) bool { return r.Seq == after }); i >= 0 {
			return slices.Clone(b.records[i+1:])
		}
	}
	return nil
}
