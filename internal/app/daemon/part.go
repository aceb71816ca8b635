package daemon

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/internal/sys/version"
)

// redialPause lies between two tries to reach a master.
const redialPause = 250 * time.Millisecond

// separatePart is a bridge, or the reactors, in a process of their own.
type separatePart struct {
	kind subject.Part
	cfg  *config.Master
	log  hclog.Logger
	// metricsAddress is "" for no metrics.
	metricsAddress string
	// build adds the part's services. All have the one connection.
	build func(ctx context.Context, services *service.Group, conn *rpc.Conn, name string) error
}

// errNoMaster marks a failure after which the part tries again.
var errNoMaster = errors.New("no master is in reach")

// run serves until ctx ends or a master refuses the part. While no master is in reach, it serves nothing and waits.
func (p separatePart) run(ctx context.Context, ready func()) error {
	var serving atomic.Bool
	if p.metricsAddress != "" {
		metrics, err := startMonitor(p.cfg, string(p.kind)+"_metrics_listen", p.metricsAddress, p.log)
		if err != nil {
			return err
		}
		defer metrics.Close()
		metrics.Ready(func() error {
			if !serving.Load() {
				return errNoMaster
			}
			return nil
		})
	}
	var warnings loglimit.Log
	for {
		err := p.serve(ctx, func() {
			serving.Store(true)
			ready()
		})
		serving.Store(false)
		if ctx.Err() != nil {
			return nil
		}
		if !errors.Is(err, errNoMaster) {
			return err
		}
		warnings.Warn(p.log, "wait", "waiting for a master", "error", err)
		ready() // it has started, and systemd must not end it for the want of a master
		sleep.For(ctx, redialPause)
	}
}

func (p separatePart) serve(ctx context.Context, ready func()) error {
	conn, err := p.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	self := subject.Process{
		Node: conn.Node(), Part: p.kind, Name: p.name(), Version: version.Natron, Format: store.Format,
		Started: time.Now(),
	}
	if self.Master, err = greet(ctx, conn, self); err != nil {
		return err
	}
	services := service.NewSharedGroup(conn, p.log)
	defer services.Close()
	if err := p.build(ctx, services, conn, self.Name); err != nil {
		return passing(conn, err)
	}
	p.log.Info(fmt.Sprintf("the %s process is ready", p.kind), "name", self.Name, "master", self.Master)
	ready()
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return passing(conn, services.Run(running)) })
	group.Go(func() error { return beat(running, conn, self) })
	err = group.Wait()
	self.Leaving = true
	if subject.ProcessBeats.Publish(conn, self) == nil {
		_ = conn.Flush(time.Second) // the masters notice the silence anyway
	}
	return err
}

// passing marks an error that comes of a master which has gone, or is still starting.
func passing(conn *rpc.Conn, err error) error {
	if err != nil && (conn.Closed() || errors.Is(err, rpc.ErrClosed) || errors.Is(err, rpc.ErrNoService) ||
		errors.Is(err, context.DeadlineExceeded) || rpc.CodeOf(err) == rpc.Unavailable) {
		return fmt.Errorf("%w: %w", errNoMaster, err)
	}
	return err
}

func greet(ctx context.Context, conn *rpc.Conn, self subject.Process) (master string, err error) {
	ctx, cancel := context.WithTimeout(ctx, subject.ProcessSilence)
	defer cancel()
	master, err = subject.GreetMaster.CallNode(ctx, conn, conn.Home(), self)
	if err != nil && rpc.CodeOf(err) == "" {
		err = fmt.Errorf("%w: %w", errNoMaster, err)
	}
	return master, err
}

// beat tells the masters of the process, and greets each that it moves to.
func beat(ctx context.Context, conn *rpc.Conn, self subject.Process) error {
	for greeted := conn.Home(); !conn.Closed(); {
		if home := conn.Home(); home != greeted {
			master, err := greet(ctx, conn, self)
			if err == nil {
				self.Master, greeted = master, home
			} else if !errors.Is(err, errNoMaster) {
				return err
			}
		}
		_ = subject.ProcessBeats.Publish(conn, self) // a connection that is down moves or closes
		select {
		case <-time.After(subject.BeatInterval):
		case <-conn.Done():
		case <-ctx.Done():
			return nil
		}
	}
	return fmt.Errorf("%w: %w", errNoMaster, rpc.ErrClosed)
}

// name is that of the credential, or else of the host.
func (p separatePart) name() string {
	if file := p.cfg.Bus.Credentials; file != "" {
		return strings.TrimSuffix(filepath.Base(file), ".nk")
	}
	return nodeName(p.cfg)
}

// dial connects with bus.credentials. On a master's host it needs none: it uses the socket, or in a cluster the bus key.
func (p separatePart) dial() (conn *rpc.Conn, err error) {
	part := rpc.Part{Node: rpc.NewBootID(), Rights: p.kind.Rights(), Log: p.log}
	if p.cfg.Bus.Credentials == "" && p.cfg.Bus.Listen == "" {
		if len(p.cfg.Bus.Peers) > 0 {
			return nil, p.cfg.Errorf("bus:peers", "needs bus.credentials: run `natron part add` on a master")
		}
		conn, err = part.DialSocket(p.cfg.SockDir)
	} else {
		addresses, credentials, unusable := p.credentials()
		if unusable != nil {
			return nil, unusable
		}
		public, _ := credentials.Key.PublicKey() // a seed has both halves
		part.Node = subject.NewNode(public)
		conn, err = part.Dial(addresses, credentials)
	}
	if err != nil && !errors.Is(err, rpc.ErrRefused) && !errors.As(err, new(x509.UnknownAuthorityError)) {
		err = fmt.Errorf("%w: %w", errNoMaster, err)
	}
	return conn, err
}

// credentials also returns the masters to try, in that order.
func (p separatePart) credentials() (addresses []string, _ rpc.Credentials, _ error) {
	cfg := p.cfg
	addresses = slices.Clone(cfg.Bus.Peers)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	if file := cfg.Bus.Credentials; file != "" {
		if len(addresses) == 0 {
			return nil, rpc.Credentials{}, cfg.Errorf("bus:credentials", "needs bus.peers: list the masters' bus.listen")
		}
		credentials, err := rpc.LoadCredentials(filepath.Join(filepath.Dir(file), "natron-ca.pem"), file)
		return addresses, credentials, err
	}
	host, port, _ := net.SplitHostPort(cfg.Bus.Listen)
	if net.ParseIP(host).IsUnspecified() {
		host = ""
	}
	addresses = append([]string{net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)}, addresses...)
	text, err := os.ReadFile(filepath.Join(cfg.PKIDir, keyring.BusKeyFile))
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w: start this host's master first, or set bus.credentials if the host has none: %w",
			errNoMaster, err)
	}
	if err != nil {
		return nil, rpc.Credentials{}, err
	}
	secret, err := keyring.ParseSecret(string(text))
	if err != nil {
		return nil, rpc.Credentials{}, fmt.Errorf("%s: %w", keyring.BusKeyFile, err)
	}
	credentials, err := bus.LocalCredentials(secret, p.kind)
	return addresses, credentials, err
}
