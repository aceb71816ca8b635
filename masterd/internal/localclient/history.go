package localclient

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// History is stored in appends of about so many records or bytes, so that live returns get their turn in between.
const (
	historyRecords = 500
	historyBytes   = 512 << 10
)

type cachedJob struct {
	jid     subject.JID
	folder  string
	started time.Time
}

// takeInHistory stores the jobs that salt-master has run and the store lacks. Salt's files stay as they are.
func (s *Service) takeInHistory(ctx context.Context) error {
	jobs, err := s.newToTheStore(ctx)
	if len(jobs) == 0 {
		return err
	}
	taken, failed := s.takeInNewest(ctx, jobs)
	if failed == nil && taken > 0 {
		s.log.Info("took in Salt's job history", "jobs", taken)
	}
	return cmp.Or(failed, err)
}

// takeInNewest adds up to half of bus.max_size to the store. Jobs that are older than all it holds only fill it up to
// that half: otherwise each start would take in more of them, or those that the store has dropped, and push newer ones
// out.
func (s *Service) takeInNewest(ctx context.Context, jobs []cachedJob) (taken int, err error) {
	_, used, err := s.Events.Log.Size(ctx)
	since, failed := s.Events.Log.Since(ctx)
	if err = cmp.Or(err, failed); err != nil {
		return 0, err
	}
	slices.SortFunc(jobs, func(a, b cachedJob) int { return b.started.Compare(a.started) })
	h, half := history{Service: s}, s.cfg.Bus.MaxSize<<19
	for i, job := range jobs {
		capacity := half - h.stored - h.size
		size := storedSize(job.folder)
		if job.started.Before(since) {
			capacity -= int(used)
		}
		if size > half {
			s.log.Warn("left out a job of Salt's that alone would fill over half of the store: "+
				"raise bus.max_size and restart to take it in", "jid", job.jid, "bytes", size)
			continue
		} else if size > capacity {
			s.log.Warn("left out the oldest of Salt's jobs: raise bus.max_size and restart to take them in",
				"jobs", len(jobs)-i)
			break
		}
		if err := h.add(ctx, job); err != nil {
			return taken, err
		}
		taken++
	}
	return taken, h.flush(ctx)
}

// storedSize estimates what a job will take in the store. What cannot be read is reported when it is taken in.
func storedSize(folder string) int {
	size := 2 * store.RecordOverhead
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(folder, entry.Name(), returnFile)); err == nil && info.Size() <= maxFile {
			size += int(info.Size()) + 2*store.RecordOverhead
		}
	}
	return size
}

// newToTheStore also picks up the copies of an earlier run.
func (s *Service) newToTheStore(ctx context.Context) (jobs []cachedJob, err error) {
	folders, err := s.cache.folders()
	for _, folder := range folders {
		load, unreadable := readLoad(folder)
		info, failed := os.Stat(filepath.Join(folder, loadFile))
		unreadable = cmp.Or(unreadable, failed)
		if unreadable != nil {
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
	// One that is known only from a late return of a minion lacks its target and the other returns.
	whole := map[subject.JID]bool{}
	for job, err := range jobclient.Jobs(ctx, s.conn, subject.JobCursor{}) {
		if err != nil {
			return nil, err
		}
		whole[job.JID] = job.Origin != ""
	}
	return slices.DeleteFunc(jobs, func(job cachedJob) bool { return whole[job.jid] }), err
}

// skip reports a file that is left out. Salt leaves folders without files for jobs that never started or returned.
func (s *Service) skip(err error) {
	if !errors.Is(err, os.ErrNotExist) {
		s.warnings.Warn(s.log, "history", "skipped a file of Salt's job cache", "error", err,
			"dropped", loglimit.DroppedRecord)
	}
}

// history gathers records for the store.
type history struct {
	*Service
	records      []store.Record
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
			if err := h.gather(ctx, h.Events.PastReturnRecords(job.JID, entry.Name(), result)...); err != nil {
				return err
			}
		}
	}
	slices.Sort(job.Minions)
	job.Minions = slices.Compact(job.Minions)
	// The job comes last, so that one which was cut short is taken in again.
	return h.gather(ctx, store.NewRecord(subject.PastJobSubject(job.JID), job))
}

func pastJob(jid subject.JID, load wire.Fields) subject.Job {
	args := load.Get("arg")
	if args.IsNil() {
		args = load.Get("fun_args")
	}
	if len(args) > store.MaxRecord/2 {
		args = wire.Marshal([]any{"VALUE_TRIMMED"})
	}
	job := subject.Job{
		JID: jid, Origin: subject.SaltMaster, Caller: subject.Caller{User: load.Text("user")},
		Function: load.Get("fun"), Args: args,
		Target: subject.Target{Expression: load.Get("tgt"), Type: load.Text("tgt_type")},
	}
	kwargs, _ := wire.Split(load.Get("kwargs"))
	for _, holder := range []wire.Fields{kwargs, load} {
		if holder.Has("metadata") {
			job.Extra = wire.Marshal(value.NewDict("metadata", holder.Get("metadata")))
		}
	}
	return job
}

func (h *history) gather(ctx context.Context, records ...store.Record) error {
	for _, r := range records {
		h.records = append(h.records, r)
		h.size += len(r.Data) + 2*store.RecordOverhead
	}
	if len(h.records) < historyRecords && h.size < historyBytes {
		return nil
	}
	return h.flush(ctx)
}

func (h *history) flush(ctx context.Context) error {
	records := h.records
	h.stored += h.size
	h.records, h.size = nil, 0
	if len(records) == 0 {
		return nil
	}
	return h.Events.Log.Append(ctx, records...)
}
