package subject

import (
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects by which an edge shows jobs a page at a time. They need no grant and leave no job: a caller gets what
// the events of those jobs would have shown them.
var (
	// BrowseJobs answers with the latest jobs.
	BrowseJobs = rpc.NewEndpoint[JobsQuery, JobsPage]("access.browse-jobs")
	// BrowseJob answers with one job and some of its minions, or with nil for an unknown or hidden job.
	BrowseJob = rpc.NewEndpoint[JobQuery, *JobPage]("access.browse-job")
)

// JobsQuery selects jobs.
type JobsQuery struct {
	Caller Caller
	// Before is the Next of the previous page.
	Before JID
	Limit  int
	// Function and User are globs, and "" matches all.
	Function, User string
	// Rollouts selects batches and orchestrations, and Parent the jobs that one has started.
	Rollouts bool
	Parent   JID
}

// JobsPage has the latest job first. Next is "" on the last page. An earlier one may be short, or empty.
type JobsPage struct {
	Jobs []JobSummary
	Next JID
}

// JobSummary is a job as one caller may see it.
type JobSummary struct {
	JID            JID
	User           string
	Parent         JID
	Cause          string
	Function, Args wire.Raw
	// Target has only the first ids of a long list, and MoreIDs counts the rest.
	Target  Target
	MoreIDs int
	// Runner marks the job of a runner or a wheel function. The master is its one minion.
	Runner bool
	// Own says that the caller started it, and Partial that the caller sees only some of its minions.
	Own, Partial bool
	// Queued says that it is kept for minions that are away.
	Queued bool
	Ended  bool
	// Counts is empty in a list until the job has ended, and then has the counts of that moment.
	Counts map[Result]int
	// Rollout is set for a batch or an orchestration that the caller sees whole, and may control.
	Rollout *RolloutStatus
}

// Result is what has come of a job on one minion.
type Result string

// The results.
const (
	ResultFailed Result = "failed"
	// ResultSilent has not returned by the job's end, and ResultWaiting has not returned yet.
	ResultSilent  Result = "silent"
	ResultWaiting Result = "waiting"
	// ResultUnknown has no return in the store, and the master's options keep it from knowing more.
	ResultUnknown Result = "unknown"
	// ResultDrift is a dry run that would change something.
	ResultDrift Result = "drift"
	ResultOK    Result = "ok"
)

// Results returns every Result, in the order in which a job's minions are listed.
func Results() []Result {
	return []Result{ResultFailed, ResultDrift, ResultSilent, ResultUnknown, ResultWaiting, ResultOK}
}

// JobQuery selects minions of a job.
type JobQuery struct {
	Caller Caller
	JID    JID
	// Match is a glob of ids. It and Result select all if they are empty.
	Match         string
	Result        Result
	Offset, Limit int
	// Minion asks for that one alone, with its return whatever the size.
	Minion MinionID
}

// JobPage answers a JobQuery. Total counts the selected minions.
type JobPage struct {
	Job     JobSummary
	Minions []MinionResult
	Total   int
}

// MinionResult is one minion of a job.
type MinionResult struct {
	Minion  MinionID
	Result  Result
	Retcode int
	// Returns holds the value that it returned, and one more for each further host that has its id.
	Returns []wire.Raw
	// Remark says why it has not returned, or why Returns is empty although it has.
	Remark string
}
