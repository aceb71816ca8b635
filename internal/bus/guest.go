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
	"golang.org/x/sync/semaphore"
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
	// guestPatience is how long a guest may take to read a reply.
	guestPatience = time.Minute
)

type frame struct {
	ID      uint64
	Name    string
	Timeout time.Duration
	Body    []byte
	Error   string
}

func readFrame(r io.Reader, limit int) (f frame, err error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return f, err
	}
	if int64(size) > int64(limit) {
		return f, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	body, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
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
}

// NewGuest returns a guest to whom nothing is served yet.
func NewGuest(conn *net.UnixConn, log hclog.Logger) (g *Guest, err error) {
	g = &Guest{conn: conn, log: log, handlers: map[string]func(context.Context, []byte) ([]byte, error){}}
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

// Run serves the guest until the connection or ctx ends, or a request cannot be read. Only the last is an error.
func (g *Guest) Run(ctx context.Context) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = g.conn.Close() })
	out, room := &framer{conn: g.conn}, semaphore.NewWeighted(maxGuestBytes)
	for {
		request, err := readFrame(g.conn, maxGuestFrame)
		if _, broken := errors.AsType[*net.OpError](err); broken || errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		weight := max(int64(len(request.Body)), maxGuestBytes/maxGuestCalls)
		if ended := room.Acquire(ctx, weight) != nil; ended {
			return nil
		}
		calls.Go(func() {
			defer room.Release(weight)
			ctx, stop := context.WithTimeout(ctx, min(request.Timeout, RunnerPatience))
			defer stop()
			body, err := g.call(ctx, request)
			reply := frame{ID: request.ID, Body: body}
			if err != nil {
				reply.Error = err.Error()
			}
			if out.write(reply) != nil {
				cancel()
			}
		})
	}
}

func (g *Guest) call(ctx context.Context, request frame) ([]byte, error) {
	if handle := g.handlers[request.Name]; handle != nil {
		return handle(ctx, request.Body)
	}
	return nil, fmt.Errorf("%.100s is for root and the master's user only", request.Name)
}
