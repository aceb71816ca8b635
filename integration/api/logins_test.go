package api

import (
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-ldap/ldap/v3"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// login is an attempt, and the status and the part of the reply that it must get.
type login struct {
	user, password string
	status         int
	part           string
}

// try makes the attempts side by side, since each failure is slowed.
func (s *site) try(kind string, logins ...login) {
	s.T.Helper()
	var tries sync.WaitGroup
	for _, l := range logins {
		tries.Go(func() {
			if err := s.tryLogin(kind, l.user, l.password).is(l.status, l.part); err != nil {
				s.T.Error(err)
			}
		})
	}
	tries.Wait()
}

// restart starts the master again with other options.
func (s *site) restart(options string) {
	s.Stop()
	s.Configure("test", options)
	s.Start()
	harness.Await(s.T, "the API to reach the master", func() error { return s.get("none", "/stats").is(401) })
}

// These are of the password "opensesame".
const (
	sha512Crypt = "$6$natron$gWYmxvGkcqcWBmD8wPw7XzjVT5lrCtYOX6yWuKzjRsxz5HZTQ752yFrWQ2sM5s5nMMYPA6A9HwUvwgfabBcS3/"
	bcrypt      = "$2y$04$natronnatronnatronnatuh4Dt0Y8CfMNngG1cMR02eLw4NkpIoTq"
	apr1        = "$apr1$natron$0xwSj5hm/RrKuqqcwV.lH/"
)

func TestFileLogin(t *testing.T) {
	t.Parallel()
	options := func(settings string) string {
		return "external_auth: {file: {^filename: '@DIR@/passwords', " + settings + " '*': [test.ping]}}"
	}
	s := startSite(t, options(""), "")
	write := func(text string) { harness.Write(t, s.Dir, map[string]string{"passwords": text}) }
	s.try("file", login{"ann", "a", 503, "out of order"})
	write("\ufeffann:one\r\n\r\n#bob:two\r\ncy:\r\ndee\r\n")
	s.try("file", login{"ann", "one", 200, `"perms": ["test.ping"]`}, login{"ann", "on", 401, ""}, login{"Ann", "one", 401, ""},
		login{"#bob", "two", 401, ""}, login{"cy", "", 401, ""}, login{"dee", "x", 503, ""})
	s.AwaitLog("passwords:5 has no field 2")

	hash := fmt.Sprintf("%x", sha256.Sum256([]byte("one")))
	write(hash + "|x|ann\n")
	s.restart(options("^hashtype: sha256, ^field_separator: '|', ^username_field: 3, ^password_field: 1,"))
	s.try("file", login{"ann", "one", 200, ""}, login{"ann", hash, 401, ""})

	write("ann:" + apr1 + "\nbob:" + sha512Crypt + "\ncy:" + bcrypt + "\ndes:rqXexS6ZhobKA\n")
	s.restart(options("^filetype: htpasswd,"))
	s.try("file", login{"ann", "opensesame", 200, ""}, login{"bob", "opensesame", 200, ""}, login{"cy", "opensesame", 200, ""},
		login{"ann", apr1, 401, ""}, login{"cy", "wrong", 401, ""}, login{"des", "rqXexS6ZhobKA", 503, ""})

	write(fmt.Sprintf("ann:other:%x\nann:salt:%x\n", md5.Sum([]byte("ann:other:two")), md5.Sum([]byte("ann:salt:one"))))
	s.restart(options("^filetype: htdigest, ^realm: salt,"))
	s.try("file", login{"ann", "one", 200, ""}, login{"ann", "two", 401, ""})
}

func TestRESTLogin(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := r.PostFormValue("username"); {
		case r.URL.Path == "/welcome":
			fmt.Fprint(w, "[]")
		case name == "moved":
			http.Redirect(w, r, "/welcome", http.StatusFound)
		case name == "crash":
			w.WriteHeader(http.StatusBadGateway)
		case r.PostFormValue("password") != "p&ss=word":
			w.WriteHeader(http.StatusForbidden)
		default:
			fmt.Fprint(w, map[string]string{"ann": `[{"@runner": ["test.arg"]}]`, "bob": `{"bob": null}`, "html": "<p>Log in", "bad": `["("]`}[name])
		}
	}))
	defer service.Close()
	options := allClients + "external_auth: {rest: {^url: '" + service.URL + "', ann: [test.ping], '*': [test.echo]}}\n"
	s := startSite(t, options[len(allClients):], "")
	const password, call = "p&ss=word", `{"client": "runner", "fun": "test.arg"`
	s.try("rest", login{"ann", password, 200, `"perms": ["test.ping"]`}, login{"bob", password, 200, `"perms": ["test.echo"]`}, login{"ann", "wrong", 401, ""},
		login{"moved", password, 401, ""}, login{"crash", password, 503, ""}, login{"html", password, 503, ""}, login{"bad", password, 503, ""})

	// As in Salt, what the service grants holds for a token only under keep_acl_in_token.
	s.do("POST", "/run", call+`, "eauth": "rest", "username": "ann", "password": "`+password+`"}`).want(200)
	s.post(s.tryLogin("rest", "ann", password).header.Get(tokenHeader), "/", call+"}").want(401)
	s.restart(options + "keep_acl_in_token: True\npermissive_acl: True")
	token := s.tryLogin("rest", "ann", password).want(200, `"perms": ["test.echo", "test.ping", {"@runner": ["test.arg"]}]`).header.Get(tokenHeader)
	s.post(token, "/", call+"}").want(200)

	s.restart(allClients + users)
	s.get(token, "/stats").want(401)
}

