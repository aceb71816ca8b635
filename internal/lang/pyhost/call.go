package pyhost

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// View is what a plug-in sees. Every field may be left out.
type View struct {
	// Opts is __opts__ where it differs from the host's options. Of those it may hold any number.
	Opts           *value.Dict
	Grains, Pillar *value.Dict
	Answers        Answers
}

// parts returns the view as the child takes it.
func (v View) parts(base *value.Dict) map[string]any {
	changed := value.NewDict()
	for key, option := range v.Opts.All() {
		if usual, ok := base.Lookup(key); key != "grains" && key != "pillar" && (!ok || !value.Equal(usual, option)) {
			changed.Set(key, option)
		}
	}
	return map[string]any{"opts": changed, "grains": v.Grains, "pillar": v.Pillar}
}

// Call is one request to a child.
type Call struct {
	// Name stands for the plug-in in errors and in the log.
	Name string
	// Op is a function of natron_host/calls.py, and Args are its keywords.
	Op   string
	Args *value.Dict
	View View
	// Stdout takes what the plug-in prints. Without it that goes to the log.
	Stdout io.Writer
}

// Error is a plug-in's failure: an exception, an exit or a limit. Its text may quote the plug-in's data.
type Error struct {
	Name string
	// Exception is the name of the exception's class, if there was one.
	Exception string
	Err       error
}

func (e *Error) Error() string {
	switch e.Exception {
	case "":
		return fmt.Sprintf("%s failed in Python: %v", e.Name, e.Err)
	case "CommandExecutionError": // Salt's way to say that it did not work, in words for the user
		return e.Err.Error()
	}
	return fmt.Sprintf("%s raised %s: %v", e.Name, e.Exception, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// raised is an exception, after which the child can go on.
type raised struct{ kind, message, traceback string }

func (r *raised) Error() string { return r.message }

type forbiddenKey struct{}

// Forbid returns a context under which every call fails for this reason.
func Forbid(ctx context.Context, reason string) context.Context {
	return context.WithValue(ctx, forbiddenKey{}, reason)
}

// Call makes a call in the unit of work that ctx belongs to. A traceback goes to the log.
func (h *Host) Call(ctx context.Context, call Call) (any, error) {
	if _, err := h.Interpreter(); err != nil {
		return nil, fmt.Errorf("%s needs Python, but %w", call.Name, err)
	}
	if reason, isForbidden := ctx.Value(forbiddenKey{}).(string); isForbidden {
		return nil, errors.New(reason)
	}
	result, err := h.call(ctx, &call)
	if err == nil {
		return result, nil
	}
	exception, isException := errors.AsType[*raised](err)
	if !isException {
		if ctx.Err() == nil {
			h.log.Error("a Python plug-in has failed", "name", call.Name, "error", err)
		}
		return nil, &Error{Name: call.Name, Err: err}
	}
	switch exception.kind {
	case "UnavailableError":
		return nil, &function.UnavailableError{Name: call.Name, Reason: exception.message}
	case "ArgumentError":
		return nil, &function.ArgumentError{Message: exception.message}
	case "SaltInvocationError":
		return nil, &function.InvocationError{Message: exception.message}
	}
	h.log.Error(fmt.Sprintf("%s raised an exception:\n%.*s", call.Name, maxLogLine, exception.traceback))
	return nil, &Error{Name: call.Name, Exception: exception.kind, Err: exception}
}

func (h *Host) call(ctx context.Context, call *Call) (any, error) {
	depth, _ := ctx.Value(depthKey{}).(int)
	if depth >= MaxDepth {
		return nil, fmt.Errorf("Python and Natron call each other %d deep, so a plug-in probably calls itself", MaxDepth)
	}
	ctx, end := Join(context.WithValue(ctx, depthKey{}, depth+1))
	defer end()
	u := ctx.Value(unitKey{}).(*unit)
	if err := u.awaitSlot(ctx); err != nil {
		return nil, err
	}
	if u.CallTimeout > 0 {
		var cancel context.CancelFunc
		late := fmt.Errorf("it was killed at its time limit of %v: see what it waits for", u.CallTimeout)
		ctx, cancel = context.WithTimeoutCause(ctx, u.CallTimeout, late)
		defer cancel()
	}
	c, err := u.take(ctx, h)
	if err != nil {
		return nil, err
	}
	request, err := c.request(call)
	if err != nil {
		u.put(c)
		return nil, err
	}
	result, err := c.call(ctx, call, request)
	if err == nil || errors.As(err, new(*raised)) {
		u.put(c)
	} else {
		c.kill()
	}
	return result, err
}

// Invocation is a call of one function of a loader.
type Invocation struct {
	Kind Kind
	Name string
	function.Args
	View View
	// Globals are set in the function's module during the call, as Salt sets a runner's __jid__.
	Globals *value.Dict
	Stdout  io.Writer
}

// Invoke calls a function. A dict or list among the arguments that the function has changed is changed here too.
func (h *Host) Invoke(ctx context.Context, in Invocation) (function.Result, error) {
	answer, err := h.Call(ctx, Call{
		Name: in.Name, Op: "invoke", View: in.View, Stdout: in.Stdout,
		Args: value.NewDict("kind", string(in.Kind), "name", in.Name, "args", in.Positional, "kwargs", in.Keywords,
			"module_globals", in.Globals),
	})
	reply, _ := answer.(*value.Dict)
	for key, changed := range reply.Dict("changed").All() {
		if i, isPosition := key.(int); isPosition && i >= 0 {
			Replace(Values(in.Positional).At(i), changed)
		} else {
			Replace(in.Keywords.Get(key), changed)
		}
	}
	retcode, _ := reply.Get("retcode").(int)
	return function.Result{Value: reply.Get("value"), Retcode: retcode, Outputter: reply.Text("outputter")}, err
}

// Replace gives a dict or a list the content of another, in place.
func Replace(old, fresh any) {
	switch old := old.(type) {
	case *value.Dict:
		if d, ok := fresh.(*value.Dict); ok && old != nil {
			old.Clear()
			old.Update(d)
		}
	case *value.List:
		if l, ok := fresh.(*value.List); ok && old != nil {
			old.Items = l.Items
		}
	}
}
