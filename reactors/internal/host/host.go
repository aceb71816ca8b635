// Package host holds what the parts that act on events share: the master's
// language, the way they serve runners, and the execution functions that only a
// master has.
//
// The caller travels in the context, so each job and event that a template or state starts bears the user and the
// reaction that caused it.
package host

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Events fires events that nobody waits for.
type Events struct {
	Conn *rpc.Conn
	Log  hclog.Logger
}

// Note fires an event, and only logs a failure.
func (e Events) Note(event subject.Event) { subscriber.Note(e.Conn, e.Log, event) }

// Env is what the wiring hands in.
type Env struct {
	Config *config.Master
	Events Events
	Files  *fileserver.Server
	Pillar *pillar.Compiler
	// Grains returns a copy of the grains of the master's host.
	Grains func() *value.Dict
	// Functions and Engine run on the master's host, and work on the given dicts themselves.
	Functions func(opts, grains, pillar *value.Dict) render.Functions
	Engine    func(opts, grains, pillar *value.Dict) *state.Engine
}

type callerKey struct{}

// WithCaller says for whom the templates and states under ctx run jobs and fire events.
func WithCaller(ctx context.Context, caller subject.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf returns what WithCaller set, or the master itself.
func CallerOf(ctx context.Context) subject.Caller {
	caller, _ := ctx.Value(callerKey{}).(subject.Caller)
	return caller
}

type notesKey struct{}

// notes are what a runner says about its result.
type notes struct {
	mu     sync.Mutex
	secret bool
	notes  []string
}

func annotate(ctx context.Context, change func(*notes)) {
	if r, ok := ctx.Value(notesKey{}).(*notes); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		change(r)
	}
}

// KeepSecret keeps the result of the runner that ctx belongs to out of the store.
func KeepSecret(ctx context.Context) { annotate(ctx, func(r *notes) { r.secret = true }) }

// IsSecret reports whether KeepSecret has been called.
func IsSecret(ctx context.Context) (secret bool) {
	annotate(ctx, func(r *notes) { secret = r.secret })
	return secret
}

// Note adds a line for the standard error of that runner's caller.
func Note(ctx context.Context, text string) {
	annotate(ctx, func(r *notes) { r.notes = append(r.notes, text) })
}

// ServeRunners offers functions as runners, with at most limit calls at work at each depth.
func ServeRunners[E any](
	conn *rpc.Conn, log hclog.Logger, table *function.Table[E], limit int, env func(subject.RunnerCall) E,
) error {
	work := func(ctx context.Context, call subject.RunnerCall) subject.RunnerResult {
		items, _ := value.Items(call.Args.Value())
		said := &notes{}
		ctx = context.WithValue(WithCaller(ctx, call.Caller.Delegate()), notesKey{}, said)
		result, err := table.Call(ctx, env(call), call.Function, function.FromWire(items))
		if fault, ok := errors.AsType[*function.PanicError](err); ok {
			log.Error("a runner panicked", "function", call.Function, "panic", fault.Cause, "stack", fault.Stack)
		}
		if err != nil {
			return jobclient.RunnerFailure(err)
		}
		return subject.RunnerResult{
			Value: wire.Marshal(result.Value), Retcode: result.Retcode, Outputter: result.Outputter,
			Secret: said.secret, Notes: said.notes,
		}
	}
	slots := jobclient.NewRunnerSlots(limit)
	serve := func(ctx context.Context, call subject.RunnerCall) (subject.RunnerResult, error) {
		return slots.Run(ctx, call, func(ctx context.Context) subject.RunnerResult { return work(ctx, call) }), nil
	}
	for _, name := range table.Names() {
		if err := subject.Runner(name).Serve(conn, jobclient.MaxRunners, serve); err != nil {
			return err
		}
	}
	return nil
}

// Host is the master as the execution functions in reactor files and orchestrations see it.
type Host struct {
	Config   *config.Master
	Conn     *rpc.Conn
	Compiler *pillar.Compiler
}

// Pillar compiles a pillar.
func (h Host) Pillar(ctx context.Context, request pillar.Request) (*value.Dict, error) {
	return h.Compiler.Requested(ctx, request)
}

