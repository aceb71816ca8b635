package reactors

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func (c credentials) jetStream(t *testing.T, url string, options ...nats.Option) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	conn, err := c.connect(url, append(options, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	harness.Check(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.NewWithDomain(conn, "natron", jetstream.WithDefaultTimeout(harness.Patience))
	harness.Check(t, err)
	return conn, js
}

func (c credentials) dial(t *testing.T, masters ...master) *client.Client {
	t.Helper()
	remote := client.Remote{CAFile: c.CA, KeyFile: c.Nkey}
	for _, m := range masters {
		remote.Masters = append(remote.Masters, m.busAddress())
	}
	dialled, err := client.DialRemote(remote)
	harness.Check(t, err)
	t.Cleanup(dialled.Close)
	return dialled
}

func (m master) busAddress() string { return m.Address + ":" + harness.BusPort }

// loot is all that a reader has been sent.
type loot struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *loot) add(parts ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, part := range parts {
		fmt.Fprintf(&l.text, "%s\n", part)
	}
}

func (l *loot) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// listen subscribes to all that it can, which includes the replies to its own requests.
func (l *loot) listen(t *testing.T, conn *nats.Conn) {
	for _, name := range []string{">", "*.>", "ev.>", "_INBOX.>", "_R_.>", "scope.>", "part.>", "parts.>", "svc.>", "$JS.>", "$SYS.>", "in.>", "offers"} {
		_, err := conn.Subscribe(name, func(msg *nats.Msg) { l.add(msg.Subject, fmt.Sprint(msg.Header), msg.Data) })
		harness.Check(t, err)
	}
	harness.Check(t, conn.Flush())
}

// replay reads the whole stream, with no filter, up to the event my/end.
func (l *loot) replay(t *testing.T, js jetstream.JetStream) {
	consumer, err := js.OrderedConsumer(t.Context(), "EVENTS", jetstream.OrderedConsumerConfig{})
	harness.Check(t, err)
	messages, err := consumer.Messages()
	harness.Check(t, err)
	defer messages.Stop()
	for last := ""; last != "ev.my.end"; {
		msg, err := messages.Next(jetstream.NextMaxWait(harness.Patience))
		harness.Check(t, err)
		last = msg.Subject()
		l.add(last, fmt.Sprint(msg.Headers()), msg.Data())
	}
}

func TestADefaultReaderReachesNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-planted"
	m := adopt(t, harness.NewCluster(t, 1, `
state_events: True
reactor: [my/react: [@DIR@/broken.sls, @DIR@/loud]]
schedule: {echo: {function: test.arg, args: [`+secret+`], seconds: 1}}`, "")[0], map[string]string{
		"pillar/top.sls": "base: {'*': [db]}", "pillar/db.sls": "password: " + secret,
		"states/bad.sls":  "a:\n  cmd.run:\n    - name: echo {{ pillar.password }}; false\n    - fire_event: True\nb: {cmd.run: [name: 'echo {{ pillar.password }}']}",
		"states/orch.sls": "a: {salt.function: [name: test.echo, tgt: web1, arg: [" + secret + "]]}",
		"broken.sls":      "a: [" + secret, "loud": "#!/bin/sh\necho " + secret + " >&2; exit 1",
	}).start()
	plain, full := m.addReader("plain"), m.addReader("full", "--results")
	var got, control loot
	conn, js := plain.jetStream(t, plain.URL)
	got.listen(t, conn)
	fullConn, fullJS := full.jetStream(t, full.URL)
	control.listen(t, fullConn)
	theirs, err := fullJS.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "theirs"})
	harness.Check(t, err)

	minion := m.native("web1")[0]
	jid := m.Run("salt", "-v", "web1", "pillar.items", "unmask=True").Want(0, secret).JID()
	m.Run("salt", "web1", "test.arg", secret, "key="+secret, "--metadata={a: "+secret+"}").Want(0)
	m.Run("salt", "web1", "cmd.run", "yes "+secret+" | head -c 1000000").Want(0)
	m.Run("salt", "web1", "state.sls", "bad").Want(1, secret)
	m.Run("salt", "web1", "event.send", "my/sent", "with_pillar=True").Want(0)
	m.Run("salt", "web1", "event.send", "salt/beacon/web1/log/", "raw="+secret).Want(0)
	minion.Run("salt-call", "pillar.get", "password", "unmask=True").Want(0, secret)
	m.Run("salt-run", "pillar.show_pillar", "web1").Want(0, secret)
	m.Run("salt-run", "state.orchestrate", "orch").Want(0, secret)
	m.Run("salt-run", "no.such", secret).Want(1)
	m.fire("my/react")
	m.awaitHistory("my/react", 2)
	m.await("__schedule_return")
	m.await("salt/job/" + jid + "/done")
	m.fire("my/end")

	got.replay(t, js)
	control.replay(t, fullJS)
	msg, err := theirs.Next()
	harness.Check(t, err)
	meta, _ := msg.Metadata()
	create := `{"stream_name": "%s", "config": {"name": "x", "ack_policy": "none"}}`
	for _, stream := range []string{"EVENTS", "LOG", "STATE", meta.Stream} {
		for _, prefix := range []string{"$JS.natron.API.", "$JS.API."} {
			for request, body := range map[string]string{
				"STREAM.INFO.%s": `{"subjects_filter": ">"}`, "STREAM.MSG.GET.%s": `{"last_by_subj": "ev.salt.job.*.ret.*"}`,
				"DIRECT.GET.%s": `{"seq": 1, "batch": 1000}`, "STREAM.SNAPSHOT.%s": `{"deliver_subject": "_INBOX.loot"}`,
				"CONSUMER.LIST.%s": "", "CONSUMER.CREATE.%s.x": fmt.Sprintf(create, "LOG"), "CONSUMER.MSG.NEXT.%s.x": "1000",
				"CONSUMER.MSG.NEXT.%s.theirs": "1000", "CONSUMER.MSG.NEXT.%s." + meta.Consumer: "1000",
				"CONSUMER.CREATE.%s.push": `{"config": {"name": "push", "deliver_subject": "_INBOX.loot"}}`,
			} {
				harness.Check(t, conn.PublishRequest(prefix+fmt.Sprintf(request, stream), "_INBOX.loot", []byte(body)))
			}
		}
	}
	for _, name := range []string{msg.Reply(), "$JS.gateway.pull." + meta.Consumer} {
		harness.Check(t, conn.PublishRequest(name, "_INBOX.loot", []byte("+NXT")))
	}

	keys, err := rpc.LoadCredentials(plain.CA, plain.Nkey)
	harness.Check(t, err)
	calls, err := rpc.DialRemote([]string{plain.URL}, keys) // its replies reach the listener too
	harness.Check(t, err)
	defer calls.Close()
	_, notFollowed := subject.Follow.Call(t.Context(), calls, subject.FollowRequest{JID: jid, Stored: true})
	_, notGot := subject.GetJob.Call(t.Context(), calls, jid)
	_, notRead := subject.ReadStore.Call(t.Context(), calls, subject.StoreQuery{Stream: "EVENTS"})
	_, notPosed := subject.AsReader.Call(t.Context(), calls, subject.ReaderCall{Endpoint: subject.ReplayEvents.Name()})
	remote := plain.dial(t, m)
	_, notRun := remote.Runner(t.Context(), "jobs.lookup_jid", []any{jid}, nil)
	_, notStarted := remote.Start(t.Context(), client.Job{Target: "web1", Function: "pillar.items"})
	for i, err := range []error{notFollowed, notGot, notRead, notPosed, notRun, notStarted} {
		equal(t, fmt.Sprint("request ", i), rpc.CodeOf(err), rpc.Forbidden)
	}
	since := client.Filter{Since: time.Unix(1, 0)}
	for _, events := range []func(func(client.Event, error) bool){remote.Events(t.Context(), since), remote.Follow(t.Context(), "all", since)} {
		for e, err := range events {
			harness.Check(t, err)
			if got.add(e.Tag, e.Data); e.Tag == "my/end" {
				break
			}
		}
	}
	harness.Check(t, conn.Flush())

	holds(t, control.String(), `"password":"`+secret, "salt/state_result/", `"tag":"cmd.run"`, "part.")
	holds(t, got.String(), "salt/job/"+jid+"/ret/web1", `"fun":"pillar.items"`, `"minions":["web1"]`, `"retcode":0`, `"user":"root"`,
		`"failed":["web1"]`, `"withheld":true`, `"tag":"my/sent"`, `"tag":"cmd.run"`, "natron/reactor/error", "__schedule_return")
	forms := []string{secret}
	for shift := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(secret[shift:shift+12])))
	}
	for line := range strings.Lines(got.String()) {
		if slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(line, form) }) || strings.HasPrefix(line, "part.") {
			t.Errorf("a default reader got: %.400s", line)
		}
	}
	info, err := theirs.Info(t.Context())
	harness.Check(t, err)
	equal(t, "what the other's consumer has delivered and awaits", [2]int{int(info.Delivered.Consumer), info.NumAckPending}, [2]int{1, 1})
}

