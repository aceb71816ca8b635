package input

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestMain(m *testing.M) { harness.Main(m) }

// masterless lays out a minion that reads Dir/states and Dir/pillar.
func masterless(t testing.TB, options string, files map[string]string) *harness.Node {
	n := harness.NewMinion(t, harness.Natron(t), "web1", "file_client: local\nmaster: localhost\nfile_roots: {base: [@DIR@/states]}\npillar_roots: {base: [@DIR@/pillar]}\n"+options)
	harness.Write(t, n.Dir, files)
	return n
}

func TestImportsByFullPath(t *testing.T) {
	t.Parallel()
	const imports = "{% import_yaml opts.root_dir ~ '/FILE' as d %}"
	n := masterless(t, "", map[string]string{
		"pillar/top.sls": "base: {'*': [inside, outside]}", "pillar/d.yaml": "a: inner", "d.yaml": "a: outer",
		"pillar/inside.sls":  strings.Replace(imports, "FILE", "pillar/d.yaml", 1) + "inside: {{ d.a }}",
		"pillar/outside.sls": strings.Replace(imports, "FILE", "pillar/../d.yaml", 1) + "outside: {{ d.a }}",
		"states/s.sls":       strings.Replace(imports, "FILE", "d.yaml", 1) + "state: {{ d.a }}",
	})
	harness.Check(t, n.Run("salt-call", "--skip-grains", "pillar.raw", "--out=yaml").IsAnyStatus("inside: inner", "Rendering SLS", "lies outside pillar_roots"))
	n.Run("salt-call", "--skip-grains", "slsutil.renderer", "salt://s.sls", "--out=yaml").Want(0, "state: outer")
}

func inUTF16(text string) string {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	return string(wide)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	replace := func(old, with string) func(string) string {
		return func(text string) string { return strings.Replace(text, old, with, 1) }
	}
	forms := map[string]struct {
		save  func(string) string
		cause string // "" if it is to read as the clean file
	}{
		"crlf":     {save: strings.NewReplacer("\n", "\r\n").Replace},
		"cr":       {save: strings.NewReplacer("\n", "\r").Replace},
		"bom":      {save: replace("", "\uFEFF")},
		"utf-16":   {inUTF16, "UTF-16; save it as UTF-8"},
		"latin-1":  {replace("é", "\xe9"), "not in UTF-8"},
		"tab":      {replace("  name", "\tname"), "line 3 is indented with a tab"},
		"no-break": {replace("name: ", "name:\u00a0"), "line 3 has a no-break space"},
		"fence":    {replace("grains:", "```yaml\ngrains:"), "line 2 is a Markdown fence"},
		"ctrl-z":   {replace("}}'\n", "}}'\n\x1a"), "remove the U+001A"},
	}
	// The first line must be seen, or Jinja would run.
	const clean, want = "#!yaml\ngrains:\n  name: René\n  kept: '{{ x }}'\n", `{"name": "René", "kept": "{{ x }}"}`
	for name, form := range forms {
		t.Run(name, func(t *testing.T) {
			saved := form.save(clean)
			config := masterless(t, "", map[string]string{"minion.d/z.conf": saved})
			pillar := masterless(t, "", map[string]string{"pillar/top.sls": "base: {'*': [a]}", "pillar/a.sls": saved})
			for _, n := range []*harness.Node{config, pillar} {
				function := map[*harness.Node]string{config: "config.get", pillar: "slsutil.renderer"}[n]
				argument := map[*harness.Node]string{config: "grains", pillar: n.Path("pillar/a.sls")}[n]
				if r := n.Run("salt-call", "--skip-grains", "--out=json", "--out-indent=-1", function, argument); form.cause == "" {
					r.Want(0, want)
				} else {
					r.Want(1, form.cause)
				}
			}
		})
	}
}

func TestReactorFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const (
		sls    = "say:\n  local.test.echo:\n    - tgt: web\n    - arg: [René, {{ tag }}]\n"
		script = "#!/bin/sh\necho '[{\"client\": \"local\", \"tgt\": \"web\", \"fun\": \"test.echo\", \"arg\": [\"René\", \"script\"]}]'\n"
	)
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	forms := map[string]struct{ text, cause string }{
		"crlf.sls": {text: crlf(sls)}, "bom.sls": {text: "\uFEFF" + sls}, "CAPITALS.SLS": {text: sls}, "script": {text: script},
		"utf-16.sls":     {inUTF16(sls), "UTF-16; save it as UTF-8"},
		"no-break.sls":   {strings.Replace(sls, "tgt: ", "tgt:\u00a0", 1), "has a no-break space after its colon"},
		"crlf-script":    {crlf(script), "save it with Unix line ends"},
		"bom-script":     {"\uFEFF" + script, "begins with a byte order mark"},
		"latin-1-script": {strings.Replace(script, "é", "\xe9", 1), "is not in UTF-8"},
	}
	options, files := "reactor:\n", map[string]string{}
	for name, form := range forms {
		options += "- " + name + ": [@DIR@/" + name + "]\n"
		files[name] = form.text
	}
	m, minion := cappedMaster(t, options, files)
	for name, form := range forms {
		_, err := minion.Send(t.Context(), "_minion_event", "tag", name, "data", value.NewDict())
		if harness.Check(t, err); form.cause == "" {
			m.AwaitRun(0, `"fun_args":["René","`+name+`"]`, "natron", "events", "--all", "--json", "salt/job/*/ret/web")
		} else {
			m.AwaitRun(0, form.cause, "salt-run", "reactor.history", name, "errors=True", "--out=json")
		}
	}
}
