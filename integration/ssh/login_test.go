package ssh

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestHostKeys(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "web1:\nweb2:\n")
	known := d.Path(".ssh/known_hosts")
	harness.Check(t, os.Remove(known))
	d.ssh("web1", "test.ping").want(20, "The host key needs to be accepted, to auto accept run salt-ssh with the -i flag:", "254", "SHA256:")
	d.ssh("web1", "-r", "true", "--no-host-keys").want(0)
	if _, err := os.Stat(known); err == nil {
		t.Error("--no-host-keys has recorded a key")
	}
	d.ssh("*", "-r", "true", "-i").want(0)
	if got := harness.Read(t, known); strings.Count(got, "\n") != 1 {
		t.Errorf("-i has recorded %q", got)
	}
	d.ssh("web1", "-r", "true").want(0)
	harness.Write(t, d.Dir, map[string]string{".ssh/known_hosts": "[" + h.address + "]:" + port + " " + line(writeKey(t, h.path("other"), newKey(), ""))})
	before := h.logins()
	d.ssh("web1", "-r", "true").want(20, "has changed", "ssh-keygen -f")
	d.ssh("web1", "-r", "true", "-i").want(20, "has changed")
	if h.logins() != before {
		t.Error("it has logged in to a host whose key had changed")
	}
}

// Each known_hosts is judged by OpenSSH's client too.
func TestKnownHostsAsOpenSSHReadsThem(t *testing.T) {
	t.Parallel()
	harness.Need(t, "ssh")
	dir := t.TempDir()
	authority, err := ssh.NewSignerFromKey(newKey())
	harness.Check(t, err)
	certificate := &ssh.Certificate{Key: writeKey(t, dir+"/key", newKey(), ""), CertType: ssh.HostCert, ValidPrincipals: []string{harness.Address()}, ValidBefore: ssh.CertTimeInfinity}
	plain := newHost(t, "", "")
	harness.Check(t, certificate.SignCert(rand.Reader, authority))
	harness.Write(t, dir, map[string]string{"key-cert.pub": line(certificate)})
	certified := newHost(t, "", fmt.Sprintf("HostKey %s/key\nHostCertificate %[1]s/key-cert.pub\nListenAddress %s:%s\n", dir, certificate.ValidPrincipals[0], port))
	certified.address = certificate.ValidPrincipals[0]
	preferred, err := ssh.ParsePrivateKey([]byte(harness.Read(t, plain.path("host_key"))))
	harness.Check(t, err)
	const known, unknown, changed, revoked = "", "needs to be accepted", "has changed", "revoked"
	for _, c := range []struct {
		host       *host
		file, want string
	}{
		{plain, "HOST PREFERRED", known},
		{plain, "HOST OTHER", unknown},
		{plain, "HOST PREFERRED[HOST]:PORT OTHER", changed},
		{plain, "HOST PREFERRED@revoked * PREFERRED", revoked},
		{plain, "old 1024 35 1234\n[HOST]:PORT KEY", known},
		{plain, "@cert-authority [HOST]:PORT AUTHORITY", unknown},
		{plain, "@cert-authority [HOST]:PORT KEY", unknown},
		{plain, "@cert-authority [HOST]:PORT AUTHORITY[HOST]:PORT KEY", known},
		{certified, "@cert-authority [HOST]:PORT AUTHORITY", known},
		{certified, "@cert-authority 127.* AUTHORITY", known},
		{certified, "@cert-authority * AUTHORITY@revoked * AUTHORITY", revoked},
		{certified, "@cert-authority elsewhere AUTHORITY[HOST]:PORT KEY", known},
		{certified, "@cert-authority [HOST]:PORT OTHER", unknown},
	} {
		h := c.host
		d := newDesk(h, harness.Natron(t), "", "web1:")
		harness.Write(t, d.Dir, map[string]string{".ssh/known_hosts": strings.NewReplacer("HOST", h.address, "PORT", port, "KEY", line(h.hostKey),
			"PREFERRED", line(preferred.PublicKey()), "AUTHORITY", line(authority.PublicKey()), "OTHER", line(writeKey(t, dir+"/other", newKey(), ""))).Replace(c.file)})
		said, err := exec.Command("ssh", "-F", "none", "-oBatchMode=yes", "-oUpdateHostKeys=no", "-oUserKnownHostsFile="+d.Path(".ssh/known_hosts"),
			"-i", h.key, "-p", port, h.address, "true").CombinedOutput()
		if (err == nil) != (c.want == known) || strings.Contains(string(said), "HAS CHANGED") != (c.want == changed) {
			t.Errorf("%s: ssh gives %v: %s", c.file, err, said)
		}
		if err := d.ssh("web1", "-r", "true").Is(map[bool]int{false: 20}[c.want == known], c.want); err != nil {
			t.Errorf("%s: %v", c.file, err)
		}
	}
}

