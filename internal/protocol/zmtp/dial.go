package zmtp

import (
	"context"
	"errors"
	"net"
	"time"
)

// handshakeTimeout bounds a dialled handshake whose context has no deadline.
const handshakeTimeout = 30 * time.Second

// Dial connects to address and does the handshake. dialer may be nil.
func Dial(ctx context.Context, dialer *net.Dialer, address string, role SocketType) (*Conn, error) {
	if dialer == nil {
		dialer = &net.Dialer{}
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	c, err := Open(conn, role, handshakeTimeout)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	return c, err
}

// Subscribe asks a publisher for the messages under topic; "" is all of them.
func (c *Conn) Subscribe(topic string) error { return c.Send(append([]byte{1}, topic...)) }

// Request sends body from a Req connection and waits for a reply of at most
// limit bytes. After an error the connection is closed, since a late reply
// would pass for the answer to the next request.
func (c *Conn) Request(ctx context.Context, body []byte, limit int) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	var frames [][]byte
	err := c.Send(nil, body)
	if err == nil {
		frames, err = c.Recv(limit)
	}
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err == nil && (len(frames) != 2 || len(frames[0]) != 0) {
		err = errors.New("a reply is not an empty frame and a body")
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return frames[1], nil
}
