package subject

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// The reports. Each is a runner, and shows its caller only the minions on which they may run state.apply.
var (
	FleetReport    = ReportRunner[FleetArgs, Rows[FleetRow]]{Name: "report.fleet"}
	FailuresReport = ReportRunner[FailuresArgs, Rows[FailureRow]]{Name: "report.failures"}
	ChangesReport  = ReportRunner[ChangesArgs, Rows[ChangeRow]]{Name: "report.changes"}
	AuditReport    = ReportRunner[AuditArgs, Rows[AuditRow]]{Name: "report.audit"}
	OverviewReport = ReportRunner[OverviewArgs, Overview]{Name: "report.overview"}
	MinionReport   = ReportRunner[MinionArgs, Story]{Name: "report.minion"}
)

// ReportRunner is a runner whose arguments are A, and whose result under totals=True is R.
type ReportRunner[A, R any] struct{ Name string }

// IsReport reports whether a runner is one of the reports.
func IsReport(name string) bool { return strings.HasPrefix(name, "report.") }

// Run runs the report for a caller whom an edge has proved. It needs the caller's grant for the runner, and leaves no
// job. Arguments that are zero take their defaults. The notes say what the result leaves out.
func (r ReportRunner[A, R]) Run(
	ctx context.Context, conn *rpc.Conn, caller Caller, args A,
) (result R, notes []string, _ error) {
	keywords := value.NewDict("__kwarg__", true)
	fields := reflect.ValueOf(args)
	for _, field := range reflect.VisibleFields(fields.Type()) {
		name, _, _ := strings.Cut(field.Tag.Get("arg"), ",")
		if given := fields.FieldByIndex(field.Index); name == "totals" {
			keywords.Set(name, true)
		} else if name != "" && !given.IsZero() {
			keywords.Set(name, value.Of(given.Interface()))
		}
	}
	reply, err := RunFor.Call(ctx, conn, RunnerCall{
		Caller: caller, Function: r.Name, Args: wire.Marshal(value.NewList(keywords)), Unrecorded: true,
	})
	if err != nil {
		return result, nil, err
	}
	if reply.Failed {
		return result, reply.Notes, errors.New(string(reply.Value.Bytes()))
	}
	err = rpc.Decode(reply.Value, &result)
	return result, reply.Notes, err
}

// Endpoint returns the subject on which the runner asks the reports service, once its caller has been let in.
func (r ReportRunner[A, R]) Endpoint() rpc.Endpoint[ReportRequest[A], RunnerResult] {
	return rpc.NewEndpoint[ReportRequest[A], RunnerResult]("reports." + strings.TrimPrefix(r.Name, "report."))
}

// ReportRequest is a runner's call of the reports service.
type ReportRequest[A any] struct {
	Caller Caller
	Args   A
}

// ReportTarget selects the minions of a report.
type ReportTarget struct {
	Target []string `arg:"tgt" default:"*" doc:"The minions."`
	Type   string   `arg:"tgt_type" default:"glob" doc:"Kind of target."`
}

// Period limits a report in time.
type Period struct {
	Since string `arg:"since,keyword" doc:"A time in UTC, or so long ago, such as 90m or 7d."`
	Until string `arg:"until,keyword" doc:"The same for the end; by default now."`
}

// Paging selects the rows of a report.
type Paging struct {
	Offset int  `arg:"offset,keyword" doc:"Rows to skip."`
	Limit  int  `arg:"limit,keyword" doc:"Most rows: by default 1,000, and all of report.fleet."`
	Totals bool `arg:"totals,keyword" doc:"Return a map of the list of rows, and of their total before paging."`
}

// Rows is one page of a report.
type Rows[T any] struct {
	Total int `msgpack:"total"`
	Rows  []T `msgpack:"rows"`
}

// Instant is a time in UTC, such as 2026-12-25T14:30:00Z, or "" for none.
type Instant string

// InstantOf returns a time to the second.
func InstantOf(t time.Time) Instant { return Instant(t.UTC().Format(time.RFC3339)) }

// Time is zero for none.
func (i Instant) Time() time.Time {
	t, _ := time.Parse(time.RFC3339, string(i))
	return t
}

// Verdict sums up a run of states.
type Verdict string

// The verdicts.
const (
	VerdictOK     Verdict = "ok"
	VerdictFailed Verdict = "failed"
	// VerdictDrift is a dry run that would change something.
	VerdictDrift Verdict = "drift"
	// VerdictNever is for a minion with no highstate on record.
	VerdictNever Verdict = "never"
)

// StateName names a state without its arguments. A run that did not get as far as its states has only ID, which says
// why. A value of the minion's pillar in ID is replaced by <pillar:KEY>.
type StateName struct {
	SLS      string `msgpack:"sls"`
	ID       string `msgpack:"id"`
	Function string `msgpack:"fun"`
}

// String returns the state for people, such as "nginx: pkg.installed (web.server)".
func (n StateName) String() string {
	text := n.ID
	if n.ID != "" && n.Function != "" {
		text += ": "
	}
	text += n.Function
	if n.SLS != "" {
		text += " (" + n.SLS + ")"
	}
	return text
}

// FleetArgs are the arguments of report.fleet.
type FleetArgs struct {
	ReportTarget
	States []string `arg:"state,keyword,comma" doc:"Only minions that are ok, failed, drift, never or stale."`
	Paging
}

