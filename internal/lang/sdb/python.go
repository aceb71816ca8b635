package sdb

import (
	"context"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

// Timeout bounds one call of a driver in Python.
const Timeout = time.Minute

var errLate = fmt.Errorf("it was killed at its time limit of %v: check its server", Timeout)

// inPython reports whether a profile's driver is Python.
func (r Resolver) inPython(a address) (bool, error) {
	if a.driver() == "env" || a.driver() == "yaml" {
		own, err := r.Python.Resolve(pyhost.SDB, a.driver()+".get", true)
		return own != nil, err
	}
	if _, err := r.Python.Interpreter(); err != nil {
		return false, fmt.Errorf("the profile %s has the driver %s; Natron has only env and yaml, and %w",
			a.profileName, a.driver(), err)
	}
	return true, nil
}

// callDriver calls get, set or delete.
func (r Resolver) callDriver(ctx context.Context, a address, verb string, more ...any) (any, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, errLate)
	defer cancel()
	in := pyhost.Invocation{
		Kind: pyhost.SDB, Name: a.driver() + "." + verb,
		Args: function.Args{Positional: append([]any{a.key}, more...), Keywords: value.NewDict("profile", a.profile.Copy())},
	}
	if r.View != nil {
		in.View = r.View()
	}
	result, err := r.Python.Invoke(ctx, in)
	return result.Value, err
}
