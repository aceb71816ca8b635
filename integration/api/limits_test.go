package api

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// raw sends bytes as they are, and reads one reply.
func (s *site) raw(secure bool, text string) reply {
	t := s.T
	t.Helper()
	conn, err := net.Dial("tcp", s.Address+":"+apiPort)
	harness.Check(t, err)
	defer conn.Close()
	if secure {
		conn = tls.Client(conn, &tls.Config{RootCAs: s.secure.RootCAs, ServerName: s.Address})
	}
	_, _ = io.WriteString(conn, text) // the refusal may come before all is sent
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	harness.Check(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return reply{t, fmt.Sprintf("%.60q", text), response.StatusCode, response.Header, string(body)}
}

func TestBadRequestsGetAStatusAndAReason(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users+"    other: [test.echo]\n    narrow: [test.ping]\n"),
		"max_request_body_size: 5000, header_timeout: 2, transfer_timeout: 2, max_streams: 3, max_streams_per_user: 2")
	s.minion("web1")
	s.AwaitPing("web1")
	token := s.login("admin")
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }

	s.post(token, "/", strings.Repeat(" ", 5001)).want(413, "max_request_body_size")
	s.raw(true, "POST /run HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2000\r\n"+strings.Repeat(" ", 0x2000)+"\r\n0\r\n\r\n").want(413)
	s.post(token, "/hook", nested(64)).want(200)
	s.post(token, "/hook", nested(65)).want(400, "nested deeper than 64")
	s.post(token, "/hook", nested(2400)).want(400, "ested deeper")
	s.do("POST", "/hook", nested(65), tokenHeader, token, "Content-Type", "text/yaml").want(400, "nested deeper than 64")
	s.do("POST", "/hook", "a: &a "+strings.Repeat("x", 2000)+"\nb: ["+strings.Repeat("*a, ", 50)+"]", tokenHeader, token, "Content-Type", "text/yaml").want(413, "aliases")
	s.post(token, "/", "\"\xff\"").want(400, "UTF-8")
	s.raw(true, "GET / HTTP/1.1\r\nHost: x\r\nX-Slow: ").want(408, "header_timeout")
	s.raw(true, "POST /run HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n[").want(408, "transfer_timeout")
	s.raw(true, "GET / HTTP/1.1\r\nHost: x\r\nX-Long: "+strings.Repeat("x", 80<<10)+"\r\n\r\n").want(431, "64 KiB")
	s.raw(true, "nonsense\r\n\r\n").want(400)
	s.raw(false, "GET / HTTP/1.1\r\nHost: x\r\n\r\n").want(400, "https://")

	for body, reason := range map[string]string{
		`[1]`: "item 1", `{"client": "local", "tgt": "(", "tgt_type": "pcre", "fun": "test.ping"}`: "invalid pcre target",
		`{"client": "local", "tgt": "*", "fun": "test.ping", "timeout": "soon"}`:    "timeout must be a number",
		`{"client": "local", "tgt": "*", "fun": "test.ping", "kwarg": [1]}`:         "kwarg must be a mapping",
		`{"client": "local", "tgt": "*", "fun": ["a.b", {}]}`:                       "list of names",
		`{"client": "local_batch", "tgt": "*", "fun": "test.ping", "batch": "few"}`: "Invalid batch data",
		`{"client": "runner", "fun": "manage.upp"}`:                                 "did you mean manage.up?",
	} {
		s.post(token, "/", body).want(400, reason)
	}
	s.post(token, "/", `{"client": "ssh", "tgt": "*", "fun": "test.ping"}`).want(503, "cannot read the roster")
	if note := s.post(token, "/", `{"client": "local", "tgt": "*", "fun": "state.apply", "test": true}`).want(200).header.Get("Natron-Note"); !strings.HasSuffix(note, ": test") {
		t.Errorf("an ignored field gave the note %q", note)
	}

	// A bad command stops those before it too. One that is refused on the way leaves the results so far in the reply.
	s.post(token, "/", "["+local("web1", "test.echo", `"never"`)+`, {"client": "local"}]`).want(400)
	s.get(token, "/jobs").want(200).lacks("never")
	s.post(s.login("narrow"), "/", "["+local("web1", "test.ping", "")+", "+local("web1", "cmd.run", "")+"]").want(401, `"done": [{"web1": true}]`)

	// A runner outlives the wait for it.
	jid := jidPattern.FindString(s.post(token, "/", `{"client": "runner", "fun": "test.sleep", "s_time": 1, "timeout": 0.1}`).want(504).body)
	harness.Await(t, "the runner's result", func() error { return s.get(token, "/jobs/"+jid).is(200, `"return": true`) })

	s.listen(token)
	s.listen(token)
	s.get(token, "/events").want(429, "max_streams_per_user")
	other := s.login("other")
	last := s.listen(other)
	s.get(other, "/events").want(503, "max_streams")
	last.stop()
	harness.Await(t, "the stream's place", func() error { return s.get(token, "/stats").is(200, `"Open Streams": 2`) })
	s.listen(other)
}

