package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// job is a command for one of the local clients.
type job struct {
	*exchange
	conn    *rpc.Conn
	request subject.JobRequest
	timeout jobclient.Timeouts
	full    bool // full_return
	expect  bool // expect_minions
}

func (x *exchange) prepareJob(f *fields, variant string) action {
	j := &job{
		exchange: x, request: x.readJob(f), full: f.flag("full_return", false), expect: f.flag("expect_minions", true),
	}
	j.timeout = jobclient.Timeouts{
		Timeout: j.request.Timeout, Gather: f.seconds("gather_job_timeout", x.cfg.GatherJobTimeout),
	}
	run := j.wait
	switch variant {
	case "async":
		run = j.start
	case "subset":
		size := int(f.number("sub", f.number("subset", 3)))
		run = func() ([]any, error) { return j.onSubset(size) }
	case "batch":
		b := batch{
			size: cmp.Or(f.text("batch"), "10%"), failhard: f.flag("failhard", x.cfg.Failhard),
			raw: f.flag("raw", false),
		}
		b.Pause = f.seconds("batch_wait", 0)
		if j.request.JID != "" {
			f.wrong("each batch is a job of its own, so jid cannot be given")
		}
		if _, err := jobclient.BatchSize(b.size, 1); err != nil {
			f.wrong("%.200v", err)
		}
		run = func() ([]any, error) { return j.inBatches(b) }
	}
	return func(conn *rpc.Conn, caller subject.Caller) ([]any, error) {
		j.conn, j.request.Caller = conn, caller
		return run()
	}
}

func (x *exchange) readJob(f *fields) subject.JobRequest {
	if !f.command.Has("tgt") || !value.Truth(f.command.Get("fun")) {
		f.wrong("a command for minions needs tgt and fun")
	}
	// expr_form is the old name of tgt_type, which Debian's pepper still sends.
	expression := f.take("tgt")
	kind := cmp.Or(f.text("tgt_type"), f.text("expr_form"), "glob")
	delimiter := f.text("delimiter")
	if _, err := target.Compile(expression, kind, target.Options{Delimiter: delimiter,
		Nodegroups: x.cfg.For("nodegroups").Nodegroups}); err != nil {
		f.wrong("%v", err)
	}
	if value.IsNumber(expression) {
		expression = value.Str(expression)
	}
	request := subject.JobRequest{
		Target: subject.Target{Expression: wire.Marshal(expression), Type: kind, Delimiter: delimiter},
		JID:    f.text("jid"), Returner: f.text("ret"), Timeout: f.seconds("timeout", x.cfg.Timeout),
	}
	if request.JID != "" && (len(request.JID) > 128 || !wire.ValidID(request.JID) || request.JID == subject.AllJobs) {
		f.wrong("jid must be at most 128 characters that could be a file's name")
	}
	args := function.Args{Positional: f.list("arg"), Keywords: f.mapping("kwarg")}
	if names, several := value.Items(f.command.Get("fun")); several {
		for len(args.Positional) < len(names) {
			args.Positional = append(args.Positional, value.NewList())
		}
		if args.Keywords.Len() > 0 || len(args.Positional) > len(names) ||
			slices.ContainsFunc(names, func(name any) bool {
				text, _ := name.(string)
				return text == ""
			}) ||
			slices.ContainsFunc(args.Positional, func(list any) bool {
				_, ok := value.Items(list)
				return !ok
			}) {
			f.wrong("with a list of names in fun, arg needs a list for each, and kwarg cannot be given")
		}
		request.Function = wire.Marshal(f.take("fun"))
	} else {
		request.Function = wire.Marshal(f.text("fun"))
	}
	request.Args = wire.Marshal(args.Wire())
	extra := value.NewDict()
	for _, name := range []string{"metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts"} {
		if v := f.take(name); v != nil {
			extra.Set(name, v)
		}
	}
	if f.flag("start_event", false) {
		extra.Set("start_event", true)
	}
	if extra.Len() > 0 {
		request.Extra = wire.Marshal(extra)
	}
	return request
}

func (j *job) publish(ctx context.Context, request subject.JobRequest) (subject.Published, error) {
	select {
	case j.publishing <- struct{}{}:
	case <-ctx.Done():
		return subject.Published{}, ctx.Err()
	}
	published, err := jobclient.PublishFor(ctx, j.conn, request)
	<-j.publishing
	if errors.Is(err, rpc.ErrClosed) {
		err = fmt.Errorf("%w, so it is unknown whether the job was sent: look for it under /jobs", err)
	}
	if n := published.Resolution.Unjudged; n > 0 {
		j.note("%d accepted keys could not be judged against the target, since the master lacks their data", n)
	}
	if err == nil && published.JID == "" {
		j.note("No minions matched the target. No command was sent, no jid was assigned.")
	}
	return published, err
}

