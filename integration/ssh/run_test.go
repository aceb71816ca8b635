package ssh

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestStatesWithNoMaster(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "Banner @DIR@/sshd_config\nForceCommand echo 'hello; [natron] {'; echo noise >&2; eval \"$SSH_ORIGINAL_COMMAND\"\n")
	d := newDesk(h, harness.Natron(t), "", "web1:\nweb2:\n")
	large := strings.Repeat(rand.Text(), 200_000)
	harness.Write(t, d.Dir, map[string]string{
		"states/top.sls": "base: {'web*': [site]}", "states/large": large,
		"states/site.sls": h.dir + "/{{ grains.id }}.conf:\n  file.managed: [{source: 'salt://site.j2'}, {template: jinja}]\n" +
			h.dir + "/{{ grains.id }}.large:\n  file.managed: [{source: 'salt://large'}]\n",
		"states/site.j2": "{% include 'parts/' ~ grains.id %} {{ pillar.secret }}", "states/parts/web1": "one", "states/parts/web2": "two",
	})

	d.ssh("web1", "-r", "printf out; printf err >&2", "--out=json", "--out-indent=-1").
		prints(0, `{"web1": {"stdout": "out", "stderr": "err", "retcode": 0, "parsed": null}}`+"\n")
	if left := h.files("thin"); len(left) > 0 {
		t.Errorf("-r has left %v", left)
	}

	// The upload is included.
	before := h.logins()
	d.ssh("*", "state.apply", "-p", "-l", "info").want(0, "Succeeded: 2 (changed=2)", "2/2 returned", "uploading")
	if got := h.logins() - before; got != 2 {
		t.Errorf("two hosts took %d logins", got)
	}
	for name, want := range map[string]string{"web1.conf": "one first-s3cret", "web2.conf": "two second-s3cret", "web2.large": large} {
		if got := strings.TrimSpace(harness.Read(t, h.path(name))); got != want {
			t.Errorf("%s holds %.50q, want %.50q", name, got, want)
		}
	}
	if r := d.ssh("web1", "state.apply", "ok", "-l", "info").want(0, "Succeeded: 1"); strings.Contains(r.Err, "uploading") {
		t.Error("the minion was uploaded again")
	}
	d.ssh("web1", "state.apply", "broken").want(20, "Rendering SLS 'base:broken' failed")
	if info, err := os.Stat(h.files("thin/.natron-ssh-*")[0]); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is not private: %v %v", info, err)
	}

	odd := "a 'b' \"c\" $HOME `id` \\ ; é\n!x"
	var echoed map[string]string
	if err := json.Unmarshal([]byte(d.ssh("web1", "test.echo", odd, "--out=json").Out), &echoed); err != nil || echoed["web1"] != odd {
		t.Errorf("the argument came back as %q (%v)", echoed, err)
	}
	d.ssh("web1", "test.echo").want(20, "Passed invalid arguments")
	d.ssh("web1", "mine.get", "*", "x").want(20, "needs a running master")
	d.ssh("nothing*", "test.ping").want(2, "No matching targets found in roster.")
	d.ssh("web1", "test.ping", "--pre-flight").want(64, "--pre-flight is not supported")

	// A host that claims another's id gets its own pillar.
	harness.Write(t, d.Dir, map[string]string{"roster": "web1: {grains: {id: web2}, minion_opts: {id: web2}}"})
	d.ssh("web1", "pillar.raw", "--out=txt").prints(0, "web1: {'secret': 'first-s3cret'}\n")
}

func TestWipe(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "web1:\n")
	d.ssh("web1", "state.apply", "ok", "--rand-thin-dir").want(0)
	if left := h.files("thin"); len(left) > 0 {
		t.Errorf("--rand-thin-dir has left %v", h.files("thin/*"))
	}
	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() { d.ssh("web1", "test.ping").want(0, "True") })
	}
	runs.Wait()
	if got := h.files("thin/*/[nu]*"); len(got) != 1 {
		t.Errorf("three first runs at once have left %v", got)
	}
	harness.Write(t, h.dir, map[string]string{"thin/the user's": ""})
	d.ssh("web1", "test.ping", "--wipe").want(0, "True")
	if left := h.files("thin/*"); len(left) != 1 || !strings.HasSuffix(left[0], "the user's") {
		t.Errorf("--wipe has left %v", left)
	}
}

