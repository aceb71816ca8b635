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
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/monitor"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/reactors"
)

// master is a master, or as much of one as a command needs.
type master struct {
	cfg      *config.Master
	log      hclog.Logger
	bus      *bus.Bus
	services *service.Group
	monitor  *monitor.Monitor // nil without metrics_listen
}

// openMaster opens a bus with no service on it yet.
func openMaster(ctx context.Context, cfg *config.Master, options bus.Options, log hclog.Logger) (*master, error) {
	opened, err := bus.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	m := &master{cfg: cfg, log: log, bus: opened, services: service.NewGroup(opened.Handles.Connect, log)}
	m.services.OnClose(opened.Close)
	return m, nil
}

func (m *master) close() { m.services.Close() }

// startParts builds the parts. masterd comes first, since the others ask it. It binds no port for minions.
func (m *master) startParts(ctx context.Context, lang language, ring *keyring.Ring) error {
	cfg, handles := m.cfg, m.bus.Handles
	groups, err := masterd.LocalGroups(cfg)
	if err != nil {
		return err
	}
	timer, err := lang.embedded.Scheduler(cfg.Schedule, m.log.Named("schedule"))
	if err != nil {
		return cfg.Errorf("schedule", "%v", err)
	}
	reloadNodegroups(cfg)

	err = masterd.Start(ctx, m.services, handles, masterd.Options{
		Config: cfg, Ring: ring, Trees: lang.trees(), Functions: lang.functions, OtherRunners: reactors.RunnerHelp(),
		ReloadModules: lang.embedded.ReloadExtensions, Timer: timer,
	})
	if err != nil {
		return err
	}
	err = reactors.Start(ctx, m.services, reactors.Options{
		Config: cfg, Files: lang.files, Pillar: lang.pillar, Python: lang.python, Grains: lang.grains,
		Executor: func(host reactors.Host) reactors.Executor { return lang.embedded.With(host, host.Functions()) },
	})
	if err != nil {
		return err
	}
	return bridge.StartLocal(m.services, bridge.Options{
		Config: cfg, LocalGroups: groups, Python: lang.python,
		RenderRoster: rosterRenderer(cfg, m.log, func() (language, error) { return lang, nil }),
	})
}

// runMaster serves until ctx ends, or the store must be opened anew.
func runMaster(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	unlock, err := masterd.LockKeys(cfg.PKIDir, lockTimeout)
	if err != nil {
		return err
	}
	defer unlock()
	var metrics *monitor.Monitor
	if cfg.MetricsListen != "" {
		if metrics, err = startMonitor(cfg, "metrics_listen", cfg.MetricsListen, log); err != nil {
			return err
		}
		defer metrics.Close()
	}
	ring, err := keyring.Load(cfg.Keyring())
	if err != nil {
		return err
	}
	m, err := openMaster(ctx, cfg, busOptions(cfg, ring, log.Named("bus")), log)
	if err != nil {
		return err
	}
	defer m.close()
	m.monitor = metrics
	return m.serve(ctx, ring, ready)
}

func (m *master) serve(ctx context.Context, ring *keyring.Ring, ready func()) error {
	m.logJobs()
	if m.monitor != nil {
		m.countRequests()
	}
	lang, err := m.newLanguage()
	if err != nil {
		return err
	}
	if err := m.startParts(ctx, lang, ring); err != nil {
		return err
	}
	// The ports come last, since the reactors must know where they start before a minion can fire an event.
	if !m.cfg.Bus.Separates(string(subject.Bridge)) {
		if err := bridge.StartPorts(ctx, m.services, m.cfg); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(m.cfg.SockDir, 0o755); err != nil {
		return fmt.Errorf("cannot use sock_dir: %w", err)
	}
	if err := m.bus.Listen(m.cfg.SockDir); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if m.monitor != nil {
		if err := m.reportState(ctx); err != nil {
			return err
		}
	}
	m.warn()
	m.log.Info("the master is ready", "name", m.bus.Handles.Members.Name, "publish_port", m.cfg.PublishPort,
		"ret_port", m.cfg.RetPort, "key", ring.Keys()[0].Fingerprint)
	ready()
	go debug.FreeOSMemory() // what reading the store and the keys has left
	group.Go(func() error { return m.services.Run(ctx) })
	group.Go(func() error { return m.bus.Watch(ctx) })
	group.Go(func() error { m.serveScripts(ctx, lang.python); return nil })
	return group.Wait()
}

// busOptions are those of a master that serves.
func busOptions(cfg *config.Master, ring *keyring.Ring, log hclog.Logger) bus.Options {
	options := storeOptions(cfg, log)
	options.Secrets = ring.Secrets
	options.TransientReturns = !cfg.JobCache
	options.Site = cfg.Bus.Site
	options.OrderMasters = cfg.OrderMasters
	options.Syndics = cfg.Bus.Sites
	options.Listen = cfg.Bus.Listen
	options.Peers = cfg.Bus.Peers
	options.RoutePort = cfg.Bus.RoutePort
	options.Advertise = cfg.Bus.Advertise
	return options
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

// warn names the settings that work, but not as an operator may assume.
func (m *master) warn() {
	if m.cfg.MinimumAuthVersion < wire.Version {
		m.log.Warn("minimum_auth_version is below 3, so any accepted minion can pose as another; " +
			"protocols older than 2 are not served")
	}
	signingKey := filepath.Join(m.cfg.PKIDir, m.cfg.MasterSignKeyName+".pub")
	if _, err := os.Stat(signingKey); err != nil && m.cfg.MasterUsePubkeySignature {
		m.log.Warn("the stored signature cannot be checked, and one that Salt 3007 or 3008 made will not verify: "+
			"copy the public signing key, such as master_sign.pub, to pki_dir", "error", err)
	}
	if m.cfg.OpenMode {
		m.log.Warn("open_mode is on, so anyone who reaches this master can take any minion's place")
	}
}

// reloadNodegroups lets them change, unless the access lists have read them: a grant must not outlast what it stood for
// unnoticed.
func reloadNodegroups(cfg *config.Master) {
	cfg.OnReload("nodegroups", func(fresh *config.Master) error {
		if strings.Contains(value.Repr(value.NewList(cfg.Peer, cfg.PublisherACL, cfg.ExternalAuth)), "N@") {
			return fresh.Errorf("nodegroups", "needs a restart, since an access list names a nodegroup")
		}
		return nil
	})
}
