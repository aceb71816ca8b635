package jinja

import (
	"encoding/hex"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/ipaddress"
	"github.com/natron-salt/natron/internal/python/value"
)

func networkFilters() library {
	return library{
		"is_ip|is_ipv4|is_ipv6(ip_addr, options=None)": func(c *call) any {
			return c.address(c.args[0], c.name[len(c.name)-1]) != nil
		},
		"ipv4|ipv6|ipaddr(value, options=None)": func(c *call) any { return c.addresses(c.name[len(c.name)-1]) },
		"ip_host(value, options=None, version=None)": func(c *call) any {
			return c.eachNetwork(func(p netip.Prefix) any { return p.String() })
		},
		"network_size(value, options=None, version=None)": func(c *call) any {
			return c.eachNetwork(func(p netip.Prefix) any {
				return value.Int(new(big.Int).Lsh(big.NewInt(1), uint(p.Addr().BitLen()-p.Bits())))
			})
		},
		"network_hosts(value, options=None, version=None)": func(c *call) any { return c.eachNetwork(c.hosts) },
		"filter_by_networks(values, networks)":             filterByNetworks,
		"ipwrap(data)": func(c *call) any {
			wrap := func(v any) any {
				if p, hasMask, ok := parseInterface(v); ok && p.Addr().Is6() {
					if hasMask {
						fail("%s does not appear to be an IPv4 or IPv6 address", c.repr(v))
					}
					return "[" + netip.MustParseAddr(c.str(v)).String() + "]"
				}
				return v
			}
			if _, isList := value.Items(c.args[0]); !isList {
				return wrap(c.args[0])
			}
			items := c.list(0)
			for i := range items {
				items[i] = wrap(items[i])
			}
			return value.NewList(items...)
		},
		"gen_mac(prefix='AC:DE:48')": func(c *call) any {
			return fmt.Sprintf("%s:%02X:%02X:%02X", c.text(0), rand.IntN(256), rand.IntN(256), rand.IntN(256))
		},
		"mac_str_to_bytes(mac_str)": onString(func(s string) value.Bytes {
			if len(s) == 17 {
				s = strings.ReplaceAll(s, s[2:3], "")
			}
			mac, err := hex.DecodeString(s)
			if err != nil || len(mac) != 6 {
				fail("Invalid MAC address")
			}
			return value.Bytes(mac)
		}),
		"dns_check(addr, port=None, safe=False, ipv6=None)": filterDNSCheck,
	}
}

// parseInterface reads an address with an optional prefix length or netmask.
func parseInterface(v any) (p netip.Prefix, hasMask, ok bool) {
	blank(v)
	if n, isInt := v.(int); isInt && n >= 0 && uint64(n) < 1<<32 {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), 32), false, true
	}
	text, _ := v.(string)
	p, ok = ipaddress.ParseInterface(text)
	return p, strings.Contains(text, "/"), ok
}

var (
	reservedIPv4  = ipaddress.MustNetworks("240.0.0.0/4")
	allocatedIPv6 = ipaddress.MustNetworks("2000::/3 fc00::/7 fe80::/9 ff00::/8")
	siteLocal     = ipaddress.MustNetworks("fec0::/10")
)

func hasProperty(addr netip.Addr, option string) bool {
	switch strings.TrimSpace(option) {
	case "global", "public":
		return !ipaddress.IsPrivate(addr)
	case "private":
		return ipaddress.IsPrivate(addr)
	case "link-local", "linklocal", "ll", "link_local":
		return addr.IsLinkLocalUnicast()
	case "loopback", "lo":
		return addr.IsLoopback()
	case "multicast":
		return addr.IsMulticast()
	case "reserved":
		return reservedIPv4.Contains(addr) || addr.Is6() && !allocatedIPv6.Contains(addr)
	case "site-local", "sl", "site_local":
		return siteLocal.Contains(addr)
	case "unspecified":
		return addr.IsUnspecified()
	}
	return true
}

// address returns v in its usual form, or nil if it fails the options or is not
// of the version, which is '4', '6' or anything else for both.
func (c *call) address(v any, version byte) any {
	p, hasMask, ok := parseInterface(v)
	if !ok || version == '4' && !p.Addr().Is4() || version == '6' && p.Addr().Is4() {
		return nil
	}
	if c.flag(1) && slices.ContainsFunc(strings.Split(c.string(1), ","), func(option string) bool { return !hasProperty(p.Addr(), option) }) {
		return nil
	}
	if hasMask {
		return p.String()
	}
	return p.Addr().String()
}

// addresses filters the subject, which is one address or several. IPv4 comes first.
func (c *call) addresses(version byte) any {
	if ofType("list", "tuple", "generator")(c) == false {
		if ofType("str")(c) == false {
			return nil
		}
		return c.address(c.args[0], version)
	}
	kept, items := value.NewList(), c.list(0)
	for _, v := range []byte("46") {
		for _, item := range items {
			if addr := c.address(item, v); addr != nil && (version == v || version != '4' && version != '6') {
				kept.Append(addr)
			}
		}
	}
	return kept
}

func (c *call) eachNetwork(fn func(netip.Prefix) any) any {
	apply := func(v any) any {
		p, _, _ := parseInterface(v)
		return fn(p)
	}
	found := c.addresses((c.text(2) + " ")[0])
	list, isList := found.(*value.List)
	if !value.Truth(found) {
		return nil
	}
	if !isList {
		return apply(found)
	}
	for i, item := range list.Items {
		list.Items[i] = apply(item)
	}
	return list
}

func (c *call) hosts(p netip.Prefix) any {
	var hosts []any
	for addr := p.Masked().Addr(); p.Contains(addr); addr = addr.Next() {
		hosts = c.push(hosts, addr.String())
	}
	if len(hosts) > 2 {
		if hosts = hosts[1:]; p.Addr().Is4() { // the network's own address, and its broadcast
			hosts = hosts[:len(hosts)-1]
		}
	}
	return value.NewList(hosts...)
}

func filterByNetworks(c *call) any {
	if c.args[1] == nil {
		return c.args[0]
	}
	parse := func(v any) netip.Prefix {
		p, _, ok := parseInterface(v)
		if c.spend(stepCost); !ok {
			fail("%s does not appear to be an IPv4 or IPv6 address or network", c.repr(v))
		}
		return p
	}
	networks := c.list(1)
	keep := func(addresses any) *value.List {
		var kept []any
		for _, addr := range c.items(addresses) {
			for _, network := range networks {
				if parse(network).Contains(parse(addr).Addr()) {
					kept = c.push(kept, addr)
				}
			}
		}
		return value.NewList(kept...)
	}
	d, ok := c.args[0].(*value.Dict)
	if !ok {
		return keep(c.args[0])
	}
	out := &value.Dict{}
	for key, addresses := range d.All() {
		out.Set(key, keep(addresses))
	}
	return out
}

func filterDNSCheck(c *call) any {
	network := "ip"
	switch c.args[3] {
	case true:
		network = "ip6"
	case false:
		network = "ip4"
	}
	found, err := net.DefaultResolver.LookupNetIP(c.ctx, network, c.string(0))
	if err != nil {
		fail("DNS lookup or connection check of '%s' failed: %v", c.string(0), err)
	}
	if addr := found[0].Unmap(); addr.Is4() {
		return addr.String()
	}
	return "[" + found[0].String() + "]"
}
