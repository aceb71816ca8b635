package api

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestPastTheJobsBeingPublished(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"timeout: 1"), "")
	s.minion("web1")
	harness.JoinMute(s.Node)
	token := s.login("admin")
	harness.PublishInTurns(t, 64, time.Second, func() (string, error) {
		r := s.post(token, "/", `{"client": "local_async", "tgt": "web1 or I@a:b", "tgt_type": "compound", "fun": "test.ping"}`)
		return jidPattern.FindString(r.body), r.is(200)
	})
}

// greet asks for the welcome on a connection, with so many bytes of further header.
func greet(conn net.Conn, padding int, patience time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(patience)) // a closed connection fails the write
	if _, err := io.WriteString(conn, headerStart+"X-Long: "+strings.Repeat("x", padding)+"\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return errors.Join(err, harness.Holds(string(body), "Welcome"))
}

func TestPastTheConnectionsAndTheirIdleTime(t *testing.T) {
	harness.Slow(t)
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users), "")
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", s.Address+":"+apiPort)
		harness.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return tls.Client(conn, &tls.Config{RootCAs: s.secure.RootCAs, ServerName: s.Address})
	}
	start, conns := time.Now(), make([]net.Conn, 1000+2000+2000)
	for i := range conns {
		conns[i] = dial()
		harness.Check(t, greet(conns[i], 60<<10, harness.Patience))
	}
	var answer error
	late, answered := dial(), make(chan struct{})
	go func() {
		defer close(answered)
		answer = greet(late, 0, 2*time.Minute+harness.Patience)
	}()
	harness.Await(t, "a line in the log", func() error {
		return harness.Holds(harness.Read(t, s.Path("api-console")), "further ones wait", "limit=5000")
	})
	harness.AwaitLimit(t, "the place of an idle connection", start, 2*time.Minute, func() error {
		select {
		case <-answered:
			return nil
		default:
			return errors.New("it waits")
		}
	})
	harness.Check(t, answer)
	_ = conns[0].SetDeadline(time.Now().Add(harness.Patience))
	if n, err := io.Copy(io.Discard, conns[0]); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("an idle connection is sent %d bytes, and ends with %v", n, err)
	}
}

func fields(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%x:\r\n", i)
	}
	return text.String()
}

const headerStart = "GET / HTTP/1.1\r\nHost: x\r\n"

func TestPastTheFieldsOfAHeader(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users), "")
	s.raw(true, headerStart+fields(199)+"\r\n").want(200)
	s.raw(true, headerStart+fields(200)+"\r\n").want(431, "200 fields")
	s.raw(true, headerStart+fields(9000)).want(431, "200 fields")
	s.raw(true, "POST /run HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 20000\r\n\r\n"+strings.Repeat("\n", 19997)+"[1]").want(400, "item 1")
}

// Read all at once, these headers would take more than the cap.
func TestManyUnfinishedHeaders(t *testing.T) {
	harness.Heavy(t)
	for name, rest := range map[string]string{"fields": fields(9000), "bytes": "X-Long: " + strings.Repeat("x", 63<<10)} {
		t.Run(name, func(t *testing.T) {
			s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users), "disable_ssl: True, header_timeout: 600")
			var conns []net.Conn
			for range 4990 {
				conn, err := net.Dial("tcp", s.Address+":"+apiPort)
				harness.Check(t, err)
				defer conn.Close()
				_, _ = io.WriteString(conn, headerStart+rest) // the refusal may come before all is sent
				conns = append(conns, conn)
			}
			s.get("", "/").want(200, "Welcome")
			large := headerStart + "X-Long: " + strings.Repeat("x", 20<<10) + "\r\n\r\n"
			if name == "bytes" {
				s.raw(false, large).want(503, "256 other headers of over 8 KiB", "try again")
			}
			for _, conn := range conns {
				_ = conn.Close()
			}
			harness.Await(t, "a place for a large header", func() error { return s.raw(false, large).is(200) })
		})
	}
}
