package modules

import (
	"cmp"
	"context"
	"math/big"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/ipaddress"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

type addressArgs struct {
	Interfaces []string `arg:"interface,comma,alias=interfaces" doc:"Globs of interfaces; all by default."`
	Loopback   bool     `arg:"include_loopback"`
	CIDR       []string `arg:"cidr" doc:"Keep only addresses in these networks."`
	Type       string   `arg:"type" doc:"public or private."`
}

type ifaceArgs struct {
	Name string `arg:"iface,required"`
}

func networkFunctions() []*env.Func {
	functions := []*env.Func{
		function.Define("network.interfaces", "Return every interface with its addresses.",
			func(context.Context, *Env, none) (*value.Dict, error) {
				return describeInterfaces()
			}),
		function.Define("network.interface", "Return an interface's IPv4 addresses.", interfaceField("inet")),
		function.Define("network.interface_ip", "Return an interface's first IPv4 address.",
			interfaceField("inet:0:address")),
		function.Define("network.hw_addr", "Return an interface's hardware address.", interfaceField("hwaddr")).Alias(
			"network.hwaddr"),
		function.Define("network.get_hostname", "Return the host's name.",
			func(context.Context, *Env, none) (string, error) {
				return os.Hostname()
			}),
		function.Define("network.get_fqdn", "Return the host's full name.",
			func(ctx context.Context, _ *Env, _ none) (string, error) {
				return netinfo.FQDN(ctx), nil
			}),
		function.Define("network.routes", "Return the main routing table.", routes(false)),
		function.Define("network.default_route", "Return the default routes.", routes(true)),
		function.Define("network.in_subnet", "Tell whether the host has an address in a network.",
			func(_ context.Context, _ *Env, a struct {
				CIDR []string `arg:"cidr,required"`
			}) (bool, error) {
				v4, err := addressArgs{CIDR: a.CIDR}.choose(false)
				v6, _ := addressArgs{CIDR: a.CIDR}.choose(true)
				return len(v4)+len(v6) > 0, err
			}),
		function.Define("network.ip_in_subnet", "Tell whether an address lies in a network.",
			func(_ context.Context, _ *Env, a struct {
				Address string `arg:"ip_addr,required"`
				CIDR    string `arg:"cidr,required"`
			}) (bool, error) {
				address, err := parseNetwork(a.Address)
				network, networkErr := parseNetwork(a.CIDR)
				return network.Contains(address.Addr()), cmp.Or(err, networkErr)
			}),
		function.Define("network.calc_net", "Return the network of an address and a netmask.",
			func(_ context.Context, _ *Env, a struct {
				Address string `arg:"ip_addr,required"`
				Netmask string `arg:"netmask"`
			}) (string, error) {
				network, err := parseNetwork(strings.TrimSuffix(a.Address+"/"+a.Netmask, "/"))
				return network.Masked().String(), err
			}),
		function.Define("network.convert_cidr", "Return a network's address, netmask and broadcast address.",
			func(_ context.Context, _ *Env, a struct {
				CIDR string `arg:"cidr,required"`
			}) (*value.Dict, error) {
				network, err := parseNetwork(a.CIDR)
				netmask, broadcast := maskOf(network)
				return value.NewDict("network", network.Masked().Addr().String(), "netmask", netmask,
					"broadcast", broadcast), err
			}),
	}
	for name, is := range map[string]func(netip.Addr) bool{
		"private": ipaddress.IsPrivate, "loopback": netip.Addr.IsLoopback,
	} {
		functions = append(functions, function.Define("network.is_"+
			name, "Tell whether an address is a "+name+" one.", func(_ context.Context, _ *Env, a struct {
			Address string `arg:"ip_addr,required"`
		}) (bool, error) {
			address, err := parseNetwork(a.Address)
			return is(address.Addr()), err
		}))
	}
	for suffix, family := range map[string]string{"": "IPv4", "6": "IPv6"} {
		functions = append(functions,
			function.Define("network.ip_addrs"+
				suffix, "Return the host's "+family+
				" addresses.", func(_ context.Context, _ *Env, a addressArgs) ([]string, error) {
				chosen, err := a.choose(suffix == "6")
				return netinfo.Texts(chosen), err
			}).Alias("network.ipaddrs"+suffix),
			function.Define("network.subnets"+
				suffix, "Return the host's "+family+
				" networks.", func(_ context.Context, _ *Env, a addressArgs) (networks []string, _ error) {
				chosen, err := a.choose(suffix == "6")
				for _, prefix := range chosen {
					networks = append(networks, prefix.Masked().String())
				}
				return slices.Compact(networks), err
			}),
			function.Define("network.ip_networks"+suffix, "Return the host's "+family+" networks.",
				ipNetworks(suffix == "6")))
	}
	return functions
}

// parseNetwork reads an address, alone or with a prefix length or a netmask.
func parseNetwork(text string) (netip.Prefix, error) {
	if prefix, ok := ipaddress.ParseInterface(text); ok {
		return prefix, nil
	}
	return netip.Prefix{}, function.Invalid("'%s' does not appear to be an IPv4 or IPv6 address or network", text)
}

func maskOf(prefix netip.Prefix) (netmask, broadcast string) {
	mask, last := net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()), prefix.Addr().AsSlice()
	for i := range mask {
		last[i] |= ^mask[i]
	}
	return net.IP(mask).String(), net.IP(last).String()
}