func TestKeyDeploymentWithOneSessionAtATime(t *testing.T) {
	t.Parallel()
	var roster strings.Builder
	for i := range 20 { // whether sshd still counts the first session is a matter of chance
		fmt.Fprintf(&roster, "web%d:\n", i)
	}
	newDesk(newHost(t, "", "MaxSessions 1\n"), harness.Natron(t), "", roster.String()).ssh("*", "--key-deploy", "-r", "true").want(0)
}

func TestInterrupt(t *testing.T) {
	t.Parallel()
	usual, strict := newHost(t, "", ""), newHost(t, "", "MaxSessions 1\n")
	for _, c := range []struct {
		host   *host
		how    string
		signal syscall.Signal
	}{{usual, "cmd.run", syscall.SIGINT}, {usual, "-r", syscall.SIGINT}, {strict, "-r", syscall.SIGINT}, {usual, "cmd.run", syscall.SIGKILL}} {
		h := c.host
		d := newDesk(h, harness.Natron(t), "", "web1:\nweb2:\n")
		name := rand.Text()
		harness.Write(t, h.dir, map[string]string{"work.sh": "sh -c 'sleep 600; :' " + name})
		cmd := d.command(t.Context(), "*", "--max-procs=1", "--wipe", c.how, "sh "+h.path("work.sh"))
		var out strings.Builder
		cmd.Stdout = &out
		harness.Check(t, cmd.Start())
		running := func(want int) func() error {
			return func() error {
				if got := processesWith(name); len(got) != want {
					return fmt.Errorf("running: %q", got)
				}
				return nil
			}
		}
		harness.Await(t, "the work to start", running(1))
		harness.Check(t, cmd.Process.Signal(c.signal))
		if err := cmd.Wait(); err == nil || c.signal == syscall.SIGINT && !strings.Contains(out.String(), "interrupted before it reached") {
			t.Errorf("%v: %v, %s", c, err, &out)
		}
		harness.Await(t, "the work to end", running(0))
		harness.Await(t, "the wipe", func() error {
			if left := h.files("thin"); len(left) > 0 {
				return errors.New("the folder is there")
			}
			return nil
		})
	}
}

// Each host's login shell finds other programs first, by its thin_dir.
func TestFaultsOfHosts(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", `ForceCommand for f in vax cut damaged mute; do case $SSH_ORIGINAL_COMMAND in */thin-$f/*) PATH=@DIR@/$f:$PATH;; esac; done; eval "$SSH_ORIGINAL_COMMAND"`+"\n")
	for name, script := range map[string]string{
		"vax/uname": "echo Linux vax", "mute/uname": "cat", "cut/head": "dd bs=1000 count=1; kill -KILL $PPID", "damaged/head": `PATH=${PATH#*:}; head "$@"; echo`,
	} {
		harness.Write(t, h.dir, map[string]string{name: "#!/bin/sh\n" + script})
		harness.Check(t, os.Chmod(h.path(name), 0o755))
	}
	address, silent := silentPort(t)
	writeKey(t, h.path("stranger"), newKey(), "")
	harness.Check(t, os.Mkdir(h.path("thin-link"), 0o755))
	harness.Check(t, os.Symlink(h.dir, h.path("thin-link/.natron-ssh-"+h.user)))
	roster := "good:\nclosed: {port: 1}\nsilent: {host: " + address + ", port: " + silent + ", timeout: 0.3}\nrefused: {priv: " + h.path("stranger") + "}\n" +
		"port: {port: many}\nhook: {ssh_pre_flight: /x}\noption: {ssh_options: [Tunnel=yes]}\nfile: {thin_dir: " + h.path("key/x") + "}\n"
	entries := []string{roster}
	for _, name := range []string{"vax", "cut", "damaged", "link"} {
		entries = append(entries, name+": {thin_dir: "+h.path("thin-"+name)+"}\n")
	}
	d := newDesk(h, harness.Natron(t), "", strings.Join(entries, ""))
	var got map[string]any
	harness.Check(t, json.Unmarshal([]byte(d.ssh("*", "test.ping", "--static", "--out=json").want(73).Out), &got))
	for id, want := range map[string]string{
		"good": "true", "closed": "port 1: Connection refused", "silent": "Connection timed out", "refused": "Permission denied (publickey)",
		"port": "port", "hook": "ssh_pre_flight is not supported", "option": "Tunnel is not supported", "file": "Cannot make or enter",
		"vax": `no natron-minion for "Linux vax"`, "cut": "did not start", "damaged": "was damaged", "link": "is a link",
	} {
		if text := fmt.Sprint(got[id]); !strings.Contains(text, want) {
			t.Errorf("%s: %s, want %q", id, text, want)
		}
	}
	if left := append(h.files("thin-cut/*/natron*"), h.files("thin-damaged/*/*")...); len(left) > 0 {
		t.Errorf("a bad upload has left %v", left)
	}
	harness.Check(t, os.Remove(h.path("cut/head")))
	d.ssh("cut", "test.ping").want(0, "True")
	d.ssh("vax", "test.ping").want(10)
	d.ssh("vax", "-r", "echo still").want(0, "still")
	d.ssh("refused", "test.ping").want(20)
	harness.Write(t, d.Dir, map[string]string{"roster": "mute: {timeout: 1, thin_dir: " + h.path("thin-mute") + "}"})
	if r := d.ssh("mute", "test.ping").want(20); !strings.Contains(r.Out, "gave no shell within 1s") && !strings.Contains(r.Out, "timed out") {
		t.Errorf("a login that hangs: %s", r.Out)
	}
}

