// Package audit writes the audit trail: events under natron/audit/ that say who
// ran what, who changed which key, from where, and what was refused.
//
// An entry names functions and targets, and never holds arguments, since they
// may be secrets. Refusals have a budget in the store, so that a client without
// a login cannot push history out of it; past that they are counted in the log only.
package audit

import (
	"cmp"
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members *cluster.Members
	Events  *cluster.Events
	Budget  *cluster.Budget
}

// Service is the audit service.
type Service struct {
	Deps
	log      hclog.Logger
	warnings loglimit.Log
}

// New subscribes.
func New(deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{Deps: deps, log: log}
	deps.Events.Log.Watch(s.noteJob)
	return s, subject.Audit.Serve(conn, 1024, s.add)
}

func (s *Service) event(entry subject.AuditEntry) subject.Event {
	var fields wire.Fields
	caller := entry.Caller
	if entry.Unproved {
		fields.Set("claimed_user", caller.User)
	} else {
		fields.Set("user", caller.User)
	}
	fields.Set("login", caller.Login)
	fields.Set("from", caller.From)
	fields.Set("master", s.Members.Name)
	for _, optional := range [][2]string{{"minion", caller.Minion}, {"cause", caller.Cause}} {
		if optional[1] != "" {
			fields.Set(optional[0], optional[1])
		}
	}
	details, _ := wire.Split(entry.Details)
	return subject.NewEvent(subject.AuditTag+string(entry.Kind), append(fields, details...))
}

func (s *Service) add(ctx context.Context, entry subject.AuditEntry) (rpc.None, error) {
	e := s.event(entry)
	if entry.Kind == subject.AuditRefused {
		who := cmp.Or(entry.Caller.Minion, entry.Caller.User)
		details, _ := wire.Split(entry.Details)
		s.warnings.Warn(s.log, who+details.Text("reason"), "refused a request", "caller", who,
			"from", entry.Caller.From, "reason", details.Text("reason"), "refused", loglimit.RefusedAccess)
		if entry.Unproved {
			who = "unauthenticated clients"
		}
		if !s.Budget.Afford("refusals of "+who, len(e.Data)) {
			return rpc.None{}, nil
		}
	}
	return rpc.None{}, s.Events.Fire(ctx, e)
}

// noteJob adds an entry for each job, runner and wheel function that someone starts
// on this master. A reaction gets none: its entry could set off the next reaction.
func (s *Service) noteJob(r store.Record) {
	jid := subject.JobOf(r.Subject)
	if jid == "" || r.Subject != subject.JobSubject(jid) || r.ID.Boot != s.Members.Boot {
		return
	}
	var job subject.Job
	if r.Decode(&job) != nil || job.Origin != s.Members.Boot || job.Caller.Cause != "" ||
		job.Caller.User+job.Caller.Minion == "" {
		return
	}
	target := job.Target.Expression
	if len(target) > maxTarget {
		target = wire.Marshal("VALUE_TRIMMED")
	}
	s.Events.Note(s.event(subject.AuditEntry{Kind: subject.AuditJob, Caller: job.Caller,
		Details: wire.Marshal(value.NewDict(
			"jid", jid, "fun", job.Function, "tgt", target, "tgt_type", cmp.Or(job.Target.Type, "glob"),
			"minions", len(job.Minions),
		))}))
}

// maxTarget bounds the target in an entry. The job's own record has all of it.
const maxTarget = 4096

// Record is how another service adds an entry. What it tells of has been decided, so a failure is only logged.
func Record(ctx context.Context, conn *rpc.Conn, log hclog.Logger, entry subject.AuditEntry) {
	if _, err := subject.Audit.Call(ctx, conn, entry); err != nil {
		log.Error("an entry is missing from the audit trail", "kind", entry.Kind, "error", err)
	}
}
