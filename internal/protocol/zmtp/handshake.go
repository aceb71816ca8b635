package zmtp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
)

// SocketType is the role of this end of a connection.
type SocketType = zmq4.SocketType

// The roles that Salt uses.
const (
	Router = zmq4.Router
	Req    = zmq4.Req
	Pub    = zmq4.Pub
	Sub    = zmq4.Sub
)

const greetingSize = 64

var errPublishPort = errors.New(
	"that is the master's publish port: give its request port, which is 4506 unless ret_port is set there")

// Open does the handshake on conn within timeout. It closes conn if that fails.
func Open(conn net.Conn, role SocketType, timeout time.Duration) (c *Conn, err error) {
	defer func() {
		// zmq4 panics on a truncated property and on an unknown socket type.
		if fault := recover(); fault != nil {
			err = errors.New("the peer's READY command is malformed")
		}
		if err != nil {
			c = nil
			_ = conn.Close()
		}
	}()
	c = &Conn{WriteTimeout: 30 * time.Second, conn: conn, in: bufio.NewReaderSize(conn, 512), waiting: true}
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	g := &guard{Conn: conn, in: c.in}
	if _, err := zmq4.Open(g, null.Security(), role, nil, role == Router || role == Pub, nil); err != nil {
		if role == Req && strings.Contains(err.Error(), `PUB" not compatible`) { // zmq4 has no type for it
			return nil, errPublishPort
		}
		return nil, err
	}
	return c, g.flush()
}

// guard lets zmq4 read a greeting and one small command, and nothing else. It
// also joins zmq4's many small writes.
type guard struct {
	net.Conn
	in       *bufio.Reader
	out      bytes.Buffer
	greeted  int
	admitted bool
	left     int // bytes of the admitted command that are still to be read
}

func (g *guard) Write(p []byte) (int, error) { return g.out.Write(p) }

func (g *guard) flush() error {
	_, err := g.out.WriteTo(g.Conn)
	return err
}

func (g *guard) Read(p []byte) (int, error) {
	if err := g.flush(); err != nil {
		return 0, err
	}
	if g.greeted < greetingSize {
		n, err := g.in.Read(p[:min(len(p), greetingSize-g.greeted)])
		g.greeted += n
		return n, err
	}
	if !g.admitted {
		if err := g.admit(); err != nil {
			return 0, err
		}
	}
	if g.left == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	n, err := g.in.Read(p[:min(len(p), g.left)])
	g.left -= n
	return n, err
}

func (g *guard) admit() error {
	head, err := g.in.Peek(2)
	if err == nil && head[0]&flagLong != 0 {
		head, err = g.in.Peek(9)
	}
	if err != nil {
		return err
	}
	var size uint64
	for _, b := range head[1:] {
		size = size<<8 | uint64(b)
	}
	if head[0]&^flagLong != flagCommand || size > maxCommand {
		return fmt.Errorf("expected a READY command of at most %d bytes", maxCommand)
	}
	g.admitted, g.left = true, len(head)+int(size)
	return nil
}
