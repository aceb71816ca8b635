package masterconn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	defaultHeartbeat = 10 * time.Second
	// A connection that ends sooner than this counts as a failure, so that a master which flaps is not hammered.
	steadyAfter = time.Second
	// A complaint that has not changed is repeated this seldom.
	complainEvery = 5 * time.Minute
)

var errFailback = errors.New("the first master is back")

// Listener hears what masters send. Its methods must not block.
type Listener interface {
	// Connected is called once jobs from the master can arrive. Again is true
	// if this only restores the previous connection.
	Connected(from Address, again bool)
	// Job is called for each authentic publication, whatever its target.
	Job(from Address, load *value.Dict)
}

// Run holds the masters until ctx ends: all of them, or under master_type
// failover one at a time. It fails only if every master rejects the minion's
// key and rejected_retry is off.
func (l *Link) Run(ctx context.Context, listener Listener) error {
	if l.config.MasterType != "str" {
		return l.cycle(ctx, l.masters, listener)
	}
	problems := make([]error, len(l.masters))
	var group sync.WaitGroup
	for i := range l.masters {
		group.Go(func() { problems[i] = l.cycle(ctx, l.masters[i:i+1], listener) })
	}
	group.Wait()
	return errors.Join(problems...)
}

// cycle holds one of masters at a time, and moves on without delay until a whole round has failed.
func (l *Link) cycle(ctx context.Context, masters []*master, listener Listener) error {
	var last *master
	var failures []error
	rounds := 0
	for next := 0; ctx.Err() == nil; {
		m := masters[next]
		next = (next + 1) % len(masters)
		var since time.Time
		err := m.hold(ctx, listener, masters[0], func() {
			since, m.complaint = time.Now(), ""
			l.log.Info("connected to master " + string(m.address))
			listener.Connected(m.address, last == m)
			last = m
		})
		if ctx.Err() != nil {
			break
		} else if errors.Is(err, errFailback) {
			next = 0
			continue
		}
		m.complain(err)
		if !since.IsZero() && time.Since(since) > steadyAfter {
			failures, rounds = nil, 0
			continue
		}
		if failures = append(failures, err); len(failures) < len(masters) {
			continue
		}
		if allRejected(failures) && !l.config.RejectedRetry {
			return errors.Join(failures...)
		}
		sleep.For(ctx, l.backoff(rounds, errors.Join(failures...)))
		failures, rounds = nil, rounds+1
	}
	return nil //nolint:nilerr // the end of ctx is no failure
}

func allRejected(failures []error) bool {
	for _, err := range failures {
		if !errors.As(err, new(*RejectedError)) {
			return false
		}
	}
	return true
}

// backoff returns the wait after so many earlier rounds in which every master failed.
func (l *Link) backoff(rounds int, failure error) time.Duration {
	cfg := l.config
	double := func(first, most time.Duration) time.Duration {
		first = max(first, 50*time.Millisecond)
		for i := 0; i < rounds && first < most; i++ {
			first = min(2*first, most)
		}
		return first
	}
	if needsOperator(failure) {
		return double(cfg.AcceptanceWaitTime, cfg.AcceptanceWaitTimeMax)
	}
	wait := double(cfg.ReconDefault, cfg.ReconMax)
	if errors.As(failure, new(*net.DNSError)) {
		wait = double(cfg.ReconDefault, cfg.RetryDNS)
	}
	if cfg.ReconRandomize {
		wait -= rand.N(wait / 2)
	}
	if errors.Is(failure, errSilent) && len(l.masters) == 1 && cfg.RandomReauthDelay > 0 {
		wait += rand.N(cfg.RandomReauthDelay)
	}
	return wait
}

func (m *master) complain(err error) {
	if text := err.Error(); text != m.complaint || time.Since(m.complained) > complainEvery {
		m.complaint, m.complained = text, time.Now()
		m.log.Error(text)
	}
}

func (l *Link) heartbeat() time.Duration {
	return cmp.Or(max(l.config.MasterAliveInterval, 0), defaultHeartbeat)
}

