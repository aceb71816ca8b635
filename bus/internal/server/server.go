// Package server runs a master's embedded NATS servers, and decides who may connect to them.
//
// The router joins the other masters and has no JetStream. The store is a standalone JetStream server, since a
// clustered one would refuse writes without a quorum. A lone master needs only the store. From the network, only a
// master with the bus key, a site with a grant and a listed reader get in, each confined to its own subjects.
// A connection that stops reading is cut off and logged.
package server

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// A connection is cut off when it takes no bytes for writeDeadline, or has maxPending waiting.
const (
	writeDeadline = 5 * time.Second
	maxPending    = 64 << 20
)

// maxSubscriptions bounds the subscriptions of one connection to bus.listen.
const maxSubscriptions = 10_000

// Options describe the servers.
type Options struct {
	Boot rpc.BootID
	// Name is this master's, as the outside cluster sees it.
	Name string
	// Dir holds the store. With "", the streams are in memory.
	Dir string
	// Secrets returns the bus key, followed by any other that is still honoured.
	Secrets func() []keyring.Secret

	// Listen, Peers, RoutePort and Advertise make the master part of a cluster.
	Listen    string
	Peers     []string
	RoutePort int
	Advertise string

	// StoreURL and StoreCredentials put the streams on an outside JetStream cluster.
	StoreURL         string
	StoreCredentials string
	StoreCA          string

	// Health is told when the store's disk refuses a write, and Refuse why a master is turned away.
	Health *store.Health
	Refuse func(reason string)
	Log    hclog.Logger
}

// Servers is the embedded servers of one master.
type Servers struct {
	options     Options
	log         hclog.Logger
	warnings    loglimit.Log
	router      *server.Server
	storeServer *server.Server // nil under bus.store_url
	store       *nats.Conn
	closers     []func()

	admitted atomic.Pointer[Admission] // nil until the tables are loaded
	// A client from the network waits until opened or closing is closed: a refusal would say that its key is no good.
	opened, closing chan struct{}
	explained       sync.Map // the addresses of the clients whose refusal has just been logged
	tickets         sync.Map // the users of the master's own connections into readers' accounts, by a token for one use

	admitting sync.Mutex          // makes counting the readers' connections and adding one a single step
	accounts  map[string]*account // by key

	routesMu sync.Mutex
	routes   []net.Conn
}

