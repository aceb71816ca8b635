package rpc

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
)

// moveTimeout is how long a part's connection looks for another master before it closes.
const moveTimeout = 3 * time.Second

// Rights are what a separate part may do on the bus.
type Rights struct {
	// Calls are the endpoints that it may ask, and Serves those that it may answer for any master.
	// A name that ends in a dot stands for all that begin with it.
	Calls, Serves []string
	// Publishes and Hears are topics.
	Publishes, Hears []string
}

// Subjects returns the rights of one process as NATS permissions.
func (r Rights) Subjects(node BootID) (publish, subscribe []string) {
	wildcard := func(name string) string {
		if strings.HasSuffix(name, ".") {
			return name + ">"
		}
		return name
	}
	// Another's inbox and parts have a random name, which only a request shows.
	publish = append([]string{"_INBOX.>", "parts.>"}, r.Publishes...)
	for _, name := range r.Calls {
		publish = append(publish, serviceSubject("*", wildcard(name)))
	}
	subscribe = append([]string{inboxOf(node) + ".>", "parts." + string(node) + ".>", serviceSubject(node, ">")}, r.Hears...)
	for _, name := range r.Serves {
		subscribe = append(subscribe, serviceSubject(anyNode, wildcard(name)))
	}
	return publish, subscribe
}

func inboxOf(node BootID) string { return "_INBOX." + string(node) }

// PartPrefix starts the name of a part's connection. Its node follows.
const PartPrefix = "part "

// Part describes a process that is a separate part.
type Part struct {
	// Node is the name under which its services are reached. It has the form of a master's.
	Node   BootID
	Rights Rights
	Log    hclog.Logger
}

// DialSocket connects the part to the master on its host.
func (p Part) DialSocket(sockDir string) (*Conn, error) {
	conn, err := dialSocket(sockDir, p.Log)
	if err == nil {
		conn.part = p.newLink()
	}
	return conn, err
}

// Dial connects the part to the first master that answers. If that goes away, the requests under way fail, and the
// connection moves to another with its subscriptions. If there is none, it closes.
func (p Part) Dial(addresses []string, credentials Credentials) (*Conn, error) {
	link := p.newLink()
	conn, err := credentials.dial(addresses, p.Log,
		nats.Name(PartPrefix+string(p.Node)), nats.CustomInboxPrefix(inboxOf(p.Node)), nats.DontRandomize(),
		nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond), nats.ReconnectJitter(0, 100*time.Millisecond),
		nats.ReconnectBufSize(-1), nats.IgnoreAuthErrorAbort(), nats.Timeout(moveTimeout/2),
		nats.DisconnectErrHandler(func(nc *nats.Conn, _ error) { link.lose(nc) }),
	)
	if err != nil {
		return nil, err
	}
	conn.part = link
	conn.nc.SetReconnectHandler(func(nc *nats.Conn) {
		conn.home.Store(new(BootID(nc.ConnectedServerName())))
		link.renew()
		p.Log.Warn("connected to a master again", "address", nc.ConnectedAddr())
	})
	return conn, nil
}

// Move has a part's connection go on to the next master, and reports whether it knows of another.
func (c *Conn) Move() bool {
	return c.part != nil && len(c.nc.Servers()) > 1 && c.nc.ForceReconnect() == nil
}

// partLink is a part's attachment to one master after another.
type partLink struct {
	node  BootID
	calls []string

	mu sync.Mutex
	// up ends when the present master is lost.
	up   context.Context
	down context.CancelFunc
}

func (p Part) newLink() *partLink {
	link := &partLink{node: p.Node, calls: p.Rights.Calls}
	link.renew()
	return link
}

func (l *partLink) renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.up, l.down = context.WithCancel(context.Background())
}

func (l *partLink) current() (context.Context, context.CancelFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.up, l.down
}

func (l *partLink) lose(nc *nats.Conn) {
	lost, down := l.current()
	down()
	time.AfterFunc(moveTimeout, func() {
		if now, _ := l.current(); now == lost {
			nc.Close()
		}
	})
}

// begin returns the context of a request, which ends with ErrClosed if the master is lost.
// The master drops a request that is beyond the part's rights without a word, so that is refused here.
func (l *partLink) begin(ctx context.Context, endpoint string) (_ context.Context, release func(), _ error) {
	if !slices.ContainsFunc(l.calls, func(name string) bool {
		return name == endpoint || strings.HasSuffix(name, ".") && strings.HasPrefix(endpoint, name)
	}) {
		return nil, nil, Errorf(Forbidden, "%s is beyond the rights of a separate part: use a runner", endpoint)
	}
	up, _ := l.current()
	if up.Err() != nil {
		return nil, nil, ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(up, func() { cancel(ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}, nil
}