func buildPAM(t *testing.T, dir string) string {
	if found, _ := filepath.Glob("/*/lib*/*/libpam.so.0"); len(found) == 0 {
		if found, _ = filepath.Glob("/*/lib*/libpam.so.0"); len(found) == 0 {
			t.Skip("this needs libpam")
		}
	}
	build := exec.Command("go", "build", "-o", dir, "github.com/natron-salt/natron/cmd/natron-pam")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "natron-pam")
}

func script(t *testing.T, dir, name, text string) {
	harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755))
}

func TestPAMLogin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	program := buildPAM(t, dir)
	me, err := user.Current()
	harness.Check(t, err)
	group, err := user.LookupGroupId(me.Gid)
	harness.Check(t, err)
	options := func(program, service string) string {
		return fmt.Sprintf("auth.pam.program: %s\nauth.pam.config_dir: %s\nauth.pam.service: %s\nexternal_auth: {pam: {'%s%%': [test.ping], 'salt admins%%': ['@wheel']}}",
			program, dir, service, group.Name)
	}
	script(t, dir, "check", `[ "$(tr -d '\0')" = 'öpen "sesame"' ] && [ "$PAM_RHOST" = 127.0.0.1 ]`)
	harness.Write(t, dir, map[string]string{
		"salt":    "auth required pam_exec.so expose_authtok quiet " + dir + "/check\naccount required pam_listfile.so item=user sense=deny onerr=fail file=" + dir + "/expired\n",
		"expired": "gone\n",
		"broken":  "auth required pam_no_such_module.so\n",
		"unix":    "auth required pam_unix.so nullok nodelay\naccount required pam_unix.so\n",
		"passwd":  "root:x:0:0::/:/bin/sh\nann:x:4001:4001::/:/bin/sh\nold:x:4002:4002::/:/bin/sh\nblank:x:4003:4003::/:/bin/sh\n",
		"group":   "root:x:0:\nann:x:4001:\nsalt admins:x:4100:ann\n",
		"shadow":  "ann:" + sha512Crypt + ":19000::::::\nold:" + sha512Crypt + ":19000:::::1:\nblank::19000::::::\n",
	})
	s := startSite(t, options(program, "salt"), "")
	const password = `öpen "sesame"`
	s.try("pam", login{me.Username, password, 200, `"perms": ["test.ping"]`}, login{"stranger", password, 200, `"perms": {}`},
		login{me.Username, "wrong", 401, ""}, login{"gone", password, 401, ""}, login{me.Username + "\x00x", password, 401, ""})
	s.from("127.0.0.2").try("pam", login{me.Username, password, 401, ""})
	s.post(s.tryLogin("pam", "stranger", password).header.Get(tokenHeader), "/hook/a", "").want(401, "no entry for the user stranger")

	s.restart(options(program, "broken"))
	s.try("pam", login{me.Username, password, 503, "out of order"})
	s.AwaitLog("the PAM service broken is broken")

	t.Run("pam_unix", func(t *testing.T) {
		if exec.Command("unshare", "--mount", "mount", "--bind", dir+"/passwd", "/etc/passwd").Run() != nil {
			t.Skip("this needs root, for a mount namespace with its own users")
		}
		script(t, dir, "confined", fmt.Sprintf("exec unshare --mount sh -c 'for f in passwd group shadow; do mount --bind %s/$f /etc/$f || exit; done; exec %s'", dir, program))
		s.restart(options(dir+"/confined", "unix"))
		s.try("pam", login{"ann", "opensesame", 200, `"perms": ["@wheel"]`}, login{"ann", "wrong", 401, ""}, login{"old", "opensesame", 401, ""},
			login{"blank", "anything", 401, ""}, login{"nobody", "opensesame", 401, ""})
	})
}

