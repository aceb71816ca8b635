package reports

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/access"
	"github.com/natron-salt/natron/masterd/internal/audit"
	"github.com/natron-salt/natron/masterd/internal/inventory"
)

// master is the reports service with those that it asks.
type master struct {
	*bustest.Bus
	t       testing.TB
	conn    *rpc.Conn
	service *Service
	stop    func()
	jobs    int
}

func start(t testing.TB, b *bustest.Bus, options string) *master {
	cfg, log := bustest.Config(t, "{"+options+"}"), hclog.NewNullLogger()
	m := &master{Bus: b, t: t, conn: b.Conn()}
	bustest.Must(inventory.New(t.Context(), cfg, inventory.Deps{
		Members: b.Members, Sites: b.Sites, Events: b.Events, State: b.State, Health: b.Health, Secret: b.Secret,
		Keys: b.Keys, Denied: b.Denied, Grains: b.Grains, Pillars: b.Pillars, Mines: b.Mines, Seen: b.Seen,
		Clones: b.Clones, Clock: b.Clock, Processes: b.Processes,
	}, saltcache.OpenAhead(t.TempDir()), m.conn, log))
	bustest.Must(access.New(bustest.Must(access.NewPolicy(cfg)), access.Deps{
		Sites: b.Sites, Events: b.Events, Budget: b.Budget, Secret: b.Secret, Keys: b.Keys, Grains: b.Grains,
		Pillars: b.Pillars, Tokens: b.Tokens,
	}, m.conn, log))
	bustest.Must(audit.New(audit.Deps{Members: b.Members, Events: b.Events, Budget: b.Budget}, m.conn, log))
	m.service = bustest.Must(New(cfg, Deps{
		Members: b.Members, Sites: b.Sites, Events: b.Events, State: b.State, Changes: b.Changes, Audit: b.Audit,
		Highstates: b.Highstates, Pillars: b.Pillars, Secret: b.Secret,
	}, m.conn, log))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = m.service.Run(ctx) })
	m.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(m.stop)
	return m
}

