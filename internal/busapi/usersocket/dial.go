package usersocket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/unixsock"
)

// ProxyName is the name of the master, as a user's connection knows it.
const ProxyName = "guest"

// DialUser connects to the users' socket in sockDir. The first call must be Greet.
//
// The connection is attached to a bus of its own in this process, whose every
// request crosses the socket. So a command works alike for root and for a user.
func DialUser(sockDir string) (*rpc.Conn, error) {
	path := filepath.Join(sockDir, UserSocketName)
	socket, err := unixsock.Dial(path)
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w for other users than its own: nothing listens on %s, "+
			"which a master opens if publisher_acl or external_auth is set", rpc.ErrNoMaster, path)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("no permission for %s: root can open its folders to you with chmod 755", path)
	case err != nil:
		return nil, err
	}
	private, err := server.NewServer(&server.Options{
		ServerName: ProxyName, NoSigs: true, NoLog: true, DontListen: true, NoSystemAccount: true,
		MaxPayload: rpc.MaxPayload,
	})
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	private.Start()
	c, err := rpc.Connect(hclog.NewNullLogger(), nil, "", nats.InProcessServer(private), nats.NoReconnect(),
		nats.Timeout(time.Minute))
	if err != nil {
		private.Shutdown()
		return nil, errors.Join(err, socket.Close())
	}
	context.AfterFunc(c.Context(), func() {
		_ = socket.Close()
		private.Shutdown()
	})
	f := &forwarder{conn: c, out: framer{conn: socket}, waiting: map[uint64]chan frame{}}
	f.refused, f.refuse = context.WithCancelCause(context.Background())
	go f.read(socket)
	if err := rpc.ForwardAll(c, 4*maxUserCalls, f.forward); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// forwarder carries a private bus's requests over the users' socket.
type forwarder struct {
	conn *rpc.Conn
	out  framer
	// refused ends, with the master's reason, if that does not serve this connection.
	refused context.Context
	refuse  context.CancelCauseFunc

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan frame
}

func (f *forwarder) read(socket net.Conn) {
	for {
		var reply frame
		size, err := readFrameSize(socket, rpc.MaxMessage)
		if err == nil {
			reply, err = readFrame(socket, size)
		}
		if err != nil {
			f.conn.Close()
			return
		}
		if reply.ID == 0 {
			f.refuse(errors.New(reply.Error))
			return
		}
		f.mu.Lock()
		if waiting := f.waiting[reply.ID]; waiting != nil {
			waiting <- reply
			delete(f.waiting, reply.ID)
		}
		f.mu.Unlock()
	}
}

func (f *forwarder) forward(ctx context.Context, endpoint string, body []byte) ([]byte, error) {
	if len(body) > maxUserFrame-1024 {
		return nil, fmt.Errorf("the request has %d bytes, over the limit of %d MiB", len(body), maxUserFrame>>20)
	}
	deadline, _ := ctx.Deadline()
	answered := make(chan frame, 1)
	f.mu.Lock()
	f.last++
	request := frame{ID: f.last, Name: endpoint, Timeout: time.Until(deadline), Body: body}
	f.waiting[request.ID] = answered
	f.mu.Unlock()
	_ = f.out.write(request) // read meets the same fault, or the refusal behind it
	select {
	case <-f.refused.Done():
		return nil, context.Cause(f.refused)
	case reply := <-answered:
		if reply.Error != "" {
			return nil, &rpc.Error{Code: reply.Code, Text: reply.Error}
		}
		return reply.Body, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
