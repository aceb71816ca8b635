package reactors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
)

type credentials struct{ URL, CA, Nkey string }

func (m master) addReader(name string, flags ...string) credentials {
	m.t.Helper()
	var printed map[string]credentials
	m.Run("natron", append([]string{"reader", "add", name, "--dir", m.Path("readers"), "--out=json"}, flags...)...).Want(0).JSON(&printed)
	return printed[name]
}

func (c credentials) connect(url string, options ...nats.Option) (*nats.Conn, error) {
	key, err := nats.NkeyOptionFromSeed(c.Nkey)
	if err != nil {
		return nil, err
	}
	return nats.Connect(url, append(options, key, nats.RootCAs(c.CA), nats.Timeout(harness.Patience))...)
}

func numberOf(t *testing.T, body []byte) int {
	t.Helper()
	var e client.Event
	var data struct{ N int }
	harness.Check(t, json.Unmarshal(body, &e))
	harness.Check(t, json.Unmarshal(e.Data, &data))
	return data.N
}

func TestReadersReadAndChangeNothing(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "", nil)
	startAll(a, b)
	newMaster(t, "", nil).start().Run("natron", "reader", "add", "x", "--dir", t.TempDir()).Want(1, "set bus.listen")
	reader := a.addReader("dash")
	a.Run("natron", "reader", "add", "dash", "--dir", t.TempDir()).Want(1, "there is a reader dash already")
	a.Run("natron", "reader", "add", "../x", "--dir", t.TempDir()).Want(1, "cannot name a reader")
	b.AwaitRun(0, "dash", "natron", "reader", "list")

	refusals, closed := make(chan error, 100), make(chan struct{})
	conn, err := reader.connect("tls://"+b.Address+":"+harness.BusPort, nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(closed) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err }))
	harness.Check(t, err)
	defer conn.Close()
	live, err := conn.SubscribeSync("ev.my.*.web1~example~com")
	harness.Check(t, errors.Join(err, conn.Flush()))
	harness.Await(t, "a live event from the other master", func() error {
		a.fire("my/live/web1.example.com", "n", 7)
		_, err := live.NextMsg(100 * time.Millisecond)
		return err
	})

	a.fire("my/stored", "n", 1)
	b.await("my/stored")
	between := time.Now()
	b.fire("my/stored", "n", 2)
	ctx := t.Context()
	js, err := jetstream.NewWithDomain(conn, "natron")
	harness.Check(t, err)
	position := b.stored("my/stored")[1].Position
	for want, config := range map[string]jetstream.OrderedConsumerConfig{
		"all 1": {}, "by time 2": {DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &between},
		"by position 2": {DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: position},
	} {
		config.FilterSubjects = []string{"ev.my.stored"}
		consumer, err := js.OrderedConsumer(ctx, "EVENTS", config)
		harness.Check(t, err)
		msg, err := consumer.Next()
		harness.Check(t, err)
		equal(t, want, fmt.Sprint(numberOf(t, msg.Data())), want[len(want)-1:])
	}

	// Nothing that a reader sends may reach a service or change a stream, also not by way of a reply subject.
	before := len(b.stored("*"))
	for _, subject := range []string{"ev.salt.auth", "in.EVENTS.ev.forged", "$JS.gateway.ack.x", "$JS.API.STREAM.PURGE.EVENTS", "members"} {
		harness.Check(t, conn.Publish(subject, []byte("{}")))
		holds(t, (<-refusals).Error(), "Permissions Violation for Publish")
	}
	if _, err := conn.Request("svc.any.jobs.publish", nil, harness.Patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("a service's subject gives %v, want no responders", err)
	}
	_, err = conn.SubscribeSync("svc.>")
	harness.Check(t, err)
	holds(t, (<-refusals).Error(), "Permissions Violation for Subscription")
	for _, request := range []string{
		"STREAM.PURGE.EVENTS", "STREAM.DELETE.EVENTS", "STREAM.UPDATE.EVENTS", "STREAM.MSG.DELETE.EVENTS", "STREAM.CREATE.MINE",
		"STREAM.INFO.STATE", "CONSUMER.CREATE.STATE.x", "DIRECT.GET.STATE", "STREAM.MSG.GET.STATE",
	} {
		if _, err := conn.Request("$JS.natron.API."+request, []byte("{}"), harness.Patience); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("%s: %v, want no responders", request, err)
		}
	}
	harness.Check(t, conn.PublishRequest("$JS.natron.API.STREAM.INFO.EVENTS", "in.EVENTS.ev.forged", nil))
	for _, aim := range []string{"in.EVENTS.ev.forged", "in.STATE.reader.dash", "$JS.API.STREAM.PURGE.EVENTS"} {
		_, _ = js.CreatePushConsumer(ctx, "EVENTS", jetstream.ConsumerConfig{DeliverSubject: aim, AckPolicy: jetstream.AckNonePolicy}) // made or not, it must deliver nothing
	}
	b.fire("marker")
	stream, err := js.Stream(ctx, "EVENTS")
	harness.Check(t, err)
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter("ev.forged"))
	harness.Check(t, err)
	equal(t, "forged subjects and the first position", [2]int{len(info.State.Subjects), int(info.State.FirstSeq)}, [2]int{0, 1})
	equal(t, "events since", len(b.stored("*"))-before, 1)

	unread := make(chan *nats.Msg)
	for range 10_001 {
		_, err := conn.ChanSubscribe("ev.unused", unread)
		harness.Check(t, err)
	}
	harness.Check(t, conn.Flush())
	holds(t, fmt.Sprint(conn.LastError()), "maximum subscriptions exceeded")

	a.Run("natron", "reader", "list", "--out=json").Want(0, `"connections": 1`)
	a.Run("natron", "reader", "remove", "dash").Want(0)
	<-closed
	if _, err := reader.connect(reader.URL); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a removed reader connects with %v", err)
	}
	a.Run("natron", "reader", "remove", "dash").Want(1, "there is no reader")
}

