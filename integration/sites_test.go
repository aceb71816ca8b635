package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

// site is one level of a hierarchy.
type site struct {
	masters, syndics []*harness.Node
	wan              *harness.WAN // to the level above
	*harness.Node                 // its first master
}

// layOutSite prepares Natron masters that take syndics, with a syndic each unless above is nil. The first syndic's id is name.
func layOutSite(t testing.TB, name string, size int, options string, above *site) *site {
	t.Helper()
	s := &site{masters: harness.NewCluster(t, size, "auto_accept: True\norder_masters: True\n"+options, "")}
	if s.Node = s.masters[0]; above == nil {
		return s
	}
	s.wan = harness.NewWAN(above.masters...)
	for i, m := range s.masters {
		s.syndics = append(s.syndics, harness.NewSyndic(m, name+strings.Repeat("-b", i), s.wan.Address))
	}
	return s
}

func (s *site) start(name string, above *site) *site {
	startAll(s.masters)
	harness.AwaitCluster(s.masters...)
	for _, syndic := range s.syndics {
		for _, m := range above.masters { // which may be no cluster
			m.Admit(syndic.ID)
		}
		syndic.Start()
		for _, m := range above.masters { // until then its key passes for a minion's
			m.AwaitRun(0, "syndic of", "natron", "why", syndic.ID)
			awaitSite(m, name)
		}
	}
	return s
}

func startSite(t testing.TB, name string, size int, options string, above *site) *site {
	t.Helper()
	return layOutSite(t, name, size, options, above).start(name, above)
}

func awaitSite(m *harness.Node, name string) {
	m.T.Helper()
	harness.Await(m.T, "the site "+name, func() error {
		return harness.Holds(strings.Join(strings.Fields(m.Run("natron", "status").Out), " "), "+- "+name+" up")
	})
}

// The three surprises of a syndic: the top does not know who is below, equal ids, and missing files.
func TestASecondDatacenter(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kinds []harness.Programs) {
		top := startSite(t, "top", 1, "", nil)
		ams := startSite(t, "ams", 1, "", top)
		harness.Write(t, top.Dir, map[string]string{
			"states/top.sls": "base: {'*': [motd]}", "states/motd.txt": "first",
			"states/motd.sls": "{{ opts.root_dir }}/motd:\n  file.managed: [source: salt://motd.txt]",
		})
		below, ids := layOut(t, kinds, "v", "grains: {dc: ams}", ams.Node)
		startAll(below)
		harness.NewMinion(t, kinds[0], ids[0], "grains: {dc: top}", top.Node).Start()
		top.AwaitConnected(len(ids) + 1)

		top.Run("salt-key", "-L").Want(0, fmt.Sprint(len(ids), " more minion"))
		top.Run("salt", ids[0], "grains.get", "dc", "--static", "--out=txt").Want(0, ids[0]+"@ams: ams\n", ids[0]+"@top: top\n", "more than one site has a minion")
		top.Run("salt", ids[0]+"@ams", "grains.get", "dc", "--out=txt").Prints(0, ids[0]+"@ams: ams\n")
		top.Run("salt", "nobody", "test.ping").Want(2, "No minions matched")
		top.Run("salt", "*@asm", "test.ping").Want(2, "No minions matched", "there is no site asm")
		top.Run("natron", "report", "changes", "nobody").Want(0, "no minion matches")
		top.Run("salt", "*@ams", "state.apply").Want(1, "fileserver_backend: [roots, upstream]")
		top.Run("salt", "*@ams", "test.sleep", "9", "-t", "5").Want(0, "still running")

		ams.Stop()
		ams.Configure("files", "fileserver_backend: [roots, upstream]")
		ams.Start()
		top.AwaitRun(0, "Succeeded: 1", "salt", "*@ams", "state.apply")
		equal(t, "the file from above", harness.Read(t, below[0].Path("motd")), "first")
		harness.Await(t, "a typo to get no advice", func() error {
			typo := top.Run("salt", "*@ams", "state.apply", "mtod")
			if strings.Contains(typo.Err, "upstream") {
				return errors.New(typo.Err)
			}
			return typo.Is(1, "No matching sls found")
		})
	})
}

