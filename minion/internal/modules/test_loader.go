package modules

import (
	"context"
	"errors"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// testLoaderFunctions are those of the test module that look at the minion's other functions, or fail on purpose.
func testLoaderFunctions() []*env.Func {
	return []*env.Func{
		function.Define("test.attr_call", "Return the grains.",
			func(_ context.Context, e *Env, _ none) (*value.Dict, error) {
				return e.Grains().Copy(), nil
			}),
		function.Define("test.opts_pkg", "Return the minion's options, with its grains.", testOptsPkg),
		function.Define("test.provider", "Return what provides a module, which here is the module itself.",
			testProvider),
		function.Define("test.not_loaded", "Return the built-in modules that the options turn off.", testNotLoaded),
		function.Define("test.module_report", "Return the names of the functions.", testModuleReport),
		function.Define("test.try", "Call a function, and return None if it fails.", testTry).Alias("test.try_"),
		function.Define("test.raise_exception", "Fail as the named Python exception would.", pure(testRaise)),
		function.Define("test.collatz", "Return a Collatz sequence and the seconds that it took.", pure(testCollatz)),
		function.Define("test.stack", "Return the Go stack of the call.", pure(func(none) (string, error) {
			return string(debug.Stack()), nil
		})),
		function.Define("test.tty", "Return Salt's note that this function has moved.",
			pure(func(anyArgs) (string, error) {
				return "ERROR: This function has been moved to cmd.tty", nil
			})),
		function.Define("test.deprecation_warning", "Log a warning, and return True.",
			func(_ context.Context, e *Env, _ none) (bool, error) {
				e.Log.Warn("This is a test deprecation warning by version.")
				return true, nil
			}),
	}
}

func testOptsPkg(ctx context.Context, e *Env, _ none) (*value.Dict, error) {
	opts, err := configItems(ctx, e, none{})
	opts = opts.Clone()
	opts.Set("grains", e.Grains().Copy())
	return opts, err
}

func testProvider(_ context.Context, e *Env, a struct {
	Module string `arg:"module,required"`
}) (string, error) {
	if slices.Contains(modulesOf(e.Names()), a.Module) {
		return a.Module, nil
	}
	return "", nil
}

func testNotLoaded(_ context.Context, e *Env, _ none) ([]string, error) {
	loaded := modulesOf(e.Names())
	return slices.DeleteFunc(modulesOf(e.Functions.Names()), func(m string) bool {
		return slices.Contains(loaded, m)
	}), nil
}

// testModuleReport has Salt's form.
// Salt's loader lists no bare modules, so it finds every function "missing" below one.
func testModuleReport(_ context.Context, e *Env, _ none) (map[string][]string, error) {
	names := e.Names()
	return map[string][]string{
		"functions": names, "missing_attrs": names, "missing_subs": names,
		"modules": nil, "module_attrs": nil, "function_attrs": nil, "function_subs": nil,
	}, nil
}

func testTry(ctx context.Context, e *Env, a struct {
	Module      string      `arg:"module,required"`
	ReturnError bool        `arg:"return_try_exception" doc:"Return the error's text in place of None."`
	Kwargs      *value.Dict `arg:"**kwargs"`
}) (any, error) {
	result, err := e.Call(ctx, a.Module, nil, a.Kwargs)
	if err != nil {
		result = nil
		if a.ReturnError {
			result = err.Error()
		}
	}
	return result, nil
}

func testRaise(a struct {
	Name string `arg:"name,required" doc:"Such as TypeError or salt.exceptions.CommandExecutionError."`
	env.ExtensionArgs
}) (bool, error) {
	message := ""
	if len(a.Args) > 0 {
		message = value.Str(a.Args[0])
	}
	switch {
	case a.Name == "salt.exceptions.CommandExecutionError":
		return false, errors.New(message)
	case a.Name == "salt.exceptions.SaltInvocationError":
		return false, function.Invalid("%s", message)
	case a.Name == "TypeError":
		return false, &function.ArgumentError{Message: message}
	case strings.HasSuffix(a.Name, "Error") || strings.HasSuffix(a.Name, "Exception"):
		panic(a.Name + ": " + message)
	}
	return false, nil
}

// testCollatz halves in floating point, as Salt does.
func testCollatz(a struct {
	Start int `arg:"start,required"`
}) (value.Tuple, error) {
	if a.Start < 1 || a.Start > math.MaxInt32 {
		return nil, function.Invalid("start must be between 1 and %d", math.MaxInt32)
	}
	began, steps, halved := time.Now(), value.NewList(), false
	for n := a.Start; n != 1; {
		if halved {
			steps.Append(float64(n))
		} else {
			steps.Append(n)
		}
		if n%2 == 0 {
			n, halved = n/2, true
		} else {
			n = 3*n + 1
		}
	}
	return value.Tuple{steps, time.Since(began).Seconds()}, nil
}
