package ssh

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestJobsReachTheMaster(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "", "web1:\nclosed: {port: 1}")
	d.Start()
	jid := d.ssh("*", "pillar.raw", "-v").want(20, "first-s3cret").JID()
	d.Run("salt-run", "jobs.lookup_jid", jid).Want(0, "web1:", "first-s3cret", "closed:", "Connection refused")
	d.Run("salt-run", "jobs.list_job", jid).Want(0, "pillar.raw", "- closed\n    - web1")
	d.ssh("web1", "event.send", "from/ssh", "{n: 7}").want(0)
	d.ssh("web1", "saltutil.revoke_auth").want(20, "not for SSH hosts")
	d.AwaitRun(0, "from/ssh", "natron", "events", "--since=1h")
	d.Run("natron", "events", "--since=1h").Want(0, "salt/job/"+jid+"/new", "salt/job/"+jid+"/ret/web1")
}

// systemctl is a stand-in that notes its arguments; the test then runs the unit's command itself.
func TestBootstrap(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	harness.Write(t, h.dir, map[string]string{"bin/systemctl": "#!/bin/sh\necho \"$@\" >> " + h.path("systemctl.log"), "none/systemctl": "#!/bin/sh\nexit 1"})
	harness.Check(t, os.Chmod(h.path("bin/systemctl"), 0o755))
	harness.Check(t, os.Chmod(h.path("none/systemctl"), 0o755))
	d := newDesk(h, harness.Natron(t), "roster_order: {grains: {grain: nothing}}", "web1: {set_path: '"+h.path("bin")+":$PATH'}\nweb2: {set_path: "+h.path("none")+"}")
	d.Start()
	root := "root=" + h.path("root")
	d.ssh("web2", "natron.bootstrap", root).want(20, "systemd is not running", "service=False")
	if len(h.files("root")) > 0 {
		t.Error("a refused bootstrap has written files")
	}
	d.ssh("web1", "natron.bootstrap", root).want(0, "accepted", "running")
	d.ssh("web1", "natron.bootstrap", root, "--out=json").want(0, `"changed": []`)
	harness.Check(t, harness.Holds(harness.Read(t, h.path("systemctl.log")), "daemon-reload\nenable ", "\nrestart natron-minion.service\n", "\nstart natron-minion.service\n"))
	if pinned := harness.Read(t, h.path("root/etc/salt/pki/minion/minion_master.pub")); pinned != harness.Read(t, d.Path("pki/master.pub")) {
		t.Errorf("the pinned key is %q", pinned)
	}
	d.ssh("web1", "natron.bootstrap", "root="+h.path("second")).want(20, "accepted another key", "salt-key -d web1")

	_, rest, _ := strings.Cut(harness.Read(t, h.path("root/etc/systemd/system/natron-minion.service")), "ExecStart=")
	command, _, _ := strings.Cut(rest, "\n")
	minion := exec.Command("sh", "-c", "exec "+command)
	minion.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Check(t, minion.Start())
	defer func() { _ = minion.Process.Kill(); _ = minion.Wait() }()
	d.AwaitPing("web1")

	// The minion is now in the cache roster, and a visit leaves the master's grains of it alone.
	d.AwaitRun(0, "kernel", "salt-run", "cache.grains", "web1")
	d.ssh("-G", "kernel:Linux", "--roster=cache", "test.ping", "--out=txt").prints(0, "web1: True\n")
	harness.Write(t, d.Dir, map[string]string{"roster": "web1: {grains: {role: visitor}}"})
	d.ssh("web1", "pillar.raw").want(0, "first-s3cret")
	if r := d.Run("salt-run", "cache.grains", "web1"); strings.Contains(r.Out, "visitor") {
		t.Error("the SSH host's grains have replaced the minion's")
	}
}

func TestOrchestration(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	d := newDesk(h, harness.Natron(t), "known_hosts_file: @DIR@/.ssh/known_hosts\nssh_config_file: @DIR@/none\nreactor: [{'salt/job/*/ret/web2': ['@DIR@/react.sls']}]", "web1:\nweb2:\nclosed: {port: 1}")
	harness.Write(t, d.Dir, map[string]string{
		"states/deploy.sls": "apply:\n  salt.state: [{tgt: 'web*'}, {sls: [ok]}, {ssh: True}]\n" +
			"mark:\n  salt.function: [{name: cmd.run}, {tgt: web1}, {arg: ['touch " + h.path("marked") + "']}, {ssh: True}, {roster: flat}]",
		"states/fails.sls": "apply:\n  salt.state: [{tgt: [web1, closed]}, {tgt_type: list}, {sls: [ok]}, {ssh: True}]",
		"react.sls":        "tell:\n  runner.event.send: [{tag: 'reacted/{{ data.id }}'}]",
	})
	d.Start()
	d.Run("salt-run", "state.orchestrate", "deploy").Want(0, "No changes made to web1, web2.", "Function cmd.run ran on web1")
	if len(h.files("marked")) != 1 {
		t.Error("salt.function has not run on the host")
	}
	d.Run("salt-run", "state.orchestrate", "fails").Want(1, "Run failed on minions: closed\n", "Connection refused")
	d.AwaitRun(0, "reacted/web2", "natron", "events", "--all")
}
