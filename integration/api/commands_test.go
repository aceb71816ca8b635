package api

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// shell runs commands as some user, with a home folder of the test's own.
type shell struct {
	*site
	env        []string
	credential *syscall.Credential
}

func (s *site) shell(env ...string) shell {
	home, err := os.MkdirTemp(s.Dir, "home")
	harness.Check(s.T, errors.Join(err, os.Chmod(home, 0o777)))
	return shell{site: s, env: append(env, "HOME="+home, "XDG_CONFIG_HOME=")}
}

// shellOf returns the shell of an account that every system has.
func (s *site) shellOf(name string) shell {
	account, err := user.Lookup(name)
	if err != nil {
		s.T.Skip("this needs the account " + name)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	sh := s.shell()
	sh.credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	harness.Check(s.T, os.Chmod(s.Dir, 0o755))
	return sh
}

// want runs a command line, whose words hold no spaces, and returns all that it printed.
func (sh shell) want(input, line string, status int, parts ...string) string {
	sh.T.Helper()
	words := strings.Fields(line)
	cmd := sh.Command(sh.T.Context(), words[0], words[1:]...)
	cmd.Env, cmd.Stdin, cmd.SysProcAttr = append(cmd.Env, sh.env...), strings.NewReader(input), &syscall.SysProcAttr{Credential: sh.credential}
	cmd.Dir = sh.Dir
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || harness.Holds(string(out), parts...) != nil {
		sh.T.Fatalf("%s: %v, want status %d and %q:\n%s", line, err, status, parts, out)
	}
	return string(out)
}

func TestLoginFromTheCommandLine(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    web: ['@jobs', {'web*': ['test.*']}, {'@wheel': [key.glob_match, {key.delete: {kwargs: {match: 'web\\d$'}}}]}]\n", "")
	_, web2, _ := s.fleet()
	sh := s.shell()
	sh.want("web\nwrong\n", "salt -a sharedsecret web1 test.ping", 1, "Authentication error occurred")
	sh.want("", "salt -a sharedsecret web1 test.ping", 1, "no answer on standard input")
	sh.want("", "salt -T web1 test.ping", 1, "need --auth")
	sh.want("web\n"+secret+"\n", "salt -a sharedsecret db1 test.ping", 1, "Authorization error occurred")
	sh.want("", "salt -a sharedsecret web1 test.ping", 1, "no answer on standard input")
	sh.want(secret+"\n", "salt -a sharedsecret -T --username web web1 test.ping --out=txt", 0, "web1: True")
	sh.want("", "salt -a sharedsecret web* test.echo hi -b 1", 0, "Executing run on ['web1']", "Executing run on ['web2']")
	lacks(t, "the preview", sh.want("", "salt -a sharedsecret * --preview-target", 0, "web1", "web2"), "db1")

	other := s.run("*", "cmd.run", "root's")
	lacks(t, "another's job", sh.want("", "salt-run -a sharedsecret jobs.lookup_jid "+other, 0, "what your grants cover"), "root's")
	sh.want("", "salt-run -a sharedsecret manage.up", 1, "does not grant the runner function manage.up")
	sh.want("", "salt-key --auth sharedsecret -L", 1, "key.list_all")
	web2.MoveTo(s.Address + ":1") // or auto_accept would take it in again
	sh.want("y\n", "salt-key --auth sharedsecret -d web2,db1", 1, "Key for minion web2 deleted.", "Authorization error occurred")
	lacks(t, "the keys", s.Run("salt-key", "-L").Want(0, "db1", "web1").Out, "web2")
	sh.want("admin\n"+secret+"\n", "salt-key --auth sharedsecret --username admin --password "+secret+" -L", 0, "Accepted Keys:\ndb1\nweb1\nDenied Keys:")

	s.Run("natron", "tokens", "--revoke-user", "web").Want(0)
	sh.want("", "salt -a sharedsecret web1 test.ping", 1, "has expired or was revoked")

	from := `"from":"uid ` + strconv.Itoa(os.Geteuid()) + `"`
	s.Run("salt-key", "-y", "-d", "db1").Want(0)
	awaitEvent(s.Node, "natron/audit/job", `"user":"web"`, `"login":"sharedsecret"`, from, `"fun":"test.echo"`, `"tgt":["web1","web2"]`)
	awaitEvent(s.Node, "natron/audit/job", other, `"login":""`, from, `"fun":"cmd.run"`, `"minions":3`)
	awaitEvent(s.Node, "natron/audit/job", `"user":"web"`, from, `"fun":"runner.jobs.lookup_jid"`)
	awaitEvent(s.Node, "natron/audit/key", `"user":"web"`, from, `"act":"delete"`, `"web2":"`)
	awaitEvent(s.Node, "natron/audit/key", `"login":""`, from, `"act":"delete"`, `"db1":"`)
	awaitEvent(s.Node, "natron/audit/login", `"user":"web"`, from)
	awaitEvent(s.Node, "natron/audit/revoke", `"owner":"web"`)
	awaitEvent(s.Node, "natron/audit/refused", `"claimed_user":"web"`, from, "the password is wrong")
	awaitEvent(s.Node, "natron/audit/refused", `"user":"web"`, from, `"action":"test.ping on db1"`)
}

func TestPublisherACL(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can run commands as other users")
	}
	s := startSite(t, "publisher_acl: {'nob.*': [{'web*': [test.ping]}], 'daemon%': [test.echo], bin: ['.*']}\npublisher_acl_blacklist: {users: [bin]}\n"+users, "")
	s.fleet()
	nobody, daemon := s.shellOf("nobody"), s.shellOf("daemon")
	nobody.want("", "salt web* test.ping --out=txt", 0, "web1: True", "web2: True")
	nobody.want("", "salt * test.ping", 1, "publisher_acl grants test.ping to the user nobody, but")
	nobody.want("", "salt web1 test.echo a", 1, "publisher_acl does not grant test.echo")
	daemon.want("", "salt db1 test.echo by-group", 0, "by-group")
	s.shellOf("bin").want("", "salt db1 test.ping", 1, "publisher_acl_blacklist bars the user bin")

	// What the environment says of the user counts for nothing.
	nobody.env = append(nobody.env, "SUDO_USER=daemon", "USER=root", "LOGNAME=root")
	nobody.want("", "salt db1 test.echo a", 1, "the user nobody")
	nobody.want("", "salt-run manage.up", 1, "Authorization error occurred")
	nobody.want("", "salt-key -L", 1, "Authorization error occurred")
	nobody.want("", "natron status", 1, "for root and the master's user only")
	nobody.want("", "natron tokens", 1, "for root and the master's user only")
	lacks(t, "the events", nobody.want("", "natron events --all", 0, "/ret/web2"), "by-group", "natron/audit")
	awaitEvent(s.Node, "natron/audit/job", `"user":"daemon"`, `"login":"local"`, `"from":"uid 1"`)

	// A token stands in for the user's own grants from then on.
	nobody.want("admin\n"+secret+"\n", "salt -a sharedsecret -T db1 test.ping", 0)
	nobody.want("", "salt db1 cmd.run as-admin", 0, "as-admin")
}

