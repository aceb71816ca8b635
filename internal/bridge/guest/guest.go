// Package guest is the edge for the commands of users who get no bus connection:
// those of publisher_acl, and whoever logs in with -a or a token.
//
// A guest is known from the socket's peer credentials, or from a login. The edge
// builds each request anew around that caller, so nothing else that a guest sends
// reaches the bus, and it passes on the returns of the guest's own jobs only.
package guest

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/throttle"
)

// Further connections are closed at once.
const (
	maxPerUser     = 64
	maxConnections = 1024
)

// Options describe the edge.
type Options struct {
	SockDir string
	// Groups picks those of a user's groups that publisher_acl names. With nil, no groups are looked up.
	Groups func(all []string) []string
}

// Edge serves the guests' socket.
type Edge struct {
	options  Options
	conn     *bus.Conn
	log      hclog.Logger
	warnings throttle.Log
	listener *net.UnixListener

	mu    sync.Mutex
	open  map[int]int // connections by user id
	total int
}

// New opens the socket.
func New(options Options, conn *bus.Conn, log hclog.Logger) (*Edge, error) {
	listener, err := bus.ListenForGuests(options.SockDir)
	return &Edge{options: options, conn: conn, log: log, listener: listener, open: map[int]int{}}, err
}

// Run serves guests until ctx ends.
func (e *Edge) Run(ctx context.Context) error {
	var guests sync.WaitGroup
	defer guests.Wait()
	defer os.Remove(filepath.Join(e.options.SockDir, bus.GuestSocketName))
	context.AfterFunc(ctx, func() { _ = e.listener.Close() })
	for {
		conn, err := e.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			e.warnings.Warn(e.log, "accept", "cannot accept a command's connection", "error", err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		guests.Go(func() {
			defer conn.Close()
			g, err := bus.NewGuest(conn, e.log)
			if err != nil {
				return
			}
			defer e.count(g.UID, -1)
			if !e.count(g.UID, 1) {
				e.warnings.Warn(e.log, "crowd", "closed a command's connection, since too many are open", "uid", g.UID, "limit", maxPerUser, "dropped", throttle.DroppedConnection)
				return
			}
			if err := newVisit(e, g).Run(ctx); err != nil {
				e.warnings.Warn(e.log, "unreadable", "closed a command's connection, since its request cannot be read", "uid", g.UID, "error", err, "dropped", throttle.DroppedConnection)
			}
		})
	}
}

// count notes a change in a user's connections, and reports whether they are within the limits.
func (e *Edge) count(uid, change int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.total += change
	if e.open[uid] += change; e.open[uid] == 0 {
		delete(e.open, uid)
	}
	return e.open[uid] <= maxPerUser && e.total <= maxConnections
}
