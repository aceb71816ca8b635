package input

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const anyPassword = "external_auth: {auto: {ann: [test.ping]}}\n"

// pingAsAnn goes through the guests' socket, as every command with a login does.
func pingAsAnn(m *harness.Node) harness.Result {
	return m.Type("ann\nword\n", "salt", "-a", "auto", "web", "test.ping")
}

// dialAs connects to the guests' socket as a user, which need not have an account.
func dialAs(t *testing.T, m *harness.Node, uid int) net.Conn {
	t.Helper()
	become := func(uid int) { // this thread alone
		if _, _, fault := syscall.RawSyscall(syscall.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); fault != 0 {
			t.Skip("this needs root: ", fault)
		}
	}
	harness.Check(t, os.Chmod(m.Dir, 0o755))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer become(os.Geteuid())
	become(uid)
	conn, err := net.Dial("unix", m.Path("run/"+usersocket.UserSocketName))
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// guestRequest returns a request that is refused, since nothing serves it.
func guestRequest(body string) []byte {
	request := wire.MarshalModern(value.NewDict("ID", 1, "Name", strings.Repeat("n", 100), "Body", value.Bytes(body)))
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...)
}

// seated is dialAs for a connection that the master must serve.
func seated(t *testing.T, m *harness.Node, uid int) net.Conn {
	t.Helper()
	conn, reply := dialAs(t, m, uid), make([]byte, 1000)
	_, err := conn.Write(guestRequest(""))
	harness.Check(t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(harness.Patience))))
	n, err := conn.Read(reply)
	harness.Check(t, errors.Join(err, harness.Holds(string(reply[:n]), "is for root")))
	return conn
}

func TestPastTheConnectionsOfCommands(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, anyPassword, nil)
	m.AwaitPing("web")
	var own []net.Conn
	for range 64 {
		own = append(own, seated(t, m, os.Geteuid()))
	}
	pingAsAnn(m).Refusal(1, "64 commands of this user are connected", "try again")
	m.AwaitLog("too many are open", "64 commands of this user")

	for i := range 1024 - 64 {
		seated(t, m, 60000+i/60)
	}
	closes(t, dialAs(t, m, 61000), strings.NewReader(""))
	m.AwaitLog("1024 commands of unprivileged users are connected", "uid=61000")
	m.AwaitPing("web")

	harness.Check(t, own[0].Close())
	harness.Await(t, "the place of that one", func() error { return pingAsAnn(m).Is(0, "True") })
}

// Read all at once, these requests would take more than the cap.
func TestManyLargeRequestsOfCommands(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, anyPassword, nil)
	m.AwaitPing("web")
	request := guestRequest(strings.Repeat("x", store.MaxRecord-1000))
	var sent tally
	for i := range 3 * 64 {
		conn := dialAs(t, m, 60000+i%3)
		go func() {
			if _, err := conn.Write(request[:len(request)-1]); err == nil {
				sent.Add(1)
			}
		}()
	}
	sent.await(t, "four requests of each user to be read", 3*4)
	pingAsAnn(m).Want(0, "True")
	harness.Check(t, sent.is(3*4))
}

func TestPastTheTimesOfACommand(t *testing.T) {
	harness.Slow(t)
	m, _ := cappedMaster(t, anyPassword, nil)
	m.AwaitPing("web")
	start, deaf, stalled, idle := time.Now(), seated(t, m, os.Geteuid()), seated(t, m, os.Geteuid()), seated(t, m, os.Geteuid())
	go deaf.Write([]byte(strings.Repeat(string(guestRequest("")), 20_000))) //nolint:errcheck // it is cut off
	_, err := stalled.Write(guestRequest("")[:10])
	harness.Check(t, err)
	pingAsAnn(m).Want(0, "True")
	harness.AwaitLimit(t, "the end of either", start, time.Minute, func() error { return harness.Holds(m.Log(), "closed a command's connection") })
	m.AwaitLog("has not read a reply within 1m0s", "has not sent all of a request within 1m0s")
	closes(t, deaf, strings.NewReader(""))
	closes(t, stalled, strings.NewReader(""))
	if hungUp(idle) == nil {
		t.Error("a command that only waits is cut off")
	}
}