// Start starts the servers. Until Admit is called, sites and readers wait.
func Start(options Options) (*Servers, error) {
	s := &Servers{options: options, log: options.Log, accounts: map[string]*account{}}
	s.opened, s.closing = make(chan struct{}), make(chan struct{})
	if err := s.start(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close stops the servers.
func (s *Servers) Close() {
	if s.closers != nil {
		close(s.closing)
	}
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	s.closers = nil
}

// Connect returns a connection to the router for one service.
func (s *Servers) Connect(name string, registry *rpc.Registry) (*rpc.Conn, error) {
	return rpc.Connect(s.log, registry, "", inProcess(s.router, name)...)
}

// JetStream returns the connection to the streams.
func (s *Servers) JetStream() *nats.Conn { return s.store }

// HasSubscriber reports whether anyone subscribes to a subject, on any master.
func (s *Servers) HasSubscriber(subject string) bool {
	return s.router.GlobalAccount().SubscriptionInterest(subject)
}

// Alone reports whether no route to another master is open.
func (s *Servers) Alone() bool { return s.router.NumRoutes() == 0 }

func (s *Servers) clustered() bool { return s.options.Listen != "" }

func (s *Servers) secret() keyring.Secret { return s.options.Secrets()[0] }

func (s *Servers) warn(kind, message string, args ...any) {
	s.warnings.Warn(s.log, kind, message, args...)
}

func (s *Servers) start() (err error) {
	if len(s.options.Peers) > 0 && s.options.Listen == "" {
		return errors.New("bus.peers is set but bus.listen is not: add an address for the other masters to reach, " +
			"such as 0.0.0.0:4222")
	}
	store := s.storeOptions()
	if s.clustered() {
		options, err := s.routerOptions()
		if err != nil {
			return err
		}
		options.MaxSubs = maxSubscriptions
		if s.router, err = s.startServer(options, exportForReaders); err != nil {
			return fmt.Errorf("cannot open the ports of bus.listen: %w", err)
		}
		joinRouter(store, options)
	}
	if s.options.StoreURL != "" {
		err = s.dialStore()
	} else {
		err = s.startStore(store)
	}
	if err != nil {
		return err
	}
	s.closers = append(s.closers, s.store.Close)
	if !s.clustered() {
		s.router = s.storeServer
		if s.router == nil { // alone, the store's server does both jobs
			s.router, err = s.startServer(s.serverOptions(), nil)
		}
	}
	return err
}

func (s *Servers) startStore(options *server.Options) (err error) {
	if options.StoreDir == "" { // JetStream wants a folder even for streams in memory
		if options.StoreDir, err = os.MkdirTemp("", "natron-"); err != nil {
			return err
		}
		s.closers = append(s.closers, func() { _ = os.RemoveAll(options.StoreDir) })
	}
	if err = errors.Join(os.MkdirAll(options.StoreDir, 0o700), os.Chmod(options.StoreDir, 0o700)); err == nil {
		s.storeServer, err = s.startServer(options, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot open the store in %s: %w", options.StoreDir, err)
	}
	s.store, err = nats.Connect("", inProcess(s.storeServer, "store")...)
	return err
}

func (s *Servers) serverOptions() *server.Options {
	return &server.Options{
		ServerName: string(s.options.Boot), NoSigs: true, DontListen: true, NoSystemAccount: true,
		MaxPayload: store.MaxRecord + 64<<10, MaxPending: maxPending, WriteDeadline: writeDeadline,
	}
}

// storeOptions are those of the standalone JetStream server. A clustered one
// would refuse writes without a quorum, and one master must carry on alone.
func (s *Servers) storeOptions() *server.Options {
	o := s.serverOptions()
	o.NoSystemAccount = false
	o.JetStream = true
	o.StoreDir = s.options.Dir
	o.DisableJetStreamBanner = true
	o.JetStreamLimits.DefaultMaxConsumers = maxReaderConsumers
	// By default JetStream acknowledges first and syncs every two minutes.
	o.SyncAlways = true
	// The streams carry the bounds. These would only refuse to open one on a disk that is filling up.
	o.JetStreamMaxStore = math.MaxInt64 / 2
	o.JetStreamMaxMemory = math.MaxInt64 / 2
	return o
}

func (s *Servers) startServer(options *server.Options, prepare func(*server.Server) error) (*server.Server, error) {
	embedded, err := server.NewServer(options)
	if err == nil && prepare != nil {
		err = prepare(embedded)
	}
	if err != nil {
		return nil, err
	}
	logger := &serverLog{servers: s}
	embedded.SetLogger(logger, false, false)
	s.closers = append(s.closers, func() {
		embedded.Shutdown()
		embedded.WaitForShutdown()
	})
	embedded.Start()
	for start := time.Now(); logger.fatal.Load() == nil && time.Since(start) < time.Minute; {
		if embedded.ReadyForConnections(time.Millisecond) {
			return embedded, nil
		}
	}
	if text := logger.fatal.Load(); text != nil {
		return nil, errors.New(*text)
	}
	return nil, errors.New("the embedded NATS server did not start within a minute")
}

func inProcess(embedded *server.Server, name string) []nats.Option {
	return []nats.Option{
		nats.InProcessServer(embedded), nats.Name(name), nats.Timeout(time.Minute),
		nats.MaxReconnects(-1), nats.ReconnectWait(10 * time.Millisecond), nats.ReconnectJitter(0, 0),
	}
}
