package modules

import (
	"context"
	"encoding/hex"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// computeFunctions work a value out for a template.
func computeFunctions() []*env.Func {
	return []*env.Func{
		function.Define("network.reverse_ip", "Return the name of an address's PTR record.", reversePointer),
		function.Define("pillar.file_exists", "Tell whether pillar_roots holds a file. It is for pillar templates.", func(_ context.Context, e *Env, a struct {
			Path    string `arg:"path,required"`
			Saltenv string `arg:"saltenv"`
		}) (bool, error) {
			for name, roots := range e.Opts.Dict("pillar_roots").All() {
				dirs, _ := value.Items(roots)
				if (a.Saltenv == "" || a.Saltenv == name) && slices.ContainsFunc(dirs, func(dir any) bool { return fsedit.IsFile(filepath.Join(value.Str(dir), a.Path)) }) {
					return true, nil
				}
			}
			return false, nil
		}),
	}
}

func reversePointer(_ context.Context, _ *Env, a struct {
	IP string `arg:"ip_addr,required"`
}) (string, error) {
	address, err := netip.ParseAddr(a.IP)
	if err != nil {
		return "", function.Invalid("'%s' is not an IP address", a.IP)
	}
	labels, zone := strings.Split(hex.EncodeToString(address.AsSlice()), ""), "ip6.arpa"
	if address.Is4() {
		labels, zone = nil, "in-addr.arpa"
		for _, part := range address.As4() {
			labels = append(labels, strconv.Itoa(int(part)))
		}
	}
	slices.Reverse(labels)
	return strings.Join(append(labels, zone), "."), nil
}
