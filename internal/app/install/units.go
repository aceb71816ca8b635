package install

import (
	"fmt"
	"slices"
	"strings"
)

// Daemons are the commands that have a systemd unit.
var Daemons = append([]string{"master", "syndic", "api", "minion"}, parts...)

// parts are the daemons that Salt lacks.
var parts = []string{"bridge", "reactors"}

// Unit returns the systemd unit PREFIX-DAEMON.service, where the prefix is natron or salt.
func Unit(prefix, daemon, binary string) string {
	var unit strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&unit, format+"\n", args...) }
	line("[Unit]\nDescription=Natron %s\nDocumentation=man:natron-%[1]s(1)\nAfter=network.target", daemon)
	if prefix == "natron" && !slices.Contains(parts, daemon) {
		line("Conflicts=salt-%s.service\nAfter=salt-%[1]s.service", daemon)
	}
	if slices.Contains([]string{"syndic", "api"}, daemon) {
		line("After=%s-master.service", prefix)
	}
	if slices.Contains(parts, daemon) { // so that it stops while its master still takes what it has under way
		line("After=natron-master.service salt-master.service")
	}
	word := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(binary)
	if strings.ContainsAny(binary, " \t'") {
		word = `"` + word + `"`
	}
	line("\n[Service]\nType=notify\nExecStart=%s %s\nRestart=on-failure\nRestartSec=5", word, daemon)
	if daemon == "minion" {
		line("# What a job has started outlives the minion.\nKillMode=process")
	} else {
		line("ExecReload=/bin/kill -HUP $MAINPID\nKillMode=mixed\n# Each minion holds two connections or more.\nLimitNOFILE=524288")
	}
	if daemon == "master" {
		line("# To bound the memory, set Environment=GOMEMLIMIT=2GiB or the like in a drop-in.")
		line("# After a crash the whole store is checked.\nTimeoutStartSec=10min")
	}
	line("\n[Install]\nWantedBy=multi-user.target")
	return unit.String()
}
