package roster

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/natron-salt/natron/bridge/internal/ssh/login"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// sshConfig lists the hosts that OpenSSH's configuration names without a wildcard.
func (r Roster) sshConfig(_ context.Context, t subject.Target) (*value.Dict, error) {
	file, err := login.ReadConfig(login.Home(r.Config.SSHConfigFile))
	if err != nil {
		return nil, fmt.Errorf("the sshconfig roster: %w", err)
	}
	all := value.NewDict()
	for _, alias := range file.Aliases() {
		entry := value.NewDict()
		for field, option := range map[string]string{"user": "User", "port": "Port", "priv": "IdentityFile"} {
			if text := file.Get(alias, option); text != "" {
				entry.Set(field, text)
			}
		}
		all.Set(alias, entry)
	}
	return r.match(all, t)
}

// ansibleFields maps Ansible's variables, less "ansible_", to a roster's fields.
var ansibleFields = map[string]string{
	"host": "host", "ssh_host": "host", "port": "port", "ssh_port": "port", "user": "user", "ssh_user": "user",
	"password": "passwd", "ssh_pass": "passwd", "private_key_file": "priv", "ssh_private_key_file": "priv",
	"become": "sudo", "become_user": "sudo_user", "become_password": "sudo_passwd", "become_pass": "sudo_passwd",
	"sudo_pass": "sudo_passwd",
}

// ansible has ansible-inventory read the roster file, as Salt does. Its groups are the nodegroups.
func (r Roster) ansible(ctx context.Context, t subject.Target) (*value.Dict, error) {
	if _, err := os.Stat(r.File()); err != nil { // ansible-inventory would list no hosts, and succeed
		return nil, fmt.Errorf("cannot read the inventory: %w; name one with --roster-file", err)
	}
	text, err := subprocess.Run(ctx, subprocess.Spec{
		Args: []string{"ansible-inventory", "--inventory=" + r.File(), "--list"},
		Env:  []string{"ANSIBLE_INVENTORY_UNPARSED_FAILED=true"}, Timeout: programTimeout,
	})
	if err != nil {
		return nil, fmt.Errorf("the ansible roster needs ansible-inventory to read %s: %w", r.File(), err)
	}
	data, err := pyjson.Loads(text)
	if err != nil {
		return nil, fmt.Errorf("ansible-inventory printed no JSON: %w", err)
	}
	inventory, _ := data.(*value.Dict)
	all := value.NewDict()
	seen := map[string]bool{}
	var visit func(group string)
	visit = func(group string) {
		if seen[group] {
			return
		}
		seen[group] = true
		hosts, _ := value.Items(inventory.Dict(group).Get("hosts"))
		for _, id := range hosts {
			all.Set(id, ansibleEntry(inventory.Dict("_meta").Dict("hostvars").Dict(id)))
		}
		children, _ := value.Items(inventory.Dict(group).Get("children"))
		for _, child := range children {
			visit(value.Str(child))
		}
	}
	if t.Type == "nodegroup" {
		visit(value.Str(t.Expression.Value()))
		return all, nil
	}
	visit("all")
	return r.match(all, t)
}

func ansibleEntry(variables *value.Dict) *value.Dict {
	entry := value.NewDict()
	options := value.NewDict()
	for name, v := range variables.All() {
		if short, ok := strings.CutPrefix(value.Str(name), "ansible_"); ok && ansibleFields[short] != "" {
			entry.Set(ansibleFields[short], v)
		} else {
			options.Set(name, v)
		}
	}
	if variables.Has("ansible_sudo_pass") {
		entry.Set("sudo", true)
	}
	entry.Set("minion_opts", options)
	return entry
}
