package access

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// jobEnd says whether a job has ended, and what is known of that.
type jobEnd struct {
	ended bool
	// event is the data of its done event, or of a runner's ret event, or nil.
	event wire.Fields
	// absent is the result of a minion that has no return, and that the event does not name. remark explains it.
	absent subject.Result
	remark string
}

const notKept = "job_cache is off, so a return is kept for only a few minutes"

// endOf takes the status of the job's rollout, if it is one.
func (s *Service) endOf(ctx context.Context, j *job, rollout *subject.RolloutStatus) (jobEnd, error) {
	event, err := s.endEvent(ctx, j)
	if err != nil {
		return jobEnd{}, err
	}
	open := jobEnd{event: event, absent: subject.ResultWaiting}
	ended := jobEnd{ended: true, event: event, absent: subject.ResultSilent}
	if !s.cfg.JobCache {
		ended.absent, ended.remark = subject.ResultUnknown, notKept
	}
	_, site := subject.Split(j.Caller.User)
	_, fromBelow := s.Sites.Get(site)
	// No master waits for a job from Salt's cache, or for one that is known only from its result.
	reported := j.Origin == subject.SaltMaster || j.Origin == "" && !fromBelow
	switch {
	case rollout != nil && !rollout.Ended:
		return open, nil
	case event != nil, rollout != nil, reported:
		return ended, nil
	case j.form == "" && s.cfg.JobDoneEvents:
		return open, nil
	}
	age, err := s.ageOf(ctx, j)
	masterGone := j.Origin != "" && !s.Members.Alive(j.Origin)
	switch {
	case j.form == "" && age > max(j.Timeout, 2*s.cfg.Timeout):
		ended.absent = subject.ResultUnknown
		ended.remark = "job_done_events is off, so no master asks whether it is still running"
	case j.form == "":
		return open, err
	case !s.cfg.JobCache && (masterGone || age > store.TransientAge):
	case masterGone:
		ended.remark = "the master that ran it has stopped or is out of reach, and no result has come: it may be half done"
	default:
		return open, err
	}
	return ended, err
}

func (s *Service) ageOf(ctx context.Context, j *job) (time.Duration, error) {
	record, found, err := s.Events.Log.Last(ctx, subject.JobSubject(j.JID))
	if !found {
		return 0, err
	}
	return s.Events.Log.AgeOf(record).Total(), nil
}

func (s *Service) endEvent(ctx context.Context, j *job) (wire.Fields, error) {
	log, tag := s.Events.Log, jobclient.DoneTag(j.JID)
	switch j.form {
	case formRunner:
		log, tag = s.Events.Returns, "salt/run/"+j.JID+"/ret"
	case formWheel:
		log, tag = s.Events.Returns, "salt/wheel/"+j.JID+"/ret"
	}
	record, found, err := log.Last(ctx, subject.TagSubject(tag))
	if !found {
		return nil, err
	}
	event, err := s.Events.Decode(ctx, log, record)
	if err != nil && !errors.Is(err, subject.ErrExpired) {
		return nil, err
	}
	return wire.Split(event.Data)
}

// results yields what a done event says of each minion.
func (e jobEnd) results() iter.Seq2[subject.MinionID, subject.Result] {
	return func(yield func(subject.MinionID, subject.Result) bool) {
		drifting := map[subject.MinionID]bool{}
		for _, id := range e.event.Get("drift").Items() {
			drifting[string(id.Bytes())] = true
		}
		for _, item := range e.event.Get("succeeded").Items() {
			id, result := string(item.Bytes()), subject.ResultOK
			if drifting[id] {
				result = subject.ResultDrift
			}
			if !yield(id, result) {
				return
			}
		}
		for _, id := range e.event.Get("failed").Items() {
			if !yield(string(id.Bytes()), subject.ResultFailed) {
				return
			}
		}
		for _, silent := range wire.Entries(e.event.Get("silent")) {
			if !yield(silent.Key, subject.ResultSilent) {
				return
			}
		}
	}
}

func (e jobEnd) runnerResult() subject.Result {
	switch {
	case e.event == nil:
		return e.absent
	case !e.event.Get("success").Truth():
		return subject.ResultFailed
	case subject.HasPendingStates(e.event):
		return subject.ResultDrift
	}
	return subject.ResultOK
}
