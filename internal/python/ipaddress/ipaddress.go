// Package ipaddress reads and classifies IP addresses as Python's module of that name does.
package ipaddress

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Networks is a set of address ranges.
type Networks []netip.Prefix

// MustNetworks reads ranges that are separated by white space, and panics on a bad one.
func MustNetworks(list string) (networks Networks) {
	for text := range strings.FieldsSeq(list) {
		networks = append(networks, netip.MustParsePrefix(text))
	}
	return networks
}

// Contains reports whether one of the ranges holds addr.
func (n Networks) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(n, func(network netip.Prefix) bool { return network.Contains(addr.WithZone("")) })
}

// The ranges of the IANA special-purpose registries.
var (
	private = MustNetworks(`0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
		192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4
		::/127 64:ff9b:1::/48 100::/64 2001::/23 2001:db8::/32 2002::/16 3fff::/20 fc00::/7 fe80::/10`)
	reachableWithinPrivate = MustNetworks(`192.0.0.9/32 192.0.0.10/32
		2001:1::1/128 2001:1::2/128 2001:3::/32 2001:4:112::/48 2001:20::/28 2001:30::/28`)
)

// IsPrivate is is_private: the address is not globally reachable. That covers more than [netip.Addr.IsPrivate].
func IsPrivate(addr netip.Addr) bool {
	return private.Contains(addr.Unmap()) && !reachableWithinPrivate.Contains(addr.Unmap())
}

// ParseInterface is ip_interface: it reads an address, alone or with a prefix length, a netmask or a host mask.
func ParseInterface(text string) (prefix netip.Prefix, ok bool) {
	host, mask, hasMask := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Prefix{}, false
	}
	bits := addr.BitLen()
	if hasMask {
		bits = prefixLength(mask, addr.Is4())
	}
	prefix = netip.PrefixFrom(addr, bits)
	return prefix, prefix.IsValid()
}

// prefixLength returns the number of bits that a mask stands for, or -1.
func prefixLength(mask string, isIPv4 bool) int {
	if bits, err := strconv.ParseUint(mask, 10, 8); err == nil {
		return int(bits)
	}
	dotted, _ := netip.ParseAddr(mask)
	if !isIPv4 || !dotted.Is4() {
		return -1
	}
	b := dotted.As4()
	for _, candidate := range []net.IPMask{b[:], {^b[0], ^b[1], ^b[2], ^b[3]}} {
		if ones, size := candidate.Size(); size != 0 {
			return ones
		}
	}
	return -1
}
