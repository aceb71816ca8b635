package runners

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

func saltRunners() []runner {
	return []runner{
		function.Define("salt.cmd", "Run an execution function on the master. saltutil.wheel runs a wheel function.",
			saltCmd).
			Example("salt-run salt.cmd saltutil.wheel key.gen_accept web1"),
		function.Define("salt.execute", "Run a function on minions, and return their results.", saltExecute),
		function.Define("http.query", "Request a URL from the master, as the execution function does.", httpQuery),
		function.Define("config.get", "Return an option of the master.", configGet),
		function.Define("doc.runner", "Return the help of every runner.", runnerHelp),
		function.Define("doc.wheel", "Return the help of every wheel function.", wheelHelp),
		function.Define("test.arg", "Return the arguments.", testArg),
		function.Define("test.sleep", "Wait, and return True.", testSleep),
	}
}

func runnerHelp(_ context.Context, e *Env, _ function.None) (map[string]string, error) {
	all := Table().Help()
	maps.Copy(all, e.Served)
	maps.Copy(all, e.ownHelp(pyhost.Runners))
	return all, nil
}

func wheelHelp(_ context.Context, e *Env, _ function.None) (map[string]string, error) {
	all := wheel.Table().Help()
	maps.Copy(all, e.ownHelp(pyhost.Wheel))
	return all, nil
}

func testArg(_ context.Context, _ *Env, a anyArgs) (*value.Dict, error) {
	return value.NewDict("args", value.Tuple(a.Args), "kwargs", a.Keywords.Clone()), nil
}

type anyArgs struct {
	Args     []any       `arg:"*args" doc:"Arguments."`
	Keywords *value.Dict `arg:"**kwargs" doc:"Keyword arguments."`
}

func saltCmd(ctx context.Context, e *Env, a struct {
	Function   string `arg:"fun,required" doc:"The function."`
	WithPillar bool   `arg:"with_pillar,keyword" doc:"First compile a pillar for the master's own id."`
	anyArgs
	nestingArgs
},
) (any, error) {
	ctx = a.within(ctx)
	if (a.Function == "saltutil.wheel" || a.Function == "saltutil.runner") && len(a.Args) > 0 {
		result, err := subject.RunRunner.Call(ctx, e.Conn, subject.RunnerCall{
			Caller: e.caller.Delegate(), Function: value.Str(a.Args[0]), Wheel: a.Function == "saltutil.wheel",
			Args:  wire.Marshal(function.Args{Positional: a.Args[1:], Keywords: a.Keywords}.Wire()),
			Depth: jobclient.RunnerDepth(ctx),
		})
		if err == nil && result.Failed {
			err = errors.New(string(result.Value.Bytes()))
		}
		e.secret = true // the inner call has stored what may be stored
		return result.Value.Value(), err
	}
	var data *value.Dict
	if a.WithPillar {
		grains, err := e.Functions(nil).Call(ctx, "grains.items", nil, nil)
		if err != nil {
			return nil, err
		}
		if data, err = e.Pillar.Requested(ctx, pillar.Request{ID: e.Config.ID, Grains: grains.(*value.Dict)}); err != nil {
			return nil, err
		}
	}
	functions := e.Functions(data)
	if !functions.Has(a.Function) {
		return nil, &function.UnavailableError{Name: a.Function}
	}
	return functions.Call(ctx, a.Function, a.Args, a.Keywords)
}

func httpQuery(ctx context.Context, e *Env, a struct {
	URL      string      `arg:"url,required" doc:"The address."`
	Output   bool        `arg:"output" doc:"Has no effect."`
	Keywords *value.Dict `arg:"**kwargs" doc:"Those of the execution function."`
},
) (any, error) {
	return e.Functions(nil).Call(ctx, "http.query", []any{a.URL}, a.Keywords)
}

// returnsOf runs a job, and gives False for a minion that does not return, as Salt's client does.
func (e *Env) returnsOf(ctx context.Context, request subject.JobRequest, timeout timeoutArgs) (*value.Dict, error) {
	outcomes, err := e.execute(ctx, request, timeout)
	returns := value.NewDict()
	for _, outcome := range outcomes {
		returns.Set(outcome.Minion, false)
		if outcome.Return != nil {
			returns.Set(outcome.Minion, outcome.Return.Get("return"))
		}
	}
	return returns, err
}

func saltExecute(ctx context.Context, e *Env, a struct {
	Target   any         `arg:"tgt,required" doc:"The minions."`
	Function string      `arg:"fun,required" doc:"The function."`
	Args     []any       `arg:"arg" doc:"Its arguments."`
	Timeout  float64     `arg:"timeout" doc:"Seconds; by default the timeout option."`
	Type     string      `arg:"tgt_type" default:"glob" doc:"Kind of target."`
	Returner string      `arg:"ret" doc:"Returners on the minions."`
	JID      string      `arg:"jid" doc:"An id for the job that no other has; by default a new one."`
	Keywords *value.Dict `arg:"kwarg" doc:"Its keyword arguments."`
},
) (*value.Dict, error) {
	if a.JID != "" {
		if err := jobclient.CheckNewJID(ctx, e.Conn, a.JID); err != nil {
			return nil, err
		}
	}
	return e.returnsOf(ctx, subject.JobRequest{
		JID:    a.JID,
		Target: subject.TargetOf(a.Target, a.Type), Function: wire.Marshal(a.Function), Returner: a.Returner,
		Args: wire.Marshal(function.Args{Positional: a.Args, Keywords: a.Keywords}.Wire()),
	}, timeoutArgs{Timeout: a.Timeout})
}

func configGet(_ context.Context, e *Env, a struct {
	Key       string `arg:"key,required" doc:"The option, with delimiters for what lies inside it."`
	Default   any    `arg:"default" default:"" doc:"The result if it is not set."`
	Delimiter string `arg:"delimiter" default:":" doc:"Separates the parts of the key."`
},
) (any, error) {
	e.secret = true
	if found, ok := value.Traverse(e.Config.Opts, a.Key, a.Delimiter); ok {
		return found, nil
	}
	return a.Default, nil
}

func testSleep(ctx context.Context, _ *Env, a struct {
	Seconds float64 `arg:"s_time" default:"10" doc:"Seconds."`
},
) (bool, error) {
	select {
	case <-time.After(time.Duration(a.Seconds * float64(time.Second))):
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}
