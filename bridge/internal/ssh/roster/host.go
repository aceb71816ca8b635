package roster

import (
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/sdb"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Host is one entry of a roster, with the defaults filled in.
type Host struct {
	ID string
	// Fault says why the entry cannot be used. It is that host's result, and the others go on.
	Fault error
	// Unknown names the fields that mean nothing to Salt or Natron.
	Unknown []string
	Fields
}

// Fields are what a roster can say of a host.
type Fields struct {
	Address        string      `arg:"host"`
	User           string      `arg:"user"`
	Port           int         `arg:"port"`
	Password       string      `arg:"passwd"`
	Key            string      `arg:"priv"`
	Passphrase     string      `arg:"priv_passwd"`
	IdentitiesOnly bool        `arg:"identities_only"`
	SSHOptions     []string    `arg:"ssh_options"`
	Seconds        float64     `arg:"timeout"`
	Keepalive      bool        `arg:"keepalive"`
	KeepaliveEvery float64     `arg:"keepalive_interval"`
	KeepaliveCount int         `arg:"keepalive_count_max"`
	Sudo           bool        `arg:"sudo"`
	SudoUser       string      `arg:"sudo_user"`
	SudoPassword   string      `arg:"sudo_passwd"`
	TTY            bool        `arg:"tty"`
	ThinDir        string      `arg:"thin_dir"`
	Path           string      `arg:"set_path"`
	Grains         *value.Dict `arg:"grains"`
	MinionOptions  *value.Dict `arg:"minion_opts"`
	Rest           *value.Dict `arg:"**rest"`
}

// Timeout is how long a login may take.
func (h Host) Timeout() time.Duration { return time.Duration(h.Seconds * float64(time.Second)) }

// unserved are Salt's fields that would change what happens on the host.
var unserved = []string{"ssh_pre_flight", "ssh_pre_hook", "remote_port_forwards", "winrm", "cmd_umask"}

func newHost(cfg *config.Master, id string, entry any) Host {
	h := Host{ID: id}
	fields := value.NewDict("host", id, "user", cfg.SSHUser, "port", cfg.SSHPort, "passwd", cfg.SSHPasswd,
		"priv_passwd", cfg.SSHPrivPasswd,
		"identities_only", cfg.SSHIdentitiesOnly, "ssh_options", value.StringList(cfg.SSHOptions),
		"timeout", (cfg.SSHTimeout + cfg.Timeout).Seconds(),
		"keepalive", cfg.SSHKeepalive, "keepalive_interval", cfg.SSHKeepaliveInterval.Seconds(),
		"keepalive_count_max", cfg.SSHKeepaliveCountMax,
		"sudo", cfg.SSHSudo, "sudo_user", cfg.SSHSudoUser)
	own, long := entry.(*value.Dict)
	if address, short := entry.(string); short {
		own = value.NewDict("host", address)
	} else if fault, ok := entry.(error); ok {
		h.Fault = fault
		return h
	} else if !long && entry != nil {
		h.Fault = fmt.Errorf("the roster's entry must be an address or a map of fields, not %s", value.TypeName(entry))
		return h
	}
	for _, layer := range []*value.Dict{cfg.RosterDefaults, own} {
		for name, v := range layer.All() {
			if sdb.IsAddress(v) {
				h.Fault = fmt.Errorf("the roster's %v is an sdb:// address, which only a flat roster may hold", name)
			} else if v != nil {
				fields.Set(value.Str(name), v)
			}
		}
	}
	for _, secret := range []string{"passwd", "priv_passwd", "sudo_passwd"} { // so that no error quotes one
		if fields.Has(secret) {
			fields.Set(secret, value.Str(fields.Get(secret)))
		}
	}
	if err := function.Bind("the roster", function.Args{Keywords: fields}, &h.Fields); err != nil {
		h.Fault = fmt.Errorf("the roster's entry is wrong: %w", err)
		return h
	}
	for _, name := range unserved {
		if v, _ := h.Rest.Delete(name); value.Truth(v) {
			h.Fault = fmt.Errorf(
				"the roster's field %s is not supported: remove it, or reach this host with Salt's salt-ssh", name)
		}
	}
	for name := range h.Rest.All() {
		h.Unknown = append(h.Unknown, value.Str(name))
	}
	switch {
	case !wire.ValidID(id):
		h.Fault = fmt.Errorf("%q cannot be an id: rename it in the roster", id)
	case h.Port < 1 || h.Port > 65535:
		h.Fault = fmt.Errorf("the port is %d; use 1 to 65535", h.Port)
	case h.Seconds <= 0:
		h.Fault = fmt.Errorf("the timeout is %v; use a number of seconds above 0", h.Seconds)
	}
	return h
}
