package subject

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of what reads and acts on events.
var (
	// ReplayEvents answers with the next events that a query selects, waiting for some if there are none.
	ReplayEvents = rpc.NewEndpoint[ReplayQuery, Replay]("events.replay")
	// ClaimEvents asks, for each of a minion's events, whether another master has stored a copy.
	// EventOutcomes says what became of the rest.
	ClaimEvents   = rpc.NewEndpoint[EventClaim, []bool]("events.claim")
	EventOutcomes = rpc.NewTopic[EventOutcome]("event-outcomes")

	// Adopt asks one master whether another may take over a boot's records.
	Adopt = rpc.NewEndpoint[Adoption, AdoptionVerdict]("follow.adopt")
	// Backlogs answers for each consumer of one master.
	Backlogs = rpc.NewEndpoint[rpc.None, []Backlog]("follow.backlogs")
	// AnnounceUpdate has a master fire the event of an update of its file server, under fileserver_events.
	AnnounceUpdate = rpc.NewEndpoint[FileUpdate, rpc.None]("files.announce-update")

	// SyncExtensions has one master fetch the programs of its state tree. It answers with the changed ones by kind.
	SyncExtensions = rpc.NewEndpoint[ExtensionSync, map[string][]string]("runners.sync")

	// HasScheduled says whether one master has a job of that name in its schedule.
	HasScheduled = rpc.NewEndpoint[string, bool]("schedule.has")
)

// ReactionsSubject is the subject of the EVENTS log that holds what the reactor's rules did.
const ReactionsSubject = "reactions"

// MissedTag is the tag of the event that tells a consumer of records which it will never get.
const MissedTag = "natron/missed"

// ReplayQuery reads events.
type ReplayQuery struct {
	// Locate asks only for the cursor at which Since begins; with no Since, for the end.
	Locate bool
	Since  time.Time

	After   uint64
	Returns bool     // read the log of job_cache: False
	Tags    []string // globs; none selects all
	Scope   Scope
	Timeout time.Duration
}

// Replay answers a ReplayQuery.
type Replay struct {
	Events []Placed
	Cursor uint64
	End    uint64 // of the log
	Missed uint64 // records after the query's cursor that have expired
	Split  bool   // returns are not among the events, and have to be read with ReplayQuery.Returns
}

// Placed is an event with its position on the master that was asked. The position is 0 for one that is not on disk.
type Placed struct {
	Event    `msgpack:"event,noinline"`
	Position uint64
	Time     time.Time // by the clock of the master that first stored it
	// Partial says that the event was large and part of it has expired, so that Data holds only its small fields.
	Partial bool
}

// EventClaim stands for the events of one request of a minion.
type EventClaim struct {
	// Start says that the one event is of a minion's start.
	Start   bool
	Via     rpc.BootID // the master that the minion gave them to
	Attempt string
	Events  []Fingerprint
}

// Fingerprint is the same for the copies of an event.
type Fingerprint struct {
	Sum     []byte
	OneSend bool // its like is a copy even at the same master
}

// EventOutcome ends an EventClaim.
type EventOutcome struct {
	Attempt string
	Stored  bool
}

// Adoption asks to take over the records of a boot that has died, or that lacks a consumer.
type Adoption struct {
	Consumer string
	Boot     rpc.BootID
	Waiting  store.Spans // those of its records that the asker has waiting
	Asker    rpc.BootID
}

// AdoptionVerdict answers an Adoption.
type AdoptionVerdict struct {
	Kept bool        // the answering master sees to those records
	Done store.Spans // those of the boot that it knows to be finished
}

// Backlog is the work that one master has before it for one consumer.
type Backlog struct {
	Consumer, Master string
	Waiting, Running int
	Oldest           time.Time // of the waiting
	Trouble          string
}

// CauseField holds, in an event that a reaction has fired, what Caller.Cause holds in its jobs.
const CauseField = "_cause"

// FileUpdate is an update of one back end. For roots the service finds out itself what has changed.
type FileUpdate struct {
	Backend string
	Changed bool
}

// ExtensionSync holds the arguments of saltutil.sync_all.
type ExtensionSync struct {
	Kinds, Saltenvs      []string
	Whitelist, Blacklist wire.Raw
}