func TestKeysAndAgent(t *testing.T) {
	t.Parallel()
	h, key := newHost(t, "", ""), newKey()
	harness.Write(t, h.dir, map[string]string{"authorized": line(writeKey(t, h.path("locked"), key, "words"))})
	d := newDesk(h, harness.Natron(t), "", "locked: {priv: "+h.path("locked")+"}\nweb1:\nforward: {priv: agent-forwarding}")
	d.ssh("locked", "-r", "true").want(20, "needs a passphrase")
	d.ssh("locked", "-r", "true", "--priv-passwd=words").want(0)

	ring := agent.NewKeyring()
	listener, err := net.Listen("unix", h.path("agent"))
	harness.Check(t, errors.Join(err, ring.Add(agent.AddedKey{PrivateKey: key})))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _ = agent.ServeAgent(ring, conn); conn.Close() }()
		}
	}()
	d.env = []string{"SSH_AUTH_SOCK=" + h.path("agent")}
	d.ssh("web1", "-r", `test -z "$SSH_AUTH_SOCK"`).want(0)
	d.ssh("web1", "-r", "true", "--identities-only").want(20, "Permission denied")
	d.ssh("forward", "-r", "ssh-add -l").want(0, "ED25519")
}

// terminal returns the two ends of a new one.
func terminal(t *testing.T) (outer, inner *os.File) {
	outer, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	harness.Check(t, err)
	number, err := unix.IoctlGetInt(int(outer.Fd()), unix.TIOCGPTN)
	harness.Check(t, errors.Join(err, unix.IoctlSetPointerInt(int(outer.Fd()), unix.TIOCSPTLCK, 0)))
	inner, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|syscall.O_NOCTTY, 0)
	harness.Check(t, err)
	t.Cleanup(func() { outer.Close(); inner.Close() })
	return outer, inner
}

func TestPasswordsAndKeyDeployment(t *testing.T) {
	t.Parallel()
	needAccounts(t)
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "alice: {user: alice, priv: ''}\nbob: {user: bob, priv: ''}")
	d.ssh("alice", "-r", "true").want(20, "Permission denied")
	if info, err := os.Stat(d.Path("pki/ssh/salt-ssh.rsa")); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the new key: %v %v", info, err)
	}
	d.typing("guess\n", "alice", "-r", "true", "--askpass").want(20, "Permission denied (publickey,password)")
	d.typing(password+"\n", "alice", "-r", "true", "--askpass").want(0)
	d.ssh("alice", "-r", "true").want(20)
	for range 2 {
		d.typing(password+"\n", "alice", "-r", "true", "--askpass", "--key-deploy").want(0)
	}
	if got, want := harness.Read(t, h.path("home/alice/.ssh/authorized_keys")), harness.Read(t, d.Path("pki/ssh/salt-ssh.rsa.pub")); got != want {
		t.Errorf("authorized_keys holds %q, want %q", got, want)
	}
	d.ssh("alice", "-r", "true").want(0)

	outer, inner := terminal(t)
	cmd := d.command(t.Context(), "bob", "-r", "id -un")
	cmd.Stdin = inner
	_, err := io.WriteString(outer, "y\n"+password+"\n")
	harness.Check(t, err)
	out, err := cmd.CombinedOutput()
	harness.Check(t, errors.Join(err, harness.Holds(string(out), "Permission denied for host bob, do you want to deploy the salt-ssh key?", "Password for bob@bob:", "        bob\n")))
	d.ssh("bob", "-r", "true").want(0)
}

func TestJumpHost(t *testing.T) {
	t.Parallel()
	h, jump := newHost(t, "", ""), newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "web1: {host: inner}\nweb2: {host: inner}\n"+
		"closed: {ssh_options: ['ProxyJump=gate'], port: 1}\nsneaky: {host: 'a;b', ssh_options: ['ProxyCommand=\"nc %h %p\"']}\n"+
		fmt.Sprintf("piped: {ssh_options: ['ProxyCommand=\"ssh -F none -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no -i %s -p %s -W %%h:%%p %s\"']}", jump.key, port, jump.address))
	harness.Write(t, d.Dir, map[string]string{".ssh/config": fmt.Sprintf("Host inner\n HostName %s\n ProxyJump gate\nHost gate\n HostName %s\n Port %s\n IdentityFile %s\n",
		h.address, jump.address, port, jump.key)})
	d.ssh("web1", "test.ping").want(20, "The host key needs to be accepted", jump.address)
	d.ssh("web*", "state.apply", "ok", "-i").want(0, "Summary for web1", "Summary for web2")
	if jump.logins() != 1 || h.logins() != 2 {
		t.Errorf("%d logins to the jump host and %d behind it, want 1 and 2", jump.logins(), h.logins())
	}
	d.ssh("closed", "test.ping").want(20, "port 1", "Connection refused")
	d.ssh("sneaky", "test.ping").want(20, "characters that ProxyCommand's shell would act on")
	d.ssh("piped", "test.ping").want(0, "True")
	if jump.logins() != 3 {
		t.Errorf("%d logins to the jump host, want 3", jump.logins())
	}
}

