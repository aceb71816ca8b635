package integration

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/integration/internal/simulated"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

const badLoad = "refused: 'bad load'"

// TestAMinionCanSpeakOnlyForItself covers the checks that a master owes on every request.
func TestAMinionCanSpeakOnlyForItself(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "request_server_ttl: 60")
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {'*': [own]}", "pillar/own.sls": "secret: of-{{ grains.id }}"})
	web, db := join(t, m, simulate(m, "web")), simulate(m, "db")
	db.Key = simulated.NewPair()
	join(t, m, db)
	events := listen(t, m)

	equal(t, "another id inside", send(t, web, "_pillar", "id", "db", "grains", db.Grains), badLoad)
	equal(t, "another id in the grains", send(t, web, "_pillar", "grains", db.Grains), "{'secret': 'of-web'}")
	equal(t, "another minion's token", send(t, web, "_file_envs", "tok", db.Key.Token), badLoad)
	equal(t, "no token", send(t, web, "_file_envs", "tok", nil), badLoad)
	equal(t, "an old request", send(t, web, "_file_envs", "ts", int(time.Now().Unix())-100), badLoad)
	for _, cmd := range []string{"_send_pub", "_prep_auth_info", "__init__", "publish", "wheel", "_auth"} {
		equal(t, "the command "+cmd, send(t, web, cmd), "{}")
	}
	for _, cmd := range []string{"_prep_auth_info", "_send_pub", "runner", "wheel", "mk_token", "_pillar", "_file_list"} {
		reply, err := web.Exchange(t.Context(), value.NewDict("enc", "clear", "version", 3, "load", value.NewDict("cmd", cmd, "id", "web")))
		harness.Check(t, err)
		equal(t, "the clear command "+cmd, value.Repr(reply.Value()), "{}")
	}
	for _, id := range []string{"../up", "a/b", `a\b`, "nul\x00", "", "..", strings.Repeat("x", 300)} {
		equal(t, "signing in as "+id, simulate(m, id).SignIn(t.Context()).Error(), "refused: False")
	}
	m.Run("salt-key", "-l", "accepted").Prints(0, "Accepted Keys:\ndb\nweb\n")

	for _, tag := range []string{
		"salt/job/1/new", "salt/job/1/publish", "salt/job/1/ret/db", "salt/job/1/ret/web", "salt/job/1/prog/db/0", "salt/key", "salt/auth", "salt/run/1/ret",
		"salt/job/1/return", "salt/wheel/1/new", "salt/wheel/1/return", "salt/cloud/x/created", "salt/cluster/x", "salt/minion/db/start", "salt/beacon/db/load/", "natron/key/conflict", "syndic/db/x",
	} {
		send(t, web, "_minion_event", "tag", tag, "data", value.NewDict("forged", true))
		send(t, web, "_minion_event", "events", value.NewList(value.NewDict("tag", tag, "data", value.NewDict("forged", true))))
	}
	send(t, web, "_minion_event", "tag", "app/ready * >", "data", value.NewDict("id", "db"))
	events.await("app/ready * > <web>")
	equal(t, "a forged event was fired", strings.Contains(events.String(), "forged"), false)

	db.Run = func(*value.Dict) any { return "from db" }
	jid := m.Run("salt", "db", "test.echo", "--show-jid").Want(0).JID()
	send(t, web, "_return", "jid", jid, "return", "from web")
	send(t, db, "_return", "jid", jid, "return", "again")
	equal(t, "returns through a syndic", send(t, web, "_syndic_return", "load", value.NewList(value.NewDict("jid", jid, "return", value.NewDict("x", value.NewDict("return", 1))))), "False")
	m.Run("salt-run", "jobs.lookup_jid", jid, "--out=txt").Prints(0, "db: from db\n")
	equal(t, "another's returns", send(t, web, "pub_ret", "jid", jid), "{}")
	equal(t, "a jid that is a path", send(t, web, "_return", "jid", "../../x", "return", 1), "False")
	equal(t, "an unlisted source of pillar", strings.Contains(send(t, web, "_pillar", "grains", web.Grains, "ext", value.NewDict("cmd_json", "echo {}")), "_errors"), true)

	equal(t, "revoking its own key", send(t, web, "revoke_auth"), "True")
	equal(t, "a request after that", send(t, web, "_file_envs"), badLoad)
	m.Run("salt-key", "-l", "accepted").Prints(0, "Accepted Keys:\ndb\n")
}