func TestFoldersAndBusybox(t *testing.T) {
	t.Parallel()
	needAccounts(t, "busybox", "ldd")
	h := newHost(t, `mkdir /run/full /run/noexec /run/open; mount -t tmpfs -o size=1m none /run/full; mount -t tmpfs -o noexec none /run/noexec; chmod 777 /run/open
		mkdir -p /run/jail/bin /run/jail/dev /run/jail/var; mkdir -m 1777 /run/jail/var/tmp; cp "$(command -v busybox)" /run/jail/bin
		for f in $(ldd /run/jail/bin/busybox 2>/dev/null | grep -o '/[^ ]*'); do cp --parents $f /run/jail; done
		chroot /run/jail /bin/busybox --install -s /bin; touch /run/jail/dev/null; mount --bind /dev/null /run/jail/dev/null
		mkdir vartmp/.natron-ssh-alice`, "Match User jailed\nChrootDirectory /run/jail\n")
	d := newDesk(h, harness.Natron(t), "", "full: {thin_dir: /run/full}\nnoexec: {thin_dir: /run/noexec}\nopen: {thin_dir: /run/open}\n"+
		"taken: {user: alice, thin_dir: ''}\nweb1: {user: jailed, thin_dir: ''}")
	d.ssh("full", "test.ping").want(11, "Cannot write the minion's", "No space left")
	d.ssh("full", "-r", "find /run/full -type f | wc -l", "--out=txt").want(0, `'stdout': '0\n'`)
	d.ssh("noexec", "test.ping").want(11, "noexec")
	d.ssh("open", "test.ping").want(11, "another user can replace")
	d.ssh("taken", "test.ping").want(73, "belongs to another user")

	harness.Write(t, d.Dir, map[string]string{"states/jail.sls": "/var/tmp/made:\n  file.managed: [{contents_pillar: secret}]\n" +
		"'cat /var/tmp/made; ls /':\n  cmd.run: [{cwd: /}]"})
	d.ssh("web1", "state.apply", "jail", "--out=json").want(0, `"stdout": "first-s3cret\nbin\ndev\n`)
}

