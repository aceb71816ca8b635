package api

import (
	"cmp"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

func (x *exchange) readBatch(f *fields) subject.BatchOptions {
	options := subject.BatchOptions{
		Size: cmp.Or(f.text("batch"), "10%"), Wait: f.seconds("batch_wait", 0),
		FailHard: f.flag("failhard", x.cfg.Failhard), MaxFailures: f.text("max_failures"),
		RequireAll: f.flag("require_all", false), By: f.text("batch_by"), Attended: true,
	}
	if err := options.Check(); err != nil {
		f.wrong("%.300v", err)
	}
	return options
}

func (j *job) inBatches(options subject.BatchOptions, raw bool) (results []any, _ error) {
	options.Gather = j.timeout.Gather
	batch, err := jobclient.PrepareBatch(j.life, j.conn, subject.BatchRequest{Job: j.request, Options: options})
	if err != nil {
		return nil, err
	}
	j.noteTarget(batch.JID, batch.Resolution)
	if batch.JID == "" {
		return nil, nil
	}
	j.noteDown(batch.Down)
	if _, err := subject.StartBatch.Call(j.life, j.conn, batch); err != nil {
		return nil, err
	}
	follower := jobclient.FollowBatch(batch)
	for !follower.Ended {
		step, err := follower.Next(j.life, j.conn)
		if err != nil {
			return results, interrupted(batch.JID, err)
		}
		for _, outcome := range step.Outcomes {
			results = append(results, j.batchResult(batch.JID, outcome, raw))
		}
	}
	if pending := follower.Pending(); len(pending) > 0 {
		j.note("%s", jobclient.NotStartedOn(pending, follower.Halt))
	}
	return results, nil
}

func (j *job) batchResult(jid subject.JID, outcome jobclient.Outcome, raw bool) *value.Dict {
	load := outcome.Return
	if load == nil {
		j.note("%s: %s", outcome.Minion, outcome.Reason)
		load.Set("id", outcome.Minion)
		load.Set("return", value.NewDict())
		load.Set("retcode", 1)
	}
	if raw {
		return value.NewDict("data", load.Marshal().Value(), "tag", "salt/job/"+jid+"/ret/"+outcome.Minion)
	}
	return value.NewDict(outcome.Minion, load.Get("return").Value())
}
