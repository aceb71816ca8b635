package usersocket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/unixsock"
)

// UserSocketName is the Unix socket in sock_dir for the users who get no bus connection.
const UserSocketName = "natron-guest.sock"

// Greet is the first request of a user. With no credentials, the user is who the socket says.
var Greet = rpc.NewEndpoint[subject.Credentials, subject.Admission]("guest.greet")

// The bounds of one user's connection. Past maxUserCalls or maxUserBytes in flight, it is not read.
const (
	maxUserFrame = rpc.MaxPayload
	maxUserCalls = 1024
	maxUserBytes = 2 * maxUserFrame
	// ioTimeout is how long a user may take to read a reply, or to send a request that it has begun.
	ioTimeout = time.Minute
)

// ListenForUsers opens the users' socket to every user. The caller removes the file.
func ListenForUsers(sockDir string) (*net.UnixListener, error) {
	if err := os.MkdirAll(sockDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot use sock_dir: %w", err)
	}
	return unixsock.Listen(filepath.Join(sockDir, UserSocketName), 0o666)
}

// User is the master's end of one user's connection.
type User struct {
	UID int // as the kernel tells it

	conn     *net.UnixConn
	log      hclog.Logger
	handlers map[string]func(context.Context, []byte) ([]byte, error)
	slots    slots
}

// NewUser returns a user to whom nothing is served yet.
func NewUser(conn *net.UnixConn, log hclog.Logger) (u *User, err error) {
	u = &User{conn: conn, log: log, handlers: map[string]func(context.Context, []byte) ([]byte, error){}}
	u.slots.lines = map[string]*line{}
	u.UID, err = unixsock.PeerUID(conn)
	return u, err
}

// Why a user that stalls is cut off.
var (
	errUserDeaf    = fmt.Errorf("it has not read a reply within %v, so it may be stopped", ioTimeout)
	errUserStalled = fmt.Errorf("it has not sent all of a request within %v, so it may be stopped", ioTimeout)
)

// ErrUnreadable marks a request that is no frame.
var ErrUnreadable = errors.New("its request cannot be read")

// Refuse tells a user why it is not served.
func (u *User) Refuse(why error) {
	_ = (&framer{conn: u.conn}).write(frame{Error: why.Error()}) // it may have gone
}

// Run serves the user until the connection or ctx ends. It is an error if the user stalls, or a request cannot be read.
// Its requests also take from each of the shared budgets, in that order.
func (u *User) Run(ctx context.Context, shared ...Budget) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = u.conn.Close() })
	out := &framer{conn: u.conn}
	budgets := append([]Budget{NewBudget(maxUserCalls, maxUserBytes)}, shared...)
	for {
		request, leave, err := u.next(ctx, budgets)
		switch {
		case err == nil:
		case errors.Is(context.Cause(ctx), errUserDeaf):
			return errUserDeaf
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errUserStalled
		case ctx.Err() != nil, errors.Is(err, io.EOF), errors.As(err, new(*net.OpError)):
			return nil
		default:
			return fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		calls.Go(func() {
			defer leave()
			sending, sent := context.WithCancel(ctx)
			defer sent()
			ctx, stop := context.WithTimeout(context.WithValue(ctx, sentKey{}, sending),
				min(request.Timeout, jobclient.RunnerTimeout))
			defer stop()
			body, err := u.call(ctx, request)
			reply := frame{ID: request.ID, Body: body}
			if err != nil {
				reply.Error = err.Error()
				reply.Code = rpc.AsError(err).Code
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
func (u *User) next(ctx context.Context, budgets []Budget) (request frame, leave func(), err error) {
	size, err := readFrameSize(u.conn, maxUserFrame)
	if err != nil {
		return request, nil, err
	}
	if leave, err = enterAll(ctx, budgets, size); err == nil {
		// Fails only on a closed connection, as the read then does.
		_ = u.conn.SetReadDeadline(time.Now().Add(ioTimeout))
		request, err = readFrame(u.conn, size)
		_ = u.conn.SetReadDeadline(time.Time{})
	}
	if err != nil {
		leave()
	}
	return request, leave, err
}

func (u *User) call(ctx context.Context, request frame) ([]byte, error) {
	if handle := u.handlers[request.Name]; handle != nil {
		return handle(ctx, request.Body)
	}
	return nil, fmt.Errorf("%.100s is for root and the master's user only", request.Name)
}

// Serve offers an endpoint to a user. Nothing in a request is proved, and its wire.Raw fields may hold any bytes.
func Serve[Q, R any](u *User, e rpc.Endpoint[Q, R], handle func(context.Context, Q) (R, error)) {
	u.handlers[e.Name()] = e.Forwarded(u.log, handle)
}
