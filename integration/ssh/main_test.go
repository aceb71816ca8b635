package ssh

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	port = "14022"
	// password is that of every account in the namespace.
	password     = "open sesame$1"
	passwordHash = "$6$natron$Lfmj3HvYraIr.bntGO/87eEquCJDor4RRYCgXj/5SxX6OBNUlAWyX8K91dxqYRBDxoR3Be0LiSJnpAntY1ORl0"
)

var canIsolate = sync.OnceValue(func() bool {
	return os.Geteuid() == 0 && exec.Command("unshare", "-m", "mount", "-t", "tmpfs", "none", "/run").Run() == nil
})

func needAccounts(t testing.TB, programs ...string) {
	t.Helper()
	if harness.Need(t, programs...); !canIsolate() {
		t.Skip("this needs root and a mount namespace")
	}
}

// host is an sshd. Every account lets key in, and has dir/home/NAME for its home.
type host struct {
	t                       testing.TB
	dir, address, user, key string
	hostKey                 ssh.PublicKey
}

func writeKey(t testing.TB, path string, key any, passphrase string) ssh.PublicKey {
	t.Helper()
	block, err := ssh.MarshalPrivateKey(key, "")
	if passphrase != "" {
		block, err = ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte(passphrase))
	}
	harness.Check(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	harness.Check(t, errors.Join(err, os.WriteFile(path, pem.EncodeToMemory(block), 0o600)))
	return signer.PublicKey()
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func line(key ssh.PublicKey) string { return string(ssh.MarshalAuthorizedKey(key)) }

// newHost starts sshd. setup is a script for its namespace, and options come first in its configuration.
func newHost(t testing.TB, setup, options string) *host {
	t.Helper()
	harness.Need(t, "/usr/sbin/sshd")
	if _, err := os.Stat("/run/sshd"); err != nil && os.Geteuid() == 0 && !canIsolate() {
		t.Skip("root's sshd needs /run/sshd")
	}
	me, err := user.Current()
	harness.Check(t, err)
	h := &host{t: t, dir: t.TempDir(), address: harness.Address(), user: me.Username}
	harness.Check(t, errors.Join(os.Chmod(h.dir, 0o755), os.Chmod(filepath.Dir(h.dir), 0o755)))
	h.key = h.path("key")
	second, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Check(t, err)
	writeKey(t, h.path("host_key"), newKey(), "")
	h.hostKey = writeKey(t, h.path("host_key2"), second, "") // not the kind that a client prefers
	passwd, shadow, home := "sshd:x:100:65534::/run/sshd:/bin/false\n", "", ""
	for uid, name := range map[int]string{0: "root", 61001: "alice", 61002: "bob", 61003: "carol", 61004: "jailed"} {
		passwd += fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", name, uid, h.path("home/"+name))
		shadow += name + ":" + passwordHash + ":20000::::::\n"
		if harness.Check(t, os.MkdirAll(h.path("home/"+name), 0o755)); canIsolate() {
			harness.Check(t, os.Chown(h.path("home/"+name), uid, uid))
		}
	}
	script := "exec /usr/sbin/sshd -D -f " + h.path("sshd_config") + " -E " + h.path("sshd.log")
	command := []string{"sh", "-ec", script}
	if canIsolate() {
		command = []string{"unshare", "-m", "sh", "-ec", `mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd; mount -t tmpfs none /var/log
			mkdir -m 1777 vartmp; mount --bind vartmp /var/tmp; chmod 440 sudoers
			for f in passwd shadow sudoers; do if [ -e /etc/$f ]; then mount --bind $f /etc/$f; fi; done
			` + setup + "\n" + script}
	} else {
		home = "SetEnv HOME=" + h.path("home/root") + "\n"
	}
	harness.Write(t, h.dir, map[string]string{
		"authorized": line(writeKey(t, h.key, newKey(), "")), "passwd": passwd, "shadow": shadow, "sshd.log": "",
		"sudoers": "Defaults !fqdn, !lecture, use_pty, timestamp_timeout=0\nDefaults:carol requiretty\n" +
			"alice ALL=(ALL) NOPASSWD: ALL\nbob ALL=(ALL) ALL\ncarol ALL=(ALL) ALL\n",
		"sshd_config": strings.ReplaceAll("ListenAddress "+h.address+":"+port+"\nHostKey @DIR@/host_key\nHostKey @DIR@/host_key2\nPidFile none\nUsePAM no\nStrictModes no\n"+
			"AuthorizedKeysFile @DIR@/authorized @DIR@/home/%u/.ssh/authorized_keys\nPermitRootLogin yes\nPermitUserRC no\nMaxStartups 1000\nLoginGraceTime 0\n"+home+options, "@DIR@", h.dir),
	})
	harness.Check(t, errors.Join(os.Chmod(h.path("authorized"), 0o644), os.Chmod(h.path("passwd"), 0o644)))
	cmd := exec.Command(command[0], command[1:]...)
	var said bytes.Buffer
	cmd.Dir, cmd.Stderr, cmd.WaitDelay, cmd.SysProcAttr = h.dir, &said, time.Second, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Check(t, cmd.Start())
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-ended; t.Failed() {
			t.Logf("sshd: %s%s", &said, h.log())
		}
	})
	harness.Await(t, "sshd", func() error {
		select {
		case <-ended:
			t.Fatal("sshd has ended")
		default:
		}
		return harness.Holds(h.log(), "Server listening")
	})
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }
func (h *host) log() string             { return harness.Read(h.t, h.path("sshd.log")) }
func (h *host) logins() int             { return strings.Count(h.log(), "Accepted ") }

