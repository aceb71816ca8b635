package subject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// The subjects of the jobs service.
var (
	Publish = rpc.NewEndpoint[JobRequest, Published]("jobs.publish")
	// Follow answers with a job's next returns, waiting for some if there are none.
	Follow = rpc.NewEndpoint[FollowRequest, Page]("jobs.follow")
	// Check finds out what became of a job on minions that have not returned.
	Check = rpc.NewEndpoint[CheckRequest, []JobState]("jobs.check")
	// QueuedJobs answers with the jobs that are still kept for some minion.
	QueuedJobs = rpc.NewEndpoint[rpc.None, []JID]("jobs.queued")
	// Held answers with why a master holds back the jobs that an earlier run may have sent, or with "".
	Held = rpc.NewEndpoint[rpc.None, string]("jobs.held")
	// HeldJobs answers with a warning of the queued jobs that it holds back for that reason, or with "".
	HeldJobs = rpc.NewEndpoint[rpc.None, string]("jobs.held-jobs")
	// Ask runs a function quietly: it leaves no job, return or event. It answers with each minion's value.
	Ask    = rpc.NewEndpoint[Question, map[MinionID]wire.Raw]("jobs.ask")
	NewJID = rpc.NewEndpoint[rpc.None, JID]("jobs.new-id")
	GetJob = rpc.NewEndpoint[JID, *Job]("jobs.get")
	// ListJobs answers with the next stored jobs, less their minions, and with none at the end.
	ListJobs = rpc.NewEndpoint[JobCursor, []Job]("jobs.list")

	// Offers tells the other masters' bridges of a job, and Deliver one's own.
	Offers  = rpc.NewTopic[Offer]("offers")
	Deliver = rpc.NewEndpoint[Offer, rpc.None]("bridge.deliver")
	// ClaimDelivery gives each minion to the first bridge that asks, once the log names it.
	ClaimDelivery = rpc.NewEndpoint[Claim, Grant]("jobs.claim")
	// CallRoll has every bridge write one job to all connections of some minions, each with a label of its own.
	// A process runs a job id once, so two labels in RollAnswers prove two processes.
	CallRoll    = rpc.NewTopic[Roll]("roll.call")
	RollAnswers = rpc.NewEndpoint[Answer, rpc.None]("roll.answer")
	// Answers takes the return of a quiet job to the master that asked, and Probed that of a probe.
	Answers = rpc.NewEndpoint[Answer, rpc.None]("jobs.answer")
	Probed  = rpc.NewEndpoint[Answer, rpc.None]("bridge.probed")

	// PublishLocal takes the request of Salt's LocalClient, and answers as salt-master does.
	PublishLocal = rpc.NewEndpoint[LocalRequest, wire.Raw]("jobs.publish-local")

	// FireEvent fires an event as the master.
	FireEvent = rpc.NewEndpoint[Event, rpc.None]("events.fire")
)

// Runner returns the subject of a runner function, which any part of a master may serve.
func Runner(name string) rpc.Endpoint[RunnerCall, RunnerResult] {
	return rpc.NewEndpoint[RunnerCall, RunnerResult]("runner." + rpc.Token(name[:min(len(name), 200)]))
}

// RunRunner checks access, runs a runner or wheel function as a job, and fires its events.
var RunRunner = rpc.NewEndpoint[RunnerCall, RunnerResult]("runners.run")

// The subjects of the EVENTS log that belong to a job. "*" for the id gives a filter for all jobs.
func JobSubject(jid JID) string       { return "job." + jidToken(jid) }
func QueuedSubject(jid JID) string    { return "queued." + jidToken(jid) }
func DeliveredSubject(jid JID) string { return "delivered." + jidToken(jid) }
func UnsentSubject(jid JID) string    { return "unsent." + jidToken(jid) }
func ReturnsOf(jid JID) string        { return "ev.salt.job." + jidToken(jid) + ".ret._" }

// CheckJobSize refuses the load of a job that is too large to be stored and sent.
func CheckJobSize(load wire.Raw) error {
	if len(load) > store.MaxRecord/2 {
		return fmt.Errorf(
			"the job has %d bytes, over the limit of %d: serve large data from salt://, or use salt-cp --chunked",
			len(load), store.MaxRecord/2)
	}
	return nil
}

// AllJobs stands for every job id in a filter.
const AllJobs JID = "*"

