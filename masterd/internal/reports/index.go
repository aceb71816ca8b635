package reports

import (
	"cmp"
	"context"
	"hash/crc32"
	"hash/maphash"
	"iter"
	"slices"
	"sync"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// index sums up the records of CHANGES in memory, at 48 bytes each, so that a report reads only those that it shows.
// Of those from before the master's start it has as many as some report has asked for.
// Its lists are never changed in place.
type index struct {
	log *store.Log

	mu    sync.Mutex
	later []indexed

	loading sync.Mutex
	// earlier has the records after one number and through another, where later begins.
	earlier        []indexed
	after, through uint64
}

func newIndex(log *store.Log) *index {
	x := &index{log: log}
	log.Watch(func(r store.Record) {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.later = appendRun(runsAfter(x.later, log.Start()-1), r)
	})
	x.through = log.End()
	x.after = x.through
	return x
}

// indexed is one record of CHANGES.
type indexed struct {
	seq    uint64
	time   store.Tick
	minion unique.Handle[string]
	// outcome and job are hashes.
	outcome uint64
	job     uint32
	changes int32
	failed  bool
}

var seed = maphash.MakeSeed()

func appendRun(runs []indexed, r store.Record) []indexed {
	var stored storedRun
	if r.Subject != runSubject || r.Decode(&stored) != nil {
		return runs
	}
	return append(runs, indexed{
		seq: r.Seq, time: r.Time, minion: unique.Make(r.Sender), outcome: maphash.Bytes(seed, stored.Outcome),
		job: crc32.ChecksumIEEE([]byte(stored.JID)), changes: int32(stored.Changes), failed: stored.Failed,
	})
}

// since returns the runs that lie after a number, in the order of the log.
func (x *index) since(ctx context.Context, after uint64) (iter.Seq[*indexed], error) {
	x.loading.Lock()
	defer x.loading.Unlock()
	expired := x.log.Start() - 1
	after = max(after, expired)
	read, err := x.read(ctx, after, x.after)
	if err != nil {
		return nil, err
	}
	x.earlier, x.after = runsAfter(x.earlier, expired), min(x.after, after)
	if len(read) > 0 || len(x.earlier) == 0 { // the latter frees what has expired
		x.earlier = slices.Concat(read, x.earlier)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	lists := [][]indexed{runsAfter(x.earlier, after), runsAfter(x.later, max(after, x.through))}
	return func(yield func(*indexed) bool) {
		for _, list := range lists {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}, nil
}

func runsAfter(runs []indexed, after uint64) []indexed {
	i, _ := slices.BinarySearchFunc(runs, after+1, func(r indexed, seq uint64) int { return cmp.Compare(r.seq, seq) })
	return runs[i:]
}

func (x *index) read(ctx context.Context, after, through uint64) (runs []indexed, _ error) {
	if after >= through {
		return nil, nil
	}
	for r, err := range x.log.Scan(ctx, store.Everything, after) {
		if err != nil || r.Seq > through {
			return runs, err
		}
		runs = appendRun(runs, r)
	}
	return runs, nil
}

// denseReads is how many wanted records within one read make that cheaper than asking for each.
const denseReads = 16

// fetch calls take with each of some records, in the order of the log. One that has just expired is left out.
func (x *index) fetch(ctx context.Context, seqs []uint64, take func(store.Record) error) error {
	slices.Sort(seqs)
	for seqs = slices.Compact(seqs); len(seqs) > 0; {
		records := make([]store.Record, 1)
		var err error
		if len(seqs) > denseReads && seqs[denseReads]-seqs[0] < store.ReadRecords {
			records, err = x.log.Read(ctx, store.Everything, seqs[0]-1)
		} else {
			records[0], _, err = x.log.At(ctx, seqs[0])
		}
		if err != nil || len(records) == 0 || records[0].Seq == 0 {
			return err
		}
		for _, r := range records {
			for ; len(seqs) > 0 && seqs[0] <= r.Seq && err == nil; seqs = seqs[1:] {
				if seqs[0] == r.Seq {
					err = take(r)
				}
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