// background runs a program with its output in a file of the master, and returns a function that ends it.
func (m master) background(file string, cmd *exec.Cmd) (stop func()) {
	m.t.Helper()
	out, err := os.OpenFile(m.Path(file), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	harness.Check(m.t, err)
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	harness.Check(m.t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}
	m.t.Cleanup(stop)
	return stop
}

func (m master) awaitText(file string, parts ...string) {
	m.t.Helper()
	harness.Await(m.t, file, func() error { return harness.Holds(m.read(file), parts...) })
}

func startWithPort(t *testing.T) master {
	return adopt(t, harness.NewCluster(t, 1, "", "")[0], nil).start()
}

// The commands are taken from the manual, so that it cannot drift from what works.
func TestTheNATSCommandFollowsAndResumes(t *testing.T) {
	t.Parallel()
	harness.Need(t, "nats")
	m, other := newPair(t, "", nil)
	reader := m.start().addReader("dashboard")
	reader.URL += ",tls://" + other.busAddress()
	manual := harness.Read(t, "../../docs/reference/events.md")
	shell := func(line string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "exec "+line)
		cmd.Env = append(os.Environ(), "NATS_URL="+reader.URL, "NATS_CA="+reader.CA, "NATS_NKEY="+reader.Nkey, "XDG_CONFIG_HOME="+m.Dir, "XDG_DATA_HOME="+m.Dir)
		return cmd
	}
	step := func(comment string) *exec.Cmd {
		before, _, found := strings.Cut(manual, "# "+comment)
		equal(t, "the manual has the step "+comment, found, true)
		return shell(before[strings.LastIndex(before, "\n")+1:])
	}
	run := func(comment string) string {
		out, err := step(comment).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", comment, err, out)
		}
		return string(out)
	}
	m.fire("myco/deployed", "n", 1)
	m.background("live", step("live"))
	harness.Await(t, "a live event", func() error {
		m.fire("myco/live")
		return harness.Holds(m.read("live"), `"tag":"myco/live"`)
	})
	m.background("hour", step("from an hour ago"))
	m.background("position", step("from a position"))
	m.awaitText("hour", `"n":1`)
	m.awaitText("position", `"n":1`)

	run("once")
	holds(t, run("the next event"), `"n":1`)
	m.Stop()
	m.start().fire("myco/deployed", "n", 2)
	holds(t, run("the next event"), `"n":2`)
	harness.AwaitCluster(m.Node, other.start().Node)
	m.Stop()
	other.fire("myco/deployed", "n", 3)
	holds(t, run("the next event"), `"n":3`)
	for listing, want := range map[string]string{"stream ls": "EVENTS", "consumer ls EVENTS": "dashboard", "consumer report EVENTS": "dashboard"} {
		out, _ := shell("nats --js-domain natron " + listing).CombinedOutput()
		holds(t, string(out), want)
	}
}

