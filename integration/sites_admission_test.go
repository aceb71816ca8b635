package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestNoMinionMakesItselfASite(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 2, "", nil)
	a, b := top.masters[0], top.masters[1]
	refusal := func(m *harness.Node, id string) string {
		grant, _ := askForLink(t, m, id, id)
		return grant.Refusal
	}
	harness.Check(t, harness.Holds(refusal(a, "web"), "web is not admitted", "natron site accept web"))
	b.AwaitRun(1, "`natron site accept web`", "natron", "status")
	b.Run("natron", "site", "list", "--out=txt").Prints(0, "web: {'state': 'waiting'}\n")

	// Nor by Salt's protocol.
	stock := simulate(a, "stock")
	harness.Check(t, stock.SignIn(t.Context()))
	returned := value.NewDict("jid", "20260101000000000001", "return", value.NewDict("db", value.NewDict("return", 1)))
	equal(t, "the answer to returns", send(t, stock, "_syndic_return", "load", value.NewList(returned)), "False")
	a.Run("salt", "db", "test.ping").Want(2, "No minions matched")

	b.Run("natron", "site", "remove", "stock").Want(0, "removed")
	b.Run("natron", "site", "accept", "web", "early").Want(0, "web is admitted", "early is admitted", "no key with the id early")
	a.AwaitRun(0, "minions connected", "natron", "status")
	equal(t, "the refusal once admitted", refusal(a, "web")+refusal(a, "early"), "")
	a.Run("natron", "site", "list", "--out=txt").Want(0, "web: {'state': 'admitted', 'site': 'web'}", "stock: {'state': 'removed'}")

	a.Run("natron", "site", "remove", "web").Want(0)
	harness.Check(t, harness.Holds(refusal(a, "web"), "not admitted"))
	a.Run("salt-key", "-y", "-d", "early").Want(0)
	harness.Check(t, harness.Holds(refusal(a, "early"), "not admitted")) // whoever takes the id next

	a.Run("natron", "site", "remove", "nobody").Want(1, "there is no syndic nobody")
	a.Run("natron", "site", "accept", "a/b").Want(1, "cannot be an id")
	a.Run("natron", "site", "accept").Want(64, "accept ID")
}

func TestRemovingASyndicCutsItsLink(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	join(t, ams.Node, simulate(ams.Node, "web"))
	top.AwaitPing("web")
	top.Run("natron", "site", "remove", "ams").Want(0)
	ams.syndics[0].AwaitLog("ams is not admitted")
	top.AwaitRun(2, "No minions matched", "salt", "web", "test.ping")
	top.Admit("ams").AwaitPing("web")
}

func TestSaltsSyndicsStayAdmittedAtTheSwitch(t *testing.T) {
	t.Parallel()
	top := layOutSite(t, "top", 1, "", nil).Node
	harness.Write(t, top.Dir, map[string]string{
		"pki/minions/ams": simulate(top, "ams").Key.Public.PEM, "cache/syndics/ams": "", "cache/syndics/deleted": "",
	})
	run := top.Run("natron", "doctor")
	harness.Check(t, harness.Holds(run.Out, "these syndics stay admitted: ams\n"))
	top.Start().Run("natron", "site", "list", "--out=txt").Prints(0, "ams: {'state': 'admitted'}\n")
	if run := top.Run("natron", "doctor"); strings.Contains(run.Out, "admitted") {
		t.Error("after the switch, the doctor still speaks of it:", run.Out)
	}
	top.Run("natron", "site", "remove", "ams").Want(0)
	top.Stop()
	top.Start().Run("natron", "site", "list", "--out=txt").Prints(0, "ams: {'state': 'removed'}\n")
	_, err := os.Stat(top.Path("cache/syndics/ams"))
	harness.Check(t, err)
}

func TestAMasterWithoutOrderMastersHidesNoSite(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 2, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	join(t, ams.Node, simulate(ams.Node, "web"))
	top.AwaitPing("web")
	// The master with the first name would keep the record of sites.
	slices.SortFunc(top.masters, func(a, b *harness.Node) int { return strings.Compare(a.Address+":", b.Address+":") })
	lacking, other := top.masters[0], top.masters[1]
	other.AwaitPing("web")
	lacking.AwaitPing("web")
	warning := lacking.Address + ":" + harness.RetPort + " lacks order_masters"

	other.Stop() // so that the first is alone for a while, as after any start
	lacking.Stop()
	lacking.Configure("zz", "order_masters: False")
	lacking.Start()
	ams.AwaitRun(1, "takes no syndics", "natron", "status")
	lacking.AwaitRun(1, "site ams unreachable", "natron", "status")
	lacking.Run("salt", "w*", "test.ping").Want(1, "web: site ams unreachable")
	lacking.Run("natron", "status").Want(1, warning, "cannot be reached ("+other.Address+":")

	harness.AwaitCluster(lacking, other.Start())
	other.Run("natron", "status").Want(1, warning, "+- ams")
	other.AwaitRun(0, "web", "salt", "w*", "test.ping")
}
