package subject

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// CheckRequest asks about a job on some minions.
type CheckRequest struct {
	JID     JID
	Minions []MinionID
	// Timeout is how long to wait for the minions' word. With zero, none is asked.
	Timeout time.Duration
	// Peek leaves the job open to the minions that it has not reached. Otherwise it is closed to them, unless queued.
	Peek bool
	// Passed marks a request that another master has passed to the one that published the job.
	Passed bool
}

// JobState is what became of a job on one minion.
type JobState struct {
	Minion MinionID
	Stage  Stage
	Reason string
	// OutOfSight says that the minion cannot be asked, for a fault that is not its own:
	// its site is out of reach, or a master has just been lost. Away is for how long that has surely been so.
	OutOfSight bool
	Away       time.Duration
}

// Stage is how far a job has got on one minion.
type Stage string

// The stages, as users see them.
const (
	StageReturned Stage = "returned"
	StageRunning  Stage = "running"
	// StageQueued has not been written to the minion, and still can be.
	StageQueued Stage = "queued"
	// StageUnknown may have been written to it.
	StageUnknown Stage = "unknown"
	// StageNeverSent has not been written to it, and will not be.
	StageNeverSent Stage = "never sent"
)

// Undelivered reports whether the job has surely not reached the minion.
func (s JobState) Undelivered() bool { return s.Stage == StageQueued || s.Stage == StageNeverSent }

// Question is a quiet job.
type Question struct {
	Minions  []MinionID
	Function string
	Args     wire.Raw
	Timeout  time.Duration
}

// Offer is a job on its way to the bridges.
type Offer struct {
	JID    JID        `msgpack:"jid"`
	Origin rpc.BootID `msgpack:"origin"` // takes the claims
	Load   wire.Raw   `msgpack:"load"`
	// To are the minions concerned, unless Everyone is, because only they can judge the target.
	To       []MinionID `msgpack:"to"`
	Everyone bool       `msgpack:"everyone"`
	// Again marks a repeat for minions that have just arrived.
	Again bool `msgpack:"again"`
}

// Claim asks for the right to write a job to some minions.
type Claim struct {
	JID     JID
	Minions []MinionID
	// Again is that of the offer.
	Again bool
}

// Grant answers a Claim.
type Grant struct {
	Minions []MinionID
	// Within is how long the job may still be written.
	Within time.Duration
	// Cloned has those of the minions that other bridges are granted too, for other hosts. A connection of theirs that
	// is younger than the job's Age may be that of a host which has had the job there.
	Cloned []MinionID
	Age    time.Duration
}

// Answer is the return of a quiet job.
type Answer struct {
	JID    JID
	Minion MinionID
	Value  wire.Raw
	// Address is where it came from.
	Address string
	// Relayed says that Minion is a stock syndic, and Value a map of its minions' returns.
	Relayed bool
}

// A quiet job's id says what it is and who waits for it, so that any bridge can route its return.
const (
	QuietProbe    = 'p'
	QuietQuestion = 'q'
	QuietRoll     = 'r'
	quietToken    = 24 // hex digits
)

var quietKinds = []byte{QuietProbe, QuietQuestion, QuietRoll}

// NewQuietToken returns the random part of a quiet job's id.
func NewQuietToken() string { return rpc.RandomHex(quietToken / 2) }

// QuietJID returns an id for a quiet job.
func QuietJID(kind byte, node rpc.BootID, token string) JID {
	return wire.JID(time.Now()) + "_" + string(kind) + token + string(node)
}

// ParseQuietJID undoes QuietJID. kind is 0 for an ordinary job.
func ParseQuietJID(jid JID) (kind byte, node rpc.BootID, token string) {
	_, rest, _ := strings.Cut(jid, "_")
	if len(rest) != 1+quietToken+2*rpc.BootIDBytes || !slices.Contains(quietKinds, rest[0]) ||
		strings.Trim(rest[1:], "0123456789abcdef") != "" {
		return 0, "", ""
	}
	return rest[0], rpc.BootID(rest[1+quietToken:]), rest[1 : 1+quietToken]
}

// Unsent is the stored record of minions that a job has not been written to.
type Unsent struct {
	// Barred never get it. Released were in its first wave, and may still get it from another master.
	Barred   []MinionID `msgpack:"barred,omitempty"`
	Released []MinionID `msgpack:"released,omitempty"`
	// Withdrawn bars every minion.
	Withdrawn bool `msgpack:"withdrawn,omitempty"`
	// Ordered are those of a batch's wave that is about to go to sites, whose logs then say what became of it.
	// Of a queued job they are the sites that are about to be given it.
	Ordered []MinionID `msgpack:"ordered,omitempty"`
}

// Roll asks how many processes are behind the connections of some minions.
type Roll struct {
	JID     JID
	Minions []MinionID
}

// Clone is the stored record of an id that several hosts use.
type Clone struct {
	// Addresses has one for each host.
	Addresses []string `msgpack:"addresses"`
}

// CloneField holds the Clone.Addresses in each return of such an id.
const CloneField = "clones"

// Warning tells of the clone, with the remedy.
func (c Clone) Warning(id MinionID) string {
	return fmt.Sprintf("%d hosts share the id %s and its key (%s), and each runs its jobs: "+
		"give all but one another id and a new key", len(c.Addresses), id, strings.Join(c.Addresses, ", "))
}