func TestFailedLoginsAreLimited(t *testing.T) {
	t.Parallel()
	s := serve(harness.NewMaster(t, harness.Capped(t), allClients+users), "")
	var tries sync.WaitGroup
	for range 10 {
		tries.Go(func() {
			if err := s.tryLogin("sharedsecret", "admin", "wrong").is(401); err != nil {
				t.Error(err)
			}
		})
	}
	tries.Wait()
	if limited := s.tryLogin("sharedsecret", "admin", secret).want(429, "too many logins"); limited.header.Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}
	s.do("POST", "/run", `{"client": "runner", "fun": "test.arg", "eauth": "sharedsecret", "username": "admin", "password": "`+secret+`"}`).want(429)
	s.login("other")
	s.from("127.0.0.2").login("admin")
}

func TestAnotherOriginCannotUseTheCookie(t *testing.T) {
	t.Parallel()
	const friend, stranger = "https://gui.example.com", "https://evil.example.com"
	s := startSite(t, users, "cors_origin: ['"+friend+"']")
	login := s.tryLogin("sharedsecret", "admin", secret).want(200)
	harness.Check(t, harness.Holds(login.header.Get("Set-Cookie"), "HttpOnly", "Secure"))
	token := login.header.Get(tokenHeader)
	for status, pages := range map[int][][]string{
		200: {{}, {"Origin", s.url}, {"Sec-Fetch-Site", "same-origin"}, {"Referer", s.url + "/app"}, {"Origin", friend, "Sec-Fetch-Site", "cross-site"}, {"User-Agent", "Mozilla/5.0 PowerShell/7"}},
		403: {
			{"Origin", stranger}, {"Origin", "null"}, {"Origin", "https://" + s.Address + ":1"}, {"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "cross-site"},
			{"Referer", stranger + "/"}, {"User-Agent", "Mozilla/5.0", "Accept-Language", "en"},
		},
	} {
		for _, page := range pages {
			page = append(page, "Cookie", "session_id="+token, "Content-Type", "text/plain")
			s.do("POST", "/", `{"client": "runner", "fun": "test.arg"}`, page...).want(status)
			s.do("GET", "/minions", "", page...).want(status)
		}
	}
	s.do("GET", "/events", "", "Cookie", "session_id="+token, "Origin", stranger).want(403)
	awaitEvent(s.Node, "natron/audit/refused", "another origin", "GET /events")

	// Such a page may use a token that it holds, but gets no cookie, and no leave to send one.
	s.do("GET", "/stats", "", tokenHeader, token, "Origin", stranger).want(200)
	foreign := s.do("POST", "/login", `{"eauth": "sharedsecret", "username": "admin", "password": "`+secret+`"}`, "Origin", stranger).want(200)
	lacks(t, "the header", fmt.Sprint(foreign.header), "Set-Cookie", "Allow-Credentials")
	harness.Check(t, harness.Holds(fmt.Sprint(s.do("OPTIONS", "/", "", "Origin", friend).want(200).header), "Allow-Credentials:[true]", "Allow-Origin:["+friend+"]", tokenHeader))
}

func TestSettingsOfRestCherrypy(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "netapi_enable_clients: [wheel]\n"+users+"    other: []\n")
	harness.Write(t, m.Dir, map[string]string{"gui/index.html": "<p>the app", "gui/static/a/b.js": "the script"})
	s := serve(m, "disable_ssl: True, root_prefix: /salt/api/, webhook_url: /in, webhook_disable_auth: True, app: '@DIR@/gui/index.html', static: '@DIR@/gui/static', "+
		"authorized_ips: [127.0.0.1, 127.0.0.2/31], api_acl: {users: {admin: [127.0.0.1], '*': ['*']}}")
	s.get("", "/login").want(404)
	s.url += "/salt/api"
	token := s.login("admin")
	s.from("127.0.0.4").get("", "/").want(403, "Bad IP")
	s.from("127.0.0.2").tryLogin("sharedsecret", "admin", secret).want(401, "api_acl")
	s.from("127.0.0.2").get(token, "/stats").want(401, "api_acl")
	s.from("127.0.0.2").login("other")
	s.get(token, "/minions").want(400, "Client disabled: 'local'")
	s.get(token, "/jobs/").want(400, "Client disabled: 'runner'")

	s.get("", "").want(200, "Welcome")
	s.do("GET", "/", "", "Accept", "text/html,*/*;q=0.8").want(200, "the app")
	s.get("", "/app/deep/link").want(200, "the app")
	harness.Check(t, harness.Holds(s.get("", "/static/a/b.js").want(200, "the script").header.Get("Content-Type"), "javascript"))
	for _, path := range []string{"/static/a", "/static/none.txt", "/static/../../master", "/static/%2e%2e/%2e%2e/master", "/static/a%2f..%2f..%2f..%2fmaster", "/static//etc/passwd", "/hook/a"} {
		s.get("", path).want(404)
	}

	s.do("POST", "/in/my%20app/done", "a=1&a=2&b=x", "Content-Type", formType, "X-Hub-Signature", "sha1=abc").want(200, `{"success": true}`)
	awaitEvent(m, "salt/netapi/hook/my app/done", `"body":"a=1&a=2&b=x"`, `"post":{"a":["1","2"],"b":"x"}`, `"X-Hub-Signature":"sha1=abc"`, `"Remote-Addr":"127.0.0.1"`)

	const newKey = "mid=new1&eauth=sharedsecret&username=admin&password=" + secret
	archive := tar.NewReader(strings.NewReader(s.do("POST", "/keys", newKey, "Content-Type", formType).want(200).body))
	for _, want := range [][2]string{{"minion.pub", "PUBLIC KEY"}, {"minion.pem", "PRIVATE KEY"}} {
		header, err := archive.Next()
		harness.Check(t, err)
		text, _ := io.ReadAll(archive)
		harness.Check(t, harness.Holds(header.Name+string(text), want[:]...))
	}
	s.do("POST", "/keys", newKey, "Content-Type", formType).want(409)
	s.get(token, "/keys").want(200, `"minions": ["new1"]`)
	awaitEvent(m, "natron/audit/key", `"user":"admin"`, `"from":"127.0.0.1"`, `"new1":"`)
	lacks(t, "the events", m.Run("natron", "events", "--all").Want(0).Out, "PRIVATE KEY")
}

