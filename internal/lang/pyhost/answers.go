package pyhost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// Answers serve the questions that Python asks during a call, by name. natron_host/estate.py asks most of them.
type Answers map[string]func(ctx context.Context, args Values) (any, error)

// Natives are Go's functions of one kind, as Python's loaders are to see them.
type Natives struct {
	// Preferred returns the names that beat the installed Salt's, since only Go can serve them.
	// Without it, the host's own answers say which there are.
	Preferred func() []string
	// Has reports whether there is a function that may stand in for one which Salt lacks. It may be nil.
	Has  func(name string) bool
	Call func(ctx context.Context, name string, args function.Args) (function.Result, error)
}

// Offer adds to answers those by which Python's loaders of a kind reach Go's functions.
func (h *Host) Offer(answers Answers, kind Kind, natives Natives) {
	answers[string(kind)+".call"] = func(ctx context.Context, args Values) (any, error) {
		result, err := natives.Call(ctx, args.Text(0), function.Args{Positional: args.List(1), Keywords: args.Dict(2)})
		return value.NewList(result.Value, result.Retcode), err
	}
	if natives.Preferred == nil {
		return
	}
	answers[string(kind)+".preferred"] = func(ctx context.Context, _ Values) (any, error) {
		if ctx.Value(describingKey{}) != nil { // it asks what Python has
			return nil, nil
		}
		return slices.DeleteFunc(slices.Clone(natives.Preferred()), func(name string) bool {
			own, _ := h.Resolve(kind, name, true) // a host that fails has failed this call too
			return own != nil
		}), nil
	}
	answers[string(kind)+".has"] = func(ctx context.Context, args Values) (any, error) {
		return ctx.Value(describingKey{}) == nil && natives.Has != nil && natives.Has(args.Text(0)), nil
	}
}

// answer replies to the message ["ask", question, arguments]. Its error is that of the socket.
func (h *Host) answer(ctx context.Context, to io.Writer, own Answers, message Values) error {
	question := message.Text(1)
	if question == "runners.programs" {
		return send(to, "done", h.programs())
	}
	serve := own[question]
	if serve == nil {
		serve = h.Answers[question]
	}
	if serve == nil {
		return send(to, "raised", "UnansweredError", fmt.Sprintf("this Natron process cannot answer %q", question))
	}
	result, err := serve(ctx, message.List(2))
	var reply []byte
	if err == nil {
		reply, err = frame("done", result)
	}
	switch {
	case errors.As(err, new(*function.InvocationError)), errors.As(err, new(*function.ArgumentError)):
		return send(to, "raised", "SaltInvocationError", err.Error())
	case err != nil:
		return send(to, "raised", "CommandExecutionError", err.Error())
	}
	_, err = to.Write(reply)
	return err
}