func TestServedAndPushedFilesStayInTheirFolders(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "file_recv: True\nfile_recv_max_size: 1\nfile_ignore_glob: ['*.swp']\nfileserver_followsymlinks: False\n"+
		"file_roots: {base: [@DIR@/states], dev: [@DIR@/dev]}")
	harness.Write(t, m.Dir, map[string]string{"states/a.txt": "base", "states/a.swp": "swap", "dev/a.txt": "dev", "outside": "secret"})
	harness.Check(t, os.Symlink("../outside", m.Path("states/link")))
	web := join(t, m, simulate(m, "web"))
	serve := func(path, env string) string {
		return send(t, web, "_serve_file", "path", path, "saltenv", env, "loc", 0)
	}
	equal(t, "a file", serve("a.txt", "base"), "{'data': 'base', 'dest': 'a.txt'}")
	equal(t, "an environment in the path", serve("a.txt?saltenv=dev", "base"), "{'data': 'dev', 'dest': 'a.txt'}")
	for _, path := range []string{"../outside", m.Path("outside"), "x/../../outside", "link", "a.swp", "|../outside"} {
		equal(t, path, serve(path, "base"), "{'data': '', 'dest': ''}")
	}
	equal(t, "an environment that is a path", serve("outside", ".."), "{'data': '', 'dest': ''}")
	equal(t, "the master's path is shown", strings.Contains(send(t, web, "_file_find", "path", "a.txt", "saltenv", "base"), m.Dir), false)

	push := func(loc int, data string, parts ...any) string {
		return send(t, web, "_file_recv", "path", value.NewList(parts...), "loc", loc, "data", data, "size", loc+len(data))
	}
	equal(t, "a push", push(0, "one", "etc", "motd")+push(3, "two", "etc", "motd"), "TrueTrue")
	equal(t, "the pushed file", harness.Read(t, m.Path("cache/minions/web/files/etc/motd")), "onetwo")
	equal(t, "a push upward", push(0, "x", "..", "..", "db", "files", "x"), "False")
	equal(t, "a negative place", push(-1, "x", "x"), "False")
	equal(t, "a push over the limit", push(0, strings.Repeat("x", 1<<20+1), "x"), "False")
}

func TestPeersAndTheMineFollowTheirGrants(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "peer: {web: [test.ping, publish.publish]}\npeer_run: {web: [manage.present]}\nmine_get: {web: ['.*']}")
	harness.Write(t, m.Dir, map[string]string{"pillar/top.sls": "base: {db: [own]}", "pillar/own.sls": "password: hunter2"})
	web, db := join(t, m, simulate(m, "web")), join(t, m, simulate(m, "db"))
	m.AwaitConnected(2)
	publish := func(from *simulated.Minion, fun, tgt, kind string) string {
		return send(t, from, "minion_publish", "fun", fun, "tgt", tgt, "tgt_type", kind, "arg", value.NewList())
	}
	equal(t, "a granted job", publish(web, "test.ping", "db", "glob"), "{'db': True}")
	equal(t, "another function", publish(web, "cmd.run", "db", "glob"), "{}")
	equal(t, "a chain", publish(web, "publish.publish", "db", "glob"), "{}")
	equal(t, "another minion", publish(db, "test.ping", "web", "glob"), "{}")
	equal(t, "guessing at a pillar", publish(web, "test.ping", "password:h*", "pillar"), "{}")
	equal(t, "a granted runner", send(t, web, "minion_runner", "fun", "manage.present"), "['db', 'web']")
	equal(t, "another runner", send(t, web, "minion_runner", "fun", "cache.pillar"), "{}")

	closed := value.NewDict("__saltmine_acl__", 1, "__data__", "hidden", "allow_tgt", "db", "allow_tgt_type", "glob")
	send(t, db, "_mine", "data", value.NewDict("open", "seen", "closed", closed))
	get := func(from *simulated.Minion, fun, tgt, kind string) string {
		return send(t, from, "_mine_get", "fun", fun, "tgt", tgt, "tgt_type", kind)
	}
	equal(t, "the mine", get(web, "open", "*", "glob"), "{'db': 'seen'}")
	equal(t, "an entry for others", get(web, "closed", "*", "glob"), "{}")
	equal(t, "an asker with no grant", get(db, "open", "*", "glob"), "{}")
	equal(t, "by an exact pillar", get(web, "open", "password:hunter2", "pillar"), "{'db': 'seen'}")
	equal(t, "by a pillar pattern", get(web, "open", "I@password:h*", "compound"), "{}")
}