func TestALostJumpHostIsDialledAgain(t *testing.T) {
	t.Parallel()
	h, jump := newHost(t, "", ""), newHost(t, "", "")
	front := harness.Address() + ":" + port
	link := harness.NewProxy(t, front, jump.address+":"+port)
	harness.Write(t, jump.dir, map[string]string{"authorized": harness.Read(t, h.path("authorized"))})
	d := newDesk(h, harness.Natron(t), "", "web1:\nweb2:\nweb3:\n")
	// The first host's command lasts until the test has seen it, and the connection is lost meanwhile.
	cmd := d.command(t.Context(), "*", "-i", "--max-procs=1", "--ssh-option=ProxyJump="+front, "-r",
		fmt.Sprintf("if mkdir %s; then while [ -d %[1]s ]; do sleep 0.1; done; fi; echo reached", h.path("first")))
	var out strings.Builder
	cmd.Stdout = &out
	harness.Check(t, cmd.Start())
	harness.Await(t, "the first host", func() error { _, err := os.Stat(h.path("first")); return err })
	link.Drop()
	_ = cmd.Wait() // the first host has failed
	if strings.Count(out.String(), "reached") != 2 || jump.logins() != 2 {
		t.Errorf("%d logins to the jump host, and: %s", jump.logins(), &out)
	}
}

func TestRosters(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "short: "+h.address+"\n{{ salt['test.echo']('made') }}: {colour: red}")
	harness.Write(t, d.Dir, map[string]string{
		"program":     "#!/bin/sh\necho '{\"printed\": {}}'",
		"failing":     "#!/bin/sh\necho no database >&2; exit 1",
		"broken":      "a: {passwd: s3cret\nb: [",
		"inventory":   fmt.Sprintf("[web]\nplayed ansible_host=%s ansible_port=%s colour=blue\n[all_web:children]\nweb\n[db]\nother ansible_port=1\n", h.address, port),
		".ssh/config": fmt.Sprintf("Host listed\n HostName %s\nHost *\n Port %s\n User %s\n IdentityFile %s\n", h.address, port, h.user, h.key),
	})
	harness.Check(t, errors.Join(os.Chmod(d.Path("program"), 0o755), os.Chmod(d.Path("failing"), 0o755)))
	d.ssh("*", "-r", "true").want(0, "short:", "made:", "no effect: colour")
	d.ssh("-H").want(0, "short:\n        "+h.address)
	d.ssh("*", "-r", "true", "--roster-file=program").want(0, "printed:")
	d.ssh("*", "-r", "true", "--roster-file=failing").want(1, "no database")
	d.ssh("*", "-r", "true", "--roster-file=absent").want(1, "cannot read the roster")
	if r := d.ssh("*", "-r", "true", "--roster-file=broken").want(1, "cannot use the roster"); strings.Contains(r.Err, "s3cret") {
		t.Errorf("the error shows a password: %s", r.Err)
	}
	d.ssh("*", "-r", "true", "--roster=scan").want(1, `there is no roster "scan"`)
	d.ssh("-G", "os:x", "test.ping").want(1, "cannot judge a grain target")
	t.Run("ansible", func(t *testing.T) {
		harness.Need(t, "ansible-inventory")
		d.env = []string{"LC_ALL=C.UTF-8"}
		d.ssh("-N", "all_web", "config.get", "colour", "--roster=ansible", "--roster-file=inventory", "--out=txt").prints(0, "played: blue\n")
	})

	// With no roster_defaults, all comes from elsewhere.
	harness.Write(t, d.Dir, map[string]string{
		"own/master": "root_dir: " + d.Path("own"), "own/roster": "mine: " + h.address,
		"Saltfile": fmt.Sprintf("salt-ssh: {config_dir: own, ssh_port: %s, ssh_user: %s, ssh_priv: %s, raw_shell: True, output: txt}", port, h.user, h.key),
	})
	d.ssh("*", "echo a").want(0, `mine: {'stdout': 'a\n'`)
	d.ssh("*", "echo a", "--out=yaml").want(0, "mine:\n  ")
	d.ssh(h.user+"@"+h.address, "echo a", "--user=nobody").want(0, h.address+": {")
	d.ssh("*", "echo a", "--roster=sshconfig").want(0, "listed: {")
}
