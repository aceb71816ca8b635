package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

// What Salt's advisories ask of a master, and the tests that show it:
//
//   - CVE-2020-11651: Commands come from a fixed list, apart for clear and encrypted requests
//     (TestAMinionCanSpeakOnlyForItself).
//   - CVE-2025-62349: Protocols below 3 are refused (TestProtocol2IsServedOnlyWhenAllowed).
//   - CVE-2024-38822: Each request's id is the session's, its key is accepted now, and its token verifies;
//     grains.id is overwritten (TestAMinionCanSpeakOnlyForItself).
//   - CVE-2024-22231, CVE-2025-22238, -22240, -22241: No id, job id or environment can name a path
//     (TestAMinionCanSpeakOnlyForItself, TestServedAndPushedFilesStayInTheirFolders).
//   - CVE-2022-22934, -22935, -22936, CVE-2024-38823: Replies are signed and echo their nonce, jobs are signed and
//     numbered, and request_server_ttl holds (TestJobsAreSealedSignedAndNumbered,
//     TestAMinionCanSpeakOnlyForItself).
//   - CVE-2020-11652, CVE-2024-22232: Served paths stay inside a root, and outside file_ignore_*
//     (TestServedAndPushedFilesStayInTheirFolders, TestFindChecksThePath).
//   - CVE-2024-38824: Pushing is off without file_recv, bounded, and confined to the minion's folder
//     (TestWhatAnAcceptedMinionCanAndCannotGet, TestServedAndPushedFilesStayInTheirFolders).
//   - CVE-2025-22237: A minion may ask only for the sources in on_demand_ext_pillar (TestOnDemandSourcesNeedLeave).
//   - CVE-2025-22242: Only the peer that started a job gets its returns (TestWhatAnAcceptedMinionCanAndCannotGet).
//   - CVE-2025-22236, -22239: A minion cannot fire the master's tags, in either form of the request
//     (TestAMinionCanSpeakOnlyForItself).
//   - CVE-2023-20897: Malformed input gets a reply and stalls nothing (TestBadPeersCostOnlyTheirOwnConnection).
//   - peer, peer_run, mine_get and a mine entry's own list hold, and publish.* is never granted
//     (TestPeersAndTheMineFollowTheirGrants).
//   - Deleting or rejecting a key changes the fleet key (TestDeletionsShareANewFleetKeyWhileJobsFlow,
//     TestARejectedKeyIsShutOutAndTheFleetKeyChanges).
//   - Only a syndic returns for others, a return counts once and only from a minion that was asked, and no path of
//     the master is shown (TestAMinionCanSpeakOnlyForItself, TestServedAndPushedFilesStayInTheirFolders).

func TestEveryLineOnSecurityNamesATestThatExists(t *testing.T) {
	t.Parallel()
	tests, name := map[string]bool{}, regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	harness.Check(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			for _, found := range name.FindAllStringSubmatch(harness.Read(t, path), -1) {
				tests[found[1]] = true
			}
		}
		return err
	}))
	rows, named := 0, regexp.MustCompile("`(Test\\w+)`")
	for line := range strings.Lines(harness.Read(t, "../docs/design/security.md")) {
		found := named.FindAllStringSubmatch(line, -1)
		if strings.HasPrefix(line, "| ") && !strings.HasSuffix(line, "| Test |\n") {
			if rows++; len(found) == 0 {
				t.Errorf("no test stands behind %s", line)
			}
		}
		for _, test := range found {
			if !tests[test[1]] {
				t.Errorf("there is no %s", test[1])
			}
		}
	}
	equal(t, "the page has rows", rows > 0, true)
	advisories, _, _ := strings.Cut(harness.Read(t, "security_test.go"), "\nfunc ")
	for _, test := range regexp.MustCompile(`Test[A-Z]\w+`).FindAllString(advisories, -1) {
		if !tests[test] {
			t.Errorf("the list of advisories names %s, which does not exist", test)
		}
	}
}

// tap is a connection to the publish port that says whose it is only when told to.
type tap struct {
	t testing.TB
	*zmtp.Conn
	probe wire.Fields
}

