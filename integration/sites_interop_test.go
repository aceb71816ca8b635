package integration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// mixedEstate starts a top master and a site of different makes, with a native minion at each.
func mixedEstate(t *testing.T, above, below harness.Programs, siteOptions string) (top, lower *harness.Node) {
	top = harness.NewMaster(t, above, "auto_accept: True\norder_masters: True\nworker_threads: 3")
	lower = harness.NewMaster(t, below, "auto_accept: True\nworker_threads: 3\n"+siteOptions)
	syndic := harness.NewSyndic(lower, "dc2", top.Address)
	top.Start().Admit("dc2")
	lower.Start()
	harness.NewMinion(t, harness.Natron(t), "above", "", top).Start()
	harness.NewMinion(t, harness.Natron(t), "below", "grains: {dc: two}", lower).Start()
	lower.AwaitPing("below")
	syndic.Start()
	top.AwaitPing("above", "below")
	top.Run("salt", "-G", "dc:two", "test.ping", "--out=txt").Prints(0, "below: True\n")
	jid := top.Run("salt", "below", "test.sleep", "14", "--show-jid").Want(0, "True").JID()
	top.Run("salt-run", "jobs.lookup_jid", jid, "--out=txt").Prints(0, "below: True\n")
	return top, lower
}

func TestANatronSiteUnderASaltMaster(t *testing.T) {
	for _, salt := range harness.Salts(t) {
		t.Run(salt.Name, func(t *testing.T) {
			top, lower := mixedEstate(t, salt, harness.Natron(t), "fileserver_backend: [roots, upstream]")
			harness.Write(t, top.Dir, map[string]string{"states/shared.txt": "from the top"})
			lower.AwaitRun(0, "from the top", "salt", "below", "cp.get_file_str", "salt://shared.txt")

			top.Stop()
			jid := lower.Run("salt", "below", "test.echo", "meanwhile", "--show-jid").Want(0).JID()
			top.Start().AwaitRun(0, "meanwhile", "salt-run", "jobs.lookup_jid", jid)
		})
	}
}

func TestASaltSyndicUnderANatronMaster(t *testing.T) {
	for _, salt := range harness.Salts(t) {
		t.Run(salt.Name, func(t *testing.T) {
			top, lower := mixedEstate(t, harness.Natron(t), salt, "")
			events := listen(t, top)
			harness.NewMinion(t, harness.Natron(t), "above", "grains: {dc: two}", lower).Start()
			events.await("\nsalt/minion/above/start <@dc2>", "syndic/dc2/salt/auth")
			top.Run("salt", "above", "grains.get", "dc", "--out=txt").Want(0, "above@dc2: two")
			top.Run("salt", "above@dc2", "test.ping", "--out=txt").Prints(0, "above@dc2: True\n")
			top.Run("salt", "above@top", "test.ping", "--out=txt").Prints(0, "above@top: True\n")
			top.Run("salt-run", "manage.status", "--out=yaml").Prints(0, "down: []\nup:\n- above@dc2\n- above@top\n- below\n")
			top.Run("natron", "status").Want(0, "dc2", "on Salt's protocol")

			harness.Write(t, lower.Dir, map[string]string{"states/one.sls": "login -psecret: test.succeed_with_changes"})
			top.Run("salt", "above@dc2", "state.apply", "one").Want(0)
			changes := reported(top, "minion state", "changes")
			equal(t, "the id is hidden in "+changes, regexp.MustCompile(`^above@dc2 <hidden:\w{6}>\n$`).MatchString(changes), true)
			equal(t, "the last highstate", reported(top, "state", "fleet", "above@dc2"), "never\n")
			top.Run("salt-run", "cache.grains", "above@dc2").Want(1, "speaks only Salt's protocol")
		})
	}
}

func TestAClusterWithTwoSyndicsUnderASaltMaster(t *testing.T) {
	top := harness.NewMaster(t, harness.Newest(t), "auto_accept: True\norder_masters: True\nworker_threads: 3").Start()
	dc := layOutSite(t, "dc", 2, "", &site{masters: []*harness.Node{top}})
	startAll(dc.masters)
	harness.AwaitCluster(dc.masters...)
	web := join(t, dc.masters[1], simulate(dc.masters[1], "web"))
	startAll(dc.syndics)
	top.AwaitRun(0, "dc\ndc-b\n", "salt-key", "-l", "accepted")
	for _, syndic := range dc.syndics {
		top.AwaitPing("web")
		top.Run("salt", "web", "test.ping", "--out=txt").Prints(0, "web: True\n")
		syndic.Kill()
	}
	equal(t, "jobs that arrived twice", len(web.Repeats()), 0)
	equal(t, "a return came twice", strings.Contains(top.Log(), "Duplicate return"), false)
}