// startDirectory starts slapd, fills it, and returns its address and its folder.
func startDirectory(t *testing.T) (address, dir string) {
	slapd, err := exec.LookPath("slapd")
	if err != nil {
		if slapd, err = exec.LookPath("/usr/sbin/slapd"); err != nil {
			t.Skip("this needs Debian's slapd")
		}
	}
	address, dir = harness.Address(), t.TempDir()
	certificate(t, dir, address)
	schema := filepath.Join(filepath.Dir(slapd), "../../etc/ldap/schema")
	harness.Write(t, dir, map[string]string{"data/.keep": "", "slapd.conf": strings.NewReplacer("SCHEMA", schema, "MODULES", filepath.Join(filepath.Dir(slapd), "../lib/ldap"), "DIR", dir).Replace(`
include SCHEMA/core.schema
include SCHEMA/cosine.schema
include SCHEMA/nis.schema
pidfile DIR/pid
TLSCertificateFile DIR/cert.pem
TLSCertificateKeyFile DIR/key.pem
allow bind_anon_dn
moduleload MODULES/back_mdb
sizelimit size.soft=260 size.hard=260 size.prtotal=unlimited
database mdb
dbnosync
directory DIR/data
suffix dc=test
rootdn cn=root,dc=test
rootpw root
limits dn.exact="cn=bob,ou=People,dc=test" size.prtotal=disabled
access to attrs=userPassword by * auth
access to * by users read
`)})
	server := exec.Command(slapd, "-d", "0", "-f", dir+"/slapd.conf", "-h", "ldap://"+address+":13389 ldaps://"+address+":13636 ldapi://"+url.PathEscape(dir+"/ldapi"))
	if own, _ := filepath.Glob(filepath.Join(filepath.Dir(slapd), "../lib/*/libslapi*")); len(own) > 0 { // the package may only be unpacked
		server.Env = append(os.Environ(), "LD_LIBRARY_PATH="+filepath.Dir(own[0]))
	}
	spawn(t, dir+"/console", server)
	awaitPort(t, address+":13389")
	conn, err := ldap.DialURL("ldap://" + address + ":13389")
	harness.Check(t, err)
	defer conn.Close()
	harness.Check(t, conn.Bind("cn=root,dc=test", "root"))
	entries := []string{
		"dc=test objectClass:domain dc:test",
		"ou=People,dc=test objectClass:organizationalUnit ou:People",
		"ou=Groups,dc=test objectClass:organizationalUnit ou:Groups",
		"cn=search,dc=test objectClass:person cn:search sn:search userPassword:finder",
		"cn=ann,ou=People,dc=test objectClass:person cn:ann sn:twin userPassword:one",
		"cn=bob,ou=People,dc=test objectClass:person cn:bob sn:twin userPassword:two",
		`cn=o\2Cdd(*),ou=People,dc=test objectClass:person cn:o,dd(*) sn:odd userPassword:three`,
		"cn=ops,ou=Groups,dc=test objectClass:posixGroup cn:ops gidNumber:1 memberUid:ann",
		"cn=admins,ou=Groups,dc=test objectClass:groupOfNames cn:admins member:cn=bob,ou=People,dc=test",
	}
	for i := range 270 { // more than the server gives without paging
		entries = slices.Insert(entries, 3, fmt.Sprintf("cn=g%d,ou=Groups,dc=test objectClass:posixGroup cn:g%[1]d gidNumber:2 memberUid:ann", i))
	}
	for _, entry := range entries {
		words := strings.Fields(entry)
		request := ldap.NewAddRequest(words[0], nil)
		for _, word := range words[1:] {
			name, text, _ := strings.Cut(word, ":")
			request.Attribute(name, []string{text})
		}
		harness.Check(t, conn.Add(request))
	}
	return address, dir
}

