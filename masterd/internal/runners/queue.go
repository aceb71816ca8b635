package runners

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

func queueRunners() []runner {
	return []runner{
		function.Define("queue.insert", "Add items to a queue of this master. An item is in a queue only once.", queueChange("insert")).
			Example("salt-run queue.insert hosts '[web1, web2]'"),
		function.Define("queue.delete", "Remove items from a queue.", queueChange("delete")),
		function.Define("queue.list_queues", "List the queues.", listQueues),
		function.Define("queue.list_length", "Count the items of a queue.", queueReader("list_length")),
		function.Define("queue.list_items", "List the items of a queue, oldest first.", queueReader("list_items")),
		function.Define("queue.pop", "Remove the oldest items of a queue, and return them.", popQueue),
		function.Define("queue.process_queue", "As queue.pop, and fire the items as salt/queue/NAME/process.", processQueue),
		function.Define("queue.insert_runner", "Put a call of a runner in the queue of runner_queue.", insertRunner),
		function.Define("queue.process_runner", "Run the oldest calls in that queue.", processRunner),
	}
}

type queueBackend struct {
	Backend string `arg:"backend" default:"sqlite" doc:"sqlite is Natron's own queue. Any other is a module in Python."`
}

type queueName struct {
	Queue string `arg:"queue,required" doc:"The queue's name."`
}

func (e *Env) queueDir() string {
	return cmp.Or(e.Config.Rooted(e.Config.Opts.Text("sqlite_queue_dir")), filepath.Join(e.Config.Cachedir, "queues"))
}

// onQueue calls a function of a queue's back end. A queue that Salt has left in a database stays there.
func (e *Env) onQueue(ctx context.Context, backend, verb string, args *value.Dict) (any, error) {
	name := args.Text("queue")
	if args.Has("queue") && !isQueueName(name) {
		return nil, function.Invalid("%.100q cannot be the name of a queue: use letters, digits, - and _", name)
	}
	database := filepath.Join(e.queueDir(), name+".db")
	_, noDatabase := os.Stat(database)
	described, err := e.Python.Resolve(pyhost.Queues, backend+"."+verb, backend == "sqlite" && noDatabase != nil)
	switch {
	case err != nil && noDatabase == nil && backend == "sqlite":
		return nil, fmt.Errorf("%s holds this queue, and reading it needs Salt's sqlite queue module, but %w; "+
			"remove that file to start the queue anew", database, err)
	case err != nil:
		return nil, function.Invalid(`Function "%s.%s" is not available`, backend, verb)
	case described == nil:
		return queueFiles{e.queueDir()}.call(verb, args)
	}
	result, err := e.Python.Invoke(ctx, pyhost.Invocation{
		Kind: pyhost.Queues, Name: described.Name, Args: function.Args{Keywords: args},
	})
	return result.Value, err
}

type queueItems struct {
	queueName
	Items any `arg:"items,required" doc:"An item, or a list of them."`
	queueBackend
}

func queueChange(verb string) func(context.Context, *Env, queueItems) (any, error) {
	return func(ctx context.Context, e *Env, a queueItems) (any, error) {
		return e.onQueue(ctx, a.Backend, verb, value.NewDict("queue", a.Queue, "items", a.Items))
	}
}

type queueArgs struct {
	queueName
	queueBackend
}

func queueReader(verb string) func(context.Context, *Env, queueArgs) (any, error) {
	return func(ctx context.Context, e *Env, a queueArgs) (any, error) {
		return e.onQueue(ctx, a.Backend, verb, value.NewDict("queue", a.Queue))
	}
}

func listQueues(ctx context.Context, e *Env, a queueBackend) (any, error) {
	return e.onQueue(ctx, a.Backend, "list_queues", value.NewDict())
}

type popArgs struct {
	queueName
	Quantity any `arg:"quantity" default:"1" doc:"How many, or all."`
	queueBackend
	IsRunner bool `arg:"is_runner" doc:"The items are calls of runners."`
}

func popQueue(ctx context.Context, e *Env, a popArgs) (any, error) {
	return e.onQueue(ctx, a.Backend, "pop", value.NewDict("queue", a.Queue, "quantity", a.Quantity, "is_runner", a.IsRunner))
}

func processQueue(ctx context.Context, e *Env, a popArgs) (*value.Dict, error) {
	items, err := popQueue(ctx, e, a)
	if err != nil {
		return nil, err
	}
	data := value.NewDict("items", items, "backend", a.Backend, "queue", a.Queue)
	event := subject.NewEvent("salt/queue/"+a.Queue+"/process", data.Clone())
	if _, err := subject.FireEvent.Call(ctx, e.Conn, event); err != nil {
		_, lost := e.onQueue(context.WithoutCancel(ctx), a.Backend, "insert", value.NewDict("queue", a.Queue, "items", items))
		return nil, errors.Join(fmt.Errorf("the event was not stored, so the items go back in the queue: %w", err), lost)
	}
	return data, nil
}

type runnerQueue struct {
	Queue   string `arg:"queue" doc:"By default the queue of the option runner_queue."`
	Backend string `arg:"backend" doc:"By default its backend, or else sqlite."`
}

func (a runnerQueue) settled(e *Env) (queue, backend string) {
	option := e.Config.Opts.Dict("runner_queue")
	return cmp.Or(a.Queue, option.Text("queue")), cmp.Or(a.Backend, option.Text("backend"), "sqlite")
}

func insertRunner(ctx context.Context, e *Env, a struct {
	Function string      `arg:"fun,required" doc:"The runner."`
	Args     any         `arg:"args" doc:"Its arguments, as a list or with commas."`
	Keywords *value.Dict `arg:"kwargs" doc:"Its keyword arguments."`
	runnerQueue
},
) (any, error) {
	args := value.NewList(slices.Clone(value.AsList(a.Args))...)
	if text, isText := a.Args.(string); isText {
		args = value.StringList(strings.Split(text, ","))
	}
	queue, backend := a.settled(e)
	call := value.NewDict("fun", a.Function, "args", args, "kwargs", a.Keywords.Clone())
	return e.onQueue(ctx, backend, "insert", value.NewDict("queue", queue, "items", call))
}

// processRunner goes on after a call that fails, since the others have left the queue too.
func processRunner(ctx context.Context, e *Env, a struct {
	Quantity any `arg:"quantity" default:"1" doc:"How many, or all."`
	runnerQueue
},
) (any, error) {
	queue, backend := a.settled(e)
	data, failures := processQueue(ctx, e, popArgs{queueName{queue}, a.Quantity, queueBackend{backend}, true})
	for _, item := range value.AsList(data.Get("items")) {
		call, _ := item.(*value.Dict)
		_, err := CallQuietly(ctx, e.Conn, subject.RunnerCall{Caller: e.caller.Delegate(), Function: call.Text("fun")},
			function.Args{Positional: value.AsList(call.Get("args")), Keywords: call.Dict("kwargs")})
		failures = errors.Join(failures, err)
	}
	return nil, failures
}
