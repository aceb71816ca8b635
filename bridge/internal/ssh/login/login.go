// Package login makes SSH connections as OpenSSH's client would: by its
// configuration files, through jump hosts, and with its known_hosts.
//
// No credential is offered to a host before its key has passed the check that ssh would make, and a jump host never
// gets the target's password. A line of configuration that cannot be read is an error, and is never guessed at.
package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// maxJumps bounds a chain of jump hosts, which a configuration can make endless.
const maxJumps = 8

// Options hold for all hosts of a Dialer.
type Options struct {
	ConfigFile, KnownHostsFile string
	// AcceptNew records the key of an unknown host, and NoHostKeys checks none.
	AcceptNew, NoHostKeys bool
	Log                   hclog.Logger
}

// Target is where and how to log in. What is empty comes from the configuration files.
type Target struct {
	Address, User             string
	Port                      int
	Key, Passphrase, Password string
	IdentitiesOnly            bool
	Options                   []string // as for ssh -o
	Timeout, Keepalive        time.Duration
	KeepaliveCount            int
}

// Dialer logs in to hosts, which share its keys and its connections to jump hosts.
type Dialer struct {
	options  Options
	configs  func() ([]ConfigFile, error)
	hostKeys memo[*knownHosts]
	signers  memo[ssh.Signer]
	agents   memo[[]ssh.Signer]
	jumps    memo[*Client]

	mu      sync.Mutex
	closers []func() error
}

// NewDialer returns a Dialer, which the caller closes.
func NewDialer(options Options) *Dialer {
	d := &Dialer{options: options}
	d.configs = sync.OnceValues(d.readConfigs)
	return d
}

func (d *Dialer) atClose(closer func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closers = append(d.closers, closer)
}

// Close ends the connections to jump hosts and agents.
func (d *Dialer) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, closer := range d.closers {
		_ = closer()
	}
}

// memo makes each value once.
type memo[T any] struct{ made sync.Map }

func (m *memo[T]) get(key string, build func() (T, error)) (T, error) {
	once, _ := m.made.LoadOrStore(key, sync.OnceValues(build))
	return once.(func() (T, error))()
}

// Client is a connection that has logged in.
type Client struct {
	*ssh.Client
	// Direct says that no jump host or proxy is in between.
	Direct   bool
	forwards bool
	silent   atomic.Bool
	forget   func() // of a jump host: has the next dial log in to it anew
}

// Session opens a session.
func (c *Client) Session() (*ssh.Session, error) {
	session, err := c.NewSession()
	if errors.As(err, new(*ssh.OpenChannelError)) {
		// Sshd counts a closed session against MaxSessions until it has next answered.
		session, err = c.NewSession()
	}
	if err == nil && c.forwards {
		_ = agent.RequestAgentForwarding(session) // as with ssh, a host that refuses is used without
	}
	return session, err
}

// Silent reports whether the connection was closed because the host had stopped answering.
func (c *Client) Silent() bool { return c.silent.Load() }

func (c *Client) keepAlive(interval time.Duration, count int) {
	ended := make(chan struct{})
	go func() {
		_ = c.Wait()
		close(ended)
	}()
	for {
		select {
		case <-ended:
			return
		case <-time.After(interval):
		}
		limit := time.AfterFunc(interval*time.Duration(max(count, 1)), func() {
			c.silent.Store(true)
			c.Close()
		})
		_, _, _ = c.SendRequest("keepalive@openssh.com", true, nil) // a refusal is an answer too
		limit.Stop()
	}
}

// RefusedError says that the host took none of the keys and passwords.
type RefusedError struct{ text string }

func (e *RefusedError) Error() string { return e.text }

// route is a Target with its settings applied.
type route struct {
	Target
	settings
	host   string
	isJump bool
}

func (r route) address() string { return net.JoinHostPort(r.host, strconv.Itoa(r.Port)) }