// Run runs a runner or a wheel function, and leaves no job behind.
func (h Host) Run(ctx context.Context, name string, wheel bool, args function.Args) (function.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerTimeout)
	defer cancel()
	result, err := subject.RunRunner.Call(ctx, h.Conn, subject.RunnerCall{
		Caller: CallerOf(ctx), Function: name, Wheel: wheel, Args: wire.Marshal(args.Wire()), Unrecorded: true,
		Depth: jobclient.RunnerDepth(ctx),
	})
	if err == nil && result.Failed {
		err = errors.New(value.Str(result.Value.Value()))
	}
	if err != nil {
		return function.Result{}, fmt.Errorf("%s: %w", name, err)
	}
	return function.Result{Value: result.Value.Value(), Retcode: result.Retcode}, nil
}

// Fire fires an event in the form of a minion's, so that one rule serves both.
// more holds further fields, as alternating names and values.
func (h Host) Fire(ctx context.Context, tag string, data any, more ...any) error {
	if tag == "" {
		return function.Invalid("Empty tag.")
	}
	load := value.NewDict("id", h.Config.ID, "tag", tag, "data", data)
	load.Update(value.NewDict(more...))
	if cause := CallerOf(ctx).Cause; cause != "" {
		load.Set(subject.CauseField, cause)
	}
	_, err := subject.FireEvent.Call(ctx, h.Conn, subject.NewEvent(tag, load))
	return err
}

// Functions returns the execution functions that need a master.
func (h Host) Functions() *function.Table[function.None] {
	return function.NewTable([]*function.Func[function.None]{
		function.Define("event.send", "Fire an event as the master; further keywords join its data.", h.eventSend).
			Lacks("preload", "with_env", "with_grains", "with_pillar", "with_env_opts"),
		function.Define("event.fire_master", "Fire an event as the master.", h.eventFire).Alias("event.fire"),
		function.Define("saltutil.cmd", "Run a function on minions, and return what each did.", h.saltutilCmd),
	})
}

func (h Host) eventSend(ctx context.Context, _ function.None, a struct {
	Tag    string      `arg:"tag,required"`
	Data   *value.Dict `arg:"data"`
	Kwargs *value.Dict `arg:"**kwargs"`
},
) (bool, error) {
	a.Kwargs.Update(a.Data)
	return true, h.Fire(ctx, a.Tag, a.Kwargs)
}

func (h Host) eventFire(ctx context.Context, _ function.None, a struct {
	Data any    `arg:"data,required"`
	Tag  string `arg:"tag,required"`
},
) (bool, error) {
	return true, h.Fire(ctx, a.Tag, a.Data)
}

func (h Host) saltutilCmd(ctx context.Context, _ function.None, a struct {
	Target   any         `arg:"tgt,required"`
	Function string      `arg:"fun,required"`
	Args     []any       `arg:"arg"`
	Timeout  float64     `arg:"timeout"`
	Type     string      `arg:"tgt_type" default:"glob"`
	Returner string      `arg:"ret"`
	Keywords *value.Dict `arg:"kwarg"`
	Batch    string      `arg:"batch,keyword"`
	Subset   int         `arg:"subset,keyword"`
	OverSSH
},
) (*value.Dict, error) {
	results, err := h.Execute(ctx, Job{
		Target: a.Target, Type: a.Type, Function: a.Function,
		Args:     function.Args{Positional: a.Args, Keywords: a.Keywords},
		Returner: a.Returner, Timeout: a.Timeout, Subset: a.Subset, OverSSH: a.OverSSH,
		Batch: subject.BatchOptions{Size: a.Batch},
	})
	all := value.NewDict()
	for _, r := range results {
		if r.Unknown {
			all.Set(r.Minion, value.NewDict("failed", true))
		} else if r.Return != nil {
			entry := value.NewDict("ret", r.Return.Get("return").Value(), "retcode", r.Retcode(), "jid", r.JID)
			all.Set(r.Minion, entry)
			if r.Return.Has("out") {
				entry.Set("out", r.Return.Text("out"))
			}
		}
	}
	return all, err
}
