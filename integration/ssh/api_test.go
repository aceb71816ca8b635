package ssh

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestAPI(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "known_hosts_file: @DIR@/.ssh/known_hosts\nssh_config_file: @DIR@/none\nrosters: ['@DIR@/rosters']\nnetapi_enable_clients: [ssh]\n"+
		"sharedsecret: words\nexternal_auth: {sharedsecret: {admin: ['.*'], pinger: [test.ping], elsewhere: [{'db*': ['.*']}]}}", "web1:")
	d.Configure("api", "rest_cherrypy: {host: "+d.Address+", port: 18000, disable_ssl: True}")
	harness.Write(t, d.Dir, map[string]string{"rosters/other": "web2:"})
	d.Start()
	api := d.Command(t.Context(), "natron", "api")
	api.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Check(t, api.Start())
	defer func() { _ = api.Process.Kill(); _ = api.Wait() }()

	for _, c := range []struct {
		user, fields string
		status       int
		want         string
	}{
		{"pinger", `"fun": "test.ping"`, 200, `"id": "web1", "return": true, "retcode": 0`},
		{"pinger", `"fun": "test.ping", "raw_shell": true`, 401, "ssh._raw"},
		{"elsewhere", `"fun": "test.ping"`, 401, "Authorization error"},
		{"admin", `"fun": "echo", "arg": ["hi"], "raw_shell": true`, 200, `{"web1": {"stdout": "hi\n"`},
		{"admin", `"fun": "pillar.get", "kwarg": {"key": "secret"}, "roster_file": "other"`, 200, "second-s3cret"},
		{"admin", `"fun": "test.ping", "roster_file": "../roster"`, 503, "no folder of the master's option rosters"},
		{"admin", `"fun": "natron.bootstrap"`, 503, "only the salt-ssh command"},
	} {
		var reply *http.Response
		harness.Await(t, "the API", func() (err error) {
			body := `{"client": "ssh", "tgt": "*", "eauth": "sharedsecret", "password": "words", "username": "` + c.user + `", ` + c.fields + "}"
			reply, err = http.Post("http://"+d.Address+":18000/run", "application/json", strings.NewReader(body)) //nolint:bodyclose // below
			return err
		})
		text, _ := io.ReadAll(reply.Body)
		if reply.Body.Close(); reply.StatusCode != c.status || !strings.Contains(string(text), c.want) {
			t.Errorf("%s, %s: %d %s, want %d and %s", c.user, c.fields, reply.StatusCode, text, c.status, c.want)
		}
	}
	if h.logins() != 3 {
		t.Errorf("%d logins for three permitted commands", h.logins())
	}
}
