package roster

import (
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// FuzzRoster wants each entry, read as a flat roster's or as Ansible's variables, to be a usable host or to carry its
// fault.
func FuzzRoster(f *testing.F) {
	f.Add("a: 10.0.0.1\n7: {host: h, port: '22', passwd: 1, sudo: yes, timeout: 1.5, ssh_options: [A=b], grains: {x: " +
		"1}, minion_opts: {}, odd: []}\nc:")
	f.Add("a: {ansible_host: h, ansible_port: 1, ansible_become: true, ansible_ssh_common_args: '-o A=b', " +
		"ansible_connection: local}")
	cfg, err := config.LoadMaster(config.Source{})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		data, _ := yaml.Load(text)
		all, _ := data.(*value.Dict)
		found, err := Roster{Config: cfg}.match(all, subject.Target{Expression: wire.Marshal("*")})
		if err != nil {
			t.Fatal(err)
		}
		for id, entry := range found.All() {
			for _, entry := range []any{entry, ansibleEntry(found.Dict(id))} {
				if h := newHost(cfg, value.Str(id), entry); h.Fault == nil &&
					(!wire.ValidID(h.ID) || h.Port < 1 || h.Port > 65535 || h.Timeout() < 0) {
					t.Fatalf("%+v is taken for usable", h)
				}
			}
		}
	})
}
