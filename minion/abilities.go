package minion

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/beacon"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/pkgs"
	"github.com/natron-salt/natron/minion/internal/schedule"
	"github.com/natron-salt/natron/minion/internal/states"
)

// This file tells `natron doctor` what the native minion can do, and how it reads its settings.

// State returns the declaration of a built-in state function, and whether there is one.
func State(name string) (*states.Func, bool) { return states.Table().Lookup(name) }

// CheckBeacon returns why the minion cannot run a beacon, or nil.
func CheckBeacon(name string, definition any) error { return beacon.Check(name, definition, nil) }

// IsScheduledJob reports whether a key of the schedule option names a job, and not a setting.
func IsScheduledJob(key string) bool { return schedule.IsJob(key) }

// ParseScheduledJob reads one job of the schedule option.
func ParseScheduledJob(name string, definition *value.Dict) (*schedule.Job, error) {
	return schedule.Parse(name, definition)
}

// ManagesPackagesOn reports whether the pkg states work on an os_family.
func ManagesPackagesOn(family string) bool { return pkgs.Serves(family) }

// Flatten reads a dict, or a list of dicts as states write their arguments, as one dict.
func Flatten(arguments any) *value.Dict { return env.Flatten(arguments) }

// ParseSaltURL takes a salt:// URL apart. saltenv is the default for a URL that names none.
func ParseSaltURL(location, saltenv string) (urlEnv, path string, ok bool) {
	return files.ParseSalt(location, saltenv)
}

// Interceptor decides on one call of an execution function. run makes the call.
type Interceptor = func(name string, args function.Args, run func() (function.Result, error)) (function.Result, error)

// WithInterceptor puts intercept before every execution function that is called under ctx.
func WithInterceptor(ctx context.Context, intercept Interceptor) context.Context {
	return env.WithInterceptor(ctx, intercept)
}

// HasFunction reports whether an execution function is built in.
func HasFunction(name string) bool {
	_, found := functions().Lookup(name)
	return found
}

// IsDaemonFunction reports whether an execution function is of a kind that Salt's Python cannot stand in for.
func IsDaemonFunction(name string) bool { return env.IsDaemonFunction(name) }
