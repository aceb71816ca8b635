package roster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// cache makes hosts of the master's minions, by roster_order.
func (r Roster) cache(ctx context.Context, t subject.Target) (*value.Dict, error) {
	if r.Conn == nil {
		return nil, errors.New("the cache roster reads the master's data on its minions, and no master is running")
	}
	minions, err := subject.DataOf.Call(ctx, r.Conn, subject.DataQuery{
		Target: t, Grains: true, Pillar: true, Mine: true,
	})
	if err != nil {
		return nil, err
	}
	if len(minions) == 0 {
		found, _ := subject.Resolve.Call(ctx, r.Conn, subject.Selection{Target: t, NamesOnly: true}) // it only explains
		if len(found.Plan.SiteDeliveries) > 0 && len(found.Matched) > 0 {
			return nil, fmt.Errorf("the cache roster has no data on %s, which is a minion of a site below: "+
				"run salt-ssh on that site's master", found.Matched[0])
		}
	}
	all := value.NewDict()
	for _, minion := range minions {
		entry := value.NewDict()
		for field, order := range r.Config.RosterOrder.All() {
			for _, source := range value.AsList(order) {
				v, err := lookUp(minion, field, source)
				if err != nil {
					return nil, r.Config.Errorf("roster_order", "%v", err)
				} else if value.Truth(v) {
					entry.Set(field, v)
					break
				}
			}
		}
		all.Set(minion.Minion, entry)
		if !entry.Has("host") && !r.Config.RosterDefaults.Has("host") {
			all.Set(minion.Minion, errors.New("the master knows no address of this minion that roster_order allows"))
		}
	}
	return all, nil
}

func lookUp(minion subject.MinionData, field, source any) (any, error) {
	if paths, ok := source.(*value.Dict); ok {
		for kind, list := range paths.All() {
			data, ok := map[any]wire.Raw{"grain": minion.Grains, "pillar": minion.Pillar, "mine": minion.Mine}[kind]
			if !ok {
				return nil, fmt.Errorf("names %v; use grain, pillar or mine", kind)
			}
			for _, path := range value.AsList(list) {
				if v, _ := value.Traverse(data.Value(), value.Str(path), ":"); value.Truth(v) {
					return v, nil
				}
			}
		}
		return nil, nil
	}
	if source == "id" {
		return minion.Minion, nil
	}
	wanted, err := addressFilter(value.Str(source))
	if err != nil && field != "host" { // the value itself, as an sdb:// address in the option has left it
		return source, nil
	}
	if err != nil {
		return nil, err
	}
	grains, _ := minion.Grains.Value().(*value.Dict)
	var found []netip.Addr
	for _, text := range slices.Concat(value.AsList(grains.Get("ipv4")), value.AsList(grains.Get("ipv6"))) {
		if address, err := netip.ParseAddr(value.Str(text)); err == nil && wanted(address) {
			found = append(found, address)
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	return slices.MinFunc(found, netip.Addr.Compare).String(), nil
}

func addressFilter(text string) (func(netip.Addr) bool, error) {
	if network, err := netip.ParsePrefix(text); err == nil {
		return network.Contains, nil
	}
	scope, only4 := strings.CutPrefix(text, "ipv4-")
	scope, only6 := strings.CutPrefix(scope, "ipv6-")
	public := func(a netip.Addr) bool { return a.IsGlobalUnicast() && !a.IsPrivate() }
	within := map[string]func(netip.Addr) bool{
		"global": public, "public": public, "private": netip.Addr.IsPrivate, "local": netip.Addr.IsLoopback,
	}[scope]
	if within == nil {
		return nil, fmt.Errorf(
			"names %s; use id, a network, or global, public, private or local with an optional ipv4- or ipv6-", text)
	}
	return func(a netip.Addr) bool { return within(a) && (a.Is4() && !only6 || a.Is6() && !only4) }, nil
}
