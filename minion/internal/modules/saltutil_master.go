package modules

import (
	"context"
	"errors"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

var errNotOnMaster = errors.New("this works only in templates that the master renders; from a minion, use publish.runner")

func masterFunctions() []*env.Func {
	return []*env.Func{
		function.Define("saltutil.runner", "Run a runner. It works in templates that the master renders.", saltutilRunner).Lacks("jid"),
		function.Define("saltutil.wheel", "Run a wheel function. It works in templates that the master renders.", saltutilWheel),
	}
}

func fullReturn(fun string, result function.Result) *value.Dict {
	return value.NewDict("fun", fun, "return", result.Value, "success", result.Retcode == 0)
}

func saltutilRunner(ctx context.Context, e *Env, a struct {
	Name       string      `arg:"name,required" doc:"The runner."`
	Args       []any       `arg:"arg" doc:"Its arguments."`
	Keywords   *value.Dict `arg:"kwarg" doc:"Its keyword arguments."`
	FullReturn bool        `arg:"full_return" doc:"Return a dict with fun, return and success."`
	Saltenv    string      `arg:"saltenv" doc:"Passed on, if it is given."`
	More       *value.Dict `arg:"**kwargs" doc:"More keyword arguments."`
}) (any, error) {
	if e.Host == nil {
		return nil, errNotOnMaster
	}
	keywords := a.Keywords.Clone()
	if keywords.Update(a.More); a.Saltenv != "" {
		keywords.Set("saltenv", a.Saltenv)
	}
	result, err := e.Host.Run(ctx, a.Name, false, function.Args{Positional: a.Args, Keywords: keywords})
	if a.FullReturn {
		return fullReturn("runner."+a.Name, result), err
	}
	return result.Value, err
}

func saltutilWheel(ctx context.Context, e *Env, a struct {
	Name string `arg:"name,required" doc:"The wheel function."`
	env.ExtensionArgs
}) (any, error) {
	if e.Host == nil {
		return nil, errNotOnMaster
	}
	result, err := e.Host.Run(ctx, a.Name, true, function.Args{Positional: a.Args, Keywords: a.Kwargs})
	return fullReturn("wheel."+a.Name, result), err
}
