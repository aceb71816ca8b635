// Package zeromq is the edge at which Salt minions meet the bus. It holds their
// connections on Salt's two ports and does the cryptography. It decides nothing:
// a request becomes a bus request stamped with the minion that was proved to have
// sent it, and a job is written where its master grants. It stores nothing, and has
// only subjects, so it can be a process of its own on another host.
//
// A peer can cost only its own connection. Each has its own goroutine, every
// read and write has a limit in size or time, and a subscriber that falls behind
// is closed. Under overload requests wait, and are dropped unworked once their
// sender has hung up. A passing fault gets no reply at all, because each of
// Salt's refusals makes a minion give up or exit.
package zeromq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Options say where to listen. All other options come from the master.
type Options struct {
	Interface            string
	IPv6                 bool
	PublishPort, RetPort int
}

const handshakeTimeout = 20 * time.Second

// Bridge serves Salt's two ports.
type Bridge struct {
	options  Options
	rules    subject.BridgeRules
	master   mirror
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log

	listeners   [2]net.Listener
	connections connections
	lanes       lanes
	// rsa admits as many private-key operations as there are cores, in order of arrival.
	rsa         *semaphore.Weighted
	budgets     budgets
	sessions    sync.Map // subject.MinionID to *session
	fleet       atomic.Pointer[fleetKey]
	subscribers subscribers
	// publishing keeps serials in order on every connection: a minion drops a job whose serial is not the highest yet.
	publishing sync.Mutex
	// offers has, for each master, what closes once its last offer is written.
	offers sync.Map
	turns  atomic.Uint64 // counts the offers that have been dealt with
	// unfit is what fault returns. Only follow changes it, and departure.
	unfit     atomic.Pointer[string]
	departure departure
}

// New fetches the master's keys, subscribes and binds the ports. Nothing is accepted before Run.
func New(ctx context.Context, options Options, conn *rpc.Conn, log hclog.Logger) (*Bridge, error) {
	b := &Bridge{
		options: options, conn: conn, log: log, lanes: newLanes(),
		rsa: semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
	}
	b.connections.init()
	b.subscribers.init()
	b.master.init()
	b.unfit.Store(new(""))
	if err := b.sync(ctx, false); err != nil {
		return nil, fmt.Errorf("cannot fetch the keys from the master: %w", err)
	}
	b.budgets = newBudgets(b.rules.MaxRequestSize)
	err := errors.Join(
		subject.Deliver.Serve(conn, 256, func(ctx context.Context, offer subject.Offer) (rpc.None, error) {
			return rpc.None{}, b.deliver(ctx, offer, nil)
		}),
		subject.Offers.Subscribe(conn, b.offered),
		subject.Probed.Serve(conn, 256, func(ctx context.Context, answer subject.Answer) (rpc.None, error) {
			if err := b.syncKey(ctx, answer.Minion, false); err != nil { // another bridge has met the key
				return rpc.None{}, err
			}
			b.probed(answer)
			return rpc.None{}, nil
		}),
		subject.CallRoll.Subscribe(conn, b.callRoll),
		subject.Holdings.Serve(conn, 8, b.holdings),
		subject.Settle.Serve(conn, 1024, b.settle),
	)
	if err != nil {
		return nil, err
	}
	return b, b.listen()
}

func (b *Bridge) listen() (err error) {
	network, host := "tcp", b.options.Interface
	if host == "0.0.0.0" && !b.options.IPv6 {
		network = "tcp4"
	}
	for i, port := range []int{b.options.RetPort, b.options.PublishPort} {
		address := net.JoinHostPort(host, strconv.Itoa(port))
		option := "ret_port"
		if i > 0 {
			option = "publish_port"
		}
		if b.listeners[i], err = net.Listen(network, address); err == nil {
			continue
		}
		if i > 0 {
			_ = b.listeners[0].Close()
		}
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("%s is in use: stop the salt-master or other program that holds it, or change %s",
				address, option)
		}
		return fmt.Errorf("cannot listen on %s (interface, %s): %w", address, option, err)
	}
	return nil
}

// Run serves until ctx ends.
func (b *Bridge) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.follow(ctx) })
	group.Go(func() error { b.reportPresence(ctx); return nil })
	group.Go(func() error { b.serveWhileSound(ctx); return nil })
	return group.Wait()
}

// serveWhileSound closes the ports while the master cannot store anything,
// since only a closed connection makes a stock minion try another master.
func (b *Bridge) serveWhileSound(ctx context.Context) {
	for {
		b.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		b.log.Error("closed the minions' ports until the store works again, so that they can move to another master",
			"error", b.fault())
		for b.fault() != "" || b.relisten() != nil {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
		b.log.Warn("opened the minions' ports again")
	}
}

func (b *Bridge) relisten() error {
	err := b.listen()
	if err != nil {
		b.warnings.Warn(b.log, "listen", "cannot open the minions' ports again", "error", err)
	}
	return err
}

// serve returns when ctx ends or the master is at fault, with every connection closed.
func (b *Bridge) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var peers sync.WaitGroup
	peers.Go(func() { b.accept(ctx, &peers, b.listeners[0], zmtp.Router, b.serveRequests) })
	peers.Go(func() { b.accept(ctx, &peers, b.listeners[1], zmtp.Pub, b.serveSubscriber) })
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for round := 0; ctx.Err() == nil && b.fault() == ""; round++ {
		b.maintain(ctx, round)
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	cancel()
	_ = b.listeners[0].Close()
	_ = b.listeners[1].Close()
	peers.Wait()
}

func (b *Bridge) accept(
	ctx context.Context, peers *sync.WaitGroup, l net.Listener, role zmtp.SocketType,
	serve func(context.Context, *peer) error,
) {
	for {
		socket, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			b.warnings.Warn(b.log, "accept", "cannot accept a connection: raise the limit on open files", "error", err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		p := newPeer(ctx, socket)
		if full := b.connections.enter(p); full {
			b.warnings.Warn(b.log, "connections", "out of connections, so the oldest that has proved nothing is "+
				"closed: raise the limit on open files", "limit", b.connections.limit,
				"dropped", loglimit.DroppedConnection)
		}
		peers.Go(func() {
			defer context.AfterFunc(ctx, p.close)()
			defer b.connections.leave(p)
			defer p.close()
			var err error
			if p.conn, err = zmtp.Open(socket, role, handshakeTimeout); err == nil {
				err = serve(ctx, p)
			}
			b.log.Trace("a connection ended", "address", p.address, "error", err)
		})
	}
}

func (b *Bridge) report(id subject.MinionID, p *peer, trouble subject.Trouble, proved bool) {
	if err := subject.ConnectionReports.Publish(b.conn, subject.ConnectionReport{Master: b.conn.Home(), Minion: id,
		Address: p.address, Trouble: trouble, Proved: proved}); err != nil {
		b.log.Debug("cannot reach the bus", "error", err)
	}
}
