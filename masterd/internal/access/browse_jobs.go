package access

import (
	"cmp"
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// maxBrowsed bounds the jobs or minions of one page.
	maxBrowsed = 200
	// maxJudged bounds the records of other users' jobs that are read for one page.
	maxJudged = 1000
	// maxCounted bounds the returns that are read for one page, of jobs that have no done event.
	maxCounted = 2000
	// maxTargetIDs bounds the ids of a list that is a job's target.
	maxTargetIDs = 30
	// maxListedArgs bounds the bytes of a job's arguments in a list.
	maxListedArgs = 1024
)

func (s *Service) browseJobs(ctx context.Context, query subject.JobsQuery) (page subject.JobsPage, _ error) {
	v := s.records(ctx).visibility(query.Caller)
	seesOthers := len(v.total) > 0 || v.readsJobs
	judged, counted := 0, 0
	var last subject.JID
	for record, err := range jobclient.Jobs(ctx, s.conn, subject.JobCursor{Past: query.Before, NewestFirst: true}) {
		if err != nil {
			return subject.JobsPage{}, err
		}
		whole := v.all || record.Caller.Is(query.Caller)
		if !whole && !seesOthers || !selects(query, record) {
			continue
		}
		if len(page.Jobs) >= min(query.Limit, maxBrowsed) || judged == maxJudged {
			page.Next = last
			break
		}
		last = record.JID
		if !whole {
			judged++
		}
		j := newJob(&record)
		// A listed job lacks its minions, and without them it can pass for a runner's.
		if !whole || j.form != "" || !s.cfg.JobDoneEvents {
			j = v.job(record.JID)
			delete(v.jobs, record.JID)
		}
		if query.Rollouts && j != nil && !isRollout(j) {
			continue
		}
		summary, end, err := v.summarize(j)
		if summary != nil && !s.cfg.JobDoneEvents && j.form == "" && counted+len(j.Minions) <= maxCounted {
			counted += len(j.Minions)
			err = v.countReturns(j, end, summary)
		}
		if err = cmp.Or(err, v.err); err != nil {
			return subject.JobsPage{}, err
		}
		if summary == nil {
			continue
		}
		if len(summary.Args) > maxListedArgs {
			summary.Args = wire.Marshal([]any{"..."})
		}
		page.Jobs = append(page.Jobs, *summary)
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

// summarize returns a job as the viewer sees it, or nil.
func (v *visibility) summarize(j *job) (_ *subject.JobSummary, end jobEnd, err error) {
	seen, whole, visible := v.minionsOf(j)
	if j == nil || !visible {
		return nil, end, nil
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
	if ids := summary.Target.Expression.Items(); len(ids) > maxTargetIDs {
		first := value.NewList()
		for _, id := range ids[:maxTargetIDs] {
			first.Append(id.Value())
		}
		summary.Target.Expression = wire.Marshal(first)
		summary.MoreIDs = len(ids) - maxTargetIDs
	}
	if v.all {
		summary.Cause = j.Caller.Cause
	}
	var rollout *subject.RolloutStatus
	if isRollout(j) {
		if rollout, err = subject.GetRollout.Call(v.ctx, v.s.conn, subject.RolloutQuery{JID: j.JID}); err != nil {
			return nil, end, err
		}
	}
	if rollout != nil && whole { // any viewer learns whether it has ended, and only one who may control it the rest
		query := subject.RolloutQuery{Caller: v.caller, JID: j.JID}
		if summary.Rollout, err = subject.GetRollout.Call(v.ctx, v.s.conn, query); err != nil {
			return nil, end, err
		}
	}
	if end, err = v.s.endOf(v.ctx, j, rollout); err != nil {
		return nil, end, err
	}
	summary.Ended = end.ended
	if end.ended && (whole || j.Origin != "") { // a site's event names minions in a way that grants cannot judge
		summary.Counts = v.countsAtEnd(j, end, summary.Rollout)
	}
	return summary, end, nil
}

func (v *visibility) countsAtEnd(j *job, end jobEnd, rollout *subject.RolloutStatus) map[subject.Result]int {
	counts := map[subject.Result]int{}
	switch {
	case j.form != "" && j.Origin == subject.SaltMaster: // its result is no event
	case j.form != "":
		counts[end.runnerResult()] = 1
	case end.event == nil && rollout != nil && rollout.Batch != nil:
		b := rollout.Batch
		counts[subject.ResultOK] = b.Returned - b.Errors - b.Drift
		counts[subject.ResultDrift] = b.Drift
		counts[subject.ResultFailed] = b.Errors
		counts[subject.ResultSilent] = b.Total - b.Returned
	default:
		on, _ := v.of(j)
		for id, result := range end.results() {
			if on(id) {
				counts[result]++
			}
		}
	}
	return counts
}
