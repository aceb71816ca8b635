package integration

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestABadConfigurationStopsTheStart(t *testing.T) {
	t.Parallel()
	for options, want := range map[string]string{
		"timeout: 5\nfile_roots: [unclosed\n": "test.conf",
		"ret_port: many":                      "ret_port",
		"transport: tcp":                      "only zeromq",
		"fileserver_backend: [roots, s3fs]":   "s3fs",
		"peer: {web: ['*']}":                  "not a regular expression",
		"bus: {peers: ['a:1']}":               "bus.listen",
		"bus: {listen: nowhere}":              "HOST:PORT",
	} {
		harness.NewMaster(t, harness.Natron(t), options).Run("salt-master").Want(1, want)
	}
}

func TestOptionsThatAreIgnoredOrMisspeltAreNamed(t *testing.T) {
	t.Parallel()
	startMaster(t, "worker_threads: 20\nauto_acept: True").AwaitLog("worker_threads", "auto_acept", "did you mean auto_accept")
}

func TestASecondMasterGetsOneSentence(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "")
	m.Run("salt-master").Want(1, "already running")
	m.Run("salt-master", "--pid-file", m.Path("other.pid")).Want(1, "pki_dir of its own")
	harness.NewMaster(t, m.Programs, "interface: "+m.Address).Run("salt-master").Want(1, "is in use", "ret_port")
	fleet(t, m, 1)
	m.Stop()
	m.Run("salt", "*", "test.ping").Want(1, "no master is running")
}

func TestDaemonModeWithAStalePidFile(t *testing.T) {
	t.Parallel()
	m := harness.NewMaster(t, harness.Natron(t), "pidfile: /master.pid\nlog_file: /master.log\nlog_level_logfile: info")
	harness.Write(t, m.Dir, map[string]string{"master.pid": strconv.Itoa(os.Getpid())})
	m.Run("salt-master", "-d").Want(0)
	pid, err := strconv.Atoi(strings.TrimSpace(harness.Read(t, m.Path("master.pid"))))
	harness.Check(t, err)
	equal(t, "the pid file is new", pid != os.Getpid(), true)
	listed := m.Run("salt-run", "manage.present")
	harness.Check(t, syscall.Kill(pid, syscall.SIGTERM))
	listed.Want(0)
	harness.Check(t, harness.Holds(harness.Read(t, m.Path("master.log")), "the master is ready"))
	harness.Await(t, "the pid file to go", func() error {
		if _, err := os.Stat(m.Path("master.pid")); err == nil {
			return os.ErrExist
		}
		return nil
	})
}

func TestTheDemo(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	demo := harness.NewMaster(t, harness.Natron(t), "").Command(ctx, "natron", "demo", "--stay")
	out, err := demo.StdoutPipe()
	demo.Stderr = demo.Stdout
	demo.Cancel = func() error { return demo.Process.Signal(os.Interrupt) }
	demo.WaitDelay = harness.Patience
	harness.Check(t, errors.Join(err, demo.Start()))
	defer func() {
		cancel()
		_ = demo.Wait()
		equal(t, "the status after Ctrl-C", demo.ProcessState.ExitCode(), 0)
	}()
	var tour string
	for lines := bufio.NewScanner(out); !strings.Contains(tour, "with the password") && lines.Scan(); {
		tour += lines.Text() + "\n"
	}
	harness.Check(t, harness.Holds(tour, "test.ping", "jobs.lookup_jid", "kill -9", "Summary for web1@ams",
		"db1: back in service", "web1@ams: true", "with the password"))

	login := regexp.MustCompile(`console is at (\S+)\nLog in as (\S+) with the password (\S+)`).FindStringSubmatch(tour)
	jar, _ := cookiejar.New(nil)
	client := &http.Client{Jar: jar}
	for view, parts := range map[string][]string{
		"": {"certificate", "motd", "ams", "salt2"}, "minions": {"badge drift", "badge failed", "badge ok"}, "keys": {"web3"},
		"rollouts": {"deploy"}, "reactions": {"myco/drift"},
	} {
		reply, err := client.PostForm(login[1]+"/login",
			url.Values{"eauth": {"sharedsecret"}, "username": {login[2]}, "password": {login[3]}, "next": {view}})
		harness.Check(t, err)
		page, err := io.ReadAll(reply.Body)
		harness.Check(t, errors.Join(err, reply.Body.Close(), harness.Holds(string(page), parts...)))
	}
}

func TestACommandNeedsNoFileThatIsKeptFromItsUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("this needs root, to act as another user")
	}
	m := harness.NewMaster(t, harness.Natron(t), "auto_accept: True\npublisher_acl: {nobody: [test.ping]}")
	m.Configure("secret", "mongo.password: x")
	harness.Check(t, errors.Join(os.Chmod(m.Dir, 0o755), os.Chmod(m.Path("master.d/secret.conf"), 0o600)))
	fleet(t, m.Start(), 1)
	asNobody := func(program string, args ...string) string {
		cmd := m.Command(t.Context(), program, args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	equal(t, "a ping", asNobody("salt", "*", "test.ping"), "m0000:\n    True\n")
	harness.Check(t, harness.Holds(asNobody("salt-master"), "secret.conf: permission denied"))
}
