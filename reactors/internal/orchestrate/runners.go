package orchestrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// onMaster runs a runner or a wheel function as a job, and reports whether it succeeded.
// kind is for startChild.
func (s step) onMaster(
	ctx context.Context, kind, name string, wheel bool, args function.Args,
) (result subject.RunnerResult, returned any, ok bool, err error) {
	args.Keywords = args.Keywords.Clone()
	started, err := s.startChild(ctx, kind)
	if err != nil {
		return result, nil, false, err
	}
	announced := value.NewDict("type", "wheel", "name", name, "args", args.Keywords)
	if !wheel {
		if slices.Contains([]string{"state.orchestrate", "state.orch", "state.sls"}, name) {
			args.Keywords.Set("orchestration_jid", s.jid)
			if !args.Keywords.Has("saltenv") && len(args.Positional) < 2 {
				args.Keywords.Set("saltenv", s.Saltenv)
			}
		}
		announced = value.NewDict("type", "runner", "name", name, "args", value.NewList(args.Positional...),
			"kwargs", args.Keywords)
	}
	if !started.resumed {
		s.announce(announced)
	}
	call := subject.RunnerCall{
		Caller: host.CallerOf(ctx), Function: name, Wheel: wheel, Args: wire.Marshal(args.Wire()), JID: started.jid,
		Depth: jobclient.RunnerDepth(ctx),
	}
	if started.resumed && (wheel || !subject.IsOrchestration(name)) { // one of those is picked up by its id
		result, err = s.earlierResult(ctx, call)
	} else {
		result, err = subject.RunRunner.Call(ctx, s.host.Conn, call)
	}
	returned = result.Value.Value()
	if result.Secret { // or the orchestration's own result would carry it into the store
		host.KeepSecret(ctx)
	}
	answer, _ := returned.(*value.Dict)
	return result, returned, err == nil && result.Retcode == 0 && !answer.Has("Error"), err
}

// earlierResult returns the result of a runner that an earlier term has started, if that ran to its end.
func (s step) earlierResult(ctx context.Context, call subject.RunnerCall) (subject.RunnerResult, error) {
	tag := "salt/run/" + call.JID + "/ret"
	if call.Wheel {
		tag = "salt/wheel/" + call.JID + "/ret"
	}
	result := subject.RunnerResult{JID: call.JID}
	ret, err := subject.LastRet.Call(ctx, s.host.Conn, tag)
	if err != nil {
		return result, err
	}
	var fields wire.Fields
	if ret != nil {
		fields, _ = wire.Split(ret.Data)
	}
	if ret == nil || fields.Get("interrupted").Truth() {
		return result, fmt.Errorf("%s ran on the master, and %w", call.Function, errCutOff)
	}
	result.Value = fields.Get("return")
	if !fields.Get("success").Truth() {
		result.Retcode = 1
	}
	return result, nil
}

func (s step) single(ctx context.Context, name string, wheel bool, args function.Args) (state.Result, error) {
	kind := "Runner"
	if wheel {
		kind = "Wheel"
	}
	if s.Test {
		return state.Would("%s function '%s' would be executed.", kind, name), nil
	}
	ran, returned, ok, err := s.onMaster(ctx, "start", name, wheel, args)
	result := state.OK("%s function '%s' executed.", kind, name)
	if !ok {
		result = state.Fail("%s function '%s' failed.", kind, name)
	}
	result.Extra = value.NewDict("__jid__", ran.JID)
	result.Warnings = ran.Notes
	return result.With("return", returned), err
}

type namedCall struct {
	Name     string      `arg:"name,required"`
	Keywords *value.Dict `arg:"**kwargs"`
}

func saltRunner(ctx context.Context, s step, a struct {
	namedCall
	Args  []any       `arg:"arg"`
	Kwarg *value.Dict `arg:"kwarg"`
},
) (state.Result, error) {
	args := function.ParseInput(a.Args)
	args.Keywords.Update(a.Kwarg)
	args.Keywords.Update(a.Keywords)
	return s.single(ctx, a.Name, false, args)
}

func saltWheel(ctx context.Context, s step, a namedCall) (state.Result, error) {
	return s.single(ctx, a.Name, true, function.Args{Keywords: a.Keywords})
}

func parallelRunners(ctx context.Context, s step, a struct {
	Name    string `arg:"name,required"`
	Runners any    `arg:"runners,required"`
},
) (state.Result, error) {
	var runners *value.Dict
	if name, isName := a.Runners.(string); isName {
		runners = value.NewDict(name, nil)
	} else if err := function.Convert(a.Runners, &runners); err != nil {
		return state.Result{}, function.Invalid("runners %v", err)
	}
	if s.Test {
		return state.Would("The runner functions would be executed."), nil
	}
	if _, err := s.startChild(ctx, "start"); err != nil {
		return state.Result{}, err
	}
	returns := make([]any, runners.Len())
	succeeded := make([]bool, runners.Len())
	var all sync.WaitGroup
	for i, id := range runners.Keys() {
		var settings, keywords *value.Dict
		invalid := function.Convert(runners.Get(id), &settings)
		if invalid == nil {
			invalid = function.Convert(settings.Get("kwarg"), &keywords)
		}
		if invalid != nil {
			returns[i] = "its settings and kwarg " + invalid.Error()
			continue
		}
		all.Go(func() {
			name := cmp.Or(settings.Text("name"), value.Str(id))
			var err error
			kind := fmt.Sprint("runner ", i)
			_, returns[i], succeeded[i], err = s.onMaster(ctx, kind, name, false, function.Args{Keywords: keywords})
			if err != nil {
				returns[i] = err.Error()
			}
		})
	}
	all.Wait()
	byID := value.NewDict()
	result := state.OK("All runner functions executed successfully.")
	var failed []string
	for i, id := range runners.Keys() {
		byID.Set(id, returns[i])
		if !succeeded[i] {
			failed = append(failed, value.Str(id))
		}
	}
	if len(failed) == 1 {
		result = state.Fail("Runner %s failed.", failed[0])
	} else if len(failed) > 1 {
		result = state.Fail("Runners %s failed.", strings.Join(failed, ", "))
	}
	return result.With("ret", byID), nil
}
