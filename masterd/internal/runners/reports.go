package runners

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
)

func reportRunners() []runner {
	return []runner{
		report(subject.FleetReport, "Return each minion's last highstate, with its site, presence and version."),
		report(subject.FailuresReport, "Group the failed states of the last highstates by their cause."),
		report(subject.ChangesReport, "List what states have changed, by default in the last 24 hours."),
		report(subject.AuditReport, "List who ran what, by default in the last 7 days."),
		report(subject.OverviewReport,
			"Count the minions by state, and the failures and changes over time, by default of the last 7 days."),
		report(subject.MinionReport,
			"Return one minion's last highstate, and its changes and failures, by default of the last 30 days."),
	}
}

func report[A, R any](r subject.ReportRunner[A, R], doc string) runner {
	return function.Define(r.Name, doc, func(ctx context.Context, e *Env, args A) (any, error) {
		e.secret = true // it is cut to this caller's grants, and the job would show it to others
		result, err := r.Endpoint().Call(ctx, e.Conn, subject.ReportRequest[A]{Caller: e.caller, Args: args})
		for _, note := range result.Notes {
			e.note("%s", note)
		}
		e.encoded = result.Value
		return nil, err
	})
}
