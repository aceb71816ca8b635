package modules

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

// networkSocketFunctions read the kernel's tables of sockets and neighbours, or send a packet.
func networkSocketFunctions() []*env.Func {
	return []*env.Func{
		function.Define("network.netstat", "Return every TCP and UDP socket.", pure(netstat)),
		function.Define("network.active_tcp", "Return the established TCP connections.", pure(activeTCP)),
		function.Define("network.arp", "Return the IPv4 neighbours, by hardware address.", pure(arpTable)),
		function.Define("network.connect", "Tell whether a port takes a connection, or for UDP answers.",
			networkConnect),
		function.Define("network.wol", "Send a Wake-on-LAN packet.", pure(wakeOnLAN)),
		function.Define("network.fqdns", "Return the names that the host's addresses resolve to.", fqdns),
		function.Define("network.ifacestartswith", "Return the interfaces whose IPv4 address begins with a text.",
			pure(interfacesStartingWith)),
		function.Define("network.iphexval", "Return an IPv4 address in hexadecimal.", pure(func(a struct {
			IP string `arg:"ip,required"`
		}) (string, error) {
			address, err := parseNetwork(a.IP)
			return fmt.Sprintf("%X", address.Addr().AsSlice()), err
		})),
	}
}

// socket is one row of /proc/net/tcp or its like.
type socket struct {
	local, remote            netip.AddrPort
	state, sending, received int
	user, inode              string
}

const tcpEstablished = 1

var tcpStates = strings.Fields(`UNKNOWN ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT
	LAST_ACK LISTEN CLOSING SYN_RECV`)

// sockets reads one table, which is missing where the kernel lacks the protocol.
func sockets(protocol string) (all []socket) {
	number := func(text string) int {
		n, _ := strconv.ParseUint(text, 16, 32)
		return int(n)
	}
	endpoint := func(text string) netip.AddrPort {
		host, port, _ := strings.Cut(text, ":")
		raw, _ := hex.DecodeString(host)
		for word := range slices.Chunk(raw, 4) {
			binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
		}
		address, _ := netip.AddrFromSlice(raw)
		return netip.AddrPortFrom(address.Unmap(), uint16(number(port)))
	}
	table, _ := os.ReadFile("/proc/net/" + protocol)
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) >= 10 && f[0] != "sl" {
			sending, received, _ := strings.Cut(f[4], ":")
			all = append(all, socket{
				endpoint(f[1]), endpoint(f[2]), number(f[3]), number(sending), number(received), f[7], f[9],
			})
		}
	}
	return all
}

