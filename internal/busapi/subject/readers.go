package subject

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of credentials, and of the programs that hold them.
var (
	AddReader = rpc.NewEndpoint[Reader, ReaderAccess]("readers.add")
	// RemoveReader goes by Name and by whether Part is set.
	RemoveReader = rpc.NewEndpoint[Reader, rpc.None]("readers.remove")
	ListReaders  = rpc.NewEndpoint[rpc.None, []ReaderState]("readers.list")
	// ReaderConnections counts one master's connections by reader.
	ReaderConnections = rpc.NewEndpoint[rpc.None, map[string]int]("readers.connections")
	// CheckGrants fails unless a list can be read as an access list's grants.
	CheckGrants = rpc.NewEndpoint[wire.Raw, rpc.None]("access.check-grants")

	// AsReader carries a reader's request, which nothing has checked, to the edge that serves readers.
	AsReader = rpc.NewEndpoint[ReaderCall, wire.Raw]("readers.call")
	// SaveConsumer has a master store how far a reader's consumer has got there, and answers with the stored row.
	SaveConsumer = rpc.NewEndpoint[Follower, Follower]("readers.save-consumer")
	// FollowEvents stores a follower's position, and answers with the events that it lacks.
	FollowEvents = rpc.NewEndpoint[FollowQuery, Followed]("events.follow")
	// ForgetFollower drops a follower's position. It reads only Owner and Name.
	ForgetFollower = rpc.NewEndpoint[FollowQuery, rpc.None]("events.forget")
)

// Reader is a credential for the TLS port. It is stored, under its name.
type Reader struct {
	Name  string    `msgpack:"name"`
	Key   string    `msgpack:"key"` // a public nkey
	Added time.Time `msgpack:"added"`
	// Expires is zero for a credential that lasts until it is removed.
	Expires time.Time `msgpack:"expires,omitempty"`
	Scope   Scope     `msgpack:"scope"`
	// Grants is a list of what it may run, in the syntax of the access lists.
	Grants wire.Raw `msgpack:"grants,omitempty"`
	// Part is set if the credential is no outside program's, but that of a separate part.
	Part Part `msgpack:"part,omitempty"`
}

// Expired reports whether the credential's time has passed.
func (r Reader) Expired() bool { return !r.Expires.IsZero() && time.Now().After(r.Expires) }

// Owner marks what belongs to the credential. A later one of the same name has another.
func (r Reader) Owner() string { return Digest(r.Key)[:OwnerLength] }

// OwnerLength is the number of hex digits of Reader.Owner.
const OwnerLength = 16

// StoreDomain is the JetStream domain under which readers reach the store.
const StoreDomain = "natron"

// ReaderAccess is what a reader needs besides its key.
type ReaderAccess struct {
	CA     string // PEM
	Listen string
	// Replay is false where the streams are on an outside cluster.
	Replay bool
}

// ReaderState describes a reader.
type ReaderState struct {
	Reader      `msgpack:"reader,noinline"`
	Connections int // on all masters
}

// ReaderCall is an encoded request of a proved reader.
type ReaderCall struct {
	Reader   Reader
	Endpoint string
	Body     []byte
}

// MaxFollowers bounds the durable positions of one owner.
const MaxFollowers = 1000

// Follower is a durable position in the events, which holds on every master. It is stored, under Row.
// The last writer wins: an older position can only repeat events.
type Follower struct {
	// Owner is that of a reader, or "" for root. Consumer says that it is a JetStream consumer's.
	Owner    string         `msgpack:"owner"`
	Name     string         `msgpack:"name"`
	Consumer bool           `msgpack:"consumer,omitempty"`
	Have     store.Position `msgpack:"have"`
	// A consumer also has its settings, as JSON, and the id of the master on which it was last used.
	Config []byte `msgpack:"config,omitempty"`
	Master string `msgpack:"master,omitempty"`
}

// Row returns the follower's name in its table.
func (f Follower) Row() string {
	if f.Consumer {
		return f.Owner + "/consumer/" + f.Name
	}
	return f.Owner + "/client/" + f.Name
}

// FollowQuery asks for the events that a follower lacks.
type FollowQuery struct {
	// Owner and Scope are set by the edge.
	Owner string
	Scope Scope

	Name string
	Tags []string // globs; none selects all
	// Open asks only for the stored position. A new name starts at Since, or else at the present.
	Open  bool
	Since time.Time
	// Have is all that the follower has dealt with. Save asks to store it, and Last for no events.
	Have       store.Position
	Save, Last bool
	// Hints are those of the last answer, for each log.
	Hints   [2]store.Hint
	Timeout time.Duration
}

// Followed answers a FollowQuery.
type Followed struct {
	Events []FollowedEvent
	// Passed has the records that need no attention. In answer to Open, it is the stored position.
	Passed store.Position
	// Missed is how many of those expired before the follower had them, at most.
	Missed uint64
	Hints  [2]store.Hint
}

// FollowedEvent is an event, and what the follower adds to its position once it has dealt with it.
type FollowedEvent struct {
	Event Event
	Boot  rpc.BootID
	Span  store.Span
}
