package input

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// scrape returns the status and the body, or the error.
func scrape(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.Status + "\n" + string(body)
}

func TestPastTheConnectionsOfTheMetricsPort(t *testing.T) {
	harness.Slow(t)
	address := harness.Address() + ":19450"
	cappedMaster(t, "metrics_listen: "+address, nil)
	ask := func() net.Conn {
		conn, err := net.Dial("tcp", address)
		harness.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
		harness.Check(t, err)
		return conn
	}
	answered := func(conn net.Conn, patience time.Duration) error {
		_ = conn.SetReadDeadline(time.Now().Add(patience))
		line, err := bufio.NewReader(conn).ReadString('\n')
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		harness.Check(t, harness.Holds(line, "200 OK"))
		return nil
	}
	start, first := time.Now(), ask()
	for range 64 - 1 {
		harness.Check(t, answered(ask(), harness.Patience))
	}
	late, served := ask(), false
	harness.AwaitLimit(t, "the place of an idle connection", start, 10*time.Second, func() error {
		if served = served || answered(late, 50*time.Millisecond) == nil; !served {
			return errors.New("it waits")
		}
		return nil
	})
	closes(t, first, strings.NewReader(""))
}

func TestPastTheScrapesAndTheirTime(t *testing.T) {
	t.Parallel()
	store, err := server.NewServer(&server.Options{
		Host: harness.Address(), Port: 14222, NoSigs: true, NoLog: true, JetStream: true, StoreDir: t.TempDir(), MaxPayload: 8 << 20, JetStreamMaxStore: 1 << 40,
	})
	harness.Check(t, err)
	store.Start()
	t.Cleanup(store.Shutdown)
	if !store.ReadyForConnections(harness.Patience) {
		t.Fatal("the store does not start")
	}
	address := harness.Address() + ":19450"
	m, _ := cappedMaster(t, fmt.Sprintf("metrics_listen: %s\nbus: {store_url: '%s'}", address, store.ClientURL()), nil)
	url := "http://" + address + "/metrics"
	harness.Await(t, "a whole scrape", func() error { return harness.Holds(scrape(url), "natron_store_bytes{") })

	// From here on, the store does not tell a stream's size.
	const question = "$JS.API.STREAM.INFO.STATE"
	void, err := nats.Connect(store.ClientURL())
	harness.Check(t, err)
	defer void.Close()
	_, err = void.SubscribeSync("void")
	harness.Check(t, errors.Join(err, void.Flush(), store.GlobalAccount().AddMapping(question, "void")))

	harness.Await(t, "four scrapes at once", func() error {
		start, replies, served := time.Now(), make(chan string), 0
		for range 6 {
			go func() { replies <- scrape(url) }()
		}
		for range 6 {
			reply := <-replies
			if harness.Holds(reply, "503 Service Unavailable", "too many scrapes are under way") == nil {
				continue
			}
			served++
			harness.Check(t, harness.Holds(reply, "200 OK", "natron_minions_connected ", "natron_store_limit_bytes "))
			if took := time.Since(start); took < 3*time.Second || strings.Contains(reply, `natron_store_bytes{stream="STATE"}`) {
				t.Errorf("after %v, a scrape has:\n%s", took, reply)
			}
		}
		if served != 4 { // on a busy machine, one may have come after the end of another
			return fmt.Errorf("%d are served", served)
		}
		return nil
	})
	m.AwaitLog("left metrics out of a scrape", "of=store", "within 3s")
	store.GlobalAccount().RemoveMapping(question)
	harness.Check(t, harness.Holds(scrape(url), `natron_store_bytes{stream="STATE"}`))
}
