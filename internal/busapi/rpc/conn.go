package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// BootID names one lifetime of one master process. It is new at every start, so neither a
// copied folder nor a restored store can make two boots pass for each other.
type BootID string

// BootIDBytes is the number of random bytes in a BootID.
const BootIDBytes = 6

// NewBootID returns the id for a master that is starting.
func NewBootID() BootID { return BootID(RandomHex(BootIDBytes)) }

// Conn is a connection to the bus.
type Conn struct {
	nc   *nats.Conn
	home atomic.Pointer[BootID] // the master that this connection is attached to
	// part is nil unless the connection is a separate part's.
	part *partLink
	log  hclog.Logger
	// remote says that the master may be on another host.
	remote bool
	// registry is nil outside a master's process.
	registry *Registry

	ctx      context.Context // ends when the connection closes
	cancel   context.CancelFunc
	closing  sync.RWMutex
	handlers sync.WaitGroup
}

// Connect opens a connection. With a registry, requests to the connection's own master take the shortcut in memory.
func Connect(log hclog.Logger, registry *Registry, url string, options ...nats.Option) (*Conn, error) {
	c := &Conn{log: log, registry: registry}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	nc, err := nats.Connect(url, append(options,
		nats.SyncQueueLen(8), // such a subscription waits for one reply
		nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, err error) {
			if sub != nil {
				err = fmt.Errorf("%s: %w", sub.Subject, err)
			}
			log.Error("the bus dropped messages", "error", err, "dropped", loglimit.DroppedMessage)
		}),
		nats.ClosedHandler(func(*nats.Conn) { c.cancel() }),
	)...)
	if err != nil {
		c.cancel()
		return nil, err
	}
	c.nc = nc
	c.home.Store(new(BootID(nc.ConnectedServerName())))
	return c, nil
}

// Home returns the master that the connection is attached to.
func (c *Conn) Home() BootID { return *c.home.Load() }

// Node returns the name under which the connection's services are reached.
func (c *Conn) Node() BootID {
	if c.part != nil {
		return c.part.node
	}
	return c.Home()
}

// inLoneMaster reports whether the connection is inside a master that no other can join.
func (c *Conn) inLoneMaster() bool { return c.registry != nil && c.nc.ConnectedClusterName() == "" }

// Done returns a channel that closes with the connection.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Close cancels the handlers that are running, waits for them, and disconnects.
func (c *Conn) Close() {
	c.closing.Lock()
	c.cancel()
	c.closing.Unlock()
	c.handlers.Wait()
	c.nc.Close()
}

// Go runs f beside the caller unless the connection is closing. Close ends f's context and waits for it.
func (c *Conn) Go(f func(context.Context)) {
	if !c.enter() {
		return
	}
	go func() {
		defer c.handlers.Done()
		f(c.ctx)
	}()
}

// enter counts one more handler, which Close waits for, unless the connection is closing.
func (c *Conn) enter() bool {
	c.closing.RLock()
	defer c.closing.RUnlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.handlers.Add(1)
	return true
}

// backlogBytes and backlogMessages bound what may wait for one subscription. More is dropped and logged.
const (
	backlogBytes    = 256 << 20
	backlogMessages = 200_000
)

func (c *Conn) subscribe(subject, queue string, handle nats.MsgHandler) error {
	sub, err := c.nc.QueueSubscribe(subject, queue, handle)
	if err != nil {
		return fmt.Errorf("subscribing to %s: %w", subject, err)
	}
	return errors.Join(sub.SetPendingLimits(backlogMessages, backlogBytes), c.nc.Flush())
}

// Closed reports whether the connection has ended.
func (c *Conn) Closed() bool { return c.ctx.Err() != nil }

// Context returns a context that ends when the connection closes.
func (c *Conn) Context() context.Context { return c.ctx }

// Publish sends bytes as they are, for subscribers that are not Natron's own.
func (c *Conn) Publish(subject string, data []byte) error { return c.nc.Publish(subject, data) }

// Flush waits until the server has all that was published.
func (c *Conn) Flush(timeout time.Duration) error { return c.nc.FlushTimeout(timeout) }
