package reactors

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestSeparateReactorsBesideAMaster(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "bus: {separate: [reactors]}\nreactor: ['my/*': [salt://r.sls]]", map[string]string{
		"states/r.sls": appendTo("out", "{{ data.n }}"), "out": "",
	})
	part := harness.PartBeside(m.Node, "reactors", "reactors").Start()
	part.AwaitLog("waiting for a master")
	m.start().AwaitRun(0, "reactors", "natron", "status")
	m.fire("my/x", "n", 1)
	m.awaitHistory("my/x", 1)
	m.Run("salt-run", "reactor.list").Want(0, "salt://r.sls")

	equal(t, "the exit status", part.Stop(), 0)
	m.Run("natron", "status").Want(1, "bus.separate has reactors, and no such process is connected")
	m.Run("salt-run", "reactor.list").Want(1, "start `natron reactors`")
	m.fire("my/x", "n", 2)
	m.Stop()
	m.start().fire("my/x", "n", 3)
	m.AwaitRun(0, "start `natron reactors`", "salt-run", "reactor.status")
	equal(t, "what waits", m.backlog("reactor my/*").Waiting, 2)
	part.Start()
	m.awaitHistory("my/x", 3)
	m.Stop()
	m.start().fire("my/x", "n", 4)
	m.awaitFile("out", "1\n2\n3\n4\n")

	alone := newMaster(t, "", nil).start()
	alone.Run("natron", "reactors").Want(1, "runs its own reactors: add reactors to bus.separate")
	newMaster(t, "bus: {separate: [api]}", nil).Run("salt-master").Want(1, "takes only bridge and reactors")
}

func TestReactorsOnOtherHostsShareTheWorkAndLoseNothing(t *testing.T) {
	t.Parallel()
	nodes := harness.NewCluster(t, 2, "", "separate: [reactors]")
	shared := t.TempDir()
	files := map[string]string{"states/work": `#!/bin/sh
n=$(sed 's/.*"n":\([0-9]*\).*/\1/')
echo "$n" > $SALT_CONFIG_DIR/holds
while [ -e ` + shared + `/hold ]; do sleep 0.05; done
sleep 0.02; echo "$n" >> ` + shared + `/done`}
	a, b := adopt(t, nodes[0], files), adopt(t, nodes[1], files)
	startAll(a, b)
	const rules = "reactor: [work: [script: 'salt://work']]"
	one, two := harness.NewPart("reactors", "one", rules, a.Node, b.Node), harness.NewPart("reactors", "two", rules, a.Node, b.Node)
	b.AwaitRun(0, "two", "natron", "part", "list")
	one.Start()
	two.Start()
	harness.Await(t, "both to be listed", func() error { return b.Run("natron", "status").Is(0, "reactors  one", "reactors  two") })
	done := func() []string {
		text, _ := os.ReadFile(shared + "/done")
		return strings.Fields(string(text))
	}
	awaitDone := func(n int) {
		harness.Await(t, fmt.Sprint("event ", n), func() error { return same(slices.Contains(done(), fmt.Sprint(n)), true) })
	}

	sendEvents(t, a.simulate("web1", nil), numbered("work", 0, 30))
	sendEvents(t, b.simulate("web2", nil), numbered("work", 30, 60))
	by := map[string]int{}
	for _, entry := range a.awaitHistory("work", 60) {
		by[entry.Process]++
	}
	equal(t, fmt.Sprint("both have worked: ", by), by["one"] > 0 && by["two"] > 0, true)
	equal(t, "runs, and different ones", [2]int{len(done()), len(slices.Compact(slices.Sorted(slices.Values(done()))))}, [2]int{60, 60})
	if _, err := os.Stat(one.Path("pki/master.pem")); err == nil {
		t.Error("the host of the reactors has a master key")
	}

	harness.Write(t, shared, map[string]string{"hold": ""})
	a.fire("work", "n", 100)
	frozen, other := one, two
	harness.Await(t, "a process to take the event", func() error {
		frozen, other = other, frozen
		text, _ := os.ReadFile(frozen.Path("holds"))
		return same(string(text), "100\n")
	})
	frozen.Signal(syscall.SIGSTOP)
	harness.Await(t, "the other to take it over", func() error {
		text, _ := os.ReadFile(other.Path("holds"))
		return same(string(text), "100\n")
	})
	frozen.Kill()
	harness.Check(t, os.Remove(shared+"/hold"))
	a.awaitHistory("work", 61)

	for n, pair := range [][2]master{{a, b}, {b, a}} { // one of them has the connection
		pair[0].Kill()
		pair[1].fire("work", "n", 200+n)
		awaitDone(200 + n)
		harness.AwaitCluster(pair[0].start().Node, pair[1].Node)
	}
	a.Run("natron", "part", "remove", other.ID).Want(0)
	other.AwaitLog(other.ID+".nk is refused", "removed or has expired")
}

func TestAPartHasOnlyItsOwnRights(t *testing.T) {
	t.Parallel()
	m := adopt(t, harness.NewCluster(t, 1, "", "separate: [reactors]")[0], nil).start()
	host := harness.NewPart("reactors", "r", "", m.Node)
	m.Run("natron", "part", "add", "x").Want(64, "--for bridge or --for reactors")
	host.Run("natron", "bridge").Want(1, "the credential r is for `natron reactors`")
	m.Run("natron", "reader", "remove", "r").Want(1, "there is no reader")
	keys, err := rpc.LoadCredentials(host.Path("natron-ca.pem"), host.Path("r.nk"))
	harness.Check(t, err)
	public, _ := keys.Key.PublicKey()
	node := subject.NewNode(public)
	conn, err := rpc.Part{Node: node, Rights: subject.Reactors.Rights(), Log: hclog.NewNullLogger()}.Dial([]string{m.busAddress()}, keys)
	harness.Check(t, err)
	defer conn.Close()
	_, err = subject.GreetMaster.Call(t.Context(), conn, subject.Process{Part: subject.Reactors, Name: "r", Version: "0.0.1", Format: store.Format, Started: time.Now()})
	holds(t, fmt.Sprint(err), "the reactors process r is Natron 0.0.1", "run the same version")

	files := credentials{CA: host.Path("natron-ca.pem"), Nkey: host.Path("r.nk")}
	_, err = files.connect(m.busAddress(), nats.Name(rpc.PartPrefix+string(conn.Home())))
	equal(t, "posing as the master", errors.Is(err, nats.ErrAuthorization), true)
	refusals := make(chan error, 10)
	raw, err := files.connect(m.busAddress(), nats.Name(rpc.PartPrefix+string(node)),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err }))
	harness.Check(t, err)
	defer raw.Close()
	for _, name := range []string{"svc.any.store.read", "svc.any.bridges.sync", "svc.any.minion._pillar", "svc.any.readers.add", "offers", "members"} {
		harness.Check(t, raw.Publish(name, nil))
		holds(t, (<-refusals).Error(), "Permissions Violation for Publish")
	}
	for _, name := range []string{"_INBOX.>", "svc.>", "svc.any.keys.sign-in", "parts.>"} {
		_, err := raw.SubscribeSync(name)
		harness.Check(t, err)
		holds(t, (<-refusals).Error(), "Permissions Violation for Subscription")
	}
}
