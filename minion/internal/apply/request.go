package apply

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// requestFunctions let one person ask for a state run, and another start it.
func requestFunctions() []*env.Func {
	return []*env.Func{
		function.Define("state.request", "Make a dry run, and keep its arguments for state.run_request.", request).
			Output("highstate"),
		function.Define("state.check_request", "Return the requested runs, or one of them.", checkRequest),
		function.Define("state.clear_request", "Forget the requested runs, or one of them.", clearRequest),
		function.Define("state.run_request", "Apply a requested run, and forget it.", runRequest).Output("highstate"),
	}
}

// requestsPath is Salt's file, in Salt's format, so that a request outlives a change of minion.
func requestsPath(e *env.Env) string { return filepath.Join(e.Config.Cachedir, "req_state.p") }

func readRequests(e *env.Env) (*value.Dict, error) {
	text, err := fsedit.ReadText(requestsPath(e))
	if errors.Is(err, fs.ErrNotExist) {
		return value.NewDict(), nil
	} else if err != nil {
		return nil, err
	}
	requests, err := wire.UnmarshalDict([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); state.clear_request removes it", requestsPath(e), err)
	}
	return requests, nil
}

// editRequests changes the stored requests. The file is private, since arguments may hold a pillar.
func editRequests(e *env.Env, edit func(requests *value.Dict)) error {
	requests, err := readRequests(e)
	if err != nil {
		return err
	}
	edit(requests)
	if requests.Len() == 0 {
		return os.RemoveAll(requestsPath(e))
	}
	return atomicfile.Write(requestsPath(e), wire.Marshal(requests), 0o600)
}

func invokeApply(ctx context.Context, e *env.Env, mods any, keywords *value.Dict) (any, error) {
	result, err := e.Invoke(ctx, "state.apply", function.Args{Positional: []any{mods}, Keywords: keywords})
	function.SetRetcode(ctx, result.Retcode)
	return result.Value, err
}

func request(ctx context.Context, e *env.Env, a struct {
	Mods   any         `arg:"mods" doc:"SLS names; without them, the highstate."`
	Name   string      `arg:"name,keyword" default:"default" doc:"Tells several requests apart."`
	Kwargs *value.Dict `arg:"**kwargs" doc:"The arguments of state.apply."`
}) (any, error) {
	a.Kwargs.Set("test", true)
	dryRun, err := invokeApply(ctx, e, a.Mods, a.Kwargs)
	if err != nil {
		return nil, err
	}
	return dryRun, editRequests(e, func(requests *value.Dict) {
		requests.Set(a.Name, value.NewDict("test_run", dryRun, "mods", a.Mods, "kwargs", a.Kwargs))
	})
}

type requestName struct {
	Name string `arg:"name" doc:"One request; all by default."`
}

func checkRequest(_ context.Context, e *env.Env, a requestName) (*value.Dict, error) {
	requests, err := readRequests(e)
	if err != nil || a.Name == "" {
		return requests, err
	}
	if !requests.Has(a.Name) {
		return nil, fmt.Errorf("there is no request named %s; state.check_request lists all", a.Name)
	}
	return requests.Dict(a.Name), nil
}

func clearRequest(_ context.Context, e *env.Env, a requestName) (found bool, err error) {
	if a.Name == "" || !fsedit.Exists(requestsPath(e)) {
		return true, os.RemoveAll(requestsPath(e))
	}
	err = editRequests(e, func(requests *value.Dict) { _, found = requests.Delete(a.Name) })
	return found, err
}

func runRequest(ctx context.Context, e *env.Env, a struct {
	Name   string      `arg:"name" default:"default"`
	Kwargs *value.Dict `arg:"**kwargs" doc:"Arguments of state.apply, on top of those requested."`
}) (any, error) {
	requests, err := readRequests(e)
	if err != nil || !requests.Has(a.Name) {
		return value.NewDict(), err
	}
	requested := requests.Dict(a.Name)
	keywords := requested.Dict("kwargs").Clone()
	keywords.Delete("test")
	keywords.Update(a.Kwargs)
	result, err := invokeApply(ctx, e, requested.Get("mods"), keywords)
	if _, ran := result.(*value.Dict); err != nil || !ran || value.Truth(keywords.Get("test")) {
		return result, err // nothing was applied, so the request stands
	}
	return result, editRequests(e, func(requests *value.Dict) { requests.Delete(a.Name) })
}