func TestSudoACL(t *testing.T) {
	t.Parallel()
	s := startSite(t, "publisher_acl: {ann: [{'web*': [test.ping]}]}\n", "")
	s.fleet()
	ann, bob := s.shell("SUDO_USER=ann"), s.shell("SUDO_USER=bob")
	bob.want("", "salt * test.ping", 0)
	s.Stop()
	s.Configure("sudo", "sudo_acl: True")
	s.Start()
	s.fleet()
	ann.want("", "salt web* test.ping", 0)
	ann.want("", "salt * test.ping", 1, "Authorization error occurred")
	bob.want("", "salt web1 test.ping", 1, "the user bob")
	bob.want("", "salt-run manage.present", 0, "web1")
	awaitEvent(s.Node, "natron/audit/job", `"user":"sudo_ann"`)
}

func TestPeersAreAudited(t *testing.T) {
	t.Parallel()
	s := startSite(t, "peer: {web1: [{'db*': [test.ping]}]}\npeer_run: {web1: [test.arg]}\n", "")
	web1, web2, _ := s.fleet()
	for _, c := range []struct{ cmd, target, function, want string }{
		{"minion_pub", "db1", "test.ping", "db1"}, {"minion_pub", "*", "test.ping", "{}"}, {"minion_pub", "db1", "cmd.run", "{}"},
		{"minion_runner", "", "test.arg", "kwargs"}, {"minion_runner", "", "manage.up", "{}"},
	} {
		fields := []any{"tgt", c.target, "tgt_type", "glob", "fun", c.function, "arg", value.NewList()}
		granted, err := web1.Send(t.Context(), c.cmd, fields...)
		other, failed := web2.Send(t.Context(), c.cmd, fields...)
		if harness.Check(t, errors.Join(err, failed)); !strings.Contains(value.Repr(granted), c.want) || value.Truth(granted) == (c.want == "{}") || value.Truth(other) {
			t.Errorf("%v gave %s, and for another minion %s", c, value.Repr(granted), value.Repr(other))
		}
	}
	awaitEvent(s.Node, "natron/audit/job", `"minion":"web1"`, `"tgt":["db1"]`)
	awaitEvent(s.Node, "natron/audit/refused", `"minion":"web2"`, "peer_run does not grant test.arg")
}