// stallsInStartTLS returns the address of a server that agrees to its first request, and says no more.
func stallsInStartTLS(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Read(make([]byte, 512))
			_, _ = conn.Write([]byte{0x30, 12, 2, 1, 1, 0x78, 7, 10, 1, 0, 4, 0, 4, 0}) // message 1, an extended response, success
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return listener.Addr().String()
}

func TestLDAPLogin(t *testing.T) {
	t.Parallel()
	address, dir := startDirectory(t)
	options := func(settings ...string) string {
		if !strings.HasPrefix(settings[0], "basedn") {
			settings = append(settings, "basedn: dc=test")
		}
		return "external_auth: {ldap: {'ops%': [test.ping], 'admins%': ['@wheel']}}\nauth.ldap." + strings.Join(append(settings, "server: "+address), "\nauth.ldap.")
	}
	direct, searcher, filter := "binddn: 'cn={{ username }},ou=People,dc=test'", "binddn: cn=search,dc=test", "filter: cn={{ username }}"
	common := []login{
		{"ann", "one", 200, `"perms": ["test.ping"]`}, {"bob", "two", 200, `"perms": {}`}, {"o,dd(*)", "three", 200, `"perms": {}`},
		{"ann", "two", 401, ""}, {"ann", "", 401, ""}, {"cy", "one", 401, ""}, {"an*", "one", 401, ""}, {"ann)(cn=ann", "one", 401, ""}, {"ann ", "one", 401, ""},
	}
	s := startSite(t, options("port: 13389", direct), "")
	s.try("ldap", common...)
	s.restart(options("port: 13389", "starttls: True", "ca_file: "+dir+"/cert.pem", searcher, "bindpw: finder", filter))
	s.try("ldap", common...)

	// OpenLDAP's library, which Salt uses, takes white space between the parts of a filter.
	s.restart(options("port: 13389", searcher, "bindpw: finder", `filter: " (& (objectClass=person)\n\t(! (sn=no one)) (| ( cn={{ username }}) ) ) "`))
	s.try("ldap", common...)

	s.restart(options("uri: ldapi://"+url.PathEscape(dir+"/ldapi")+"/", direct))
	s.try("ldap", common[:4]...)

	hollow := harness.Address() + ":13389" // a balancer with nothing behind it
	harness.NewProxy(t, hollow)
	s.restart(options("uri: ldap://"+hollow+" ldap://"+address+":13389", direct))
	s.try("ldap", common[:4]...)

	s.restart(options("uri: ldap://"+stallsInStartTLS(t)+" ldap://"+address+":13389", "starttls: True", "no_verify: True", direct))
	s.try("ldap", common[0])

	member := []login{{"bob", "two", 200, `"perms": ["@wheel"]`}, {"ann", "one", 200, `"perms": {}`}}
	s.restart(options("uri: ldaps://"+address+":1 ldaps://"+address+":13636", "no_verify: True", direct, "activedirectory: True", "accountattributename: cn", "groupclass: groupOfNames"))
	s.try("ldap", member...)
	s.restart(options("port: 13389", direct, "freeipa: True", "accountattributename: member", "group_basedn: ou=Groups,dc=test", "group_filter: (member=cn={{ username }},ou=People,dc=test)"))
	s.try("ldap", member...)

	for reason, settings := range map[string][]string{
		"certificate":              {"port: 13636", "tls: True", direct},
		"refuses auth.ldap.binddn": {"port: 13389", searcher, "bindpw: stale", filter},
		"correct auth.ldap.basedn": {"basedn: ou=Typo,dc=test", "port: 13389", searcher, "bindpw: finder", filter},
		"finds 2 entries":          {"port: 13389", searcher, "bindpw: finder", "filter: sn={{ username }}"},
	} {
		s.restart(options(settings...))
		s.try("ldap", login{"twin", "one", 503, "out of order"})
		s.AwaitLog(reason)
	}
}
