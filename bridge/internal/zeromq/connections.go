package zeromq

import (
	"container/list"
	"context"
	"net"
	"sync"
	"syscall"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/zmtp"
)

// peer is one connection on either port.
type peer struct {
	socket  net.Conn
	conn    *zmtp.Conn
	address string
	place   *list.Element // in the list of unauthenticated connections, until a minion proves itself on it

	open   context.Context // ends when this side closes the connection
	cancel context.CancelFunc

	// Only the connection's own goroutine uses these:
	minion subject.MinionID // the last to prove itself in a request
	holds  []func()         // each releases bytes of a budget
}

func newPeer(ctx context.Context, socket net.Conn) *peer {
	p := &peer{socket: socket}
	p.address, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	p.open, p.cancel = context.WithCancel(ctx)
	return p
}

func (p *peer) close() {
	_ = p.socket.Close()
	p.cancel()
}

// connections keeps the connections within the limit on open files. When it is
// reached, the oldest unauthenticated one is closed, so idle ones cannot lock minions out.
type connections struct {
	limit int

	mu              sync.Mutex
	count           int
	unauthenticated list.List
}

// spareFiles are left to the store, served files and commands.
const spareFiles = 256

func (c *connections) init() {
	c.limit = 1024 - spareFiles
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		c.limit = int(max(min(files.Cur, 1<<24), 2*spareFiles)) - spareFiles
	}
}

func (c *connections) enter(p *peer) (full bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.place = c.unauthenticated.PushBack(p)
	c.count++
	if c.count <= c.limit {
		return false
	}
	oldest := c.unauthenticated.Front().Value.(*peer)
	c.unlist(oldest)
	oldest.close()
	return true
}

func (c *connections) trust(p *peer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unlist(p)
}

func (c *connections) leave(p *peer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unlist(p)
	c.count--
}

func (c *connections) unlist(p *peer) {
	if p.place != nil {
		c.unauthenticated.Remove(p.place)
		p.place = nil
	}
}
