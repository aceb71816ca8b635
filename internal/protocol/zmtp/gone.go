package zmtp

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Gone reports whether the peer has hung up, without reading anything. A server
// asks before it spends work on a request that has waited.
func (c *Conn) Gone() bool {
	socket, ok := c.conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	gone := false
	err = raw.Control(func(fd uintptr) {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		gone = err == nil && n > 0
	})
	return gone || err != nil
}