func TestNoPasswordOrTokenIsKept(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"log_level: trace\n", "log_access_file: '@DIR@/access.log'")
	s.minion("web1")
	s.AwaitPing("web1")
	const wrong, password = "wr0ng-h0rse", `"eauth": "sharedsecret", "username": "admin", "password": "` + secret + `"`
	token, spent := s.login("admin"), s.login("admin")
	s.tryLogin("sharedsecret", "admin", wrong).want(401)
	for _, command := range []string{`"local", "tgt": "*", "fun": "test.arg"`, `"runner", "fun": "test.arg"`, `"wheel", "fun": "config.values"`, `"wheel_async", "fun": "key.list_all"`} {
		s.do("POST", "/run", `[{"client": `+command+`, `+password+`}, {"client": `+command+`, "token": "`+token+`"}]`).want(200).lacks(secret, token)
		s.post(token, "/", `{"client": `+command+`, `+password+`}`).want(200).lacks(secret, token)
	}
	s.post(token, "/", `{"client": "runner", "fun": "auth.mk_token", "kwarg": {`+password+`}}`).want(200, `"name": "admin"`)
	s.Run("salt-run", "auth.mk_token", "eauth=sharedsecret", "username=admin", "password="+secret).Want(0, "token:")
	s.Run("salt-run", "auth.del_token", spent).Want(0, "True")
	s.get(spent, "/stats").want(401)
	s.do("POST", "/hook/a", "{}", tokenHeader, token, "Cookie", "session_id="+token).want(200)
	s.get(token, "/events?token="+token).want(400)
	s.get("", "/ws/"+token).want(404)
	s.do("POST", "/login", `{`+password+` broken`).want(400).lacks(secret)
	s.do("POST", "/login", "password: *"+secret, "Content-Type", "text/yaml").want(400).lacks(secret)
	s.Run("salt", "-a", "sharedsecret", "--username", "admin", "--password", secret, "web1", "test.ping").Want(0)
	awaitEvent(s.Node, "natron/audit/job", "test.ping", `"from":"uid `, "sharedsecret")
	s.Stop()

	harness.Check(t, harness.Holds(harness.Read(t, s.Path("access.log")), `127.0.0.1 - "admin" [`, `"POST /hook/a HTTP/1.1" 200`))
	stored := false
	harness.Check(t, filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.HasSuffix(path, ".conf") {
			return err
		}
		text, err := os.ReadFile(path)
		stored = stored || bytes.Contains(text, []byte("salt/netapi/hook/a")) && strings.HasPrefix(path, s.Path("cache"))
		lacks(t, path, string(text), secret, wrong, token, spent)
		return err
	}))
	if !stored {
		t.Error("the store could not be read, so nothing was checked")
	}
}

