package bus

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// GuestSocketName is the Unix socket in sock_dir for the users who get no bus connection.
// It carries requests and replies only, each as a length and a frame, and the
// edge behind it chooses which endpoints it serves.
const GuestSocketName = "natron-guest.sock"

// Greet is the first request of a guest. With no credentials, the guest is who the socket says.
var Greet = Endpoint[Credentials, Admission]{"guest.greet"}

// The bounds of one guest's connection. Past maxGuestCalls or maxGuestBytes in flight, it is not read.
const (
	maxGuestFrame = MaxRecord
	maxGuestCalls = 1024
	maxGuestBytes = 2 * maxGuestFrame
	// guestPatience is how long a guest may take to read a reply, or to send a request that it has begun.
	guestPatience = time.Minute
)

// frame is a request or its reply. One with no ID refuses the whole connection.
type frame struct {
	ID      uint64
	Name    string
	Timeout time.Duration
	Body    []byte
	Error   string
}

func readFrameSize(r io.Reader, limit int64) (int64, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if int64(size) > limit {
		return 0, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	return int64(size), nil
}

func readFrame(r io.Reader, size int64) (f frame, err error) {
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return f, err
	}
	return f, decodeForeign(body, &f)
}

// framer writes whole frames from any goroutine.
type framer struct {
	mu   sync.Mutex
	conn net.Conn
}

func (w *framer) write(f frame) error {
	body, err := encode(f)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.conn.SetWriteDeadline(time.Now().Add(guestPatience)) // fails only on a closed connection, as the write then does
	_, err = (&net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(body))), body}).WriteTo(w.conn)
	return err
}

// ListenForGuests opens the guests' socket to every user. The caller removes the file.
func ListenForGuests(sockDir string) (*net.UnixListener, error) {
	if err := os.MkdirAll(sockDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot use sock_dir: %w", err)
	}
	return ListenUnix(filepath.Join(sockDir, GuestSocketName), 0o666)
}

// Guest is the master's end of one guest's connection.
type Guest struct {
	UID int // as the kernel tells it

	conn     *net.UnixConn
	log      hclog.Logger
	handlers map[string]func(context.Context, []byte) ([]byte, error)
	turns    turns
}

// NewGuest returns a guest to whom nothing is served yet.
func NewGuest(conn *net.UnixConn, log hclog.Logger) (g *Guest, err error) {
	g = &Guest{conn: conn, log: log, handlers: map[string]func(context.Context, []byte) ([]byte, error){}}
	g.turns.lines = map[string]*line{}
	g.UID, err = peerUID(conn)
	return g, err
}

// ServeGuest offers the endpoint to a guest. Nothing in a request is proved, and its wire.Raw fields may hold any bytes.
func (e Endpoint[Q, R]) ServeGuest(g *Guest, handle func(context.Context, Q) (R, error)) {
	g.serve(e.name, untyped(handle))
}

func (g *Guest) serve(name string, handle handler) {
	g.handlers[name] = func(ctx context.Context, body []byte) ([]byte, error) {
		return encoded(handle.safely(ctx, g.log, name, func(into any) error { return decodeForeign(body, into) }))
	}
}

// Why a guest that stalls is cut off.
var (
	errGuestDeaf    = fmt.Errorf("it has not read a reply within %v, so it may be stopped", guestPatience)
	errGuestStalled = fmt.Errorf("it has not sent all of a request within %v, so it may be stopped", guestPatience)
)

// Refuse tells a guest why it is not served.
func (g *Guest) Refuse(why error) {
	_ = (&framer{conn: g.conn}).write(frame{Error: why.Error()}) // it may have gone
}

// Run serves the guest until the connection or ctx ends. It is an error if the guest stalls, or a request cannot be read.
// Its requests also take up the shared rooms, in their order.
func (g *Guest) Run(ctx context.Context, shared ...GuestRoom) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = g.conn.Close() })
	out, rooms := &framer{conn: g.conn}, append([]GuestRoom{NewGuestRoom(maxGuestCalls, maxGuestBytes)}, shared...)
	for {
		request, leave, err := g.next(ctx, rooms)
		switch {
		case err == nil:
		case errors.Is(context.Cause(ctx), errGuestDeaf):
			return errGuestDeaf
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errGuestStalled
		case ctx.Err() != nil, errors.Is(err, io.EOF), errors.As(err, new(*net.OpError)):
			return nil
		default:
			return fmt.Errorf("its request cannot be read: %w", err)
		}
		calls.Go(func() {
			defer leave()
			sending, sent := context.WithCancel(ctx)
			defer sent()
			ctx, stop := context.WithTimeout(context.WithValue(ctx, sentKey{}, sending), min(request.Timeout, RunnerPatience))
			defer stop()
			body, err := g.call(ctx, request)
			reply := frame{ID: request.ID, Body: body}
			if err != nil {
				reply.Error = err.Error()
			}
			if err := out.write(reply); errors.Is(err, os.ErrDeadlineExceeded) {
				cancel(errGuestDeaf)
			} else if err != nil {
				cancel(nil)
			}
		})
	}
}

// next reads a request once there is room for it.
func (g *Guest) next(ctx context.Context, rooms []GuestRoom) (request frame, leave func(), err error) {
	size, err := readFrameSize(g.conn, maxGuestFrame)
	if err != nil {
		return request, nil, err
	}
	if leave, err = enterAll(ctx, rooms, size); err == nil {
		_ = g.conn.SetReadDeadline(time.Now().Add(guestPatience)) // fails only on a closed connection, as the read then does
		request, err = readFrame(g.conn, size)
		_ = g.conn.SetReadDeadline(time.Time{})
	}
	if err != nil {
		leave()
	}
	return request, leave, err
}

func (g *Guest) call(ctx context.Context, request frame) ([]byte, error) {
	if handle := g.handlers[request.Name]; handle != nil {
		return handle(ctx, request.Body)
	}
	return nil, fmt.Errorf("%.100s is for root and the master's user only", request.Name)
}
