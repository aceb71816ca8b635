package reports

import (
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// minion is one that a report is about.
type minion struct {
	// name is how it is shown, and key how it is stored.
	name, key string
	site      string
}

func (s *Service) minionNamed(name subject.MinionID) minion {
	id, site := s.Sites.Find(name)
	if site == s.Sites.Own() {
		return minion{name: name, key: id, site: site}
	}
	return minion{name: name, key: subject.Returner(id, site), site: site}
}

func targetOf(t subject.ReportTarget) subject.Target {
	if len(t.Target) == 0 {
		return subject.TargetOf("*", "glob")
	}
	if len(t.Target) == 1 {
		return subject.TargetOf(t.Target[0], t.Type)
	}
	return subject.TargetOf(value.StringList(t.Target), t.Type)
}

// resolve returns the names that a target matches, whoever asks.
func (s *Service) resolve(ctx context.Context, target subject.Target) (subject.Resolution, error) {
	return subject.Resolve.Call(ctx, s.conn, subject.Selection{Target: target, NamesOnly: true, Returned: true})
}

// selected returns the minions of a target that the caller may see, in the order of their names.
func (q *query) selected(target subject.Target) ([]minion, error) {
	found, err := q.resolve(q.ctx, target)
	if err != nil {
		return nil, err
	}
	for _, away := range found.Away {
		if strings.HasPrefix(away.Minion, "*") && q.caller.IsRoot() {
			q.note("%s", away.Reason)
		}
	}
	if found.Unjudged > 0 && q.caller.IsRoot() {
		q.note("%d minions are left out, since the master lacks the grains or pillar to judge them by", found.Unjudged)
	}
	names, err := q.granted(found.Matched)
	minions := make([]minion, len(names))
	for i, name := range names {
		minions[i] = q.minionNamed(name)
	}
	return minions, err
}

// granted returns those of some minions that the caller may see.
func (q *query) granted(names []subject.MinionID) ([]subject.MinionID, error) {
	if q.caller.IsRoot() || len(names) == 0 {
		return names, nil
	}
	granted, err := subject.Reachable.Call(q.ctx, q.conn,
		subject.Reach{Caller: q.caller, Minions: names, Function: grantedFunction})
	if len(granted) < len(names) {
		q.note("this shows only the minions on which you may run %s", grantedFunction)
	}
	return granted, err
}
