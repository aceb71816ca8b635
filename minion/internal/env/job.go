package env

import (
	"context"
	"errors"
	"fmt"

	"github.com/natron-salt/natron/internal/function"
	"github.com/natron-salt/natron/internal/value"
)

// RunJob calls the function that the job names. Like Salt, it passes the
// job's fields as __pub_ keywords.
func (e *Env) RunJob(ctx context.Context, name string, args function.Args) (function.Result, error) {
	f, err := e.Lookup(name)
	if err != nil {
		return function.Result{}, err
	}
	args.Keywords = args.Keywords.Clone()
	for key, v := range e.Job.Load.All() {
		args.Keywords.Set("__pub_"+value.Str(key), v)
	}
	direct := *e
	direct.Direct = true
	result, err := f.Call(ctx, &direct, args)
	if panicked, ok := errors.AsType[*function.PanicError](err); ok {
		e.Log.Error(fmt.Sprintf("%s failed with an internal error: %s\n%s", name, panicked.Cause, panicked.Stack))
	}
	result.Retcode = result.JobRetcode()
	return result, err
}
