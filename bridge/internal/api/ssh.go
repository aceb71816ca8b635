package api

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// prepareSSH reads a command for the hosts of the master's roster.
// How to log in to them is the roster's to say, never the client's.
func (x *exchange) prepareSSH(f *fields) action {
	target := f.take("tgt")
	fun := f.text("fun")
	if target == nil || fun == "" {
		f.wrong("a command for SSH hosts needs tgt and fun")
	}
	if value.IsNumber(target) {
		target = value.Str(target)
	}
	request := subject.SSHRequest{
		Target: subject.Target{Expression: wire.Marshal(target), Type: f.text("tgt_type")}, Function: fun,
		Roster: f.text("roster"), RosterFile: f.text("roster_file"),
	}
	words := f.list("arg")
	if f.flag("raw_shell", false) {
		request.Function = subject.RawShell
		request.Args = wire.Marshal(append([]any{fun}, words...))
	} else {
		args := function.ParseInput(words)
		args.Keywords = args.Keywords.Clone()
		args.Keywords.Update(f.mapping("kwarg"))
		request.Args = wire.Marshal(args.Wire())
	}
	return func(conn *rpc.Conn, caller subject.Caller) ([]any, error) {
		ctx, cancel := context.WithTimeout(x.life, jobclient.RunnerLimit)
		defer cancel()
		request.Caller = caller
		done, err := subject.RunSSH.Call(ctx, conn, request)
		if err != nil {
			return nil, err
		} else if done.JID == "" {
			x.note("No matching targets found in roster.")
		}
		all := value.NewDict()
		for _, ret := range done.Returns {
			load := ret.Load(done.JID)
			load.Set("fun", request.Function)
			load.Set("fun_args", request.Args)
			all.Set(ret.Host, load.Marshal().Value())
			if request.Function == subject.RawShell {
				all.Set(ret.Host, ret.Value.Value())
			}
		}
		return []any{all}, nil
	}
}