// newTap returns once the master has sent its probe, and so counts the connection as subscribed.
func newTap(t testing.TB, m *harness.Node) tap {
	t.Helper()
	conn, err := zmtp.Dial(t.Context(), nil, m.Address+":"+harness.PublishPort, zmtp.Sub)
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	conn.IdleTimeout = harness.Patience
	harness.Check(t, conn.Subscribe(""))
	p := tap{t: t, Conn: conn}
	p.probe = p.next()
	return p
}

// nameAs answers the probe as a minion.
func (p tap) nameAs(minion *simulated.Minion) tap {
	p.t.Helper()
	fleet, _ := minion.Keys()
	_, err := minion.Send(p.t.Context(), "_return", "jid", p.open(fleet, p.probe).Text("jid"), "return", "")
	harness.Check(p.t, err)
	return p
}

func (p tap) open(fleet *wire.Key, envelope wire.Fields) wire.Fields {
	p.t.Helper()
	plain, err := fleet.Open("", bytes.Clone(envelope.Get("load").Bytes())) // it decrypts in place
	harness.Check(p.t, err)
	job, _ := wire.Split(plain)
	return job
}

func (p tap) next() wire.Fields {
	p.t.Helper()
	frames, err := p.Recv(1 << 20)
	harness.Check(p.t, err)
	envelope, err := wire.Split(frames[len(frames)-1])
	harness.Check(p.t, err)
	return envelope
}

// job returns the next publication that is not a probe, as it is sent and as the fleet key opens it.
func (p tap) job(fleet *wire.Key) (envelope, job wire.Fields) {
	p.t.Helper()
	for {
		envelope = p.next()
		if job = p.open(fleet, envelope); !strings.Contains(job.Text("jid"), "_") {
			return envelope, job
		}
	}
}

func TestJobsAreSealedSignedAndNumbered(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	web, db := join(t, m, simulate(m, "web")), join(t, m, simulate(m, "db"))
	db.Disconnect()
	fleet, _ := web.Keys()
	var last int64
	for round := range 3 {
		if round == 2 {
			m.Kill()
			m.Start()
		}
		listener := newTap(t, m).nameAs(db)
		m.Run("salt", "db", "test.echo", "for-db-alone", "--async").Want(0)
		envelope, job := listener.job(fleet)
		equal(t, "a stranger can read the job", strings.Contains(string(envelope.Marshal()), "for-db-alone"), false)
		equal(t, "what its minion reads", value.Repr(job.Get("arg").Value()), "['for-db-alone']")
		harness.Check(t, harness.SharedKey().Public.Verify("", envelope.Get("load").Bytes(), envelope.Get("sig").Bytes()))
		serial, _ := job.Get("serial").Int()
		equal(t, "the serial rises", serial > last, true)
		last = serial
	}
}

func TestAMinionCannotReadTheJobsOfAnotherId(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	web, _ := join(t, m, simulate(m, "web")), join(t, m, simulate(m, "db"))
	web.Disconnect()
	fleet, _ := web.Keys()
	unnamed, named := newTap(t, m), newTap(t, m).nameAs(web)
	m.Run("salt", "db", "test.echo", "for-db-alone").Want(0)
	unnamed.nameAs(web)
	m.Run("salt", "-C", "d* and not G@role:lb", "test.echo", "for-db-by-grain").Want(0)
	m.Run("salt", "web", "test.echo", "for-web", "--async").Want(0)
	for _, spy := range []tap{unnamed, named} {
		_, job := spy.job(fleet)
		equal(t, "the first job that it can read", value.Repr(job.Get("arg").Value()), "['for-web']")
	}
}

