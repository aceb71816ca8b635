package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
)

// mark stores an event at a site's master.
func mark(m *harness.Node, name string) {
	m.T.Helper()
	m.AwaitRun(0, "True", "salt-run", "event.send", "mark/"+name, "{a: 1}")
}

// awaitMarks waits until a master has the last of some marks, and then demands that it has each once and no other.
func awaitMarks(t *testing.T, m *harness.Node, names ...string) {
	t.Helper()
	var stored []string
	harness.Await(t, fmt.Sprint("the marks ", names), func() error {
		stored = nil
		for _, found := range regexp.MustCompile(`"tag": ?"mark/(\w+)"`).FindAllStringSubmatch(m.Run("natron", "events", "--all", "--json", "mark/*").Out, -1) {
			stored = append(stored, found[1])
		}
		return harness.Holds(" "+strings.Join(stored, " ")+" ", " "+names[len(names)-1]+" ")
	})
	equal(t, "the marks above", fmt.Sprint(slices.Sorted(slices.Values(stored))), fmt.Sprint(slices.Sorted(slices.Values(names))))
}

// awaitNoted waits until a site knows that the master above has its marks. Within a second of their arrival it need not.
func awaitNoted(t *testing.T, m *harness.Node, above string) {
	t.Helper()
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	harness.Await(t, "the note of what has gone up", func() error {
		for query := (subject.FeedQuery{Above: above}); ; {
			feed, err := subject.ReadFeed.Call(t.Context(), conn, query)
			if slices.ContainsFunc(feed.Events, func(e subject.Event) bool { return strings.HasPrefix(e.Tag, "mark/") }) {
				return os.ErrNotExist
			} else if query.Query.Hint = feed.Hint; err != nil || feed.Behind == 0 {
				return err
			}
		}
	})
}

// shareKey is needed because a syndic pins one key for all masters above.
func shareKey(from, to *harness.Node) {
	for _, key := range []string{"pki/master.pem", "pki/master.pub"} {
		harness.Write(to.T, to.Dir, map[string]string{key: harness.Read(to.T, from.Path(key))})
	}
}

func TestEventsGoUpOnceWhenTheProtocolOrTheAddressChanges(t *testing.T) {
	t.Parallel()
	top := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\norder_masters: True").Start().Admit("ams")
	ams, wan := harness.NewMaster(t, harness.Natron(t), ""), harness.NewWAN(top)
	above := top.Address
	syndic := harness.NewSyndic(ams, "ams", above)
	startAll([]*harness.Node{ams, syndic})
	awaitSite(top, "ams")
	mark(ams, "first")
	names := []string{"first"}
	awaitMarks(t, top, names...)

	for _, next := range []struct{ name, bus, above string }{
		{"linked", "bus: {listen: '" + top.Address + ":" + harness.BusPort + "'}", top.Address},
		{"back", "", top.Address},
		{"moved", "", wan.Address},
		{"returned", "", top.Address},
	} {
		awaitNoted(t, ams, above)
		top.Stop()
		mark(ams, "waiting_"+next.name)
		if next.above != above {
			syndic.Stop()
			above, syndic = next.above, harness.NewSyndic(ams, "ams", next.above).Start()
		}
		top.Configure("bus", next.bus)
		top.Start()
		mark(ams, next.name)
		names = append(names, "waiting_"+next.name, next.name)
		awaitMarks(t, top, names...)
	}
}

// The link that stood by carries after the change, and the separate master was down before it.
func TestARenamedSiteSendsEachMasterOnlyWhatItLacks(t *testing.T) {
	t.Parallel()
	top, apart := startSite(t, "top", 2, "", nil), startSite(t, "apart", 1, "", nil)
	first, second := top.masters[0], top.masters[1]
	first.Admit("ams")
	apart.Admit("ams").Stop()
	shareKey(first, apart.Node)
	second.Stop()
	ams := harness.NewMaster(t, harness.Natron(t), "")
	startAll([]*harness.Node{ams, harness.NewSyndic(ams, "ams", first.Address, second.Address, apart.Address)})
	awaitSite(first, "ams")
	second.Start()
	mark(ams, "old")
	awaitMarks(t, second, "old")
	awaitNoted(t, ams, second.Address)

	first.Stop()
	ams.Stop()
	ams.Configure("bus", "bus: {site: nl}")
	startAll([]*harness.Node{ams, apart.Node})
	mark(ams, "new")
	awaitMarks(t, second, "old", "new")
	awaitMarks(t, apart.Node, "old", "new")
}

