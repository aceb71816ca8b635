// Package masterconn is the minion's connection to its masters, in Salt's ZeroMQ
// protocol: sign-in with a pinned key, requests, and the subscription to jobs.
//
// A request goes to the master that its context prefers while that one is up,
// and to any other otherwise. When a master's subscription ends, the requests
// that wait on it move on at once.
package masterconn

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Bounds on what a master may send.
const (
	maxSignInReply = 64 << 10
	maxMessage     = 256 << 20
)

// Address names a master as host:port.
type Address string

// Link holds the minion's key and its masters. It is safe for concurrent use.
type Link struct {
	// PinFile is the file in pki_dir that holds the master's key. Change it before the first connection.
	PinFile string

	config  *config.Minion
	log     hclog.Logger
	grains  func() *value.Dict
	key     *wire.PrivateKey
	tok     []byte
	encAlgo wire.EncAlgo
	sigAlgo wire.SigAlgo
	masters []*master

	pinning    sync.Mutex
	untried    []*master // by Connect
	joining    sync.Once
	broadcasts sync.WaitGroup

	mu      sync.Mutex
	changed chan struct{} // closed, and replaced, when a master comes up
}

// New reads the minion's key, or makes one. It opens no connection.
func New(cfg *config.Minion, log hclog.Logger, grains func() *value.Dict) (*Link, error) {
	l := &Link{
		PinFile: "minion_master.pub", config: cfg, log: log, grains: grains, changed: make(chan struct{}),
		encAlgo: wire.EncAlgo(cfg.EncryptionAlgorithm), sigAlgo: wire.SigAlgo(cfg.SigningAlgorithm),
	}
	if cfg.SourceAddress != "" && net.ParseIP(cfg.SourceAddress) == nil {
		return nil, cfg.Errorf("source_address", "is not an IP address")
	}
	for _, entry := range cfg.Masters {
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port = strings.Trim(entry, "[]"), strconv.Itoa(cfg.MasterPort)
		}
		if n, err := strconv.Atoi(port); err != nil || n < 1 || n > 65535 || host == "" {
			return nil, cfg.Errorf("master", "holds '%s'; write host or host:port", entry)
		}
		address := Address(net.JoinHostPort(host, port))
		if !slices.ContainsFunc(l.masters, func(m *master) bool { return m.address == address }) {
			l.masters = append(l.masters, &master{Link: l, host: host, address: address})
		}
	}
	if cfg.RandomMaster || cfg.MasterShuffle {
		shuffled := l.masters
		if cfg.MasterFailback { // the first stays the one to go back to
			shuffled = shuffled[1:]
		}
		rand.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	} else if cfg.MasterType == "distributed" {
		first := int(crc32.ChecksumIEEE([]byte(cfg.ID)) % uint32(len(l.masters)))
		l.masters = slices.Concat(l.masters[first:], l.masters[:first])
	}
	var err error
	if l.key, err = loadKey(cfg); err != nil {
		return nil, fmt.Errorf("the minion's key in %s: %w", cfg.PKIDir, err)
	}
	l.tok, err = l.key.SignX931([]byte(wire.TokenText))
	return l, err
}

// loadKey locks the folder, so that the daemon and salt-call never make two keys.
func loadKey(cfg *config.Minion) (*wire.PrivateKey, error) {
	if err := os.MkdirAll(filepath.Dir(cfg.PKIDir), 0o755); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cfg.PKIDir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := lockFolder(cfg.PKIDir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	stem := filepath.Join(cfg.PKIDir, "minion")
	key, err := wire.ReadPrivateKey(stem+".pem", "")
	if errors.Is(err, fs.ErrNotExist) {
		if key, err = wire.GenerateKey(cfg.Keysize); err == nil {
			err = key.Write(stem, "")
		}
	}
	return key, err
}

// lockFolder keeps other processes from changing the keys in a folder.
func lockFolder(path string) (unlock func(), err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX) // some file systems have no locks
	return func() { dir.Close() }, nil
}

type preferKey struct{}

// Prefer returns a context whose requests go to that master while it is up.
// A job's files, pillar and return thus stay with the master that sent it.
func Prefer(ctx context.Context, address Address) context.Context {
	return context.WithValue(ctx, preferKey{}, address)
}

// Up returns the masters that are connected.
func (l *Link) Up() []Address {
	l.mu.Lock()
	defer l.mu.Unlock()
	var up []Address
	for _, m := range l.masters {
		if m.up != nil {
			up = append(up, m.address)
		}
	}
	return up
}

// markUp offers the master to requests until down is called.
func (m *master) markUp() (down func()) {
	up, cancel := context.WithCancel(context.Background())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.up = up
	close(m.changed)
	m.changed = make(chan struct{})
	return func() {
		m.mu.Lock()
		m.up = nil
		m.mu.Unlock()
		cancel()
		m.closeIdle()
	}
}

// preferred returns the master that takes ctx's requests, or nil if none is up. The caller holds mu.
func (l *Link) preferred(ctx context.Context) (chosen *master) {
	for _, m := range l.masters {
		if m.up != nil && (chosen == nil || ctx.Value(preferKey{}) == m.address) {
			chosen = m
		}
	}
	return chosen
}