// expand replaces OpenSSH's tokens.
func (r route) expand(text string) string {
	here, _ := os.Hostname() // without one, its tokens are empty
	short, _, _ := strings.Cut(here, ".")
	return Home(strings.NewReplacer(
		"%%", "%", "%h", r.host, "%n", r.alias, "%k", cmp.Or(r.get("HostKeyAlias"), r.alias),
		"%p", strconv.Itoa(r.Port), "%r", r.User,
		"%d", Home("~/"), "%u", localUser(), "%i", strconv.Itoa(os.Getuid()), "%l", here, "%L", short,
	).Replace(text))
}

// Dial logs in.
func (d *Dialer) Dial(ctx context.Context, t Target) (*Client, error) { return d.dial(ctx, t, 0) }

func (d *Dialer) dial(ctx context.Context, t Target, depth int) (*Client, error) {
	s, err := d.settingsOf(t)
	if err != nil {
		return nil, err
	}
	r := route{
		Target: t, settings: s, isJump: depth > 0,
		host: strings.ReplaceAll(cmp.Or(s.get("HostName"), "%h"), "%h", t.Address),
	}
	given := settings{given: s.given}
	r.Port = cmp.Or(given.number("Port"), t.Port, s.number("Port"), 22)
	r.User = cmp.Or(given.get("User"), t.User, s.get("User"), localUser())
	r.Timeout = cmp.Or(time.Duration(given.number("ConnectTimeout"))*time.Second, t.Timeout)
	r.Keepalive = cmp.Or(time.Duration(given.number("ServerAliveInterval"))*time.Second, t.Keepalive)
	r.KeepaliveCount = cmp.Or(given.number("ServerAliveCountMax"), t.KeepaliveCount)

	client, err := d.follow(ctx, r, depth)
	if errors.Is(err, errJumpLost) {
		client, err = d.follow(ctx, r, depth)
	}
	return client, err
}

var errJumpLost = errors.New("the connection to the jump host was lost")

// follow logs in by a route, within its time limit.
func (d *Dialer) follow(ctx context.Context, r route, depth int) (_ *Client, err error) {
	var jump *Client
	if via := r.get("ProxyJump"); via != "" && via != "none" && cmp.Or(r.given["proxycommand"]...) == "" {
		if jump, err = d.jumpHost(ctx, r, via, depth); err != nil {
			return nil, err
		}
	}
	limited, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	client, err := d.connect(limited, r, jump)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("ssh: connect to host %s port %d: Connection timed out", r.host, r.Port)
	} else if err == nil && r.Keepalive > 0 {
		go client.keepAlive(r.Keepalive, r.KeepaliveCount)
	}
	return client, err
}

// jumpHost logs in to the last host of a chain. It is offered the target's key, but never its password.
func (d *Dialer) jumpHost(ctx context.Context, r route, chain string, depth int) (*Client, error) {
	if depth >= maxJumps {
		return nil, fmt.Errorf("ProxyJump leads through more than %d hosts: give the jump host `ProxyJump none`",
			maxJumps)
	}
	t := Target{
		Key: r.Key, Passphrase: r.Passphrase, IdentitiesOnly: r.IdentitiesOnly, Timeout: r.Timeout,
		Keepalive: r.Keepalive, KeepaliveCount: r.KeepaliveCount,
	}
	last := chain
	if i := strings.LastIndex(chain, ","); i >= 0 {
		t.Options, last = []string{"ProxyJump=" + chain[:i]}, chain[i+1:]
	}
	for _, name := range []string{"userknownhostsfile", "stricthostkeychecking"} {
		for _, text := range r.given[name] {
			t.Options = append(t.Options, name+"="+text)
		}
	}
	hop, err := url.Parse("ssh://" + strings.TrimPrefix(r.expand(last), "ssh://"))
	if err != nil {
		return nil, fmt.Errorf("ProxyJump %s is not [user@]host[:port]", last)
	}
	t.Address = hop.Hostname()
	t.User = hop.User.Username()
	t.Port, _ = strconv.Atoi(hop.Port())
	key := fmt.Sprint(depth, t)
	client, err := d.jumps.get(key, func() (*Client, error) {
		client, err := d.dial(ctx, t, depth+1)
		if err == nil {
			client.forget = sync.OnceFunc(func() { d.jumps.made.Delete(key) })
			d.atClose(client.Close)
		}
		return client, err
	})
	if unknown, ok := errors.AsType[*UnknownHostError](err); ok {
		return nil, unknown
	} else if err != nil && depth == 0 {
		// Its refusal is not the target's.
		return nil, errors.New("ssh: jump host " + last + ": " + withoutPrefix(err))
	}
	return client, err
}

