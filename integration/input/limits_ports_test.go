package input

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

// dialPort connects to one of the minions' ports, and does the handshake unless role is empty.
func dialPort(t *testing.T, m *harness.Node, port string, role zmtp.SocketType) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", m.Address+":"+port)
	harness.Check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	if role != "" {
		conn, err := zmtp.Open(socket, role, harness.Patience)
		if err == nil && role == zmtp.Sub {
			err = conn.Subscribe("")
		}
		harness.Check(t, errors.Join(err, socket.SetDeadline(time.Time{})))
	}
	return socket
}

// hungUp reads what has come, and returns nil if the master has closed the connection.
func hungUp(conn net.Conn) error {
	_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("it is open")
	}
	return nil
}

func masterClient(t *testing.T, m *harness.Node) *client.Client {
	t.Helper()
	c, err := client.Dial(m.Dir)
	harness.Check(t, err)
	t.Cleanup(c.Close)
	return c
}

// minionThat joins a simulated minion whose jobs go to run.
func minionThat(t *testing.T, m *harness.Node, id string, run func(job *value.Dict) any) *simulated.Minion {
	t.Helper()
	minion := simulated.New(id, m.Address+":"+harness.RetPort)
	minion.Run = run
	harness.Check(t, minion.SignIn(t.Context()))
	_, err := minion.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	m.AwaitPing(id)
	return minion
}

func TestPastEachTimeOfTheMinionsPorts(t *testing.T) {
	harness.Slow(t)
	m, _ := cappedMaster(t, "log_level: info", nil)
	start := time.Now()
	silent, deaf, stalled := dialPort(t, m, harness.RetPort, ""), dialPort(t, m, harness.PublishPort, zmtp.Sub), dialPort(t, m, harness.RetPort, zmtp.Req)
	_, err := stalled.Write(zmtp.Frame(nil, []byte("half a request"))[:10])
	harness.Check(t, err)
	harness.AwaitLimit(t, "the end of a handshake", start, 20*time.Second, func() error { return hungUp(silent) })
	harness.AwaitLimit(t, "the end of a subscriber", start, 35*time.Second, func() error { return hungUp(deaf) })
	m.AwaitLog("answers no heartbeat")
	harness.AwaitLimit(t, "the end of a request", start, time.Minute, func() error { return hungUp(stalled) })
	m.AwaitLog("stopped arriving")
}

func TestPastAMastersConnections(t *testing.T) {
	t.Parallel()
	m, _ := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{OpenFiles: 600}), "", nil)
	m.AwaitPing("web")
	var strangers []net.Conn
	for range 700 {
		strangers = append(strangers, dialPort(t, m, harness.RetPort, zmtp.Req))
	}
	m.AwaitLog("out of connections", "limit=344")
	harness.Check(t, hungUp(strangers[0]))
	if hungUp(strangers[699]) == nil {
		t.Error("the newest connection is closed")
	}
	minionThat(t, m, "late", nil)
}

// deafMinion joins a minion through a relay, and then takes its connection for jobs away from it.
func deafMinion(t *testing.T, m *harness.Node, id string) net.Conn {
	t.Helper()
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	defer relay.Close()
	far, minion := dialPort(t, m, harness.PublishPort, ""), simulated.New(id, m.Address+":"+harness.RetPort)
	var relaying sync.WaitGroup
	relaying.Go(func() {
		if near, err := relay.Accept(); err == nil {
			defer near.Close()
			go func() { _, _ = io.Copy(far, near) }()
			_, _ = io.Copy(near, far)
		}
	})
	harness.Check(t, minion.SignIn(t.Context()))
	_, err = minion.Subscribe(t.Context(), relay.Addr().String())
	harness.Check(t, err)
	m.AwaitPing(id)
	harness.Check(t, far.SetReadDeadline(time.Now()))
	relaying.Wait()
	harness.Check(t, far.SetReadDeadline(time.Time{}))
	return far
}

func TestPastWhatWaitsForASubscriber(t *testing.T) {
	harness.Heavy(t)
	for name, jobs := range map[string]struct {
		large, small int
		reason       string
	}{"bytes": {30, 0, "64 MiB wait"}, "count": {15, 2100, "2048 jobs"}, "time": {8, 0, "nothing for 30s"}} {
		t.Run(name, func(t *testing.T) {
			m, _ := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{CPUSeconds: 30}), unhurried, nil)
			c, deaf := masterClient(t, m), deafMinion(t, m, "deaf")
			for i := range jobs.large + jobs.small { // the large ones fill the socket
				_, _ = deaf.Write([]byte("\x04\x05\x04PONG")) // it is not to be closed as silent
				if i%200 == 199 {                             // nor for taking nothing
					_, _ = io.CopyN(io.Discard, deaf, 2<<20)
				}
				text := ""
				if i < jobs.large {
					text = mib(3)
				}
				_, err := c.Start(t.Context(), client.Job{Target: "deaf", Function: "test.echo", Args: []any{text}})
				harness.Check(t, err)
			}
			m.AwaitLog("closed a subscriber that has stopped reading", jobs.reason)
			closes(t, deaf, strings.NewReader(""))
		})
	}
}
