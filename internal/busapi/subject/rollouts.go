package subject

import (
	"cmp"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of the rollouts service. A rollout is a batch or an orchestration.
var (
	// Orchestrate is RunRunner for an orchestration. One that exists under the call's id is waited for, not started.
	Orchestrate = rpc.NewEndpoint[RunnerCall, RunnerResult]("rollouts.orchestrate")
	// FollowRollout answers with a rollout's next steps, waiting for some if there are none.
	FollowRollout = rpc.NewEndpoint[RolloutQuery, RolloutPage]("rollouts.follow")
	// ListRollouts answers with those that have not ended, of those that a caller may control.
	ListRollouts = rpc.NewEndpoint[Caller, []RolloutStatus]("rollouts.list")
	// GetRollout answers with one of those, also after its end, or with nil.
	GetRollout = rpc.NewEndpoint[RolloutQuery, *RolloutStatus]("rollouts.get")
	// WaitingRollouts answers with a warning for each of the first few that wait for a master.
	WaitingRollouts = rpc.NewEndpoint[rpc.None, []string]("rollouts.waiting")
	// ControlRollout stops, pauses or resumes one. It also stops a plain job.
	ControlRollout = rpc.NewEndpoint[ControlRequest, ControlReply]("rollouts.control")

	// PlanRetry answers with what a job has left undone.
	PlanRetry = rpc.NewEndpoint[RolloutQuery, Retry]("rollouts.plan-retry")
	// ClaimRetry comes just before the start of a retry. It fails if another has been started since the plan.
	ClaimRetry = rpc.NewEndpoint[RetryClaim, rpc.None]("rollouts.claim-retry")

	// LastRet answers with the ret event of a runner or wheel function by its tag, or with nil.
	LastRet = rpc.NewEndpoint[string, *Event]("rollouts.last-ret")
	// RecordStep adds to the journal of an orchestration, and answers once a master that takes over would know of it.
	RecordStep = rpc.NewEndpoint[StepRecord, StepVerdict]("rollouts.record")
	// WatchControl answers with what operators have asked of an orchestration. It fails once the term is over.
	WatchControl = rpc.NewEndpoint[ControlQuery, Control]("rollouts.watch")

	// SyncRollouts is how the masters know of one another, and of how much each has of a journal.
	SyncRollouts = rpc.NewEndpoint[RolloutSync, RolloutSync]("rollouts.sync")
)

// The kinds of STATE record that hold rollouts.
const (
	RolloutKind = "rollout"
	JournalKind = "journal"
	ControlKind = "control"
)

// IsOrchestration reports whether a runner is one that runs as a rollout.
func IsOrchestration(runner string) bool {
	switch runner {
	case "state.orchestrate", "state.orch", "state.sls", "state.orchestrate_single", "state.orchestrate_high":
		return true
	}
	return false
}

// Rollout is the stored record of who drives a rollout. What it does is in its journal.
type Rollout struct {
	JID     JID       `msgpack:"jid"`
	Batch   bool      `msgpack:"batch,omitempty"`
	Caller  Caller    `msgpack:"caller"`
	Created time.Time `msgpack:"created"`

	// Term rises with each takeover, and Revision with each change within a term.
	Term     uint64 `msgpack:"term"`
	Revision uint64 `msgpack:"revision"`
	Driver   Voter  `msgpack:"driver"`
	// Voters are the masters that have each step before it starts, the driver too. Only they may take over.
	Voters []Voter `msgpack:"voters"`

	Ended bool `msgpack:"ended,omitempty"`
	// Length counts the entries of its journal, and Final is its last status. Both are set at the end.
	Length int            `msgpack:"length,omitempty"`
	Final  *RolloutStatus `msgpack:"final,omitempty"`
	// Result is that of an orchestration, less the value, which is in its ret event.
	Result RunnerResult `msgpack:"result,omitempty"`
}

// Compare orders two versions of the record in the same way on every master.
func (r Rollout) Compare(other Rollout) int {
	switch {
	case r.Ended && !other.Ended:
		return 1
	case other.Ended && !r.Ended:
		return -1
	}
	return cmp.Or(cmp.Compare(r.Term, other.Term), cmp.Compare(r.Driver.Boot, other.Driver.Boot),
		cmp.Compare(r.Revision, other.Revision))
}

// Merge returns the later version.
func (r Rollout) Merge(other Rollout) Rollout {
	if other.Compare(r) > 0 {
		return other
	}
	return r
}

// Same reports whether two versions are one.
func (r Rollout) Same(other Rollout) bool { return r.Compare(other) == 0 }

// Voter names one boot of a master that has a say in who drives a rollout.
type Voter struct {
	ID   string     `msgpack:"id"`
	Boot rpc.BootID `msgpack:"boot"`
	Name string     `msgpack:"name"`
}

// Term is the time for which one boot of a master drives a rollout. The zero value stands for no rollout.
type Term struct {
	Number uint64
	Driver rpc.BootID
}

// JournalEntry is the stored form of a Step, or of the request that opens a journal.
type JournalEntry struct {
	// Term and Boot are those of the driver that wrote it.
	Term uint64     `msgpack:"term"`
	Boot rpc.BootID `msgpack:"boot"`
	// Sealed is compressed, and then sealed under the bus key.
	Sealed []byte `msgpack:"sealed"`
}

// Compare orders the drivers of two entries.
func (e JournalEntry) Compare(other JournalEntry) int {
	return cmp.Or(cmp.Compare(e.Term, other.Term), cmp.Compare(e.Boot, other.Boot))
}

// Merge returns the entry of the later driver.
func (e JournalEntry) Merge(other JournalEntry) JournalEntry {
	if other.Compare(e) > 0 {
		return other
	}
	return e
}

// Same reports whether two entries of one place are one. No driver writes a place twice.
func (e JournalEntry) Same(other JournalEntry) bool { return e.Compare(other) == 0 }

// Step is an entry of a journal.
type Step struct {
	// Of a batch, in the order in which they happened:
	Ended []Ending `msgpack:"ended,omitempty"`
	// Withdrawn were started by the last step, and the job was then refused.
	Withdrawn []MinionID `msgpack:"withdrawn,omitempty"`
	Halt      *Halt      `msgpack:"halt,omitempty"`
	Started   []MinionID `msgpack:"started,omitempty"`

	// Of an orchestration: Data is what it notes under Key, about the state that State names.
	Key   string   `msgpack:"key,omitempty"`
	State string   `msgpack:"state,omitempty"`
	Data  wire.Raw `msgpack:"data,omitempty"`
	// Summary is a line for whoever follows it.
	Summary string `msgpack:"summary,omitempty"`

	// Events has the ids under which the rollout's own events are stored, by tag. Such a step holds nothing else.
	Events map[string]store.RecordID `msgpack:"events,omitempty"`

	// Age is how long ago it was written, and Expired says that the jobs of that time may have left the store.
	// Both are set when it is read.
	Age     time.Duration `msgpack:"age,omitempty"`
	Expired bool          `msgpack:"expired,omitempty"`
}

// RolloutQuery asks after a rollout.
type RolloutQuery struct {
	Caller Caller
	JID    JID
	// After counts the steps that the caller has had.
	After   int
	Timeout time.Duration
	// Whole asks for the Data of each step.
	Whole bool
}

// RolloutPage answers FollowRollout.
type RolloutPage struct {
	Steps []Step
	// Waiting says why the rollout does not go on, if it does not.
	Waiting string
	// Ended says that no step follows. Result is then that of an orchestration.
	Ended  bool
	Result RunnerResult
}

// RolloutStatus is how far a rollout has got.
type RolloutStatus struct {
	JID      JID      `msgpack:"jid"`
	Caller   Caller   `msgpack:"caller"`
	Function wire.Raw `msgpack:"fun"`
	Target   Target   `msgpack:"target"`
	// Args is left out once it has ended.
	Args    wire.Raw      `msgpack:"arg,omitempty"`
	Created time.Time     `msgpack:"created"`
	Idle    time.Duration `msgpack:"idle,omitempty"` // since its last step
	Master  string        `msgpack:"master"`
	Ended   bool          `msgpack:"ended,omitempty"`
	Paused  bool          `msgpack:"paused,omitempty"`
	Waiting string        `msgpack:"waiting,omitempty"`
	// Halted is the reason for which it starts nothing more.
	Halted string `msgpack:"halted,omitempty"`
	// Batch is nil for an orchestration, whose Steps has the Summary of each step so far.
	Batch *BatchStatus `msgpack:"batch,omitempty"`
	Steps []string     `msgpack:"steps,omitempty"`
}

// Action is something that an operator asks of a rollout.
type Action string

// The actions.
const (
	// ActionStop starts nothing more, and ActionKill also kills what runs. Both reach the rollouts that it has started.
	ActionStop Action = "stop"
	ActionKill Action = "kill"
	// These three hold for ControlRequest.State.
	ActionPause    Action = "pause"
	ActionResume   Action = "resume"
	ActionSoftKill Action = "soft_kill"
	// ActionTakeOver has the master that is asked drive a rollout that waits for masters which are out of reach.
	ActionTakeOver Action = "takeover"
)

// AllStates stands for whichever state of an orchestration comes next, and for the whole of a batch.
const AllStates = "__all__"

// ControlRequest asks for an action.
type ControlRequest struct {
	Caller Caller
	JID    JID
	Action Action
	State  string // an id; "" is AllStates
	// Duration ends a pause.
	Duration time.Duration
	// OfBatch finds no orchestration.
	OfBatch bool
	// Passed marks a request that another master has passed to the driver.
	Passed bool
}

// ControlReply answers a ControlRequest.
type ControlReply struct {
	// Found says that there is such a rollout, and Done that it had not Ended, nor been asked the same before.
	Found, Ended, Done bool
	// Waiting is as in RolloutPage.
	Waiting string
	// Running are the minions that go on with a plain job.
	Running []MinionID
}

// Retry is a job with its minions that have not succeeded.
type Retry struct {
	// Job has no caller or target. Options are set if it was a batch.
	Job     JobRequest
	Options BatchOptions
	// Open are running it, or it is queued for them.
	Failed, NeverSent, Unknown, Open []MinionID
	// Sites were out of reach.
	Sites []string
	// Earlier are the retries that have been started since, with the minions that need no other for that reason.
	Earlier []EarlierRetry
}

// RetryClaim asks for the right to start the job JID as the next retry of First.
type RetryClaim struct {
	JID, First JID
	// Known is JobRequest.KnownRetries.
	Known int
	// Passed marks a claim that another master has passed on.
	Passed bool
}

// EarlierRetry is a retry that has succeeded on some minions, or is running or queued on them.
type EarlierRetry struct {
	JID             JID
	Succeeded, Open []MinionID
}

// Minions returns those on which to run the job again, in order.
func (r Retry) Minions(includeUnknown bool) []MinionID {
	ids := slices.Concat(r.Failed, r.NeverSent)
	if includeUnknown {
		ids = append(ids, r.Unknown...)
	}
	slices.Sort(ids)
	return ids
}

// Control is what operators have asked of a rollout.
type Control struct {
	// StoppedBy names who has stopped it.
	StoppedBy string          `msgpack:"stopped_by,omitempty"`
	Kill      bool            `msgpack:"kill,omitempty"`
	Holds     map[string]Hold `msgpack:"holds,omitempty"` // by the id of a state
}

// Hold keeps a rollout from starting a state.
type Hold struct {
	// Duration, unless zero, ends the pause. End ends the orchestration there instead.
	Duration time.Duration `msgpack:"duration,omitempty"`
	End      bool          `msgpack:"end,omitempty"`
}

// ControlQuery waits up to Timeout for a Control that differs from Known.
type ControlQuery struct {
	JID     JID
	Term    uint64
	Known   Control
	Timeout time.Duration
}

// StepRecord is a step of an orchestration.
type StepRecord struct {
	JID  JID
	Term uint64
	Step Step
	// Starts says that the step is about to start something, which it may then be refused.
	Starts bool
}

// StepVerdict answers a StepRecord.
type StepVerdict struct {
	// Refusal says why nothing more may be started. The step is then not stored.
	Refusal string
}

// RolloutSync is a master's word to another, and the answer.
type RolloutSync struct {
	From Voter
	// Address is its bus port. Leaving says that it has stopped driving, for good.
	Address string
	Leaving bool
	// Rollout, if it has a JID, and Length are what this master has of one rollout.
	// The other waits a little until it has as much, and answers with what it has.
	Rollout Rollout
	Length  int
}
