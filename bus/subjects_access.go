package bus

import "github.com/natron-salt/natron/internal/wire"

// Authorize decides whether a caller may run a job, a runner or a wheel function.
var Authorize = Endpoint[AccessRequest, Permission]{"access.authorize"}

// Caller is who asks for something, as the edge that took the request proved it.
// The zero value is the master itself.
type Caller struct {
	User   string   `msgpack:"user,omitempty"`   // as jobs show it
	Minion MinionID `msgpack:"minion,omitempty"` // a peer
	// Cause names the reaction that this is part of.
	Cause string `msgpack:"cause,omitempty"`
}

// Trusted reports whether the caller needs no grant: it is root, the master's user or the master.
func (c Caller) Trusted() bool { return c.Minion == "" }

// AccessRequest asks whether a caller may run functions on a target, or on the master.
type AccessRequest struct {
	Caller    Caller
	Runner    bool // on the master
	Wheel     bool // with Runner, a wheel function
	Functions []string
	Args      []wire.Raw // a list for each function
	Target    Target
	Matched   []MinionID // set unless the caller is trusted
}

// Permission answers an AccessRequest.
type Permission struct {
	Refusal string // "" allows
	// Limited says that the grant has a target limit, so the job must go out as a list of Matched.
	Limited bool
}