func TestLimitByIDHoldsWhateverAMinionClaims(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    web: [{'web*': ['.*']}]\n", "")
	web1, _, db1 := s.fleet()
	token := s.login("web")
	// The master's copy of its grains is out of date, so the master does not expect it, and it would judge that it matches.
	liar := s.signIn("db2", "role", "db", "host", "web9")
	liar.Grains.Set("role", "web")
	s.subscribe(liar)
	s.AwaitPing("db2")
	for _, target := range []string{"G@role:web", "G@role:web and not G@role:db"} {
		jid := jidPattern.FindString(s.post(token, "/", `{"client": "local", "tgt": "`+target+`", "tgt_type": "compound", "fun": "cmd.run", "full_return": true}`).want(200).lacks("db").body)
		s.AwaitPing("db1", "db2") // they have now had all that was sent to them before
		if web1.Runs(jid) != 1 || liar.Runs(jid)+db1.Runs(jid) != 0 {
			t.Errorf("%s ran %d times on web1, and %d times on the others", target, web1.Runs(jid), liar.Runs(jid)+db1.Runs(jid))
		}
	}
	unlimited := s.run("-G", "role:web", "cmd.run")
	harness.Await(t, "the minion to run root's job on that target", func() error { return s.Run("salt-run", "jobs.lookup_jid", unlimited).Is(0, "db2") })
	s.post(token, "/", local("G@host:web9", "cmd.run", "")).want(401)
}

func TestBadSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "")
	grants := func(list string) string { return "external_auth: {auto: {ann: " + list + "}}" }
	for options, reason := range map[string]string{
		grants("['*']"):                                        "write .* for everything",
		grants("test.ping"):                                    "needs a list of grants",
		grants("[{'web*': [a], 'db*': [b]}]"):                  "2 targets in one entry",
		grants("[{'web* and': [a]}]"):                          "invalid compound target",
		grants("[{'N@none': [a]}]"):                            "none",
		grants("[{'*': [{cmd.run: {arg: [ls]}}]}]"):            "must have a list args",
		grants("[{'*': [{cmd.run: {args: ['(']}}]}]"):          "not a regular expression",
		grants("[{'*': ['@wheel']}]"):                          "an entry of its own",
		grants("['@jobs.list_jobs']"):                          "names no module",
		grants("[{'ldap(OU=a)': [b]}]"):                        "does not look up",
		grants("[~]"):                                          "not a pattern for functions",
		"publisher_acl: {ann: [[a]]}":                          "publisher_acl cannot be read at 'ann'",
		"peer: {'*': [a]}":                                     "not a regular expression",
		"external_auth: {yubico: {ann: [a]}}":                  "yubico, which Natron does not have",
		"external_auth: {sharedsecret: {ann: [a]}}":            "sharedsecret is not set",
		"external_auth: {file: {ann: [a]}}":                    "needs ^filename",
		"external_auth: {file: {^filename: a, ^hashtyp: md5}}": "^hashtyp",
		"external_auth: {rest: {ann: [a]}}":                    "needs ^url",
		"external_auth: {ldap: {}}\nauth.ldap.binddn: cn=x":    "must hold {{ username }}",
		"eauth_acl_module: django":                             "not supported",
		"external_auth: {ldap: {}}\nauth.ldap.anonymous: True\nauth.ldap.auth_by_group_membership_only: True": "would check no password",
	} {
		m.Configure("test", options)
		m.Run("salt-master").Want(1, "test.conf:", reason)
	}
	for options, reason := range map[string]string{
		"":                         "rest_cherrypy:port must be set",
		"rest_cherrypy: {port: 1}": "needs ssl_crt and ssl_key",
		"rest_tornado: {port: 1}":  "rest_tornado is not served",
		"rest_cherrypy: {port: 1, ssl_crt: /no/a, ssl_key: /no/b}": "ssl_crt cannot be read",
		"rest_cherrypy: {port: 1, cors_origin: ['*']}":             "name each origin in full",
		"rest_cherrypy: {port: 1, authorized_ips: [localhost]}":    "no address",
		"rest_cherrypy: {port: 1, api_acl: {ann: [127.0.0.1]}}":    "takes only users",
		"rest_cherrypy: {port: 1}\nnetapi_enable_clients: [loacl]": "loacl, which is no client",
	} {
		m.Configure("test", options)
		m.Run("natron", "api").Want(1, reason)
	}
}
