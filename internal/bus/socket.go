package bus

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// SocketName is the bus's Unix socket in sock_dir.
const SocketName = "natron.sock"

// ErrNoMaster means that nothing listens on the socket.
var ErrNoMaster = errors.New("no master is running")

// viaShortPath calls use with a name for a socket that fits the 108 bytes of a socket address.
func viaShortPath(path string, use func(short string) error) error {
	if len(path) < 100 {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

func dialUnix(path string) (conn net.Conn, _ error) {
	err := viaShortPath(path, func(short string) (err error) {
		conn, err = net.Dial("unix", short)
		return err
	})
	return conn, err
}

// ListenUnix takes the place of a socket that nobody listens on. The caller removes the file.
func ListenUnix(path string, mode os.FileMode) (listener *net.UnixListener, _ error) {
	if conn, err := dialUnix(path); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("cannot listen on %s: another master is running there: stop it, or give this one its own sock_dir", path)
	}
	_ = os.Remove(path) // left by a master that was killed
	err := viaShortPath(path, func(short string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
		return err
	})
	if err == nil {
		listener.SetUnlinkOnClose(false)
		if err = os.Chmod(path, mode); err == nil {
			return listener, nil
		}
		_ = listener.Close()
	}
	return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
}

// Listen offers the bus on a Unix socket to root and to the master's own user, until the node closes.
func (n *Node) Listen(sockDir string) error {
	path := filepath.Join(sockDir, SocketName)
	listener, err := ListenUnix(path, 0o600)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, func() { _, _ = listener.Close(), os.Remove(path) })
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				n.warn("accept", "cannot accept a command's connection", "error", err)
				time.Sleep(50 * time.Millisecond)
				continue
			}
			go n.relay(conn)
		}
	}()
	return nil
}

func (n *Node) relay(conn *net.UnixConn) {
	defer conn.Close()
	if uid, err := peerUID(conn); err != nil || uid != 0 && uid != os.Geteuid() {
		n.warn("socket user", "refused a connection to the bus from another user", "uid", uid, "error", err, "refused", loglimit.RefusedConnection)
		return
	}
	pipe, err := n.router.InProcessConn()
	if err != nil {
		return
	}
	defer pipe.Close()
	go func() {
		_, _ = io.Copy(conn, pipe)
		_ = conn.Close()
	}()
	_, _ = io.Copy(pipe, conn)
}

func peerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	var cred *unix.Ucred
	if failed := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); failed != nil || err != nil {
		return -1, errors.Join(failed, err)
	}
	return int(cred.Uid), nil
}

type dialled struct{ net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.Conn, nil }

// Dial connects to the master whose socket is in sockDir.
func Dial(sockDir string) (*Conn, error) {
	path := filepath.Join(sockDir, SocketName)
	conn, err := dialUnix(path)
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: nothing listens on %s; start `natron master`, or name its config folder with -c", ErrNoMaster, path)
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("no permission for %s: run this as root or as the master's user", path)
	case err != nil:
		return nil, err
	}
	c, err := connect(hclog.NewNullLogger(), "nats://127.0.0.1", nats.SetCustomDialer(dialled{conn}), nats.SkipHostLookup(),
		nats.NoReconnect(), nats.Timeout(10*time.Second), nats.PingInterval(10*time.Second))
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the master on %s does not answer: %w", path, err)
	}
	return c, nil
}
