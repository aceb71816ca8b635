package zeromq

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// fromThisHost reports whether a connection comes from one of this host's own addresses.
func fromThisHost(socket net.Conn) bool {
	addressOf := func(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("") }
	remote := addressOf(socket.RemoteAddr())
	if remote.IsLoopback() || remote == addressOf(socket.LocalAddr()) {
		return true
	}
	own, _ := net.InterfaceAddrs() // without them, nobody else is local
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(remote.AsSlice())
	})
}

// publishLocal passes on a job from Salt's LocalClient. The service checks its secret.
func (b *Bridge) publishLocal(ctx context.Context, p *peer, load wire.Raw) (wire.Raw, error) {
	if !fromThisHost(p.socket) {
		b.warnings.Warn(b.log, "publish "+p.address, "refused a job from another host: use salt-api",
			"address", p.address, "refused", loglimit.RefusedRequest)
		return wire.Marshal(value.NewDict("error",
			value.NewDict("name", "AuthenticationError", "message", "Authentication error occurred."))), nil
	}
	if err := subject.CheckJobSize(load); err != nil {
		b.warnings.Warn(b.log, "large job", "refused a job of Salt's LocalClient", "error", err,
			"refused", loglimit.RefusedRequest)
		return wire.Marshal(value.NewDict("error", err.Error())), nil
	}
	return subject.PublishLocal.Call(ctx, b.conn, subject.LocalRequest{From: p.address, Load: load})
}
