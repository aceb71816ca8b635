package modules

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

type hostArgs struct {
	Host       string `arg:"host,required"`
	Nameserver string `arg:"nameserver"`
}

// lookupFunctions are the small ones that templates call to look something up.
func lookupFunctions() []*env.Func {
	return []*env.Func{
		function.Define("dig.A", "Return a name's IPv4 addresses.", resolve("ip4")).Alias("dnsutil.A"),
		function.Define("dig.AAAA", "Return a name's IPv6 addresses.", resolve("ip6")).Alias("dnsutil.AAAA"),
		function.Define("dnsutil.serial", "Return a zone's serial number, which is kept as a grain.", dnsSerial),
		function.Define("minion.list", "Return the keys of a master on this host, by folder.", minionList),
	}
}

func resolve(network string) func(context.Context, *Env, hostArgs) ([]string, error) {
	return func(ctx context.Context, _ *Env, a hostArgs) (addresses []string, _ error) {
		resolver := net.DefaultResolver
		if a.Nameserver != "" {
			resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(a.Nameserver, "53"))
			}}
		}
		ctx, cancel := context.WithTimeout(ctx, 5*netinfo.LookupTimeout)
		defer cancel()
		found, err := resolver.LookupIP(ctx, network, a.Host)
		// Only "no such name" is an empty answer; a DNS outage must not empty a firewall's list.
		if failure, ok := errors.AsType[*net.DNSError](err); ok && !failure.IsNotFound {
			return nil, err
		}
		for _, ip := range found {
			addresses = append(addresses, ip.String())
		}
		return addresses, nil
	}
}

func dnsSerial(ctx context.Context, e *Env, a struct {
	Zone   string `arg:"zone" default:""`
	Update bool   `arg:"update" doc:"Count it up."`
}) (string, error) {
	key, today := strings.TrimSuffix("dnsserial_"+a.Zone, "_"), time.Now().Format("20060102")+"01"
	stored := value.Str(lookup(e.Grains(), key, "", ""))
	if !a.Update {
		return cmp.Or(stored, today), nil
	}
	if n, err := strconv.Atoi(stored); err == nil && stored >= today {
		today = strconv.Itoa(n + 1)
	}
	return today, saveArgs{}.save(ctx, e, value.NewDict(key, today))
}

func minionList(_ context.Context, e *Env, _ none) (map[string][]string, error) {
	keys := map[string][]string{}
	dir := e.Opts.Text("pki_dir")
	if filepath.Base(dir) == "minion" {
		dir = filepath.Join(filepath.Dir(dir), "master")
	}
	for _, folder := range []string{"minions", "minions_pre", "minions_rejected", "minions_denied"} {
		entries, _ := os.ReadDir(filepath.Join(dir, folder)) // a folder that is missing holds no keys
		keys[folder] = nil
		for _, entry := range entries {
			if entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".") {
				keys[folder] = append(keys[folder], entry.Name())
			}
		}
	}
	return keys, nil
}
