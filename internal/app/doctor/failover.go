package doctor

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// settings are a minion's options, as far as a master can see them.
type settings struct {
	*options
	where string
}

type options = value.Dict

type localMinion struct {
	settings
	id string
}

func (e *exam) readLocalMinion() {
	draft := config.ReadDraft(config.RoleMinion, e.Dir)
	for _, fault := range draft.Faults {
		e.add(Finding{Level: Warning, Area: areaOption, Problem: fault.Error(), Remedy: "fix it: this host's minion cannot read it either"})
	}
	if draft.Given.Len() > 0 {
		saved, _ := os.ReadFile(filepath.Join(e.Dir, "minion_id")) // the option may name it instead
		e.local = &localMinion{settings{draft.Given, filepath.Join(e.Dir, "minion")}, cmp.Or(draft.Given.Text("id"), strings.TrimSpace(string(saved)))}
	}
}

// minionSettings looks in this host's configuration, and where salt-formula keeps it in pillar.
func (e *exam) minionSettings(id string, pillar *value.Dict) (all []settings) {
	if e.local != nil && e.local.id == id {
		all = append(all, e.local.settings)
	}
	if d := pillar.Dict("salt").Dict("minion"); d.Len() > 0 {
		all = append(all, settings{d, "pillar salt:minion"})
	}
	return all
}

// checkFailover follows eval_master and the schedule entries that watch the master, in salt/minion.py.
func (e *exam) checkFailover(s settings, ids ...string) {
	warn := func(problem, remedy string) {
		e.add(Finding{Level: Warning, Area: areaFailover, Where: s.where, Problem: problem, Remedy: remedy}, ids...)
	}
	number := func(option string, usual float64) float64 {
		if v := s.Get(option); v != nil {
			_ = function.Convert(v, &usual) // what is no number leaves the default
		}
		return usual
	}
	masters, _ := value.Items(s.Get("master"))
	watching := number("master_alive_interval", 0) > 0
	if kind := s.Text("master_type"); kind == "failover" || kind == "distributed" {
		if s.Has("master") && len(masters) < 2 {
			warn("master_type is "+kind+", but master names only one", "list the others")
		} else if !watching {
			warn("master_type is "+kind+" and master_alive_interval is 0, so salt-minion never notices that its master has died",
				"set master_alive_interval: 30; or drop master_type, so that it holds all its masters at once and there is no gap")
		}
	}
	if value.Truth(s.Get("master_failback")) && s.Text("master_type") != "failover" {
		warn("master_failback is on, but it has no effect unless master_type is failover", "set that, or remove it")
	}
	if port := int(number("publish_port", 4505)); watching && port != e.cfg.PublishPort {
		warn(fmt.Sprintf("salt-minion judges its master by a connection to its own publish_port, which is not the master's %d, so it changes master at every check", e.cfg.PublishPort),
			fmt.Sprintf("set publish_port: %d on the minion", e.cfg.PublishPort))
	}
	if value.Truth(s.Get("verify_master_pubkey_sign")) && !e.cfg.MasterSignPubkey {
		warn("verify_master_pubkey_sign is on, but master_sign_pubkey is off here, so the minion refuses this master", "turn it on, with the signing key that the minion trusts")
	} else if s.Has("master") && !value.Truth(s.Get("verify_master_pubkey_sign")) && e.cfg.MasterSignPubkey {
		warn("master_sign_pubkey is on here, but verify_master_pubkey_sign is not, so salt-minion refuses this master", "turn it on, and give the minion master_sign.pub")
	}
	if len(masters) > 1 && len(e.cfg.Bus.Peers) == 0 {
		warn("the minion has several masters, but this one has no bus.peers, so they would share no keys, jobs or minions",
			"join them with bus.listen and bus.peers, once all run Natron (docs/reference/cluster.md)")
	}
}

func (e *exam) checkCluster() {
	if e.local != nil && e.local.id == "" {
		e.checkFailover(e.local.settings)
	} else if e.local != nil {
		e.checkFailover(e.local.settings, e.local.id)
	}
	b := e.cfg.Bus
	add := func(level Level, problem, remedy string) {
		e.add(Finding{Level: level, Area: areaFailover, Where: e.cfg.Where("bus"), Problem: problem, Remedy: remedy})
	}
	loopback := func(address string) bool {
		host, _, _ := net.SplitHostPort(address)
		ip, _ := netip.ParseAddr(host)
		return ip.IsLoopback() || host == "localhost"
	}
	for _, address := range append([]string{b.Listen}, b.Peers...) {
		if _, _, err := net.SplitHostPort(address); err != nil && address != "" {
			add(Blocker, fmt.Sprintf("%q in bus is no HOST:PORT, so the master would not start", address), "write it as in salt1:4222")
		}
	}
	if len(b.Peers) > 0 && b.Listen == "" {
		add(Blocker, "bus.peers is set but bus.listen is not, so the master would not start", "add an address for the other masters to reach, such as 0.0.0.0:4222")
	} else if loopback(b.Listen) && slices.ContainsFunc(b.Peers, func(peer string) bool { return !loopback(peer) }) {
		add(Warning, "bus.listen is on loopback, where the other masters cannot reach it", "listen on 0.0.0.0, or on an address of this host")
	}
}
