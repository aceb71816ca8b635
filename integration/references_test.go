package integration

import (
	"maps"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/sys/monitor"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/reactors"
)

func reference[E any](t *testing.T, table *function.Table[E]) function.Reference {
	harness.Check(t, table.Check())
	return table.Reference()
}

// TestReferencesAreCurrent also writes them, with -record.
func TestReferencesAreCurrent(t *testing.T) {
	t.Parallel()
	const note = "This page is made from the code by `go test ./integration -run References -record`.\n\n"
	m := harness.NewMaster(t, harness.Natron(t), "")
	m.Run("natron", "__generate", m.Dir).Want(0)
	runners := reactors.RunnerReference()
	maps.Copy(runners, reference(t, masterd.Runners()))
	maps.Copy(runners, reference(t, masterd.LoginRunners()))
	for path, want := range map[string]string{
		"../docs/reference/commands.md": harness.Read(t, m.Path("commands.md")),
		"../docs/reference/options.md": "# Master options\n\n" + note + "Salt's other options are accepted, and the master logs once which of them it ignores.\n" +
			"One that it must not ignore, such as `transport: tcp`, stops the start.\n\n" + config.Markdown[config.Master](config.RoleMaster),
		"../docs/reference/metrics.md": "# Metrics\n\n" + note + "[Operations](operations.md#watching) says how to turn them on. Go's and the process's own come with them.\n" +
			"`salt-api`, `salt-syndic` and separate parts have the first five.\n\n" + monitor.Markdown(),
		"../docs/reference/runners.md": "# Runners\n\n" + note + "`salt-run doc.runner` also lists your own, from `runner_dirs`.\n\n" +
			runners.Markdown(2) + "\n# Wheel functions\n\n" + reference(t, masterd.WheelFunctions()).Markdown(2),
	} {
		if *record {
			harness.Check(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if diff := cmp.Diff(harness.Read(t, path), want); diff != "" {
			t.Errorf("%s is out of date; run `go test ./integration -run References -record`:\n%s", path, diff)
		}
	}
}