func TestAMasterAboveKeepsItsBacklogUnderANewAddress(t *testing.T) {
	t.Parallel()
	var tops []*harness.Node
	for range 2 { // on Salt's protocol, with one key
		tops = append(tops, harness.NewMaster(t, harness.Natron(t), "auto_accept: True\norder_masters: True"))
	}
	steady, moving := tops[0].Start().Admit("ams"), tops[1]
	shareKey(steady, moving)
	ams, address := harness.NewMaster(t, harness.Natron(t), ""), harness.NewWAN(moving).Address
	syndic := harness.NewSyndic(ams, "ams", steady.Address, moving.Address)
	startAll([]*harness.Node{moving, ams, syndic})
	awaitSite(moving.Admit("ams"), "ams")
	mark(ams, "both")
	awaitNoted(t, ams, moving.Address)
	names := []string{"both"}
	for i, lists := range [][][]string{
		{{steady.Address, address}},
		{{steady.Address}, {steady.Address, address}}, // out of the list for a while
	} {
		moving.Stop()
		for j, above := range lists {
			names = append(names, fmt.Sprint("backlog", i, "_", j))
			mark(ams, names[len(names)-1])
			awaitNoted(t, ams, steady.Address)
			syndic.Stop()
			syndic = harness.NewSyndic(ams, "ams", above...).Start()
		}
		awaitMarks(t, moving.Start(), names...)
		awaitNoted(t, ams, address)
	}
}

func TestARestoredTopIsRefilledUnderANewAddress(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams, backup := startSite(t, "ams", 1, "", top), top.Path("backup.tgz")
	mark(ams.Node, "saved")
	awaitMarks(t, top.Node, "saved")
	top.Run("natron", "backup", backup).Want(0)
	mark(ams.Node, "since")
	awaitNoted(t, ams.Node, ams.wan.Address)
	ams.syndics[0].Stop()
	top.Stop()
	top.Run("natron", "restore", backup).Want(0)
	startAll([]*harness.Node{top.Node, harness.NewSyndic(ams.Node, "ams", top.Address)})
	mark(ams.Node, "after")
	awaitMarks(t, top.Node, "saved", "since", "after")
}

func TestTwoSitesThatAreJoinedSendNothingTwice(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := layOutSite(t, "ams", 2, "", top)
	routes := harness.NewRoutes(ams.masters...)
	routes.Of(ams.masters[1], (*harness.Proxy).Cut)
	var names []string
	for i, m := range ams.masters {
		top.Admit(ams.syndics[i].ID)
		startAll([]*harness.Node{m, ams.syndics[i]})
		awaitSite(top.Node, ams.syndics[i].ID)
		web := join(t, m, simulate(m, fmt.Sprint("web", i)))
		filler := value.NewList()
		for range 1500 { // so that the history takes several batches
			filler.Append(value.NewDict("tag", "filler", "data", value.NewDict()))
		}
		send(t, web, "_minion_event", "events", filler)
		names = append(names, fmt.Sprint("apart", i))
		mark(m, names[i])
		awaitMarks(t, top.Node, names...)
		awaitNoted(t, m, ams.wan.Address)
	}

	routes.Of(ams.masters[1], (*harness.Proxy).Heal)
	harness.AwaitCluster(ams.masters...)
	harness.Await(t, "one site", func() error {
		if status := top.Run("natron", "status").Out; strings.Contains(status, "ams-b") {
			return fmt.Errorf("the status is %s", status)
		}
		return nil
	})
	for i, m := range ams.masters {
		names = append(names, fmt.Sprint("joined", i))
		mark(m, names[len(names)-1])
		awaitMarks(t, top.Node, names...)
	}
}

// A site below refills the master that has lost its cachedir, which cannot know what the top has of that.
func TestASiteThatLosesItsCachedirSendsNothingTwiceAndKeepsNothingBack(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	eu := startSite(t, "eu", 1, "", top)
	ams := startSite(t, "ams", 1, "", eu)
	mark(ams.Node, "carried")
	awaitMarks(t, top.Node, "carried")
	eu.syndics[0].Stop()
	mark(ams.Node, "waiting")
	awaitMarks(t, eu.Node, "carried", "waiting")
	eu.Stop()
	harness.Check(t, os.RemoveAll(eu.Path("cache")))
	eu.Start().Admit("ams")
	awaitMarks(t, eu.Node, "carried", "waiting")
	eu.syndics[0].Start()
	mark(ams.Node, "after")
	awaitMarks(t, top.Node, "carried", "waiting", "after")
}

