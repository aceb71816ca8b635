package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Options describe a Node.
type Options struct {
	// Name tells this master from the others across restarts.
	Name string
	// Site is written into every event. The default is the name that the level above grants, or TopSite.
	Site string
	// OrderMasters lets accepted ids act as syndics, and Syndics, unless nil, only these.
	OrderMasters bool
	Syndics      []MinionID
	// Dir holds the store. With "", the streams are in memory and end with the node.
	Dir string
	// Secrets returns the bus key, followed by any other that is still honoured.
	Secrets func() []keyring.Secret

	// MaxAge and MaxBytes bound the EVENTS log. Zero is no bound.
	MaxAge   time.Duration
	MaxBytes int64
	// TransientReturns keeps returns in memory only, for long enough to reach who waits for them.
	TransientReturns bool

	// Listen, Peers, RoutePort and Advertise make the master part of a cluster.
	Listen    string
	Peers     []string
	RoutePort int
	Advertise string
	// StoreURL and StoreCredentials put the streams on an outside JetStream cluster.
	StoreURL         string
	StoreCredentials string
	StoreCA          string

	Log hclog.Logger
}

// The bounds of the log that holds returns under Options.TransientReturns.
const (
	transientAge   = 5 * time.Minute
	transientBytes = 256 << 20
)

// faultGrace is how long writes may fail before the master counts as unable to serve.
const faultGrace = 3 * time.Second

// Node is one master's part of the bus.
type Node struct {
	Boot    BootID
	Name    string
	Started time.Time
	Clock   Clock

	// Returns is Events, unless returns are transient.
	State, Events, Returns *Log

	Keys    *Table[Key]
	Denied  *Table[string]   // the last key that was offered under a taken id
	Grains  *Table[wire.Raw] // as the minion sent them
	Pillars *Table[[]byte]   // the last rendered pillar, sealed under the bus key
	Mines   *Table[wire.Raw] // function to value
	Seen    *Table[LastSeen]
	Pins    *Table[Pin]
	Grants  *Table[SiteGrant]
	Sites   *Sites

	options    Options
	log        hclog.Logger
	warnings   loglimit.Log
	router     *server.Server
	store      *nats.Conn
	conn       *Conn
	logs       []*Log
	tablesMu   sync.Mutex
	tables     map[string]anyTable
	members    members
	loaded     atomic.Bool // the tables may be read
	salvaging  atomic.Bool
	servers    servers
	live       chan Record
	liveBytes  atomic.Int64
	direct     sync.Map
	budgets    sync.Map // sender to *rate.Limiter
	closers    []func()
	healthy    context.Context // ends when the store breaks
	breakStore context.CancelCauseFunc
}

// Open starts the embedded servers and loads the tables.
func Open(ctx context.Context, options Options) (*Node, error) {
	n := &Node{
		Boot: BootID(randomHex(bootIDBytes)), Name: options.Name, Started: time.Now(), options: options, log: options.Log,
		tables: map[string]anyTable{}, members: members{peers: map[BootID]*peer{}}, live: make(chan Record, 4096),
	}
	n.healthy, n.breakStore = context.WithCancelCause(context.Background())
	steps := []func(context.Context) error{n.checkStore, n.startServers, n.openLogs, n.startWork, n.startSalvage}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			n.Close()
			return nil, err
		}
	}
	return n, nil
}

// Close stores what is queued and stops the servers. Close the connections from Connect first.
func (n *Node) Close() {
	for _, closer := range slices.Backward(n.closers) {
		closer()
	}
	n.closers = nil
}

// Connect returns a connection for one part of the master.
func (n *Node) Connect(name string) (*Conn, error) {
	c, err := connect(n.log, "", inProcess(n.router, name)...)
	if err == nil {
		c.direct = &n.direct
	}
	return c, err
}

// Secret returns the bus key.
func (n *Node) Secret() keyring.Secret { return n.options.Secrets()[0] }

// Fault returns why the master cannot serve, or nil.
func (n *Node) Fault() error {
	for _, l := range n.logs {
		if f := l.failing.Load(); f != nil && time.Since(f.since) > faultGrace {
			return f.err
		}
	}
	return context.Cause(n.healthy)
}

func (n *Node) warn(kind, message string, args ...any) {
	n.warnings.Warn(n.log, kind, message, args...)
}