func TestScopesAndCredentials(t *testing.T) {
	t.Parallel()
	m := adopt(t, harness.NewCluster(t, 1, "runner_returns: False", "")[0], nil).start()
	for flag, want := range map[string]string{
		"--tags=": "is no glob of tags", "--tags=a/[b": "has a [ with no ]", "--tags=ev.salt.>": "is a subject", "--grant=(": "--grant: ",
		"--grant={web*: [": "cannot be read", "--expires=soon": "expires",
	} {
		holds(t, m.Run("natron", "reader", "add", "x", "--dir", t.TempDir(), flag).Err, want)
	}
	m.Run("natron", "reader", "list").Want(0, "there are no readers")
	m.Run("salt-run", "test.arg", "kept-out").Want(0, "kept-out")
	m.await("salt/run/*/ret", `"return":"VALUE_TRIMMED"`)

	one, other := m.addReader("one", "--tags=my/*"), m.addReader("other", "--tags=my/*")
	m.fire("not/large", "text", harness.Noise(1<<20))
	m.fire("my/large", "text", harness.Noise(1<<20))
	m.fire("my/end")
	var got loot
	_, js := one.jetStream(t, one.URL)
	got.replay(t, js)
	parts := map[string]bool{}
	for line := range strings.Lines(got.String()) {
		if strings.HasPrefix(line, "part.") {
			parts[line] = true
			holds(t, got.String(), `"parts":{"subject":"`+strings.TrimSpace(line))
		} else if strings.HasPrefix(line, "ev.") && !strings.HasPrefix(line, "ev.my.") {
			t.Errorf("outside the scope: %s", line)
		}
	}
	equal(t, "large events", len(parts), 1)

	mine, err := js.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "dash", FilterSubject: "ev.my.end"})
	harness.Check(t, err)
	msg, err := mine.Next()
	harness.Check(t, err)
	meta, _ := msg.Metadata()
	otherConn, otherJS := other.jetStream(t, other.URL)
	for _, name := range []string{"dash", meta.Consumer} {
		equal(t, "deleting another's consumer", errors.Is(otherJS.DeleteConsumer(t.Context(), "EVENTS", name), jetstream.ErrConsumerNotFound), true)
	}
	harness.Check(t, otherConn.Publish(msg.Reply(), nil))
	theirs, err := otherJS.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: "dash", FilterSubject: "ev.my.end"})
	harness.Check(t, err)
	_, err = theirs.Next()
	harness.Check(t, err)
	info, err := mine.Info(t.Context())
	harness.Check(t, err)
	equal(t, "unacknowledged", info.NumAckPending, 1)
	m.Run("natron", "reader", "remove", "one").Want(0)
	harness.Await(t, "a removed reader's consumers to go", func() error {
		stream, err := otherJS.Stream(t.Context(), "EVENTS")
		harness.Check(t, err)
		return same(stream.CachedInfo().State.Consumers, 1)
	})

	brief := m.addReader("brief", "--expires=3s")
	for _, err = range brief.dial(t, m).Follow(t.Context(), "x", client.Filter{}) {
	}
	equal(t, "an expired credential", errors.Is(err, client.ErrRefused), true)
	holds(t, err.Error(), "brief.nk", "has expired")
	m.AwaitLog("refused a credential that has expired", "reader=brief")
}