func TestUpstreamFiles(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	harness.Write(t, top.Dir, map[string]string{"states/shared": "from top", "states/both": "from top", "states/dir/unasked": strings.Repeat("x", 3<<20)})
	ams := startSite(t, "ams", 1, "fileserver_backend: [roots, upstream]\nlog_level: info", top)
	harness.Write(t, ams.Dir, map[string]string{"states/both": "from ams"})
	web := join(t, ams.Node, simulate(ams.Node, "web"))
	served := func(name, want string) {
		t.Helper()
		harness.Await(t, name, func() error {
			return harness.Holds(send(t, web, "_serve_file", "path", name, "saltenv", "base", "loc", 0), "{'data': '"+want)
		})
	}
	served("both", "from ams")
	served("shared", "from top")
	harness.Write(t, top.Dir, map[string]string{"states/shared": "changed"})
	served("shared", "changed")
	ams.AwaitLog("file=dir/unasked")
	ams.Run("salt-run", "fileserver.update").Want(0) // which waits for that fetch to be recorded

	ams.wan.Each((*harness.Proxy).Cut)
	ams.Kill()
	ams.Start()
	served("shared", "changed")
	served("dir/unasked", "xxx")
	equal(t, "the listing in an outage", send(t, web, "_file_list", "saltenv", "base"), "['both', 'dir/unasked', 'shared']")
	equal(t, "fetches of the two versions", strings.Count(ams.Log(), "file=shared"), 2)

	ams.wan.Each((*harness.Proxy).Heal)
	harness.Check(t, os.Remove(top.Path("states/shared")))
	served("shared", "'")
}

func TestThreeLevelsAreOneEstate(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "nodegroups: {dbs: 'G@role:db'}\ntimeout: 10", nil)
	eu := startSite(t, "eu", 2, "", top)
	ams, us := startSite(t, "ams", 1, "", eu), startSite(t, "us", 1, "job_cache: False", top)
	events := listen(t, top.Node)
	place := func(m *harness.Node, id, role, address string) *simulated.Minion {
		return join(t, m, simulate(m, id, "role", role, "ipv4", value.NewList(address)))
	}
	place(top.Node, "hq", "db", "10.0.0.1")
	place(top.Node, "odd@us", "odd", "10.0.0.2")
	euWeb := place(eu.masters[1], "web", "web", "10.1.0.1")
	amsWeb, amsDB := place(ams.Node, "web", "web", "10.2.0.1"), place(ams.Node, "db", "db", "10.2.0.2")
	place(us.Node, "odd", "app", "10.3.0.1")
	top.AwaitConnected(6)

	for _, c := range [][]string{
		{"db hq odd odd@us web@ams web@eu", "*"},
		{"db web@ams", "*@ams"},
		{"web@ams web@eu", "web"},
		{"web@eu", "web@eu"},
		{"hq", "hq@top"},
		{"odd@us", "odd@us"},
		{"db odd web@ams", "-L", "db,odd,web@ams"},
		{"db hq", "-E", "(db|hq)"},
		{"db hq", "-G", "role:db"},
		{"db hq", "-N", "dbs"},
		{"db web@ams", "-S", "10.2.0.0/16"},
		{"web@ams", "-C", "G@role:web and *@ams"},
		{"db hq", "-C", "L@hq,db@ams and not web*"},
	} {
		ids, r := pinged(top.Node, c[1:]...)
		equal(t, r.Command, ids, c[0])
	}
	top.Run("salt", "-G", "role:none", "test.ping").Want(2)
	top.Run("salt", "-b", "1", "web", "test.ping").Want(0, "Executing run on ['web@ams']", "Executing run on ['web@eu']")
	jid := top.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()
	top.Run("salt-run", "jobs.lookup_jid", jid, "--out=txt").Prints(0, "web@ams: True\nweb@eu: True\n")
	equal(t, "runs", euWeb.Runs(jid)+amsWeb.Runs(jid), 2)
	us.Run("salt-run", "jobs.list_job", jid).Want(0, "no job with this jid")
	local := ams.Run("salt", "db", "test.ping", "--show-jid").Want(0).JID()
	top.AwaitRun(0, "db: True", "salt-run", "jobs.lookup_jid", local, "--out=txt")
	top.Run("salt-run", "jobs.list_job", local, "--out=yaml").Want(0, "Minions:\n- db\n", "@eu")
	top.Run("natron", "why", "web@ams").Want(0, "connected to", "site", "web@eu")
	top.Run("natron", "status").Want(0, "+- eu", "   +- ams", "2 of 2", "2 of 2 accepted minions")

	send(t, amsDB, "_minion_event", "tag", "app/ready", "data", strings.Repeat("x", 1<<20))
	place(ams.Node, "new", "web", "10.2.0.3")
	events.await("\napp/ready <db@ams> {", "syndic/ams/app/ready <db@ams> {", "syndic/ams/salt/auth <@ams>")
	equal(t, "events under the bare tag", strings.Count(events.String(), "\napp/ready"), 1)
	equal(t, "a sign-in below passes for one here", strings.Contains(events.String(), "\nsalt/auth <@"), false)
	equal(t, "announcements of a job", strings.Count(events.String(), "salt/job/"+jid+"/new"), 1)

	amsDB.Disconnect()
	top.Run("salt-run", "manage.down").Prints(0, "- db\n").Want(0, "db: disconnected since")
	for _, m := range []*harness.Node{ams.Node, top.Node} {
		m.Kill()
		m.Start()
	}
	subscribe(t, ams.Node, amsDB)
	top.AwaitPing("db", "web@eu")
}

