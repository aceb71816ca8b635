package apply

import (
	"strings"
	"testing"
)

const acme = `#!/bin/sh
case $(cat) in
*describe*) echo '{"functions": {"present": "Be there."}}' ;;
*) echo '{"result": true, "comment": "", "changes": {}}' ;;
esac
`

func TestRunIsRefusedBeforeItChangesAnything(t *testing.T) {
	for name, rest := range map[string]string{
		"no such state":           "b: acme.present",
		"no such argument":        "b: {pkg.installed: [pkg_verify: true]}",
		"reload of another file":  "a: {file.managed: [name: '@/other', reload_modules: true]}\nb: acme.present",
		"sync without the module": "a: {module.run: [saltutil.sync_all: []]}\nb: acme.present",
		"command without reload":  "a: {cmd.run: [name: 'true']}\nb: acme.present",
		"module that comes later": "b: acme.present\nc: {file.managed: [name: '@/extensions/acme', makedirs: true, " +
			"reload_modules: true]}",
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, "states/t.sls", "'@/first': {file.managed: [contents: x]}\n"+rest,
				"states/_states/acme.py", "")
			if comments := h.expect("False"); h.read("first") != "" ||
				!strings.Contains(comments, "acme.present") && !strings.Contains(comments, "pkg_verify") {
				t.Errorf("first holds %q after: %s", h.read("first"), comments)
			}
		})
	}
}

func TestDryRunShowsAllDespiteMissingState(t *testing.T) {
	newHost(t, "states/t.sls", "'@/first': {file.managed: [contents: x]}\nb: acme.present").expect("None+ False",
		"test=True")
}

func TestEarlierStateSuppliesModule(t *testing.T) {
	for name, first := range map[string]string{
		"file": "{file.managed: [name: '@/extensions/acme', source: '@/acme', mode: '0755', makedirs: true, " +
			"reload_modules: true]}",
		"command": "{cmd.run: [name: 'install -D @/acme @/extensions/acme', reload_modules: true]}",
		"sync":    "{module.run: [saltutil.sync_states: []]}",
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, "acme", acme, "states/_states/acme", acme, "states/t.sls", "a: "+first+"\nb: acme.present")
			h.Config.Opts.Set("autoload_dynamic_modules", false)
			h.expect("True+ True")
		})
	}
}