// FleetRow is one minion and its last highstate. Rows are in the order of their ids.
type FleetRow struct {
	ID    MinionID `msgpack:"id"`
	State Verdict  `msgpack:"state"`
	When  Instant  `msgpack:"when"`
	// Stale says that the highstate is older than reports.stale_after.
	Stale bool `msgpack:"stale"`
	JID   JID  `msgpack:"jid"`
	Test  bool `msgpack:"test"`
	// Failed leaves out the states that failed only because a requisite did, which Blocked counts.
	Failed  []StateName `msgpack:"failed"`
	Blocked int         `msgpack:"blocked"`
	Pending []StateName `msgpack:"pending"`
	Site    string      `msgpack:"site"`
	Present bool        `msgpack:"present"`
	Version string      `msgpack:"version"`
}

// FailuresArgs are the arguments of report.failures.
type FailuresArgs struct {
	ReportTarget
	Match string `arg:"match,keyword" doc:"Only states whose id, function or SLS matches this glob."`
	Drift bool   `arg:"drift,keyword" doc:"Group the pending states of dry runs in place of the failed ones."`
	Paging
}

// FailureRow is one state that failed in the last highstate of some minions. The most widespread comes first.
type FailureRow struct {
	State   StateName  `msgpack:"state"`
	Count   int        `msgpack:"count"`
	Minions []MinionID `msgpack:"minions"`
	// When, Minion and JID are those of the latest failure. Comment is read from that job, and is "" once it has expired.
	When    Instant  `msgpack:"when"`
	Minion  MinionID `msgpack:"minion"`
	JID     JID      `msgpack:"jid"`
	Comment string   `msgpack:"comment"`
}

// ChangesArgs are the arguments of report.changes.
type ChangesArgs struct {
	ReportTarget
	Period
	Match string `arg:"match,keyword" doc:"Only states whose id, function or SLS matches this glob."`
	By    string `arg:"by,keyword" doc:"Sum the changes up by minion or by state. By default each is a row."`
	Paging
}

// ChangeRow is one change, or under ChangesArgs.By the latest of some. The latest row comes first.
type ChangeRow struct {
	When   Instant   `msgpack:"when"`
	Minion MinionID  `msgpack:"minion"`
	State  StateName `msgpack:"state"`
	JID    JID       `msgpack:"jid"`
	User   string    `msgpack:"user"`
	// Changes counts the changes that the row stands for, and Minions the minions that they were on.
	Changes int `msgpack:"changes"`
	Minions int `msgpack:"minions"`
}

// AuditArgs are the arguments of report.audit.
type AuditArgs struct {
	ReportTarget
	Period
	User     string   `arg:"user,keyword" doc:"Only users that match this glob."`
	Kinds    []string `arg:"kind,keyword,comma" doc:"Only job, key, login, revoke, hook, control or refused."`
	Function string   `arg:"fun,keyword" doc:"Only jobs whose function matches this glob."`
	Paging
}

// AuditRow is one entry of the audit trail. The latest comes first.
type AuditRow struct {
	When Instant   `msgpack:"when"`
	Kind AuditKind `msgpack:"kind"`
	// User is the minion for a peer's entry. Claimed says that the client proved nothing.
	User    string `msgpack:"user"`
	Claimed bool   `msgpack:"claimed"`
	Login   string `msgpack:"login"`
	From    string `msgpack:"from"`
	Site    string `msgpack:"site"`
	Master  string `msgpack:"master"`
	// What says it in a line, and Details has the further fields of the entry's kind.
	What    string         `msgpack:"what"`
	JID     JID            `msgpack:"jid"`
	Details map[string]any `msgpack:"details"`
}

// OverviewArgs are the arguments of report.overview.
type OverviewArgs struct {
	ReportTarget
	Period
	Step string `arg:"step,keyword" doc:"Length of one period, such as 1h; by default one that gives at most 60."`
}

// Overview is the state of some minions now, and what happened on them over time.
type Overview struct {
	Counts FleetCounts `msgpack:"counts"`
	// Sites has the counts of each site, by its name.
	Sites map[string]FleetCounts `msgpack:"sites"`
	// Periods follow one another without a gap, the earliest first.
	StepSeconds int            `msgpack:"step_seconds"`
	Periods     []PeriodCounts `msgpack:"periods"`
}

// FleetCounts counts minions. OK, Failed, Drift and Never add up to Minions.
type FleetCounts struct {
	Minions int `msgpack:"minions"`
	OK      int `msgpack:"ok"`
	Failed  int `msgpack:"failed"`
	Drift   int `msgpack:"drift"`
	Never   int `msgpack:"never"`
	Stale   int `msgpack:"stale"`
	Present int `msgpack:"present"`
}

// PeriodCounts counts the runs that failed in one period, and the states that changed something.
type PeriodCounts struct {
	Start    Instant `msgpack:"start"`
	Failures int     `msgpack:"failures"`
	Changes  int     `msgpack:"changes"`
}

// MinionArgs are the arguments of report.minion.
type MinionArgs struct {
	ID MinionID `arg:"id,required" doc:"The minion."`
	Period
	Offset int `arg:"offset,keyword" doc:"Runs to skip."`
	Limit  int `arg:"limit,keyword" doc:"Most runs; by default 1,000."`
}

// Story is one minion's last highstate, and its runs that changed something or failed, the latest first.
type Story struct {
	Minion FleetRow     `msgpack:"minion"`
	Runs   Rows[RunRow] `msgpack:"runs"`
}

// RunRow is one run of states on a minion.
type RunRow struct {
	When     Instant     `msgpack:"when"`
	JID      JID         `msgpack:"jid"`
	Function string      `msgpack:"fun"`
	User     string      `msgpack:"user"`
	State    Verdict     `msgpack:"state"`
	Test     bool        `msgpack:"test"`
	Changed  []StateName `msgpack:"changed"`
	Failed   []StateName `msgpack:"failed"`
	Blocked  int         `msgpack:"blocked"`
}
