// Package usersocket is the edge for the commands of users who get no bus connection:
// those of publisher_acl, and whoever logs in with -a or a token.
//
// A user is known from the socket's peer credentials, or from a login. The edge
// builds each request anew around that caller, so nothing else that a user sends
// reaches the bus, and it passes on the returns of the user's own jobs only.
package usersocket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/usersocket"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// Further connections are refused at once.
	maxPerUser     = 64
	maxConnections = 1024
	// What one user may have in flight, and how many users can have as much at once. Further requests wait.
	userRequests, userBytes = 4096, 32 << 20
	busyUsers               = 4
)

var (
	errUserFull = fmt.Errorf(
		"%d commands of this user are connected to the master, which is the limit: try again when some have ended",
		maxPerUser)
	errAllFull = fmt.Errorf("%d commands of unprivileged users are connected to the master, which is the limit: "+
		"try again when some have ended", maxConnections)
)

// Options describe the edge.
type Options struct {
	SockDir string
	// Groups picks those of a user's groups that publisher_acl names. With nil, no groups are looked up.
	Groups func(all []string) []string
}

// Edge serves the users' socket.
type Edge struct {
	options  Options
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	listener *net.UnixListener
	budget   usersocket.Budget

	mu    sync.Mutex
	users map[int]*share // by user id
	total int
}

// share is what one user holds.
type share struct {
	connections int
	budget      usersocket.Budget
}

// New opens the socket.
func New(options Options, conn *rpc.Conn, log hclog.Logger) (*Edge, error) {
	listener, err := usersocket.ListenForUsers(options.SockDir)
	budget := usersocket.NewBudget(busyUsers*userRequests, busyUsers*userBytes)
	return &Edge{
		options: options, conn: conn, log: log, listener: listener, budget: budget, users: map[int]*share{},
	}, err
}

// Run serves users until ctx ends.
func (e *Edge) Run(ctx context.Context) error {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	defer os.Remove(filepath.Join(e.options.SockDir, usersocket.UserSocketName))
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
		sessions.Go(func() { e.serve(ctx, conn) })
	}
}

func (e *Edge) serve(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	g, err := usersocket.NewUser(conn, e.log)
	if err != nil {
		return
	}
	own, err := e.enter(g.UID)
	if err != nil {
		e.warnings.Warn(e.log, err.Error(), "closed a command's connection, since too many are open", "uid", g.UID,
			"error", err, "dropped", loglimit.DroppedConnection)
		g.Refuse(err)
		return
	}
	defer e.leave(g.UID)
	if err := newSession(e, g).Run(ctx, own, e.budget); err != nil {
		kind := err
		if errors.Is(err, usersocket.ErrUnreadable) {
			kind = usersocket.ErrUnreadable // the rest of the text is the user's doing
		}
		e.warnings.Warn(e.log, kind.Error(), "closed a command's connection", "uid", g.UID, "error", err,
			"dropped", loglimit.DroppedConnection)
	}
}

// enter counts a connection that is within the limits, and returns its user's budget.
func (e *Edge) enter(uid int) (usersocket.Budget, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	own := e.users[uid]
	switch {
	case own != nil && own.connections >= maxPerUser:
		return usersocket.Budget{}, errUserFull
	case e.total >= maxConnections:
		return usersocket.Budget{}, errAllFull
	case own == nil:
		own = &share{budget: usersocket.NewBudget(userRequests, userBytes)}
		e.users[uid] = own
	}
	own.connections++
	e.total++
	return own.budget, nil
}

func (e *Edge) leave(uid int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.total--
	e.users[uid].connections--
	if e.users[uid].connections == 0 {
		delete(e.users, uid)
	}
}
