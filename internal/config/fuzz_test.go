package config

import (
	"errors"
	"testing"

	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/yaml"
)

// FuzzOptions wants each refusal to name its option.
func FuzzOptions(f *testing.F) {
	f.Add("timeout: 1e3\nbus: {peers: a, max_size: 5}\nkeep_jobs: .inf\nmaster: [a, 1]\nnodegroups: {}\nuser: ~\nrest_cherrypy: {port: 1}\nauto_accept: 'True'\noutput_indent: -1")
	f.Fuzz(func(t *testing.T, text string) {
		data, _ := yaml.Load(text)
		given, _ := data.(*value.Dict)
		if given.Has("file_roots") || given.Has("pillar_roots") { // their globs would walk the disk
			return
		}
		_, master := LoadMasterDaemon(Source{Overrides: given})
		_, minion := LoadMinion(Source{Overrides: given})
		for _, err := range []error{master, minion} {
			if _, named := errors.AsType[*OptionError](err); err != nil && !named {
				t.Fatal(err)
			}
		}
	})
}
