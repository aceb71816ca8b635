package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// TestPastEachLimitUnderTheCaps keeps the default limits, and fills the largest body that they allow.
func TestPastEachLimitUnderTheCaps(t *testing.T) {
	t.Parallel()
	endless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat(" ", 1<<16))
		}
	}))
	defer endless.Close()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"  rest: {^url: '"+endless.URL+"', ann: [test.ping]}\n"), "")
	s.minion("web1")
	token := s.login("admin")
	fill := func(part string) string { return strings.Repeat(part, (1<<20-200)/len(part)) }
	const asJSON, asYAML = "application/json", "text/yaml"
	for name, c := range map[string]struct {
		path, kind, body string
		status           int
		want             string
	}{
		"body":          {"/", asJSON, fill(" ") + strings.Repeat(" ", 201), 413, "max_request_body_size"},
		"JSON nesting":  {"/", asJSON, fill("["), 400, "ested deeper"},
		"YAML nesting":  {"/", asYAML, fill("["), 400, "nested too deep"},
		"block nesting": {"/", asYAML, fill("- "), 400, "nested too deep"},
		"YAML aliases":  {"/", asYAML, harness.AliasBomb, 400, "too many aliases"},
		"aliased text":  {"/", asYAML, "a: &a " + fill("x") + "\nb: [*a, *a, *a, *a, *a]", 413, "aliases"},
		"digits":        {"/", asJSON, fill("9"), 400, "4300"},
		"commands":      {"/", asYAML, "[" + fill("{},") + "]", 400, "1000 commands"},
		"form fields":   {"/", formType, fill("a=1&"), 400, "over 10000 fields"},
		"target words":  {"/", asJSON, local(fill("a or ")+"a", "test.ping", ""), 400, "more than 100000 words"},
		"target levels": {"/", asJSON, local(strings.Repeat("( ", 50_000), "test.ping", ""), 400, "100"},
		"pattern":       {"/", asJSON, local("E@"+fill("a"), "test.ping", ""), 400, "invalid compound target"},
		"webhook tag":   {"/hook/" + strings.Repeat("t", 1001), asJSON, "{}", 400, "at most 1000 bytes"},
		"name":          {"/login", formType, "eauth=sharedsecret&password=p&username=" + fill("n"), 401, ""},
		"password":      {"/login", formType, "eauth=sharedsecret&username=admin&password=" + fill("p"), 401, ""},
		"rest service":  {"/login", formType, "eauth=rest&username=ann&password=p", 503, "out of order"},
	} {
		r := s.do("POST", c.path, c.body, tokenHeader, token, "Content-Type", c.kind)
		if err := r.is(c.status, c.want); err != nil || len(r.body) > 5000 {
			t.Errorf("%s: a reply of %d bytes: %v", name, len(r.body), err)
		}
	}
	awaitEvent(s.Node, "natron/audit/*", "a name needs 1 to 256 bytes")
	awaitEvent(s.Node, "natron/audit/*", "a password needs 1 to 4096 bytes")
	s.AwaitLog("at most 65536 bytes")
	s.post(token, "/", local("web1", "test.ping", "")).want(200, `"web1": true`)
}

// Parsed all at once, these bodies would take more than the cap.
func TestManyLargeBodiesAtOnce(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users), "")
	var requests sync.WaitGroup
	for range 12 {
		requests.Go(func() {
			if err := s.do("POST", "/run", "["+strings.Repeat("1,", 500_000)+"]", "Content-Type", "text/yaml").is(400, "1000 commands"); err != nil {
				t.Error(err)
			}
		})
	}
	requests.Wait()
}

func TestTooManyRequestsAndWebhooks(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"bus: {max_size: 16}"), "max_requests: 1")
	token := s.login("admin")
	hook := `"` + strings.Repeat("x", 300_000) + `"` // an event holds it twice, and a user's share is 1 MiB
	s.post(token, "/hook/a", hook).want(200)
	harness.Await(t, "the place of that request", func() error { return s.post(token, "/hook/a", hook).is(429) })

	go func() { // it holds the one place until the test ends, once it has got it
		for status := 503; status == 503; {
			status = s.post(token, "/", `{"client": "runner", "fun": "test.sleep", "s_time": 3600}`).status
		}
	}()
	harness.Await(t, "a refusal", func() error { return s.get(token, "/stats").is(503, "max_requests") })
}