func (d *Dialer) connect(ctx context.Context, r route, jump *Client) (*Client, error) {
	check, algorithms, err := d.hostKeyCheck(r)
	if err != nil {
		return nil, err
	}
	attempt := d.newAttempt(r)
	usual := ssh.SupportedAlgorithms()
	config := &ssh.ClientConfig{User: r.User, Auth: attempt.methods(), HostKeyCallback: check,
		HostKeyAlgorithms: algorithms, Config: ssh.Config{
			Ciphers:      r.algorithms("Ciphers", usual.Ciphers),
			KeyExchanges: r.algorithms("KexAlgorithms", usual.KeyExchanges), MACs: r.algorithms("MACs", usual.MACs),
		}}
	var conn net.Conn
	var proxy *proxyConn
	switch command := r.get("ProxyCommand"); {
	case jump != nil:
		conn, err = jump.DialContext(ctx, "tcp", r.address())
		if err != nil && ctx.Err() == nil && !errors.As(err, new(*ssh.OpenChannelError)) {
			jump.forget()
			return nil, fmt.Errorf("ssh: connect to host %s port %d: %w", r.host, r.Port, errJumpLost)
		}
	case command != "" && command != "none":
		proxy, err = startProxy(r, command)
		conn = proxy
	default:
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", r.address())
	}
	if err != nil {
		return nil, r.unreachable(err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	established, channels, requests, err := ssh.NewClientConn(conn, r.address(), config)
	if err != nil {
		if unknown, ok := errors.AsType[*UnknownHostError](err); ok {
			return nil, unknown
		} else if bad, ok := errors.AsType[*hostKeyError](err); ok {
			return nil, bad
		} else if isRefusal(err) {
			return nil, attempt.refusal()
		} else if proxy != nil {
			err = fmt.Errorf("%w; ProxyCommand said: %s", err, proxy.stderrText())
		}
		return nil, r.unreachable(err)
	}
	client := &Client{Client: ssh.NewClient(established, channels, requests), Direct: jump == nil && proxy == nil}
	if socket := r.agentSocket(); socket != "" && (r.is("ForwardAgent", "yes") || r.Key == AgentForwarding) {
		client.forwards = agent.ForwardToRemote(client.Client, socket) == nil
	}
	return client, nil
}

// refusalWords are how x/crypto/ssh, which has no type for it, says that a host has turned a login down.
// Message 51 is how sshd turns down keyboard-interactive when it has nothing to ask.
var refusalWords = []string{"unable to authenticate", "Too many authentication failures", "unexpected message type 51"}

func isRefusal(err error) bool {
	return slices.ContainsFunc(refusalWords, func(words string) bool { return strings.Contains(err.Error(), words) })
}

// withoutPrefix returns an error's text for use inside another, so that "ssh: " is printed once.
func withoutPrefix(err error) string { return strings.TrimPrefix(err.Error(), "ssh: ") }

// unreachable words a failure as ssh does, since scripts look for those words.
func (r route) unreachable(err error) error {
	reason := withoutPrefix(err)
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		reason = dns.Err
		if dns.IsNotFound {
			reason = "Name or service not known"
		}
		return fmt.Errorf("ssh: Could not resolve hostname %s: %s", r.host, reason)
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reason = strings.ToUpper(errno.Error()[:1]) + errno.Error()[1:]
	} else if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		reason = "Connection timed out"
	}
	return fmt.Errorf("ssh: connect to host %s port %d: %s", r.host, r.Port, reason)
}
