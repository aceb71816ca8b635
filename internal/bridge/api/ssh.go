package api

import (
	"context"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// prepareSSH reads a command for the hosts of the master's roster. How to log in to them is the roster's to say, never the client's.
func (x *exchange) prepareSSH(f *fields) action {
	target, fun := f.take("tgt"), f.text("fun")
	if target == nil || fun == "" {
		f.wrong("a command for SSH hosts needs tgt and fun")
	}
	if value.IsNumber(target) {
		target = value.Str(target)
	}
	request := bus.SSHRequest{
		Target: bus.Target{Expression: wire.Marshal(target), Type: f.text("tgt_type")}, Function: fun, Roster: f.text("roster"), RosterFile: f.text("roster_file"),
	}
	words := f.list("arg")
	if f.flag("raw_shell", false) {
		request.Function, request.Args = bus.RawShell, wire.Marshal(append([]any{fun}, words...))
	} else {
		args := function.ParseInput(words)
		args.Keywords = args.Keywords.Clone()
		args.Keywords.Update(f.mapping("kwarg"))
		request.Args = wire.Marshal(args.Wire())
	}
	return func(conn *bus.Conn, caller bus.Caller) ([]any, error) {
		ctx, cancel := context.WithTimeout(x.life, bus.RunnerLimit)
		defer cancel()
		request.Caller = caller
		done, err := bus.RunSSH.Call(ctx, conn, request)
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
			if all.Set(ret.Host, load.Marshal().Value()); request.Function == bus.RawShell {
				all.Set(ret.Host, ret.Value.Value())
			}
		}
		return []any{all}, nil
	}
}