func (j *job) start() ([]any, error) {
	published, err := j.publish(j.life, j.request)
	switch {
	case err != nil:
		return nil, err
	case published.JID == "":
		return []any{value.NewDict()}, nil
	}
	for _, away := range published.Resolution.Away {
		j.note("%s: %s", away.Minion, away.Reason)
	}
	return []any{value.NewDict("jid", published.JID, "minions", value.StringList(published.Resolution.Matched))}, nil
}

const silentText = "Minion did not return. [No response]\nThe minions may not have all finished running and any " +
	"remaining minions will return upon completion. " +
	"To look up the return data for this job later, run the following command:\n\nsalt-run jobs.lookup_jid "

func interrupted(jid subject.JID, err error) error {
	return fmt.Errorf("%w; the job goes on, and /jobs/%s shows it on any master", err, jid)
}

func (j *job) wait() ([]any, error) {
	published, err := j.publish(j.life, j.request)
	if err != nil {
		return nil, err
	}
	results := value.NewDict()
	if published.JID == "" {
		return []any{results}, nil
	}
	for outcome, err := range jobclient.Outcomes(j.life, j.conn, published, j.timeout) {
		if err != nil {
			return nil, interrupted(published.JID, err)
		}
		load := outcome.Return
		result := value.NewDict()
		if load == nil {
			j.note("%s: %s", outcome.Minion, outcome.Reason)
			result = value.NewDict("out", "no_return", "ret", silentText+published.JID, "retcode", 1)
		}
		for _, name := range [][2]string{{"return", "ret"}, {"out", "out"}, {"retcode", "retcode"}, {"jid", "jid"}} {
			if load.Has(name[0]) {
				result.Set(name[1], load.Get(name[0]).Value())
			}
		}
		switch {
		case load == nil && !j.expect:
			results.Set(outcome.Minion, false)
		case j.full:
			results.Set(outcome.Minion, result)
		default:
			results.Set(outcome.Minion, result.Get("ret"))
		}
	}
	return []any{results}, nil
}

// rollCall finds the minions that answer.
func (j *job) rollCall(b *jobclient.Batch) error {
	b.Conn = j.conn
	b.Publish = j.publish
	b.Request = j.request
	b.Timeouts = j.timeout
	down, err := b.RollCall(j.life)
	for _, outcome := range down {
		j.note("%s did not respond, so no job is sent to it: %s", outcome.Minion, outcome.Reason)
	}
	return err
}

func (j *job) onSubset(size int) ([]any, error) {
	var b jobclient.Batch
	if err := j.rollCall(&b); err != nil {
		return nil, err
	}
	up := b.Waiting
	rand.Shuffle(len(up), func(i, k int) { up[i], up[k] = up[k], up[i] })
	j.request.Target = subject.ListTarget(up[:min(len(up), size)])
	return j.wait()
}

type batch struct {
	jobclient.Batch
	size          string
	failhard, raw bool
}

func (j *job) inBatches(b batch) (results []any, err error) {
	if err = j.rollCall(&b.Batch); err == nil {
		b.Size, err = jobclient.BatchSize(b.size, len(b.Waiting))
	}
	if err != nil {
		return nil, err
	}
	for result, err := range b.Outcomes(j.life) {
		if err != nil && result.JID != "" {
			err = interrupted(result.JID, err)
		}
		if err != nil {
			return results, fmt.Errorf("%w; the batch was not started on %d minions", err, len(b.Waiting))
		}
		load := result.Return
		if load == nil {
			j.note("%s: %s", result.Minion, result.Reason)
			load.Set("id", result.Minion)
			load.Set("return", value.NewDict())
			load.Set("retcode", 1)
		}
		if b.raw {
			results = append(results,
				value.NewDict("data", load.Marshal().Value(), "tag", "salt/job/"+result.JID+"/ret/"+result.Minion))
		} else {
			results = append(results, value.NewDict(result.Minion, load.Get("return").Value()))
		}
		if b.failhard && result.Retcode() != 0 && len(b.Waiting) > 0 {
			j.note("%s failed, so under failhard the job is not started on %d minions", result.Minion, len(b.Waiting))
			b.Waiting = nil
		}
	}
	return results, nil
}
