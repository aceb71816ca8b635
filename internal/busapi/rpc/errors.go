package rpc

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

// ErrNoService means that nobody serves an endpoint. The request was not run.
var ErrNoService = errors.New("no master serves this request")

// ErrClosed means that the master went away before it answered.
var ErrClosed = errors.New("the connection to the master closed")

// errStopping stands for a handler's "context canceled", which would tell a user nothing.
var errStopping = errors.New("the master stopped before it had answered")

// Code is the kind of an Error. Callers branch on it, and never on an error's text.
type Code string

// The codes.
const (
	// Failed is any error for which the handler gave no other code.
	Failed Code = "failed"
	// Forbidden means that the caller may not do what it asked for.
	Forbidden Code = "forbidden"
	// Unavailable means that the handler could not do its work just now, and that the request may be made again.
	Unavailable Code = "unavailable"
	// OverShare means that the caller has filled its share of the store for now. Nothing beyond that was stored.
	OverShare Code = "over-share"
	// UnknownOutcome means that the handler passed the request on, and got no answer. It may have been run.
	UnknownOutcome Code = "unknown-outcome"
)

// Error is an error that a handler returned. Its code and its text cross the bus, and nothing else of it does.
type Error struct {
	Code Code
	Text string
}

func (e *Error) Error() string { return e.Text }

// Errorf returns an error with a code. The code reaches the caller even if the handler wraps the error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of a handler's error. It is "" for nil, and for a request that got no answer.
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return ""
}

// AsError returns a handler's error as its caller gets it.
func AsError(err error) *Error { return &Error{Code: cmp.Or(CodeOf(err), Failed), Text: err.Error()} }

func noAnswer(name string, cause error) error { return fmt.Errorf("%s: no answer: %w", name, cause) }

func setError(reply *nats.Msg, err error) {
	sent := AsError(err)
	reply.Header = nats.Header{headerError: {string(sent.Code)}}
	reply.Data = []byte(sent.Text)
}

func errorOf(reply *nats.Msg) *Error {
	return &Error{Code: Code(reply.Header.Get(headerError)), Text: string(reply.Data)}
}
