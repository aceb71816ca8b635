// Package netinfo tells the host's interfaces, addresses, routes and name, as
// the grains and the network functions report them.
package netinfo

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

// LookupTimeout bounds each question to DNS.
const LookupTimeout = 3 * time.Second

// Interface is one network interface.
type Interface struct {
	Name, MAC string
	Up        bool
	Broadcast bool
	V4, V6    []netip.Prefix // each an address with the length of its network
}

// Interfaces returns the interfaces in the kernel's order.
func Interfaces() ([]Interface, error) {
	found, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var interfaces []Interface
	for _, each := range found {
		i := Interface{Name: each.Name, MAC: each.HardwareAddr.String(), Up: each.Flags&net.FlagUp != 0, Broadcast: each.Flags&net.FlagBroadcast != 0}
		if each.Flags&net.FlagLoopback != 0 {
			i.MAC = "00:00:00:00:00:00"
		}
		addresses, _ := each.Addrs() // it may have gone meanwhile
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() {
				i.V4 = append(i.V4, prefix)
			} else if err == nil {
				i.V6 = append(i.V6, prefix)
			}
		}
		interfaces = append(interfaces, i)
	}
	return interfaces, nil
}

// Texts returns the addresses of prefixes, in their order.
func Texts(prefixes []netip.Prefix) []string {
	texts := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		texts[i] = prefix.Addr().String()
	}
	return texts
}

// Sorted returns prefixes in the order of their addresses, each address once.
func Sorted(prefixes []netip.Prefix) []netip.Prefix {
	sorted := slices.SortedFunc(slices.Values(prefixes), func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	return slices.CompactFunc(sorted, func(a, b netip.Prefix) bool { return a.Addr() == b.Addr() })
}

// Route is one entry of the main routing table.
type Route struct {
	Destination netip.Prefix
	Gateway     netip.Addr // unspecified for a direct route
	Interface   string
}

// Routes returns the IPv4 routes, then the IPv6 ones.
func Routes() []Route {
	var routes []Route
	address := func(text string) netip.Addr {
		raw, _ := hex.DecodeString(text)
		if len(raw) == 4 {
			raw = binary.NativeEndian.AppendUint32(nil, binary.BigEndian.Uint32(raw))
		}
		addr, _ := netip.AddrFromSlice(raw)
		return addr
	}
	table, _ := os.ReadFile("/proc/net/route")
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) >= 8 && f[0] != "Iface" {
			bits, _ := net.IPMask(address(f[7]).AsSlice()).Size()
			routes = append(routes, Route{netip.PrefixFrom(address(f[1]), bits), address(f[2]), f[0]})
		}
	}
	table, _ = os.ReadFile("/proc/net/ipv6_route")
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) == 10 && f[9] != "lo" {
			if bits, err := hex.DecodeString(f[1]); err == nil && len(bits) == 1 {
				routes = append(routes, Route{netip.PrefixFrom(address(f[0]), int(bits[0])), address(f[4]), f[9]})
			}
		}
	}
	return routes
}

// FQDN returns the canonical form of the host's name, from /etc/hosts or DNS,
// or else the name itself.
func FQDN(ctx context.Context) string {
	name, _ := os.Hostname()
	ctx, cancel := context.WithTimeout(ctx, LookupTimeout)
	defer cancel()
	canonical, err := net.DefaultResolver.LookupCNAME(ctx, name)
	if canonical = strings.TrimSuffix(canonical, "."); err != nil || canonical == "" {
		return name
	}
	return canonical
}

// Addresses returns what a name resolves to in the network "ip4" or "ip6".
// Like the C library, it does not ask DNS about a name that /etc/hosts holds.
func Addresses(ctx context.Context, network, name string) []string {
	ctx, cancel := context.WithTimeout(ctx, LookupTimeout)
	defer cancel()
	found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	texts := []string{}
	for _, addr := range found {
		if addr = addr.Unmap(); addr.Is4() == (network == "ip4") && !slices.Contains(texts, addr.String()) {
			texts = append(texts, addr.String())
		}
	}
	return texts
}

// Names returns the names that an address resolves back to.
func Names(ctx context.Context, address string) []string {
	ctx, cancel := context.WithTimeout(ctx, LookupTimeout)
	defer cancel()
	names, _ := net.DefaultResolver.LookupAddr(ctx, address)
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], ".")
	}
	return names
}
