package rollouts

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/masterd/internal/runnerjob"
)

// The states of an orchestration are run by whoever serves its runner. This service keeps its journal, calls that
// runner once in each term, and fires its events.

const (
	// maxStarts bounds the terms of an orchestration that never gets compiled, as when that ends the master.
	maxStarts = 3
	// secretLife is how long a result that is not stored waits in memory for its caller.
	secretLife = time.Minute
	// copyTimeout is how long a result is waited for once its rollout has ended on another master.
	copyTimeout = 5 * time.Second
)

func (s *Service) orchestrate(ctx context.Context, call subject.RunnerCall) (subject.RunnerResult, error) {
	row := subject.Rollout{JID: call.JID, Caller: call.Caller}
	if err := s.create(ctx, row, request{Call: call}); err != nil {
		return subject.RunnerResult{}, err
	}
	if call.Async || call.Follows {
		return subject.RunnerResult{JID: call.JID, Pending: call.Follows}, nil
	}
	ended := s.await(ctx, call.JID, jobclient.RunnerTimeout, func() bool {
		row, _ = s.Rollouts.Get(call.JID)
		return row.Ended
	})
	if !ended {
		return subject.RunnerResult{}, rpc.Errorf(rpc.UnknownOutcome,
			"stopped waiting for the orchestration, which goes on: `salt-run jobs.lookup_jid %s` will show its result",
			call.JID)
	}
	return s.resultOf(ctx, row), nil
}

// resultOf returns the result of an orchestration that has ended.
func (s *Service) resultOf(ctx context.Context, row subject.Rollout) subject.RunnerResult {
	s.mu.Lock()
	result, held := s.results[row.JID]
	delete(s.results, row.JID)
	s.mu.Unlock()
	if held {
		return result
	}
	result = row.Result
	log := s.Events.Returns
	records, err := log.Await(ctx, subject.TagSubject("salt/run/"+row.JID+"/ret"), 0, copyTimeout)
	var ret subject.Event
	if len(records) > 0 {
		ret, err = s.Events.Decode(ctx, log, records[0])
	}
	fields, _ := wire.Split(ret.Data)
	result.Value = fields.Get("return")
	if err != nil || len(records) == 0 {
		result.Notes = append(result.Notes, "the orchestration has ended, but this master's store lacks its result")
	}
	return result
}

func (d *drive) runOrchestration(j journal) error {
	call := j.Call
	call.JID = d.jid
	call.Term = subject.Term{Number: d.term, Driver: d.self.Boot}
	job := runnerjob.New(call, d.cfg, d.self.Boot)
	if err := d.announce(job); err != nil {
		return err
	}
	result, err := d.work(j, call)
	if err != nil {
		return err
	}
	result.JID = d.jid
	if err := d.settle(); err != nil { // only the driver may say how it ended
		return err
	}
	if err := d.conclude(job, result); err != nil {
		return err
	}
	if result.Failed || job.Trims(result) {
		d.hold(result)
	}
	return d.finish(j, result)
}

// announce stores the orchestration's job and its new event, unless an earlier term has.
func (d *drive) announce(job *runnerjob.Job) error {
	if err := d.storeJob(job); err != nil {
		return err
	}
	return d.fireOnce(d.Events.Log, job.New())
}

// storeJob queues the job's record, unless that is in the store.
func (d *drive) storeJob(job *runnerjob.Job) error {
	_, stored, err := d.Events.Log.Last(d.ctx, subject.JobSubject(d.jid))
	if err == nil && !stored {
		d.Events.Log.Offer(job.Record())
	}
	return err
}

// work returns the result of the states. An error means that they are to be taken up again.
func (d *drive) work(j journal, call subject.RunnerCall) (subject.RunnerResult, error) {
	switch {
	case j.damage != nil:
		return jobclient.RunnerFailure(j.damage), nil
	case d.stale:
		return jobclient.RunnerFailure(fmt.Errorf(
			"no master has driven the orchestration for %v, so it was ended where it stood", staleAge)), nil
	case len(j.steps) == 0 && d.term > maxStarts:
		return jobclient.RunnerFailure(errors.New(
			"its master stopped each time that its files were rendered, so it is given up")), nil
	}
	ctx, cancel := context.WithTimeout(d.ctx, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.Runner(call.Function).Call(ctx, d.conn, call)
	if d.ctx.Err() != nil {
		return result, errTermOver
	}
	return result, err
}

// conclude fires the ret event, unless an earlier term has.
func (d *drive) conclude(job *runnerjob.Job, result subject.RunnerResult) error {
	// A long one may have outlived its job's record, without which no result is looked up.
	if err := d.storeJob(job); err != nil {
		return err
	}
	return d.fireOnce(d.Events.Returns, job.Ret(result))
}

// hold keeps for its caller a result that its ret event does not have as it is.
func (s *Service) hold(result subject.RunnerResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results[result.JID] = result
	time.AfterFunc(secretLife, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.results, result.JID)
	})
}

// driveOf returns a drive if it is still this master's.
func (s *Service) driveOf(jid subject.JID, term uint64) (*drive, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.drives[jid]
	if d == nil || d.term != term || d.ctx.Err() != nil {
		return nil, errTermOver
	}
	return d, nil
}

func (s *Service) recordStep(ctx context.Context, record subject.StepRecord) (verdict subject.StepVerdict, _ error) {
	d, err := s.driveOf(record.JID, record.Term)
	if err != nil {
		return verdict, err
	}
	if record.Starts {
		if by := s.controlOf(d.jid).StoppedBy; by != "" {
			return subject.StepVerdict{Refusal: by + " has cancelled it"}, nil
		}
		if verdict.Refusal, err = s.withdrawn(ctx, d.jid); verdict.Refusal != "" || err != nil {
			return verdict, err
		}
	}
	return verdict, d.append(record.Step)
}

func (s *Service) watchControl(ctx context.Context, query subject.ControlQuery) (control subject.Control, _ error) {
	d, err := s.driveOf(query.JID, query.Term)
	if err != nil {
		return control, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()
	s.await(ctx, d.jid, min(query.Timeout, maxFollowTimeout), func() bool {
		control = s.controlOf(d.jid)
		return !sameControl(control, query.Known)
	})
	if d.ctx.Err() != nil {
		return control, errTermOver
	}
	return control, nil
}

func (s *Service) lastRet(ctx context.Context, tag string) (*subject.Event, error) {
	record, found, err := s.Events.Returns.Last(ctx, subject.TagSubject(tag))
	if !found {
		return nil, err
	}
	ret, err := s.Events.Decode(ctx, s.Events.Returns, record)
	return &ret, err
}
