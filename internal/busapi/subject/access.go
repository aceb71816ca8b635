package subject

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// The subjects of the access service.
var (
	// Authorize decides whether a caller may run a job, a runner or a wheel function.
	Authorize = rpc.NewEndpoint[AccessRequest, Permission]("access.authorize")
	// Reachable answers with those of some minions on which a caller may run anything at all.
	Reachable = rpc.NewEndpoint[Reach, []MinionID]("access.reachable")
	// RunFor is RunRunner for an edge: it takes out of the result what the caller may not see.
	RunFor = rpc.NewEndpoint[RunnerCall, RunnerResult]("access.run")
	// ReadViews answers with the next events, and with which of them each viewer may see.
	ReadViews = rpc.NewEndpoint[ViewQuery, Views]("access.views")
	// DescribeSight says how much of the events a caller sees.
	DescribeSight = rpc.NewEndpoint[Caller, Sight]("access.sight")
	// FindPlace says where a reader of ReadViews is to start.
	FindPlace = rpc.NewEndpoint[Bookmark, Resumption]("access.place")
	// FireHook fires the event of a webhook. It answers with why not, or with "".
	FireHook = rpc.NewEndpoint[Hook, Denial]("access.hook")
)

// The subjects of the logins service.
var (
	// LogIn checks a password or a token.
	LogIn = rpc.NewEndpoint[Credentials, Admission]("logins.log-in")
	// Revoke ends tokens on every master, and answers with those that it ended.
	Revoke     = rpc.NewEndpoint[Revocation, []Token]("logins.revoke")
	ListTokens = rpc.NewEndpoint[rpc.None, []Token]("logins.list")
)

// The kinds of login that are not names of external_auth.
const (
	// LoginLocal is a user of the master's host, known from the socket. publisher_acl holds the grants.
	LoginLocal = "local"
	// LoginSudo is root on behalf of a user, whom sudo_acl can hold to publisher_acl.
	LoginSudo = "sudo"
	// LoginReader is an outside program, known by its key. Its credential holds the grants.
	LoginReader = "reader"
)

// Caller is who asks for something, as the edge that took the request proved it.
// The zero value is the master itself.
type Caller struct {
	User   string   `msgpack:"user,omitempty"`   // as jobs show it
	Minion MinionID `msgpack:"minion,omitempty"` // a peer
	// Cause names the reaction that this is part of.
	Cause string `msgpack:"cause,omitempty"`
	// Parent is the orchestration that this is a step of.
	Parent JID `msgpack:"parent,omitempty"`

	// Login says how User was proved: a name of external_auth, LoginLocal or LoginSudo.
	Login string `msgpack:"login,omitempty"`
	// Groups are those of the user's groups that the access lists name.
	Groups []string `msgpack:"groups,omitempty"`
	// Grants is a list of further grants, which the login service supplied.
	Grants wire.Raw `msgpack:"grants,omitempty"`
	// From is the client's address, or the user id of its process.
	From string `msgpack:"from,omitempty"`
	// Delegated marks what a runner does for a caller who was allowed to start it.
	Delegated bool `msgpack:"delegated,omitempty"`
}

// Trusted reports whether the caller needs no grant: it is root, the master's user, the master or a runner.
func (c Caller) Trusted() bool { return c.Delegated || c.Minion == "" && c.Login == "" }

// IsRoot is Trusted, and also holds for root on behalf of a user, who can read the store anyway.
func (c Caller) IsRoot() bool { return c.Trusted() || c.Login == LoginSudo }

// Delegate returns the caller for what a runner starts. As in Salt, the grant
// for a runner covers all that the runner does, and the jobs bear the user's name.
func (c Caller) Delegate() Caller {
	if c.Minion != "" {
		return Caller{Cause: c.Cause, Parent: c.Parent}
	}
	return Caller{User: c.User, Cause: c.Cause, Parent: c.Parent, Login: c.Login, From: c.From, Delegated: c.Login != ""}
}

// Is reports whether two callers are one proved user.
func (c Caller) Is(other Caller) bool {
	return c.Login != "" && c.Login == other.Login && c.User == other.User
}

// AccessRequest asks whether a caller may run functions on a target, or on the master.
type AccessRequest struct {
	Caller    Caller
	Runner    bool // on the master
	Wheel     bool // with Runner, a wheel function
	Functions []string
	Args      []wire.Raw // a list for each function
	Target    Target
	Matched   []MinionID // set unless the caller is trusted
	// Quiet keeps a refusal out of the audit trail. It is for finding out what to show.
	Quiet bool
}

// AccessTo returns the request that asks whether a caller could have started a job on minions.
func AccessTo(caller Caller, job Job) AccessRequest {
	access := AccessRequest{
		Caller: caller, Target: job.Target, Matched: job.Minions, Functions: []string{string(job.Function.Bytes())},
		Args: []wire.Raw{job.Args},
	}
	if names := job.Function.Items(); len(names) > 0 {
		access.Functions = nil
		access.Args = job.Args.Items()
		for _, name := range names {
			access.Functions = append(access.Functions, string(name.Bytes()))
		}
	}
	return access
}

