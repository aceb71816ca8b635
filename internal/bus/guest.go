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

// UserSocketName is the Unix socket in sock_dir for the users who get no bus connection.
// It carries requests and replies only, each as a length and a frame, and the
// edge behind it chooses which endpoints it serves.
const UserSocketName = "natron-guest.sock"

// Greet is the first request of a guest. With no credentials, the guest is who the socket says.
var Greet = Endpoint[Credentials, Admission]{"guest.greet"}

// The bounds of one guest's connection. Past maxUserCalls or maxUserBytes in flight, it is not read.
const (
	maxUserFrame = MaxRecord
	maxUserCalls = 1024
	maxUserBytes = 2 * maxUserFrame
	// ioTimeout is how long a guest may take to read a reply, or to send a request that it has begun.
	ioTimeout = time.Minute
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
	_ = w.conn.SetWriteDeadline(time.Now().Add(ioTimeout)) // fails only on a closed connection, as the write then does
	_, err = (&net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(body))), body}).WriteTo(w.conn)
	return err
}

// ListenForUsers opens the guests' socket to every user. The caller removes the file.
func ListenForUsers(sockDir string) (*net.UnixListener, error) {
	if err := os.MkdirAll(sockDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot use sock_dir: %w", err)
	}
	return ListenUnix(filepath.Join(sockDir, UserSocketName), 0o666)
}

// User is the master's end of one guest's connection.
type User struct {
	UID int // as the kernel tells it

	conn     *net.UnixConn
	log      hclog.Logger
	handlers map[string]func(context.Context, []byte) ([]byte, error)
	slots    slots
}

// NewUser returns a guest to whom nothing is served yet.
func NewUser(conn *net.UnixConn, log hclog.Logger) (g *User, err error) {
	g = &User{conn: conn, log: log, handlers: map[string]func(context.Context, []byte) ([]byte, error){}}
	g.slots.lines = map[string]*line{}
	g.UID, err = peerUID(conn)
	return g, err
}

// ServeUser offers the endpoint to a guest. Nothing in a request is proved, and its wire.Raw fields may hold any bytes.
func (e Endpoint[Q, R]) ServeUser(g *User, handle func(context.Context, Q) (R, error)) {
	g.serve(e.name, untyped(handle))
}

func (g *User) serve(name string, handle handler) {
	g.handlers[name] = func(ctx context.Context, body []byte) ([]byte, error) {
		return encoded(handle.safely(ctx, g.log, name, func(into any) error { return decodeForeign(body, into) }))
	}
}

// Why a guest that stalls is cut off.
var (
	errUserDeaf    = fmt.Errorf("it has not read a reply within %v, so it may be stopped", ioTimeout)
	errUserStalled = fmt.Errorf("it has not sent all of a request within %v, so it may be stopped", ioTimeout)
)

// Refuse tells a guest why it is not served.
func (g *User) Refuse(why error) {
	_ = (&framer{conn: g.conn}).write(frame{Error: why.Error()}) // it may have gone
}

// Run serves the guest until the connection or ctx ends. It is an error if the guest stalls, or a request cannot be read.
// Its requests also take up the shared rooms, in their order.
func (g *User) Run(ctx context.Context, shared ...Budget) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = g.conn.Close() })
	out, budgets := &framer{conn: g.conn}, append([]Budget{NewBudget(maxUserCalls, maxUserBytes)}, shared...)
	for {
		request, leave, err := g.next(ctx, budgets)
		switch {
		case err == nil:
		case errors.Is(context.Cause(ctx), errUserDeaf):
			return errUserDeaf
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errUserStalled
		case ctx.Err() != nil, errors.Is(err, io.EOF), errors.As(err, new(*net.OpError)):
			return nil
		default:
			return fmt.Errorf("its request cannot be read: %w", err)
		}
		calls.Go(func() {
			defer leave()
			sending, sent := context.WithCancel(ctx)
			defer sent()
			ctx, stop := context.WithTimeout(context.WithValue(ctx, sentKey{}, sending), min(request.Timeout, RunnerTimeout))
			defer stop()
			body, err := g.call(ctx, request)
			reply := frame{ID: request.ID, Body: body}
			if err != nil {
				reply.Error = err.Error()
			}
			if err := out.write(reply); errors.Is(err, os.ErrDeadlineExceeded) {
				cancel(errUserDeaf)
			} else if err != nil {
				cancel(nil)
			}
		})
	}
}

// next reads a request once there is room for it.
func (g *User) next(ctx context.Context, budgets []Budget) (request frame, leave func(), err error) {
	size, err := readFrameSize(g.conn, maxUserFrame)
	if err != nil {
		return request, nil, err
	}
	if leave, err = enterAll(ctx, budgets, size); err == nil {
		_ = g.conn.SetReadDeadline(time.Now().Add(ioTimeout)) // fails only on a closed connection, as the read then does
		request, err = readFrame(g.conn, size)
		_ = g.conn.SetReadDeadline(time.Time{})
	}
	if err != nil {
		leave()
	}
	return request, leave, err
}

func (g *User) call(ctx context.Context, request frame) ([]byte, error) {
	if handle := g.handlers[request.Name]; handle != nil {
		return handle(ctx, request.Body)
	}
	return nil, fmt.Errorf("%.100s is for root and the master's user only", request.Name)
}
