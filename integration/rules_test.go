package integration

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/sys/monitor"
	"github.com/natron-salt/natron/masterd"
)

const module = "github.com/natron-salt/natron/"

// TestImportRules keeps the parts apart: they meet only on the bus.
func TestImportRules(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}}|{{.Doc}}|{{join .Deps " "}}`, module+"...").Output()
	harness.Check(t, err)
	parts := []string{"bridge", "masterd", "syndic", "reactors"}
	wiring := []string{"internal/app", "cmd/natron", "integration"}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		pkg, deps := fields[0], strings.Fields(fields[len(fields)-1])
		if fields[1] == "" {
			t.Errorf("%s has no package comment", pkg)
		}
		if slices.ContainsFunc(wiring, func(w string) bool { return pkg == w || strings.HasPrefix(pkg, w+"/") }) {
			continue
		}
		if !strings.HasPrefix(pkg, "internal/") && !strings.HasPrefix(pkg, "cmd/") && pkg != "bus/client" && part(pkg) != "minion" {
			t.Errorf("%s is open to outside programs, which binds every later release; put it under internal", pkg)
		}
		folder := part(pkg)
		for _, dep := range deps {
			theirs := part(dep)
			switch onBus := folder == "bus" || slices.Contains(parts, folder); {
			case slices.Contains(parts, theirs) && theirs != folder,
				theirs == "minion" && folder != "minion" && pkg != "cmd/natron-minion",
				!onBus && (theirs == "bus" || strings.HasPrefix(dep, "github.com/nats-io/")):
				t.Errorf("%s must not import %s", pkg, dep)
			}
		}
	}
}

// part is the folder that a package belongs to, such as masterd for internal/masterd/keys.
func part(pkg string) string {
	folder, _, _ := strings.Cut(strings.TrimPrefix(pkg, "internal/"), "/")
	return folder
}

func reference[E any](t *testing.T, table *function.Table[E]) string {
	harness.Check(t, table.Check())
	return table.Markdown(2)
}

// TestReferencesAreCurrent also writes them, with -record.
func TestReferencesAreCurrent(t *testing.T) {
	t.Parallel()
	const note = "This page is made from the code by `go test ./integration -run References -record`.\n\n"
	m := harness.NewMaster(t, harness.Natron(t), "")
	m.Run("natron", "__generate", m.Dir).Want(0)
	for path, want := range map[string]string{
		"../docs/commands.md": harness.Read(t, m.Path("commands.md")),
		"../docs/options.md": "# Master options\n\n" + note + "Salt's other options are accepted, and the master logs once which of them it ignores.\n" +
			"One that it must not ignore, such as `transport: tcp`, stops the start.\n\n" + config.Markdown[config.Master](config.RoleMaster),
		"../docs/metrics.md": "# Metrics\n\n" + note + "[Operations](operations.md#watching) says how to turn them on. Go's and the process's own come with them.\n" +
			"`salt-api` and `salt-syndic` have the first five.\n\n" + monitor.Markdown(),
		"../docs/runners.md": "# Runners\n\n" + note + "`salt-run doc.runner` also lists those of reactors, orchestration, logins and `runner_dirs`.\n\n" +
			reference(t, masterd.Runners()) + "\n# Wheel functions\n\n" + reference(t, masterd.WheelFunctions()),
	} {
		if *record {
			harness.Check(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if diff := cmp.Diff(harness.Read(t, path), want); diff != "" {
			t.Errorf("%s is out of date; run `go test ./integration -run References -record`:\n%s", path, diff)
		}
	}
}