func TestANewSiteWithACopyOfAnothersKeysKeepsItsEarlierHistory(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	eu := startSite(t, "eu", 1, "", top)
	ams := layOutSite(t, "ams", 1, "", top)
	harness.Check(t, os.RemoveAll(ams.Path("pki")))
	harness.Check(t, os.CopyFS(ams.Path("pki"), os.DirFS(eu.Path("pki"))))
	mark(ams.Start(), "private")
	top.Admit("ams")
	ams.syndics[0].Start()
	awaitSite(top.Node, "ams")
	mark(ams.Node, "linked")
	awaitMarks(t, top.Node, "linked")
}

func TestASiteUsesNoNameThatWasGrantedToAnotherIdentity(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "").Start()
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	identify := func(granted string, asked subject.Identity) subject.Identity {
		identity, err := subject.Identify.Call(t.Context(), conn, subject.Naming{Granted: granted, Asked: asked})
		harness.Check(t, err)
		return identity
	}
	unnamed := identify("", subject.Identity{})
	equal(t, "the name for another cluster", identify("ams-b", subject.Identity{Cluster: "other"}).Site, "")
	equal(t, "the first name", identify("ams", unnamed).Site, "ams")
	equal(t, "the name after a late answer", identify("ams-b", unnamed).Site, "ams")
	_, err = subject.ReadFeed.Call(t.Context(), conn, subject.FeedQuery{Link: &subject.FeedLink{Site: "ams-b"}})
	harness.Check(t, harness.Holds(fmt.Sprint(err), "the site is now named ams"))
}

func TestASiteWithAnOutsideStoreKeepsItsName(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	top.Admit("ams")
	ams := harness.NewCluster(t, 1, "", "store_url: '"+harness.NewNATS(t).URL()+"'")[0]
	startAll([]*harness.Node{ams, harness.NewSyndic(ams, "ams", top.Address)})
	awaitSite(top.Node, "ams")
	mark(ams, "up")
	awaitMarks(t, top.Node, "up")
	equal(t, "the spare copy", strings.Split(harness.Read(t, ams.Path("cache/natron/site")), "\n")[0], "ams")
}

func writeKeptSite(t *testing.T, file string) {
	top := startSite(t, "top", 1, "", nil)
	ams := harness.NewMaster(t, harness.Natron(t), keptOptions).Start()
	mark(ams, "private")
	top.Admit("ams")
	syndic := harness.NewSyndic(ams, "ams", top.Address).Start()
	awaitSite(top.Node, "ams")
	mark(ams, "carried")
	awaitMarks(t, top.Node, "carried")
	awaitNoted(t, ams, top.Address)
	syndic.Stop()
	mark(ams, "waiting")
	ams.Stop()
	harness.Check(t, exec.Command("tar", "-czf", file, "-C", ams.Dir, "--exclude=cache/natron/site", "pki", "cache/natron").Run())
}

// A site's name, its backlog and the note of what has gone up outlive an upgrade.
func TestEveryKeptStoreOfASiteGoesOn(t *testing.T) {
	t.Parallel()
	if *keepStore {
		harness.Check(t, os.MkdirAll("testdata/sites", 0o755))
		writeKeptSite(t, "testdata/sites/"+version.Natron+".tgz")
	}
	files, _ := filepath.Glob("testdata/sites/*.tgz")
	equal(t, "there is a store", len(files) > 0, true)
	for _, file := range files {
		// On Salt's protocol, where the site's note alone decides.
		top := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\norder_masters: True\nkeep_jobs_seconds: 0").Start().Admit("other")
		ams := harness.NewMaster(t, harness.Natron(t), keptOptions)
		harness.Check(t, exec.Command("tar", "-xzf", file, "--no-same-owner", "-C", ams.Dir).Run())
		startAll([]*harness.Node{ams, harness.NewSyndic(ams, "other", top.Address)})
		awaitSite(top, "ams")
		mark(ams, "new")
		awaitMarks(t, top, "waiting", "new")
	}
}