// states writes a state run's result. Each word is an id after its fate: = fine, + changed, ! failed, ? pending,
// and ^ failed for a requisite.
func states(words string) string {
	var entries []string
	for i, word := range strings.Fields(words) {
		fate := map[byte]string{
			'=': "result: true", '+': "result: true, changes: {diff: THE-DIFF}", '!': "result: false, comment: it broke",
			'?': "result: null, changes: {diff: THE-DIFF}", '^': "result: false, comment: 'One or more requisite failed: x'",
		}[word[0]]
		entries = append(entries, fmt.Sprintf("'file_|-%s_|-/a_|-managed': {__id__: '%[1]s', __sls__: base, __run_num__: %d, %s}",
			word[1:], i, fate))
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

func (m *master) records(id, load string) []store.Record {
	m.givePillar(id)
	m.jobs++
	jid := wire.JID(time.Now().Add(time.Duration(m.jobs) * time.Second))
	e := subject.Event{Tag: "salt/job/" + jid + "/ret/" + id, Sender: id}
	return m.Events.ReturnRecords(jid, id, e, wire.Entries(bustest.Value("{"+load+"}")))
}

// givePillar stores an empty pillar for a minion that has none, as its first request does.
func (m *master) givePillar(id string) {
	if _, stored := m.Pillars.Get(id); stored || id == "unknown" {
		return
	}
	if err := m.Pillars.Put(m.t.Context(), id, m.Secret().Seal(id, bustest.Value("{}"))); err != nil {
		m.t.Fatal(err)
	}
}

// hidden is how an id is kept when the pillar of its run is unknown.
func (m *master) hidden(id string) string {
	return fmt.Sprintf("<hidden:%x>", m.Secret().Derive(3, "id of a state", id))
}

func (m *master) store(records ...store.Record) {
	m.t.Helper()
	if err := m.Events.Returns.Append(m.t.Context(), records...); err != nil {
		m.t.Fatal(err)
	}
}

func (m *master) highstate(id, words string) {
	m.store(m.records(id, "fun: state.apply, user: alice, return: "+states(words))...)
}

func ask[A, R any](m *master, report subject.ReportRunner[A, R], caller subject.Caller, args A) (result R, notes []string) {
	m.t.Helper()
	if totals := reflect.ValueOf(&args).Elem().FieldByName("Totals"); totals.IsValid() {
		totals.SetBool(true)
	}
	reply, err := report.Endpoint().Call(m.t.Context(), m.conn, subject.ReportRequest[A]{Caller: caller, Args: args})
	if err == nil {
		err = rpc.Decode(reply.Value, &result)
	}
	if err != nil {
		m.t.Fatal(err)
	}
	return result, reply.Notes
}

var root subject.Caller

func ids(names []subject.StateName) (all []string) {
	for _, name := range names {
		all = append(all, name.ID)
	}
	return all
}

func lines[T any](rows subject.Rows[T], line func(T) string) string {
	var all []string
	for _, row := range rows.Rows {
		all = append(all, line(row))
	}
	return fmt.Sprintf("%d: %s", rows.Total, strings.Join(all, "; "))
}

func (m *master) fleet(caller subject.Caller, args subject.FleetArgs) string {
	rows, _ := ask(m, subject.FleetReport, caller, args)
	return lines(rows, func(r subject.FleetRow) string {
		return fmt.Sprint(r.ID, " ", r.State, " ", ids(append(r.Failed, r.Pending...)))
	})
}

func (m *master) changes(caller subject.Caller, args subject.ChangesArgs) string {
	rows, _ := ask(m, subject.ChangesReport, caller, args)
	return lines(rows, func(r subject.ChangeRow) string {
		if args.By != "" {
			return fmt.Sprint(r.Minion, " ", r.State.ID, " ", r.Changes, "/", r.Minions)
		}
		return r.Minion + " " + r.State.ID
	})
}

func (m *master) trail(caller subject.Caller, args subject.AuditArgs) string {
	rows, _ := ask(m, subject.AuditReport, caller, args)
	return lines(rows, func(r subject.AuditRow) string { return r.User + " " + r.What })
}

func (m *master) enter(kind subject.AuditKind, user string, details ...any) {
	caller := subject.Caller{User: user, Login: subject.LoginLocal}
	bustest.Must(subject.Audit.Call(m.t.Context(), m.conn, subject.NewAuditEntry(kind, caller, details...)))
}

func expect(t testing.TB, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWhatAReturnSays(t *testing.T) {
	mixed, dry := states("=a +b !c ^d"), states("=a ?b")
	for load, want := range map[string]string{
		"fun: state.highstate, return: " + mixed:                                                "highstate failed [b] [c] [] 1",
		"fun: state.apply, fun_args: [web], return: " + mixed:                                   "failed [b] [c] [] 1",
		"fun: state.apply, fun_args: [mods=web], return: " + mixed:                              "failed [b] [c] [] 1",
		"fun: state.apply, fun_args: [{mods: [web]}], return: " + mixed:                         "failed [b] [c] [] 1",
		"fun: state.apply, fun_args: [{saltenv: dev}], return: " + states("=a"):                 "highstate ok [] [] [] 0",
		"fun: state.apply, fun_args: [test=True], return: " + states("+a ?b"):                   "highstate dry drift [] [] [a b] 0",
		"fun: state.apply, arg: [{__kwarg__: true, test: true}], return: " + states("=a"):       "highstate dry ok [] [] [] 0",
		"fun: state.highstate, fun_args: [true], return: " + states("+a"):                       "highstate dry drift [] [] [a] 0",
		"fun: state.test, return: " + states("+a !b"):                                           "highstate dry failed [] [b] [a] 0",
		"fun: state.apply, return: " + dry:                                                      "highstate dry drift [] [] [b] 0",
		"fun: state.apply, return: " + states("+a ?b"):                                          "highstate drift [a] [] [b] 0",
		"fun: [test.ping, state.apply], fun_args: [[], []], return: {state.apply: " + dry + "}": "highstate dry drift [] [] [b] 0",
		"fun: [test.ping, state.sls], fun_args: [[], [x]], return: [true, " + mixed + "]":       "failed [b] [c] [] 1",
		"fun: state.apply, return: [\"Rendering SLS 'base:web' failed: secret\"]":               "highstate failed [] [the SLS does not render] [] 0",
		"fun: state.apply, return: ['Pillar failed to render with the following', x]":           "highstate failed [] [the pillar does not render] [] 0",
		"fun: state.apply, return: 'The minion function caused an exception'":                   "highstate failed [] [the run ended with an error] [] 0",
		"fun: state.apply, return: {no_|-states_|-states_|-None: {result: false}}":              "highstate failed [] [no top file matches the minion] [] 0",
		"fun: state.apply, return: ['The function \"state.apply\" is running as PID 1']":        "none",
		"fun: state.apply, return: {name: disabled, result: 'False', comment: Disabled}":        "none",
		"fun: state.apply, fun_args: [mock=True], return: " + states("=a"):                      "none",
		"fun: state.show_sls, return: " + mixed:                                                 "none",
		"fun: state.apply, return: null":                                                        "none",
		"fun: 7, fun_args: 7, return: 7":                                                        "none",
	} {
		got := "none"
		if r := parseReturn(wire.Entries(bustest.Value("{" + load + "}"))); r != nil {
			got = fmt.Sprint(r.verdict(), " ", ids(r.Changed), ids(r.Failed), ids(r.Pending), r.Blocked)
			if r.Test {
				got = "dry " + got
			}
			if r.highstate {
				got = "highstate " + got
			}
		}
		if got != want {
			t.Errorf("%s\ngot  %s\nwant %s", load, got, want)
		}
	}
}

func TestFleetAndFailures(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("db1", "new1", "web1", "web2", "web3")
	m.highstate("db1", "!old")
	m.highstate("db1", "=a +old")
	m.highstate("web1", "!nginx ^conf")
	m.highstate("web2", "!disk !nginx")
	m.highstate("web3", "?motd")
	m.store(m.records("db1", "fun: state.sls, fun_args: [x], return: "+states("!x"))...)
	expect(t, m.fleet(root, subject.FleetArgs{}),
		"5: db1 ok []; new1 never []; web1 failed [nginx]; web2 failed [disk nginx]; web3 drift [motd]")
	expect(t, m.fleet(root, subject.FleetArgs{States: []string{"failed", "drift"}, Paging: subject.Paging{Offset: 1, Limit: 1}}),
		"3: web2 failed [disk nginx]")
	failures := func(args subject.FailuresArgs) string {
		rows, _ := ask(m, subject.FailuresReport, root, args)
		return lines(rows, func(r subject.FailureRow) string { return fmt.Sprint(r.State.ID, r.Minions, r.Minion, " ", r.Comment) })
	}
	expect(t, failures(subject.FailuresArgs{}), "2: nginx[web1 web2]web2 it broke; disk[web2]web2 it broke")
	expect(t, failures(subject.FailuresArgs{Match: "d*"}), "1: disk[web2]web2 it broke")
	expect(t, failures(subject.FailuresArgs{Drift: true}), "1: motd[web3]web3 ")

	overview, _ := ask(m, subject.OverviewReport, root, subject.OverviewArgs{})
	last := overview.Periods[len(overview.Periods)-1]
	before := overview.Periods[len(overview.Periods)-2] // a period may have ended meanwhile
	expect(t, fmt.Sprint(overview.Counts, len(overview.Periods) <= 60, last.Failures+before.Failures, last.Changes+before.Changes),
		"{5 1 2 1 1 0 0} true 4 1")
	story, _ := ask(m, subject.MinionReport, root, subject.MinionArgs{ID: "db1"})
	expect(t, lines(story.Runs, func(r subject.RunRow) string { return fmt.Sprint(r.Function, " ", r.State, ids(r.Changed)) }),
		"3: state.sls failed[]; state.apply ok[old]; state.apply failed[]")
}

func TestChanges(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("a", "b")
	m.highstate("a", "+x +y =z")
	m.highstate("b", "+x ?y")
	twice := m.records("a", "fun: state.apply, return: "+states("+x"))
	m.store(twice...)
	m.store(twice...) // it has reached two masters
	m.highstate("b", "?x")
	for want, args := range map[string]subject.ChangesArgs{
		"4: a x; b x; a y; a x": {},
		"4: a y; a x":           {Paging: subject.Paging{Offset: 2}},
		"4: a x":                {Paging: subject.Paging{Offset: 3, Limit: 5}},
		"4: b x; a y":           {Paging: subject.Paging{Offset: 1, Limit: 2}},
		"1: a y":                {Match: "y"},
		"1: b x":                {ReportTarget: subject.ReportTarget{Target: []string{"b"}}},
		"2: a x 3/2; a y 1/1":   {By: "state"},
		"2: a x 3/1; b x 1/1":   {By: "minion"},
		"0: ":                   {Period: subject.Period{Until: "1h"}},
	} {
		expect(t, m.changes(root, args), want)
	}
}

func TestADeletedKeyEndsTheHighstateAndKeepsTheChanges(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("a")
	m.highstate("a", "+x !y")
	m.highstate("gone", "+x")
	deleted := subject.NewEvent("salt/key", value.NewDict("act", "delete", "id", "a"))
	m.store(m.Events.Records(deleted.From("gone"))...)
	expect(t, m.fleet(root, subject.FleetArgs{}), "1: a failed [y]")
	m.store(m.Events.Records(deleted)...)
	expect(t, m.fleet(root, subject.FleetArgs{}), "1: a never []")
	expect(t, m.changes(root, subject.ChangesArgs{}), "2: gone x; a x")
}

func TestNoDiffAndNoPillarValueIsKept(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("a", "unknown")
	pillar := bustest.Value("{db: {password: hunter2, users: [bob], 7: 4711}, role: base, short: web}")
	if err := m.Pillars.Put(t.Context(), "a", m.Secret().Seal("a", pillar)); err != nil {
		t.Fatal(err)
	}
	m.store(m.records("a", "fun: state.apply, fun_args: [{pillar: {key: inline-secret}}], return: "+
		states("+x-inline-secret +pw=not-stored-yet"))...)
	expect(t, m.changes(root, subject.ChangesArgs{}), "2: a "+m.hidden("pw=not-stored-yet")+"; a "+m.hidden("x-inline-secret"))
	m.highstate("a", "!mysql-phunter2 !/home/bob !pin=4711 !webserver !base +y")
	m.highstate("unknown", "!/etc/motd !https://u:hunter2@host")
	expect(t, m.fleet(root, subject.FleetArgs{}), "2: a failed [mysql-p<pillar:db:password> /home/<pillar:db:users:0> "+
		"pin=<pillar:db:7> webserver base]; unknown failed ["+m.hidden("/etc/motd")+" "+m.hidden("https://u:hunter2@host")+"]")
	for r := range m.Changes.Scan(t.Context(), store.Everything, 0) {
		_, o, err := decodeRun(r)
		for _, secret := range []string{"hunter2", "inline-secret", "THE-DIFF", "it broke"} {
			if kept := fmt.Sprint(o, string(r.Data)); err != nil || strings.Contains(kept, secret) {
				t.Errorf("%q is in %q (%v)", secret, kept, err)
			}
		}
	}
}

func TestGrantsNarrowEachReport(t *testing.T) {
	m := start(t, bustest.Open(t), "publisher_acl: {wendy: [{web*: [state.*]}, test.ping], pat: [test.ping], "+
		"ada: [.*, '@runner', '@wheel']}")
	m.Accept("db1", "web1")
	for _, id := range []string{"db1", "web1", "gone"} {
		m.highstate(id, "+x !y")
	}
	m.enter(subject.AuditHook, "wendy", "tag", "one")
	m.enter(subject.AuditHook, "pat", "tag", "two")
	as := func(user string) subject.Caller { return subject.Caller{User: user, Login: subject.LoginLocal} }
	expect(t, m.fleet(as("wendy"), subject.FleetArgs{}), "1: web1 failed [y]")
	expect(t, m.fleet(as("pat"), subject.FleetArgs{}), "0: ")
	expect(t, m.changes(as("wendy"), subject.ChangesArgs{By: "state"}), "1: web1 x 1/1")
	expect(t, m.changes(as("ada"), subject.ChangesArgs{By: "state"}), "1: gone x 3/3")
	expect(t, m.trail(as("wendy"), subject.AuditArgs{}), "1: wendy fired one")
	expect(t, m.trail(as("ada"), subject.AuditArgs{}), "2: pat fired two; wendy fired one")
	overview, notes := ask(m, subject.OverviewReport, as("wendy"), subject.OverviewArgs{})
	expect(t, fmt.Sprint(overview.Counts.Minions, notes), "1 [this shows only the minions on which you may run state.apply]")
	_, err := subject.MinionReport.Endpoint().Call(t.Context(), m.conn,
		subject.ReportRequest[subject.MinionArgs]{Caller: as("wendy"), Args: subject.MinionArgs{ID: "db1"}})
	expect(t, fmt.Sprint(err), `there is no accepted minion "db1" that you may see: report.fleet lists those`)
}

func TestAuditFilters(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("db1", "web1")
	m.enter(subject.AuditJob, "ann", "fun", "cmd.run", "tgt", "web*", "tgt_type", "glob", "minions", 1)
	m.enter(subject.AuditJob, "bob", "fun", "runner.jobs.active", "tgt", "m", "tgt_type", "list", "minions", 0)
	m.enter(subject.AuditKey, "bob", "act", "accept", "keys", value.NewDict("db1", nil))
	forged := subject.NewEvent("syndic/top/natron/audit/hook", value.NewDict("user", "forged"))
	m.store(m.Events.Records(forged.From("web1"))...)
	on := func(glob string) subject.AuditArgs {
		return subject.AuditArgs{ReportTarget: subject.ReportTarget{Target: []string{glob}}}
	}
	expect(t, m.trail(root, subject.AuditArgs{Paging: subject.Paging{Limit: 1}}), "3: bob accept db1")
	expect(t, m.trail(root, subject.AuditArgs{User: "b*", Kinds: []string{"job"}}), "1: bob runner.jobs.active")
	expect(t, m.trail(root, subject.AuditArgs{Function: "cmd.*"}), "1: ann cmd.run on web* (1 matched)")
	expect(t, m.trail(root, on("web1")), "1: ann cmd.run on web* (1 matched)")
	expect(t, m.trail(root, on("db*")), "1: bob accept db1")
}

func TestReportsOutlastTheEventsAndARestart(t *testing.T) {
	dir := t.TempDir()
	check := func(m *master) {
		expect(t, m.fleet(root, subject.FleetArgs{}), "1: a failed [z]")
		expect(t, m.changes(root, subject.ChangesArgs{}), "2: a y; a x")
		expect(t, m.trail(root, subject.AuditArgs{}), "1: ann fired one")
	}
	t.Run("stopped before it has read all", func(t *testing.T) {
		m := start(t, bustest.Open(t, bustest.In(dir)), "")
		m.Accept("a")
		m.highstate("a", "+x")
		expect(t, m.changes(root, subject.ChangesArgs{}), "1: a x")
		m.stop()
		m.highstate("a", "+y !z")
		m.enter(subject.AuditHook, "ann", "tag", "one")
	})
	t.Run("started again", func(t *testing.T) { check(start(t, bustest.Open(t, bustest.In(dir)), "")) })
	t.Run("the events have expired", func(t *testing.T) {
		b := bustest.Open(t, bustest.In(dir), func(o *bus.Options) { o.MaxAge = time.Millisecond })
		bustest.Await(t, "the events to expire", func() bool { return b.Events.Log.Start() > b.Events.Log.End() })
		check(start(t, b, ""))
	})
}

func TestManyRunsThatChangeNothingAreNotReadAgainAfterACrash(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	var records []store.Record
	for range positionRuns {
		records = append(records, m.records("a", "fun: state.apply, return: "+states("=x"))...)
	}
	m.store(records...)
	bustest.Await(t, "the position to be stored", func() bool { return m.Changes.End() > 0 && m.Audit.End() > 0 })
}

func TestReturnsThatAreNotStored(t *testing.T) {
	m := start(t, bustest.Open(t, func(o *bus.Options) { o.TransientReturns = true }), "")
	m.Accept("a")
	m.highstate("a", "+x")
	expect(t, m.changes(root, subject.ChangesArgs{}), "1: a x")
}

func TestEveryMasterKeepsEachRunOnce(t *testing.T) {
	var masters []*master
	for _, b := range bustest.Cluster(t, 2) {
		masters = append(masters, start(t, b, ""))
	}
	masters[0].Accept("a")
	masters[1].jobs = 1000
	for i := range 6 {
		masters[i%2].highstate("a", fmt.Sprintf("+x !y%d", i))
	}
	for _, m := range masters {
		bustest.Await(t, "the last highstate", func() bool {
			return m.fleet(root, subject.FleetArgs{}) == "1: a failed [y5]" &&
				m.changes(root, subject.ChangesArgs{By: "state"}) == "1: a x 6/1"
		})
		records := bustest.Must(m.Changes.Read(t.Context(), runSubject, 0))
		expect(t, fmt.Sprint(len(records)), "6")
	}
}

func TestTheOrderOfHighstatesNeedsNoClock(t *testing.T) {
	m := start(t, bustest.Open(t), "reports: {stale_after: 3600}")
	m.Accept("a", "old", "ancient")
	copied := func(id, words string, boot rpc.BootID, shown, age time.Duration) {
		records := m.records(id, "fun: state.apply, return: "+states(words))
		records[0].ID, records[0].Time = store.RecordID{Boot: boot, N: 1}, store.TickOf(time.Now().Add(shown))
		records[0].Age = store.Age{Measured: age}
		if err := m.Events.Log.Import(t.Context(), records); err != nil {
			t.Fatal(err)
		}
	}
	copied("a", "!ahead", "b1", 365*day, 10*time.Minute)
	expect(t, m.fleet(root, subject.FleetArgs{States: []string{"failed"}}), "1: a failed [ahead]")
	m.highstate("a", "!latest")
	copied("a", "!late", "b2", 0, 5*time.Minute)
	copied("old", "+x", "b3", -2*time.Hour, 2*time.Hour)
	copied("ancient", "+x", "b4", -91*day, 91*day)
	expect(t, m.fleet(root, subject.FleetArgs{}), "3: a failed [latest]; ancient never []; old ok []")
	expect(t, m.fleet(root, subject.FleetArgs{States: []string{"stale"}}), "1: old ok []")
	expect(t, m.changes(root, subject.ChangesArgs{Period: subject.Period{Since: "200d"}}), "1: old x")
	if err := m.service.forgetExpired(t.Context()); err != nil {
		t.Fatal(err)
	}
	_, kept := m.Highstates.Get("ancient")
	expect(t, fmt.Sprint(kept), "false")
}

func TestAFullLogIsToldAndSparesTheAuditTrail(t *testing.T) {
	m := start(t, bustest.Open(t, func(o *bus.Options) { o.Changes.Bytes = 16 << 10 }), "")
	m.Accept("a")
	m.enter(subject.AuditHook, "ann", "tag", "one")
	for range 200 {
		m.highstate("a", "+x")
	}
	bustest.Await(t, "the warning", func() bool {
		return strings.Contains(fmt.Sprint(m.Events.Losses(t.Context())), "of changes: raise reports.max_size")
	})
	rows, notes := ask(m, subject.ChangesReport, root, subject.ChangesArgs{})
	if rows.Total == 0 || rows.Total >= 100 || !strings.Contains(fmt.Sprint(notes), "have left the store") {
		t.Errorf("%d changes are left, with the notes %q", rows.Total, notes)
	}
	expect(t, m.trail(root, subject.AuditArgs{}), "1: ann fired one")
}

func TestRefusalsCannotPushOutTheAuditTrail(t *testing.T) {
	m := start(t, bustest.Open(t, func(o *bus.Options) { o.Audit.Bytes = 1 << 20 }), "reports: {audit_max_size: 1}")
	m.enter(subject.AuditHook, "ann", "tag", "one")
	refusal := subject.NewEvent(subject.AuditTag+"refused", value.NewDict("reason", strings.Repeat("x", 500)))
	m.store(m.Events.Records(slices.Repeat([]subject.Event{refusal}, 3000)...)...)
	m.enter(subject.AuditHook, "bob", "tag", "two")
	expect(t, m.trail(root, subject.AuditArgs{Kinds: []string{"hook"}}), "2: bob fired two; ann fired one")
	if rows, _ := ask(m, subject.AuditReport, root, subject.AuditArgs{}); rows.Total < 50 || rows.Total > 200 {
		t.Errorf("%d entries are kept", rows.Total)
	}
}

func TestAFailedCommandIsExplainedByItsErrors(t *testing.T) {
	r := parseReturn(wire.Entries(bustest.Value(
		"{fun: state.apply, return: {cmd_|-a_|-a_|-run: {result: false, comment: [was, run], changes: {stderr: no room}}}}")))
	expect(t, fmt.Sprint(r.comments), "[no room\nwas\nrun]")
}

func TestHostsOfSaltSSH(t *testing.T) {
	m := start(t, bustest.Open(t), "publisher_acl: {wendy: [{web*: [state.*]}]}")
	m.Accept("web1")
	m.highstate("web1", "!y")
	m.highstate("rejected", "!y")
	m.store(m.records("box", "fun: state.apply, ssh: true, return: "+states("+x !y"))...)
	m.store(m.records("box", "fun: state.apply, ssh: true, retcode: 255, return: connection refused")...)
	failures := func(caller subject.Caller, target string) string {
		rows, _ := ask(m, subject.FailuresReport, caller, subject.FailuresArgs{ReportTarget: subject.ReportTarget{Target: []string{target}}})
		return lines(rows, func(r subject.FailureRow) string { return fmt.Sprint(r.State.ID, r.Minions) })
	}
	expect(t, failures(root, "*"), "2: "+m.hidden("y")+"[box]; y[web1]")
	expect(t, failures(root, "w*"), "1: y[web1]")
	expect(t, failures(subject.Caller{User: "wendy", Login: subject.LoginLocal}, "*"), "1: y[web1]")
	expect(t, m.changes(root, subject.ChangesArgs{}), "1: box "+m.hidden("x"))
	expect(t, m.fleet(root, subject.FleetArgs{}), "1: web1 failed [y]")
	story, _ := ask(m, subject.MinionReport, root, subject.MinionArgs{ID: "box"})
	expect(t, fmt.Sprint(story.Minion.State, " ", story.Runs.Total), "failed 1")
}

func TestIDsThatTheStoredPillarCannotMaskAreHidden(t *testing.T) {
	m := start(t, bustest.Open(t), "")
	m.Accept("a")
	long := strings.Repeat("k", 2*maxID)
	if err := m.Pillars.Put(t.Context(), "a", m.Secret().Seal("a", bustest.Value("{key: "+long+"}"))); err != nil {
		t.Fatal(err)
	}
	m.store(m.records("a", "fun: state.single, return: "+states("+typed=secret"))...)
	m.store(m.records("a", "fun: state.apply, ssh: true, return: "+states("+ssh=secret"))...)
	m.returns("a", loadOf(1, func(int) string { return "key-" + long }, "result", true, "changes", true))
	m.highstate("a", "+no=secret")
	expect(t, m.changes(root, subject.ChangesArgs{}), "4: a no=secret; a ...; a "+m.hidden("ssh=secret")+"; a "+m.hidden("typed=secret"))
}

func TestOnlyRootSeesTheCommentsOfARunThatWasGivenAPillar(t *testing.T) {
	m := start(t, bustest.Open(t), "publisher_acl: {wendy: [state.apply]}")
	m.Accept("a")
	m.store(m.records("a", "fun: state.apply, fun_args: [{pillar: {word: broke}}], return: "+states("!y"))...)
	for want, caller := range map[string]subject.Caller{"it broke": root, "": {User: "wendy", Login: subject.LoginLocal}} {
		rows, _ := ask(m, subject.FailuresReport, caller, subject.FailuresArgs{})
		expect(t, rows.Rows[0].Comment, want)
	}
}

func TestAShortValueUnderASecretsKeyIsMaskedAnywhere(t *testing.T) {
	names := []subject.StateName{{SLS: "db", Function: "cmd.run", ID: "mysql -pabc -uwebadmin --unlock=42x -n 7"}}
	maskNames(names, bustest.Value("{tag: abc, role: web, count: 7, manage_key: 7, db: {root_password: abc}, PINS: [42]}"))
	expect(t, names[0].ID, "mysql -p<pillar:db:root_password> -uwebadmin --unlock=<pillar:PINS:0>x -n 7")
}
