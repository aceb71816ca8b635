package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	g "maragu.dev/gomponents"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// listing is the data of a page that shows a report of some minions.
type listing[T any] struct {
	Rows  []T
	Pager pager
	// Problem is what the master has against the search.
	Problem string
}

const failuresTitle = "Failures and drift"

func (v *visit) target() subject.ReportTarget {
	text, kind := strings.TrimSpace(v.query.Get("tgt")), cmp.Or(v.query.Get("type"), "compound")
	switch {
	case text == "":
		return subject.ReportTarget{}
	case kind == "list":
		ids := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
		return subject.ReportTarget{Target: ids, Type: kind}
	}
	return subject.ReportTarget{Target: []string{text}, Type: kind}
}

// showReport shows a page of a report. A search that the master cannot read leaves its form in place.
func showReport[A, T any](
	v *visit, p page, r subject.ReportRunner[A, subject.Rows[T]], args A, draw func(listing[T]) g.Node,
) error {
	rows, err := report(v, r, args)
	data := listing[T]{Rows: rows.Rows, Pager: v.pagerOf(rows.Total)}
	if p.Status = statusOf(err); p.Status == http.StatusBadRequest {
		data.Problem = sentence(err.Error())
	} else if err != nil {
		return err
	}
	p.Body = draw(data)
	return v.show(p)
}

func showMinions(v *visit) error {
	args := subject.FleetArgs{ReportTarget: v.target(), States: strings.Fields(v.query.Get("state")), Paging: v.paging()}
	return showReport(v, page{Name: "minions", Title: "Minions"}, subject.FleetReport, args, v.drawMinions)
}

func showFailures(v *visit) error {
	args := subject.FailuresArgs{ReportTarget: v.target(), Drift: v.query.Get("state") == "drift", Paging: v.paging()}
	return showReport(v, page{Name: "failures", Title: failuresTitle}, subject.FailuresReport, args, v.drawFailures)
}

// cause is the data of the page of the minions on which one state has failed, or would change something.
type cause struct {
	subject.FailureRow
	Pager pager
}

// causeAddress returns the address of that page, within the search of this one.
func (v *visit) causeAddress(state subject.StateName) string {
	return addQuery(v.address("failures", "minions"), "id", state.ID, "fun", state.Function, "sls", state.SLS,
		"state", v.query.Get("state"), "tgt", v.query.Get("tgt"), "type", v.query.Get("type"))
}

func showCause(v *visit) error {
	state := subject.StateName{SLS: v.query.Get("sls"), ID: v.query.Get("id"), Function: v.query.Get("fun")}
	found, err := report(v, subject.FailuresReport, subject.FailuresArgs{
		ReportTarget: v.target(), Drift: v.query.Get("state") == "drift", Match: globFor(state.ID),
	})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(found.Rows, func(row subject.FailureRow) bool { return row.State == state })
	if i < 0 {
		return notFound("No last highstate names that state any more.")
	}
	data := cause{found.Rows[i], v.pagerOf(found.Rows[i].Count)}
	data.Minions = pageOf(v, data.Minions)
	return v.show(page{Name: "cause", Title: state.ID, Body: v.drawCause(data)})
}

func showChanges(v *visit) error {
	args := subject.ChangesArgs{
		ReportTarget: v.target(), Period: subject.Period{Since: v.query.Get("since")}, By: v.query.Get("by"),
		Paging: v.paging(),
	}
	return showReport(v, page{Name: "changes", Title: "Changes"}, subject.ChangesReport, args, v.drawChanges)
}

// story is the data of one minion's page.
type story struct {
	subject.Story
	Pager        pager
	Reachability subject.Reachability
	// Grains is empty unless the user may read them, and the master holds them.
	MayReadGrains bool
	Grains        wire.Raw
}

func showMinion(v *visit) error {
	id := v.part(1)
	told, err := report(v, subject.MinionReport, subject.MinionArgs{ID: id, Offset: v.offset(), Limit: pageSize})
	if statusOf(err) == http.StatusBadRequest {
		return notFound("%s", err)
	} else if err != nil {
		return err
	}
	data := story{Story: told, Pager: v.pagerOf(told.Runs.Total)}
	id = told.Minion.ID
	if !told.Minion.Present {
		diagnosis, _ := subject.Why.Call(v.ctx, v.conn, id) // if its site cannot say why, the story still holds
		data.Reachability = diagnosis.Reachability
	}
	alone := subject.ListTarget([]subject.MinionID{id})
	reachesMinions := slices.ContainsFunc(v.cfg.NetapiEnableClients, func(client string) bool {
		return strings.HasPrefix(client, "local")
	})
	data.MayReadGrains = reachesMinions && v.allowed(subject.AccessRequest{
		Functions: []string{"grains.items"}, Target: alone, Matched: []subject.MinionID{id},
	})
	if data.MayReadGrains {
		held, err := subject.DataOf.Call(v.ctx, v.conn, subject.DataQuery{Target: alone, Grains: true})
		if err != nil {
			return err
		}
		if len(held) == 1 {
			data.Grains = held[0].Grains
		}
	}
	return v.show(page{Name: "minion", Title: id, Body: v.drawStory(data)})
}
