package function

import "fmt"

// Salt words a failure by its kind. Any error that is none of the types below
// stands for Salt's CommandExecutionError.

// ArgumentError says that the arguments do not fit the parameters, which is
// Python's TypeError.
type ArgumentError struct {
	Message string
	// setting is the same fault, worded for settings that no function takes.
	setting string
}

func (e *ArgumentError) Error() string { return e.Message }

// InvocationError says that the arguments fit but make no sense, which is
// Salt's SaltInvocationError.
type InvocationError struct{ Message string }

func (e *InvocationError) Error() string { return e.Message }

// Invalid returns an *InvocationError.
func Invalid(format string, args ...any) error {
	return &InvocationError{Message: fmt.Sprintf(format, args...)}
}

// UnavailableError says that there is no such function.
type UnavailableError struct{ Name, Reason string }

func (e *UnavailableError) Error() string {
	if e.Reason != "" {
		return fmt.Sprintf("'%s' is not available. Possible reasons: '%s'", e.Name, e.Reason)
	}
	return fmt.Sprintf("'%s' is not available.", e.Name)
}

// LacksError names an argument that Salt implements and Natron does not.
type LacksError struct{ Function, Argument string }

func (e *LacksError) Error() string {
	return fmt.Sprintf("Natron does not implement the argument '%s' of %s; remove it, or run this with Salt", e.Argument, e.Function)
}

// PanicError is a panic inside a function.
type PanicError struct{ Cause, Stack string }

func (e *PanicError) Error() string { return "internal error: " + e.Cause }
