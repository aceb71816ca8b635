package modules

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

type eventArgs struct {
	Tag         string      `arg:"tag,required"`
	Data        *value.Dict `arg:"data"`
	Preload     *value.Dict `arg:"preload" doc:"Fields to put beside the data."`
	WithEnv     any         `arg:"with_env" doc:"True, or a list of the variables to add."`
	WithGrains  any         `arg:"with_grains"`
	WithPillar  any         `arg:"with_pillar"`
	WithEnvOpts bool        `arg:"with_env_opts"`
	Kwargs      *value.Dict `arg:"**kwargs,private"`
}

type publishArgs struct {
	Target   any     `arg:"tgt,required"`
	Fun      string  `arg:"fun,required"`
	Arg      any     `arg:"arg" doc:"A list, or a text with commas."`
	Type     string  `arg:"tgt_type" default:"glob"`
	Returner string  `arg:"returner" default:""`
	Timeout  float64 `arg:"timeout" default:"5"`
}

func eventFunctions() []*env.Func {
	return []*env.Func{
		function.Define("event.send", "Fire an event on the master; further keywords join its data.", eventSend).Example("salt-call event.send myco/deployed version=3"),
		function.Define("event.fire_master", "Fire an event with the given data on the master.", func(ctx context.Context, e *Env, a struct {
			Data    any         `arg:"data,required"`
			Tag     string      `arg:"tag,required"`
			Preload *value.Dict `arg:"preload"`
		}) (bool, error) {
			return fireMaster(ctx, e, a.Tag, a.Data, a.Preload)
		}),
		function.Define("publish.publish", "Run a function on other minions, as the master's peer option allows.", func(ctx context.Context, e *Env, a publishArgs) (*value.Dict, error) {
			returns, err := publish(ctx, e, a)
			for id := range returns.All() {
				returns.Set(id, returns.Dict(id).Get("ret"))
			}
			return returns, err
		}).Lacks("via_master"),
		function.Define("publish.full_data", "As publish.publish, with each whole return.", publish),
		function.Define("publish.runner", "Run a runner on the master, as its peer_run option allows.", func(ctx context.Context, e *Env, a struct {
			Fun     string  `arg:"fun,required"`
			Arg     any     `arg:"arg"`
			Timeout float64 `arg:"timeout" default:"5"`
		}) (any, error) {
			return e.Request(ctx, "minion_runner", value.NewDict("fun", a.Fun, "arg", peerArgs(a.Arg), "tmo", int(a.Timeout), "no_parse", value.NewList()))
		}),
	}
}

func fireMaster(ctx context.Context, e *Env, tag string, data any, preload *value.Dict) (bool, error) {
	if e.Master == nil && e.Host != nil {
		_, err := e.Host.Run(ctx, "event.send", false, function.Args{Positional: []any{tag, data}})
		return true, err
	} else if e.Master == nil {
		e.Log.Warn("Local mode detected. Event with tag " + tag + " will NOT be sent.")
		return false, nil
	}
	if !value.Truth(data) {
		data = value.NewDict()
	}
	load := env.EventLoad(tag, data)
	load.Update(preload)
	load.Delete("cmd")
	return true, e.Announce(ctx, load)
}

func eventSend(ctx context.Context, e *Env, a eventArgs) (bool, error) {
	data := value.NewDict()
	add := func(key string, wanted any, load func() *value.Dict) {
		names, isList := value.Items(wanted)
		if !value.Truth(wanted) {
			return
		}
		chosen := load().Clone()
		for _, name := range chosen.Keys() {
			if isList && !contains(names, name) {
				chosen.Delete(name)
			}
		}
		data.Set(key, chosen)
	}
	add("environ", a.WithEnv, func() *value.Dict { return environment(e) })
	add("grains", a.WithGrains, e.Grains)
	add("pillar", a.WithPillar, e.Pillar)
	if a.WithEnvOpts {
		data.Update(value.NewDict("saltenv", e.Opts.Get("saltenv"), "pillarenv", e.Opts.Get("pillarenv")))
	}
	data.Update(a.Kwargs)
	data.Update(a.Data)
	sent, err := fireMaster(ctx, e, a.Tag, data, a.Preload)
	if !sent && e.Daemon == nil { // in Salt, a daemon without a master counts as a hearer
		_, err := e.AskDaemon(ctx, "test.ping", function.Args{})
		return err == nil, nil
	}
	return true, err
}

func peerArgs(arg any) *value.List {
	if text, ok := arg.(string); ok {
		arg = function.ParseWord(text)
	}
	if text, ok := arg.(string); ok {
		return value.StringList(strings.Split(text, ","))
	} else if items, isList := value.Items(arg); isList || arg == nil {
		return value.NewList(items...)
	}
	return value.NewList(arg)
}

func publish(ctx context.Context, e *Env, a publishArgs) (*value.Dict, error) {
	if strings.HasPrefix(a.Fun, "publish.") {
		return nil, function.Invalid("publish functions cannot be published")
	}
	answer, err := e.Request(ctx, "minion_pub", value.NewDict("fun", a.Fun, "arg", peerArgs(a.Arg), "tgt", a.Target, "tgt_type", a.Type,
		"ret", a.Returner, "tmo", int(a.Timeout), "form", "clean", "no_parse", value.NewList()))
	job, _ := answer.(*value.Dict)
	if err != nil || !job.Has("jid") {
		if err == nil {
			e.Log.Warn(fmt.Sprintf("the master published nothing for %s: no minion matches, or its peer option does not allow it", a.Fun))
		}
		return nil, err
	}
	expected, _ := value.Items(job.Get("minions"))
	deadline := time.Now().Add(seconds(a.Timeout))
	for wait := 20 * time.Millisecond; ; wait = min(2*wait, 300*time.Millisecond) {
		if err := sleep(ctx, wait); err != nil {
			return nil, err
		}
		answer, err := e.Request(ctx, "pub_ret", value.NewDict("jid", job.Get("jid")))
		returns, _ := answer.(*value.Dict)
		if err != nil || time.Now().After(deadline) || !slices.ContainsFunc(expected, func(id any) bool { return !returns.Has(value.Str(id)) }) {
			return returns, err
		}
	}
}