func (a addressArgs) choose(v6 bool) ([]netip.Prefix, error) {
	var networks, chosen []netip.Prefix
	for _, text := range a.CIDR {
		network, err := parseNetwork(text)
		if err != nil {
			return nil, err
		}
		networks = append(networks, network)
	}
	interfaces, err := netinfo.Interfaces()
	for _, i := range interfaces {
		named := slices.ContainsFunc(a.Interfaces, func(pattern string) bool { return fnmatch.Match(pattern, i.Name) })
		if v6 {
			i.V4 = i.V6
		}
		for _, prefix := range i.V4 {
			address := prefix.Addr()
			if (named || len(a.Interfaces) == 0) && (!address.IsLoopback() || a.Loopback) &&
				(a.Type == "" || ipaddress.IsPrivate(address) == (a.Type == "private")) &&
				(networks == nil || slices.ContainsFunc(networks, func(n netip.Prefix) bool {
					return n.Contains(address)
				})) {
				chosen = append(chosen, prefix)
			}
		}
	}
	return netinfo.Sorted(chosen), err
}

func describeInterfaces() (*value.Dict, error) {
	interfaces, err := netinfo.Interfaces()
	all := value.NewDict()
	for _, i := range interfaces {
		d, v4, v6 := value.NewDict("up", i.Up, "hwaddr", i.MAC), value.NewList(), value.NewList()
		for _, prefix := range i.V4 {
			netmask, broadcast := maskOf(prefix)
			if !i.Broadcast {
				broadcast = ""
			}
			v4.Append(value.NewDict("address", prefix.Addr().String(), "netmask", netmask,
				"broadcast", env.OrNone(broadcast), "label", i.Name))
			d.Set("inet", v4)
		}
		for _, prefix := range i.V6 {
			scope := "global"
			if prefix.Addr().IsLoopback() {
				scope = "host"
			} else if prefix.Addr().IsLinkLocalUnicast() {
				scope = "link"
			}
			v6.Append(value.NewDict("address", prefix.Addr().String(), "prefixlen", strconv.Itoa(prefix.Bits()),
				"scope", scope))
			d.Set("inet6", v6)
		}
		all.Set(i.Name, d)
	}
	return all, err
}

func interfaceField(path string) func(context.Context, *Env, ifaceArgs) (any, error) {
	return func(_ context.Context, _ *Env, a ifaceArgs) (any, error) {
		all, err := describeInterfaces()
		if err == nil && !all.Has(a.Name) {
			err = function.Invalid("Interface \"%s\" not in available interfaces: %s", a.Name,
				value.Repr(value.NewList(all.Keys()...)))
		}
		return lookup(all.Get(a.Name), path, "", ""), err
	}
}

type familyArgs struct {
	Family string `arg:"family" doc:"inet or inet6."`
}

func routes(defaultOnly bool) func(context.Context, *Env, familyArgs) ([]*value.Dict, error) {
	return func(_ context.Context, _ *Env, a familyArgs) (found []*value.Dict, _ error) {
		for _, r := range netinfo.Routes() {
			family, destination, netmask, flags := "inet6", r.Destination.String(), "", "UG"
			if r.Destination.Addr().Is4() {
				family, destination = "inet", r.Destination.Addr().String()
				netmask, _ = maskOf(r.Destination)
			}
			if r.Gateway.IsUnspecified() {
				flags = "U"
			}
			if cmp.Or(a.Family, family) == family && (!defaultOnly || r.Destination.Bits() == 0) {
				found = append(found,
					value.NewDict("addr_family", family, "destination", destination, "gateway", r.Gateway.String(),
						"netmask", netmask, "flags", flags, "interface", r.Interface))
			}
		}
		return found, nil
	}
}

// ipNetworks returns the networks of the host's addresses of one family.
func ipNetworks(v6 bool) func(context.Context, *Env, networksArgs) (any, error) {
	return func(_ context.Context, _ *Env, a networksArgs) (any, error) {
		chosen, err := addressArgs{Interfaces: a.Interfaces, Loopback: a.Loopback}.choose(v6)
		networks := value.NewDict()
		for _, prefix := range chosen {
			prefix = prefix.Masked()
			netmask, _ := maskOf(prefix)
			size := new(big.Int).Lsh(big.NewInt(1), uint(prefix.Addr().BitLen()-prefix.Bits()))
			networks.Set(prefix.String(), value.NewDict("address", prefix.Addr().String(), "netmask", netmask,
				"prefixlen", prefix.Bits(), "num_addresses", value.Int(size)))
		}
		if a.Verbose {
			return networks, err
		}
		return networks.Keys(), err
	}
}

type networksArgs struct {
	Interfaces []string `arg:"interface,comma" doc:"Globs of interfaces; all by default."`
	Loopback   bool     `arg:"include_loopback"`
	Verbose    bool     `arg:"verbose" doc:"Give each network's netmask and size too."`
}
