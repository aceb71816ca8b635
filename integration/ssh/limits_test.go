package ssh

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func TestPastTheSizeOfOpenSSHsFiles(t *testing.T) {
	t.Parallel()
	h := newHost(t, "", "")
	for name, c := range map[string]struct {
		huge, config, roster string
		status               int
	}{
		"configuration": {huge: ".ssh/config", status: 20},
		"included file": {huge: ".ssh/more", config: "Include more", status: 20},
		"endless file":  {config: "Include /dev/zero", status: 20},
		"known hosts":   {huge: ".ssh/known_hosts", status: 20},
		"private key":   {huge: "huge", roster: "{priv: @DIR@/huge}", status: 20},
		"certificate":   {huge: "stranger-cert.pub", roster: "{priv: @DIR@/stranger}", status: 20},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(h, harness.Capped(t), "", "")
			harness.Write(t, d.Dir, map[string]string{".ssh/config": c.config, "roster": "web1: " + strings.ReplaceAll(c.roster, "@DIR@", d.Dir)})
			writeKey(t, d.Path("stranger"), newKey(), "")
			path := "/dev/zero"
			if c.huge != "" {
				path = d.Path(c.huge)
				harness.Huge(t, d.Dir, c.huge)
			}
			harness.Check(t, d.ssh("web1", "-r", "true").Refused(c.status, path+" is larger than 64 MiB", "check that it is the right one"))
		})
	}
}

func TestPastThePillarOfAnSSHHost(t *testing.T) {
	harness.Slow(t)
	h := newHost(t, "", "")
	for _, withMaster := range []bool{false, true} {
		d := newDesk(h, harness.Capped(t), "", "web1:\nweb2:")
		const large = ": [&a {{ 'x' * 10 ** 6 }}{{ ', *a' * 52 }}]"
		harness.Write(t, d.Dir, map[string]string{"pillar/one.sls": "include: [a, b]", "pillar/a.sls": "a" + large, "pillar/b.sls": "b" + large})
		if withMaster {
			d.Start()
		}
		harness.Check(t, d.ssh("web1", "state.apply", "ok").Refused(20, "Pillar failed", "over the limit of 100 MiB for an SSH host: move large data as a file"))
		harness.Check(t, d.ssh("*", "pillar.get", "secret").Refused(20, "without its pillar", "over the limit of 100 MiB", "second-s3cret"))
		if withMaster && !d.Running() {
			t.Error("the master has died")
		}
	}
}

func TestPastTheTimeOfARosterProgram(t *testing.T) {
	harness.Slow(t)
	d := newDesk(newHost(t, "", ""), harness.Capped(t), "", "#!/bin/sh\nsleep 3600")
	harness.Check(t, os.Chmod(d.Path("roster"), 0o755))
	r := d.ssh("*", "-r", "true")
	harness.Check(t, r.Refused(1, "cannot use the roster "+d.Path("roster"), "killed at its time limit of 2m0s; run it by hand"))
	if r.Wall < 2*time.Minute || r.Wall > 3*time.Minute {
		t.Errorf("it ended after %v", r.Wall)
	}
}

func TestPastTheSSHJobsAtOnce(t *testing.T) {
	harness.Slow(t)
	harness.Need(t, "flock")
	const limit, jobs = 32, 40
	h := newHost(t, "", "")
	d := newDesk(h, harness.Capped(t), "known_hosts_file: @DIR@/.ssh/known_hosts\nssh_config_file: @DIR@/none\nnetapi_enable_clients: [ssh]\n"+
		"sharedsecret: words\nexternal_auth: {sharedsecret: {admin: ['.*']}}", "web1:")
	d.Configure("api", "rest_cherrypy: {host: "+d.Address+", port: 18000, disable_ssl: True}")
	d.Start()
	api := d.Command(t.Context(), "natron", "api")
	api.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Check(t, api.Start())
	defer func() { _ = api.Process.Kill(); _ = api.Wait() }()
	run := func(command string) error {
		body := fmt.Sprintf(`{"client": "ssh", "tgt": "*", "eauth": "sharedsecret", "password": "words", "username": "admin", "raw_shell": true, "fun": %q}`, command+"; echo done")
		reply, err := http.Post("http://"+d.Address+":18000/run", "application/json", strings.NewReader(body))
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		text, _ := io.ReadAll(reply.Body)
		return harness.Holds(string(text), `"stdout": "done\n"`)
	}
	harness.Await(t, "the API", func() error { return run("true") })

	latch, err := os.Create(h.path("latch"))
	harness.Check(t, err)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer latch.Close()
	harness.Check(t, syscall.Flock(int(latch.Fd()), syscall.LOCK_EX))
	hold := func(i int) string { return fmt.Sprintf("cd %s; touch started%d; flock -s latch true", h.dir, i) }
	started := func(want int) error {
		if got := len(h.files("started*")); got != want {
			return fmt.Errorf("%d jobs have started, want %d", got, want)
		}
		return nil
	}
	for i := range jobs {
		callers.Go(func() {
			if err := run(hold(i)); err != nil {
				t.Error(err)
			}
		})
	}
	harness.Await(t, "the first jobs", func() error { return started(limit) })
	harness.Write(t, d.Dir, map[string]string{"states/orch.sls": fmt.Sprintf("a: {salt.function: [name: cmd.run, tgt: web1, ssh: True, arg: [%q]]}", hold(jobs))})
	callers.Go(func() {
		if err := d.Run("salt-run", "state.orchestrate", "orch").Is(0, "Succeeded: 1"); err != nil {
			t.Error(err)
		}
	})
	d.ssh("web1", "-r", "echo free").want(0, "free") // the command is not one of the master's jobs
	time.Sleep(5 * time.Second)                      // for one too many to show
	harness.Check(t, started(limit))
	harness.Check(t, syscall.Flock(int(latch.Fd()), syscall.LOCK_UN))
	callers.Wait()
	harness.Check(t, started(jobs+1))
}