func TestWhatAnAcceptedMinionCanAndCannotGet(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "peer: {'.*': [test.ping]}\nfile_roots: {base: [@DIR@/states], prod: [@DIR@/prod]}")
	harness.Write(t, m.Dir, map[string]string{
		"prod/db.conf": "meant for db", "pillar/secret.sls": "password: hunter2",
		"pillar/top.sls": "base: {'role:db': [match: grain, secret]}",
	})
	web, db := join(t, m, simulate(m, "web")), join(t, m, simulate(m, "db"))
	m.AwaitConnected(2)
	harness.Check(t, harness.Holds(send(t, web, "_serve_file", "path", "db.conf", "saltenv", "prod", "loc", 0), "meant for db"))
	equal(t, "the pillar of a grain that it claims", send(t, web, "_pillar", "grains", value.NewDict("role", "db")), "{'password': 'hunter2'}")
	equal(t, "a push without file_recv", send(t, web, "_file_recv", "path", value.NewList("x"), "loc", 0, "data", "x", "size", 1), "False")

	published, err := web.Send(t.Context(), "minion_pub", "fun", "test.ping", "tgt", "db", "tgt_type", "glob", "arg", value.NewList())
	harness.Check(t, err)
	jid := published.(*value.Dict).Text("jid")
	harness.Await(t, "the return of its own job", func() error { return harness.Holds(send(t, web, "pub_ret", "jid", jid), "'db'") })
	equal(t, "the returns of another peer's job", send(t, db, "pub_ret", "jid", jid), "{}")

	db.Disconnect()
	jid = m.Run("salt", "*", "test.echo", "--async").Want(0).JID()
	send(t, web, "_return", "jid", jid, "resource_id", "db", "return", true)
	m.Run("salt-run", "jobs.lookup_jid", jid, "--out=txt").Prints(0, "web: True\n")
}

func TestARejectedKeyIsShutOutAndTheFleetKeyChanges(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	stays, goes := join(t, m, simulate(m, "stays")), simulate(m, "goes")
	harness.Check(t, goes.SignIn(t.Context()))
	closed, err := goes.Subscribe(t.Context(), m.Address+":"+harness.PublishPort)
	harness.Check(t, err)
	m.AwaitConnected(2)
	old, _ := goes.Keys()
	m.Run("salt-key", "-y", "--include-accepted", "-r", "goes").Want(0)
	<-closed
	equal(t, "a request", send(t, goes, "_file_envs"), badLoad)
	equal(t, "a sign-in", errors.As(goes.SignIn(t.Context()), new(simulated.Refusal)), true)
	harness.Await(t, "a new fleet key", func() error {
		m.AwaitPing("stays")
		if now, _ := stays.Keys(); string(now.Text()) == string(old.Text()) {
			return errors.New("it is the old one")
		}
		return nil
	})
}

func TestTheBusPortTakesNobodyWithoutCredentials(t *testing.T) {
	t.Parallel()
	m := harness.NewCluster(t, 1, "", "")[0].Start()
	m.Run("natron", "reader", "add", "other", "--dir", m.Path("creds")).Want(0)
	for _, claim := range []nats.Option{nats.Name("store"), nats.UserInfo("store", ""), nats.Token("natron")} {
		_, err := nats.Connect("tls://"+m.Address+":"+harness.BusPort, nats.RootCAs(m.Path("creds/natron-ca.pem")), nats.Timeout(harness.Patience), claim)
		equal(t, "the refusal", fmt.Sprint(err), "nats: Authorization Violation")
	}
}

func TestTheMastersFilesKeepItsSecrets(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'*': [own]}", "pillar/own.sls": "password: hunter2"})
	web := join(t, m, simulate(m, "web", "mark", "a-plain-grain"))
	m.AwaitRun(0, "hunter2", "salt-run", "cache.pillar", "web")
	m.Run("salt-run", "--site", "ams", "auth.mk_token", "username=ann", "password=hunter2", "eauth=pam").Want(1, "no site")
	if out := m.Run("natron", "events", "--all", "salt/run/*").Want(0, "cache.pillar").Out; strings.Contains(out, "hunter2") {
		t.Errorf("a secret is in the events: %s", out)
	}
	for _, name := range []string{"run/natron.sock", "cache/natron", "pki/natron-bus.key"} {
		info, err := os.Stat(m.Path(name))
		harness.Check(t, err)
		equal(t, "what others may do with "+name, info.Mode().Perm()&0o077, 0)
	}
	m.Stop()
	var state strings.Builder
	blocks, _ := filepath.Glob(m.Path("cache/natron/jetstream/*/streams/STATE/msgs/*.blk"))
	for _, path := range blocks {
		state.WriteString(harness.Read(t, path))
	}
	harness.Check(t, harness.Holds(state.String(), "a-plain-grain"))
	fleet, session := web.Keys()
	for _, secret := range []string{"hunter2", "PRIVATE KEY", string(fleet.Text()), string(session.Text()), strings.TrimSpace(harness.Read(t, m.Path("pki/natron-bus.key")))} {
		equal(t, "the store holds "+secret, strings.Contains(state.String(), secret), false)
	}
}
