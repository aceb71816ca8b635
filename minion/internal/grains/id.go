package grains

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

// SettleID gives cfg an id if it has none: that in the minion_id file, or else
// the host's name, which is then saved there if save is true.
func SettleID(ctx context.Context, cfg *config.Minion, save bool) error {
	if cfg.ID == "" {
		// Salt keeps the file below root_dir, wherever the configuration is.
		file := cfg.Rooted(filepath.Join(config.DefaultDir, "minion_id"))
		text, _ := os.ReadFile(file)
		line, _, _ := strings.Cut(strings.TrimPrefix(string(text), "\uFEFF"), "\n")
		id := strings.TrimSpace(line)
		if id == "" || id == "localhost" || !cfg.MinionIDCaching {
			id = shapeID(cfg, hostID(ctx))
			if save && cfg.MinionIDCaching && os.MkdirAll(filepath.Dir(file), 0o755) == nil {
				_ = atomicfile.Write(file, []byte(id), 0o644) // the same name is found again next time
			}
		}
		if _, err := netip.ParseAddr(id); err == nil {
			cfg.AppendDomain = ""
		}
		cfg.SetID(id)
	}
	if !wire.ValidID(cfg.ID) {
		return fmt.Errorf("the minion id %q cannot name a key file; set id to a name without slashes", cfg.ID)
	}
	return nil
}

func shapeID(cfg *config.Minion, id string) string {
	if cfg.MinionIDLowercase {
		id = strings.ToLower(id)
	}
	if domain, ok := cfg.MinionIDRemoveDomain.(string); ok && strings.HasSuffix(strings.ToLower(id), "."+strings.ToLower(domain)) {
		return id[:len(id)-len(domain)-1]
	}
	if _, err := netip.ParseAddr(id); err != nil && cfg.MinionIDRemoveDomain == true {
		id, _, _ = strings.Cut(id, ".")
	}
	return id
}

// hostID returns the first name or address of the host that is not a loopback one.
func hostID(ctx context.Context) string {
	name, _ := os.Hostname()
	var candidates []string
	if addresses := netinfo.Addresses(ctx, "ip4", name); len(addresses) > 0 {
		for _, alias := range netinfo.Names(ctx, addresses[0]) {
			if strings.Contains(alias, ".") {
				candidates = append(candidates, alias)
			}
		}
	}
	stored, _ := os.ReadFile("/etc/hostname")
	candidates = append(candidates, name, strings.TrimSpace(string(stored)))
	interfaces, _ := netinfo.Interfaces()
	for _, i := range interfaces {
		candidates = append(candidates, netinfo.Texts(i.V4)...)
	}
	for _, c := range candidates {
		if c != "" && !strings.HasPrefix(c, "localhost") && !strings.HasPrefix(c, "ip6-") && !strings.HasPrefix(c, "127.") {
			return c
		}
	}
	return "localhost"
}