func dialEvents(t *testing.T, m *harness.Node) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", m.Path("run/master_event_pub.ipc"))
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestPastTheTimeOfAnEventSocketsReader(t *testing.T) {
	harness.Slow(t)
	m, _ := cappedMaster(t, "", nil)
	m.AwaitPing("web")
	deaf, slow, c := dialEvents(t, m), dialEvents(t, m), masterClient(t, m)
	m.AwaitPing("web") // both are accepted by now
	start := time.Now()
	for range 20 {
		harness.Check(t, c.Fire(t.Context(), "large", map[string]any{"text": mib(1)}))
	}
	harness.Check(t, c.Fire(t.Context(), "the last", map[string]any{}))
	var taken strings.Builder
	take := func() error {
		piece := make([]byte, 64<<10)
		n, err := slow.Read(piece)
		harness.Check(t, err)
		taken.Write(piece[:n])
		return harness.Holds(taken.String()[max(0, taken.Len()-n-10):], "the last")
	}
	harness.Check(t, slow.SetDeadline(start.Add(time.Minute+harness.Patience)))
	harness.AwaitLimit(t, "the end of a reader", start, time.Minute, func() error {
		_ = take() // at this pace one event takes most of the minute
		return harness.Holds(m.Log(), "has read nothing for 1m0s")
	})
	closes(t, deaf, strings.NewReader(""))
	for missing := take(); missing != nil; {
		missing = take()
	}
	if got := strings.Count(taken.String(), "large\n\n"); got != 20 {
		t.Errorf("a slow reader gets %d of 20 events", got)
	}
}

// With a copy for each reader, this event would take more than the cap.
func TestALargeEventForManyReadersOfTheSocket(t *testing.T) {
	t.Parallel()
	m, _ := cappedMaster(t, "", nil)
	m.AwaitPing("web")
	readers := make([]net.Conn, 512)
	for i := range readers {
		readers[i] = dialEvents(t, m)
	}
	closes(t, dialEvents(t, m), strings.NewReader("")) // so all before it are accepted
	harness.Check(t, masterClient(t, m).Fire(t.Context(), "large", map[string]any{"text": mib(3)}))
	for _, reader := range readers {
		harness.Check(t, reader.SetReadDeadline(time.Now().Add(harness.Patience)))
		_, err := io.CopyN(io.Discard, reader, 64<<10)
		harness.Check(t, err)
	}
}

// Made all at once, these replies would take more than the cap.
func TestManyLargeRepliesToACommand(t *testing.T) {
	harness.Heavy(t)
	m, _ := cappedMaster(t, "external_auth: {auto: {ann: ['.*', '@runner', '@wheel', '@jobs']}}", nil)
	minionThat(t, m, "loud", func(*value.Dict) any { return mib(1) })
	conn, err := usersocket.DialUser(m.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	_, err = usersocket.Greet.Call(t.Context(), conn, subject.Credentials{Login: "auto", User: "ann", Password: "word"})
	harness.Check(t, err)
	job, err := subject.Publish.Call(t.Context(), conn, subject.JobRequest{Target: subject.ListTarget([]string{"loud"}), Function: wire.Marshal("test.echo")})
	harness.Check(t, err)
	_, err = subject.Follow.Call(t.Context(), conn, subject.FollowRequest{JID: job.JID, Timeout: time.Minute})
	harness.Check(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var answered tally
	for range 500 {
		go func() {
			if page, _ := subject.Follow.Call(ctx, conn, subject.FollowRequest{JID: job.JID}); len(page.Events) == 1 {
				answered.Add(1)
			}
		}()
		go func() {
			if page, _ := subject.ReplayEvents.Call(ctx, conn, subject.ReplayQuery{Tags: []string{"*/ret/loud"}}); len(page.Events) > 0 {
				answered.Add(1)
			}
		}()
	}
	answered.await(t, "all replies", 2*500)
}