// hold signs in, subscribes and passes jobs on until the connection is lost.
func (m *master) hold(ctx context.Context, listener Listener, first *master, connected func()) error {
	c, err := m.signIn(ctx, nil)
	if err != nil {
		return err
	}
	dialing, cancel := context.WithTimeout(ctx, m.config.AuthTimeout)
	conn, err := m.dial(dialing, net.JoinHostPort(m.host, strconv.Itoa(c.publishPort)), zmtp.Sub)
	cancel()
	if err != nil {
		m.closeIdle()
		return fmt.Errorf("master %s: its publish port %d cannot be reached: %w", m.address, c.publishPort, err)
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, drop := context.WithCancelCause(ctx)
	defer drop(nil)
	m.drop.Store(&drop)
	context.AfterFunc(ctx, func() { conn.Close() })
	defer m.markUp()()

	topics := []string{""}
	if m.config.ZMQFiltering {
		topics = []string{wire.BroadcastTopic, wire.Topic(m.config.ID)}
	}
	for _, topic := range topics {
		_ = conn.Subscribe(topic) // a broken connection fails the Recv below
	}
	// The first PONG proves that the master has read the subscription.
	connected = sync.OnceFunc(connected)
	conn.OnPong = func(uint64) { connected() }
	conn.IdleTimeout = m.heartbeat() * 3 / 2
	helpers.Go(func() {
		for conn.Ping(1) == nil && sleep.For(ctx, m.heartbeat()/2) {
		}
	})
	if m != first && m.config.MasterFailback {
		helpers.Go(func() {
			for sleep.For(ctx, cmp.Or(max(m.config.MasterFailbackInterval, 0), m.heartbeat())) {
				if _, err := first.signIn(ctx, nil); err == nil {
					drop(errFailback)
				}
			}
		})
	}
	for {
		frames, err := conn.Recv(maxMessage)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("master %s: %w", m.address, context.Cause(ctx))
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("master %s has answered no heartbeat for %v", m.address, conn.IdleTimeout)
		case err != nil:
			return fmt.Errorf("master %s: the connection was lost: %w", m.address, err)
		}
		connected()
		if load, err := m.open(ctx, frames[len(frames)-1]); err != nil {
			m.log.Warn("a publication was dropped: "+err.Error(), "master", m.address)
		} else if load != nil {
			listener.Job(m.address, load)
		}
	}
}

// open returns the job in a publication, or nil for one that only announces a new fleet key.
func (m *master) open(ctx context.Context, message []byte) (*value.Dict, error) {
	envelope, err := wire.Split(message)
	if err != nil || envelope.Text("enc") != "aes" {
		return nil, errors.New("it is not an encrypted job")
	}
	c, sealed := m.credentials.Load(), envelope.Get("load").Bytes()
	signed := func() bool {
		algo := cmp.Or(wire.SigAlgo(envelope.Text("sig_algo")), m.sigAlgo)
		return !m.config.SignPubMessages || m.signedByMaster(c, algo, sealed, envelope.Get("sig").Bytes())
	}
	// The key of the last job comes first: a request may have signed in while older jobs were on their way.
	key := cmp.Or(m.fleet, c.fleet)
	plain, err := key.Open("", bytes.Clone(sealed))
	if errors.Is(err, wire.ErrWrongKey) {
		key = c.fleet
		plain, err = key.Open("", bytes.Clone(sealed))
	}
	if errors.Is(err, wire.ErrWrongKey) {
		stale := c
		if c, err = m.signIn(ctx, stale); err != nil {
			return nil, err
		}
		key = c.fleet
		if plain, err = key.Open("", bytes.Clone(sealed)); errors.Is(err, wire.ErrWrongKey) {
			m.log.Debug("a publication fits no fleet key", "master", m.address)
			m.useKey(key)
			if bytes.Equal(stale.fleet.Text(), key.Text()) {
				sleep.For(ctx, 100*time.Millisecond) // so that a stream of noise cannot become one of sign-ins
			}
			return nil, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if !signed() {
		return nil, errors.New("sign_pub_messages is set, and it is not signed by the master's key")
	}
	load, err := wire.UnmarshalDict(plain)
	if err != nil {
		return nil, err
	}
	m.useKey(key)
	if v, ok := load.Delete("serial"); ok {
		serial, _ := v.(int)
		if serial <= m.serial {
			return nil, fmt.Errorf("its serial %d is not above %d, so it may be a replay", serial, m.serial)
		}
		m.serial = serial
	}
	return load, nil
}

// useKey retires the previous fleet key. Serials count within one key.
func (m *master) useKey(key *wire.Key) {
	if m.fleet == nil || m.fleet != key && !bytes.Equal(m.fleet.Text(), key.Text()) {
		m.serial = 0
	}
	m.fleet = key
}
