package modules

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// hostFunctions are the few functions of each of several modules that tell or change something about the host.
func hostFunctions() []*env.Func {
	isKind := func(kind fs.FileMode) func(context.Context, *Env, nameArgs) (bool, error) {
		return func(_ context.Context, _ *Env, a nameArgs) (bool, error) {
			info, err := os.Stat(a.Name)
			return err == nil && info.Mode().Type() == kind, nil
		}
	}
	return []*env.Func{
		function.Define("key.finger", "Return the fingerprint of the minion's key.", finger("minion.pub")),
		function.Define("key.finger_master", "Return the fingerprint of the master's key that the minion has pinned.", finger("minion_master.pub")),
		function.Define("file.is_blkdev", "Tell whether a path is a block device.", isKind(fs.ModeDevice)),
		function.Define("file.is_chrdev", "Tell whether a path is a character device.", isKind(fs.ModeDevice|fs.ModeCharDevice)),
		function.Define("file.is_fifo", "Tell whether a path is a named pipe.", isKind(fs.ModeNamedPipe)),
		function.Define("network.get_route", "Return the gateway, interface and source address that lead to an address.", routeTo),
		function.Define("status.vmstats", "Return /proc/vmstat.", vmStats),
		function.Define("status.netdev", "Return the counters of each network interface.", netDev),
		function.Define("system.reboot", "Restart the host.", shutdown("-r")),
		function.Define("system.shutdown", "Shut the host down.", shutdown("-h")),
	}
}

type nameArgs struct {
	Name string `arg:"name,required"`
}

type fingerArgs struct {
	HashType string `arg:"hash_type" doc:"By default the option of that name."`
}

func finger(file string) func(context.Context, *Env, fingerArgs) (string, error) {
	return func(_ context.Context, e *Env, a fingerArgs) (string, error) {
		hash, err := wire.HashNamed(cmp.Or(a.HashType, e.Config.HashType))
		if err != nil {
			return "", err
		}
		text, err := os.ReadFile(filepath.Join(e.Config.PKIDir, file))
		if os.IsNotExist(err) {
			return "", nil
		}
		return wire.Fingerprint(string(text), hash), err
	}
}

type shutdownArgs struct {
	Minutes minutes `arg:"at_time" doc:"Minutes from now."`
}

// minutes is a delay that cannot be read as an option.
type minutes uint16

// UnmarshalValue implements function.Unmarshaler.
func (m *minutes) UnmarshalValue(v any) error {
	n, err := strconv.ParseUint(value.Str(v), 10, 16)
	if *m = minutes(n); err != nil {
		return fmt.Errorf("must be a number of minutes, not %s", value.Repr(v))
	}
	return nil
}

func shutdown(flag string) func(context.Context, *Env, shutdownArgs) (string, error) {
	return func(ctx context.Context, e *Env, a shutdownArgs) (string, error) {
		if a.Minutes == 0 {
			return e.Output(ctx, "shutdown", flag, "now")
		}
		return e.Output(ctx, "shutdown", flag, fmt.Sprint(a.Minutes))
	}
}

func routeTo(ctx context.Context, e *Env, a struct {
	IP string `arg:"ip,required"`
}) (*value.Dict, error) {
	if _, err := netip.ParseAddr(a.IP); err != nil {
		return nil, function.Invalid("'%s' is not an IP address", a.IP)
	}
	text, err := e.Output(ctx, "ip", "route", "get", a.IP)
	words := strings.Fields(text)
	after := func(word string) any {
		if i := slices.Index(words, word); i >= 0 && i+1 < len(words) {
			return words[i+1]
		}
		return nil
	}
	return value.NewDict("destination", a.IP, "gateway", after("via"), "interface", after("dev"), "source", after("src")), err
}

func vmStats(context.Context, *Env, none) (*value.Dict, error) {
	text, err := os.ReadFile("/proc/vmstat")
	counters := value.NewDict()
	for line := range strings.Lines(string(text)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		n, _ := strconv.Atoi(number)
		counters.Set(name, n)
	}
	return counters, err
}

func netDev(context.Context, *Env, none) (*value.Dict, error) {
	text, err := os.ReadFile("/proc/net/dev")
	columns := strings.Fields("rx_bytes rx_packets rx_errs rx_drop rx_fifo rx_frame rx_compressed rx_multicast " +
		"tx_bytes tx_packets tx_errs tx_drop tx_fifo tx_colls tx_carrier tx_compressed")
	interfaces := value.NewDict()
	for line := range strings.Lines(string(text)) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		if numbers := strings.Fields(rest); len(numbers) == len(columns) {
			counters := value.NewDict("iface", name)
			for i, column := range columns {
				n, _ := strconv.Atoi(numbers[i])
				counters.Set(column, n)
			}
			interfaces.Set(name, counters)
		}
	}
	return interfaces, err
}