func TestAReaderRunsWhatItIsGranted(t *testing.T) {
	t.Parallel()
	m := startWithPort(t)
	m.native("web1", "db1")
	remote := m.addReader("tool", "--grant=test.ping", "--grant={web*: [test.echo]}", "--grant={'@runner': [event.send]}").dial(t, m)
	run := func(target, function string, args ...any) (returns string, _ error) {
		for result, err := range remote.Run(t.Context(), client.Job{Target: target, Function: function, Args: args}) {
			if err != nil {
				return "", err
			}
			returns += string(result.Return)
		}
		return returns, nil
	}
	large := strings.Repeat("x", 3<<20)
	for want, job := range map[string][]any{"truetrue": {"*", "test.ping"}, `"` + large + `"`: {"web1", "test.echo", large}} {
		got, err := run(job[0].(string), job[1].(string), job[2:]...)
		harness.Check(t, err)
		equal(t, "the returns", got == want, true)
	}
	_, elsewhere := run("db1", "test.echo", "x")
	_, another := run("web1", "cmd.run", "id")
	_, runner := remote.Runner(t.Context(), "manage.up", nil, nil)
	for _, err := range []error{elsewhere, another, runner} {
		holds(t, fmt.Sprint(err), "Authorization error occurred: the reader's credential")
	}
	m.await("natron/audit/refused", `"user":"tool"`, `"login":"reader"`)
	harness.Check(t, remote.Fire(t.Context(), "my/fired", map[string]int{"n": 1}))
	m.await("my/fired", `"n":1`)
}

