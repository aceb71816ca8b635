package minion

import (
	"flag"
	"os"
	"testing"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/minion/internal/states"
)

var update = flag.Bool("update", false, "write the generated pages anew")

const generated = "This page is made from the declarations in the code, by `go test ./minion -update`.\n"

func TestDeclarations(t *testing.T) {
	if err := functions().Check(); err != nil {
		t.Error(err)
	}
}

func TestGeneratedPagesAreCurrent(t *testing.T) {
	for path, want := range map[string]string{
		"../docs/reference/functions.md": "# Functions of the native minion\n\n" + generated +
			"On a host, `salt-call sys.doc NAME` and `salt-call sys.state_doc NAME` show the same.\n" +
			"A function that is not here fails by name. [states.md](states.md) has the arguments that every state takes.\n\n" +
			"## State functions\n\n" + states.Table().Reference().Markdown(3) + "## Execution functions\n\n" + functions().Reference().Markdown(3),
		"../docs/reference/minion-options.md": "# Options of the native minion\n\n" + generated +
			"Salt's other options are accepted, and logged once as ignored. [Another page](not-supported.md#the-native-minion-and-salt-ssh) lists those that stop the start.\n\n" +
			config.Markdown[config.Minion](config.RoleMinion),
	} {
		if *update {
			if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("%s is out of date (%v); run go test ./minion -update", path, err)
		}
	}
}
