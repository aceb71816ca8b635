package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestPastTheLimitsOfASite(t *testing.T) {
	t.Parallel()
	top := harness.NewMaster(t, harness.Capped(t), "auto_accept: True\norder_masters: True")
	top.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s'}", top.Address, harness.BusPort))
	link := simulateSite(t, top.Start(), "wide")
	report := func(rows map[string]subject.SiteInventory, gone ...string) map[string]string {
		refusals, err := subject.SendInventory.Start(t.Context(), link.Uplink, subject.InventoryChange{Link: link.ID, Rows: rows, Gone: gone})()
		harness.Check(t, err)
		return refusals
	}

	sites := map[string]subject.SiteInventory{}
	for i := range 999 { // and the site itself
		name := fmt.Sprint("dc", i)
		sites[name] = subject.SiteInventory{Site: name}
	}
	equal(t, "refused sites", len(report(sites)), 0)
	more := map[string]subject.SiteInventory{"more": {Site: "more"}}
	harness.Check(t, harness.Holds(report(more)["more"], "wide may report at most 1000 sites"))
	top.AwaitLog("at most 1000 sites")
	equal(t, "refused in another's place", len(report(more, "dc0")), 0)

	link.ahead = 25 * 365 * 24 * time.Hour // which is only a label
	harness.Check(t, link.feed(t.Context(), siteEvent("early", "", "", nil)))
	top.Run("natron", "events", "--since", "1m", "early").Want(0, "early")

	equal(t, "refused minions", len(report(subject.InventoryRows("wide", []subject.SiteMinion{{ID: "web"}}))), 0)
	top.Run("salt", "*", "--preview-target").Prints(0, "- web\n")
}

func TestPastTheMinionsOfASite(t *testing.T) {
	harness.Heavy(t)
	top := harness.NewMaster(t, harness.Natron(t).Limited(t, harness.Caps{GiB: 4, CPUSeconds: 60}), "auto_accept: True\norder_masters: True")
	top.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s'}", top.Address, harness.BusPort))
	link := simulateSite(t, top.Start(), "wide")
	report := func(site string, count int) map[string]string {
		minions := make([]subject.SiteMinion, count)
		for i := range minions {
			minions[i] = subject.SiteMinion{ID: fmt.Sprintf("web%d.%s.example.com", i, site), Address: "10.10.10.10"}
		}
		rows := subject.InventoryRows(site, minions)
		rows[site] = subject.SiteInventory{Site: site}
		refusals, err := subject.SendInventory.Start(t.Context(), link.Uplink, subject.InventoryChange{Link: link.ID, Rows: rows})()
		harness.Check(t, err)
		return refusals
	}
	for i := range 40 {
		equal(t, "refused rows", len(report(fmt.Sprint("dc", i), 50_000)), 0)
	}
	harness.Check(t, harness.Holds(report("more", 1)["more"], "2000000 minions"))
	top.Run("salt", "-L", "web7.dc39.example.com", "--preview-target").Prints(0, "- web7.dc39.example.com\n")
	top.AwaitLog("2000000 minions")
	t.Log("the master's CPU and memory:", top.CPU(), top.Memory())
}

func TestPastTheLimitsOfAStockSyndic(t *testing.T) {
	harness.Heavy(t)
	top := harness.NewMaster(t, harness.Natron(t).Limited(t, harness.Caps{GiB: 4, CPUSeconds: 60}), "auto_accept: True\norder_masters: True").Start()
	syndic := simulate(top.Admit("stock"), "stock")
	harness.Check(t, syndic.SignIn(t.Context()))
	events := value.NewList()
	for range 100_001 {
		events.Append(value.NewDict("tag", "salt/job/20260101000000000000/ret/web")) // which comes as a return too, and is not stored again
	}
	send(t, syndic, "_minion_event", "pretag", "syndic/stock", "events", events)
	top.AwaitLog("dropped the events past the limit", "limit=100000")

	ids := make([]string, 2_000_001)
	for i := range ids {
		ids[i] = fmt.Sprint("web", i)
	}
	job := value.NewDict("jid", "20260101000000000001", "minions", ids)
	send(t, syndic, "_minion_event", "pretag", "syndic/stock", "events", value.NewList(value.NewDict("tag", "salt/job/20260101000000000001/new", "data", job)))
	top.AwaitLog("left out the minions past the limit", "limit=2000000")
	top.AwaitRun(1, "of 2000000 seen", "natron", "status") // it takes no jobs, so after its grace it counts as unreachable
	t.Log("the master's CPU and memory:", top.CPU(), top.Memory())
}
