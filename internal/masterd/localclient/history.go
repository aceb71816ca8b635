package localclient

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/throttle"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/wire"
)

// History is stored in appends of about so many records or bytes, so that live returns get their turn in between.
const (
	historyRecords = 500
	historyBytes   = 512 << 10
)

type cachedJob struct {
	jid     bus.JID
	folder  string
	started time.Time
}

// takeInHistory stores the jobs that salt-master has run and the store lacks. Salt's files stay as they are.
func (s *Service) takeInHistory(ctx context.Context) error {
	jobs, err := s.newToTheStore(ctx)
	if len(jobs) == 0 {
		return err
	}
	// The newest first, since history may fill only half of the store.
	slices.SortFunc(jobs, func(a, b cachedJob) int { return b.started.Compare(a.started) })
	h := history{Service: s}
	for i, job := range jobs {
		if room := s.cfg.Bus.MaxSize << 19; room > 0 && h.stored+h.size > room {
			s.log.Warn("left out the oldest of Salt's jobs: raise bus.max_size and restart to take them in", "jobs", len(jobs)-i)
			jobs = jobs[:i]
			break
		}
		if failed := h.add(ctx, job); failed != nil {
			return failed
		}
	}
	if failed := h.flush(ctx); failed != nil {
		return failed
	}
	s.log.Info("took in Salt's job history", "jobs", len(jobs))
	return err
}

// newToTheStore also picks up the copies of an earlier run.
func (s *Service) newToTheStore(ctx context.Context) (jobs []cachedJob, err error) {
	folders, err := s.cache.folders()
	for _, folder := range folders {
		load, unreadable := readLoad(folder)
		info, failed := os.Stat(filepath.Join(folder, loadFile))
		if unreadable = cmp.Or(unreadable, failed); unreadable != nil {
			s.skip(unreadable)
			continue
		}
		job := cachedJob{value.Str(load.Get("jid").Value()), folder, info.ModTime()}
		switch {
		case load.Has(copyMark):
			s.copies.add(job.jid, job.started)
		case load.Has("jid") && !s.expired(job.started):
			jobs = append(jobs, job)
		}
	}
	if len(jobs) == 0 {
		return nil, err
	}
	stored, failed := bus.ListJobs.Call(ctx, s.conn, bus.None{})
	if failed != nil {
		return nil, failed
	}
	// One that is known only from a late return of a minion lacks its target and the other returns.
	whole := map[bus.JID]bool{}
	for _, job := range stored {
		whole[job.JID] = job.Origin != ""
	}
	return slices.DeleteFunc(jobs, func(job cachedJob) bool { return whole[job.jid] }), err
}

// skip reports a file that is left out. Salt leaves folders without files for jobs that never started or returned.
func (s *Service) skip(err error) {
	if !errors.Is(err, os.ErrNotExist) {
		s.warnings.Warn(s.log, "history", "skipped a file of Salt's job cache", "error", err, "dropped", throttle.DroppedRecord)
	}
}

// history gathers records for the store.
type history struct {
	*Service
	records      []bus.Record
	size, stored int
}

func (h *history) add(ctx context.Context, cached cachedJob) error {
	load, err := readLoad(cached.folder)
	entries, failed := os.ReadDir(cached.folder)
	if err = cmp.Or(err, failed); err != nil {
		h.skip(err)
		return nil
	}
	job := pastJob(cached.jid, load)
	for _, entry := range entries {
		if isMinionList(entry.Name()) {
			ids, _ := read(cached.folder, entry.Name()) // the returns still name those that answered
			for _, id := range ids.Items() {
				job.Minions = append(job.Minions, string(id.Bytes()))
			}
		} else if !entry.IsDir() {
			continue
		} else if result, err := readReturn(cached.folder, entry.Name()); err != nil {
			h.skip(err)
		} else {
			result.Set("id", entry.Name())
			result.Set("jid", job.JID)
			result.Set("fun", job.Function)
			if err := h.gather(ctx, h.node.PastReturnRecords(job.JID, entry.Name(), result)...); err != nil {
				return err
			}
		}
	}
	slices.Sort(job.Minions)
	job.Minions = slices.Compact(job.Minions)
	// The job comes last, so that one which was cut short is taken in again.
	return h.gather(ctx, bus.NewRecord(bus.PastJobSubject(job.JID), job))
}

func pastJob(jid bus.JID, load wire.Fields) bus.Job {
	args := load.Get("arg")
	if args.IsNil() {
		args = load.Get("fun_args")
	}
	if len(args) > bus.MaxRecord/2 {
		args = wire.Marshal([]any{"VALUE_TRIMMED"})
	}
	job := bus.Job{
		JID: jid, Origin: bus.SaltMaster, Caller: bus.Caller{User: load.Text("user")}, Function: load.Get("fun"), Args: args,
		Target: bus.Target{Expression: load.Get("tgt"), Type: load.Text("tgt_type")},
	}
	kwargs, _ := wire.Split(load.Get("kwargs"))
	for _, holder := range []wire.Fields{kwargs, load} {
		if holder.Has("metadata") {
			job.Extra = wire.Marshal(value.NewDict("metadata", holder.Get("metadata")))
		}
	}
	return job
}

func (h *history) gather(ctx context.Context, records ...bus.Record) error {
	for _, r := range records {
		h.records, h.size = append(h.records, r), h.size+len(r.Data)
	}
	if len(h.records) < historyRecords && h.size < historyBytes {
		return nil
	}
	return h.flush(ctx)
}

func (h *history) flush(ctx context.Context) error {
	records := h.records
	if h.records, h.size, h.stored = nil, 0, h.stored+h.size; len(records) == 0 {
		return nil
	}
	return h.node.Events.Append(ctx, records...)
}
