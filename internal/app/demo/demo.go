// Package demo runs a small estate as processes of this binary: two masters with three
// minions, a second site with one more, and a console. It is unprivileged, in a temporary folder and on free loopback ports.
package demo

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The masters.
const (
	First  = "salt1"
	Second = "salt2"
	// Site is the master of the second site, and that site's name.
	Site = "ams"
)

// User may do everything in the console.
const User = "demo"

const (
	startTimeout = time.Minute
	siteMinion   = Site + "-web1"
	// newcomer is the minion whose key is left pending.
	newcomer = "web3"
)

var minions = []struct{ id, role string }{{"web1", "web"}, {"web2", "web"}, {"db1", "db"}}

// deploy is an orchestration that takes long enough for its master to be killed.
const deploy = `drain:
  salt.function: [name: test.echo, tgt: db1, arg: [drained]]
roll:
  salt.function: [name: test.sleep, tgt: 'web*', arg: [1], batch: 1, require: [salt: drain]]
undrain:
  salt.function: [name: test.echo, tgt: db1, arg: [back in service], require: [salt: roll]]
`

// consoleOptions takes the port and the password.
const consoleOptions = `rest_cherrypy: {host: 127.0.0.1, port: %d, disable_ssl: True}
netapi_enable_clients: [local, local_async, local_batch, runner, wheel]
sharedsecret: %q
external_auth: {sharedsecret: {` + User + `: ['.*', '@runner', '@wheel']}}
`

// Estate is the running demo.
type Estate struct {
	Dir string
	// Password is that of User.
	Password string

	apiAddress string
	processes  map[string]*exec.Cmd
}

// Bin returns the folder that holds the binary under Salt's names.
func (e *Estate) Bin() string { return filepath.Join(e.Dir, "bin") }

// Config returns the configuration folder of a master or minion.
func (e *Estate) Config(name string) string { return filepath.Join(e.Dir, name) }

// Start returns once the minions' keys are waiting to be accepted.
func Start(ctx context.Context) (*Estate, error) {
	dir, err := os.MkdirTemp("", "natron-demo-")
	if err != nil {
		return nil, err
	}
	e := &Estate{Dir: dir, Password: strings.ToLower(cryptorand.Text()), processes: map[string]*exec.Cmd{}}
	if err := e.start(ctx); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

func (e *Estate) start(ctx context.Context) error {
	if err := errors.Join(e.link(), e.write()); err != nil {
		return err
	}
	if err := errors.Join(e.spawn("salt-master", First), e.spawn("salt-master", Second)); err != nil {
		return err
	}
	if err := e.await(ctx, First, Second, 1, "natron", "status"); err != nil {
		return err
	}
	for _, m := range minions {
		if err := e.spawn("salt-minion", m.id); err != nil {
			return err
		}
	}
	return e.await(ctx, First, "\n", len(minions)+1, "salt-key", "-l", "unaccepted")
}

// AwaitMinions waits until all minions are connected.
func (e *Estate) AwaitMinions(ctx context.Context, master string) error {
	return e.await(ctx, master, "\n", len(minions), "salt-run", "manage.present")
}

// StartSite starts the second site, and returns once its syndic's key is waiting to be accepted.
func (e *Estate) StartSite(ctx context.Context) error {
	if err := errors.Join(e.spawn("salt-master", Site), e.spawn("salt-syndic", Site), e.spawn("salt-minion", siteMinion)); err != nil {
		return err
	}
	return e.await(ctx, First, Site, 1, "salt-key", "-l", "unaccepted")
}

// AwaitSite waits until a master reaches the second site's minion.
func (e *Estate) AwaitSite(ctx context.Context, master string) error {
	return e.await(ctx, master, "True", 1, "salt", "*@"+Site, "test.ping")
}

// StartConsole starts the API beside the second master, and a minion whose key is left for the user to accept.
// It returns the console's address.
func (e *Estate) StartConsole(ctx context.Context) (string, error) {
	if err := errors.Join(e.spawn("salt-api", Second), e.spawn("salt-minion", newcomer)); err != nil {
		return "", err
	}
	if err := e.await(ctx, Second, newcomer, 1, "salt-key", "-l", "unaccepted"); err != nil {
		return "", err
	}
	for start := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		conn, err := net.Dial("tcp", e.apiAddress)
		if err == nil {
			return "http://" + e.apiAddress + "/console", conn.Close()
		}
		if time.Since(start) > startTimeout {
			return "", fmt.Errorf("the console did not come up: %w", err)
		}
	}
	return "", ctx.Err()
}

// AwaitReaction waits until a master's history shows a reaction.
func (e *Estate) AwaitReaction(ctx context.Context, master string) error {
	return e.await(ctx, master, "jid", 1, "salt-run", "reactor.history")
}

// AwaitBatch waits until a batch is under way.
func (e *Estate) AwaitBatch(ctx context.Context, master string) error {
	return e.await(ctx, master, "jid", 1, "salt-run", "batch.list_active")
}

// AwaitResult waits until an orchestration has ended.
func (e *Estate) AwaitResult(ctx context.Context, master, jid string) error {
	return e.await(ctx, master, "undrain", 1, "salt-run", "jobs.lookup_jid", jid)
}

// await runs a command until its output holds text so many times.
func (e *Estate) await(ctx context.Context, master, text string, times int, words ...string) error {
	for start := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		out, err := e.Run(ctx, master, words...)
		if err == nil && strings.Count(out, text) >= times {
			return nil
		}
		if time.Since(start) > startTimeout {
			log, _ := os.ReadFile(filepath.Join(e.Dir, "daemons.log"))
			return fmt.Errorf("the demo did not come up. `%s` said:\n%s\nThe daemons said:\n%s", strings.Join(words, " "), out, log)
		}
	}
	return ctx.Err()
}

