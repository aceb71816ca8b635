package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The ports of every master. They are not Salt's, so that a real master on this host is not in the way.
const (
	PublishPort = "14505"
	RetPort     = "14506"
	BusPort     = "14222"
	RoutePort   = "16222"
)

// Node is a master or a minion: its folders, and its process while it runs.
type Node struct {
	T        testing.TB
	Programs Programs // may be changed while the daemon is stopped
	Role     string   // "master", "minion" or "syndic"
	// Dir is both the configuration folder and root_dir. A master serves Dir/states and Dir/pillar.
	Dir     string
	Address string // of a master
	ID      string // of a minion
	// Env holds further variables for the daemon and for commands, as NAME=VALUE.
	Env []string
	// Quiet is how much more CPU than usual SettledCPU takes for idling, in half a second.
	Quiet time.Duration

	part   string // "bridge" or "reactors" for a separate part
	clock  *Clock // nil for the real one
	cmd    *exec.Cmd
	exited chan struct{}
}

func newNode(t testing.TB, p Programs, role, base, extra string) *Node {
	t.Helper()
	// Salt's sockets need a short path, which a test's own folder is not.
	dir, err := os.MkdirTemp("", "n") //nolint:usetesting // as above
	Check(t, err)
	n := &Node{T: t, Programs: p, Role: role, Dir: dir}
	me, err := user.Current()
	Check(t, err)
	base = fmt.Sprintf("root_dir: %s\nuser: %s\npki_dir: /pki\ncachedir: /cache\nsock_dir: /run\nenable_fqdns_grains: False\n", dir, me.Username) + base
	base += "python_host: False\n" // whether or not this host has Salt
	Write(t, dir, map[string]string{role: strings.ReplaceAll(base, "@DIR@", dir)})
	n.Configure("test", extra)
	t.Cleanup(func() {
		n.finish()
		_ = os.RemoveAll(dir)
	})
	return n
}

func (n *Node) finish() {
	n.Kill()
	log := n.Log()
	if strings.Contains(log, "DATA RACE") || strings.Contains(log, "panicked") {
		report := log[max(strings.Index(log, "DATA RACE"), strings.Index(log, "panicked")):]
		n.T.Errorf("a daemon had a data race or a panic:\n%.6000s", report)
	}
	if *keptLogs != "" {
		Write(n.T, *keptLogs, map[string]string{n.Role + "-" + cmp.Or(n.Address, n.ID+"-"+filepath.Base(n.Dir)) + ".log": log})
	} else if n.T.Failed() {
		n.T.Logf("log of the %s %s %s:\n%s", n.Programs.Name, n.Role, cmp.Or(n.ID, n.Address), log[max(0, len(log)-3000):])
	}
}

// Configure writes options to a file of the node's include folder. @DIR@ stands for Dir.
func (n *Node) Configure(name, options string) {
	Write(n.T, n.Dir, map[string]string{n.Role + ".d/" + name + ".conf": strings.ReplaceAll(options, "@DIR@", n.Dir) + "\n"})
}

// SharedKey is a key pair for masters, which saves making one for each.
var SharedKey = sync.OnceValue(func() *wire.PrivateKey {
	key, err := wire.GenerateKey(2048)
	if err != nil {
		panic(err)
	}
	return key
})

// NewMaster lays out a master with SharedKey. options override the harness's.
func NewMaster(t testing.TB, p Programs, options string) *Node {
	t.Helper()
	address := Address()
	n := newNode(t, p, "master", "interface: "+address+"\npublish_port: "+PublishPort+"\nret_port: "+RetPort+
		"\nfile_roots: {base: [@DIR@/states]}\npillar_roots: {base: [@DIR@/pillar]}\n", options)
	n.Address = address
	Check(t, os.Mkdir(n.Path("pki"), 0o700))
	Check(t, SharedKey().Write(n.Path("pki/master"), ""))
	return n
}

// NewCluster lays out Natron masters that are one another's peers. bus holds further options of that block, in flow style.
func NewCluster(t testing.TB, size int, options, bus string) (masters []*Node) {
	t.Helper()
	var peers []string
	for range size {
		masters = append(masters, NewMaster(t, Natron(t), options))
		peers = append(peers, masters[len(masters)-1].Address+":"+BusPort)
	}
	for i, m := range masters {
		m.Configure("bus", fmt.Sprintf("bus: {listen: '%s', peers: ['%s'], %s}", peers[i], strings.Join(peers, "', '"), bus))
	}
	return masters
}

