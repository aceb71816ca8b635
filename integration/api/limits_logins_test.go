package api

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func same[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: %v, want %v", what, got, want)
	}
	return nil
}

// heldLogins starts a site whose rest service counts the passwords that it is given, and admits one for each value sent to admit.
func heldLogins(t *testing.T) (s *site, asked *atomic.Int32, admit chan struct{}) {
	asked, admit = new(atomic.Int32), make(chan struct{})
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm() // or the end of the connection would go unnoticed
		asked.Add(1)
		select {
		case <-admit:
			_, _ = io.WriteString(w, "[]")
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(service.Close)
	return serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"  rest: {^url: '"+service.URL+"', ann: [test.ping]}\n"), ""), asked, admit
}

func TestPastThePasswordsBeingChecked(t *testing.T) {
	t.Parallel()
	s, asked, admit := heldLogins(t)
	token, replies := s.login("admin"), make(chan reply, 40)
	for range cap(replies) {
		go func() { replies <- s.tryLogin("rest", "ann", "word") }()
	}
	// A token needs no check, and is served meanwhile.
	harness.Await(t, "all logins to arrive", func() error { return s.get(token, "/stats").is(200, `"Current Requests": 41`) })
	for done := range cap(replies) {
		harness.Await(t, "the next check", func() error { return same("checks", int(asked.Load()), min(16+done, cap(replies))) })
		admit <- struct{}{}
		(<-replies).want(200)
	}
}

func TestPastTheTimesOfALogin(t *testing.T) {
	harness.Slow(t)
	s, asked, admit := heldLogins(t)
	start := time.Now()
	var failed, turnedAway atomic.Int32
	for range 16 + 40 {
		go func() {
			r := s.tryLogin("rest", "ann", "word")
			if r.is(503, "the rest login is out of order") == nil {
				failed.Add(1)
			} else if r.is(429, "16 other passwords are being checked", "try again") == nil {
				turnedAway.Add(1)
			}
		}()
	}
	some := func(count *atomic.Int32) func() error {
		return func() error { return same("some have ended", count.Load() > 0, true) }
	}
	harness.AwaitLimit(t, "the end of a wait", start, 25*time.Second, some(&turnedAway))
	harness.AwaitLimit(t, "the end of a check", start, 30*time.Second, some(&failed))
	harness.Await(t, "all answers", func() error { return same("answers", failed.Load()+turnedAway.Load(), 16+40) })
	harness.Check(t, same("failed logins", failed.Load(), asked.Load()))
	s.AwaitLog("cannot check a password", "login=rest", "not checked within 30s")
	close(admit)
	s.tryLogin("rest", "ann", "word").want(200)
}

func TestPastTheTokensOfAUser(t *testing.T) {
	harness.Slow(t)
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"    other: []\n"), "disable_ssl: True")
	other, oldest, lastToGo, firstToStay := s.login("other"), s.login("admin"), s.login("admin"), s.login("admin")
	var logins sync.WaitGroup
	for range 101 {
		logins.Go(func() {
			for range 99 {
				if err := s.tryLogin("sharedsecret", "admin", secret).is(200); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	logins.Wait()
	harness.Await(t, "the sweep", func() error { return s.get(lastToGo, "/stats").is(401, "was revoked") })
	s.get(oldest, "/stats").want(401)
	s.get(firstToStay, "/stats").want(200)
	s.get(other, "/stats").want(200)
	s.AwaitLog("too many tokens", "user=admin")
	awaitEvent(s.Node, "natron/audit/revoke", `"owner":"admin"`)
	harness.Check(t, same("tokens", strings.Count(s.Run("natron", "tokens").Want(0).Out, "admin"), 10_000))
	t.Log("CPU of the master:", s.CPU())
}

func TestPastTheRefusalsInTheAuditTrail(t *testing.T) {
	harness.Heavy(t)
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"    ann: [test.ping]\n    bob: [test.ping]\nbus: {max_size: 4}"), "")
	const share, tries = 4 << 20 / 16, 500
	ann, bob, long := s.login("ann"), s.login("bob"), strings.Repeat("n", 250)
	refuse := func(token string) {
		s.post(token, "/", `{"client": "runner", "fun": "test.arg"}`).want(401)
	}
	stored := func(part string) (count, bytes int) {
		for line := range strings.Lines(s.Run("natron", "events", "--all", "natron/audit/refused").Want(0).Out) {
			if strings.Contains(line, part) {
				count, bytes = count+1, bytes+len(line)
			}
		}
		return count, bytes
	}
	for i := range tries { // a new name gains a stranger nothing
		s.tryLogin("none", fmt.Sprint(long, i), "word").want(401)
	}
	for range 2 * tries {
		refuse(ann)
	}
	for sender, c := range map[string]struct {
		part  string
		tries int
	}{"unauthenticated clients": {`"claimed_user"`, tries}, "ann": {`"user":"ann"`, 2 * tries}} {
		s.AwaitLog("over its share of the store", `sender="refusals of `+sender)
		awaitEvent(s.Node, "natron/dropped", "refusals of "+sender)
		if count, bytes := stored(c.part); count == c.tries || bytes > share || bytes < share/4 {
			t.Errorf("%d of %d refusals of %s are stored, in %d bytes", count, c.tries, sender, bytes)
		}
	}
	refuse(bob)
	awaitEvent(s.Node, "natron/audit/refused", `"user":"bob"`)
	s.login("ann")
	harness.Check(t, same("logins in the trail", strings.Count(s.Run("natron", "events", "--all", "natron/audit/login").Want(0).Out, `"user":"ann"`), 2))
}
