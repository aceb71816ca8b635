package zeromq

import (
	"net"
	"net/netip"
	"testing"
)

// between is a connection of which only the addresses are known.
type between struct {
	net.Conn
	remote, local string
}

func tcp(host string) net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(host), 4506))
}

func (c between) RemoteAddr() net.Addr { return tcp(c.remote) }
func (c between) LocalAddr() net.Addr  { return tcp(c.local) }

func TestOnlyThisHostsAddressesMayPublish(t *testing.T) {
	for remote, want := range map[string]bool{
		"127.0.0.1": true, "127.8.0.1": true, "::1": true, "::ffff:127.0.0.1": true, "198.51.100.1": true,
		"::ffff:198.51.100.1": true,
		"198.51.100.2":        false, "::ffff:198.51.100.2": false, "2001:db8::1": false, "0.0.0.0": false,
	} {
		if got := fromThisHost(between{remote: remote, local: "198.51.100.1"}); got != want {
			t.Errorf("%s counts as this host: %v", remote, got)
		}
	}
}