// NewMinion lays out a minion of the given masters. options override the harness's.
func NewMinion(t testing.TB, p Programs, id, options string, masters ...*Node) *Node {
	t.Helper()
	var addresses []string
	for _, m := range masters {
		addresses = append(addresses, m.Address)
	}
	list := "[" + strings.Join(addresses, ", ") + "]"
	if len(addresses) == 1 {
		list = addresses[0]
	}
	n := newNode(t, p, "minion", fmt.Sprintf("id: %q\nmaster: %s\nmaster_port: %s\npublish_port: %s\nacceptance_wait_time: 1\n", id, list, RetPort, PublishPort), options)
	n.ID = id
	return n
}

// NewProxyMinion lays out Salt's salt-proxy. Its pillar has to say what it is a proxy of.
func NewProxyMinion(t testing.TB, p Programs, id, options string, m *Node) *Node {
	t.Helper()
	n := newNode(t, p, "proxy", fmt.Sprintf("id: %q\nmaster: %s\nmaster_port: %s\npublish_port: %s\nacceptance_wait_time: 1\n", id, m.Address, RetPort, PublishPort), options)
	n.ID = id
	return n
}

// Path returns a path below the node's folder, such as "pki/minions".
func (n *Node) Path(name string) string { return filepath.Join(n.Dir, name) }

// Log returns all that the daemon has printed, over all its runs.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.Path(n.Role + ".console"))
	return string(text)
}

// Pid returns the process id of the running daemon.
func (n *Node) Pid() int { return n.cmd.Process.Pid }

// Launch starts the daemon, and does not wait for it.
func (n *Node) Launch() *Node {
	n.T.Helper()
	console, err := os.OpenFile(n.Path(n.Role+".console"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Check(n.T, err)
	defer console.Close()
	cmd, exited := exec.Command(filepath.Join(n.Programs.Dir, "salt-"+n.Role), "-c", n.Dir), make(chan struct{})
	if n.part != "" {
		cmd = exec.Command(filepath.Join(n.Programs.Dir, "natron"), n.part, "-c", n.Dir)
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = console, console, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Env = append(os.Environ(), n.Env...)
	if n.Role == "proxy" {
		cmd.Args = append(cmd.Args, "--proxyid", n.ID)
	}
	Check(n.T, cmd.Start())
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return n
}

// Start starts the daemon, and waits until a master listens.
func (n *Node) Start() *Node {
	n.T.Helper()
	if n.Launch(); n.Role != "master" || n.part != "" {
		return n
	}
	Await(n.T, "the master to listen", func() error {
		if !n.Running() {
			n.T.Fatal("the master has exited")
		}
		network, address := "unix", n.Path("run/natron.sock")
		if n.Programs.Stock() {
			network, address = "tcp", n.Address+":"+RetPort
		}
		conn, err := net.DialTimeout(network, address, time.Second)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
	return n
}

// Running reports whether the daemon's process lives.
func (n *Node) Running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.cmd != nil
	}
}

// End says how a daemon that is not running came to its end. The cap on CPU time kills it with no word in its log.
func (n *Node) End() string {
	if n.cmd == nil {
		return "the test ended it"
	}
	state := n.cmd.ProcessState
	return fmt.Sprintf("%v, after %v of CPU", state, state.UserTime()+state.SystemTime())
}

// Signal signals the daemon and its children.
func (n *Node) Signal(signal syscall.Signal) {
	if n.cmd != nil {
		_ = syscall.Kill(-n.cmd.Process.Pid, signal) // it may have ended
	}
}

// Kill ends the daemon and its children with SIGKILL.
func (n *Node) Kill() {
	if n.cmd != nil {
		n.Signal(syscall.SIGKILL)
		<-n.exited
		n.cmd = nil
	}
}

// Stop ends the daemon with SIGTERM, and returns its exit status.
func (n *Node) Stop() int {
	n.T.Helper()
	Check(n.T, n.cmd.Process.Signal(syscall.SIGTERM))
	select {
	case <-n.exited:
	case <-time.After(Patience):
		n.T.Fatal("the daemon does not stop")
	}
	defer n.Kill()
	return n.cmd.ProcessState.ExitCode()
}

// Result is what a command did.
type Result struct {
	t        testing.TB
	Command  string
	Out, Err string
	Status   int
	CPU      time.Duration
	Wall     time.Duration
}

// Command prepares a program, such as salt, on the node's configuration. For natron, the first argument is its command.
func (n *Node) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(n.Programs.Dir, program), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SUDO_USER=") })
	cmd.Env, cmd.WaitDelay = append(slices.Concat(cmd.Env, n.Env), "SALT_CONFIG_DIR="+n.Dir), time.Second
	return cmd
}

// Run runs a program. It may be called from any goroutine.
func (n *Node) Run(program string, args ...string) Result { return n.Type("", program, args...) }

// Type is Run with text on standard input.
func (n *Node) Type(input, program string, args ...string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	cmd := n.Command(ctx, program, args...)
	var out, errs bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	start := time.Now()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return Result{t: n.T, Command: program, Err: err.Error(), Status: -1}
	}
	state := cmd.ProcessState
	return Result{n.T, program + " " + strings.Join(args, " "), out.String(), errs.String(), state.ExitCode(), state.UserTime() + state.SystemTime(), time.Since(start)}
}

// Is returns nil if the command had this status, and printed all the parts on either stream.
func (r Result) Is(status int, parts ...string) error {
	if r.Status != status {
		return fmt.Errorf("%s: status %d, want %d:\n%.3000s%.3000s", r.Command, r.Status, status, r.Out, r.Err)
	}
	if err := Holds(r.Out+r.Err, parts...); err != nil {
		return fmt.Errorf("%s: %w", r.Command, err)
	}
	return nil
}

// Want ends the test unless Is holds.
func (r Result) Want(status int, parts ...string) Result {
	r.t.Helper()
	Check(r.t, r.Is(status, parts...))
	return r
}

// Prints ends the test unless the command had this status and exactly this standard output.
func (r Result) Prints(status int, out string) Result {
	r.t.Helper()
	if r.Want(status); r.Out != out {
		r.t.Fatalf("%s printed:\n%s\nwant:\n%s\nstandard error:\n%s", r.Command, r.Out, out, r.Err)
	}
	return r
}

// JSON decodes standard output.
func (r Result) JSON(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Out), into); err != nil {
		r.t.Fatalf("%s: %v:\n%.3000s%.3000s", r.Command, err, r.Out, r.Err)
	}
}

