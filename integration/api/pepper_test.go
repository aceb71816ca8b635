package api

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestPepper(t *testing.T) {
	t.Parallel()
	pepper, err := exec.LookPath("salt-pepper")
	if err != nil {
		t.Skip("this needs Debian's salt-pepper")
	}
	s := startSite(t, users+"    narrow: [{'web*': [test.ping]}]\n", "")
	s.fleet()
	harness.NewMinion(t, harness.Natron(t), "real", "", s.Node).Start()
	s.AwaitPing("real")
	home := t.TempDir()
	want := func(status int, user, password, line string, parts ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), pepper, append([]string{"--non-interactive"}, strings.Fields(line)...)...)
		cmd.Env = append(os.Environ(), "HOME="+home, "SSL_CERT_FILE="+s.Path("cert.pem"), "no_proxy=*",
			"SALTAPI_URL="+s.url, "SALTAPI_EAUTH=sharedsecret", "SALTAPI_USER="+user, "SALTAPI_PASS="+password)
		out, err := cmd.CombinedOutput()
		if text := strings.Join(strings.Fields(string(out)), " "); cmd.ProcessState.ExitCode() != status || harness.Holds(text, parts...) != nil {
			t.Errorf("pepper %s: %v, want status %d and %q:\n%s", line, err, status, parts, out)
		}
	}
	want(0, "admin", secret, "* test.ping", `{ "return": [ { "db1": true, "real": true, "web1": true, "web2": true } ] }`)
	want(0, "admin", secret, "real test.arg one n=2", `"args": [ "one" ]`, `"n": 2`)
	want(0, "admin", secret, "-G role:web --batch 1 test.ping", `{ "web1": true }, { "web2": true }`)
	want(0, "admin", secret, "--client local_async web1 test.ping", `"minions": [ "web1" ]`)
	want(0, "admin", secret, "--fail-if-incomplete db1 test.ping", "db1: True", "Failed: []")
	want(0, "admin", secret, "--client runner manage.up", `[ "db1", "real", "web1", "web2" ]`)
	want(0, "admin", secret, "--client wheel key.list match=acc", `"minions": [ "db1", "real", "web1", "web2" ]`)
	want(0, "admin", secret, "--run-uri web1 test.ping", `"web1": true`)
	want(1, "admin", "wrong", "web1 test.ping", "Authentication denied")
	want(0, "narrow", secret, "-T web1 test.ping", `"web1": true`)
	want(0, "narrow", "kept-token", "-T web2 test.ping", `"web2": true`)
	want(1, "narrow", secret, "db1 test.ping", "Authentication denied")
}