func TestSudo(t *testing.T) {
	t.Parallel()
	needAccounts(t, "sudo")
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", strings.ReplaceAll(`
free: {user: alice, thin_dir: ''}
other: {user: alice, sudo: True, sudo_user: bob, thin_dir: ''}
asks: {user: bob, sudo: True, thin_dir: ''}
wrong: {user: bob, sudo: True, passwd: guess, thin_dir: ''}
given: {user: bob, sudo: True, passwd: 'PASSWORD', thin_dir: ''}
blind: {user: carol, sudo: True, passwd: 'PASSWORD', thin_dir: ''}
web1: {user: carol, sudo: True, passwd: 'PASSWORD', tty: True}
`, "PASSWORD", password))
	d.ssh("free", "--sudo", "cmd.run", "id -un", "--out=txt").prints(0, "free: root\n")
	d.ssh("other", "cmd.run", "id -un", "--out=txt").prints(0, "other: bob\n")
	d.ssh("given", "cmd.run", "id -un", "--out=txt").prints(0, "given: root\n")
	d.ssh("-L", "asks,wrong,blind", "test.ping").want(20, "Sudo password is required but not provided", "sudo refused the password", "set tty: True")

	// Through two terminals, an upload and every byte of a file arrive unchanged.
	every := make([]byte, 1<<16)
	for i := range every {
		every[i] = byte(i)
	}
	harness.Write(t, d.Dir, map[string]string{"states/every": string(every), "states/tty.sls": h.path("every") + ":\n  file.managed: [{source: 'salt://every'}]\n" +
		"'cat /proc/[0-9]*/cmdline > " + h.path("processes") + "; : {{ pillar|length }}': cmd.run"})
	d.ssh("web1", "state.apply", "tty").want(0, "Succeeded: 2")
	if harness.Read(t, h.path("every")) != string(every) {
		t.Error("the file has changed on its way")
	}
	if listed := harness.Read(t, h.path("processes")); !strings.Contains(listed, "tether") || strings.Contains(listed, password) || strings.Contains(listed, "s3cret") {
		t.Errorf("the process list lacks the minion, or shows a secret: %q", listed)
	}
}

func TestHostStopsAnswering(t *testing.T) {
	t.Parallel()
	h, address := newHost(t, "", ""), harness.Address()
	link := harness.NewProxy(t, address+":"+port, h.address+":"+port)
	d := newDesk(h, harness.Natron(t), "", "web1: {host: "+address+", keepalive_interval: 0.1, keepalive_count_max: 50}")
	ended := make(chan result)
	go func() {
		ended <- d.ssh("web1", "--no-host-keys", "cmd.run", "touch "+h.path("begun")+"; while [ -e "+h.path("begun")+" ]; do sleep 1; done")
	}()
	harness.Await(t, "the job to begin", func() error { _, err := os.Stat(h.path("begun")); return err })
	link.Stall()
	(<-ended).want(20, "The host stopped answering, so it is unknown how the job ended.")
}

// The host claims another architecture, and go is a stand-in that notes what it was asked.
func TestBuildsForAnotherArchitecture(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", `ForceCommand PATH=@DIR@/bin:$PATH; eval "$SSH_ORIGINAL_COMMAND"`+"\n")
	d := newDesk(h, harness.Natron(t), "", "web1:\nweb2:")
	script := func(name, text string) {
		harness.Write(t, h.dir, map[string]string{name: "#!/bin/sh\n" + text})
		harness.Check(t, os.Chmod(h.path(name), 0o755))
	}
	script("bin/uname", "echo Linux i686")
	script("bin/go", "echo no compiler >&2; exit 1")
	d.env = []string{"PATH=" + h.path("bin") + ":" + os.Getenv("PATH")}
	d.ssh("web1", "test.ping").want(10, "There is no natron-minion-linux-386 in", "GOARCH=386 go build")
	if strings.Contains(d.ssh("web1", "test.ping").Out, "source is not on this machine") {
		t.Skip("the source belongs to another user")
	}
	script("bin/go", `test -d cmd/natron-minion && echo $CGO_ENABLED $GOOS $GOARCH >> `+h.path("builds")+`; until [ "$1" = -o ]; do shift; done; cp `+d.Programs.Dir+`/natron "$2"`)
	d.ssh("*", "test.ping").want(0, "building natron-minion-linux-386")
	d.ssh("*", "test.ping").want(0, "True")
	if got := harness.Read(t, h.path("builds")); got != "0 linux 386\n" {
		t.Errorf("go ran as %q", got)
	}
}
