package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// listener bounds the open connections, and gives each one its TLS.
type listener struct {
	net.Listener
	secure *tls.Config // nil for plain HTTP
	places chan struct{}
	large  chan struct{} // a place for each large header that is arriving
	onFull func()
	closed chan struct{}
	once   sync.Once
}

func newListener(inner net.Listener, secure *tls.Config, limit int, onFull func()) *listener {
	return &listener{
		Listener: inner, secure: secure, places: make(chan struct{}, limit),
		large: make(chan struct{}, maxLargeHeaders), onFull: onFull, closed: make(chan struct{}),
	}
}

func (l *listener) Accept() (net.Conn, error) {
	if len(l.places) == cap(l.places) {
		l.onFull()
	}
	select {
	case l.places <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	inner, err := l.Listener.Accept()
	if err != nil {
		<-l.places
		return nil, err
	}
	c := &connection{Conn: inner, release: sync.OnceFunc(func() { <-l.places }), header: arrival{large: l.large}}
	if l.secure != nil {
		c.Conn = tls.Server(inner, l.secure)
	}
	return c, nil
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// connection words the refusals that come before any handler. Left to itself, net/http
// answers a bad header in plain text, and a slow one not at all.
type connection struct {
	net.Conn
	release  func()
	header   arrival
	handling atomic.Bool // a handler has the request
	begun    atomic.Bool // part of the next request has come
}

type connectionKey struct{}

func withConnection(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, c)
}

func noteState(c net.Conn, state http.ConnState) {
	if c, ok := c.(*connection); ok && state == http.StateActive {
		c.header.end()
	} else if ok && state == http.StateIdle {
		c.header.end()
		c.handling.Store(false)
		c.begun.Store(false)
	}
}

func noteHandling(r *http.Request) {
	if c, ok := r.Context().Value(connectionKey{}).(*connection); ok {
		c.handling.Store(true)
	}
}

func refuseEarly(c net.Conn, status int, reason string) {
	body := (&problem{status: status, reason: reason}).body()
	_ = c.SetWriteDeadline(time.Now().Add(time.Second)) // the connection ends here, whatever becomes of the reply
	_, _ = fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: "+
		"close\r\n\r\n%s", status, http.StatusText(status), len(body), body)
}

func (c *connection) Read(p []byte) (int, error) {
	if refusal := c.header.goOn(); refusal != nil {
		return 0, refusal // net/http answers that with 400, which Write replaces
	}
	n, err := c.Conn.Read(p)
	if c.handling.Load() {
		return n, err
	}
	if n > 0 {
		c.header.add(p[:n])
		c.begun.Store(true)
	}
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil && !c.handling.Swap(true) {
		refuseEarly(plain.Conn, http.StatusBadRequest, "this port speaks TLS: use https://")
	} else if errors.Is(err, os.ErrDeadlineExceeded) && c.begun.Swap(false) {
		refuseEarly(c.Conn, http.StatusRequestTimeout, "the header did not arrive within header_timeout")
		_ = c.Conn.Close() // or net/http would add a reply of its own
	}
	return n, err
}

func (c *connection) Write(p []byte) (int, error) {
	rest, isReply := bytes.CutPrefix(p, []byte("HTTP/1.1 "))
	if c.handling.Load() || !isReply || len(rest) < 3 {
		return c.Conn.Write(p)
	}
	status, _ := strconv.Atoi(string(rest[:3]))
	switch refusal := c.header.refused(); {
	case refusal != nil:
		refuseEarly(c.Conn, refusal.status, refusal.reason)
		_ = c.CloseWrite()
		_ = c.SetReadDeadline(time.Now().Add(time.Second))
		// Unread bytes would reset the connection, and the reply with it.
		_, _ = io.CopyN(io.Discard, c.Conn, maxHeaderBytes)
	case status == http.StatusRequestHeaderFieldsTooLarge:
		refuseEarly(c.Conn, status, fmt.Sprintf("the header is over the limit of %d KiB", maxHeaderBytes>>10))
	default:
		refuseEarly(c.Conn, status, "this is no HTTP/1.1 request that is served here")
	}
	return len(p), nil
}

// CloseWrite lets a client that is still sending read its refusal before the connection is reset.
func (c *connection) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

func (c *connection) Close() error {
	defer c.release()
	defer c.header.end()
	return c.Conn.Close()
}
