package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// overviewRows is how many failures and changes the overview lists.
const overviewRows = 5

// overview is the data of the first page. A part that the user may not see is nil.
type overview struct {
	Counts   *subject.FleetCounts
	Plots    []plot
	Failures *subject.Rows[subject.FailureRow]
	Changes  *subject.Rows[subject.ChangeRow]
	Sites    []*site
	Warnings []string
}

// site is a node of the tree of masters and sites.
type site struct {
	Name    string
	Masters []subject.MasterStatus
	// Link is "" for this master's own site, and for a user who sees only counts. Up says that the link works.
	Link               string
	Up                 bool
	Minions, Connected int
	Counts             subject.FleetCounts
	Below              []*site
}

func showOverview(v *visit) error {
	var data overview
	period := subject.Period{Since: cmp.Or(v.query.Get("since"), "7d")}
	var fleet subject.Overview
	if v.may(runner(subject.OverviewReport.Name)) {
		var err error
		if fleet, err = report(v, subject.OverviewReport, subject.OverviewArgs{Period: period}); err != nil {
			return err
		}
		data.Counts = &fleet.Counts
		data.Plots = []plot{
			newPlot("Failed runs", "failed", "failed run", fleet, func(p subject.PeriodCounts) int { return p.Failures }),
			newPlot("Changes", "changed", "change", fleet, func(p subject.PeriodCounts) int { return p.Changes }),
		}
	}
	first := subject.Paging{Limit: overviewRows}
	if v.may(runner(subject.FailuresReport.Name)) {
		failures, err := report(v, subject.FailuresReport, subject.FailuresArgs{Paging: first})
		if err != nil {
			return err
		}
		data.Failures = &failures
	}
	if v.may(runner(subject.ChangesReport.Name)) {
		changes, err := report(v, subject.ChangesReport, subject.ChangesArgs{Paging: first})
		if err != nil {
			return err
		}
		data.Changes = &changes
	}
	if err := v.addTree(&data, fleet.Sites); err != nil {
		return err
	}
	return v.show(page{Name: "overview", Title: "Overview", Refresh: 10, Body: v.drawOverview(data)})
}

// addTree shows the masters and links to a user who may run manage.status, and to others the sites of their minions.
func (v *visit) addTree(data *overview, counts map[string]subject.FleetCounts) error {
	if !v.may(runner("manage.status")) {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			c := counts[name]
			data.Sites = append(data.Sites, &site{Name: name, Minions: c.Minions, Connected: c.Present, Counts: c})
		}
		return nil
	}
	status, err := subject.Status.Call(v.ctx, v.conn, rpc.None{})
	if err != nil {
		return err
	}
	data.Sites = []*site{treeOf(status, counts)}
	// The warnings name other users' rollouts, and keys.
	sight, err := subject.DescribeSight.Call(v.ctx, v.conn, v.admission.Caller)
	if err == nil && sight == (subject.Sight{}) {
		data.Warnings = status.Warnings
	}
	return err
}

func treeOf(status subject.ClusterStatus, counts map[string]subject.FleetCounts) *site {
	top := &site{
		Name: status.Site, Masters: status.Masters, Minions: status.Accepted, Connected: status.Present,
		Counts: counts[status.Site],
	}
	byName := map[string]*site{}
	for _, s := range status.Sites {
		node := &site{Name: s.Name, Minions: s.Minions, Connected: s.Connected, Counts: counts[s.Name]}
		switch {
		case s.Awaited:
			node.Link = "awaited"
		case s.Trouble != "":
			node.Link = strings.TrimPrefix(s.Trouble, "site "+s.Name+" ")
		case s.Stock:
			node.Link, node.Up = "linked by Salt's protocol", true
		default:
			node.Link, node.Up = "linked", true
		}
		parent := cmp.Or(byName[s.Parent], top)
		parent.Below = append(parent.Below, node)
		byName[s.Name] = node
	}
	return top
}