func TestProtocol2IsServedOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	old := join(t, m, simulate(m, "old"))
	old.Disconnect()
	old.Version = 2
	equal(t, "signing in", old.SignIn(t.Context()).Error(), badLoad)
	equal(t, "a request", send(t, old, "_file_envs"), badLoad)
	m.AwaitRun(1, "its protocol is too old", "natron", "why", "old")
	m.Run("salt", "old", "test.ping", "-t", "1").Want(1, "its protocol is too old")

	m.Stop()
	m.Configure("old", "minimum_auth_version: 2")
	join(t, m.Start(), old)
	m.AwaitPing("old")
	older := simulate(m, "older")
	older.Version = 1
	equal(t, "protocol 1", older.SignIn(t.Context()).Error(), badLoad)
}

func TestBadPeersCostOnlyTheirOwnConnection(t *testing.T) {
	t.Parallel()
	m := startCapped(t, "max_request_size: 1")
	web := join(t, m, simulate(m, "web"))
	greeting := append(append([]byte{0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0x7f, 3, 0}, "NULL"...), make([]byte, 48)...)
	for _, port := range []string{harness.RetPort, harness.PublishPort} {
		dial := func(data []byte) net.Conn {
			conn, err := net.Dial("tcp", m.Address+":"+port)
			harness.Check(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = conn.Write(data)
			harness.Check(t, errors.Join(err, conn.SetDeadline(time.Now().Add(harness.Patience))))
			return conn
		}
		dial(nil)
		dial(greeting[:20])
		for name, data := range map[string][]byte{
			"not ZMTP":          bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 8),
			"a frame of 1 TiB":  binary.BigEndian.AppendUint64(append(bytes.Clone(greeting), 6), 1<<40),
			"a truncated READY": append(bytes.Clone(greeting), "\x04\x0a\x05READY\x0bSoc"...),
		} {
			if _, err := io.Copy(io.Discard, dial(data)); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("port %s stays open after %s", port, name)
			}
		}
	}
	conn, err := zmtp.Dial(t.Context(), nil, m.Address+":"+harness.RetPort, zmtp.Req)
	harness.Check(t, err)
	defer conn.Close()
	for _, message := range []string{"", "\xdd\xff\xff\xff\xff", "\xc1", strings.Repeat("\x91", 500_000), "\x81\x01\x02", string(wire.Marshal(value.NewDict("enc", "aes", "version", 3, "id", 7)))} {
		reply, err := conn.Request(t.Context(), []byte(message), 1024)
		harness.Check(t, err)
		equal(t, "the reply to a malformed request", string(wire.Raw(reply).Bytes()), wire.BadLoad)
	}
	_, err = web.Send(t.Context(), "_return", "jid", "req", "return", strings.Repeat("x", 2<<20))
	equal(t, "a request over max_request_size fails", err != nil, true)
	m.AwaitLog("max_request_size")
	m.AwaitPing("web")
}

func TestASubscriberThatStopsReadingIsClosed(t *testing.T) {
	t.Parallel()
	m := startCapped(t, "")
	deaf, address := simulate(m, "deaf"), harness.Address()+":"+harness.PublishPort
	link := harness.NewProxy(t, address, m.Address+":"+harness.PublishPort)
	harness.Check(t, deaf.SignIn(t.Context()))
	_, err := deaf.Subscribe(t.Context(), address)
	harness.Check(t, err)
	join(t, m, simulate(m, "web"))
	m.AwaitConnected(2)
	link.Stall()
	conn, err := rpc.Dial(m.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	large := subject.Question{Minions: []string{"deaf"}, Function: "test.echo", Args: wire.Marshal([]any{strings.Repeat("x", 3<<20)}), Timeout: time.Minute}
	for range 45 {
		go subject.Ask.Call(t.Context(), conn, large) //nolint:errcheck // none is ever answered
	}
	m.AwaitLog("stopped reading")
	m.AwaitConnected(1)
	m.AwaitPing("web")
}
