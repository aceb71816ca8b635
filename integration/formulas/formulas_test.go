package formulas

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

func need(t testing.TB, variable string) string {
	paths := filepath.SplitList(os.Getenv(variable))
	if len(paths) == 0 {
		t.Skipf("%s is not set", variable)
	}
	return paths[0]
}

func needRoot(t testing.TB) {
	if _, err := exec.LookPath("unshare"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root and unshare")
	}
}

func buildNatron(t testing.TB) string {
	program := filepath.Join(t.TempDir(), "salt-call")
	harness.Check(t, harness.Build(program, "natron-minion"))
	return program
}

// layOut writes files, given as alternating names and texts, into a folder.
func layOut(t testing.TB, root string, files ...string) {
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(root, pair[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(pair[1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func minionConfig(root, states string) string {
	// Salt has the module postgres where psql is installed, and a formula tests for it.
	return fmt.Sprintf("{id: web1, root_dir: %q, file_client: local, enable_fqdns_grains: false, disable_modules: [postgres], "+
		"file_roots: {base: [%q]}, pillar_roots: {base: [%q]}}", root, states, root+"/pillar")
}

// answer runs a salt-call with --out=json, and returns what it prints under "local".
func answer(t testing.TB, words ...string) (any, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Stderr = &stderr
	out, runErr := cmd.Output()
	parsed, err := pyjson.Loads(string(out))
	if all, _ := parsed.(*value.Dict); all.Has("local") {
		return all.Get("local"), nil
	}
	return nil, fmt.Errorf("no answer (%w, %w): %.500s", runErr, err, &stderr)
}

// differences lists where two values differ, the order of keys included.
func differences(where string, salt, natron any) (found []string) {
	a, _ := salt.(*value.Dict)
	b, _ := natron.(*value.Dict)
	x, _ := salt.(*value.List)
	y, _ := natron.(*value.List)
	switch {
	case a != nil && b != nil && slices.Equal(a.Keys(), b.Keys()):
		for key, v := range a.All() {
			found = append(found, differences(where+"/"+value.Str(key), v, b.Get(key))...)
		}
	case x != nil && y != nil && x.Len() == y.Len():
		for i := range x.Items {
			found = append(found, differences(fmt.Sprint(where, "/", i), x.Items[i], y.Items[i])...)
		}
	case value.Repr(salt) != value.Repr(natron):
		found = append(found, fmt.Sprintf("%s\n  Salt:   %.300s\n  Natron: %.300s", where, value.Repr(salt), value.Repr(natron)))
	}
	return found
}

type formula struct{ name, folder, pillar string }

func formulas(t testing.TB) (all []formula) {
	examples, _ := filepath.Glob(filepath.Join(need(t, "SALT_TREES"), "*", "pillar.example"))
	for _, example := range examples {
		pillar, err := os.ReadFile(example)
		if err != nil {
			t.Fatal(err)
		}
		folder := filepath.Dir(example)
		all = append(all, formula{strings.TrimSuffix(filepath.Base(folder), "-formula"), folder, string(pillar)})
	}
	return all
}

// pillarFiles returns the example as a pillar tree. An example that repeats a top-level key is cut into files there.
func (f formula) pillarFiles() (files []string) {
	parts, seen := []string{""}, map[string]bool{}
	for line := range strings.Lines(f.pillar) {
		if key := topLevelKey.FindString(line); seen[key] {
			parts, seen = append(parts, ""), map[string]bool{key: true}
		} else if key != "" {
			seen[key] = true
		}
		parts[len(parts)-1] += line
	}
	for i, part := range parts {
		files = append(files, fmt.Sprintf("pillar/example%02d.sls", i), part)
	}
	return append(files, "pillar/top.sls", "base: {'*': ['example*']}")
}

var topLevelKey = regexp.MustCompile(`^\w+:`)

// slsNames leaves out the formulas' own test aids, and a file that runs salt-ssh while it renders.
func (f formula) slsNames() (names []string) {
	top := strings.ReplaceAll(f.name, "-", "_")
	_ = fs.WalkDir(os.DirFS(f.folder), top, func(path string, _ fs.DirEntry, err error) error {
		if stem, ok := strings.CutSuffix(path, ".sls"); ok && !strings.Contains(stem, "_mapdata") && !strings.Contains(stem, "gather_host_keys") {
			names = append(names, strings.ReplaceAll(strings.TrimSuffix(stem, "/init"), "/", "."))
		}
		return err
	})
	return names
}

// steady takes the clock and chance out of a formula, in a copy.
func (f formula) steady(t *testing.T) formula {
	folder := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "cp", "-a", f.folder+"/.", folder).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	fix := strings.NewReplacer("| random", "| first", "|random", "|first", "%y-%m-%d_%H:%M:%S", "%y")
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !slices.Contains([]string{".sls", ".jinja", ".yaml"}, filepath.Ext(path)) {
			return err
		}
		text, err := os.ReadFile(path)
		layOut(t, "/", path, fix.Replace(string(text)))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return formula{f.name, folder, fix.Replace(f.pillar)}
}

// TestShowSLS compares state.show_sls of every SLS file, under the formula's example pillar.
func TestShowSLS(t *testing.T) {
	salt, all := filepath.Join(need(t, "SALT_BINS"), "salt-call"), formulas(t)
	needRoot(t)
	natron := buildNatron(t)
	for _, f := range all {
		t.Run(f.name, func(t *testing.T) {
			f, root := f.steady(t), t.TempDir()
			names := f.slsNames()
			layOut(t, root, f.pillarFiles()...)
			layOut(t, root, "minion", minionConfig(root, f.folder),
				"all.j2", fmt.Sprintf("[{%% for n in %s %%}{{ salt['state.show_sls'](n)|tojson }},{%% endfor %%}null]", value.Repr(value.StringList(names))))
			show := func(program string) ([]any, error) {
				text, err := answer(t, "unshare", "--net", program, "-c", root, "--out=json", "slsutil.renderer", root+"/all.j2", "default_renderer=jinja")
				parsed, _ := pyjson.Loads(value.Str(text))
				items, _ := value.Items(parsed)
				return items, err
			}
			want, err := show(salt)
			if err != nil {
				t.Skipf("Salt cannot render it: %v", err)
			}
			got, err := show(natron)
			if err != nil {
				t.Fatal(err)
			}
			refused := 0
			for i, name := range names {
				if value.TypeName(want[i]) == "list" && value.TypeName(got[i]) == "list" {
					refused++ // the errors are worded differently
				} else if found := differences(name, want[i], got[i]); found != nil {
					t.Errorf("%d differences, the first at %s", len(found), found[0])
				}
			}
			t.Logf("%d SLS files, of which both refuse %d", len(names), refused)
		})
	}
}