// JID returns the first job id that the command printed, or "".
func (r Result) JID() string { return regexp.MustCompile(`\b\d{20}\b`).FindString(r.Out + r.Err) }

// AwaitPing waits until all the minions answer one ping from this master.
func (n *Node) AwaitPing(ids ...string) {
	n.T.Helper()
	var lines []string
	for _, id := range ids {
		lines = append(lines, id+": True\n")
	}
	Await(n.T, "a ping", func() error {
		return n.Run("salt", "-L", strings.Join(ids, ","), "test.ping", "--out=txt").IsAnyStatus(lines...)
	})
}

// IsAnyStatus is Is without regard to the status.
func (r Result) IsAnyStatus(parts ...string) error { return r.Is(r.Status, parts...) }

// AwaitRun waits until a command has this status and prints part.
func (n *Node) AwaitRun(status int, part, program string, args ...string) {
	n.T.Helper()
	Await(n.T, program+" to print "+part, func() error { return n.Run(program, args...).Is(status, part) })
}

// AwaitLog waits until the daemon has logged all the parts.
func (n *Node) AwaitLog(parts ...string) {
	n.T.Helper()
	Await(n.T, "a line in the log", func() error { return Holds(n.Log(), parts...) })
}

// AwaitConnected waits until a Natron master knows of exactly so many connected minions.
func (n *Node) AwaitConnected(count int) {
	n.T.Helper()
	Await(n.T, "the minions to connect", func() error {
		if r := n.Run("salt-run", "manage.present"); r.Status != 0 || strings.Count("\n"+r.Out, "\n- ") != count {
			return fmt.Errorf("%d of %d: %.500s%s", strings.Count("\n"+r.Out, "\n- "), count, r.Out, r.Err)
		}
		return nil
	})
}
