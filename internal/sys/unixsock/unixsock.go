// Package unixsock opens Unix sockets, also under paths that are too long for a socket address.
package unixsock

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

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

// Dial connects to a socket.
func Dial(path string) (conn net.Conn, _ error) {
	err := viaShortPath(path, func(short string) (err error) {
		conn, err = net.Dial("unix", short)
		return err
	})
	return conn, err
}

// Listen takes the place of a socket that nobody listens on. The caller removes the file.
func Listen(path string, mode os.FileMode) (listener *net.UnixListener, _ error) {
	if conn, err := Dial(path); err == nil {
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

// PeerUID returns the user id of the process at the other end, as the kernel tells it.
func PeerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	var cred *unix.Ucred
	var readErr error
	err = raw.Control(func(fd uintptr) {
		cred, readErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err != nil || readErr != nil {
		return -1, errors.Join(err, readErr)
	}
	return int(cred.Uid), nil
}
