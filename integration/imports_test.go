package integration

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

const module = "github.com/natron-salt/natron/"

// parts are the top-level folders that make up the product.
var parts = []string{"bus", "bridge", "masterd", "minion", "syndic", "reactors"}

// layers lists what the parts share. A package imports only from its own layer and from later ones.
var layers = [][]string{
	{"internal/cli", "internal/masterconn"},
	{"internal/busapi", "internal/config"},
	{"internal/protocol"},
	{"internal/lang"},
	{"internal/python", "internal/sys"},
}

// wiring is the only code that may import several parts.
var wiring = []string{"internal/app", "cmd", "integration", "internal/busapi/bustest"}

// busAPIOrder gives the order within internal/busapi.
var busAPIOrder = []string{"rpc", "service", "store", "subject", "delivery", "jobclient", "subscriber", "usersocket", "upgrade", "cluster", "consumer", "feed", "simulation"}

// besideTheLog are the packages that hand out a master's logs, tables and members.
var besideTheLog = []string{"internal/busapi/cluster", "internal/busapi/consumer", "internal/busapi/feed"}

func under(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") })
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return under(pkg, layer...) })
}

// whyNot returns the rule that forbids a package to depend on another, or "".
func whyNot(pkg, dep string) string {
	top, _, _ := strings.Cut(pkg, "/")
	onBus := under(pkg, "internal/busapi") || top != "minion" && slices.Contains(parts, top)
	own, inAPI := strings.CutPrefix(pkg, "internal/busapi/")
	other, depInAPI := strings.CutPrefix(dep, "internal/busapi/")
	switch {
	case under(pkg, "cmd/natron-minion") && (under(dep, "internal/busapi") || strings.HasPrefix(dep, "github.com/nats-io/")):
		return "the native minion's binary holds no NATS"
	case under(pkg, wiring...):
		return ""
	case under(dep, wiring...):
		return "nothing depends on the wiring"
	case under(dep, parts...) && !under(dep, top):
		return "parts meet only on the bus, and what they share knows none of them"
	case !onBus && (depInAPI || strings.HasPrefix(dep, "github.com/nats-io/")):
		return "the minion, and Salt's language and formats, know nothing of the bus"
	case layerOf(dep) >= 0 && layerOf(dep) < layerOf(pkg):
		return "a layer imports only from the layers below it"
	case inAPI && depInAPI && slices.Index(busAPIOrder, other) > slices.Index(busAPIOrder, own):
		return "the order within busapi is " + strings.Join(busAPIOrder, ", ")
	case under(pkg, "syndic", "bridge", "reactors", "bus/client") && under(dep, besideTheLog...):
		return "it can run outside a master, and has only subjects"
	}
	return ""
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	format := `{{.ImportPath}}|{{join .Deps " "}}|{{.Doc}}`
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, module+"...").Output()
	harness.Check(t, err)
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		fields := strings.SplitN(strings.TrimSpace(line), "|", 3)
		pkg := fields[0]
		if fields[2] == "" {
			t.Errorf("%s has no package comment", pkg)
		}
		top, _, _ := strings.Cut(pkg, "/")
		switch {
		case under(pkg, wiring...), layerOf(pkg) >= 0, pkg == "bus/client":
		case slices.Contains(parts, top) && (pkg == top || under(pkg, top+"/internal")):
		default:
			t.Errorf("%s has no place: put it under a part's internal folder, or in a group of internal", pkg)
		}
		for dep := range strings.FieldsSeq(fields[1]) {
			if rule := whyNot(pkg, dep); rule != "" {
				t.Errorf("%s must not depend on %s: %s", pkg, dep, rule)
			}
		}
	}
}

func TestImportRulesForbid(t *testing.T) {
	for _, pair := range [][2]string{
		{"bridge/internal/zeromq", "masterd"},
		{"masterd", "bus"},
		{"minion/internal/agent", "internal/busapi/subject"},
		{"internal/lang/jinja", "internal/config"},
		{"internal/busapi/store", "internal/busapi/subject"},
		{"syndic", "internal/busapi/cluster"},
		{"bridge/internal/zeromq", "internal/busapi/cluster"},
		{"reactors", "internal/app/daemon"},
		{"reactors/internal/sinks", "internal/busapi/consumer"},
	} {
		if whyNot(pair[0], pair[1]) == "" {
			t.Errorf("%s may depend on %s", pair[0], pair[1])
		}
	}
}

// Only a part's root package sees all that the bus offers. A service is handed its share.
func TestNoServiceHoldsEverything(t *testing.T) {
	for _, part := range parts {
		sources := os.DirFS(filepath.Join("..", part, "internal"))
		harness.Check(t, fs.WalkDir(sources, ".", func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := fs.ReadFile(sources, path)
			if bytes.Contains(text, []byte("cluster.Handles")) {
				t.Errorf("%s/internal/%s uses cluster.Handles: add what it needs to its Deps", part, path)
			}
			return err
		}))
	}
}

// One call of a method by a name that is not constant, as text/template makes, has the linker keep all exported
// methods. That is a sixth of the binary, which every daemon then has in memory.
func TestTheLinkerDropsUnusedMethods(t *testing.T) {
	binary, err := os.ReadFile(filepath.Join(harness.Natron(t).Dir, "natron"))
	harness.Check(t, err)
	if unused := "server.(*Server).NumLeafNodes"; bytes.Contains(binary, []byte(unused)) {
		t.Errorf("the binary holds %s: find ReflectMethod in the output of go build -ldflags=-dumpdep", unused)
	}
}
