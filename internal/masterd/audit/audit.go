// Package audit writes the audit trail: events under natron/audit/ that say who
// ran what, who changed which key, from where, and what was refused.
//
// An entry names functions and targets, and never holds arguments, since they
// may be secrets. Refusals have a budget in the store, so that a stranger cannot
// push history out of it; past that they are counted in the log only.
package audit

import (
	"cmp"
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Service is the audit service.
type Service struct {
	node     *bus.Node
	log      hclog.Logger
	warnings loglimit.Log
}

// New subscribes.
func New(node *bus.Node, conn *bus.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{node: node, log: log}
	node.Events.Watch(s.noteJob)
	return s, bus.Audit.Serve(conn, 1024, s.add)
}

func (s *Service) event(entry bus.AuditEntry) bus.Event {
	var fields wire.Fields
	caller := entry.Caller
	if entry.Unproved {
		fields.Set("claimed_user", caller.User)
	} else {
		fields.Set("user", caller.User)
	}
	fields.Set("login", caller.Login)
	fields.Set("from", caller.From)
	fields.Set("master", s.node.Name)
	for _, optional := range [][2]string{{"minion", caller.Minion}, {"cause", caller.Cause}} {
		if optional[1] != "" {
			fields.Set(optional[0], optional[1])
		}
	}
	details, _ := wire.Split(entry.Details)
	return bus.NewEvent(bus.AuditTag+string(entry.Kind), append(fields, details...))
}

func (s *Service) add(ctx context.Context, entry bus.AuditEntry) (bus.None, error) {
	e := s.event(entry)
	if entry.Kind == bus.AuditRefused {
		who := cmp.Or(entry.Caller.Minion, entry.Caller.User)
		details, _ := wire.Split(entry.Details)
		s.warnings.Warn(s.log, who+details.Text("reason"), "refused a request", "caller", who, "from", entry.Caller.From, "reason", details.Text("reason"), "refused", loglimit.RefusedAccess)
		if entry.Unproved {
			who = "strangers"
		}
		if !s.node.Afford("refusals of "+who, len(e.Data)) {
			return bus.None{}, nil
		}
	}
	return bus.None{}, s.node.Fire(ctx, e)
}

// noteJob adds an entry for each job, runner and wheel function that someone starts
// on this master. A reaction gets none: its entry could set off the next reaction.
func (s *Service) noteJob(r bus.Record) {
	jid := bus.JobOf(r.Subject)
	if jid == "" || r.Subject != bus.JobSubject(jid) || r.ID.Boot != s.node.Boot {
		return
	}
	var job bus.Job
	if r.Decode(&job) != nil || job.Origin != s.node.Boot || job.Caller.Cause != "" || job.Caller.User+job.Caller.Minion == "" {
		return
	}
	target := job.Target.Expression
	if len(target) > maxTarget {
		target = wire.Marshal("VALUE_TRIMMED")
	}
	s.node.Note(s.event(bus.AuditEntry{Kind: bus.AuditJob, Caller: job.Caller, Details: wire.Marshal(value.NewDict(
		"jid", jid, "fun", job.Function, "tgt", target, "tgt_type", cmp.Or(job.Target.Type, "glob"), "minions", len(job.Minions),
	))}))
}

// maxTarget bounds the target in an entry. The job's own record has all of it.
const maxTarget = 4096
