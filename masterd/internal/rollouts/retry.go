package rollouts

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// planRetry answers subject.PlanRetry.
func (s *Service) planRetry(ctx context.Context, query subject.RolloutQuery) (retry subject.Retry, _ error) {
	job, err := s.jobFor(ctx, query.Caller, query.JID)
	if job != nil && !query.Caller.IsRoot() && !job.Caller.Is(query.Caller) {
		job = nil // its arguments and outcomes are not for everybody who could run the same
	}
	row, isRollout := s.Rollouts.Get(query.JID)
	switch {
	case err != nil:
		return retry, err
	case job == nil:
		return retry, fmt.Errorf("there is no job %.150s of yours: it may be older than keep_jobs_seconds",
			query.JID)
	case len(job.Minions) == 0:
		return retry, fmt.Errorf("%s is no job on minions: retry the job of a step, or run it again", job.JID)
	case isRollout && !row.Ended:
		return retry, fmt.Errorf("the batch %s is still going on: wait for its end, or run `salt-run batch.stop %[1]s`",
			job.JID)
	}
	undone, err := s.undone(ctx, *job)
	if err != nil {
		return retry, err
	}
	retry.Job = s.requestOf(*job)
	retries, started, err := s.retriesOf(ctx, firstOf(*job))
	if err != nil {
		return retry, err
	}
	retry.Job.KnownRetries = len(started)
	retry.Earlier, err = s.applyRetries(ctx, *job, retries, undone)
	retry.Failed = inStage(undone, subject.StageReturned)
	retry.NeverSent = inStage(undone, subject.StageNeverSent)
	retry.Unknown = inStage(undone, subject.StageUnknown)
	retry.Open = inStage(undone, subject.StageRunning, subject.StageQueued)
	for _, entry := range job.Barred {
		if site, isSite := subject.SyndicOf(entry); isSite {
			retry.Sites = append(retry.Sites, site)
		}
	}
	if row.Final != nil && row.Final.Batch != nil {
		retry.Options = row.Final.Batch.Options
	}
	return retry, err
}

// undone returns the stage of each minion on which a job has not succeeded. StageReturned thus means a failure.
func (s *Service) undone(ctx context.Context, job subject.Job) (map[subject.MinionID]subject.Stage, error) {
	stages, returns, err := s.stages(ctx, job)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(stages, func(_ subject.MinionID, stage subject.Stage) bool { return stage == subject.StageReturned })
	for _, id := range returns.failed {
		stages[id] = subject.StageReturned
	}
	for _, id := range returns.cutOff {
		stages[id] = subject.StageUnknown
	}
	return stages, nil
}

// retriesOf returns the retries of a job, the oldest first, and those of them that have been started.
// A batch that is only prepared may never be.
func (s *Service) retriesOf(
	ctx context.Context, first subject.JID,
) (retries []subject.Job, started []subject.JID, _ error) {
	for job, err := range jobclient.Jobs(ctx, s.conn, subject.JobCursor{}) {
		if err != nil {
			return nil, nil, err
		}
		if job.Retries != first {
			continue
		}
		retries = append(retries, job)
		if _, isRollout := s.Rollouts.Get(job.JID); isRollout || !job.Batch {
			started = append(started, job.JID)
		}
	}
	return retries, started, nil
}

// applyRetries brings undone up to date with the retries that were started after a job. It takes out the minions on
// which one has succeeded or is under way, and returns those.
func (s *Service) applyRetries(
	ctx context.Context, job subject.Job, retries []subject.Job, undone map[subject.MinionID]subject.Stage,
) (earlier []subject.EarlierRetry, _ error) {
	for _, listed := range retries {
		if isLater := job.Retries == "" || listed.JID > job.JID; !isLater {
			continue
		}
		other, err := subject.GetJob.Call(ctx, s.conn, listed.JID) // the list lacks the minions
		if other == nil {
			return nil, cmp.Or(err, fmt.Errorf("the retry %s cannot be read, so it is unknown what is left", listed.JID))
		}
		if !isRetryOf(job, *other) {
			continue
		}
		batch, isBatch := s.Rollouts.Get(other.JID)
		left, err := s.undone(ctx, *other)
		if err != nil {
			return nil, err
		}
		noReturns := len(left) == len(other.Minions) && len(inStage(left, subject.StageReturned)) == 0
		if other.Batch && !isBatch && noReturns {
			continue // it is only prepared. Should it start, its claim keeps this retry out
		}
		found := subject.EarlierRetry{JID: other.JID}
		for _, id := range other.Minions {
			if stage, needed := undone[id]; !needed || isOpen(stage) {
				continue
			}
			stage, isLeft := left[id]
			awaitsWave := stage == subject.StageNeverSent && isBatch && !batch.Ended
			switch {
			case !isLeft:
				found.Succeeded = append(found.Succeeded, id)
				delete(undone, id)
			case isOpen(stage) || awaitsWave:
				found.Open = append(found.Open, id)
				delete(undone, id)
			case stage != subject.StageNeverSent:
				undone[id] = stage
			}
		}
		if len(found.Succeeded)+len(found.Open) > 0 {
			earlier = append(earlier, found)
		}
	}
	return earlier, nil
}

// isRetryOf reports whether a job that calls itself a retry is one. Any caller can set that field.
func isRetryOf(job, other subject.Job) bool {
	sameWork := bytes.Equal(job.Function, other.Function) && value.Equal(job.Args.Value(), other.Args.Value())
	return other.Caller.IsRoot() || sameWork
}

func isOpen(stage subject.Stage) bool {
	return stage == subject.StageRunning || stage == subject.StageQueued
}

// firstOf returns the job that a job is a retry of, however indirectly, or else its own id.
func firstOf(job subject.Job) subject.JID { return cmp.Or(job.Retries, job.JID) }

// requestOf returns the request that runs a job again, with no caller or target.
func (s *Service) requestOf(job subject.Job) subject.JobRequest {
	// The jobs service adds that returner again.
	returner := strings.Trim(strings.TrimSuffix(job.Returner, s.cfg.ExtJobCache), ",")
	return subject.JobRequest{
		Function: job.Function, Args: job.Args, Returner: returner, Extra: job.Extra, Retries: firstOf(job),
	}
}
