package env

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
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
		if key != "arg" || !e.Job.Load.Has("schedule") { // a scheduled job has fun_args in its place
			args.Keywords.Set("__pub_"+value.Str(key), v)
		}
	}
	ctx, end := pyhost.Begin(ctx, pyhost.Limits{})
	defer end()
	direct := *e
	direct.Direct = true
	result, err := direct.dispatch(ctx, f, args)
	if panicked, ok := errors.AsType[*function.PanicError](err); ok {
		e.Log.Error(fmt.Sprintf("%s failed with an internal error: %s\n%s", name, panicked.Cause, panicked.Stack))
	}
	result.Retcode = result.JobRetcode()
	return result, err
}

// Docs returns the help of the functions whose names begin with prefix.
func (e *Env) Docs(prefix string) *value.Dict {
	docs := value.NewDict()
	for _, name := range e.Names() {
		if f, err := e.Lookup(name); err == nil && strings.HasPrefix(name, prefix) {
			docs.Set(name, f.Help())
		}
	}
	return docs
}
