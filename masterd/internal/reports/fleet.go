package reports

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// staleChoice selects the stale minions in report.fleet, whatever their verdict.
const staleChoice subject.Verdict = "stale"

// standing is a minion's last highstate as of now.
type standing struct {
	subject.Highstate
	stale bool
}

func (s *Service) standingOf(m minion) standing {
	row, known := s.Highstates.Get(m.key)
	if !known || row.Verdict == subject.VerdictNever || s.Highstates.MeasuredAge(m.key) > s.cfg.Reports.Keep() {
		return standing{Highstate: subject.Highstate{Verdict: subject.VerdictNever}}
	}
	limit := s.cfg.Reports.StaleAfter
	return standing{Highstate: row, stale: limit > 0 && s.Highstates.Age(m.key) > limit}
}

// outcomes unpacks each outcome once.
type outcomes map[subject.Interned]outcome

func (known outcomes) of(packed subject.Interned) (o outcome, err error) {
	o, unpacked := known[packed]
	if !unpacked {
		o, err = unpack([]byte(packed.String()))
		known[packed] = o
	}
	return o, err
}

func (q *query) fleet(args subject.FleetArgs) (any, error) {
	w, err := windowOf(args.Paging, maxRows)
	err = cmp.Or(err, checkChoices("state", args.States,
		subject.VerdictOK, subject.VerdictFailed, subject.VerdictDrift, subject.VerdictNever, staleChoice))
	if err != nil {
		return nil, err
	}
	minions, err := q.selected(targetOf(args.ReportTarget))
	if err != nil {
		return nil, err
	}
	if len(args.States) > 0 {
		minions = slices.DeleteFunc(minions, func(m minion) bool {
			last := q.standingOf(m)
			return !slices.Contains(args.States, string(last.Verdict)) &&
				(!last.stale || !slices.Contains(args.States, string(staleChoice)))
		})
	}
	rows, err := q.fleetRows(pageOf(w, minions))
	names := 0
	for i, row := range rows {
		if w.full(names) {
			rows = rows[:i]
			break
		}
		names += len(row.Failed) + len(row.Pending)
	}
	return answer(q, w, rows, len(minions)), err
}

func (q *query) fleetRows(minions []minion) ([]subject.FleetRow, error) {
	names := make([]subject.MinionID, len(minions))
	for i, m := range minions {
		names[i] = m.name
	}
	versions, err := subject.ReadVersions.Call(q.ctx, q.conn, names)
	if err != nil {
		return nil, err
	}
	present, err := subject.PresentEverywhere.Call(q.ctx, q.conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	rows, known := make([]subject.FleetRow, len(minions)), outcomes{}
	for i, m := range minions {
		last := q.standingOf(m)
		o, err := known.of(last.Outcome)
		if err != nil {
			return nil, err
		}
		rows[i] = subject.FleetRow{
			ID: m.name, State: last.Verdict, Stale: last.stale, JID: last.JID, Test: o.Test, Failed: o.Failed,
			Blocked: o.Blocked, Pending: o.Pending, Site: m.site, Present: present[m.name] != "", Version: versions[i],
		}
		if last.Time != 0 {
			rows[i].When = subject.InstantOf(last.Time.Time())
		}
	}
	return rows, nil
}

// count returns the counts of all minions, and of each site's.
func (s *Service) count(
	minions []minion, present map[subject.MinionID]string,
) (all subject.FleetCounts, bySite map[string]subject.FleetCounts) {
	bySite = map[string]subject.FleetCounts{}
	for _, m := range minions {
		last, site := s.standingOf(m), bySite[m.site]
		for _, counts := range []*subject.FleetCounts{&all, &site} {
			last.addTo(counts, present[m.name] != "")
		}
		bySite[m.site] = site
	}
	return all, bySite
}

func (last standing) addTo(counts *subject.FleetCounts, present bool) {
	counts.Minions++
	switch last.Verdict {
	case subject.VerdictOK:
		counts.OK++
	case subject.VerdictFailed:
		counts.Failed++
	case subject.VerdictDrift:
		counts.Drift++
	default:
		counts.Never++
	}
	if last.stale {
		counts.Stale++
	}
	if present {
		counts.Present++
	}
}

// countFleet answers subject.CountFleet. A site without minions is there too.
func (s *Service) countFleet(ctx context.Context, _ rpc.None) (map[string]subject.FleetCounts, error) {
	minions, err := (&query{Service: s, ctx: ctx}).selected(targetOf(subject.ReportTarget{}))
	sites := map[string]subject.FleetCounts{s.Sites.Own(): {}}
	for _, head := range s.Sites.All() {
		sites[head.Site] = subject.FleetCounts{}
	}
	_, counted := s.count(minions, nil)
	maps.Copy(sites, counted)
	return sites, err
}