// A guest's own program is not bound to what the commands send.
func TestGuestCannotForgeARequest(t *testing.T) {
	t.Parallel()
	s := startSite(t, users+"    narrow: [test.echo]\n", "")
	s.fleet()
	other := s.run("web1", "cmd.run", "root's")
	conn, err := usersocket.DialUser(s.Path("run"))
	harness.Check(t, err)
	defer conn.Close()
	ctx := t.Context()
	refused := func(reason string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
	job := subject.JobRequest{Caller: subject.Caller{User: "admin", Login: "sharedsecret", Delegated: true}, Target: subject.ListTarget([]string{"web1"}), Function: wire.Marshal("cmd.run")}
	_, err = subject.Publish.Call(ctx, conn, job)
	refused("not been admitted", err)
	_, err = usersocket.Greet.Call(ctx, conn, subject.Credentials{Login: "sharedsecret", User: "narrow", Password: secret, From: "elsewhere", Keep: true})
	harness.Check(t, err)
	_, err = subject.Publish.Call(ctx, conn, job)
	refused("the user narrow", err)
	job.Function, job.Args = wire.Marshal("test.echo"), bytes.Join([][]byte{wire.Marshal(value.NewList()), wire.Marshal("fun"), wire.Marshal("cmd.run")}, nil)
	_, err = subject.Publish.Call(ctx, conn, job)
	refused("damaged", err)
	job.Args, job.JID = nil, other
	_, err = subject.Publish.Call(ctx, conn, job)
	refused("is taken", err)
	_, err = subject.Follow.Call(ctx, conn, subject.FollowRequest{JID: other})
	refused("did not publish", err)
	_, err = subject.RunRunner.Call(ctx, conn, subject.RunnerCall{Function: "test.arg", Unrecorded: true})
	refused(subject.RefusedText, err)
	_, err = subject.ChangeKeys.Call(ctx, conn, subject.KeyChange{Action: subject.DeleteKey})
	refused("for root", err)

	job.JID = ""
	_, err = subject.Publish.Call(ctx, conn, job)
	harness.Check(t, err)
	lacks(t, "the tokens", s.Run("natron", "tokens", "--revoke-user", "narrow").Want(0).Out, "elsewhere")
	_, err = subject.Publish.Call(ctx, conn, job)
	refused("revoked", err)

	deep := append(wire.Marshal(value.NewDict("X", nil))[:3], bytes.Repeat([]byte{0x91}, 4<<20)...)
	for _, frame := range [][]byte{{0xff, 0xff, 0xff, 0xff}, append(binary.BigEndian.AppendUint32(nil, uint32(len(deep))), deep...)} {
		socket, err := net.Dial("unix", s.Path("run/"+usersocket.UserSocketName))
		harness.Check(t, err)
		_, _ = socket.Write(frame) // it may be closed first
		if n, _ := io.Copy(io.Discard, socket); n > 0 {
			t.Error("a bad frame was answered")
		}
		_ = socket.Close()
	}
	s.AwaitLog("its request cannot be read", "is over the limit")
	s.AwaitPing("web1")
}
