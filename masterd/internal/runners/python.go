package runners

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

// maxPrinted bounds what a runner's caller is shown of its standard output.
const maxPrinted = 16 << 20

func kindOf(call subject.RunnerCall) pyhost.Kind {
	if call.Wheel {
		return pyhost.Wheel
	}
	return pyhost.Runners
}

// printed keeps the start of what is written to it.
type printed struct {
	text    strings.Builder
	dropped int
}

func (p *printed) Write(data []byte) (int, error) {
	kept := min(len(data), maxPrinted-p.text.Len())
	p.text.Write(data[:kept])
	p.dropped += len(data) - kept
	return len(data), nil
}

func (p *printed) addTo(result subject.RunnerResult) subject.RunnerResult {
	result.Printed = p.text.String()
	if p.dropped > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("the runner printed %d more bytes", p.dropped))
	}
	return result
}

// runPython runs a runner or a wheel function in a process of its own.
func (s *Service) runPython(ctx context.Context, call subject.RunnerCall) subject.RunnerResult {
	return s.slots.Run(ctx, call, func(ctx context.Context) subject.RunnerResult {
		items, _ := value.Items(call.Args.Value())
		args := function.FromWire(items)
		nesting, _ := args.Keywords.Delete("__nesting") // what a pillar template adds
		if n, ok := nesting.(int); ok {
			ctx = pillar.WithNesting(ctx, max(n, 0))
		}
		ctx, end := pyhost.Begin(ctx, pyhost.Limits{CallTimeout: jobclient.RunnerLimit})
		defer end()

		view := pyhost.View{Answers: pyhost.Answers{}}
		s.env.offerRunners(view.Answers, call.Caller.Delegate())
		if id := call.Caller.Minion; id != "" { // as under Salt's peer_run
			view.Opts = value.NewDict("id", id)
		}
		tag := map[pyhost.Kind]string{pyhost.Runners: "salt/run/", pyhost.Wheel: "salt/wheel/"}[kindOf(call)] + call.JID
		var stdout printed
		result, err := s.env.Python.Invoke(ctx, pyhost.Invocation{
			Kind: kindOf(call), Name: call.Function, Args: args, View: view, Stdout: &stdout,
			Globals: value.NewDict("__jid__", call.JID, "__tag__", tag,
				"__user__", cmp.Or(call.Caller.User, call.Caller.Minion, "root")),
		})
		answer := subject.RunnerResult{Value: wire.Marshal(result.Value), Retcode: result.Retcode, Outputter: result.Outputter}
		if err != nil {
			answer = jobclient.RunnerFailure(err)
		}
		// A minion asks for what is its own, such as a token of Vault.
		answer.Secret = call.Caller.Minion != "" && err == nil
		return stdout.addTo(answer)
	})
}

var (
	runnerNames = sync.OnceValue(func() []string { return Table().Names() })
	wheelNames  = sync.OnceValue(func() []string { return wheel.Table().Names() })
)

// offerRunners lets Python reach Go's runners and wheel functions, which beat Salt's, in a caller's name.
func (e *Env) offerRunners(answers pyhost.Answers, caller subject.Caller) {
	names := map[pyhost.Kind]func() []string{
		pyhost.Runners: func() []string {
			return slices.Concat(runnerNames(), slices.Collect(maps.Keys(e.Served)),
				[]string{"auth.mk_token", "auth.del_token"})
		},
		pyhost.Wheel: wheelNames,
	}
	for kind, preferred := range names {
		e.Python.Offer(answers, kind, pyhost.Natives{
			Preferred: preferred,
			Has: func(name string) bool {
				module, _, _ := strings.Cut(name, ".")
				return kind == pyhost.Runners && findExecutable(runnerDirs(e.Config), module) != ""
			},
			Call: func(ctx context.Context, name string, args function.Args) (function.Result, error) {
				return CallQuietly(ctx, e.Conn, subject.RunnerCall{Caller: caller, Function: name, Wheel: kind == pyhost.Wheel}, args)
			},
		})
	}
}

// CallQuietly runs a runner or a wheel function for a template or a plug-in. It leaves no job behind,
// since every pillar of every minion may call it.
func CallQuietly(ctx context.Context, conn *rpc.Conn, call subject.RunnerCall, args function.Args) (function.Result, error) {
	if n := pillar.Nesting(ctx); n > 0 {
		args.Keywords = args.Keywords.Clone()
		args.Keywords.Set("__nesting", n)
	}
	call.Args, call.Unrecorded, call.Depth = wire.Marshal(args.Wire()), true, jobclient.RunnerDepth(ctx)
	ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.RunRunner.Call(ctx, conn, call)
	if err != nil {
		return function.Result{}, fmt.Errorf("%s: %w", call.Function, err)
	}
	if result.Failed {
		return function.Result{}, fmt.Errorf("%s: %s", call.Function, value.Str(result.Value.Value()))
	}
	return function.Result{Value: result.Value.Value(), Retcode: result.Retcode}, nil
}

// ownHelp returns the help of the operator's own Python functions of a kind.
func (e *Env) ownHelp(kind pyhost.Kind) map[string]string {
	help := map[string]string{}
	for _, f := range e.Python.OwnFunctions(kind) {
		help[f.Name] = f.Doc
	}
	return help
}
