package minion

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

// ownGrains describe the process or its Python, and not the host.
var ownGrains = strings.Fields("pid natronversion ca_truststore package pythonexecutable pythonpath pythonversion saltpath zmqversion")

func TestGrainsEqualSalts(t *testing.T) {
	t.Parallel()
	minion := harness.NewMinion(t, harness.Newest(t), "web1", "master: 127.0.0.1\ngrains: {role: web}")
	harness.Write(t, minion.Dir, map[string]string{"grains": "rack: 7\nrole: beaten"})
	var salt, natron struct{ Local map[string]any }
	minion.Run("salt-call", "--local", "grains.items", "--out=json").Want(0).JSON(&salt)
	minion.Programs = native(t)
	minion.Run("salt-call", "--local", "grains.items", "--out=json").Want(0).JSON(&natron)
	for name, got := range natron.Local {
		if _, known := salt.Local[name]; !known && !slices.Contains(ownGrains, name) {
			t.Errorf("only Natron has %s: %v", name, got)
		}
	}
	for name, want := range salt.Local {
		if got, has := natron.Local[name]; (!has || !reflect.DeepEqual(got, want)) && !slices.Contains(ownGrains, name) {
			t.Errorf("%s is %#v, and in Salt %#v", name, got, want)
		}
	}
	t.Logf("Salt has %d grains", len(salt.Local))
}