// socketOwners returns PID/name for the inode of each socket whose process may be looked at.
func socketOwners() map[string]string {
	owners := map[string]string{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, path := range descriptors {
		target, _ := os.Readlink(path)
		if inode, isSocket := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:["); isSocket &&
			owners[inode] == "" {
			pid := strings.Split(path, "/")[2]
			name, _ := os.ReadFile("/proc/" + pid + "/comm")
			owners[inode] = pid + "/" + strings.TrimSpace(string(name))
		}
	}
	return owners
}

func netstat(none) (rows []*value.Dict, _ error) {
	show := func(endpoint netip.AddrPort) string {
		if endpoint.Port() == 0 {
			return endpoint.Addr().String() + ":*"
		}
		return fmt.Sprintf("%s:%d", endpoint.Addr(), endpoint.Port())
	}
	owners := socketOwners()
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		for _, s := range sockets(protocol) {
			row := value.NewDict("proto", protocol, "recv-q", strconv.Itoa(s.received),
				"send-q", strconv.Itoa(s.sending),
				"local-address", show(s.local), "remote-address", show(s.remote),
				"user", s.user, "inode", s.inode, "program", cmp.Or(owners[s.inode], "-"))
			if strings.HasPrefix(protocol, "tcp") && s.state < len(tcpStates) {
				row.Set("state", tcpStates[s.state])
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func activeTCP(none) (*value.Dict, error) {
	connections := value.NewDict()
	for _, s := range append(sockets("tcp"), sockets("tcp6")...) {
		if s.state == tcpEstablished {
			connections.Set(connections.Len(), value.NewDict(
				"local_addr", s.local.Addr().String(), "local_port", int(s.local.Port()),
				"remote_addr", s.remote.Addr().String(), "remote_port", int(s.remote.Port())))
		}
	}
	return connections, nil
}

func arpTable(none) (map[string]string, error) {
	const incomplete = "0x0"
	table, err := os.ReadFile("/proc/net/arp")
	neighbours := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) == 6 && f[2] != incomplete {
			neighbours[f[3]] = f[0]
		}
	}
	return neighbours, err
}

func networkConnect(ctx context.Context, _ *Env, a struct {
	Host    string  `arg:"host,required"`
	Port    int     `arg:"port"`
	Timeout float64 `arg:"timeout,keyword" default:"5"`
	Proto   string  `arg:"proto,keyword" default:"tcp" doc:"tcp or udp."`
	Family  string  `arg:"family,keyword" doc:"ipv4 or ipv6."`
}) (*value.Dict, error) {
	answer := func(connected bool, format string, args ...any) (*value.Dict, error) {
		return value.NewDict("result", connected, "comment", fmt.Sprintf(format, args...)), nil
	}
	if a.Host == "" {
		return answer(false, "Required argument, host, is missing.")
	} else if a.Port == 0 {
		return answer(false, "Required argument, port, is missing.")
	} else if a.Proto != "tcp" && a.Proto != "udp" || !slices.Contains([]string{"", "ipv4", "ipv6"}, a.Family) {
		return nil, function.Invalid("proto must be tcp or udp, and family ipv4 or ipv6")
	}
	ctx, cancel := context.WithTimeout(ctx, seconds(a.Timeout))
	defer cancel()
	version := strings.TrimPrefix(a.Family, "ipv")
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip"+version, a.Host)
	if len(addresses) == 0 {
		return answer(false, "Unable to resolve host %s on %s port %d", a.Host, a.Proto, a.Port)
	}
	address := addresses[0].Unmap().String()
	conn, err := (&net.Dialer{}).DialContext(ctx, a.Proto+version, net.JoinHostPort(a.Host, strconv.Itoa(a.Port)))
	if err == nil {
		defer conn.Close()
		address, _, _ = net.SplitHostPort(conn.RemoteAddr().String())
	}
	if err == nil && a.Proto == "udp" {
		deadline, _ := ctx.Deadline()
		_ = conn.SetDeadline(deadline)
		_, _ = conn.Write([]byte("ping")) // a failure shows in the read
		_, err = conn.Read(make([]byte, 1))
	}
	outcome := "Successfully connected"
	if err != nil {
		outcome = "Unable to connect"
	}
	return answer(err == nil, "%s to %s (%s) on %s port %d", outcome, a.Host, address, a.Proto, a.Port)
}

func wakeOnLAN(a struct {
	MAC       string `arg:"mac,required"`
	Broadcast string `arg:"bcast" default:"255.255.255.255"`
	Port      int    `arg:"destport" default:"9"`
}) (bool, error) {
	mac, err := hex.DecodeString(strings.NewReplacer(":", "", "-", "").Replace(a.MAC))
	if err != nil || len(mac) != 6 {
		return false, function.Invalid("Invalid MAC address")
	}
	conn, err := net.Dial("udp4", net.JoinHostPort(a.Broadcast, strconv.Itoa(a.Port)))
	if err != nil {
		return false, err
	}
	defer conn.Close()
	_, err = conn.Write(append(bytes.Repeat([]byte{0xff}, 6), bytes.Repeat(mac, 16)...))
	return err == nil, err
}

func fqdns(ctx context.Context, _ *Env, _ none) (map[string][]string, error) {
	v4, err := addressArgs{}.choose(false)
	v6, _ := addressArgs{}.choose(true)
	addresses := netinfo.Texts(append(v4, v6...))
	found := make([][]string, len(addresses))
	var lookups errgroup.Group
	lookups.SetLimit(8)
	for i, address := range addresses {
		lookups.Go(func() error {
			found[i] = netinfo.Names(ctx, address)
			found[i] = found[i][:min(len(found[i]), 1)] // the rest are aliases
			return nil
		})
	}
	_ = lookups.Wait()
	names := slices.Concat(found...)
	slices.Sort(names)
	return map[string][]string{"fqdns": slices.Compact(names)}, err
}

func interfacesStartingWith(a struct {
	Start string `arg:"cidr,required"`
}) (names []string, _ error) {
	interfaces, err := netinfo.Interfaces()
	for _, i := range interfaces {
		for _, address := range netinfo.Texts(i.V4) {
			if strings.HasPrefix(address, a.Start) {
				names = append(names, i.Name)
			}
		}
	}
	return names, err
}