func TestReadersMoveToAnotherMasterAndMissNothing(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, "", nil)
	startAll(a, b)
	reader := a.addReader("dash")
	b.AwaitRun(0, "dash", "natron", "reader", "list")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	filter := client.Filter{Tags: []string{"my/*"}, Since: time.Now()}
	config := jetstream.ConsumerConfig{Durable: "dash", FilterSubject: "ev.my.>", DeliverPolicy: jetstream.DeliverNewPolicy}
	pull := func(m master, count int) (numbers []int) {
		conn, js := reader.jetStream(t, m.busAddress())
		defer conn.Close()
		consumer, err := js.CreateOrUpdateConsumer(ctx, "EVENTS", config)
		harness.Check(t, err)
		for range count {
			msg, err := consumer.Next(jetstream.FetchMaxWait(harness.Patience))
			harness.Check(t, err)
			numbers = append(numbers, numberOf(t, msg.Data()))
			harness.Check(t, msg.DoubleAck(ctx))
		}
		return numbers
	}
	follow := func(c *client.Client, last int, each func(n int)) (numbers []int) {
		for e, err := range c.Follow(ctx, "dash", filter) {
			harness.Check(t, err)
			n := numberOf(t, []byte(`{"data":`+string(e.Data)+`}`))
			numbers = append(numbers, n)
			if each(n); n == last {
				break
			}
		}
		return numbers
	}
	pull(a, 0)
	for n := range 4 {
		a.fire("my/x", "n", n)
	}
	b.await("my/x", `"n":3`)
	equal(t, "pulled from the first master", fmt.Sprint(pull(a, 2)), "[0 1]")
	equal(t, "followed there", fmt.Sprint(follow(reader.dial(t, a), 1, func(int) {})), "[0 1]")

	b.Stop() // so that the next client surely starts on the other
	moving := reader.dial(t, a, b)
	equal(t, "followed across a failover", fmt.Sprint(follow(moving, 4, func(n int) {
		if n == 3 {
			b.start()
			harness.AwaitCluster(a.Node, b.Node)
			a.fire("my/x", "n", 4)
			b.await("my/x", `"n":4`)
			a.Kill()
		}
	})), "[2 3 4]")
	b.fire("my/x", "n", 5)
	equal(t, "followed by a new program", fmt.Sprint(follow(reader.dial(t, b), 5, func(int) {})), "[5]")
	equal(t, "pulled from the second master", fmt.Sprint(pull(b, 3)), "[2 3 4]")

	a.start().await("my/x", `"n":5`)
	b.Stop()
	equal(t, "pulled from the first again", fmt.Sprint(pull(a, 1)), "[5]")
	harness.Check(t, moving.Forget(ctx, "dash"))
	equal(t, "followed anew", len(follow(moving, 5, func(int) {})), 6)
}
