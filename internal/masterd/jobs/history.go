package jobs

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

func (s *Service) decodeJob(r bus.Record) *bus.Job {
	var record bus.Job
	if err := r.Decode(&record); err != nil {
		s.warnings.Warn(s.log, "damaged", "skipped a damaged job record", "record", r.Subject, "error", err, "dropped", loglimit.DroppedRecord)
		return nil
	}
	record.Seq = r.Seq
	return &record
}

func validJID(jid bus.JID) bool { return wire.ValidID(jid) && jid != bus.AllJobs && len(jid) <= 128 }

// record reads a job's record from the log. It is nil for an unknown job.
func (s *Service) record(ctx context.Context, jid bus.JID) (*bus.Job, error) {
	var j job
	if !validJID(jid) {
		return nil, nil
	}
	for r, err := range s.jobRecords(ctx, jid) {
		if err != nil {
			return nil, err
		}
		if j.learn(s.decodeJob(r)); j.record != nil && j.record.Origin != "" {
			break
		}
	}
	return j.record, nil
}

// jobRecords yields the records of a job, or of bus.AllJobs: Natron's own, and then those from before the switch.
func (s *Service) jobRecords(ctx context.Context, jid bus.JID) iter.Seq2[bus.Record, error] {
	return func(yield func(bus.Record, error) bool) {
		for _, filter := range []string{bus.JobSubject(jid), bus.PastJobSubject(jid)} {
			for r, err := range s.node.Events.Scan(ctx, filter, 0) {
				if !yield(r, err) {
					return
				}
			}
		}
	}
}

const maxFollowTimeout = 30 * time.Second

func (s *Service) follow(ctx context.Context, request bus.FollowRequest) (bus.Page, error) {
	if !validJID(request.JID) {
		return bus.Page{}, nil
	}
	log := s.node.Returns
	var records []bus.Record
	var err error
	if request.Stored {
		log = s.node.Events
		records, err = log.Read(ctx, bus.AllReturnsOf(request.JID), request.After)
	} else {
		records, err = log.Await(ctx, bus.ReturnsOf(request.JID), request.After, min(request.Timeout, maxFollowTimeout))
	}
	page := log.Page(ctx, records, request.After, request.Brief)
	if err != nil || !s.node.Sites.Any() && !slices.ContainsFunc(page.Events, func(e bus.Event) bool { return e.Via != "" }) {
		return page, err
	}
	j, err := s.job(ctx, request.JID)
	if err != nil {
		return page, err
	}
	s.mu.Lock()
	record := j.record
	s.mu.Unlock()
	for _, e := range page.Events {
		page.Names = append(page.Names, s.node.Sites.NameOf(record, e))
	}
	return page, nil
}

// index holds the record of every stored job, less its minions. Reading them
// from the log means passing all returns, so that is done once, at the first listing.
type index struct {
	building sync.Mutex
	built    bool

	mu      sync.Mutex
	records map[bus.JID]bus.Job // nil until somebody lists
	first   uint64              // where the log began at the last pruning
}

func (x *index) add(record bus.Job) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.records != nil && x.records[record.JID].Origin == "" {
		record.Minions = nil
		x.records[record.JID] = record
	}
}

// prune drops the jobs that have left the log.
func (s *Service) prune(ctx context.Context) error {
	x := &s.index
	x.mu.Lock()
	empty := len(x.records) == 0
	x.mu.Unlock()
	if empty {
		return nil
	}
	first, err := s.node.Events.Start(ctx)
	x.mu.Lock()
	defer x.mu.Unlock()
	if first != x.first {
		x.first = first
		maps.DeleteFunc(x.records, func(_ bus.JID, record bus.Job) bool { return record.Seq < first })
	}
	return err
}

func (s *Service) list(ctx context.Context, _ bus.None) ([]bus.Job, error) {
	x := &s.index
	x.building.Lock()
	defer x.building.Unlock()
	if !x.built {
		x.mu.Lock()
		x.records = map[bus.JID]bus.Job{}
		x.mu.Unlock()
		for r, err := range s.jobRecords(ctx, bus.AllJobs) {
			if err != nil {
				return nil, err
			}
			if record := s.decodeJob(r); record != nil {
				x.add(*record)
			}
		}
		x.built = true
	}
	err := s.prune(ctx)
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.SortedFunc(maps.Values(x.records), func(a, b bus.Job) int { return strings.Compare(a.JID, b.JID) }), err
}
