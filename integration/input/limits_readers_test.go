package input

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// readersMaster starts a master under the caps, and returns the function that connects an outside reader to it.
func readersMaster(t *testing.T) (*harness.Node, func(...nats.Option) (*nats.Conn, error)) {
	m, _ := cappedMaster(t, "bus: {listen: '"+harness.Address()+":"+harness.BusPort+"'}", nil)
	var printed map[string]struct{ URL, CA, Nkey string }
	m.Run("natron", "reader", "add", "tool", "--dir", m.Path("reader"), "--out=json").Want(0).JSON(&printed)
	access := printed["tool"]
	key, err := nats.NkeyOptionFromSeed(access.Nkey)
	harness.Check(t, err)
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	return m, func(more ...nats.Option) (*nats.Conn, error) {
		conn, err := nats.Connect(access.URL, append(more, key, quiet, nats.RootCAs(access.CA), nats.NoReconnect(), nats.Timeout(harness.Patience))...)
		if err == nil {
			t.Cleanup(conn.Close)
		}
		return conn, err
	}
}

// hears checks that a subscription gets an event that is fired now.
func hears(t *testing.T, m *harness.Node, conn *nats.Conn, sub *nats.Subscription) {
	t.Helper()
	harness.Check(t, errors.Join(conn.FlushTimeout(harness.Patience), masterClient(t, m).Fire(t.Context(), "news", map[string]any{})))
	_, err := sub.NextMsg(harness.Patience)
	harness.Check(t, err)
}

func TestPastTheConnectionsOfReaders(t *testing.T) {
	harness.Heavy(t)
	m, connect := readersMaster(t)
	first, err := connect()
	harness.Check(t, err)
	var admitted tally
	var dialling sync.WaitGroup
	for range 10 {
		dialling.Go(func() {
			for range 102 {
				if _, err := connect(); err == nil {
					admitted.Add(1)
				} else if !errors.Is(err, nats.ErrAuthorization) {
					t.Error(err)
				}
			}
		})
	}
	dialling.Wait()
	harness.Check(t, admitted.is(1000-1))
	m.AwaitLog("refused a reader, since too many are connected", "reader=tool", "limit=1000")
	sub, err := first.SubscribeSync("ev.news")
	harness.Check(t, err)
	hears(t, m, first, sub)
	if strings.Contains(m.Log(), "whose key is no reader's") {
		t.Error("the log blames the key")
	}
	first.Close()
	harness.Await(t, "the place of that one", func() error { _, err := connect(); return err })
}

func TestPastTheConsumersOfReaders(t *testing.T) {
	harness.Heavy(t)
	m, connect := readersMaster(t)
	conn, err := connect()
	harness.Check(t, err)
	js, err := jetstream.NewWithDomain(conn, "natron", jetstream.WithDefaultTimeout(harness.Patience))
	harness.Check(t, err)
	add := func(name string) (jetstream.Consumer, error) {
		return js.CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{Durable: name, FilterSubject: "ev.news"})
	}
	for i := range 1000 {
		_, err := add(fmt.Sprint("c", i))
		harness.Check(t, err)
	}
	for _, name := range []string{"late", ""} { // the second is not durable
		_, err = add(name)
		harness.Check(t, harness.Holds(fmt.Sprint(err), "maximum consumers limit reached"))
	}
	harness.Check(t, errors.Join(js.DeleteConsumer(t.Context(), "EVENTS", "c0"), masterClient(t, m).Fire(t.Context(), "news", map[string]any{})))
	late, err := add("late")
	harness.Check(t, err)
	_, err = late.Next(jetstream.FetchMaxWait(harness.Patience))
	harness.Check(t, err)
}

func TestPastTheSubscriptionsOfAReader(t *testing.T) {
	t.Parallel()
	m, connect := readersMaster(t)
	conn, err := connect(nats.SyncQueueLen(1))
	harness.Check(t, err)
	subscribe := func(subject string) *nats.Subscription {
		sub, err := conn.SubscribeSync(subject)
		harness.Check(t, err)
		return sub
	}
	for i := range 10_000 - 1 {
		subscribe(fmt.Sprint("ev.quiet.", i))
	}
	last := subscribe("ev.news")
	harness.Check(t, errors.Join(conn.FlushTimeout(harness.Patience), conn.LastError()))
	subscribe("ev.more")
	hears(t, m, conn, last)
	harness.Check(t, harness.Holds(fmt.Sprint(conn.LastError()), "maximum subscriptions exceeded"))
	m.AwaitLog("refused a subscription", "limit=10000", "wildcard")
}

// earplugs is a dialer whose connection reads nothing more once they are in, until the test ends.
type earplugs struct {
	net.Conn
	t  *testing.T
	in atomic.Bool
}

func (e *earplugs) Dial(network, address string) (_ net.Conn, err error) {
	e.Conn, err = net.Dial(network, address)
	return e, err
}

func (e *earplugs) Read(p []byte) (int, error) {
	if e.in.Load() {
		<-e.t.Context().Done()
	}
	return e.Conn.Read(p)
}

func TestPastWhatWaitsForAListener(t *testing.T) {
	t.Parallel()
	// A listener is sent the event once for each of its subscriptions.
	stall := func(t *testing.T, copies int) (m *harness.Node, start time.Time) {
		m, connect := readersMaster(t)
		plugs := &earplugs{t: t}
		deaf, err := connect(nats.SetCustomDialer(plugs), nats.SyncQueueLen(1))
		harness.Check(t, err)
		for range copies {
			_, err = deaf.SubscribeSync("ev.large")
			harness.Check(t, err)
		}
		other, err := connect()
		harness.Check(t, errors.Join(err, deaf.FlushTimeout(harness.Patience)))
		sub, err := other.SubscribeSync("ev.news")
		harness.Check(t, err)
		plugs.in.Store(true)
		start = time.Now()
		harness.Check(t, masterClient(t, m).Fire(t.Context(), "large", map[string]any{"text": mib(1)[:512<<10]}))
		hears(t, m, other, sub)
		return m, start
	}
	leftAlone := func(m *harness.Node) {
		harness.Await(m.T, "one connection to be left", func() error {
			return m.Run("natron", "reader", "list", "--out=json").Is(0, `"connections": 1`)
		})
	}
	t.Run("bytes", func(t *testing.T) {
		m, _ := stall(t, 4000)
		m.AwaitLog("cut off a listener that stopped reading", "MaxPending of 67108864")
		leftAlone(m)
	})
	t.Run("time", func(t *testing.T) {
		harness.Slow(t)
		m, start := stall(t, 100)
		harness.AwaitLimit(t, "the end of a listener", start, 5*time.Second, func() error {
			return harness.Holds(m.Log(), "cut off a listener that stopped reading", "WriteDeadline of 5s")
		})
		leftAlone(m)
	})
}
