package server

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/unixsock"
)

// Listen offers the bus on a Unix socket to root and to the master's own user, until the node closes.
func (s *Servers) Listen(sockDir string) error {
	path := filepath.Join(sockDir, rpc.SocketName)
	listener, err := unixsock.Listen(path, 0o600)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() {
		_ = listener.Close()
		_ = os.Remove(path)
	})
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				s.warn("accept", "cannot accept a command's connection", "error", err)
				time.Sleep(50 * time.Millisecond)
				continue
			}
			go s.relay(conn)
		}
	}()
	return nil
}

func (s *Servers) relay(conn *net.UnixConn) {
	defer conn.Close()
	if uid, err := unixsock.PeerUID(conn); err != nil || uid != 0 && uid != os.Geteuid() {
		s.warn("socket user", "refused a connection to the bus from another user", "uid", uid, "error", err,
			"refused", loglimit.RefusedConnection)
		return
	}
	pipe, err := s.router.InProcessConn()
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