func TestASiteIsCutOffAndCatchesUp(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	web := join(t, ams.Node, simulate(ams.Node, "web", "role", "web"))
	top.AwaitPing("web")
	events := listen(t, top.Node)

	ams.wan.Each((*harness.Proxy).Stall)
	stale := top.Run("salt", "web", "test.ping", "-t", "1", "--async").Want(0).JID()
	top.AwaitRun(1, "site ams unreachable since", "natron", "status")
	refused := top.Run("salt", "web", "test.ping", "-t", "3600").Want(1, "web: site ams unreachable since", "not delivered").JID()
	top.Run("salt", "-G", "role:web", "test.ping", "-t", "3600").Want(1, "*@ams: site ams unreachable since")
	top.Run("natron", "why", "web").Want(1, "site ams unreachable since")
	top.Run("natron", "why", "ams").Want(1, "syndic of", "site ams unreachable since")
	queued := top.Run("salt", "-G", "role:web", "test.ping", "--async", "--queue-for", "1h").Want(0).JID()
	local := ams.Run("salt", "web", "test.ping", "--show-jid").Want(0).JID()
	var want []string
	for i := range 50 {
		send(t, web, "_minion_event", "tag", fmt.Sprint("count/", i), "data", i)
		want = append(want, fmt.Sprint("count/", i))
	}
	ams.wan.Each((*harness.Proxy).Heal)
	top.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", local)
	top.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", queued)
	events.await("count/49")
	var got []string
	for line := range strings.Lines(events.String()) {
		if strings.HasPrefix(line, "count/") {
			got = append(got, strings.Fields(line)[0])
		}
	}
	equal(t, "the events", fmt.Sprint(got), fmt.Sprint(want))
	equal(t, "runs of the stale, refused and queued job", fmt.Sprint(web.Runs(stale), web.Runs(refused), web.Runs(queued)), "0 0 1")
	events.await("natron/site/ams/down", "natron/site/ams/up")

	// A queued job and the knowledge of the site outlive the top master.
	ams.wan.Each((*harness.Proxy).Cut)
	queued = top.Run("salt", "web", "test.ping", "--async", "--queue-for", "1h").Want(0).JID()
	top.Kill()
	top.Start().Run("salt", "*", "--preview-target").Prints(0, "- web\n")
	ams.wan.Each((*harness.Proxy).Heal)
	top.AwaitRun(0, "True", "salt-run", "jobs.lookup_jid", queued)
}

