package jobs

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

func (s *Service) decodeJob(r store.Record) *subject.Job {
	var record subject.Job
	if err := r.Decode(&record); err != nil {
		s.warnings.Warn(s.log, "damaged", "skipped a damaged job record", "record", r.Subject, "error", err,
			"dropped", loglimit.DroppedRecord)
		return nil
	}
	record.Seq = r.Seq
	return &record
}

func validJID(jid subject.JID) bool {
	return wire.ValidID(jid) && jid != subject.AllJobs && len(jid) <= 128
}

// record reads a job's record from the log. It is nil for an unknown job.
func (s *Service) record(ctx context.Context, jid subject.JID) (*subject.Job, error) {
	var j job
	if !validJID(jid) {
		return nil, nil
	}
	for r, err := range s.jobRecords(ctx, jid) {
		if err != nil {
			return nil, err
		}
		j.learn(s.decodeJob(r))
		if j.record != nil && j.record.Origin != "" {
			break
		}
	}
	return j.record, nil
}

// jobRecords yields the records of a job, or of subject.AllJobs: Natron's own, and then those from before the switch.
func (s *Service) jobRecords(ctx context.Context, jid subject.JID) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for _, filter := range []string{subject.JobSubject(jid), subject.PastJobSubject(jid)} {
			for r, err := range s.Events.Log.Scan(ctx, filter, 0) {
				if !yield(r, err) {
					return
				}
			}
		}
	}
}

const maxFollowTimeout = 30 * time.Second

func (s *Service) follow(ctx context.Context, request subject.FollowRequest) (subject.Page, error) {
	if !validJID(request.JID) {
		return subject.Page{}, nil
	}
	log := s.Events.Returns
	var records []store.Record
	var err error
	if request.Stored {
		log = s.Events.Log
		records, err = log.Read(ctx, subject.AllReturnsOf(request.JID), request.After)
	} else {
		records, err = log.Await(ctx, subject.ReturnsOf(request.JID), request.After,
			min(request.Timeout, maxFollowTimeout))
	}
	page := s.pageOf(ctx, log, records, request)
	if err != nil || !s.Sites.Any() && !slices.ContainsFunc(page.Events, func(e subject.Event) bool {
		return e.Via != ""
	}) {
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
		page.Names = append(page.Names, s.Sites.NameOf(record, e))
	}
	return page, nil
}

// packedPageBytes is where a page of packed returns ends. One return may be any size.
const packedPageBytes = 1 << 20

// pageOf reads the returns among records.
func (s *Service) pageOf(
	ctx context.Context, log *store.Log, records []store.Record, request subject.FollowRequest,
) subject.Page {
	if !request.Packed {
		return s.Events.Page(ctx, log, records, request.After, request.Brief)
	}
	page, size := subject.Page{Cursor: request.After}, 0
	add := func(e subject.Event, packed bool) {
		page.Events = append(page.Events, e)
		page.Packed = append(page.Packed, packed)
		size += len(e.Data)
	}
	for i := 0; i < len(records) && size <= packedPageBytes; i++ {
		r := records[i]
		page.Cursor = r.Seq
		if envelope, err := subject.OpenEnvelope(r.Data); err == nil && envelope.Parts.Subject == "" {
			add(envelope.Event(r.ID, envelope.Packed), true)
			continue
		}
		whole := s.Events.Page(ctx, log, records[i:i+1], 0, request.Brief)
		page.Lost = append(page.Lost, whole.Lost...)
		for _, e := range whole.Events {
			add(e, false)
		}
	}
	return page
}
