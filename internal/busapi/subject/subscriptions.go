package subject

import (
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// The subjects by which reactors and sinks get each record once per cluster, and use the log.
var (
	// ListMasters answers with the master that is asked, and then with the others in its reach.
	ListMasters = rpc.NewEndpoint[rpc.None, Masters]("subscriptions.masters")
	// Report keeps a subscriber's session with one master open. Pull takes records from that master within the session.
	Report = rpc.NewEndpoint[SubscriberReport, ReportReceipt]("subscriptions.report")
	Pull   = rpc.NewEndpoint[PullRequest, Pulled]("subscriptions.pull")

	// ReadEvent answers with a whole event. Ask the master that gave the record.
	ReadEvent = rpc.NewEndpoint[Leased, StoredEvent]("subscriptions.event")
	// FindEvent answers with the record of the event that has an id, or with nil.
	FindEvent = rpc.NewEndpoint[string, *Leased]("subscriptions.find")
	// FindJob answers with the job that a reaction has started before, or with "".
	FindJob = rpc.NewEndpoint[JobSearch, JID]("subscriptions.job")
	// FindRunner tells how far a runner's or wheel function's job has got.
	FindRunner = rpc.NewEndpoint[RunnerSearch, RunnerProgress]("subscriptions.runner")
	// RecordReactions adds to the reactor's history, and ReadReactions reads it behind a cursor.
	RecordReactions = rpc.NewEndpoint[Reactions, rpc.None]("subscriptions.record")
	ReadReactions   = rpc.NewEndpoint[uint64, ReactionPage]("subscriptions.history")
	// ClaimRate counts a reaction against a rule's rates. It answers with why that is held back, or with "".
	ClaimRate = rpc.NewEndpoint[RateClaim, string]("subscriptions.rate")

	// NoteEvent is FireEvent that does not wait for the disk.
	NoteEvent = rpc.NewEndpoint[Event, rpc.None]("events.note")
	// StoreJob stores a job that no bridge is to deliver, with its event.
	StoreJob = rpc.NewEndpoint[AnnouncedJob, rpc.None]("events.store-job")
)

// LeaseTimeout is how long a subscriber in another process may be silent before its records go to another.
const LeaseTimeout = 4 * time.Second

// Masters answers ListMasters.
type Masters struct {
	Site string
	List []Master
}

// Master is a master as a subscriber knows it.
type Master struct {
	Boot rpc.BootID
	Name string
}

// Subscription describes a consumer. It is stored.
type Subscription struct {
	// Name is the same on every master, and across restarts. A new name starts at the present.
	Name   string   `msgpack:"name"`
	Select Selector `msgpack:"select"`
	// Idempotent says that a repeat does no harm, so that progress is saved less often.
	Idempotent bool `msgpack:"idempotent,omitempty"`
	// Slow has its records pulled one at a time.
	Slow bool `msgpack:"slow,omitempty"`
	// Shared lets several subscribers work at once. Otherwise one of them gets all records, in order.
	Shared bool `msgpack:"shared,omitempty"`
	// By names the process that has last declared it, and is "" for the master itself.
	By string `msgpack:"by,omitempty"`
}

// Selector picks records. It is stored.
type Selector struct {
	// Events selects the events whose tag matches one of Tags, if there are any, and none of Except.
	Events bool     `msgpack:"events,omitempty"`
	Tags   []string `msgpack:"tags,omitempty"`
	Except []string `msgpack:"except,omitempty"`
	// Jobs selects the records of jobs, and Returns the returns of jobs, runners and wheel functions.
	Jobs    bool `msgpack:"jobs,omitempty"`
	Returns bool `msgpack:"returns,omitempty"`
}

// Selects judges a record. The tag is "" for one that is no event.
func (s Selector) Selects(r store.Record, tag string) bool {
	if tag == "" {
		return s.Jobs && strings.HasPrefix(r.Subject, "job.")
	}
	if s.Events {
		return MatchesAny(s.Tags, tag) && (len(s.Except) == 0 || !MatchesAny(s.Except, tag))
	}
	parts := strings.SplitN(tag, "/", 5)
	return s.Returns && len(parts) > 3 && parts[0] == "salt" && parts[3] == "ret" &&
		slices.Contains([]string{"job", "run", "wheel"}, parts[1])
}

// SubscriberReport is a subscriber's heartbeat, with its news.
type SubscriberReport struct {
	// Node is the subscriber. A new Session gives up all that it had taken in the last.
	Node    rpc.BootID
	Session string
	// Name is the same across its restarts, and is "" within the master.
	Name string
	// Declares says that Consumers holds all that it has now. The first report of a session must.
	Declares  bool
	Consumers []Subscription
	// Done has the leases that are finished, and Released those that are left to another.
	Done, Released []uint64
	// Troubles says what holds consumers up, by name.
	Troubles map[string]string
	// Unstarted has, by consumer, the lease from which on its records have been pulled and still wait.
	Unstarted map[string]uint64
	Leaving   bool
}

// ReportReceipt answers a SubscriberReport.
type ReportReceipt struct {
	Uptime time.Duration
	// Stopping says that nothing more is to be started.
	Stopping bool
}

// PullRequest asks for a consumer's next records, and waits a while for some.
type PullRequest struct {
	Node              rpc.BootID
	Session, Consumer string
}

// Pulled answers a PullRequest.
type Pulled struct {
	Records  []Leased
	Stopping bool
}

// Leased is a record that a subscriber has taken.
type Leased struct {
	Lease  uint64
	Record store.Record
	// Seq is its number in the master's log, which with Transient is that of job_cache: False.
	Seq       uint64
	Transient bool
	// Inherited says that part of its work may be done: it is from before its master's start, or from another
	// master, or another subscriber has had it.
	Inherited bool
}

// StoredEvent answers ReadEvent. With Expired the event has only its small fields.
type StoredEvent struct {
	Event            Event
	Expired, Damaged bool
}

// JobSearch names a reaction by its key, and its event by its place.
type JobSearch struct {
	Key       string
	Seq       uint64
	Transient bool
	Age       time.Duration
}

// RunnerSearch names the job of a runner or a wheel function.
type RunnerSearch struct {
	JID   JID
	Wheel bool
}

// RunnerProgress answers a RunnerSearch. A run that a master's stop cut off has not Ended.
type RunnerProgress struct {
	Starts int
	Ended  bool
}

// Reactions is an encoded list for the history, and the events that tell of it.
type Reactions struct {
	List   []byte
	Events []Event
}

// ReactionPage has the next lists of the history, and none at its end.
type ReactionPage struct {
	Lists  [][]byte
	Cursor uint64
}

// Rate allows Count reactions within any time of the length Per. The zero value allows all.
type Rate struct {
	Count int
	Per   time.Duration
	// Text is how it was written.
	Text string
}

// RateClaim asks whether a rule may react to an event.
type RateClaim struct {
	Rule, Event string
	Sender      MinionID
	Each, All   Rate
	// Passed marks a claim that another master has passed on.
	Passed bool
}

// AnnouncedJob is a job with its event.
type AnnouncedJob struct {
	Job   Job
	Event Event
}
