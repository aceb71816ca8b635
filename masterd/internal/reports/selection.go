package reports

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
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

// withSSHHosts is selected, and adds the hosts without a key on which salt-ssh has run a highstate.
func (q *query) withSSHHosts(t subject.Target) ([]minion, error) {
	minions, err := q.selected(t)
	if err != nil {
		return nil, err
	}
	keys := func(yield func(string) bool) {
		for key, last := range q.Highstates.All() {
			if last.SSH && !yield(key) {
				return
			}
		}
	}
	hosts, err := q.keyless(t, keys)
	return append(minions, hosts...), err
}

// keyless selects among some hosts those that have no accepted key, that a target matches by id, and that the caller
// may see. They are deleted minions, or hosts of salt-ssh.
func (q *query) keyless(t subject.Target, keys iter.Seq[string]) ([]minion, error) {
	matcher, err := target.Compile(t.Expression.Value(), t.Type,
		target.Options{Nodegroups: q.cfg.For("nodegroups").Nodegroups})
	if err != nil || !matcher.ByIDAlone() {
		return nil, err
	}
	matched := map[subject.MinionID]minion{}
	for key := range keys {
		id, site := q.place(key)
		if slices.Contains(q.Sites.Homes(id), site) {
			continue
		}
		name := q.Sites.Name(id, site)
		if matcher.Matches(target.Minion{ID: id}) || name != id && matcher.Matches(target.Minion{ID: name}) {
			matched[name] = minion{name: name, key: key, site: site}
		}
	}
	granted, err := q.granted(slices.Sorted(maps.Keys(matched)))
	hosts := make([]minion, len(granted))
	for i, name := range granted {
		hosts[i] = matched[name]
	}
	return hosts, err
}
