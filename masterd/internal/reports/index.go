package reports

import (
	"bytes"
	"cmp"
	"context"
	"hash/crc32"
	"hash/maphash"
	"iter"
	"slices"
	"sync"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/cache"
)

// index sums up the records of CHANGES in memory, at 48 bytes each, so that a report reads only those that it shows.
// Of those from before the master's start it has as many as some report has asked for.
// Its lists are never changed in place.
type index struct {
	log *store.Log
	// outcomes has the latest packed outcomes by their hash, for the reports that look into all runs of a period.
	outcomes *cache.LRU[uint64, []byte]

	mu    sync.Mutex
	later []indexed

	loading sync.Mutex
	// earlier has the records after one number and through another, where later begins.
	earlier        []indexed
	after, through uint64
}

// The cached outcomes take at most outcomeCacheSize bytes, of which cacheOverhead for each is the cache's own.
const (
	outcomeCacheSize = 24 << 20
	cacheOverhead    = 128
)

func newIndex(log *store.Log) *index {
	x := &index{log: log, outcomes: cache.New[uint64, []byte](outcomeCacheSize)}
	log.Watch(func(r store.Record) {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.later = x.appendRun(runsAfter(x.later, log.Start()-1), r)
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

func (x *index) appendRun(runs []indexed, r store.Record) []indexed {
	var stored storedRun
	if r.Subject != runSubject || r.Decode(&stored) != nil {
		return runs
	}
	hash := maphash.Bytes(seed, stored.Outcome)
	if stored.Changes > 0 {
		x.outcomes.GetOrAdd(hash, bytes.Clone(stored.Outcome), len(stored.Outcome)+cacheOverhead)
	}
	return append(runs, indexed{
		seq: r.Seq, time: r.Time, minion: unique.Make(r.Sender), outcome: hash,
		job: crc32.ChecksumIEEE([]byte(stored.JID)), changes: int32(stored.Changes), failed: stored.Failed,
	})
}

// changedStates returns those of the outcome with a hash, if it is cached.
func (x *index) changedStates(hash uint64) (changed []subject.StateName, cached bool) {
	packed, cached := x.outcomes.Get(hash)
	if !cached {
		return nil, false
	}
	o, err := unpack(packed)
	return o.Changed, err == nil // reading the record names the damage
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
	x.earlier = runsAfter(x.earlier, expired)
	x.after = min(x.after, after)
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
		runs = x.appendRun(runs, r)
	}
	return runs, nil
}

// denseReads is how many wanted records within one read make that cheaper than asking for each.
const denseReads = 16

// fetch calls take with each of some records, in the order of the log. One that has just expired is left out.
func (x *index) fetch(ctx context.Context, seqs []uint64, take func(store.Record) error) error {
	slices.Sort(seqs)
	seqs = slices.Compact(seqs)
	for len(seqs) > 0 {
		records, err := x.readFrom(ctx, seqs)
		if err != nil || len(records) == 0 {
			return err
		}
		for _, r := range records {
			passed, wanted := slices.BinarySearch(seqs, r.Seq)
			seqs = seqs[passed:]
			if !wanted {
				continue
			}
			seqs = seqs[1:]
			if err := take(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFrom returns the first record at or after the first of some numbers, with those that follow if many are wanted.
func (x *index) readFrom(ctx context.Context, seqs []uint64) ([]store.Record, error) {
	if len(seqs) > denseReads && seqs[denseReads]-seqs[0] < store.ReadRecords {
		return x.log.Read(ctx, store.Everything, seqs[0]-1)
	}
	r, found, err := x.log.At(ctx, seqs[0])
	if !found {
		return nil, err
	}
	return []store.Record{r}, err
}
