package access

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
)

const (
	// maxBrowsed bounds the jobs or minions of one page.
	maxBrowsed = 200
	// maxJudged bounds the records of other users' jobs that are read for one page.
	maxJudged = 1000
	// maxListedArgs bounds the bytes of a job's arguments in a list.
	maxListedArgs = 1024
)

func (s *Service) browseJobs(ctx context.Context, query subject.JobsQuery) (page subject.JobsPage, _ error) {
	listed, err := subject.ListJobs.Call(ctx, s.conn, rpc.None{})
	if err != nil {
		return page, err
	}
	v := s.records(ctx).visibility(query.Caller)
	seesOthers := len(v.total) > 0 || v.readsJobs
	judged := 0
	var last subject.JID
	for _, record := range slices.Backward(listed) {
		whole := v.all || record.Caller.Is(query.Caller)
		if query.Before != "" && record.JID >= query.Before || !whole && !seesOthers || !selects(query, record) {
			continue
		}
		if len(page.Jobs) >= min(query.Limit, maxBrowsed) || judged == maxJudged {
			page.Next = last
			break
		}
		last = record.JID
		j := newJob(&record)
		if !whole { // a listed job lacks its minions
			judged++
			j = v.job(record.JID)
			delete(v.jobs, record.JID)
		}
		summary, _, err := v.summarize(j)
		if err = cmp.Or(err, v.err); err != nil {
			return subject.JobsPage{}, err
		}
		if summary != nil {
			if len(summary.Args) > maxListedArgs {
				summary.Args = wire.Marshal([]any{"..."})
			}
			page.Jobs = append(page.Jobs, *summary)
		}
	}
	return page, nil
}

func selects(query subject.JobsQuery, record subject.Job) bool {
	if query.Parent != "" && record.Caller.Parent != query.Parent {
		return false
	}
	if query.Rollouts && !isRollout(newJob(&record)) {
		return false
	}
	if query.User != "" && !fnmatch.Match(query.User, cmp.Or(record.Caller.User, "root")) {
		return false
	}
	if query.Function == "" {
		return string(record.Function.Bytes()) != "saltutil.find_job"
	}
	return slices.ContainsFunc(append(record.Function.Items(), record.Function), func(name wire.Raw) bool {
		return name.IsText() && fnmatch.Match(query.Function, string(name.Bytes()))
	})
}

func isRollout(j *job) bool {
	return j.Batch || j.form == formRunner && subject.IsOrchestration(j.calls[0].name)
}

// summarize returns a job as the viewer sees it, or nil. With it comes the data of the event at the job's end, if any.
func (v *visibility) summarize(j *job) (_ *subject.JobSummary, end wire.Fields, err error) {
	seen, whole, visible := v.minionsOf(j)
	if j == nil || !visible {
		return nil, nil, nil
	}
	summary := &subject.JobSummary{
		JID: j.JID, User: cmp.Or(j.Caller.User, "root"), Function: j.Function, Args: j.Args, Target: j.Target,
		Runner: j.form != "", Own: j.Caller.Is(v.caller), Partial: !whole, Queued: j.Queued,
	}
	if whole {
		summary.Parent = j.Caller.Parent
	} else {
		summary.Target = subject.ListTarget(seen)
	}
	if v.all {
		summary.Cause = j.Caller.Cause
	}
	if whole && isRollout(j) {
		query := subject.RolloutQuery{Caller: v.caller, JID: j.JID}
		if summary.Rollout, err = subject.GetRollout.Call(v.ctx, v.s.conn, query); err != nil {
			return nil, nil, err
		}
	}
	end, err = v.s.endOf(v.ctx, j)
	_, site := subject.Split(j.Caller.User)
	_, fromBelow := v.s.Sites.Get(site)
	// No master waits for a job from Salt's cache, or for one that is known only from its result.
	summary.Ended = end != nil || j.Origin == subject.SaltMaster || j.Origin == "" && !fromBelow
	if summary.Rollout != nil {
		summary.Ended = summary.Rollout.Ended
	}
	if end != nil && (whole || j.Origin != "") { // a site's event names minions in a way that grants cannot judge
		summary.Counts = v.countsAtEnd(j, end)
	}
	return summary, end, err
}

// endOf returns the data of a job's done event, or of a runner's ret event, or nil.
func (s *Service) endOf(ctx context.Context, j *job) (wire.Fields, error) {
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

func (v *visibility) countsAtEnd(j *job, end wire.Fields) map[subject.Result]int {
	if j.form != "" {
		return map[subject.Result]int{resultOfRunner(end): 1}
	}
	on, _ := v.of(j)
	counts := map[subject.Result]int{}
	for result, field := range map[subject.Result]string{subject.ResultOK: "succeeded", subject.ResultFailed: "failed"} {
		for _, id := range end.Get(field).Items() {
			if on(string(id.Bytes())) {
				counts[result]++
			}
		}
	}
	for _, silent := range wire.Entries(end.Get("silent")) {
		if on(silent.Key) {
			counts[subject.ResultSilent]++
		}
	}
	return counts
}

func resultOfRunner(end wire.Fields) subject.Result {
	switch {
	case end == nil:
		return subject.ResultWaiting
	case end.Get("success").Truth():
		return subject.ResultOK
	}
	return subject.ResultFailed
}