func (n *Node) dialStore() (err error) {
	options := []nats.Option{
		nats.Name("natron " + n.Name), nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), nats.PingInterval(time.Second), nats.MaxPingsOutstanding(2),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			n.warn("store", "the cluster of bus.store_url reports an error", "error", err)
		}),
	}
	if n.options.StoreCredentials != "" {
		options = append(options, nats.UserCredentials(n.options.StoreCredentials))
	}
	if n.options.StoreCA != "" {
		options = append(options, nats.RootCAs(n.options.StoreCA))
	}
	if n.store, err = nats.Connect(n.options.StoreURL, options...); err != nil {
		// The URL may hold a password, so it stays out of the message.
		return fmt.Errorf("cannot reach the NATS cluster of bus.store_url: %s", strings.ReplaceAll(err.Error(), n.options.StoreURL, "..."))
	}
	var major, minor int
	if _, err := fmt.Sscanf(n.store.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 && minor < 12 {
		n.store.Close()
		return fmt.Errorf("the cluster of bus.store_url runs NATS %d.%d, and atomic batches need 2.12 or later", major, minor)
	}
	return nil
}

func (n *Node) openLogs(ctx context.Context) error {
	n.store.Opts.SubChanLen = readRecords + 8 // each read makes a subscription, and by default that takes half a MiB
	storage := jetstream.FileStorage
	if n.options.Dir == "" {
		storage = jetstream.MemoryStorage
	}
	configs := []jetstream.StreamConfig{
		{Name: StateStream, Storage: storage, MaxMsgsPerSubject: 1},
		{Name: EventStream, Storage: storage, MaxAge: n.options.MaxAge, MaxBytes: n.options.MaxBytes},
	}
	if n.options.TransientReturns {
		configs = append(configs, jetstream.StreamConfig{Name: "RETURNS", Storage: jetstream.MemoryStorage, MaxAge: transientAge, MaxBytes: transientBytes})
	}
	for _, config := range configs {
		l, state, err := n.openLog(ctx, config)
		// An outside cluster may be electing a leader, or making this very stream for another master.
		for start := time.Now(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && time.Since(start) < time.Minute; {
			l, state, err = n.openLog(ctx, config)
		}
		if err != nil {
			return err
		}
		l.remembers = !l.shared && n.State != nil
		if n.logs = append(n.logs, l); n.State == nil {
			n.State = l
			if err := n.loadTables(ctx); err != nil {
				return err
			}
		}
		l.applied.Store(max(l.End(), state.LastSeq))
		if err := l.resume(ctx, state.LastSeq); err != nil {
			return err
		}
	}
	n.Events, n.Returns = n.logs[1], n.logs[len(n.logs)-1]
	if behind := n.Clock.resume(); behind > skewLimit {
		n.log.Warn("this host's clock is behind the newest stored record: check its time", "by", behind.Round(time.Second))
	}
	return nil
}

func (n *Node) loadTables(ctx context.Context) error {
	n.Keys = OpenTable[Key](n, "key")
	n.Keys.merge, n.Keys.same = Key.Merge, Key.Same
	n.Denied, n.Seen, n.Pins = OpenTable[string](n, "denied"), OpenTable[LastSeen](n, "seen"), OpenTable[Pin](n, "pin")
	n.Grains, n.Pillars, n.Mines = OpenTable[wire.Raw](n, "grains"), OpenTable[[]byte](n, "pillar"), OpenTable[wire.Raw](n, "mine")
	n.Grants, n.Sites = OpenTable[SiteGrant](n, "grant"), openSites(n)
	n.State.copies.admit = func(r Record) bool {
		table, name := n.tableOf(r)
		return table.admits(name, r)
	}
	n.State.Watch(func(r Record) {
		if !private(r) {
			table, name := n.tableOf(r)
			table.apply(name, r)
		}
	})
	err := n.State.catchUp(ctx)
	n.loaded.Store(err == nil)
	return err
}

// drainTimeout is how long Close waits for queued records to be stored.
const drainTimeout = 10 * time.Second

func (n *Node) startWork(context.Context) error {
	ctx, cancel := context.WithCancel(context.Background())
	stop := make(chan struct{})
	var writers sync.WaitGroup
	for _, l := range n.logs {
		writers.Go(func() { l.writeLoop(ctx, stop) })
	}
	n.closers = append(n.closers, func() {
		close(stop)
		defer time.AfterFunc(drainTimeout, cancel).Stop()
		writers.Wait()
		cancel()
	})
	live, err := n.Connect("events")
	if err != nil {
		return err
	}
	n.closers = append(n.closers, live.Close)
	live.spawn(func() { n.publishLive(live.ctx, live) })
	if n.conn, err = n.Connect("node"); err != nil {
		return err
	}
	n.closers = append(n.closers, n.conn.Close)
	for _, l := range n.logs {
		if l.shared {
			n.conn.spawn(func() { l.tail(n.conn.ctx) })
		}
	}
	if n.Clustered() {
		return n.joinCluster()
	}
	return nil
}
