package command

import (
	"context"
	"errors"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/pytext"
)

// runRetry runs an earlier job's function again, on the minions where it has failed or that were never sent it.
func (x *execution) runRetry(ctx context.Context, words []string) int {
	err := x.checkFlags()
	if len(words) > 0 || x.doc {
		err = errors.New("--retry takes the target and the function from the job, so give neither")
	}
	if err != nil {
		return x.UsageError("%v", err)
	}
	return x.run(ctx, func(ctx context.Context) (int, error) {
		retry, err := subject.PlanRetry.Call(ctx, x.conn, subject.RolloutQuery{Caller: caller(), JID: x.retry})
		if err != nil {
			return 0, err
		}
		ids, status := x.toRetry(retry)
		if len(ids) == 0 {
			x.note("there is no minion on which to retry the job %s", x.retry)
			return status, nil
		}
		retry.Job.Caller, retry.Job.Target, retry.Job.QueueFor = caller(), subject.ListTarget(ids), x.request.QueueFor
		x.request = retry.Job
		if retry.Options.Wanted() && x.batch.Size == "" && x.request.QueueFor == 0 {
			x.inherit(retry.Options)
		}
		ran, err := x.execute(ctx)
		return max(ran, status), err
	})
}

// toRetry returns the minions, and a failure if it leaves out some that may have needed it.
func (x *execution) toRetry(retry subject.Retry) (ids []subject.MinionID, status int) {
	ids = retry.Minions(x.includeUnknown)
	if !x.includeUnknown && len(retry.Unknown) > 0 {
		status = cli.ExitFailure
		x.note("left out, since it is unknown whether the job ran there: %s; --include-unknown runs it there too",
			strings.Join(retry.Unknown, ", "))
	}
	if len(retry.Open) > 0 {
		x.note("left out, since the job is running or queued there: %s", some(retry.Open))
	}
	for _, earlier := range retry.Earlier {
		if len(earlier.Succeeded) > 0 {
			x.note("left out, since the retry %s has succeeded there: %s", earlier.JID, some(earlier.Succeeded))
		}
		if len(earlier.Open) > 0 {
			x.note("left out, since the retry %s is running or queued there: %s", earlier.JID, some(earlier.Open))
		}
	}
	for _, site := range retry.Sites {
		x.note("the site %s did not get the job, so the retry covers only the minions that it had at that time", site)
	}
	if len(ids) > 0 {
		x.note("retrying on %s: %s", pytext.Count(len(ids), "minion"), some(ids))
	}
	return ids, status
}

// inherit has a retry go as carefully as its batch did, where no flag says otherwise.
func (x *execution) inherit(earlier subject.BatchOptions) {
	x.note("in batches of %s, as before; -b gives another size", earlier.Size)
	x.batch.Size = earlier.Size
	x.cfg.Failhard = x.cfg.Failhard || earlier.FailHard
	if !x.Flags.Changed("batch-wait") {
		x.batch.Wait = earlier.Wait
	}
	if !x.Flags.Changed("batch-by") {
		x.batch.By = earlier.By
	}
	if !x.Flags.Changed("max-failures") {
		x.batch.MaxFailures = earlier.MaxFailures
	}
	if !x.Flags.Changed("require-all") {
		x.batch.RequireAll = earlier.RequireAll
	}
}