// files lists what a pattern matches below the host's folder.
func (h *host) files(pattern string) []string {
	found, err := filepath.Glob(h.path(pattern))
	harness.Check(h.t, err)
	return found
}

// desk is where salt-ssh runs: a master's folder, which is also the home and the working folder.
type desk struct {
	*harness.Node
	env []string
}

// newDesk knows h's key, and gives every host of the roster h's address, user and key.
func newDesk(h *host, programs harness.Programs, options, roster string) *desk {
	d := &desk{Node: harness.NewMaster(h.t, programs, fmt.Sprintf("roster_defaults: {host: %s, port: %s, user: %s, priv: %s, thin_dir: %s}\n%s",
		h.address, port, h.user, h.key, h.path("thin"), options))}
	harness.Write(h.t, d.Dir, map[string]string{
		"roster": roster, ".ssh/known_hosts": "[" + h.address + "]:" + port + " " + line(h.hostKey),
		"pillar/top.sls": "base: {web1: [one], web2: [two], 'role:db': [{match: grain}, db]}",
		"pillar/one.sls": "secret: first-s3cret", "pillar/two.sls": "secret: second-s3cret", "pillar/db.sls": "db: {{ grains.id }}",
		"states/ok.sls": "fine: test.succeed_without_changes", "states/bad.sls": "wrong: test.fail_without_changes", "states/broken.sls": "{% if %}",
	})
	return d
}

func (d *desk) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := d.Command(ctx, "natron", append([]string{"ssh"}, args...)...)
	if d.Programs.Stock() {
		cmd = d.Command(ctx, "salt-ssh", append([]string{"--ssh-option=UserKnownHostsFile=" + d.Path(".ssh/known_hosts")}, args...)...)
	}
	cmd.Dir, cmd.Env = d.Dir, append(append(cmd.Env, "HOME="+d.Dir, "SSH_AUTH_SOCK=", "SALT_SALTFILE="), d.env...)
	return cmd
}

type result struct {
	t testing.TB
	harness.Result
}

func (d *desk) ssh(args ...string) result { return d.typing("", args...) }

func (d *desk) typing(input string, args ...string) result {
	ctx, cancel := context.WithTimeout(context.Background(), 5*harness.Patience)
	defer cancel()
	cmd := d.command(ctx, args...)
	var out, errs bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	start := time.Now()
	_ = cmd.Run()
	return result{d.T, harness.Result{Command: strings.Join(args, " "), Out: out.String(), Err: errs.String(), Status: cmd.ProcessState.ExitCode(), Wall: time.Since(start)}}
}

func (r result) want(status int, parts ...string) result {
	r.t.Helper()
	if err := r.Is(status, parts...); err != nil {
		r.t.Error(err)
	}
	return r
}

func (r result) prints(status int, out string) {
	r.t.Helper()
	if r.Status != status || r.Out != out {
		r.t.Errorf("%s: status %d and %q, want %d and %q\n%s", r.Command, r.Status, r.Out, status, out, r.Err)
	}
}

// silentPort accepts connections and says nothing.
func silentPort(t testing.TB) (address, number string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	address, number, _ = net.SplitHostPort(listener.Addr().String())
	return address, number
}

// processesWith returns the command lines that hold text.
func processesWith(text string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if words, _ := os.ReadFile(path); bytes.Contains(words, []byte(text)) {
			found = append(found, string(words))
		}
	}
	return found
}