// link puts the binary in the estate under all its names.
func (e *Estate) link() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := filepath.Join(e.Bin(), "natron")
	if err := os.Mkdir(e.Bin(), 0o755); err != nil {
		return err
	}
	err = os.Symlink(self, path)
	for _, name := range []string{
		"salt", "salt-key", "salt-run", "salt-cp", "salt-call", "salt-master", "salt-minion", "salt-syndic", "salt-api",
	} {
		err = errors.Join(err, os.Symlink("natron", filepath.Join(e.Bin(), name)))
	}
	return err
}

// freePorts returns a port such that it, the eight after it, and the route ports of the first two are free.
func freePorts() (int, error) {
	for range 100 {
		base, free := 20000+rand.IntN(10000), true // below the range that outgoing connections draw from
		for _, offset := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 2000, 2001} {
			l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(base+offset))
			free = free && err == nil
			if err == nil {
				_ = l.Close()
			}
		}
		if free {
			return base, nil
		}
	}
	return 0, errors.New("found no free ports on 127.0.0.1")
}

func (e *Estate) write() error {
	base, err := freePorts()
	if err != nil {
		return err
	}
	pair, err := wire.GenerateKey(2048)
	if err != nil {
		return err
	}
	private, err := pair.PEM("")
	files := map[string]string{
		"states/top.sls": "base:\n  '*':\n    - motd\n  web2:\n    - tls\n",
		"states/tls.sls": "certificate:\n  file.exists:\n    - name: {{ opts.root_dir }}/site.crt\n",
		"states/motd.sls": "motd:\n  file.managed:\n    - name: {{ opts.root_dir }}/motd\n" +
			"    - contents: {{ grains.id }} serves on port {{ pillar.port }}\n",
		"states/reactor/drift.sls": "repair:\n  local.state.apply:\n    - tgt: {{ sender | json }}\n",
		"states/deploy.sls":        deploy,
		"pillar/top.sls":           "base:\n  '*':\n    - ports\n",
		"pillar/ports.sls":         "port: {{ 5432 if grains.get('role') == 'db' else 8080 + grains.id[-1]|int }}\n",
	}
	for i, name := range []string{First, Second} {
		files[name+"/etc/salt/pki/master/master.pem"] = string(private)
		files[name+"/master"] = fmt.Sprintf("root_dir: %q\ninterface: 127.0.0.1\npublish_port: %d\nret_port: %d\n"+
			"reactor: [myco/drift: [salt://reactor/drift.sls]]\norder_masters: True\nfile_roots: {base: [%q]}\npillar_roots: {base: [%q]}\nbus:\n  sites: [%s]\n  name: %s\n  listen: 127.0.0.1:%d\n  peers: [127.0.0.1:%d, 127.0.0.1:%d]\n",
			e.Config(name), base+2+i, base+4+i, filepath.Join(e.Dir, "states"), filepath.Join(e.Dir, "pillar"), Site, name, base+i, base, base+1)
	}
	e.apiAddress = "127.0.0.1:" + strconv.Itoa(base+8)
	files[Second+"/master.d/console.conf"] = fmt.Sprintf(consoleOptions, base+8, e.Password)
	for _, m := range append(minions, struct{ id, role string }{newcomer, "web"}) {
		files[m.id+"/minion"] = fmt.Sprintf("root_dir: %q\nid: %s\nmaster: [127.0.0.1:%d, 127.0.0.1:%d]\nmaster_type: failover\n"+
			"acceptance_wait_time: 1\nenable_fqdns_grains: False\ngrains: {role: %s}\n", e.Config(m.id), m.id, base+4, base+5, m.role)
	}
	const quick = "acceptance_wait_time: 0.2\nenable_fqdns_grains: False\n"
	files[Site+"/master"] = fmt.Sprintf("root_dir: %q\ninterface: 127.0.0.1\npublish_port: %d\nret_port: %d\nauto_accept: True\n"+
		"syndic_master: [127.0.0.1:%d, 127.0.0.1:%d]\nfileserver_backend: [upstream]\npillar_roots: {base: [%q]}\n",
		e.Config(Site), base+6, base+7, base+4, base+5, filepath.Join(e.Dir, "pillar"))
	files[Site+"/minion"] = "id: " + Site + "\n" + quick
	files[siteMinion+"/minion"] = fmt.Sprintf("root_dir: %q\nid: web1\nmaster: 127.0.0.1:%d\ngrains: {role: web}\n%s", e.Config(siteMinion), base+7, quick)
	for name, text := range files {
		path := filepath.Join(e.Dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	return err
}

func (e *Estate) spawn(program, name string) error {
	log, err := os.OpenFile(filepath.Join(e.Dir, "daemons.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(filepath.Join(e.Bin(), program), "-c", e.Config(name))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	if program == "salt-syndic" || program == "salt-api" { // these share a master's folder
		name += " " + program
	}
	e.processes[name] = cmd
	return nil
}

// Run runs a command on a master, and returns all that it printed.
func (e *Estate) Run(ctx context.Context, master string, words ...string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(e.Bin(), words[0]), words[1:]...)
	cmd.Env = append(os.Environ(), "SALT_CONFIG_DIR="+e.Config(master))
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Kill ends a daemon with SIGKILL, and returns what its pid was.
func (e *Estate) Kill(name string) int {
	cmd := e.processes[name]
	delete(e.processes, name)
	_ = cmd.Process.Kill() // it may have ended already
	_ = cmd.Wait()
	return cmd.Process.Pid
}

// Stop ends the daemons and removes the folder.
func (e *Estate) Stop() {
	for name := range e.processes {
		e.Kill(name)
	}
	_ = os.RemoveAll(e.Dir)
}
