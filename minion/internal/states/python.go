package states

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// WithPython finds state functions in this order: the operator's Python, Go, and the installed Salt.
// Whoever runs them, the engine sees to requisites and guards.
type WithPython struct {
	Job     *env.Env
	BuiltIn state.Functions
	// Env returns the job's environment as one state sees it.
	Env func(*state.Step) *env.Env
}

// goModules are those of Go's states, and the one that orchestration adds.
var goModules = sync.OnceValue(func() []string { return append(Table().Modules(), "salt") })

// Lookup implements state.Functions.
func (l WithPython) Lookup(name string) (state.Function, bool) {
	f, _ := l.Find(name)
	return f, f != nil
}

// Find is Lookup that says why there is no such function.
func (l WithPython) Find(name string) (state.Function, error) {
	builtIn, inGo := l.BuiltIn.Lookup(name)
	module, verb, _ := strings.Cut(name, ".")
	// Salt's mod_watch does not go with Go's states, which have their own wherever Salt's have.
	goDecides := inGo || verb == "mod_watch" && slices.Contains(goModules(), module)
	described, err := l.Job.Python.Resolve(pyhost.States, name, goDecides && !l.Job.LeavesToSalt(pyhost.States, name))
	switch {
	case err != nil:
		return nil, err
	case described != nil:
		return pythonState{described, l}, nil
	case inGo:
		return nativeState{builtIn, name, l}, nil
	}
	return nil, &function.UnavailableError{Name: name}
}

// nativeState is one of Go's. Salt's takes its place for a call with an argument that only Salt implements.
type nativeState struct {
	state.Function
	name    string
	library WithPython
}

// Lacked returns the arguments that neither implements.
func (s nativeState) Lacked(low *value.Dict) []string {
	lacked, _ := s.standIn(low)
	return lacked
}

func (s nativeState) standIn(low *value.Dict) (lacked []string, _ *pyhost.Function) {
	if declared, ok := s.Function.(interface{ Lacked(*value.Dict) []string }); ok {
		lacked = declared.Lacked(low)
	}
	if lacked == nil {
		return nil, nil
	}
	if installed, _ := s.library.Job.Python.Resolve(pyhost.States, s.name, false); installed != nil {
		return nil, installed
	}
	return lacked, nil
}

func (s nativeState) Apply(ctx context.Context, step *state.Step, keywords *value.Dict) (state.Result, error) {
	if _, installed := s.standIn(keywords); installed != nil {
		return pythonState{installed, s.library}.Apply(ctx, step, keywords)
	}
	return s.Function.Apply(ctx, step, keywords)
}

// pythonState leaves the check of unknown arguments to Salt.
type pythonState struct {
	described *pyhost.Function
	library   WithPython
}

func (s pythonState) Params() (params []function.Param) {
	for _, name := range s.described.Params {
		params = append(params, function.Param{Name: name, Required: slices.Contains(s.described.Required, name)})
	}
	return params
}

func (s pythonState) Knows(keyword string) bool { return slices.Contains(s.described.Params, keyword) }
func (s pythonState) TakesKeywords() bool       { return true }
func (s pythonState) Strict() bool              { return false }

func (s pythonState) Apply(ctx context.Context, step *state.Step, keywords *value.Dict) (state.Result, error) {
	e := s.library.Env(step)
	low := step.Low.Clone()
	low.Update(keywords)
	if step.Watched != nil {
		low.Set("__reqs__", value.NewDict("watch", lowsOf(step.Watched)))
	}
	view := e.PythonView()
	view.Answers["state.chunks"] = func(context.Context, pyhost.Values) (any, error) { return lowsOf(step.Chunks()), nil }
	view.Answers["state.running"] = func(context.Context, pyhost.Values) (any, error) { return step.Finished().Value(), nil }
	ret, err := s.library.Job.Python.Call(ctx, pyhost.Call{
		Name: s.described.Name, Op: "apply_state", View: view,
		Args: value.NewDict("name", s.described.Name, "low", low, "saltenv", step.Saltenv),
	})
	if err != nil {
		return state.Result{}, err
	}
	return state.ResultOf(ret)
}

func lowsOf(chunks []*state.Chunk) *value.List {
	lows := value.NewList()
	for _, c := range chunks {
		lows.Append(c.Low)
	}
	return lows
}
