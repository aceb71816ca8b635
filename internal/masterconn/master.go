package masterconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/python/value"
)

// A request connection is kept for reuse, but not so long that a balancer may have forgotten it.
const (
	maxIdle  = 2
	idleTime = 30 * time.Second
)

// errStale means that signing in again may help.
var errStale = errors.New("it does not accept this minion's session")

// master is one configured master.
type master struct {
	*Link
	host    string
	address Address

	up          context.Context // nil while down; guarded by Link.mu
	ip          string          // guarded by Link.mu
	outbox      outbox
	drop        atomic.Pointer[context.CancelCauseFunc]
	signingIn   sync.Mutex
	credentials atomic.Pointer[credentials]

	idleMu sync.Mutex
	idle   []idleConn

	// Only the goroutine that holds the subscription uses these.
	fleet      *wire.Key
	serial     int
	complaint  string
	complained time.Time
}

type idleConn struct {
	*zmtp.Conn
	expiry *time.Timer
}

func (m *master) dial(ctx context.Context, address string, role zmtp.SocketType) (*zmtp.Conn, error) {
	cfg := m.config
	dialer := &net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable: cfg.TCPKeepalive, Idle: cfg.TCPKeepaliveIdle, Interval: cfg.TCPKeepaliveIntvl, Count: cfg.TCPKeepaliveCnt,
	}}
	if cfg.SourceAddress != "" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(cfg.SourceAddress)}
	} else if cfg.IPv6 != nil && !*cfg.IPv6 {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4zero} // which limits the dial to IPv4
	}
	conn, err := zmtp.Dial(ctx, dialer, address, role)
	if err == nil {
		m.noteIP(conn.RemoteAddr())
	}
	return conn, err
}

func (m *master) takeIdle() *zmtp.Conn {
	m.idleMu.Lock()
	defer m.idleMu.Unlock()
	for len(m.idle) > 0 {
		last := m.idle[len(m.idle)-1]
		if m.idle = m.idle[:len(m.idle)-1]; last.expiry.Stop() {
			return last.Conn
		}
	}
	return nil
}

func (m *master) keepIdle(conn *zmtp.Conn) {
	m.idleMu.Lock()
	defer m.idleMu.Unlock()
	if len(m.idle) == maxIdle {
		conn.Close()
		return
	}
	m.idle = append(m.idle, idleConn{conn, time.AfterFunc(idleTime, func() { conn.Close() })})
}

func (m *master) closeIdle() {
	for conn := m.takeIdle(); conn != nil; conn = m.takeIdle() {
		conn.Close()
	}
}

// exchange sends one message and returns the reply. A kept connection may turn
// out dead, and the message is then sent again; fresh rules that out.
func (m *master) exchange(ctx context.Context, body []byte, limit int, fresh bool) ([]byte, error) {
	for {
		var conn *zmtp.Conn
		var err error
		if !fresh {
			conn = m.takeIdle()
		}
		if fresh = conn == nil; fresh {
			if conn, err = m.dial(ctx, string(m.address), zmtp.Req); err != nil {
				return nil, err
			}
		}
		reply, err := conn.Request(ctx, body, limit)
		if err == nil {
			m.keepIdle(conn)
		}
		if err == nil || fresh || ctx.Err() != nil {
			return reply, err
		}
		fresh = true
	}
}

// sealed sends a command under the session key and has open read the reply.
// If the session is stale it signs in and sends once more.
func (m *master) sealed(ctx context.Context, cmd string, fields *value.Dict, open func(c *credentials, nonce string, reply wire.Raw) error) error {
	c := m.credentials.Load()
	for again := false; ; again = true {
		nonce := wire.NewNonce()
		load := value.NewDict("cmd", cmd)
		load.Update(fields)
		load.Update(value.NewDict("id", m.config.ID, "ts", int(time.Now().Unix())))
		if m.config.MinionSignMessages {
			// The master checks the signature against its own encoding of what it received.
			signature, err := m.key.Sign(m.sigAlgo, wire.MarshalModern(wire.Marshal(load).Value()))
			if err != nil {
				return err
			}
			load.Set("sig", value.Bytes(signature))
		}
		load.Update(value.NewDict("nonce", nonce, "tok", value.Bytes(m.tok)))
		envelope := value.NewDict("enc", "aes", "load", c.session.SealRaw("", wire.Marshal(load)), "version", wire.Version,
			"id", m.config.ID, "enc_algo", string(m.encAlgo), "sig_algo", string(m.sigAlgo))
		reply, err := m.exchange(ctx, wire.Marshal(envelope), maxMessage, cmd == "minion_pub" || cmd == "minion_runner")
		if err != nil {
			return err
		}
		if err = errStale; string(wire.Raw(reply).Bytes()) != wire.BadLoad {
			err = open(c, nonce, reply)
		}
		if again || !errors.Is(err, errStale) {
			return err
		}
		if c, err = m.signIn(ctx, c); err != nil {
			return errors.Unwrap(err) // the caller names the master
		}
	}
}

func (m *master) request(ctx context.Context, cmd string, fields *value.Dict) (answer any, err error) {
	err = m.sealed(ctx, cmd, fields, func(c *credentials, nonce string, reply wire.Raw) error {
		plain, err := c.session.Open(nonce, reply.Bytes())
		if err != nil {
			return fmt.Errorf("%w: its answer cannot be read (%w)", errStale, err)
		}
		answer, err = wire.Unmarshal(plain)
		return err
	})
	return answer, err
}

func (m *master) pillar(ctx context.Context, fields *value.Dict) (pillar *value.Dict, err error) {
	err = m.sealed(ctx, "_pillar", fields, func(c *credentials, nonce string, reply wire.Raw) error {
		outer, _ := wire.Split(reply)
		text, err := m.key.Decrypt(m.encAlgo, outer.Get("key").Bytes())
		if err != nil {
			return fmt.Errorf("%w, or failed to compile the pillar; see its log", errStale)
		}
		key, err := wire.ParseKey(text)
		if err != nil {
			return err
		}
		plain, err := key.Open("", outer.Get("pillar").Bytes())
		if err != nil {
			return err
		}
		signed, _ := wire.Split(plain)
		if !m.signedByMaster(c, m.sigAlgo, signed.Get("data").Bytes(), signed.Get("sig").Bytes()) {
			return fmt.Errorf("%w: the pillar is not signed by the master's key", errStale)
		}
		data, _ := wire.Split(signed.Get("data").Bytes())
		if data.Text("nonce") != nonce || data.Text("key") != outer.Text("key") {
			return errors.New("the pillar answers another request")
		}
		if !data.Get("pillar").IsMap() {
			return errors.New("it failed to compile the pillar; see its log")
		}
		pillar, err = wire.UnmarshalDict(data.Get("pillar"))
		return err
	})
	return pillar, err
}
