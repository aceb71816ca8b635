package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
		options, raw := x.readBatch(f), f.flag("raw", false)
		if j.request.JID != "" {
			f.wrong("the master gives a batch its id, so jid cannot be given")
		}
		run = func() ([]any, error) { return j.inBatches(options, raw) }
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
	if err == nil {
		j.noteTarget(published.JID, published.Resolution)
	}
	return published, err
}

func (j *job) noteTarget(jid subject.JID, found subject.Resolution) {
	if n := found.Unjudged; n > 0 {
		j.note("%d accepted keys could not be judged against the target, since the master lacks their data", n)
	}
	if jid == "" {
		j.note("No minions matched the target. No command was sent, no jid was assigned.")
	}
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

func (j *job) noteDown(down []subject.Silence) {
	for _, silence := range down {
		j.note("%s did not respond, so no job is sent to it: %s", silence.Minion, silence.Reason)
	}
}

func (j *job) onSubset(size int) ([]any, error) {
	up, down, err := jobclient.RollCall(j.life, j.conn, j.publish, j.request, j.timeout)
	if err != nil {
		return nil, err
	}
	j.noteDown(down)
	j.request.Target = jobclient.Draw(up, size)
	return j.wait()
}
