package api

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	apiPort    = "18000"
	secret     = "c0rrect-h0rse"
	allClients = "netapi_enable_clients: [local, local_async, local_batch, local_subset, runner, runner_async, wheel, wheel_async, ssh]\n"
	// users opens the list of sharedsecret's users, with one who may do everything.
	users = "sharedsecret: " + secret + "\nexternal_auth:\n  sharedsecret:\n    admin: ['.*', '@runner', '@wheel', '@jobs']\n"
)

// certificate makes one for an address, and writes it to dir as cert.pem and key.pem.
func certificate(t testing.TB, dir, address string) *tls.Config {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Check(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), IPAddresses: []net.IP{net.ParseIP(address)}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.CommonName = address
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	harness.Check(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	harness.Check(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	harness.Write(t, dir, map[string]string{"cert.pem": string(cert), "key.pem": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return &tls.Config{RootCAs: roots}
}

// spawn starts a daemon that ends with the test, and whose output is shown if the test fails.
func spawn(t testing.TB, console string, cmd *exec.Cmd) {
	t.Helper()
	file, err := os.Create(console)
	harness.Check(t, err)
	defer file.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = file, file, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	harness.Check(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
		log := harness.Read(t, console)
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Errorf("%s had a data race or a panic", cmd.Path)
		}
		if t.Failed() {
			t.Logf("log of %s:\n%s", cmd.Path, log[max(0, len(log)-4000):])
		}
	})
}

func awaitPort(t testing.TB, address string) {
	t.Helper()
	harness.Await(t, address+" to listen", func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
}

// site is a master with its salt-api.
type site struct {
	*harness.Node
	api    *exec.Cmd
	url    string
	secure *tls.Config
	client *http.Client
}

// startSite starts a Natron master that accepts every key, and its API. rest holds further options of rest_cherrypy, in flow style.
func startSite(t testing.TB, options, rest string) *site {
	t.Helper()
	return serve(harness.NewMaster(t, harness.Natron(t), allClients+options), rest)
}

func serve(m *harness.Node, rest string) *site {
	t := m.T
	t.Helper()
	s := &site{Node: m, url: "https://" + m.Address + ":" + apiPort, secure: certificate(t, m.Dir, m.Address)}
	if strings.Contains(rest, "disable_ssl") {
		s.url = strings.Replace(s.url, "https", "http", 1)
	}
	s.client = s.clientFrom("127.0.0.1")
	m.Configure("api", fmt.Sprintf("auto_accept: True\nrest_cherrypy: {host: %s, port: %s, ssl_crt: '@DIR@/cert.pem', ssl_key: '@DIR@/key.pem', %s}", m.Address, apiPort, rest))
	m.Start()
	if s.api = m.Command(context.Background(), "natron", "api"); m.Programs.Stock() {
		s.api = exec.Command(filepath.Join(m.Programs.Dir, "salt-api"), "-c", m.Dir)
	}
	spawn(t, m.Path("api-console"), s.api)
	awaitPort(t, m.Address+":"+apiPort)
	return s
}

func (s *site) clientFrom(address string) *http.Client {
	dialer := &net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 0))}
	transport := &http.Transport{TLSClientConfig: s.secure, DialContext: dialer.DialContext, MaxIdleConnsPerHost: 256, DisableCompression: true}
	s.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// from returns the site as a client at another address sees it.
func (s *site) from(address string) *site {
	other := *s
	other.client = s.clientFrom(address)
	return &other
}

// minion joins a simulated minion that answers each job with its function and arguments.
func (s *site) minion(id string, grains ...any) *simulated.Minion {
	s.T.Helper()
	return s.subscribe(s.signIn(id, grains...))
}

func (s *site) signIn(id string, grains ...any) *simulated.Minion {
	t := s.T
	t.Helper()
	m := simulated.New(id, s.Address+":"+harness.RetPort)
	m.Grains.Update(value.NewDict(grains...))
	m.Run = func(job *value.Dict) any { return value.NewList(job.Get("fun"), job.Get("arg")) }
	harness.Await(t, "a sign-in", func() error { return m.SignIn(t.Context()) })
	_, err := m.Pillar(t.Context())
	harness.Check(t, err)
	return m
}

func (s *site) subscribe(m *simulated.Minion) *simulated.Minion {
	s.T.Helper()
	_, err := m.Subscribe(s.T.Context(), s.Address+":"+harness.PublishPort)
	harness.Check(s.T, err)
	return m
}

// fleet joins web1, web2 and db1.
func (s *site) fleet() (web1, web2, db1 *simulated.Minion) {
	s.T.Helper()
	web1, web2, db1 = s.minion("web1", "role", "web"), s.minion("web2", "role", "web"), s.minion("db1", "role", "db")
	s.AwaitPing("web1", "web2", "db1")
	return web1, web2, db1
}

type reply struct {
	t      testing.TB
	what   string
	status int
	header http.Header
	body   string
}

// open sends a request. headers are alternating names and values; a body is JSON unless they say otherwise.
func (s *site) open(ctx context.Context, method, path, body string, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i+1] == "" {
			request.Header.Del(headers[i])
		}
	}
	return s.client.Do(request)
}

