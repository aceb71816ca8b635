package rollouts

import (
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const probeTimeout = 500 * time.Millisecond

// errRejected says nothing of whether a master is running.
var errRejected = errors.New("a firewall has rejected the connection")

// probe returns nil if an address takes a connection, and syscall.ECONNREFUSED if its host says that nothing listens.
func probe(address string) error {
	if host, _, _ := net.SplitHostPort(address); host == "" || net.ParseIP(host).IsUnspecified() {
		return errors.New("the address names no host")
	}
	conn, err := dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	// NATS logs a connection that ends at once as a failed handshake, and hangs up quietly on plain text.
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	_, _ = io.WriteString(conn, "PING\r\n")
	_, _ = io.CopyN(io.Discard, conn, 1<<16)
	return nil
}

// dial tells a closed port, which answers with a TCP reset, from a firewall, which answers with ICMP.
// connect(2) gives the same error for both, but the ICMP message stays in the socket's error queue.
func dial(address string) (net.Conn, error) {
	var sockets []int // copies, which outlive a failed dial
	defer func() {
		for _, socket := range sockets {
			_ = unix.Close(socket)
		}
	}()
	keep := func(fd uintptr) {
		// One of the two fits the socket's family.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVERR, 1)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IPV6, unix.IPV6_RECVERR, 1)
		if socket, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			sockets = append(sockets, socket)
		}
	}
	dialer := net.Dialer{
		Timeout:       probeTimeout,
		FallbackDelay: -1, // one address at a time
		Control:       func(_, _ string, raw syscall.RawConn) error { return raw.Control(keep) },
	}
	conn, err := dialer.Dial("tcp", address)
	if err != nil && slices.ContainsFunc(sockets, hasQueuedError) {
		return nil, errRejected
	}
	return conn, err
}

func hasQueuedError(socket int) bool {
	_, _, err := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
	return err == nil
}
