package reports

import (
	"cmp"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// foundEntry is an entry that a report has selected.
type foundEntry struct {
	entry
	time store.Tick
	id   store.RecordID
}

func (q *query) audit(args subject.AuditArgs) (any, error) {
	w, err := windowOf(args.Paging, defaultRows)
	p, badPeriod := q.periodOf(args.Period, 7*day)
	err = cmp.Or(err, badPeriod, checkChoices("kind", args.Kinds, subject.AuditJob, subject.AuditKey, subject.AuditLogin,
		subject.AuditRevoke, subject.AuditHook, subject.AuditControl, subject.AuditRefused))
	if err != nil {
		return nil, err
	}
	filter, err := q.newAuditFilter(args)
	if err != nil {
		return nil, err
	}
	after, err := q.start(q.Audit, p)
	if err != nil {
		return nil, err
	}
	var found []foundEntry
	total := 0
	for r, err := range q.Audit.Scan(q.ctx, store.Everything, after) {
		if err != nil {
			return nil, err
		}
		e := foundEntry{time: r.Time, id: r.ID}
		if r.Subject != auditSubject || !p.has(r.Time) || r.Decode(&e.entry) != nil || !filter.selects(e.entry) {
			continue
		}
		total++
		found = append(found, e)
		if len(found) > 2*w.end {
			found = latestOf(found, w.end)
		}
	}
	var rows []subject.AuditRow
	for _, e := range pageOf(w, latestOf(found, w.end)) {
		rows = append(rows, q.auditRow(e))
	}
	return answer(q, w, rows, total), nil
}

// latestOf returns the latest n entries, the latest first.
func latestOf(found []foundEntry, n int) []foundEntry {
	slices.SortFunc(found, func(a, b foundEntry) int {
		return cmp.Or(cmp.Compare(b.time, a.time), cmp.Compare(b.id.Boot, a.id.Boot), cmp.Compare(b.id.N, a.id.N))
	})
	return found[:min(len(found), n)]
}

// auditFilter selects entries.
type auditFilter struct {
	*query
	args    subject.AuditArgs
	ownOnly bool
	// minions, unless nil, has the names of those that an entry must be about. reaches has the verdict on each target.
	minions map[subject.MinionID]bool
	reaches map[string]bool
}

func (q *query) newAuditFilter(args subject.AuditArgs) (*auditFilter, error) {
	f := &auditFilter{query: q, args: args, reaches: map[string]bool{}}
	if !q.caller.IsRoot() {
		sight, err := subject.DescribeSight.Call(q.ctx, q.conn, q.caller)
		if err != nil {
			return nil, err
		}
		f.ownOnly = sight != (subject.Sight{})
		if f.ownOnly {
			q.note("this shows only your own entries: .* with @runner and @wheel shows all")
		}
	}
	if len(args.Target) == 0 || slices.Equal(args.Target, []string{"*"}) {
		return f, nil
	}
	minions, err := q.selected(targetOf(args.ReportTarget))
	f.minions = map[subject.MinionID]bool{}
	for _, m := range minions {
		f.minions[m.name] = true
	}
	return f, err
}

func userOf(fields wire.Fields) string {
	return cmp.Or(fields.Text("minion"), fields.Text("user"), fields.Text("claimed_user"))
}

func (f *auditFilter) selects(e entry) bool {
	if len(f.args.Kinds) > 0 && !slices.Contains(f.args.Kinds, string(e.Kind)) {
		return false
	}
	if !f.ownOnly && f.args.User+f.args.Function == "" && f.minions == nil {
		return true
	}
	fields := wire.Entries(e.Data)
	by := subject.Caller{User: fields.Text("user"), Login: fields.Text("login")}
	switch {
	case f.ownOnly && (e.Site != "" || !f.caller.Is(by)):
		return false
	case f.args.User != "" && !fnmatch.Match(f.args.User, userOf(fields)):
		return false
	case f.args.Function != "" && !slices.ContainsFunc(texts(fields.Get("fun")), func(name string) bool {
		return fnmatch.Match(f.args.Function, name)
	}):
		return false
	}
	return f.minions == nil || f.concerns(e, fields)
}

// maxTargets bounds the different targets of jobs that one report judges.
const maxTargets = 1000

// concerns reports whether an entry is about one of the selected minions. A job's target is judged as of now.
func (f *auditFilter) concerns(e entry, fields wire.Fields) bool {
	site := cmp.Or(e.Site, f.Sites.Own())
	for _, key := range wire.Entries(fields.Get("keys")) {
		if f.minions[f.Sites.Name(key.Key, site)] {
			return true
		}
	}
	if n, _ := fields.Get("minions").Int(); e.Kind != subject.AuditJob || n == 0 {
		return false
	}
	t := subject.Target{Expression: fields.Get("tgt"), Type: fields.Text("tgt_type")}
	key := site + " " + t.Type + " " + string(t.Expression)
	reaches, judged := f.reaches[key]
	if !judged && len(f.reaches) >= maxTargets {
		f.note("jobs with over %d different targets are left out: ask for a shorter period", maxTargets)
	} else if !judged {
		found, _ := f.resolve(f.ctx, t) // a target that can no longer be read matches nothing
		reaches = slices.ContainsFunc(found.Matched, func(name subject.MinionID) bool {
			return f.minions[name] && f.within(f.minionNamed(name).site, e.Site)
		})
		f.reaches[key] = reaches
	}
	return reaches
}

// within reports whether a site is another, or below it. Every site is within "".
func (s *Service) within(site, other string) bool {
	for range 64 { // a site may report anything as its parent
		if site == other || other == "" {
			return true
		}
		head, _ := s.Sites.Get(site)
		site = head.Parent
	}
	return false
}

// texts returns the items of a list, or else the value itself.
func texts(raw wire.Raw) (all []string) {
	if raw.IsText() {
		return []string{string(raw.Bytes())}
	}
	for _, item := range raw.Items() {
		all = append(all, value.Str(item.Value()))
	}
	return all
}
