package reports

import (
	"cmp"
	"context"
	"hash/crc32"
	"hash/maphash"
	"slices"
	"sync"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// index sums up the records of CHANGES in memory, at 48 bytes each, so that a report reads only those that it shows.
// It reaches back as far as some report has asked.
type index struct {
	log *store.Log

	mu sync.Mutex
	// It has the records after one number, and through another.
	after, through uint64
	runs           []indexed // never changed in place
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

// since returns the runs that lie after a number, in the order of the log.
func (x *index) since(ctx context.Context, after uint64) ([]indexed, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	expired, end := x.log.Start()-1, x.log.End()
	after = max(after, expired)
	if x.through < after || x.through == 0 {
		x.after, x.through, x.runs = after, after, nil
	}
	earlier, err := x.read(ctx, after, x.after)
	if err != nil {
		return nil, err
	}
	later, err := x.read(ctx, x.through, end)
	if err != nil {
		return nil, err
	}
	if len(earlier) > 0 {
		x.runs = slices.Concat(earlier, x.runs)
	}
	x.runs = append(runsAfter(x.runs, expired), later...)
	x.after, x.through = min(x.after, after), max(x.through, end)
	return runsAfter(x.runs, after), nil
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
		var stored storedRun
		if r.Subject == runSubject && r.Decode(&stored) == nil {
			runs = append(runs, indexed{
				seq: r.Seq, time: r.Time, minion: unique.Make(r.Sender), outcome: maphash.Bytes(seed, stored.Outcome),
				job: crc32.ChecksumIEEE([]byte(stored.JID)), changes: int32(stored.Changes), failed: stored.Failed,
			})
		}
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