// Two top masters, joined or not, and two syndics.
func TestTwoTopMastersAndTwoSyndics(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, bus string }{{"one cluster", "joined"}, {"separate", "alone"}, {"Salt's protocol", "none"}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			tops, ams := layOutSite(t, "top", 2, "syndic_wait: 2", nil).masters, layOutSite(t, "ams", 2, "", nil)
			for i, m := range tops {
				switch c.bus {
				case "alone":
					m.Configure("bus", fmt.Sprintf("bus: {listen: '%s:%s'}", m.Address, harness.BusPort))
				case "none":
					m.Configure("bus", "")
				}
				ams.syndics = append(ams.syndics, harness.NewSyndic(ams.masters[i], fmt.Sprint("syndic", i), tops[0].Address, tops[1].Address))
			}
			if c.bus == "none" { // there each syndic is a site, so only one runs
				ams.syndics = ams.syndics[:1]
			}
			startAll(tops)
			ams.start("syndic0", &site{masters: tops})
			web := join(t, ams.masters[1], simulate(ams.masters[1], "web"))
			pings := 100
			if c.bus == "none" {
				pings = 2
			}
			for _, m := range tops {
				m.AwaitPing("web")
				events := listen(t, m)
				for range pings / 2 {
					m.Run("salt", "*", "test.ping", "--out=txt").Prints(0, "web: True\n")
				}
				send(t, web, "_minion_event", "tag", "end/"+m.Address, "data", 1)
				events.await("\nend/" + m.Address)
				if returns := strings.Count(events.String(), "/ret/web"); returns < pings/2 || returns > pings/2+2 { // the other top's may still arrive
					t.Fatalf("%d returns for %d pings", returns, pings/2)
				}
			}
			equal(t, "jobs that arrived twice", fmt.Sprint(web.Repeats()), "[]")
			ams.syndics[0].Kill()
			if len(ams.syndics) > 1 {
				tops[1].AwaitPing("web")
			}
		})
	}
}

func TestASyndicSharesItsKeyWithAMinionAndFollowsANewMasterKey(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	join(t, ams.Node, simulate(ams.Node, "web"))
	top.AwaitPing("web")
	top.Run("salt-run", "manage.status").Prints(0, "down:\nup:\n    - web\n")
	harness.Beside(ams.Node, "minion", "ams").Start()
	top.AwaitPing("ams", "web")
	top.Run("natron", "rotate-key").Want(0, "Finish with")
	top.Run("natron", "rotate-key", "--retire").Want(0)
	ams.syndics[0].Kill()
	ams.syndics[0].Start()
	top.AwaitPing("ams", "web")
}

// A syndic restarts in far less than the second between two reviews of the links.
func TestEvenAShortOutageIsTold(t *testing.T) {
	t.Parallel()
	top := startSite(t, "top", 1, "", nil)
	ams := startSite(t, "ams", 1, "", top)
	events := listen(t, top.Node)
	for round := range 3 {
		ams.syndics[0].Stop()
		top.AwaitRun(1, "site ams unreachable since", "salt", "-G", "role:web", "test.ping")
		ams.syndics[0].Start()
		harness.Await(t, "the outage's events", func() error {
			var told []string
			for line := range strings.Lines(events.String()) {
				if rest, ok := strings.CutPrefix(line, "natron/site/ams/"); ok && !strings.HasPrefix(rest, "new") {
					told = append(told, strings.Fields(rest)[0]+" ")
				}
			}
			if got, want := strings.Join(told, ""), strings.Repeat("down up ", round+1); got != want {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return nil
		})
	}
}
