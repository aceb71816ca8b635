// Package daemon wires the parts of a master together. With the command lines,
// it is the only code that may import all of them.
package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/bridge/zeromq"
	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterd/inventory"
	"github.com/natron-salt/natron/internal/masterd/jobs"
	"github.com/natron-salt/natron/internal/masterd/keys"
	"github.com/natron-salt/natron/internal/masterd/rotation"
	"github.com/natron-salt/natron/internal/masterd/sites"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/monitor"
)

// part is a piece of the master with work of its own.
type part interface{ Run(context.Context) error }

// master is a master while it is being put together.
type master struct {
	cfg     *config.Master
	log     hclog.Logger
	node    *bus.Node
	monitor *monitor.Monitor // nil without metrics_listen
	parts   []part
	closers []func()
}

func (m *master) close() {
	for _, closer := range slices.Backward(m.closers) {
		closer()
	}
}

// step adds something to a master.
type step = func(*master) error

// Short names for the signatures of services.
type (
	conn   = *bus.Conn
	logger = hclog.Logger
)

// service returns the step that adds a service. Each gets a bus connection of its own, so that none queues behind another's traffic.
func service[S any](name string, build func(*bus.Conn, hclog.Logger) (S, error)) step {
	return func(m *master) error {
		conn, err := m.node.Connect(name)
		if err != nil {
			return err
		}
		m.closers = append(m.closers, conn.Close)
		built, err := build(conn, m.log.Named(name))
		if p, ok := any(built).(part); ok && err == nil {
			m.parts = append(m.parts, p)
		}
		return err
	}
}

// nodeName tells masters apart, also several on one host.
func nodeName(cfg *config.Master) string {
	host := cfg.Interface
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		host, _ = os.Hostname()
	}
	return cmp.Or(cfg.Bus.Name, net.JoinHostPort(host, strconv.Itoa(cfg.RetPort)))
}

// lockTimeout lets a salt-key that is working without a master finish.
const lockTimeout = time.Second

// runMaster serves until ctx ends, or the store must be opened anew.
func runMaster(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	m := &master{cfg: cfg, log: log}
	defer m.close()
	unlock, err := keys.Lock(cfg.PKIDir, lockTimeout)
	if err != nil {
		return err
	}
	m.closers = append(m.closers, unlock)
	if cfg.MetricsListen != "" {
		if m.monitor, err = startMonitor(cfg, "metrics_listen", cfg.MetricsListen, log); err != nil {
			return err
		}
		m.closers = append(m.closers, m.monitor.Close)
	}
	ring, err := keyring.Load(cfg.Keyring())
	if err != nil {
		return err
	}
	options := storeOptions(cfg, log.Named("bus"))
	options.Site, options.OrderMasters, options.Syndics = cfg.Bus.Site, cfg.OrderMasters, cfg.Bus.Sites
	options.Secrets, options.TransientReturns = ring.Secrets, !cfg.JobCache
	options.Listen, options.Peers, options.RoutePort, options.Advertise = cfg.Bus.Listen, cfg.Bus.Peers, cfg.Bus.RoutePort, cfg.Bus.Advertise
	m.node, err = bus.Open(ctx, options)
	if err != nil {
		return err
	}
	m.closers = append(m.closers, m.node.Close)
	if m.logJobs(); m.monitor != nil {
		m.countRequests()
	}
	if err := m.addServices(ctx, ring); err != nil {
		return err
	}
	if err := os.MkdirAll(cfg.SockDir, 0o755); err != nil {
		return fmt.Errorf("cannot use sock_dir: %w", err)
	}
	if err := m.node.Listen(cfg.SockDir); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if m.monitor != nil {
		if err := m.reportState(ctx); err != nil {
			return err
		}
	}
	m.warn()
	log.Info("the master is ready", "name", m.node.Name, "publish_port", cfg.PublishPort, "ret_port", cfg.RetPort, "key", ring.Keys()[0].Fingerprint)
	ready()
	paceCollector(ctx)
	debug.FreeOSMemory() // what reading the store and the keys has left
	for _, p := range m.parts {
		group.Go(func() error { return p.Run(ctx) })
	}
	group.Go(func() error { return m.node.AwaitReopen(ctx) })
	group.Go(func() error { return m.node.Guard(ctx) })
	err = group.Wait()
	m.node.Events.AwaitCopy(context.WithoutCancel(ctx)) // this master may be gone for long
	return err
}

func (m *master) addServices(ctx context.Context, ring *keyring.Ring) error {
	cfg, node := m.cfg, m.node
	lang, err := m.newLanguage()
	if err != nil {
		return err
	}
	// In order: the inventory needs the keys, and the bridge binds its ports last.
	for _, add := range slices.Concat([]step{
		service("keys", func(c conn, log logger) (*keys.Service, error) { return keys.New(ctx, cfg, node, c, log) }),
		service("inventory", func(c conn, log logger) (*inventory.Service, error) { return inventory.New(ctx, cfg, node, c, log) }),
		service("jobs", func(c conn, log logger) (*jobs.Service, error) { return jobs.New(ctx, cfg, node, c, log) }),
		service("sites", func(c conn, log logger) (*sites.Service, error) { return sites.New(ctx, cfg, node, c, ring, log) }),
		service("backup", func(c conn, _ logger) (bus.None, error) { return bus.None{}, bus.ReadStore.Serve(c, 2, node.ReadStore) }),
		service("rotation", func(c conn, log logger) (*rotation.Service, error) { return rotation.New(ring, node, c, log) }),
	}, m.accessSteps(ctx, lang), m.languageSteps(ctx, lang), m.eventSteps(ctx, lang), []step{
		service("zeromq", func(c conn, log logger) (*zeromq.Bridge, error) {
			return zeromq.New(bridgeOptions(cfg), node, c, ring, log)
		}),
	}) {
		if err := add(m); err != nil {
			return err
		}
	}
	return nil
}

func bridgeOptions(cfg *config.Master) zeromq.Options {
	return zeromq.Options{
		Interface: cfg.Interface, IPv6: cfg.IPv6, PublishPort: cfg.PublishPort, RetPort: cfg.RetPort,
		MaxRequestSize: cfg.MaxRequestSize << 20, MinimumAuthVersion: cfg.MinimumAuthVersion, RequestTTL: cfg.RequestServerTTL,
		SignPubMessages: cfg.SignPubMessages, PublishSigning: wire.SigAlgo(cfg.PublishSigningAlgorithm),
		RequireSignedReturns: cfg.RequireMinionSign, DropBadSignatures: cfg.DropSignatureFail, PingOnRotate: cfg.PingOnRotate,
	}
}

// warn names the settings that work, but not as an operator may assume.
func (m *master) warn() {
	if m.cfg.MinimumAuthVersion < wire.Version {
		m.log.Warn("minimum_auth_version is below 3, so any accepted minion can pose as another; protocols older than 2 are not served")
	}
	if _, err := os.Stat(filepath.Join(m.cfg.PKIDir, m.cfg.MasterSignKeyName+".pub")); err != nil && m.cfg.MasterUsePubkeySignature {
		m.log.Warn("the stored signature cannot be checked, and one that Salt 3007 or 3008 made will not verify: copy the signing key's public half to pki_dir", "error", err)
	}
	if m.cfg.OpenMode {
		m.log.Warn("open_mode is on, so anyone who reaches this master can take any minion's place")
	}
}
