package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// prepareRunner reads a command for the runner or wheel clients, which kind names.
func (x *exchange) prepareRunner(f *fields, kind string, async bool) action {
	call := subject.RunnerCall{Function: f.text("fun"), Wheel: kind == "wheel", Async: async}
	if strings.Count(call.Function, ".") != 1 {
		f.wrong("A command invocation error occurred: fun must name a %s function, as in module.function", kind)
	}
	lacks, tag := x.signatures.Runner, "salt/run/"
	if call.Wheel {
		lacks, tag = x.signatures.Wheel, "salt/wheel/"
	}
	// The runner client reads these two itself. A runner's own timeout goes in kwarg.
	timeout, full := x.cfg.RestTimeout, false
	if !async || lacks(call.Function, "timeout") {
		timeout = f.seconds("timeout", timeout)
	}
	full = f.flag("full_return", false)
	words := f.list("arg")
	if len(words) == 0 && (lacks(call.Function, "args") || call.Wheel) { // where Debian's pepper puts them
		words = f.list("args")
	}
	args := function.ParseInput(words)
	args.Keywords.Update(f.mapping("kwarg"))
	args.Keywords.Update(f.command)
	f.command.Clear()
	for key, v := range args.Keywords.Clone().All() {
		// Salt's own keywords begin with two underscores, and would let a caller pose as another.
		if name := value.Str(key); lacks(call.Function, name) || strings.HasPrefix(name, "__") {
			args.Keywords.Delete(key)
			f.command.Set(key, v)
		}
	}
	call.Args = wire.Marshal(args.Wire())
	return func(conn *rpc.Conn, caller subject.Caller) (_ []any, err error) {
		call.Caller = caller
		call.Pages = x.pages
		if call.JID, err = subject.NewJID.Call(x.life, conn, rpc.None{}); err != nil {
			return nil, err
		}
		result, err := x.awaitRunner(conn, call, timeout)
		if err != nil {
			return nil, err
		}
		tag += call.JID
		if async {
			return []any{value.NewDict("tag", tag, "jid", call.JID)}, nil
		}
		var returned any
		if result.More.Token == "" {
			returned = result.Value.Value()
		} else {
			x.paged = &pagedMap{conn: conn, result: result}
			returned = result.Around(x.paged.hold(""))
		}
		for _, note := range result.Notes {
			x.note("%s", note)
		}
		if result.Unknown {
			return nil, invalid("%s", strings.Join(append([]string{value.Str(returned)}, result.Notes...), " "))
		}
		if result.Failed {
			returned = fmt.Sprintf("Exception occurred in %s %s: %s", kind, call.Function, value.Str(returned))
		}
		event := value.NewDict("fun", kind+"."+call.Function, "jid", call.JID, "user", caller.User, "return", returned,
			"success", result.Retcode == 0)
		switch {
		case call.Wheel:
			event.Set("tag", tag)
			return []any{value.NewDict("tag", tag, "data", event)}, nil
		case full:
			shown := value.NewList(args.Positional...)
			if args.Keywords.Len() > 0 {
				shown.Append(args.Keywords)
			}
			event.Update(value.NewDict("fun_args", shown, "_stamp", wire.Stamp(time.Now())))
			return []any{value.NewDict("data", event, "tag", tag+"/ret")}, nil
		}
		return []any{returned}, nil
	}
}

// awaitRunner waits for timeout.
// As in Salt the runner goes on after that, since an orchestration must not stop halfway.
func (x *exchange) awaitRunner(
	conn *rpc.Conn, call subject.RunnerCall, timeout time.Duration,
) (result subject.RunnerResult, err error) {
	// The master goes by the deadline, and hears nothing of the cancelling.
	ctx, cancel := context.WithTimeout(x.life, jobclient.RunnerTimeout)
	defer cancel()
	timer := time.AfterFunc(timeout, cancel)
	result, err = subject.RunFor.Call(ctx, conn, call)
	if late := !timer.Stop(); late && err != nil {
		err = fault(http.StatusGatewayTimeout,
			"%s did not end within %s; it goes on, and /jobs/%s will show its result", call.Function, timeout, call.JID)
	}
	return result, err
}