// Permission answers an AccessRequest.
type Permission struct {
	Refusal string // "" allows
	// Limited says that the grant has a target limit, so the job must go out as a list of Matched.
	Limited bool
}

// RefusedText opens the error of a job or a runner that its caller may not run. It is Salt's.
const RefusedText = "Authorization error occurred"

// Refused returns the error for a request that its caller may not make.
func Refused(reason string) error { return rpc.Errorf(rpc.Forbidden, "%s: %s", RefusedText, reason) }

// Reach asks about a caller and some minions.
type Reach struct {
	Caller  Caller
	Minions []MinionID
	// Function, if set, is what the caller must be able to run there, with no arguments.
	Function string
}

// Credentials are a token, or else a password. They cross the bus, and no log may hold them.
type Credentials struct {
	Token                 string
	Login, User, Password string
	// LoginToken is another service's token, which a login in Python may take in place of a password.
	LoginToken string
	From       string
	// Keep asks for a token for the password, and Lifetime for another life than token_expire.
	Keep     bool
	Lifetime time.Duration
}

// Denial is a refusal that an edge has to pass on. The zero value allows.
type Denial struct {
	Reason string
	// RetryAfter is set if the request came too soon after others.
	RetryAfter time.Duration
}

// Admission answers Credentials.
type Admission struct {
	Denial Denial
	Caller Caller
	// Token is the record of the token that was shown or made, and Secret the token that was made.
	Token  Token
	Secret string
	// Perms is the list of the user's grants, as written. It is set with Secret.
	Perms wire.Raw
}

// Salt returns a new token as Salt's auth.mk_token does.
func (a Admission) Salt() *value.Dict {
	seconds := func(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
	d := value.NewDict("start", seconds(a.Token.Start), "expire", seconds(a.Token.Expire), "name", a.Token.User,
		"eauth", a.Token.Login)
	if len(a.Token.Groups) > 0 {
		d.Set("groups", value.StringList(a.Token.Groups))
	}
	d.Set("token", a.Secret)
	return d
}

// Token is what the masters store of a token: not the token itself.
type Token struct {
	ID     string    `msgpack:"id"` // the token's SHA-256
	Login  string    `msgpack:"login"`
	User   string    `msgpack:"user"`
	Groups []string  `msgpack:"groups,omitempty"`
	Grants wire.Raw  `msgpack:"grants,omitempty"`
	From   string    `msgpack:"from"`
	Start  time.Time `msgpack:"start"`
	Expire time.Time `msgpack:"expire"`
	// Revoked stays in the record until Expire, or an older copy could bring the token back.
	Revoked bool `msgpack:"revoked,omitempty"`
}

// Valid reports whether the token is good now. The zero value is not.
func (t Token) Valid() bool { return !t.Revoked && time.Now().Before(t.Expire) }

// Revocation ends the token with an ID, or all tokens of a user.
type Revocation struct {
	Caller   Caller
	ID, User string
}

// Hook is a call of a webhook. Its caller is zero but for From if webhooks are open to all.
type Hook struct {
	Caller Caller
	Event  Event
}

// Place is a position in a master's events. Returns counts only under job_cache: False, which keeps them apart.
type Place struct{ Events, Returns uint64 }

// Within reports whether a reader at other has passed all that one at p has.
func (p Place) Within(other Place) bool {
	return p.Events <= other.Events && p.Returns <= other.Returns
}

// Sight answers DescribeSight. The zero value is that of a caller who sees every event.
type Sight struct {
	// Refusal is set if no event can ever be shown, so that there is nothing to wait for.
	Refusal string
	// Note says what is hidden, and OwnJobsOnly that this is nearly everything.
	Note        string
	OwnJobsOnly bool
}

// Viewer is a reader of events. With Token, which is an ID, the view ends when that token does.
type Viewer struct {
	Caller Caller
	Token  string
}

// ViewQuery reads events for several viewers at once.
type ViewQuery struct {
	After   Place
	Timeout time.Duration
	Viewers []Viewer
}

// Views answers a ViewQuery.
type Views struct {
	// Events holds what any viewer sees. An event that some see only in part is there in each form.
	Events []PlacedEvent
	End    Place
	// Boot is that of the master whose places these are.
	Boot rpc.BootID
	// Lists holds the different selections, as indexes into Events.
	Lists [][]int
	// ListOf holds an index into Lists for each viewer, or ViewEnded.
	ListOf []int
	// Missed counts the records after the query's place that have left the store, whole or in part.
	Missed uint64
}

// ViewEnded stands for a viewer whose token has expired or was revoked.
const ViewEnded = -1

// PlacedEvent is an event, and the place of a reader who has just had it.
type PlacedEvent struct {
	Event Event
	Place Place
}

// Bookmark is the last event that a reader has had, from any master. The zero value stands for now.
type Bookmark struct {
	ID    string
	Place Place
	// Boot is that of the master which gave the place.
	Boot rpc.BootID
}

// Resumption answers a Bookmark.
type Resumption struct {
	Place Place
	// Moved says that the bookmark's place is not of this store, so events that the reader has had can follow Place.
	Moved bool
	// Gap says that this master cannot tell which events the reader has had, so some may be missing.
	Gap bool
}
