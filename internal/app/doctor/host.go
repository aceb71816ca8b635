package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// acceptedIDs checks the master's keys and the minions', and returns the accepted ids in order.
func (e *exam) acceptedIDs() (ids []string) {
	dir := filepath.Join(e.cfg.PKIDir, "minions")
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.add(Finding{Level: Unchecked, Area: areaKeys, Problem: err.Error(), Remedy: "run this check as root, and let the master's user read pki_dir"})
	}
	for _, entry := range entries {
		id := entry.Name()
		if entry.IsDir() || strings.HasPrefix(id, ".") {
			continue
		}
		if _, err := wire.ReadPublicKey(filepath.Join(dir, id)); err != nil {
			e.add(Finding{Level: Warning, Area: areaKeys, Problem: "the minion cannot sign in with this key: " + err.Error(),
				Remedy: "restore the file, or delete the key and accept the minion again"}, id)
		}
		ids = append(ids, id)
	}
	if err := e.stage.loadKeys(e.cfg, ids); err != nil {
		e.add(Finding{Level: Blocker, Area: areaKeys, Problem: "the master would not start: " + err.Error()})
	}
	return ids
}

// Each minion holds two connections, and a master keeps some files for itself.
const (
	filesPerMinion = 2
	spareFiles     = 256
)

// checkOpenFiles goes by the hard limit, to which a master raises itself. A running master's is the one that its service has.
func (e *exam) checkOpenFiles(minions int) {
	var own syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &own) // it fails only for a wrong resource
	limit, whose := own.Max, "this shell"
	if process := e.masterProcess(); process != "" {
		limits, _ := os.ReadFile(process + "/limits")
		if found := regexp.MustCompile(`Max open files +\d+ +(\d+)`).FindSubmatch(limits); found != nil {
			limit, _ = strconv.ParseUint(string(found[1]), 10, 64)
			whose = "the running master"
		}
	}
	// Minions that reconnect hold old and new connections for a while.
	if need := uint64(filesPerMinion*minions + spareFiles); limit < 2*need {
		e.add(Finding{Level: Warning, Area: areaHost,
			Problem: fmt.Sprintf("%s may have %d files open; a master of %s needs %d, and twice that while they reconnect", whose, limit, pytext.Count(minions, "minion"), need),
			Remedy:  fmt.Sprintf("set LimitNOFILE=%d in the master's service", max(4*need, 65536))})
	}
}

// checkVersion knows that protocol 3 came with Salt 3006.12 and 3007.4.
func (e *exam) checkVersion(id string, grains *value.Dict) {
	var major, minor int
	version := grains.Text("saltversion")
	if n, _ := fmt.Sscanf(version, "%d.%d", &major, &minor); n == 0 {
		return
	}
	older := func(thanMajor, thanMinor int) bool { return cmp.Or(major-thanMajor, minor-thanMinor) < 0 }
	release := fmt.Sprintf("Salt %d.%d", major, minor)
	if (older(3006, 12) || major == 3007 && older(3007, 4)) && e.cfg.MinimumAuthVersion >= wire.Version {
		e.add(Finding{Level: Blocker, Area: areaKeys, Problem: release + " speaks a protocol that is below minimum_auth_version, so it could not sign in",
			Remedy: "upgrade to 3006.12, 3007.4 or later; or set minimum_auth_version: 2, under which any accepted minion can pose as another"}, id)
	}
	if older(3006, 0) {
		e.add(Finding{Level: Unchecked, Area: areaKeys, Problem: release + " is older than any minion that Natron is tested with",
			Remedy: "upgrade it, or first try one such minion under a Natron master"}, id)
	}
}
