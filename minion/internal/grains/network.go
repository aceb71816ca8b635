package grains

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

func (p probe) names() *value.Dict {
	local, _ := os.Hostname()
	fqdn := netinfo.FQDN(p.ctx)
	host, domain, _ := strings.Cut(fqdn, ".")
	grains := value.NewDict("localhost", local, "fqdn", fqdn, "host", host, "domain", domain,
		"fqdn_ip4", value.StringList(netinfo.Addresses(p.ctx, "ip4", fqdn)),
		"fqdn_ip6", value.StringList(netinfo.Addresses(p.ctx, "ip6", fqdn)))
	if id := strings.TrimSpace(cmp.Or(p.read("/etc/machine-id"), p.read("/var/lib/dbus/machine-id"))); id != "" {
		grains.Set("machine_id", id)
	}
	return grains
}

func (p probe) network() *value.Dict {
	macs, both, v4, v6 := value.NewDict(), value.NewDict(), value.NewDict(), value.NewDict()
	var all4, all6 []netip.Prefix
	interfaces, _ := netinfo.Interfaces()
	for _, i := range interfaces {
		if i.MAC != "" {
			macs.Set(i.Name, i.MAC)
		}
		v4.Set(i.Name, value.StringList(netinfo.Texts(i.V4)))
		v6.Set(i.Name, value.StringList(netinfo.Texts(i.V6)))
		both.Set(i.Name, value.StringList(netinfo.Texts(slices.Concat(i.V4, i.V6))))
		all4, all6 = append(all4, i.V4...), append(all6, i.V6...)
	}
	var fqdns []string
	for _, prefix := range slices.Concat(all4, all6) {
		if p.config.EnableFQDNsGrains && !prefix.Addr().IsLoopback() {
			fqdns = append(fqdns, netinfo.Names(p.ctx, prefix.Addr().String())...)
		}
	}
	slices.Sort(fqdns)
	grains := value.NewDict("hwaddr_interfaces", macs, "ip_interfaces", both, "ip4_interfaces", v4, "ip6_interfaces", v6,
		"ipv4", value.StringList(netinfo.Texts(netinfo.Sorted(all4))), "ipv6", value.StringList(netinfo.Texts(netinfo.Sorted(all6))),
		"fqdns", value.StringList(slices.Compact(fqdns)), "dns", p.resolver(), "ip_gw", false, "ip4_gw", false, "ip6_gw", false)
	for _, route := range slices.Backward(netinfo.Routes()) { // so that the first one stays
		if route.Destination.Bits() != 0 {
			continue
		}
		key := "ip6_gw"
		if route.Destination.Addr().Is4() {
			key = "ip4_gw"
		}
		grains.Set("ip_gw", true)
		grains.Set(key, true)
		if !route.Gateway.IsUnspecified() {
			grains.Set(key, route.Gateway.String())
		}
	}
	return grains
}

func (p probe) resolver() *value.Dict {
	var conf struct {
		Nameservers []string `salt:"nameservers"`
		V4          []string `salt:"ip4_nameservers"`
		V6          []string `salt:"ip6_nameservers"`
		Sortlist    []string `salt:"sortlist"`
		Domain      string   `salt:"domain"`
		Search      []string `salt:"search"`
		Options     []string `salt:"options"`
	}
	for line := range strings.Lines(cmp.Or(p.read("/run/systemd/resolve/resolv.conf"), p.read("/etc/resolv.conf"))) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			addr, err := netip.ParseAddr(words[1])
			if err != nil || slices.Contains(conf.Nameservers, addr.String()) {
				continue
			}
			conf.Nameservers = append(conf.Nameservers, addr.String())
			if addr.Is4() {
				conf.V4 = append(conf.V4, addr.String())
			} else {
				conf.V6 = append(conf.V6, addr.String())
			}
		case "domain":
			conf.Domain = words[1]
		case "search":
			conf.Search = words[1:]
		case "sortlist":
			conf.Sortlist = append(conf.Sortlist, words[1:]...)
		case "options":
			conf.Options = append(conf.Options, words[1:]...)
		}
	}
	return value.Of(conf).(*value.Dict)
}
