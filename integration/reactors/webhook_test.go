package reactors

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/bus/client"
	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestWebhookSink(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	var got loot
	var largest atomic.Int64
	down.Store(true)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("s3cret"))
		fmt.Fprintf(mac, "%s.%s", r.Header.Get("Natron-Timestamp"), body)
		var events []client.Event
		switch {
		case r.Header.Get("Natron-Signature") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) || r.Header.Get("X-Team") != "ops" || json.Unmarshal(body, &events) != nil:
			t.Errorf("a request has %v and %s", r.Header, body)
		case down.Load():
			http.Redirect(w, r, "/login", http.StatusFound)
		case strings.Contains(string(body), "my/poison"):
			w.WriteHeader(http.StatusBadRequest)
		default:
			largest.Store(max(largest.Load(), int64(len(events))))
			for _, e := range events {
				got.add(e.Tag + " " + string(e.Data))
			}
		}
	}))
	defer receiver.Close()
	m := newMaster(t, `
event_return: webhook
webhook: {url: '`+receiver.URL+`/t0ken', secret: s3cret, headers: {X-Team: ops}, batch: 20, tags: ['my/*', 'salt/run/*']}`, nil).start()
	sendEvents(t, m.simulate("web1", nil), numbered("my/n", 0, 50))
	m.Run("salt-run", "test.arg", "hunter2").Want(0)
	m.fire("my/poison")
	m.fire("my/last")
	m.AwaitRun(0, "answers 302 Found", "salt-run", "reactor.status")
	m.Stop()
	down.Store(false)
	m.start().await("natron/sink/refused", "my/poison", "400")
	harness.Await(t, "the last event", func() error { return harness.Holds(got.String(), "my/last", `"fun":"runner.test.arg"`) })
	for n := range 50 {
		equal(t, fmt.Sprint("copies of event ", n), strings.Count(got.String(), fmt.Sprintf(`my/n {"n":%d,`, n)), 1)
	}
	equal(t, "the largest batch", largest.Load(), 20)
	equal(t, "what must stay out", regexp.MustCompile("hunter2|t0ken|s3cret|salt/auth").FindString(got.String()+m.Log()), "")
}

func TestWebhookSinkWithATemplate(t *testing.T) {
	t.Parallel()
	bodies := make(chan string, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	}))
	defer receiver.Close()
	m := newMaster(t, `
event_return: webhook
webhook.url: `+receiver.URL+`
webhook.template: |
  {% if event.data.failed %}{"text": {{ (event.tag ~ ": " ~ event.data.failed) | json }}}{% endif %}`, nil).start()
	m.fire("my/fine")
	m.fire("my/job", "failed", `"web1"`)
	equal(t, "the message", <-bodies, `{"text": "my/job: \"web1\""}`)
}

func TestSyslogSink(t *testing.T) {
	t.Parallel()
	m := newMaster(t, `
event_return: syslog
event_return_whitelist: ['my/*']
master_job_cache: syslog
syslog.address: @DIR@/log.sock
syslog: {level: LOG_ERR, facility: LOG_DAEMON, tag: mysalt, options: [LOG_PID]}`, nil).start()
	m.fire("my/early", "text", "two\nlines")
	m.AwaitRun(0, "log.sock", "salt-run", "reactor.status")
	socket, err := net.ListenPacket("unixgram", m.Path("log.sock"))
	harness.Check(t, err)
	defer socket.Close()
	m.fire("my/large", "text", strings.Repeat("x", 1<<20))
	m.simulate("web1", nil)
	m.AwaitPing("web1")
	head := fmt.Sprintf(`<27>... .. ..:..:.. mysalt\[%d\]: `, m.Pid())
	var got string
	harness.Check(t, socket.SetReadDeadline(time.Now().Add(harness.Patience)))
	for _, want := range []string{`\{"tag": "my/early", "data": \{"text": "two\\nlines"`, `\{"tag": "my/large", .*x\.\.\.\n`, `\{.*"fun": "test.ping"`} {
		for buffer := make([]byte, 64<<10); !regexp.MustCompile(head + want).MatchString(got); {
			n, _, err := socket.ReadFrom(buffer)
			harness.Check(t, err)
			got += string(buffer[:n]) + "\n"
		}
	}
}