// do may be called from any goroutine. A request that fails has status 0.
func (s *site) do(method, path, body string, headers ...string) reply {
	ctx, cancel := context.WithTimeout(s.T.Context(), harness.Patience)
	defer cancel()
	r := reply{t: s.T, what: fmt.Sprintf("%s %s %.200s", method, path, body)}
	response, err := s.open(ctx, method, path, body, headers...)
	if err != nil {
		r.body = err.Error()
		return r
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	r.status, r.header, r.body = response.StatusCode, response.Header, string(text)
	return r
}

const (
	tokenHeader = "X-Auth-Token"
	formType    = "application/x-www-form-urlencoded"
)

func (s *site) get(token, path string) reply { return s.do("GET", path, "", tokenHeader, token) }

func (s *site) post(token, path, body string) reply {
	return s.do("POST", path, body, tokenHeader, token)
}

func (s *site) tryLogin(kind, user, password string) reply {
	return s.do("POST", "/login", url.Values{"eauth": {kind}, "username": {user}, "password": {password}}.Encode(), "Content-Type", formType)
}

func (s *site) login(user string) string {
	s.T.Helper()
	return s.tryLogin("sharedsecret", user, secret).want(200).header.Get(tokenHeader)
}

// local returns a command for the local client. arguments is the inside of a JSON list.
func local(target, function, arguments string) string {
	return fmt.Sprintf(`{"client": "local", "tgt": %q, "tgt_type": "compound", "fun": %q, "arg": [%s]}`, target, function, arguments)
}

func (r reply) is(status int, parts ...string) error {
	if r.status != status {
		return fmt.Errorf("%s: status %d, want %d: %.1000s", r.what, r.status, status, r.body)
	}
	return harness.Holds(r.body, parts...)
}

// want ends the test unless the reply has this status and holds the parts. A refusal must be JSON, with a reason.
func (r reply) want(status int, parts ...string) reply {
	r.t.Helper()
	harness.Check(r.t, r.is(status, parts...))
	if status >= 400 {
		var refusal struct {
			Status int
			Return string
		}
		if json.Unmarshal([]byte(r.body), &refusal) != nil || refusal.Status != status || refusal.Return == "" || r.header.Get("Content-Type") != "application/json" {
			r.t.Fatalf("%s: the refusal is not JSON with a reason: %s", r.what, r.body)
		}
	}
	return r
}

// randomID matches the ids of events and runs, and tokens, whose digits may spell a name such as db1.
var randomID = regexp.MustCompile(`[0-9a-f]{12,}`)

func lacks(t testing.TB, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		searched := text
		if !randomID.MatchString(part) {
			searched = randomID.ReplaceAllStringFunc(text, func(id string) string { return strings.Repeat("#", len(id)) })
		}
		if at := strings.Index(searched, part); at >= 0 {
			t.Errorf("%s holds %q: %s", what, part, text[max(0, at-300):min(len(text), at+300)])
		}
	}
}

func (r reply) lacks(parts ...string) reply {
	r.t.Helper()
	lacks(r.t, r.what, r.body, parts...)
	return r
}

// stream collects what /events sends.
type stream struct {
	t     testing.TB
	stop  context.CancelFunc
	ended chan struct{}
	mu    sync.Mutex
	text  strings.Builder
}

func (s *site) listen(token string, headers ...string) *stream {
	t := s.T
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	st := &stream{t: t, stop: cancel, ended: make(chan struct{})}
	response, err := s.open(ctx, "GET", "/events", "", append(headers, tokenHeader, token)...) //nolint:bodyclose // the goroutine does
	if harness.Check(t, err); response.StatusCode != http.StatusOK {
		t.Fatalf("/events: status %d", response.StatusCode)
	}
	go func() {
		defer close(st.ended)
		defer response.Body.Close()
		for lines := bufio.NewReader(response.Body); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			st.mu.Lock()
			st.text.WriteString(line)
			st.mu.Unlock()
		}
	}()
	st.await("retry: 400\n")
	return st
}

func (st *stream) String() string {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.text.String()
}

func (st *stream) await(parts ...string) {
	st.t.Helper()
	harness.Await(st.t, "an event", func() error { return harness.Holds(st.String(), parts...) })
}

func (st *stream) awaitEnd() {
	st.t.Helper()
	select {
	case <-st.ended:
	case <-time.After(harness.Patience):
		st.t.Fatal("the stream stays open")
	}
}

// awaitEvent waits until one stored event under the tag glob holds all the parts.
func awaitEvent(m *harness.Node, tags string, parts ...string) {
	m.T.Helper()
	harness.Await(m.T, "an event "+tags, func() error {
		out := m.Run("natron", "events", "--all", tags).Out
		for line := range strings.Lines(out) {
			if harness.Holds(line, parts...) == nil {
				return nil
			}
		}
		return fmt.Errorf("none holds %q:\n%s", parts, out[max(0, len(out)-3000):])
	})
}
