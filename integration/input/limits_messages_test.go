package input

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

// replySize reads up to the body of a reply, past its empty envelope.
func replySize(conn net.Conn) (int, error) {
	var head [11]byte
	if _, err := io.ReadFull(conn, head[:4]); err != nil || head[2] == 0 {
		return int(head[3]), err
	}
	_, err := io.ReadFull(conn, head[4:])
	return int(binary.BigEndian.Uint64(head[3:])), err
}

// discardReply reads a whole reply, and keeps none of it.
func discardReply(conn net.Conn) (int, error) {
	size, err := replySize(conn)
	if err == nil {
		_, err = io.CopyN(io.Discard, conn, int64(size))
	}
	return size, err
}

// provedConn returns a connection on which a minion has made one request.
func provedConn(t *testing.T, m *harness.Node, minion *simulated.Minion) net.Conn {
	t.Helper()
	conn := dialPort(t, m, harness.RetPort, zmtp.Req)
	harness.Check(t, roundTrip(conn, minion.Message("_file_envs")))
	return conn
}

func roundTrip(conn net.Conn, message []byte) error {
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err := discardReply(conn)
	return errors.Join(err, conn.SetDeadline(time.Time{}))
}

func signedIn(t *testing.T, m *harness.Node, id string) *simulated.Minion {
	t.Helper()
	minion := simulated.New(id, m.Address+":"+harness.RetPort)
	harness.Check(t, minion.SignIn(t.Context()))
	return minion
}

func TestPastAllLargeRequests(t *testing.T) {
	harness.Heavy(t)
	m, minion := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{GiB: 2}), "", nil)
	request := zmtp.Frame(nil, []byte(mib(127)))
	unfinished, event := request[:len(request)-1], minion.Message("_minion_event", "tag", "large", "data", value.NewDict("text", mib(2)))
	var senders sync.WaitGroup
	var conns []net.Conn
	var taken tally
	stall := func(conn net.Conn) {
		conns = append(conns, conn)
		senders.Go(func() {
			if _, err := conn.Write(unfinished); err == nil {
				taken.Add(1)
			}
		})
	}

	for range 24 {
		stall(dialPort(t, m, harness.RetPort, zmtp.Req))
	}
	taken.await(t, "the strangers' half", 4)
	harness.Check(t, roundTrip(provedConn(t, m, minion), event))

	greedy := signedIn(t, m, "greedy")
	for range 24 {
		stall(provedConn(t, m, greedy))
	}
	taken.await(t, "one minion's half", 8)
	m.AwaitLog("fill its share", "in batches")
	m.AwaitPing("web")
	if n := taken.Load(); n != 8 {
		t.Errorf("%d requests of 127 MiB are in memory", n)
	}

	waiting := provedConn(t, m, minion)
	senders.Go(func() {
		if err := roundTrip(waiting, minion.Message("_minion_event", "tag", "large", "data", value.NewDict("text", mib(20)))); err != nil {
			t.Error("a request that had to wait:", err)
		}
	})
	for _, conn := range conns {
		_ = conn.Close()
	}
	senders.Wait()
}

func TestPastTheWaitForRoom(t *testing.T) {
	harness.Slow(t)
	m, _ := cappedMaster(t, "max_request_size: 512", nil)
	header := binary.BigEndian.AppendUint64([]byte{2}, 512<<20)
	start, conns := time.Now(), []net.Conn{dialPort(t, m, harness.RetPort, zmtp.Req), dialPort(t, m, harness.RetPort, zmtp.Req)}
	for _, conn := range conns {
		_, err := conn.Write(header)
		harness.Check(t, err)
	}
	harness.AwaitLimit(t, "the end of the wait", start, time.Minute, func() error {
		for _, conn := range conns {
			_ = conn.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
			_, _ = conn.Write(make([]byte, 128<<10)) // the one that has room is not to be closed as stalled
		}
		return harness.Holds(m.Log(), "stayed full for 1m0s")
	})
}

func TestManyLargeRequestsAtOnce(t *testing.T) {
	harness.Heavy(t)
	m, minion := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{GiB: 2, CPUSeconds: 30}), "", nil)
	request := minion.Message("_file_envs", "padding", mib(7))
	var senders sync.WaitGroup
	for range 300 {
		conn := dialPort(t, m, harness.RetPort, zmtp.Req)
		senders.Go(func() {
			if err := roundTrip(conn, request); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
}

func TestPastAllLargeReplies(t *testing.T) {
	harness.Heavy(t)
	const size = 60 // MiB, so four are one minion's share
	m, minion := masterOf(t, harness.Natron(t).Limited(t, harness.Caps{GiB: 2}), fmt.Sprint("file_buffer_size: ", size<<20), map[string]string{"states/large": mib(size), "states/small": ""})
	fetch := func(asker *simulated.Minion, name string) []byte {
		return asker.Message("_serve_file", "saltenv", "base", "path", name, "loc", 0)
	}
	ask := func(asker *simulated.Minion) net.Conn {
		conn := dialPort(t, m, harness.RetPort, zmtp.Req)
		_, err := conn.Write(fetch(asker, "large"))
		harness.Check(t, err)
		return conn
	}
	var unread []net.Conn
	hoard := func(id string) {
		deaf := signedIn(t, m, id)
		for i := range 12 {
			conn := ask(deaf)
			if _, err := replySize(conn); (err == nil) != (i < 4) {
				t.Fatalf("reply %d to a minion that reads none: %v", i+1, err)
			}
			unread = append(unread, conn)
		}
	}

	hoard("deaf")
	m.AwaitLog("left a request unanswered", "fill its share")
	harness.Check(t, roundTrip(provedConn(t, m, minion), fetch(minion, "large")))

	hoard("deafer")
	waiting := ask(minion)
	harness.Check(t, roundTrip(provedConn(t, m, minion), fetch(minion, "small")))
	for _, conn := range unread {
		_ = conn.Close()
	}
	if got, err := discardReply(waiting); got < size<<20 || err != nil {
		t.Errorf("a reply that had to wait has %d bytes: %v", got, err)
	}
}