func TestAConsumerThatAlternatesBetweenMastersRepeatsNothing(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "", nil)
	startAll(a, b)
	harness.AwaitCluster(a.Node, b.Node)
	reader, stranger := a.addReader("dashboard"), a.addReader("stranger")
	open := func(c credentials, m master) jetstream.Stream {
		var stream jetstream.Stream
		harness.Await(t, "the reader's stream", func() error {
			conn, err := c.connect("tls://" + m.busAddress())
			if err != nil {
				return err
			}
			t.Cleanup(conn.Close)
			js, err := jetstream.NewWithDomain(conn, "natron")
			harness.Check(t, err)
			stream, err = js.Stream(t.Context(), "EVENTS")
			return err
		})
		return stream
	}
	streams := []jetstream.Stream{open(reader, a), open(reader, b)}
	config := jetstream.ConsumerConfig{Durable: "mine", FilterSubject: "ev.myco.>", AckPolicy: jetstream.AckExplicitPolicy}
	_, err := streams[0].CreateConsumer(t.Context(), config)
	harness.Check(t, err)
	config.Durable = "theirs"
	_, err = open(stranger, a).CreateConsumer(t.Context(), config)
	harness.Check(t, err)
	for n := range 6 {
		a.fire("myco/deployed", "n", n)
	}
	for n := range 6 {
		harness.AwaitCluster(a.Node, b.Node)
		var consumer jetstream.Consumer
		harness.Await(t, "the consumer", func() (err error) {
			consumer, err = streams[n%2].Consumer(t.Context(), "mine")
			return err
		})
		msg, err := consumer.Next(jetstream.FetchMaxWait(harness.Patience))
		harness.Check(t, err)
		equal(t, "the next event", numberOf(t, msg.Data()), n)
		harness.Check(t, msg.DoubleAck(t.Context()))
	}

	var listed []string
	for name := range streams[0].ConsumerNames(t.Context()).Name() {
		listed = append(listed, name)
	}
	harness.AwaitCluster(a.Node, b.Node)
	for i, stream := range streams {
		for info := range stream.ListConsumers(t.Context()).Info() {
			listed = append(listed, fmt.Sprint(info.Name, " on ", i))
		}
	}
	equal(t, "the reader's own consumers, in both listings", strings.Join(listed, ", "), "mine, mine on 1")
}

func TestANodeProgramFollowsAndResumes(t *testing.T) {
	t.Parallel()
	harness.Need(t, "node")
	modules := os.Getenv("NATS_NODE_MODULES")
	if modules == "" {
		t.Skip("set NATS_NODE_MODULES to the node_modules folder that npm makes of examples/readers/package.json")
	}
	m, other := newPair(t, "", nil)
	reader := m.start().addReader("dashboard")
	reader.URL += ",tls://" + other.busAddress()
	m.write(map[string]string{"follow.mjs": harness.Read(t, example(t, "readers/follow.mjs"))})
	harness.Check(t, os.Symlink(modules, filepath.Join(m.Dir, "node_modules")))
	follow := func() func() {
		return m.background("out", exec.CommandContext(context.Background(), "node", m.Path("follow.mjs"), reader.URL, reader.CA, reader.Nkey, "dashboard", "ev.myco.>"))
	}
	m.fire("myco/x", "n", 1)
	stop := follow()
	m.fire("myco/x", "n", 2)
	m.awaitText("out", `"n":2`)
	stop()
	m.fire("myco/x", "n", 3)
	follow()
	m.awaitText("out", `"n":3`)
	m.Stop()
	m.start().fire("myco/x", "n", 4)
	m.awaitText("out", `"n":4`)
	harness.AwaitCluster(m.Node, other.start().Node)
	other.await("myco/x", `"n":4`)
	m.Kill()
	other.fire("myco/x", "n", 5)
	m.awaitText("out", `"n":5`)
	for n := range 3 { // the master may have stopped before it had the third's acknowledgement
		if got := strings.Count(m.read("out"), fmt.Sprintf(`"n":%d,`, n+1)); got != 1 && (n < 2 || got != 2) {
			t.Errorf("event %d was printed %d times:\n%s", n+1, got, m.read("out"))
		}
	}
}

func TestTheEventsCommand(t *testing.T) {
	t.Parallel()
	m := newMaster(t, "job_cache: False\nreactor: ['salt/job/*/ret/*': [@DIR@/ret.sls]]", map[string]string{"ret.sls": appendTo("returns", "{{ sender }}"), "returns": ""}).start()
	m.simulate("web1", nil)
	m.fire("my/a\x1b[2J", "n", 1)
	between := time.Now().UTC().Format(time.RFC3339Nano)
	m.fire("my/b", "n", 2)
	first := m.stored("my/*")[0]
	m.Run("natron", "events", "--all", "-n1", "my/*").Want(0, fmt.Sprintf("Z\t%d\t-\t\"my/a\\x1b[2J\"\t{\"n\":1,", first.Position))
	for _, from := range []string{"--since=" + between, fmt.Sprint("--after=", first.Position)} {
		out := m.Run("natron", "events", from, "my/*").Want(0, "my/b").Out
		equal(t, from, strings.Count(out, "\n"), 1)
	}
	m.Run("natron", "events", "--since", "yesterday").Want(64, "is no time")
	m.Run("natron", "events", "--after", "999999").Want(1, "there is no position")
	m.background("live", m.Command(context.Background(), "natron", "events", "--json", "salt/job/*"))
	m.awaitText("live", "waiting for events")
	m.AwaitConnected(1)
	m.Run("salt", "web1", "test.ping").Want(0)
	m.awaitText("live", `/ret/web1","site":"top","sender":"web1"`, `"succeeded":["web1"]`)
	m.awaitFile("returns", "web1\n")
}
