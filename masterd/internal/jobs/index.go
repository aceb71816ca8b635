package jobs

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// A page of a listing ends with maxListed jobs, or once their arguments and targets exceed maxListedBytes.
const (
	maxListed      = 256
	maxListedBytes = 1 << 20
)

// index holds the record of every stored job, less its minions. Reading them
// from the log means passing all returns, so that is done once, at the first listing.
type index struct {
	building sync.Mutex
	built    bool

	mu       sync.Mutex
	records  map[subject.JID]subject.Job // nil until somebody lists
	order    []subject.JID               // of records
	unsorted bool
	first    uint64 // where the log began at the last pruning
}

func (x *index) add(record subject.Job) {
	x.mu.Lock()
	defer x.mu.Unlock()
	held, known := x.records[record.JID]
	if x.records == nil || held.Origin != "" {
		return
	}
	record.Minions, record.Homes = nil, nil
	x.records[record.JID] = record
	if !known {
		x.unsorted = x.unsorted || len(x.order) > 0 && record.JID < x.order[len(x.order)-1]
		x.order = append(x.order, record.JID)
	}
}

// prune drops the jobs that lie before the log's first record.
func (x *index) prune(first uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if first == x.first {
		return
	}
	x.first = first
	x.order = slices.DeleteFunc(x.order, func(jid subject.JID) bool {
		gone := x.records[jid].Seq < first
		if gone {
			delete(x.records, jid)
		}
		return gone
	})
}

// page returns the jobs that follow a cursor.
func (x *index) page(cursor subject.JobCursor) []subject.Job {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unsorted {
		slices.Sort(x.order)
		x.unsorted = false
	}
	at, found := slices.BinarySearch(x.order, cursor.Past)
	var jids iter.Seq2[int, subject.JID]
	switch {
	case cursor.NewestFirst && cursor.Past == "":
		jids = slices.Backward(x.order)
	case cursor.NewestFirst:
		jids = slices.Backward(x.order[:at])
	case found:
		jids = slices.All(x.order[at+1:])
	default:
		jids = slices.All(x.order[at:])
	}
	page, size := make([]subject.Job, 0, min(len(x.order), maxListed)), 0
	for _, jid := range jids {
		job := x.records[jid]
		page = append(page, job)
		size += len(job.Args) + len(job.Extra) + len(job.Target.Expression)
		if len(page) == maxListed || size > maxListedBytes {
			break
		}
	}
	return page
}

func (s *Service) list(ctx context.Context, cursor subject.JobCursor) ([]subject.Job, error) {
	if err := s.buildIndex(ctx); err != nil {
		return nil, err
	}
	s.index.prune(s.Events.Log.Start())
	return s.index.page(cursor), nil
}

func (s *Service) buildIndex(ctx context.Context) error {
	x := &s.index
	x.building.Lock()
	defer x.building.Unlock()
	if x.built {
		return nil
	}
	x.mu.Lock()
	x.records, x.order = map[subject.JID]subject.Job{}, nil
	x.mu.Unlock()
	for r, err := range s.jobRecords(ctx, subject.AllJobs) {
		if err != nil {
			return err
		}
		if record := s.decodeJob(r); record != nil {
			x.add(*record)
		}
	}
	x.built = true
	return nil
}
