package jobclient

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// RunAtSite is how a runner or wheel function makes a call at a site, in its caller's name.
// A call that fails there is an error.
func RunAtSite(
	ctx context.Context, conn *rpc.Conn, caller subject.Caller, call subject.SiteCall, args wire.Raw,
) (subject.RunnerResult, error) {
	call.User, call.Cause = cmp.Or(caller.User, caller.Minion), caller.Cause
	call.Args, call.Depth = args, RunnerDepth(ctx)
	result, err := subject.RunAtSite.Call(ctx, conn, call)
	if err == nil && result.Failed {
		err = errors.New(strings.Join(append([]string{value.Str(result.Value.Value())}, result.Notes...), " "))
	}
	return result, err
}
