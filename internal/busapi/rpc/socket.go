package rpc

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/sys/unixsock"
)

// SocketName is the bus's Unix socket in sock_dir.
const SocketName = "natron.sock"

// ErrNoMaster means that nothing listens on the socket.
var ErrNoMaster = errors.New("no master is running")

type dialled struct{ net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.Conn, nil }

// Dial connects to the master whose socket is in sockDir.
func Dial(sockDir string) (*Conn, error) {
	return dialSocket(sockDir, hclog.NewNullLogger())
}

func dialSocket(sockDir string, log hclog.Logger) (*Conn, error) {
	path := filepath.Join(sockDir, SocketName)
	conn, err := unixsock.Dial(path)
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: nothing listens on %s; start `natron master`, or name its config folder with -c",
			ErrNoMaster, path)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("no permission for %s: run this as root or as the master's user", path)
	case err != nil:
		return nil, err
	}
	c, err := Connect(log, nil, "nats://127.0.0.1", nats.SetCustomDialer(dialled{conn}),
		nats.SkipHostLookup(),
		nats.NoReconnect(), nats.Timeout(10*time.Second), nats.PingInterval(10*time.Second))
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the master on %s does not answer: %w", path, err)
	}
	return c, nil
}
