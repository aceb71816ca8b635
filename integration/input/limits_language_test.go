package input

import (
	"fmt"
	"strings"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
)

func mib(n int) string { return strings.Repeat("x", n<<20) }

func chain(folder string, n int) map[string]string {
	files := map[string]string{"pillar/top.sls": "base: {}", folder + "/top.sls": "base: {'*': [s0]}"}
	for i := range n {
		files[fmt.Sprintf("%s/s%d.sls", folder, i)] = fmt.Sprintf("include: [s%d]", i+1)
	}
	return files
}

func TestPastEachLimitOfTheLanguage(t *testing.T) {
	t.Parallel()
	pillar := func(text string, large ...string) map[string]string {
		files := map[string]string{"pillar/top.sls": "base: {'*': [p]}", "pillar/p.sls": text}
		for _, name := range large {
			files["pillar/"+name+".sls"] = name + ": [&a {{ 'x' * 10 ** 6 }}{{ ', *a' * 50 }}]"
		}
		return files
	}
	var variables strings.Builder
	for i := range 2001 {
		fmt.Fprintf(&variables, "{%% set a%d = 1 %%}", i)
	}
	for name, c := range map[string]struct {
		sls, options, want string
		files              map[string]string
		call               []string // state.apply of sls, if empty
	}{
		"macro calls":     {sls: "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", want: "limit of 200"},
		"work":            {sls: "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", want: "limit"},
		"string":          {sls: "{{ 'x' * 10 ** 10 }}", want: "64 MiB"},
		"output":          {sls: "{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", want: "64 MiB"},
		"range":           {sls: "{{ range(10 ** 9)|list }}", want: "100000"},
		"integer":         {sls: "{{ 9 ** (9 ** 9) }}", want: "65536 bits"},
		"regex":           {sls: "{{ ('a' * 64 ~ 'b')|regex_match('(a+)+$') }}", want: "simplify its nested repeats"},
		"template depth":  {sls: "{{ " + strings.Repeat("(", 1_000_000), want: "nests deeper than 2000"},
		"variables":       {sls: "{% macro m() %}" + variables.String() + "{% endmacro %}", want: "2000 variables"},
		"YAML depth":      {sls: "a: " + strings.Repeat("[", 501) + strings.Repeat("]", 501), want: "500"},
		"YAML items":      {sls: "a: [{{ '1,' * 30 * 10 ** 6 }}]", want: "too many items"},
		"YAML aliases":    {sls: harness.AliasBomb, want: "aliases"},
		"JSON depth":      {sls: "#!json\n" + strings.Repeat("[", 1_000_000), want: "500"},
		"digits":          {sls: "#!json\n" + strings.Repeat("9", 1_000_000), want: "4300"},
		"file":            {call: []string{"state.apply", "huge"}, want: "64 MiB"},
		"state includes":  {files: chain("states", 202), call: []string{"state.apply"}, want: "more than 200 levels"},
		"states":          {sls: "a: {test.nop: [names: {{ (range(100000)|list + range(100000, 200000)|list + [-1])|map('string')|list|json }}]}", want: "more than 200000 states"},
		"pillar includes": {files: chain("pillar", 203), want: "deeper than 200"},
		"pillar nesting":  {files: pillar("a: {{ salt['pillar.items']() }}"), want: "4 levels deep"},
		"ext_pillar":      {options: "ext_pillar: [cmd_json: yes x]", want: "64 MiB"},
		"target depth":    {sls: "{{ raise('matched: ' ~ salt['match.compound']('( ' * 101 ~ '*' ~ ' )' * 101)) }}", want: "100"},
		"list":            {sls: "{{ [0] * 10 ** 9 }}", want: "size limit"},
		"text made":       {sls: "{% set s = 'x' * 10 ** 7 %}{% for i in range(99999) %}{% set t = s ~ i %}{% endfor %}", want: "limit"},
		"imported file":   {sls: "{% import_text 'huge.sls' as t %}", want: "64 MiB"},
		"aliased text":    {sls: "a: &a {{ 'x' * 10 ** 6 }}\nb: [{{ '*a, ' * 10 ** 4 }}]", want: "aliases"},
		"pattern":         {sls: "{{ 'a'|regex_match('a' * 10 ** 7) }}", want: "longer than 262144"},
		"pillar size":     {files: pillar("include: [q0, q1, q2]", "q0", "q1", "q2"), want: "larger than 128 MiB"},
		"pillar file":     {files: map[string]string{"pillar/top.sls": "base: {'*': [huge]}"}, want: "64 MiB"},
		"stack file":      {options: "ext_pillar: [stack: @DIR@/pillar/huge.sls]", want: "64 MiB"},
		"options file":    {options: "include: @DIR@/states/huge.sls", want: "64 MiB"},
		"endless options": {options: "include: /dev/zero", want: "64 MiB"},
		"edited file":     {call: []string{"file.replace", "@DIR@/states/huge.sls", "a", "b"}, want: "256 MiB"},
		"file.read":       {call: []string{"file.read", "@DIR@/states/huge.sls"}, want: "256 MiB"},
		"file.append":     {sls: "a: {file.append: [name: {{ opts.root_dir }}/states/huge.sls, text: a]}", want: "256 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := capped(t, c.options, c.files)
			harness.Write(t, n.Dir, map[string]string{"states/a.sls": c.sls})
			harness.Huge(t, n.Dir, "states/huge.sls", "pillar/huge.sls")
			if c.call == nil {
				c.call = []string{"state.apply", "a"}
			}
			args := []string{"--skip-grains"}
			for _, arg := range c.call {
				args = append(args, strings.ReplaceAll(arg, "@DIR@", n.Dir))
			}
			r := n.Run("salt-call", args...)
			r.Refusal(1, c.want)
			t.Log("CPU:", r.CPU)
		})
	}
}

// capped is masterless under the caps.
func capped(t *testing.T, options string, files map[string]string) *harness.Node {
	n := masterless(t, options, files)
	n.Programs = harness.Capped(t)
	return n
}
