package render

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// recorded is one line of testdata/jinja.jsonl, which testdata/record.py fills in from Salt 3008.2.
type recorded struct {
	Template, Want string
	Opts           json.RawMessage
	Fails          bool
}

func recordedCases(t testing.TB) []recorded {
	text, err := os.ReadFile("testdata/jinja.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var cases []recorded
	for line := range strings.Lines(string(text)) {
		var c recorded
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	return cases
}

func treeScope(t testing.TB, dir string) *Scope {
	roots, err := fileserver.NewRoots(fileserver.RootsOptions{Envs: []fileserver.Env{{Name: "base", Dirs: []string{dir}}}})
	if err != nil {
		t.Fatal(err)
	}
	return &Scope{Files: FilesOf(fileserver.New(roots)), Grains: value.NewDict("os", "Debian", "roles", value.NewList("web", "db"))}
}

func TestJinjaAnswersAsSaltDoes(t *testing.T) {
	for i, c := range recordedCases(t) {
		s := treeScope(t, "testdata/tree")
		opts, _ := pyjson.Loads(string(c.Opts))
		s.Opts, _ = opts.(*value.Dict)
		got, err := s.Chain(t.Context(), "jinja", c.Template, Source{SLS: "lib.sub", Path: "/srv/lib/sub/init.sls"})
		if c.Fails != (err != nil) || err == nil && got != c.Want || err != nil && strings.Contains(err.Error(), "internal error") {
			t.Errorf("line %d: %s\n got %q, %v\nwant %q, failure %v", i+1, c.Template, got, err, c.Want, c.Fails)
		}
	}
}