// pick waits for a master that is up, and returns a context that ends when it no longer is.
func (l *Link) pick(ctx context.Context) (*master, context.Context, error) {
	for {
		l.mu.Lock()
		chosen := l.preferred(ctx)
		var up context.Context
		if chosen != nil {
			up = chosen.up
		}
		changed := l.changed
		l.mu.Unlock()
		if chosen != nil {
			return chosen, up, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("no master is connected (%s)", strings.Join(l.config.Masters, ", "))
		}
	}
}

// try makes one attempt at a request, on whichever master is up.
func (l *Link) try(ctx context.Context, timeout time.Duration, attempt func(context.Context, *master) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	m, up, err := l.pick(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(up, cancel)()
	err = attempt(ctx, m)
	switch {
	case err == nil:
		return nil
	case up.Err() != nil:
		return fmt.Errorf("the connection to master %s was lost", m.address)
	case ctx.Err() != nil:
		return fmt.Errorf("master %s did not answer within %v", m.address, timeout)
	}
	// A master that has just died refuses a request a moment before its subscription is seen to end.
	select {
	case <-ctx.Done():
	case <-time.After(200 * time.Millisecond):
	}
	if errors.Is(err, io.EOF) { // the protocol has no way to send a failure
		return fmt.Errorf("master %s hung up without an answer (%w); see the master's log", m.address, err)
	}
	return fmt.Errorf("master %s: %w", m.address, err)
}

func (l *Link) retry(ctx context.Context, cmd string, attempt func(context.Context, *master) error) (err error) {
	tries, timeout := l.config.RequestChannelTries, l.config.RequestChannelTimeout
	switch cmd {
	case "minion_pub", "minion_runner": // a second one would run twice
		tries = 1
	case "_return", "_minion_event":
		tries, timeout = l.config.ReturnRetryTries, max(l.config.ReturnRetryTimer, l.config.ReturnRetryTimerMax)
	}
	for range max(tries, 1) {
		if err = l.try(ctx, timeout, attempt); ctx.Err() != nil && err != nil {
			return context.Cause(ctx)
		} else if err == nil {
			return nil
		}
	}
	return fmt.Errorf("request %s: %w", cmd, err)
}

// Request sends a command and returns the answer.
func (l *Link) Request(ctx context.Context, cmd string, load *value.Dict) (answer any, err error) {
	err = l.retry(ctx, cmd, func(ctx context.Context, m *master) (err error) {
		answer, err = m.request(ctx, cmd, load)
		return err
	})
	if cmd == "_mine" || cmd == "_mine_delete" || cmd == "_mine_flush" {
		l.tellOthers(ctx, cmd, load)
	}
	return answer, err
}

// tellOthers repeats a request to every master when there are several, which may share nothing.
func (l *Link) tellOthers(ctx context.Context, cmd string, load *value.Dict) {
	up := l.Up()
	for i := 0; len(up) > 1 && i < len(up); i++ {
		if err := l.Send(Prefer(ctx, up[i]), l.config.RequestChannelTimeout, cmd, load); err != nil {
			l.log.Warn("a master has missed a change to the mine: " + err.Error())
		}
	}
}

// Send makes one attempt to have a master take a load, such as a return.
func (l *Link) Send(ctx context.Context, timeout time.Duration, cmd string, load *value.Dict) error {
	return l.try(ctx, timeout, func(ctx context.Context, m *master) error { return m.deliver(ctx, cmd, load) })
}

// deliver is a request whose answer only says that it was taken.
func (m *master) deliver(ctx context.Context, cmd string, load *value.Dict) error {
	answer, err := m.request(ctx, cmd, load)
	if err == nil && answer == "" { // how Salt answers when its handler fails
		return fmt.Errorf("it failed to handle %s; see its log", cmd)
	}
	return err
}

// Pillar sends a _pillar request and returns the verified pillar.
func (l *Link) Pillar(ctx context.Context, load *value.Dict) (pillar *value.Dict, err error) {
	err = l.retry(ctx, "_pillar", func(ctx context.Context, m *master) (err error) {
		pillar, err = m.pillar(ctx, load)
		return err
	})
	return pillar, err
}

// Connect signs in to the first master that accepts the minion, for a command
// that needs no jobs. It gives up after master_tries rounds.
func (l *Link) Connect(ctx context.Context) (disconnect func(), err error) {
	for round := 1; ; round++ {
		var problems []error
		for i, m := range l.masters {
			_, err := m.signIn(ctx, nil)
			for try := 1; len(l.masters) == 1 && try < l.config.AuthTries && errors.Is(err, errSilent); try++ {
				_, err = m.signIn(ctx, nil)
			}
			if err == nil {
				if l.config.MasterType == "str" {
					l.untried = l.masters[i+1:]
				}
				down := m.markUp()
				return func() {
					l.broadcasts.Wait()
					down()
				}, nil
			}
			problems = append(problems, err)
		}
		err := errors.Join(problems...)
		if l.config.MasterTries >= 0 && round >= l.config.MasterTries {
			return nil, err
		}
		l.log.Error(err.Error())
		if !sleep.For(ctx, l.config.AcceptanceWaitTime) {
			return nil, err
		}
	}
}
