package subject

import (
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The way of a runner or wheel function to a site below.
var (
	// RunAtSite runs one at any site below, for a caller who has been let in.
	RunAtSite = rpc.NewEndpoint[SiteCall, RunnerResult]("runners.run-at-site")
	// RunBelow carries it down one link, and RunFromAbove runs it or passes it on, within the site's syndic_allow.
	RunBelow     = rpc.NewDownward[SiteCall, RunnerResult]("run")
	RunFromAbove = rpc.NewEndpoint[SiteCall, RunnerResult]("runners.run-from-above")
)

// The functions by which a user makes such a call. Each takes the site, the function, and then that one's arguments.
const (
	SiteRunner = "site.runner"
	SiteWheel  = "site.wheel"
)

// SiteCall is a call of a runner or wheel function at a site.
type SiteCall struct {
	Site     string
	Function string
	Wheel    bool
	Args     wire.Raw
	// User and Cause are those of the caller. They are labels, and grant nothing.
	User, Cause string
	// Local and Depth are those of a RunnerCall.
	Local bool
	Depth uint
}