func jidToken(jid JID) string {
	if jid == AllJobs {
		return jid
	}
	return rpc.Token(jid)
}

var jobKinds = []string{"job", "queued", "delivered", "unsent"}

// JobOf returns the job that a subject of the EVENTS log belongs to, or "".
func JobOf(subject string) JID {
	if rest, ok := strings.CutPrefix(subject, "ev.salt.job."); ok {
		if jid, ok := strings.CutSuffix(rest, ".ret._"); ok {
			return rpc.Untoken(jid)
		}
	} else if kind, jid, _ := strings.Cut(subject, "."); slices.Contains(jobKinds, kind) {
		return rpc.Untoken(jid)
	}
	return ""
}

// JobRequest asks for a job.
type JobRequest struct {
	Caller Caller
	// JID, if set, makes the request safe to repeat: a job that is stored under it is not sent again.
	JID JID
	// Resend makes an exception: if that job's master is gone, it is offered to the minions that the log does not name.
	// On an order from above it says that the site may have been given the job before.
	Resend bool
	// Passed marks a request to resend or withdraw that another master has passed on.
	Passed bool
	// Hold stores the job of a batch and sends it to nobody. Wave then sends it to the minions of a list.
	Hold, Wave bool
	// Withdraw closes the queued job with this id to the minions that it has not reached.
	Withdraw bool
	// Above marks a job that comes from the level above, and Barred names minions that must not get it.
	Above    bool
	Barred   []MinionID
	Target   Target
	Function wire.Raw // a name, or a list of names
	Args     wire.Raw // a list, or a list of lists
	Returner string
	// Extra holds further fields for the minions, such as metadata.
	Extra wire.Raw
	// Timeout is how long a minion that is reconnecting can still get the job. Zero is the timeout option.
	Timeout time.Duration
	// QueueFor keeps the job for minions that are away.
	QueueFor time.Duration
	// Retries is the first job of those that this one runs again.
	Retries JID
	// KnownRetries counts the retries of that job which had been started when this one was planned.
	KnownRetries int
}

// LocalRequest is a load that came in the clear from one of the master's own addresses. Nothing in it is proved.
type LocalRequest struct {
	From string
	Load wire.Raw
}

// Published answers a JobRequest. JID is empty if nothing matched.
type Published struct {
	JID        JID
	Resolution Resolution
	Cursor     uint64 // where to follow from
	// Queued says that the job is kept for the minions that are away.
	Queued bool
	// Linger is how long to wait for minions that the master cannot predict.
	Linger time.Duration
	// Syndics says that minions below stock syndics may return too. Expected names them once Linger has passed.
	Syndics bool
}

// Job is the stored record of a job.
type Job struct {
	JID      JID        `msgpack:"jid"`
	Caller   Caller     `msgpack:"caller"`
	Target   Target     `msgpack:"target"`
	Function wire.Raw   `msgpack:"fun"`
	Args     wire.Raw   `msgpack:"arg"`
	Returner string     `msgpack:"ret,omitempty"`
	Extra    wire.Raw   `msgpack:"extra,omitempty"`
	Minions  []MinionID `msgpack:"minions"` // as they are shown, sorted
	// Sites are those directly below that the job is for, and Above says that it came from the level above.
	Sites []string `msgpack:"sites,omitempty"`
	Above bool     `msgpack:"above,omitempty"`
	// Homes has the site of each of Minions at that time, as an index into HomeNames, in which "" is this site.
	// Only a master with sites notes them.
	Homes     []uint32 `msgpack:"homes,omitempty"`
	HomeNames []string `msgpack:"home_names,omitempty"`
	// Timeout is how long a minion that is reconnecting can still get it.
	Timeout time.Duration `msgpack:"timeout,omitempty"`
	// ByID says that only Minions may return.
	ByID bool `msgpack:"by_id"`
	// Origin published the job, and is "" for one that only reports a result, as salt-call does.
	Origin rpc.BootID `msgpack:"origin,omitempty"`
	// Queued says that it is kept for minions that are away. The record of any other job stands for its delivery to
	// all of this site's minions but Pending, which were not connected, and Barred, which will not get it.
	Queued  bool       `msgpack:"queued,omitempty"`
	Pending []MinionID `msgpack:"pending,omitempty"`
	Barred  []MinionID `msgpack:"barred,omitempty"`
	// Resend and Retries are those of its request.
	Resend  bool `msgpack:"resend,omitempty"`
	Retries JID  `msgpack:"retries,omitempty"`
	// Batch says that it goes out in waves, and that its record stands for no delivery.
	Batch bool `msgpack:"batch,omitempty"`
	// Seq is the record's place in this master's log.
	Seq uint64 `msgpack:"-"`
}

