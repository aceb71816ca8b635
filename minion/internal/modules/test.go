package modules

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"math/big"
	mathrand "math/rand/v2"
	"runtime"
	"time"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
	"github.com/natron-salt/natron/minion/internal/env"
)

type anyArgs struct {
	Args   []any       `arg:"*args"`
	Kwargs *value.Dict `arg:"**kwargs,private"`
}

func constant[T any](v T) func(context.Context, *Env, none) (T, error) {
	return func(context.Context, *Env, none) (T, error) { return v, nil }
}

func testFunctions() []*env.Func {
	return []*env.Func{
		function.Define("test.ping", "Return True, to show that the minion answers.", constant(true)).Example("salt '*' test.ping"),
		function.Define("test.true", "Return True.", constant(true)),
		function.Define("test.false", "Return False.", constant(false)),
		function.Define("test.version", "Return the release of Salt that the minion follows.", constant(version.Salt)),
		function.Define("test.versions_report", "Return the versions of Natron and of the Salt release that it follows.",
			constant("Salt Version:\n          Salt: "+version.Salt+"\n        Natron: "+version.Natron+"\n            Go: "+runtime.Version())).Alias("test.versions"),
		function.Define("test.versions_information", "Return those versions as data.", func(context.Context, *Env, none) (*value.Dict, error) {
			return value.NewDict("Salt Version", value.NewDict("Salt", version.Salt, "Natron", version.Natron),
				"System Versions", value.NewDict("go", runtime.Version(), "machine", runtime.GOARCH, "system", runtime.GOOS)), nil
		}),
		function.Define("test.echo", "Return the argument.", func(_ context.Context, _ *Env, a struct {
			Text any `arg:"text,required"`
		}) (any, error) {
			return a.Text, nil
		}),
		function.Define("test.outputter", "Return the argument, to try an outputter on it.", func(_ context.Context, _ *Env, a struct {
			Data any `arg:"data,required"`
		}) (any, error) {
			return a.Data, nil
		}),
		function.Define("test.sleep", "Wait, then return True.", func(ctx context.Context, _ *Env, a struct {
			Length float64 `arg:"length,required" doc:"Seconds."`
		}) (bool, error) {
			return true, sleep(ctx, seconds(a.Length))
		}),
		function.Define("test.rand_sleep", "Wait for a random time, then return True.", func(ctx context.Context, _ *Env, a struct {
			Max float64 `arg:"max" default:"60" doc:"Most seconds."`
		}) (bool, error) {
			return true, sleep(ctx, seconds(a.Max*mathrand.Float64()))
		}),
		function.Define("test.arg", "Return the arguments as they arrived.", func(_ context.Context, _ *Env, a anyArgs) (*value.Dict, error) {
			return value.NewDict("args", value.Tuple(a.Args), "kwargs", a.Kwargs), nil
		}),
		function.Define("test.arg_clean", "Return the arguments, without the job's own keywords.", func(_ context.Context, _ *Env, a env.ExtensionArgs) (*value.Dict, error) {
			return value.NewDict("args", value.Tuple(a.Args), "kwargs", a.Kwargs), nil
		}),
		function.Define("test.arg_repr", "Return the arguments as Python would print them.", func(_ context.Context, _ *Env, a anyArgs) (*value.Dict, error) {
			return value.NewDict("args", value.Repr(value.Tuple(a.Args)), "kwargs", value.Repr(a.Kwargs)), nil
		}),
		function.Define("test.arg_type", "Return the types of the arguments.", testArgType),
		function.Define("test.kwarg", "Return the keyword arguments.", func(_ context.Context, _ *Env, a struct {
			Kwargs *value.Dict `arg:"**kwargs,private"`
		}) (*value.Dict, error) {
			return a.Kwargs, nil
		}),
		function.Define("test.retcode", "Return True with the given retcode.", func(ctx context.Context, _ *Env, a struct {
			Code int `arg:"code" default:"42"`
		}) (bool, error) {
			function.SetRetcode(ctx, a.Code)
			return true, nil
		}),
		function.Define("test.exception", "Fail as a faulty function would.", func(_ context.Context, _ *Env, a struct {
			Message string `arg:"message" default:"Test Exception"`
		}) (bool, error) {
			panic(a.Message)
		}),
		function.Define("test.assertion", "Fail unless the argument is true.", func(_ context.Context, _ *Env, a struct {
			Holds bool `arg:"assertion,required"`
		}) (any, error) {
			if !a.Holds {
				return nil, errors.New("AssertionError")
			}
			return nil, nil
		}),
		function.Define("test.cross_test", "Call another function.", func(ctx context.Context, e *Env, a struct {
			Func string `arg:"func,required"`
			Args []any  `arg:"args"`
		}) (any, error) {
			return e.Call(ctx, a.Func, a.Args, nil)
		}),
		function.Define("test.conf_test", "Return the option test.foo.", func(ctx context.Context, e *Env, _ none) (any, error) {
			return e.Call(ctx, "config.option", []any{"test.foo"}, nil)
		}),
		function.Define("test.get_opts", "Return the minion's options.", configItems),
		function.Define("test.providers", "Return what provides each module, which here is the module itself.", func(_ context.Context, e *Env, _ none) (map[string]string, error) {
			providers := map[string]string{}
			for _, module := range modulesOf(e.Names()) {
				providers[module] = module
			}
			return providers, nil
		}),
		function.Define("test.fib", "Return a Fibonacci number and the seconds that it took.", testFib),
		function.Define("test.random_hash", "Return the hash of a random text.", func(_ context.Context, e *Env, a struct {
			Size int    `arg:"size" default:"9999999999"`
			Type string `arg:"hash_type"`
		}) (string, error) {
			if a.Type == "" {
				a.Type = e.Config.HashType
			}
			return digestOf(rand.Text(), a.Type)
		}).Alias("test.rand_str"),
	}
}

func digestOf(text, hashType string) (string, error) {
	digest, err := fileserver.NewHash(hashType)
	if err != nil {
		return "", err
	}
	digest.Write([]byte(text))
	return hex.EncodeToString(digest.Sum(nil)), nil
}

func seconds(n float64) time.Duration { return time.Duration(min(n, 1e9) * float64(time.Second)) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func testArgType(_ context.Context, _ *Env, a anyArgs) (*value.Dict, error) {
	class := func(v any) string { return "<class '" + value.TypeName(v) + "'>" }
	args, kwargs := value.NewList(), value.NewDict()
	for _, v := range a.Args {
		args.Append(class(v))
	}
	for key, v := range a.Kwargs.All() {
		kwargs.Set(key, class(v))
	}
	return value.NewDict("args", args, "kwargs", kwargs), nil
}

func testFib(ctx context.Context, _ *Env, a struct {
	Num int `arg:"num,required"`
}) (value.Tuple, error) {
	if a.Num < 0 {
		return nil, function.Invalid("Negative number is not allowed!")
	}
	start, this, next := time.Now(), big.NewInt(0), big.NewInt(1)
	for i := 0; i < a.Num && ctx.Err() == nil; i++ {
		this, next = next, this.Add(this, next)
	}
	return value.Tuple{value.Int(this), time.Since(start).Seconds()}, context.Cause(ctx)
}
