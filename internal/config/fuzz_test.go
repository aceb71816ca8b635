package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

// FuzzOptions wants each refusal to name its option. A number picks the option, since no mutation finds a name.
// The text is its value, and may go on to other options.
func FuzzOptions(f *testing.F) {
	type option struct {
		role Role
		form string
	}
	var options []option
	var declare func(role Role, t reflect.Type, form string)
	declare = func(role Role, t reflect.Type, form string) {
		for _, field := range fieldsOf(t) {
			f.Add(uint16(len(options)), cmp.Or(field.Tag.Get("default"), "[{a: 1}, b]"))
			if options = append(options, option{role, fmt.Sprintf(form, field.name+": %s")}); isBlock(field.Type) {
				declare(role, field.Type, fmt.Sprintf(form, field.name+": {%s}"))
			}
		}
	}
	declare(RoleMaster, reflect.TypeFor[Master](), "%s")
	f.Add(uint16(len(options)), "a\nmaster: [a, 1]\nuser: ~\noutput_indent: -1\nmastr: 1")
	declare(RoleMinion, reflect.TypeFor[Minion](), "%s")
	f.Add(uint16(0), "a\ntimeout: 1e3\nbus: {peers: a, max_size: 5}\nkeep_jobs: .inf\nnodegroups: {}\nrest_cherrypy: {port: 1}\nauto_accept: 'True'")
	f.Fuzz(func(t *testing.T, pick uint16, text string) {
		picked := options[int(pick)%len(options)]
		data, _ := yaml.Load(fmt.Sprintf(picked.form, text))
		given, _ := data.(*value.Dict)
		if given.Len() == 0 || given.Has("file_roots") || given.Has("pillar_roots") { // their globs would walk the disk
			return
		}
		var err error
		if picked.role == RoleMaster {
			_, err = LoadMasterDaemon(Source{Overrides: given})
		} else {
			_, err = LoadMinion(Source{Overrides: given})
		}
		if _, named := errors.AsType[*OptionError](err); err != nil && !named {
			t.Fatal(err)
		}
	})
}
