package minion

import (
	"fmt"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const chatty = `
beacons: {memusage: [percent: 0%, interval: 0.5]}
schedule: {key: {name: nightly, function: test.arg, args: [1], kwargs: {a: 1}, metadata: {team: db}, seconds: 1}}`

func TestEventsReachEverySeparateMaster(t *testing.T) {
	t.Parallel()
	// Another publish_session gives another fleet key, as any two of Salt's masters have.
	a, b := newMaster(t, "").Start(), newMaster(t, "publish_session: 0").Start()
	watch(a)
	watch(b)
	minion := harness.NewMinion(t, native(t), "web1", chatty, a, b).Start()
	a.AwaitPing("web1")
	b.AwaitPing("web1")
	b.Run("salt", "web1", "event.send", "by/job").Want(0)
	b.Run("salt", "web1", "test.exception").Want(1)
	minion.Run("salt-call", "event.send", "by/call").Want(0)
	jid := b.Run("salt", "--async", "web1", "state.single", "test.nop", "tell", "fire_event=True").Want(0).JID()
	for _, m := range []*harness.Node{a, b} {
		awaitFile(m, "events", "by/job\t", "by/call\t", "_salt_error\t", "salt/beacon/web1/memusage/",
			`"schedule": "nightly"`, `"fun_args": [1, {"a": 1}]`, `"_TOS"`, `"pid"`)
	}
	tag := "salt/state_result/" + jid + "/web1/tell\t"
	awaitFile(b, "events", tag)
	_, event, _ := strings.Cut(harness.Read(t, b.Path("events")), tag)
	event, _, _ = strings.Cut(event, "\n")
	harness.Check(t, harness.Holds(event, `"jid": "`+jid))
	if strings.Contains(harness.Read(t, a.Path("events")), tag) {
		t.Error("a master has heard about another's job")
	}
}

func TestAClusterStoresEachEventOnce(t *testing.T) {
	t.Parallel()
	masters := harness.NewCluster(t, 2, "auto_accept: True", "")
	a, b := masters[0].Start(), masters[1].Start()
	watch(a)
	options := "log_level: info\nschedule: {job: {function: test.echo, args: [tock], cron: '0 0 29 2 *'}}"
	minion := harness.NewMinion(t, native(t), "web1", options, a, b).Start()
	minion.AwaitLog("connected to master "+a.Address, "connected to master "+b.Address)
	b.AwaitPing("web1")
	a.Run("salt", "web1", "schedule.run_job", "job").Want(0)
	awaitFile(a, "events", `"return": "tock"`)
	minion.Run("salt-call", "--no-return-event", "event.send", "by/call").Want(0)
	a.Run("salt", "web1", "event.send", "by/job").Want(0)
	for _, m := range masters {
		m.Run("salt", "web1", "event.send", "last/"+m.Address).Want(0)
		awaitFile(a, "events", "last/"+m.Address+"\t")
	}
	events := harness.Read(t, a.Path("events"))
	for _, mark := range []string{`"return": "tock"`, "by/call\t", "by/job\t"} {
		if n := strings.Count(events, mark); n != 1 {
			t.Errorf("%q came %d times", mark, n)
		}
	}
}

func TestAMinionNamesItsMaster(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "").Start(), newMaster(t, "").Start()
	harness.NewMinion(t, native(t), "both", "", a, b).Start()
	one := harness.NewMinion(t, native(t), "one", failover, a, b).Start()
	names := func(m *harness.Node, id string) {
		m.AwaitPing(id)
		for _, call := range [][2]string{{"grains.get", "master"}, {"config.get", "master"}, {"config.get", "master_ip"}} {
			m.Run("salt", "--out=txt", id, call[0], call[1]).Prints(0, id+": "+m.Address+"\n")
		}
		m.Run("salt", id, "config.get", "master_list").Want(0, a.Address, b.Address)
		m.AwaitRun(0, "True", "salt", "-C", id+" and G@master:"+m.Address, "test.ping")
		if id == "one" {
			one.Run("salt-call", "--out=txt", "grains.get", "master").Prints(0, "local: "+m.Address+"\n")
		}
	}
	names(a, "both")
	names(b, "both")
	names(a, "one")
	a.Kill()
	names(b, "one")
}

func TestANewMinionPinsOneOfTwoKeys(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "").Start(), newMaster(t, "")
	rekey(b, newKey(t))
	b.Start()
	for i := range 3 {
		minion := harness.NewMinion(t, native(t), fmt.Sprint("web", i), "log_level: info", a, b).Start()
		minion.AwaitLog("The master key has changed", "connected to master")
		if n := strings.Count(minion.Log(), "connected to master"); n != 1 {
			t.Errorf("it has connected %d times:\n%s", n, minion.Log())
		}
	}
}

func TestFlagsThatRunNothingRefuseArguments(t *testing.T) {
	t.Parallel()
	minion := harness.NewMinion(t, native(t), "web1", "file_client: local")
	minion.Run("salt-call", "-d", "test.echo").Want(0, "test.echo:")
	minion.Run("salt-call", "-d", "test.echo", "x").Want(64, "only get documentation for one method")
	minion.Run("salt-call", "-g", "test.ping").Want(64, "does not accept any arguments")
	minion.Run("salt-call", "-d", "no.such").Want(1, "no function begins with 'no.such'")
}