// JobCursor is a place among the stored jobs, which are in the order of their ids.
type JobCursor struct {
	// Past is the last id that the reader has had, or "".
	Past        JID
	NewestFirst bool
}

// Queued is the stored record of a job that is kept for minions that are away.
type Queued struct {
	Offer Offer `msgpack:"offer"`
	// For is the age of the record at which it is no longer delivered.
	For            time.Duration  `msgpack:"for"`
	SiteDeliveries []SiteDelivery `msgpack:"errands,omitempty"`
}

// FollowRequest reads a job's returns.
type FollowRequest struct {
	JID     JID
	After   uint64
	Timeout time.Duration
	// Stored asks for the history, with no wait.
	// That lacks the returns that job_cache: False keeps only for the moment, and has those from before the switch.
	Stored bool
	// Brief allows leaving out the large fields of a return, such as its value.
	Brief bool
	// Packed allows leaving a return as it is stored, which is a tenth of a state run's size. See Page.Packed.
	Packed bool
}

// Page is a run of events. A minion's return may be in a job's pages twice, if it reached two masters.
type Page struct {
	Events []Event
	// Names holds the minion of each return as it is shown, where there are sites.
	Names  []MinionID
	Cursor uint64
	// Lost names the events that could not be read whole.
	Lost []string
	// Packed says, if the request has allowed it, for each event whether its Data is an Envelope's Packed.
	Packed []bool
}

// RunnerCall is a call of a runner or wheel function.
type RunnerCall struct {
	Caller   Caller
	Function string
	Wheel    bool
	Args     wire.Raw // a list, as in a job
	JID      JID      // a new one, if this is empty
	Async    bool
	// Follows says that the caller can follow an orchestration, which is then answered as Pending once it is stored.
	Follows bool
	// Pages says that the caller can fetch the rest of a large result. See RunnerResult.More.
	Pages bool
	// Unrecorded leaves no job and no events, for a call made while rendering.
	Unrecorded bool
	// Local marks one site's part of a runner that asks each site about its own minions. Its result is not stored.
	Local bool
	// Depth counts the runners that wait for this one. See RunnerDepth.
	Depth uint
	// Term is set for an orchestration that has a journal.
	Term Term
}

// RunnerResult answers a RunnerCall.
type RunnerResult struct {
	JID       JID
	Value     wire.Raw
	Retcode   int
	Outputter string
	// Pending says that the result is to be had from FollowRollout.
	Pending bool
	// Failed says that Value is the text of an error.
	Failed bool
	// Unknown says that it failed because there is no such function.
	Unknown bool
	// Secret keeps Value out of the store.
	Secret bool
	Notes  []string // for standard error
	// Printed is what the runner has written to standard output.
	Printed string
	// More has a token if a map of the result comes in pages.
	More MoreResult
}

// fieldsSize is about what the names and small fields of a message take.
const fieldsSize = 256

// EncodedSize implements rpc.Sized.
func (p Page) EncodedSize() int {
	size := fieldsSize
	for _, e := range p.Events {
		size += fieldsSize + len(e.Tag) + len(e.Data)
	}
	return size
}

// SharesBytes implements rpc.Sharing.
func (Page) SharesBytes() {}

// EncodedSize implements rpc.Sized.
func (r RunnerResult) EncodedSize() int { return fieldsSize + len(r.Value) + len(r.Printed) }

// TargetOf returns a target that was written in YAML, which reads an id such as 101 as a number.
// Where one pattern is expected, a list of one stands for its item.
func TargetOf(expression any, kind string) Target {
	kind = cmp.Or(kind, "glob")
	items, isList := value.Items(expression)
	switch {
	case !isList:
		expression = value.Str(expression)
	case len(items) == 1 && kind != "list":
		expression = value.Str(items[0])
	default:
		texts := make([]string, len(items))
		for i, item := range items {
			texts[i] = value.Str(item)
		}
		expression = value.StringList(texts)
	}
	return Target{Expression: wire.Marshal(expression), Type: kind}
}
