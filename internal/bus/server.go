package bus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A connection is cut off when it takes no bytes for writeDeadline, or has maxPending waiting.
const (
	writeDeadline = 5 * time.Second
	maxPending    = 64 << 20
)

// maxSubscriptions bounds the subscriptions of one connection to bus.listen.
const maxSubscriptions = 10_000

// servers holds the embedded servers beside the router.
type servers struct {
	store *server.Server // nil under bus.store_url

	readersOnce sync.Once
	readers     *Table[Reader]
	admitting   sync.Mutex // makes counting the readers' connections and adding one a single step
	overLimit   sync.Map   // the addresses of those that were just refused for their number
}

func (n *Node) startServers(context.Context) (err error) {
	if len(n.options.Peers) > 0 && n.options.Listen == "" {
		return errors.New("bus.peers is set but bus.listen is not: add an address for the other masters to reach, such as 0.0.0.0:4222")
	}
	store := n.storeOptions()
	if n.Clustered() {
		options, err := n.routerOptions()
		if err != nil {
			return err
		}
		options.MaxSubs = maxSubscriptions
		if n.router, err = n.startServer(options, importForReaders); err != nil {
			return fmt.Errorf("cannot open the ports of bus.listen: %w", err)
		}
		joinRouter(store, options)
	}
	if n.options.StoreURL != "" {
		err = n.dialStore()
	} else {
		err = n.startStore(store)
	}
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.store.Close)
	if !n.Clustered() {
		if n.router = n.servers.store; n.router == nil { // alone, the store's server does both jobs
			n.router, err = n.startServer(n.serverOptions(), nil)
		}
	}
	return err
}

func (n *Node) startStore(options *server.Options) (err error) {
	if options.StoreDir == "" { // JetStream wants a folder even for streams in memory
		if options.StoreDir, err = os.MkdirTemp("", "natron-"); err != nil {
			return err
		}
		n.closers = append(n.closers, func() { _ = os.RemoveAll(options.StoreDir) })
	}
	if err = errors.Join(os.MkdirAll(options.StoreDir, 0o700), os.Chmod(options.StoreDir, 0o700)); err == nil {
		n.servers.store, err = n.startServer(options, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot open the store in %s: %w", options.StoreDir, err)
	}
	n.store, err = nats.Connect("", inProcess(n.servers.store, "store")...)
	return err
}

func (n *Node) serverOptions() *server.Options {
	return &server.Options{
		ServerName: string(n.Boot), NoSigs: true, DontListen: true, NoSystemAccount: true,
		MaxPayload: MaxRecord + 64<<10, MaxPending: maxPending, WriteDeadline: writeDeadline,
	}
}

// storeOptions are those of the standalone JetStream server. A clustered one
// would refuse writes without a quorum, and one master must carry on alone.
func (n *Node) storeOptions() *server.Options {
	o := n.serverOptions()
	o.NoSystemAccount = false
	o.JetStream, o.StoreDir, o.DisableJetStreamBanner = true, n.options.Dir, true
	o.JetStreamLimits.DefaultMaxConsumers = maxReaderConsumers
	// By default JetStream acknowledges first and syncs every two minutes.
	o.SyncAlways = true
	// The streams carry the bounds. These would only refuse to open one on a disk that is filling up.
	o.JetStreamMaxStore, o.JetStreamMaxMemory = math.MaxInt64/2, math.MaxInt64/2
	return o
}

func (n *Node) startServer(options *server.Options, prepare func(*server.Server) error) (*server.Server, error) {
	s, err := server.NewServer(options)
	if err == nil && prepare != nil {
		err = prepare(s)
	}
	if err != nil {
		return nil, err
	}
	logger := &serverLog{node: n}
	s.SetLogger(logger, false, false)
	n.closers = append(n.closers, func() { s.Shutdown(); s.WaitForShutdown() })
	s.Start()
	for start := time.Now(); logger.fatal.Load() == nil && time.Since(start) < time.Minute; {
		if s.ReadyForConnections(time.Millisecond) {
			return s, nil
		}
	}
	if text := logger.fatal.Load(); text != nil {
		return nil, errors.New(*text)
	}
	return nil, errors.New("the embedded NATS server did not start within a minute")
}

func inProcess(s *server.Server, name string) []nats.Option {
	return []nats.Option{
		nats.InProcessServer(s), nats.Name(name), nats.Timeout(time.Minute),
		nats.MaxReconnects(-1), nats.ReconnectWait(10 * time.Millisecond), nats.ReconnectJitter(0, 0),
	}
}

// serverLog passes on what an embedded server says, each kind of line at a bounded rate.
type serverLog struct {
	node  *Node
	fatal atomic.Pointer[string]
}

func (l *serverLog) Tracef(string, ...any) {}

func (l *serverLog) Debugf(string, ...any) {}

func (l *serverLog) Noticef(format string, v ...any) {
	if text := fmt.Sprintf(format, v...); strings.Contains(text, "Slow Consumer") && !strings.Contains(text, "Recovered") {
		l.node.warn("slow reader", "cut off a listener that stopped reading", "detail", text, "dropped", loglimit.DroppedConnection)
	} else {
		l.node.log.Trace(text)
	}
}

func (l *serverLog) Warnf(format string, v ...any) { l.Errorf(format, v...) }

func (l *serverLog) Errorf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	switch l.node.noticeBreak(text); {
	case strings.Contains(text, "Error trying to connect to route"), strings.Contains(text, errOtherBusKey.Error()),
		strings.Contains(text, "bad certificate"), strings.Contains(text, "authentication error") && l.node.wasOverLimit(text):
		l.node.log.Debug(text) // reported in Natron's own words
	case strings.Contains(text, "Maximum payloads over"), strings.Contains(text, "solicited routes will not be verified"):
		l.node.log.Trace(text) // neither holds: large messages go in parts, and verifyRoute does the checking
	case strings.Contains(text, "authentication error"):
		l.node.warn("credentials", "refused a connection to bus.listen whose key is no reader's or site's: see `natron reader list`", "detail", text, "refused", loglimit.RefusedConnection)
	case strings.Contains(text, server.ErrTooManySubs.Error()):
		l.node.warn("subscriptions", "refused a subscription on bus.listen, since its connection has too many: have that program use a wildcard, or end those it is done with",
			"detail", text, "limit", maxSubscriptions, "refused", loglimit.RefusedRequest)
	case strings.Contains(text, "TLS route handshake error"):
		l.node.warn("handshake", "the handshake with a peer on the route port failed, so it may not be a Natron master: check bus.peers and bus.route_port", "detail", text, "refused", loglimit.RefusedMaster)
	default:
		l.node.warn(format[strings.LastIndex(format, " - ")+1:], text) // the start names a connection
	}
}

func (l *serverLog) Fatalf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	l.fatal.Store(&text)
	l.node.log.Debug(text)
}
